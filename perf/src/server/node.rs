//! One server process that we started: its configuration, its files and its log.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result};
use rustix::process::getuid;
use zf_wire::Dialect;

use super::{Cache, Flavor, Launch};
use crate::DEFAULT_MSIZE;
use crate::client::{Address, Client, Endpoint};
use crate::daemon::{Daemon, free_address, output};
use crate::store::Store;

pub struct Node {
    pub daemon: Daemon,
    pub address: Address,
    pub aname: String,
    program: PathBuf,
    config: PathBuf,
    cache: PathBuf,
    /// How much of the log belongs to an earlier process or term as leader.
    old_log_len: usize,
}

/// A node's place in a pair.
pub struct Replication {
    pub node_id: &'static str,
    pub role: &'static str,
    pub listen: SocketAddr,
    pub peer: SocketAddr,
}

impl Node {
    /// Does not wait for it to serve. Without a store, it keeps its data in `dir/data`.
    pub fn spawn(launch: &Launch, dir: &Path, store: Option<&Store>, replication: Option<Replication>) -> Result<Self> {
        let name = replication.as_ref().map_or("server", |replication| replication.node_id);
        let file = |extension| dir.join(name).with_extension(extension);
        let (config, cache, data) = (file("toml"), file("cache"), dir.join("data"));
        let address = match launch.unix {
            true => Address::Unix(file("sock")),
            false => Address::Tcp(free_address()?.to_string()),
        };
        let (command, aname) = match launch.flavor {
            Flavor::Zerofs { memory_size_gb, disk_size_gb } => {
                let common =
                    zerofs_config(&cache, &data, store, &address, memory_size_gb, disk_size_gb) + &launch.more_config;
                let journal =
                    if launch.journals { format!("journal_dir = {:?}\n", file("journal")) } else { "".into() };
                fs::write(&config, common + &replication.map(|place| place.section() + &journal).unwrap_or_default())?;
                (zerofs_command(launch.variant.command(&launch.program), &["run"], &config), String::new())
            }
            Flavor::Diod => {
                let mut command = Command::new(&launch.program);
                command.args(["--foreground", "--no-auth", "--config-file", "/dev/null", "--logdest", "stderr"]);
                command.args(["--runas-uid", &getuid().as_raw().to_string(), "--export"]).arg(&data);
                command.args(["--listen", address.to_string().trim_start_matches("unix:")]);
                (command, data.display().to_string())
            }
            Flavor::Null => {
                let mut command = Command::new(&launch.program);
                command.args(["null", &address.to_string()]);
                (command, String::new())
            }
        };
        let daemon = Daemon::spawn(command, file("log"))?;
        Ok(Self { daemon, address, aname, program: launch.program.clone(), config, cache, old_log_len: 0 })
    }

    /// Starts the stopped process again. Returns when it began.
    pub fn respawn(&mut self, cache: Cache) -> Result<Instant> {
        if cache == Cache::Emptied && self.cache.exists() {
            fs::remove_dir_all(&self.cache).context("cannot empty the disk cache")?;
        }
        self.old_log_len += self.log()?.len();
        let start = Instant::now();
        self.daemon.respawn().map(|()| start)
    }

    pub fn endpoint(&self) -> Endpoint {
        let (address, aname) = (self.address.clone(), self.aname.clone());
        Endpoint { address, aname, dialect: Dialect::Plain, msize: DEFAULT_MSIZE, canned: false }
    }

    /// A connection alone would prove nothing: an io_uring keeps a killed process's socket listening for a moment.
    pub fn await_attach(&mut self) -> Result<()> {
        let endpoint = self.endpoint();
        self.daemon.await_ready(|| Client::connect(&endpoint, 1).map(drop))
    }

    /// Has this leader hand over to its standby. Returns once that serves.
    pub fn switch_over(&mut self) -> Result<()> {
        self.ask(&["switchover"])?;
        self.old_log_len += self.log()?.len();
        Ok(())
    }

    /// Runs a command with this node's configuration.
    pub fn ask(&self, words: &[&str]) -> Result<()> {
        output(&mut zerofs_command(Command::new(&self.program), words, &self.config)).map(drop)
    }

    /// Returns once it serves.
    pub fn spawn_replica(&self) -> Result<(Daemon, Endpoint)> {
        let address = free_address()?.to_string();
        let command =
            zerofs_command(Command::new(&self.program), &["run", "--read-only", "--listen", &address], &self.config);
        let mut daemon = Daemon::spawn(command, self.config.with_file_name("replica.log"))?;
        let endpoint = Endpoint { address: Address::Tcp(address), ..self.endpoint() };
        daemon.await_ready(|| Client::connect(&endpoint, 1).map(drop)).map(|()| (daemon, endpoint))
    }

    /// What it has logged since it last started or handed over.
    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.daemon.log)?)[self.old_log_len..].into())
    }
}

impl Replication {
    fn section(&self) -> String {
        let Self { node_id, role, listen, peer } = self;
        format!(
            r#"
[replication]
node_id = "{node_id}"
role = "{role}"
replication_listen = "{listen}"
peers = ["{peer}"]
"#
        )
    }
}

fn zerofs_command(mut command: Command, words: &[&str], config: &Path) -> Command {
    command.args(words).arg("-c").arg(config);
    // Nothing in the environment may lead the server to another store, or to ours by another way.
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_")) {
        command.env_remove(name);
    }
    command.env("NO_PROXY", "127.0.0.1");
    command
}

fn zerofs_config(
    cache: &Path,
    data: &Path,
    store: Option<&Store>,
    address: &Address,
    memory_size_gb: f64,
    disk_size_gb: f64,
) -> String {
    let url = store.map_or_else(|| format!("file://{}", data.display()), Store::url);
    let aws = store.map(Store::aws_section).unwrap_or_default();
    let listen = match address {
        Address::Tcp(address) => format!("addresses = [{address:?}]"),
        Address::Unix(path) => format!("unix_socket = {path:?}"),
    };
    format!(
        r#"[cache]
dir = {cache:?}
disk_size_gb = {disk_size_gb:?}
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
