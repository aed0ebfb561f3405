//! One machine: its configuration, its disk cache, its way to the store, and the server that runs on it.

use std::process::Command;

use zf_harness::{Errno, ROOT, Server, Site};
use zf_test_s3::{Action, Endpoint, Hold, Request};

use super::{Medium, name, until};
use crate::kit::{Model, Mount, Op, Setup};

pub struct Node {
    pub site: Site,
    endpoint: Option<Endpoint>,
    setup: Setup,
}

impl Node {
    pub fn new(medium: &Medium, setup: Setup) -> Self {
        let (storage, endpoint) = medium.connect();
        Self { site: setup.site(), endpoint, setup }.with(|site| site.storage = storage)
    }

    /// Changes the configuration.
    pub fn with(mut self, change: impl FnOnce(&mut Site)) -> Self {
        change(&mut self.site);
        self.setup.apply_to(&self.site);
        self
    }

    pub fn without_disk_cache(self) -> Self {
        self.with(|site| site.disk_cache_gb = 0.0)
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.endpoint.as_ref().expect("the store is in this process")
    }

    /// Keeps every request that `matches` from taking effect.
    pub fn hold(&self, matches: impl FnMut(&Request) -> bool + Send + 'static) -> Hold {
        let hold = Hold::new();
        self.endpoint().always(matches, Action::HoldBefore(hold.clone()));
        hold
    }

    /// Keeps the server from learning of a successor through the index, so that only a seal can stop it.
    pub fn hold_index(&self) -> Hold {
        self.hold(|request| name(request).starts_with("index"))
    }

    /// The requests since the last call that `matches`.
    pub fn take(&self, matches: fn(&Request) -> bool) -> Vec<Request> {
        self.endpoint().take_requests().into_iter().filter(matches).collect()
    }

    pub fn start(self) -> Running {
        let command = self.site.command();
        self.start_with(command)
    }

    /// `run FLAGS`
    pub fn start_as(self, flags: &[&str]) -> Running {
        let command = self.site.command_of(&[&["run"], flags].concat());
        self.start_with(command)
    }

    pub fn start_with(self, command: Command) -> Running {
        let server = self.site.try_start(command).unwrap_or_else(|log| panic!("the server did not start:\n{log}"));
        Running { mount: Mount::new(&server), server, node: self }
    }

    /// The server refuses to start, and says all of `words`. Returns all that it says.
    #[track_caller]
    pub fn assert_refused(&self, words: &[&str]) -> String {
        let Err(message) = self.site.try_start(self.site.command()) else { panic!("the server started") };
        assert!(words.iter().all(|word| message.contains(word)), "not all of {words:?} are in: {message}");
        message
    }
}

/// A node with its server, and one client.
pub struct Running {
    pub mount: Mount,
    pub server: Server,
    pub node: Node,
}

impl Running {
    pub fn stop(self) -> Node {
        self.server.stop();
        self.node
    }

    pub fn kill(self) -> Node {
        self.server.kill();
        self.node
    }

    #[track_caller]
    pub fn checkpoint(&self, verb: &str, name: &str) -> String {
        self.node.site.ask(&["checkpoint", verb, name]).unwrap()
    }

    /// The client has caught up with `model`. Until then it may see a tree that is changing.
    #[track_caller]
    pub fn until_it_shows(&mut self, model: &Model, last_made: &str) {
        until("the last change shows", || self.mount.client.walk(ROOT, last_made).is_ok());
        self.mount.assert_tree(model);
    }

    /// How many passes of garbage collection have ended.
    pub fn collections(&self) -> usize {
        self.server.log().matches("collected").count()
    }

    /// Waits until more than `count` have.
    #[track_caller]
    pub fn until_collections_pass(&self, count: usize) {
        until("a collection ends", || self.collections() > count);
    }

    /// The server cannot make a new file durable, and it ends with the reason.
    #[track_caller]
    pub fn assert_deposed(mut self) {
        let outcome = [Op::Create("too late".into()), Op::Fsync].iter().try_for_each(|op| self.mount.apply(op));
        assert_eq!(outcome, Err(Errno::NOTCONN), "a deposed server answered an fsync");
        until("the server ends", || self.server.status().is_some());
        assert_eq!(self.server.wait().code(), Some(1));
        assert!(self.server.log().contains("another server"));
    }
}
