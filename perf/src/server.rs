//! The servers under test: how to find one that is running, and how to start and stop one that is not.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::str::FromStr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, getuid, kill_process};
use tempfile::TempDir;
use zf_wire::Dialect;

use crate::client::{Address, Endpoint};
use crate::meter::Process;

pub const OURS: &str = "ours";
pub const DIOD: &str = "diod";
pub const ZEROFS: &str = "zerofs";

/// How long a server may take to start listening, or to exit.
const PATIENCE: Duration = Duration::from_secs(300);
const LOG_TAIL_LINES: usize = 20;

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
        self.owned.as_ref().map(|owned| Process(owned.child.id())).or(self.process)
    }

    /// Does `work` and then stops the server, if it is ours to stop. A failure comes with the end of its log.
    pub fn finish_after<T>(mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = work(&mut self);
        match &mut self.owned {
            Some(owned) => result.and_then(|value| owned.stop().map(|()| value)).inspect_err(|_| owned.show_log()),
            None => result,
        }
    }
}

/// A server process that we started, and its directory.
pub struct Owned {
    flavor: Flavor,
    command: Command,
    child: Child,
    address: Address,
    aname: String,
    dir: TempDir,
}

impl Owned {
    fn start(launch: &Launch) -> Result<Self> {
        fs::create_dir_all(&launch.scratch).with_context(|| format!("cannot create {}", launch.scratch.display()))?;
        let dir = TempDir::with_prefix_in("zf-perf-", launch.scratch.canonicalize()?)?;
        let data = dir.path().join("data");
        fs::create_dir(&data)?;
        let address = match launch.unix {
            true => Address::Unix(dir.path().join("9p.sock")),
            false => Address::Tcp(TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string()),
        };

        let mut command = Command::new(&launch.program);
        let aname = match launch.flavor {
            Flavor::Zerofs { memory_size_gb } => {
                let config = dir.path().join("zerofs.toml");
                fs::write(&config, zerofs_config(dir.path(), &data, &address, memory_size_gb))?;
                command.args(["run", "-c"]).arg(config);
                String::new()
            }
            Flavor::Diod => {
                command.args(["--foreground", "--no-auth", "--config-file", "/dev/null", "--logdest", "stderr"]);
                command.args(["--runas-uid", &getuid().as_raw().to_string(), "--export"]).arg(&data);
                command.args(["--listen", address.to_string().trim_start_matches("unix:")]);
                data.display().to_string()
            }
        };
        let log = File::create(dir.path().join("log"))?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child = command.spawn().with_context(|| format!("cannot run {}", launch.program.display()))?;
        let mut owned = Self { flavor: launch.flavor, command, child, address, aname, dir };
        owned.await_listening().inspect_err(|_| owned.show_log())?;
        Ok(owned)
    }

    /// Stops the server cleanly and starts it again on the same data.
    pub fn restart(&mut self) -> Result<()> {
        self.stop()?;
        self.child = self.command.spawn().context("cannot start the server again")?;
        self.await_listening()
    }

    fn await_listening(&mut self) -> Result<()> {
        wait_for("the server to listen", || match self.child.try_wait()? {
            Some(status) => bail!("the server ended with {status}"),
            None => Ok(self.address.dial().ok().map(drop)),
        })
    }

    fn stop(&mut self) -> Result<()> {
        // diod 1.0.24 can crash while it handles SIGTERM, and has nothing to save.
        let signal = if self.flavor == Flavor::Diod { Signal::KILL } else { Signal::TERM };
        kill_process(Pid::from_child(&self.child), signal)?;
        let status = wait_for("the server to exit", || Ok(self.child.try_wait()?))?;
        ensure!(status.success() || status.signal() == Some(signal.as_raw()), "the server ended with {status}");
        Ok(())
    }

    fn show_log(&self) {
        let log = fs::read_to_string(self.dir.path().join("log")).unwrap_or_default();
        for line in log.lines().skip(log.lines().count().saturating_sub(LOG_TAIL_LINES)) {
            eprintln!("server log: {line}");
        }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // Both do nothing after a clean stop, and there is no one to tell if they fail.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn wait_for<T>(what: &str, mut check: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = check()? {
            return Ok(value);
        }
        ensure!(Instant::now() < deadline, "waited {PATIENCE:?} for {what}");
        sleep(Duration::from_millis(10));
    }
}

fn zerofs_config(dir: &Path, data: &Path, address: &Address, memory_size_gb: f64) -> String {
    let cache = dir.join("cache");
    let url = format!("file://{}", data.display());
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

[servers.ninep]
{listen}

[telemetry]
enabled = false
"#
    )
}
