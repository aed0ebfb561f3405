//! A server with `[cluster]`, and what it says of itself.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;
use zf_admin::TOKEN_VARIABLE;
use zf_harness::{Server, Site};

use super::{BINARY, Drbd, eventually};
use crate::peer::Peer;

const ADMIN_TOKEN: &str = "the-admin-token-of-the-tests";

pub struct Active {
    pub server: Server,
    pub http: Http,
    pub drbd: Drbd,
    pub site: Site,
}

/// The address under `[prometheus]`.
#[derive(Clone)]
pub struct Http(String);

impl Active {
    pub fn start() -> Self {
        let (site, drbd) = Self::prepare();
        Self::start_in(site, drbd)
    }

    pub fn prepare() -> (Site, Drbd) {
        let site = Site::new(BINARY);
        let drbd = Drbd::start(site.path());
        let cluster = format!("[cluster]\nprofile = 'ha-2'\nresource = 'r0'\nstatus_socket = {:?}", drbd.socket);
        site.configure(0.25, &format!("[prometheus]\naddresses = ['127.0.0.1:0']\n{cluster}"));
        (site, drbd)
    }

    pub fn start_in(site: Site, drbd: Drbd) -> Self {
        let mut command = site.command();
        command.env(TOKEN_VARIABLE, ADMIN_TOKEN);
        let server = site.try_start(command).unwrap();
        let log = server.log();
        let address = log.lines().find_map(|line| line.split_once("serving metrics on ")).unwrap().1;
        Self { http: Http(address.into()), server, drbd, site }
    }

    /// As when another node takes the volume, and then finds DRBD in `state`.
    pub fn fail_over(self, state: &str) -> Self {
        self.server.kill();
        self.drbd.show(state);
        Self::start_in(self.site, self.drbd)
    }

    pub fn peer(&self) -> Peer {
        Peer::root(&self.server)
    }

    /// Has DRBD show `state`, and waits until writes are `"accepted"` or `"stopped"`.
    #[track_caller]
    pub fn enter(&self, state: &str, writes: &str) {
        self.drbd.show(state);
        self.await_writes(writes);
    }

    /// Also waits until a reading that begins after this call has been judged.
    #[track_caller]
    pub fn await_writes(&self, writes: &str) {
        let before = self.drbd.readings();
        eventually("DRBD has been read", || self.drbd.readings() >= before + 2);
        eventually(&format!("writes are {writes}"), || self.http.health()["writes"] == writes);
    }
}

impl Http {
    /// The answer must be 200, whatever has become of the copies.
    fn get(&self, path: &str, headers: &str) -> String {
        let (mut socket, mut response) = (TcpStream::connect(&self.0).unwrap(), String::new());
        write!(socket, "GET {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n{headers}\r\n").unwrap();
        socket.read_to_string(&mut response).unwrap();
        assert!(response.starts_with("HTTP/1.1 200"), "{response}");
        response.split_once("\r\n\r\n").unwrap().1.into()
    }

    pub fn health(&self) -> Value {
        serde_json::from_str(&self.get("/health/ready", "")).unwrap()
    }

    /// What `/health/ready` adds for the admin.
    pub fn details(&self) -> Value {
        let body = self.get("/health/ready", &format!("Authorization: Bearer {ADMIN_TOKEN}\r\n"));
        serde_json::from_str::<Value>(&body).unwrap()["details"]["drbd"].take()
    }

    pub fn console(&self) -> Value {
        serde_json::from_str(&self.get("/console/state", "")).unwrap()
    }

    /// Without its `zerofs_`.
    #[track_caller]
    pub fn metric(&self, name: &str) -> u64 {
        let (page, prefix) = (self.get("/metrics", ""), format!("zerofs_{name} "));
        page.lines().find_map(|line| line.strip_prefix(&prefix)).expect(name).parse().unwrap()
    }

    pub fn durable(&self) -> u64 {
        self.metric(r#"log_position{kind="durable"}"#)
    }
}
