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
mod matrix;
mod meter;
mod mount;
mod null;
mod options;
mod pattern;
mod report;
mod scale;
mod server;
mod size;
mod store;
mod table;
mod tree;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::Resettable;
use clap::{ArgGroup, Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::compare::Plan;
use crate::options::{Programs, Protocol, Running, choose_baseline};
use crate::report::{Report, write_json};
use crate::scale::Scale;
use crate::server::{Server, Variants};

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
        /// Also write the results, with every round, to this file
        #[arg(long, value_name = "FILE")]
        json: Option<PathBuf>,
    },
    /// Run the workloads against several servers in turn, and give their ratios
    #[command(group(ArgGroup::new("any").args(["ours", "diod", "zerofs", "null", "server"]).required(true).multiple(true)))]
    Compare {
        #[command(flatten)]
        programs: Programs,
        #[command(flatten)]
        variants: Variants,
        /// Also measure the null server, as the ceiling
        #[arg(long, requires = "dir")]
        null: bool,
        /// A server that is already running; may be repeated
        #[arg(long, value_name = "NAME=ADDRESS[,aname=PATH][,pid=PID]")]
        server: Vec<Server>,
        /// The server that the others are compared with [default: diod, else zerofs, else the last]
        #[arg(long, value_name = "NAME")]
        baseline: Option<String>,
        /// Run zerofs-fast and ZeroFS as Connected pairs
        #[arg(long, requires = "minio", conflicts_with = "server")]
        pair: bool,
        /// The round trip to the store, in milliseconds
        #[arg(long, default_value_t = 0, requires = "minio", conflicts_with = "server")]
        store_ms: u64,
        /// The memory setting of zerofs-fast and ZeroFS
        #[arg(long, default_value_t = 2.0, value_parser = positive)]
        memory_size_gb: f64,
        #[command(flatten)]
        plan: Plan,
        /// Also write the results, with every round, to this file
        #[arg(long, value_name = "FILE")]
        json: Option<PathBuf>,
    },
    /// Compare in a directory, on MinIO near and far, and as pairs, and write tables and charts
    #[command(mut_arg("ours", |arg| arg.required(true)), mut_arg("minio", |arg| arg.conflicts_with(Resettable::Reset)))]
    #[command(mut_arg("journals", |arg| arg.hide(true).conflicts_with("ours")))]
    Matrix {
        #[command(flatten)]
        programs: Programs,
        #[command(flatten)]
        settings: matrix::Settings,
    },
    /// Make one set of tables and charts from several runs of matrix
    Merge(matrix::Merge),
    /// Fill one server with many small files and a big one, and see what gets dearer as it grows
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
    /// Be the null server, which stores nothing and sends canned replies
    #[command(hide = true)]
    Null { address: String },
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

fn compare(plan: &Plan, servers: &[Server], baseline: Option<&str>, json: Option<PathBuf>) -> Result<()> {
    let report =
        plan.run(servers, choose_baseline(servers, baseline)?, |report| write_json(json.as_deref(), report))?;
    Report::ensure_no_failures([&report])
}

fn main() -> Result<()> {
    // A thousand connections need more than the usual limit, here and in the servers, which inherit it.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).context("cannot raise the limit on files")?;
    match Command::parse() {
        Command::Run { running, plan, json } => compare(&plan, running.server().as_slice(), None, json),
        Command::Compare { programs, variants, null, server, baseline, pair, store_ms, memory_size_gb, plan, json } => {
            let started = programs.placed(memory_size_gb, pair, store_ms);
            let null = Vec::from_iter(null.then(|| programs.null()).transpose()?);
            compare(&plan, &[variants.expand(started)?, server, null].concat(), baseline.as_deref(), json)
        }
        Command::Matrix { programs, settings } => settings.run(&programs),
        Command::Merge(merge) => merge.run(),
        Command::Null { address } => match null::serve(&address.as_str().into())? {},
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
