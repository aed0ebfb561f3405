//! The servers under test: how to find one that is running, and how to start and stop one that is not.

mod node;
mod pair;
mod variants;

use std::fs;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use zf_wire::Dialect;

use self::node::Node;
pub use self::variants::{Variant, Variants};
use crate::client::{Address, Endpoint};
use crate::meter::Process;
use crate::store::{Proxy, Store, StoreLaunch};

pub const OURS: &str = "ours";
pub const DIOD: &str = "diod";
pub const ZEROFS: &str = "zerofs";
pub const NULL: &str = "null";
/// The round trip to a distant store, in the targets.
pub const FAR_MS: u64 = 20;
pub const DISK_SIZE_GB: f64 = 10.0;

#[derive(Clone)]
pub struct Server {
    pub name: String,
    pub source: Source,
}

#[derive(Clone)]
pub enum Source {
    Running { address: Address, aname: String, process: Option<Process> },
    Launched(Launch),
}

/// How to start a server on loopback.
#[derive(Clone)]
pub struct Launch {
    pub program: PathBuf,
    pub flavor: Flavor,
    /// Where its data directories are made.
    pub scratch: PathBuf,
    pub unix: bool,
    /// Whether to start a leader and a standby, and wait until they are Connected.
    pub pair: bool,
    pub journals: bool,
    /// The object store to start for it. Without one, it keeps its data in a directory.
    pub store: Option<StoreLaunch>,
    /// Further sections for its configuration.
    pub more_config: String,
    pub variant: Variant,
}

/// What a server has to wait for, besides its own disk or a store close by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub pair: bool,
    pub journals: bool,
    /// The round trip to the store.
    pub store_ms: u64,
}

/// What becomes of a server's disk cache between two of its processes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cache {
    Kept,
    Emptied,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Flavor {
    /// zerofs-fast and ZeroFS, which read the same configuration.
    Zerofs {
        memory_size_gb: f64,
        disk_size_gb: f64,
    },
    Diod,
    /// This program, as the server of [`crate::null`].
    Null,
}

/// Parses `NAME=ADDRESS[,aname=PATH][,pid=PID]`.
impl FromStr for Server {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut pairs =
            text.split(',').map(|pair| pair.split_once('=').with_context(|| format!("{pair:?} has no '='")));
        let (name, address) = pairs.next().expect("a split is never empty")?;
        let (mut aname, mut process) = (String::new(), None);
        for pair in pairs {
            match pair? {
                ("aname", path) => aname = path.into(),
                ("pid", pid) => process = Some(Process(pid.parse().context("the pid is not a number")?)),
                (key, _) => bail!("{key:?} is neither aname nor pid"),
            }
        }
        Ok(Self { name: name.into(), source: Source::Running { address: address.into(), aname, process } })
    }
}

impl Server {
    pub fn placement(&self) -> Placement {
        let Source::Launched(Launch { pair, journals, store, .. }) = &self.source else { return Placement::default() };
        let delay = store.as_ref().and_then(|store| store.proxy_delay).unwrap_or_default();
        Placement { pair: *pair, journals: *journals, store_ms: delay.as_millis() as u64 }
    }

    /// Makes the server ready for use, on a fresh data directory if it is one that we start.
    pub fn start(&self, dialect: Dialect, msize: u32) -> Result<Instance> {
        let dialect = if self.name == DIOD { Dialect::Plain } else { dialect };
        let (address, aname, process, owned) = match &self.source {
            Source::Running { address, aname, process } => (address.clone(), aname.clone(), *process, None),
            Source::Launched(launch) => {
                let owned = Owned::start(launch).with_context(|| format!("cannot start {}", self.name))?;
                (owned.nodes[0].address.clone(), owned.nodes[0].aname.clone(), None, Some(owned))
            }
        };
        let canned = owned.as_ref().is_some_and(|owned| owned.flavor == Flavor::Null);
        Ok(Instance { endpoint: Endpoint { address, aname, dialect, msize, canned }, process, owned })
    }
}

/// A server that is ready. If we started it, dropping this kills it and deletes its data.
pub struct Instance {
    pub endpoint: Endpoint,
    process: Option<Process>,
    pub owned: Option<Owned>,
}

impl Instance {
    pub fn processes(&self) -> Vec<Process> {
        let nodes = self.owned.iter().flat_map(|owned| &owned.nodes);
        nodes.map(|node| node.daemon.process()).chain(self.process).collect()
    }

    /// How often the leader has gone Solo, if this is a pair.
    pub fn solo_count(&self) -> Result<usize> {
        self.owned.as_ref().map_or(Ok(0), Owned::solo_count)
    }

    /// Does `work` and then stops the server, if it is ours to stop. A failure comes with the end of its log.
    pub fn finish_after<T>(mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = work(&mut self);
        match &mut self.owned {
            Some(owned) => result.and_then(|value| owned.finish().map(|()| value)).inspect_err(|_| owned.show_log()),
            None => result,
        }
    }
}

/// A server or pair that we started, with its store and its directory. They are dropped in that order.
pub struct Owned {
    /// In a pair, the leader comes first.
    pub nodes: Vec<Node>,
    pub store: Option<Store>,
    _dir: TempDir,
    flavor: Flavor,
    pub journals: bool,
    /// When the nodes were first started, the store being ready.
    pub spawned: Instant,
}

impl Owned {
    fn start(launch: &Launch) -> Result<Self> {
        fs::create_dir_all(&launch.scratch).with_context(|| format!("cannot create {}", launch.scratch.display()))?;
        let dir = TempDir::with_prefix_in("zf-perf-", launch.scratch.canonicalize()?)?;
        fs::create_dir(dir.path().join("data"))?;
        let store = launch.store.as_ref().map(|store| Store::start(store, dir.path())).transpose();
        let (store, spawned) = (store.context("cannot start MinIO")?, Instant::now());
        let nodes = match launch.pair {
            true => pair::spawn(launch, dir.path(), store.as_ref())?,
            false => vec![Node::spawn(launch, dir.path(), store.as_ref(), None)?],
        };
        let mut owned = Self { nodes, store, _dir: dir, flavor: launch.flavor, journals: launch.journals, spawned };
        let ready = if launch.pair { owned.await_connected() } else { owned.nodes[0].await_attach() };
        ready.inspect_err(|_| owned.show_log())?;
        Ok(owned)
    }

    pub fn proxy(&self) -> &Proxy {
        self.store.as_ref().and_then(|store| store.proxy.as_ref()).expect("there is a store with a proxy")
    }

    /// Starts the stopped server on the same data, and waits until it serves. Returns when its process began.
    pub fn start_again(&mut self, cache: Cache) -> Result<Instant> {
        let start = self.nodes[0].respawn(cache)?;
        self.nodes[0].await_attach().map(|()| start)
    }

    /// Stops a lone server cleanly.
    pub fn stop(&mut self) -> Result<()> {
        // diod 1.0.24 can crash while it handles SIGTERM, and has nothing to save.
        self.nodes[0].daemon.stop(if self.flavor == Flavor::Diod { Signal::KILL } else { Signal::TERM })
    }

    /// Stops the server for good. A clean stop would upload a backlog to a store that is about to be deleted.
    fn finish(&mut self) -> Result<()> {
        match self.store {
            Some(_) => self.nodes.iter_mut().rev().try_for_each(|node| node.daemon.stop(Signal::KILL)),
            None => self.stop(),
        }
    }

    fn show_log(&self) {
        self.store.iter().for_each(|store| store.minio.show_log());
        self.nodes.iter().for_each(|node| node.daemon.show_log());
    }
}
