//! One node of a pair, through any number of incarnations.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::{fs, thread};

use rustix::process::{Pid, kill_process};
use zf_admin::{Hindrance, Status, TOKEN_VARIABLE, ask_status};
use zf_config::Config;
use zf_harness::{Client, Server, Signal};
use zf_wire::{Dialect, Request};

use super::network::Proxy;
use super::{ADMIN_TOKEN, Port, RUNTIME, until};
use crate::bucket::{Medium, Node};
use crate::kit::{Mount, Setup};

pub struct Member {
    /// First, so that the server has gone before any port that it uses is free.
    server: Option<Server>,
    pub node: Node,
    pub id: &'static str,
    /// What this node dials.
    pub proxy: Proxy,
    pub replication: Port,
    pub metrics: Port,
    ninep: Port,
    /// These two take effect with the next call that configures the node.
    pub journal_mib: Option<u32>,
    pub required_copies: u8,
    setup: Setup,
    state_dir: PathBuf,
}

impl Member {
    /// It does not run yet.
    pub fn new(medium: &Medium, setup: Setup, id: &'static str, role: &str, listen: Port, peer: SocketAddr) -> Self {
        let (node, proxy, metrics, ninep) =
            (Node::new(medium, setup), Proxy::to(peer), Port::reserve(), Port::reserve());
        let state_dir = PathBuf::new();
        let mut member = Self {
            server: None,
            node,
            id,
            proxy,
            replication: listen,
            metrics,
            ninep,
            journal_mib: None,
            required_copies: 1,
            setup,
            state_dir,
        };
        member.configure_paired(role);
        member
    }

    pub fn configure_paired(&mut self, role: &str) {
        let (listen, peer) = (self.replication.address(), self.proxy.address());
        self.configure(&format!("role = {role:?}\nreplication_listen = \"{listen}\"\npeers = [\"{peer}\"]"));
    }

    pub fn configure_forced(&mut self) {
        self.configure("role = \"leader\"\npeers = []\nforce_recovery = true");
    }

    fn configure(&mut self, settings: &str) {
        let (id, metrics, copies) = (self.id, self.metrics.address(), self.required_copies);
        let journal = |mib| format!("journal_dir = {:?}\njournal_size_mb = {mib}", self.journal_dir());
        let journal = self.journal_mib.map(journal).unwrap_or_default();
        self.node.site.address = self.address();
        self.node.site.sections = format!(
            "[prometheus]\naddresses = [\"{metrics}\"]\n[replication]\nnode_id = {id:?}\n{settings}\n{journal}\nrequired_copies = {copies}"
        );
        self.setup.apply_to(&self.node.site);
        self.state_dir = Config::load(&self.node.site.config_file()).unwrap().replication.unwrap().state_dir;
    }

    pub fn journal_dir(&self) -> PathBuf {
        self.node.site.path().join("journals")
    }

    /// For 9P.
    pub fn address(&self) -> String {
        self.ninep.address().to_string()
    }

    /// Does not wait for anything.
    pub fn start(&mut self) {
        assert!(self.server.is_none(), "{} runs already", self.id);
        let mut command = self.node.site.command();
        command.env(TOKEN_VARIABLE, ADMIN_TOKEN);
        self.server = Some(self.node.site.spawn(command).at(&self.address()));
    }

    pub fn server(&self) -> &Server {
        self.server.as_ref().expect("it has been started")
    }

    /// How often this incarnation has logged `words`.
    pub fn logged(&self, words: &str) -> usize {
        self.server().log().matches(words).count()
    }

    /// Returns once no thread of it runs.
    pub fn freeze(&self) {
        self.server().signal(Signal::STOP);
        let threads = format!("/proc/{}/task", self.server().pid());
        while !stats(&threads).iter().all(|stat| stat.state == "T") {
            thread::yield_now();
        }
    }

    pub fn thaw(&self) {
        self.server().signal(Signal::CONT);
    }

    pub fn kill(&mut self) {
        self.take_server().kill();
    }

    /// Leaves nobody to report the death.
    pub fn kill_with_witness(&mut self) {
        self.freeze();
        let witnesses: Vec<_> = stats("/proc").into_iter().filter(|stat| stat.parent == self.server().pid()).collect();
        assert_eq!(witnesses.len(), 1, "a leader's only child is its witness");
        kill_process(witnesses[0].pid, Signal::KILL).unwrap();
        self.kill();
    }

    /// SIGTERM, which must end it without an error.
    #[track_caller]
    pub fn stop(&mut self) {
        self.server().signal(Signal::TERM);
        assert_eq!(self.until_exit().0, Some(0));
    }

    pub fn has_exited(&mut self) -> bool {
        self.server.as_mut().expect("it has been started").status().is_some()
    }

    /// Its exit code and its log.
    #[track_caller]
    pub fn until_exit(&mut self) -> (Option<i32>, String) {
        until("the server exits", || self.has_exited());
        let mut server = self.take_server();
        (server.wait().code(), server.log())
    }

    /// It ends by itself with an error, and says one of `reasons`.
    #[track_caller]
    pub fn assert_fails(&mut self, reasons: &[&str]) {
        let (code, log) = self.until_exit();
        assert!(code == Some(1) && reasons.iter().any(|reason| log.contains(reason)), "{code:?}, and not {reasons:?}");
    }

    #[track_caller]
    pub fn assert_deposed(&mut self) {
        self.assert_fails(&["has taken the volume over", "another server"]);
    }

    /// A failing test shows the logs of earlier incarnations too.
    fn take_server(&mut self) -> Server {
        let server = self.server.take().expect("it has been started");
        eprintln!("--- an earlier log of {} ---\n{}", self.id, server.log());
        server
    }

    pub fn try_status(&self) -> Option<Status> {
        RUNTIME.block_on(ask_status(&self.state_dir)).ok()
    }

    #[track_caller]
    pub fn status(&self) -> Status {
        RUNTIME.block_on(ask_status(&self.state_dir)).unwrap()
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, holds: impl Fn(&Status) -> bool) {
        let id = self.id;
        until(&format!("{id} {what}"), || {
            assert!(!self.has_exited(), "the server of {id} has ended");
            self.try_status().is_some_and(|status| holds(&status))
        });
    }

    #[track_caller]
    pub fn until_serving(&mut self) {
        self.until("serves", |status| status.serving);
        until("a client is let in", || self.admits_clients());
    }

    /// It has found that it may not lead, and tells the operator the way out.
    #[track_caller]
    pub fn until_hindered(&mut self) {
        self.until("is hindered", |status| status.note.as_ref().is_some_and(|note| note.contains("force_recovery")));
        assert_eq!(self.status().hindrance, Some(Hindrance::OtherNode));
        assert!(!self.status().serving && !self.admits_clients());
    }

    /// Whether a client's search for the leader would end here.
    pub fn admits_clients(&self) -> bool {
        Client::try_connect(&self.address(), Dialect::Z)
            .and_then(|mut client| client.call(Request::Getlineage {}).map(drop))
            .is_ok()
    }

    pub fn client(&self) -> Client {
        Client::attach(&self.address(), Dialect::Z, 0)
    }

    pub fn mount(&self) -> Mount {
        Mount::new(self.server())
    }

    pub fn token(&self) -> u64 {
        self.client().token()
    }

    /// Runs `zerofs-fast NAME -c FILE FLAGS`, and returns its output or its complaint.
    pub fn run(&self, name: &str, flags: &[&str]) -> Result<String, String> {
        self.node.site.ask(&[&[name], flags].concat())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if thread::panicking() && self.server.is_some() {
            eprintln!("--- the status of {} ---\n{:?}", self.id, self.try_status());
        }
    }
}

struct Stat {
    pid: Pid,
    state: String,
    parent: u32,
}

/// Of the processes or threads in a directory of `/proc`.
fn stats(dir: &str) -> Vec<Stat> {
    let read = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let text = fs::read_to_string(entry.path().join("stat")).ok()?;
        let mut fields = text.rsplit_once(") ")?.1.split(' ');
        Some(Stat { pid, state: fields.next()?.into(), parent: fields.next()?.parse().ok()? })
    };
    fs::read_dir(dir).unwrap().flatten().filter_map(read).collect()
}
