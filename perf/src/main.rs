//! A 9P load generator that verifies what it reads. `docs/benchmarking.md` is its manual.

mod bucket;
mod checkpoints;
mod client;
mod compare;
mod copies;
mod daemon;
mod databases;
mod failover;
mod idle;
mod meter;
mod mount;
mod pattern;
mod report;
mod scale;
mod server;
mod store;
mod table;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args, Parser, ValueEnum};
use zf_wire::{Dialect, MAX_MSIZE};

use crate::compare::Plan;
use crate::meter::Process;
use crate::scale::Scale;
use crate::server::{DIOD, Flavor, Instance, Launch, OURS, Server, Source, ZEROFS};
use crate::store::StoreLaunch;

/// Room for 1 MiB of data and any header.
const DEFAULT_MSIZE: u32 = (1 << 20) + 4096;

/// Measures 9P servers, and verifies everything they return.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run the workloads against a server that is already running
    #[command(mut_arg("address", |arg| arg.required(true)))]
    Run {
        #[command(flatten)]
        running: Running,
        #[command(flatten)]
        plan: Plan,
    },
    /// Run the workloads against several servers in turn, and give their ratios
    #[command(group(ArgGroup::new("any").args(["ours", "diod", "zerofs", "server"]).required(true).multiple(true)))]
    Compare {
        #[command(flatten)]
        programs: Programs,
        /// A server that is already running; may be repeated
        #[arg(long, value_name = "NAME=ADDRESS[,aname=PATH][,pid=PID]")]
        server: Vec<Server>,
        /// The server that the others are compared with [default: diod, else zerofs, else the last]
        #[arg(long, value_name = "NAME")]
        baseline: Option<String>,
        /// Run zerofs-fast and ZeroFS as Connected pairs
        #[arg(long, requires = "minio", conflicts_with = "server")]
        pair: bool,
        /// The memory setting of zerofs-fast and ZeroFS
        #[arg(long, default_value_t = 2.0, value_parser = positive)]
        memory_size_gb: f64,
        #[command(flatten)]
        plan: Plan,
    },
    /// Fill one server with many small files and a big one, restart it, and read everything back
    #[command(group(ArgGroup::new("one").args(["ours", "diod", "zerofs", "address"]).required(true)))]
    Scale {
        #[command(flatten)]
        running: Running,
        #[command(flatten)]
        programs: Programs,
        #[command(flatten)]
        scale: Scale,
    },
    /// Measure servers whose object store is distant, paused or full of garbage
    #[command(group(ArgGroup::new("any").args(["ours", "zerofs"]).required(true).multiple(true)))]
    #[command(mut_arg("minio", |arg| arg.required(true)), mut_arg("diod", |arg| arg.hide(true)))]
    Bucket {
        #[command(flatten)]
        programs: Programs,
        #[command(flatten)]
        settings: bucket::Settings,
    },
    /// Measure pairs that start, idle or lose a node
    #[command(group(ArgGroup::new("any").args(["ours", "zerofs"]).required(true).multiple(true)))]
    #[command(mut_arg("minio", |arg| arg.required(true)), mut_arg("diod", |arg| arg.hide(true)))]
    Failover {
        #[command(flatten)]
        programs: Programs,
        #[command(flatten)]
        settings: failover::Settings,
    },
    /// Measure tar, rm, git and fio on FUSE mounts
    #[command(group(ArgGroup::new("any").args(["ours", "zerofs"]).required(true).multiple(true)))]
    #[command(mut_arg("diod", |arg| arg.hide(true).conflicts_with("any")))]
    Mount {
        #[command(flatten)]
        programs: Programs,
        /// The memory setting of each server
        #[arg(long, default_value_t = 2.0, value_parser = positive)]
        memory_size_gb: f64,
        #[command(flatten)]
        settings: mount::Settings,
    },
    /// Measure pgbench and SQLite on the mounts of pairs, and on a local disk
    #[command(group(ArgGroup::new("any").args(["ours", "zerofs"]).required(true).multiple(true)))]
    #[command(mut_arg("minio", |arg| arg.required(true)), mut_arg("diod", |arg| arg.hide(true)))]
    Databases {
        #[command(flatten)]
        programs: Programs,
        #[command(flatten)]
        settings: databases::Settings,
    },
    /// Measure checkpoints, backups, a restore and, with --minio, how far a replica is behind
    #[command(mut_arg("ours", |arg| arg.required(true)))]
    #[command(mut_arg("diod", |arg| arg.hide(true).conflicts_with("ours")))]
    #[command(mut_arg("zerofs", |arg| arg.hide(true).conflicts_with("ours")))]
    Checkpoints {
        #[command(flatten)]
        programs: Programs,
        #[command(flatten)]
        settings: checkpoints::Settings,
    },
    /// Measure what the count of copies costs a write, on a DRBD Primary
    Copies(copies::Settings),
}

#[derive(Args)]
struct Running {
    /// HOST:PORT, or the path of a Unix socket
    address: Option<String>,
    /// The directory to attach to
    #[arg(long, default_value = "")]
    aname: String,
    /// The server's process, for figures on its CPU and memory
    #[arg(long)]
    pid: Option<u32>,
}

impl Running {
    fn server(self) -> Option<Server> {
        let name = self.address?;
        let source =
            Source::Running { address: name.as_str().into(), aname: self.aname, process: self.pid.map(Process) };
        Some(Server { name, source })
    }
}

#[derive(Args)]
struct Programs {
    /// Start this zerofs-fast binary
    #[arg(long, value_name = "PATH", requires = "dir")]
    ours: Option<PathBuf>,
    /// Start this diod binary
    #[arg(long, value_name = "PATH", requires = "dir")]
    diod: Option<PathBuf>,
    /// Start this ZeroFS binary
    #[arg(long, value_name = "PATH", requires = "dir")]
    zerofs: Option<PathBuf>,
    /// Start this MinIO binary for each started server, as its storage
    #[arg(long, value_name = "PATH", requires = "dir", conflicts_with = "diod")]
    minio: Option<PathBuf>,
    /// Where started servers keep their data
    #[arg(long, value_name = "SCRATCH")]
    dir: Option<PathBuf>,
    /// Reach started servers by Unix socket, not TCP
    #[arg(long)]
    unix: bool,
    /// Give each node of our pairs a journal
    #[arg(long, requires = "minio")]
    journals: bool,
}

impl Programs {
    /// With a `proxy_delay`, the servers reach their stores through a proxy.
    fn servers(&self, memory_size_gb: f64, pair: bool, proxy_delay: Option<Duration>) -> Vec<Server> {
        let zerofs = Flavor::Zerofs { memory_size_gb };
        let all = [(OURS, &self.ours, zerofs), (DIOD, &self.diod, Flavor::Diod), (ZEROFS, &self.zerofs, zerofs)];
        let server = |(name, program, flavor): (&str, &Option<PathBuf>, _)| {
            let store = self.minio.clone().map(|minio| StoreLaunch { minio, proxy_delay });
            let launch = Launch {
                program: program.clone()?,
                flavor,
                scratch: self.dir.clone()?,
                unix: self.unix,
                pair,
                journals: self.journals && pair && name == OURS,
                store,
                more_config: String::new(),
            };
            Some(Server { name: name.into(), source: Source::Launched(launch) })
        };
        all.into_iter().filter_map(server).collect()
    }
}

/// What every server is asked for.
#[derive(Args)]
struct Protocol {
    /// The dialect to speak; the server called diod is always spoken to in plain
    #[arg(long, default_value = "plain")]
    dialect: DialectName,
    /// The message size to ask for; transfers are split to fit what is granted
    #[arg(long, default_value_t = DEFAULT_MSIZE, value_parser = clap::value_parser!(u32).range(8192..=i64::from(MAX_MSIZE)))]
    msize: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum DialectName {
    /// 9P2000.L
    Plain,
    /// 9P2000.L.Z
    Z,
}

impl Protocol {
    fn start(&self, server: &Server) -> Result<Instance> {
        let dialect = match self.dialect {
            DialectName::Plain => Dialect::Plain,
            DialectName::Z => Dialect::Z,
        };
        server.start(dialect, self.msize)
    }
}

fn positive(text: &str) -> Result<f64> {
    let number: f64 = text.parse()?;
    ensure!(number.is_finite() && number > 0.0, "it must be above zero");
    Ok(number)
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(positive(text)?)?)
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() { T::value_variants() } else { chosen }
}

fn option_name(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no variant is hidden").get_name().into()
}

fn choose_baseline<'a>(servers: &'a [Server], wanted: Option<&str>) -> Result<Option<&'a str>> {
    let names = || servers.iter().map(|server| server.name.as_str());
    let find = |wanted| names().find(|&name| name == wanted);
    match wanted {
        Some(wanted) => find(wanted).map(Some).with_context(|| format!("no server is called {wanted}")),
        None => Ok(find(DIOD).or(find(ZEROFS)).or(names().next_back()).filter(|_| servers.len() > 1)),
    }
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Run { running, plan } => plan.run(running.server().as_slice(), None),
        Command::Compare { programs, server, baseline, pair, memory_size_gb, plan } => {
            let servers = [programs.servers(memory_size_gb, pair, None), server].concat();
            plan.run(&servers, choose_baseline(&servers, baseline.as_deref())?)
        }
        Command::Scale { running, programs, scale } => {
            let server = running.server().or(programs.servers(scale.memory_size_gb, false, None).pop());
            scale.run(&server.expect("the parser requires a server"))
        }
        Command::Bucket { programs, settings } => {
            settings.run(|memory_size_gb| programs.servers(memory_size_gb, settings.pair, Some(Duration::ZERO)))
        }
        Command::Mount { programs, memory_size_gb, settings } => {
            settings.run(&programs.servers(memory_size_gb, settings.pair, None))
        }
        Command::Checkpoints { programs, settings } => settings.run(&programs.servers(0.25, false, None)),
        Command::Databases { programs, settings } => settings.run(&programs.servers(2.0, true, Some(Duration::ZERO))),
        Command::Copies(settings) => settings.run(),
        Command::Failover { programs, settings } => {
            let delay = Duration::from_millis(settings.store_ms);
            settings.run(&programs.servers(settings.memory_size_gb, true, Some(delay)))
        }
    }
}
