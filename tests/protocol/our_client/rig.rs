//! A server with a proxy before it, and short forms for what all these tests do.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Instant;

use zf_client::{Access, Client, Errno, File, Identity, OpenOptions, Options, Result};
use zf_harness::{Server, Site};
use zf_wire::Dialect;

use super::proxy::Proxy;
use crate::support::{PATIENCE, start};

pub struct Rig {
    pub proxy: Proxy,
    pub dialect: Dialect,
    server: Option<Server>,
    site: Site,
}

impl Rig {
    pub fn start(dialect: Dialect) -> Self {
        let (site, server) = start();
        Self { proxy: Proxy::to(&site.socket(), dialect), dialect, server: Some(server), site }
    }

    /// Through the proxy.
    pub fn client(&self) -> Client {
        self.client_with(options())
    }

    pub fn client_with(&self, options: Options) -> Client {
        Client::connect_with(&self.proxy.address, options).unwrap()
    }

    /// Past the proxy.
    pub fn other_client(&self) -> Client {
        Client::connect_with(self.site.socket().to_str().unwrap(), options()).unwrap()
    }

    /// `end` is `Server::stop` or `Server::kill`.
    pub fn restart(&mut self, end: fn(Server)) {
        end(self.server.take().unwrap());
        self.server = Some(self.site.start());
    }
}

/// The superuser, whose calls fail instead of hanging for good.
pub fn options() -> Options {
    let began = Instant::now();
    let is_interrupted = Arc::new(move || began.elapsed() > 2 * PATIENCE);
    Options { identity: Identity::new(0, 0), is_interrupted: Some(is_interrupted), ..Options::default() }
}

/// For reading and writing, created if need be.
#[track_caller]
pub fn open(client: &Client, path: &str) -> File {
    client.open_with(path, OpenOptions { access: Access::ReadWrite, create: true, ..Default::default() }).unwrap()
}

pub fn contents(file: &File) -> Result<Vec<u8>> {
    let mut all = Vec::new();
    file.node().read_range(0, file.metadata()?.size, |data| all.extend_from_slice(data)).map(|_| all)
}

#[track_caller]
pub fn errno<T: Debug>(result: Result<T>) -> Errno {
    result.unwrap_err().errno()
}
