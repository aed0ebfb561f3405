//! The servers under test: how to find one that is running, and how to start and stop one that is not.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use rustix::process::{Signal, getuid};
use tempfile::TempDir;
use zf_wire::Dialect;

use crate::DEFAULT_MSIZE;
use crate::client::{Address, Client, Endpoint};
use crate::daemon::{Daemon, free_address};
use crate::meter::Process;
use crate::store::{Store, StoreLaunch};

pub const OURS: &str = "ours";
pub const DIOD: &str = "diod";
pub const ZEROFS: &str = "zerofs";

const CACHE_DIR: &str = "cache";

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
    /// The object store to start for it. Without one, it keeps its data in a directory.
    pub store: Option<StoreLaunch>,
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
    },
    Diod,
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
    /// Makes the server ready for use, on a fresh data directory if it is one that we start.
    pub fn start(&self, dialect: Dialect, msize: u32) -> Result<Instance> {
        let dialect = if self.name == DIOD { Dialect::Plain } else { dialect };
        let (address, aname, process, owned) = match &self.source {
            Source::Running { address, aname, process } => (address.clone(), aname.clone(), *process, None),
            Source::Launched(launch) => {
                let owned = Owned::start(launch).with_context(|| format!("cannot start {}", self.name))?;
                (owned.address.clone(), owned.aname.clone(), None, Some(owned))
            }
        };
        Ok(Instance { endpoint: Endpoint { address, aname, dialect, msize }, process, owned })
    }
}

/// A server that is ready. If we started it, dropping this kills it and deletes its data.
pub struct Instance {
    pub endpoint: Endpoint,
    process: Option<Process>,
    pub owned: Option<Owned>,
}

impl Instance {
    pub fn process(&self) -> Option<Process> {
        self.owned.as_ref().map(|owned| owned.daemon.process()).or(self.process)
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

/// A server process that we started, with its store and its directory. They are dropped in that order.
pub struct Owned {
    pub daemon: Daemon,
    pub store: Option<Store>,
    dir: TempDir,
    flavor: Flavor,
    address: Address,
    aname: String,
}

impl Owned {
    fn start(launch: &Launch) -> Result<Self> {
        fs::create_dir_all(&launch.scratch).with_context(|| format!("cannot create {}", launch.scratch.display()))?;
        let dir = TempDir::with_prefix_in("zf-perf-", launch.scratch.canonicalize()?)?;
        let data = dir.path().join("data");
        fs::create_dir(&data)?;
        let store = launch.store.as_ref().map(|store| Store::start(store, dir.path())).transpose();
        let store = store.context("cannot start MinIO")?;
        let address = match launch.unix {
            true => Address::Unix(dir.path().join("9p.sock")),
            false => Address::Tcp(free_address()?.to_string()),
        };

        let mut command = Command::new(&launch.program);
        let aname = match launch.flavor {
            Flavor::Zerofs { memory_size_gb } => {
                let config = dir.path().join("zerofs.toml");
                fs::write(&config, zerofs_config(dir.path(), &data, store.as_ref(), &address, memory_size_gb))?;
                command.args(["run", "-c"]).arg(config);
                // Nothing in the environment may lead the server to another store, or to ours by another way.
                for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_")) {
                    command.env_remove(name);
                }
                command.env("NO_PROXY", "127.0.0.1");
                String::new()
            }
            Flavor::Diod => {
                command.args(["--foreground", "--no-auth", "--config-file", "/dev/null", "--logdest", "stderr"]);
                command.args(["--runas-uid", &getuid().as_raw().to_string(), "--export"]).arg(&data);
                command.args(["--listen", address.to_string().trim_start_matches("unix:")]);
                data.display().to_string()
            }
        };
        let daemon = Daemon::spawn(command, dir.path().join("server.log"))?;
        let mut owned = Self { daemon, store, dir, flavor: launch.flavor, address, aname };
        owned.await_attach().inspect_err(|_| owned.show_log())?;
        Ok(owned)
    }

    /// Stops the server cleanly and starts it again on the same data.
    pub fn restart(&mut self) -> Result<()> {
        self.stop()?;
        self.start_again(Cache::Kept).map(drop)
    }

    /// Starts the stopped server on the same data, and waits until it serves. Returns when its process began.
    pub fn start_again(&mut self, cache: Cache) -> Result<Instant> {
        let cache_dir = self.dir.path().join(CACHE_DIR);
        if cache == Cache::Emptied && cache_dir.exists() {
            fs::remove_dir_all(cache_dir).context("cannot empty the disk cache")?;
        }
        let start = Instant::now();
        self.daemon.respawn()?;
        self.await_attach().map(|()| start)
    }

    /// A connection alone would prove nothing: an io_uring keeps a killed process's socket listening for a moment.
    fn await_attach(&mut self) -> Result<()> {
        let (address, aname) = (self.address.clone(), self.aname.clone());
        let endpoint = Endpoint { address, aname, dialect: Dialect::Plain, msize: DEFAULT_MSIZE };
        self.daemon.await_ready(|| Client::connect(&endpoint, 1).map(drop))
    }

    fn stop(&mut self) -> Result<()> {
        // diod 1.0.24 can crash while it handles SIGTERM, and has nothing to save.
        self.daemon.stop(if self.flavor == Flavor::Diod { Signal::KILL } else { Signal::TERM })
    }

    /// Stops the server for good. A clean stop would upload a backlog to a store that is about to be deleted.
    fn finish(&mut self) -> Result<()> {
        if self.store.is_some() { self.daemon.stop(Signal::KILL) } else { self.stop() }
    }

    fn show_log(&self) {
        self.store.iter().for_each(|store| store.minio.show_log());
        self.daemon.show_log();
    }
}

fn zerofs_config(dir: &Path, data: &Path, store: Option<&Store>, address: &Address, memory_size_gb: f64) -> String {
    let cache = dir.join(CACHE_DIR);
    let url = store.map_or_else(|| format!("file://{}", data.display()), Store::url);
    let aws = store.map(Store::aws_section).unwrap_or_default();
    let listen = match address {
        Address::Tcp(address) => format!("addresses = [{address:?}]"),
        Address::Unix(path) => format!("unix_socket = {path:?}"),
    };
    format!(
        r#"[cache]
dir = {cache:?}
disk_size_gb = 10.0
memory_size_gb = {memory_size_gb:?}

[storage]
url = {url:?}
encryption_password = "only-for-benchmarks"

[filesystem]
compression = "zstd-3"

[servers.ninep]
{listen}

[telemetry]
enabled = false

{aws}"#
    )
}
