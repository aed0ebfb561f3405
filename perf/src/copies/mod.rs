//! What the count of DRBD's copies costs a write. `docs/benchmarking.md` defines each scenario in words.

mod local;
mod report;
mod served;
mod stopwatch;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use zf_drbd::Device;

use self::report::Rounds;
use self::stopwatch::{Outcome, Stopwatch};
use crate::server::{DISK_SIZE_GB, Flavor, Launch, Server, Source, Variant};
use crate::{option_name, or_all, seconds};

const MANY_WRITERS: usize = 64;
/// The blocks that each writer appends before the clock starts.
const WARM_UP_BLOCKS: u64 = 4;
/// Small enough for a test guest.
const MEMORY_SIZE_GB: f64 = 0.25;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Scenario {
    /// One reading of DRBD's state
    Reading,
    /// One writer, on a server without [cluster]
    Unchecked,
    /// One writer, on a server that counts copies
    Checked,
    /// 64 writers on one connection to that server
    CheckedDepth64,
    /// 64 writers with a connection each
    CheckedConns64,
    /// A local write, fdatasync and `drbdsetup status`
    Naive,
    /// The same on 64 threads
    #[value(name = "naive-64")]
    Naive64,
}

impl Scenario {
    fn is_one_served_writer(self) -> bool {
        matches!(self, Self::Unchecked | Self::Checked)
    }
}

#[derive(clap::Args)]
pub struct Settings {
    #[command(flatten)]
    primary: Option<Primary>,
    /// Instead, run the checked scenarios against a cluster that is serving at this HOST:PORT
    #[arg(long, value_name = "ADDRESS", conflicts_with = "Primary", required_unless_present = "Primary")]
    server: Option<String>,
    /// Scenarios to run, separated by commas [default: all]
    #[arg(short, long, value_delimiter = ',')]
    scenarios: Vec<Scenario>,
    /// Seconds in each measurement
    #[arg(short, long, default_value = "2", value_parser = seconds)]
    duration: Duration,
    #[arg(short, long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

/// The node that we run on.
#[derive(clap::Args)]
struct Primary {
    /// Start this zerofs-fast binary
    #[arg(long, value_name = "PATH")]
    ours: PathBuf,
    /// A directory on the mounted DRBD volume
    #[arg(long, value_name = "SCRATCH")]
    dir: PathBuf,
    /// The DRBD resource, of which this node is Primary
    #[arg(long, value_name = "NAME")]
    resource: String,
    /// Have the server ask `zerofs-fast replica` on this socket, not the kernel
    #[arg(long, value_name = "PATH")]
    status_socket: Option<PathBuf>,
    /// Reach the server by Unix socket, not TCP
    #[arg(long)]
    unix: bool,
}

impl Settings {
    pub fn run(&self) -> Result<()> {
        let stopwatch =
            Stopwatch { device: self.primary.as_ref().map(Primary::prepare).transpose()?, duration: self.duration };
        let chosen = match (&self.primary, &self.scenarios[..]) {
            (None, []) => &[Scenario::Checked, Scenario::CheckedDepth64, Scenario::CheckedConns64],
            (_, chosen) => or_all(chosen),
        };
        let mut order: Vec<_> = Scenario::value_variants().iter().copied().filter(|one| chosen.contains(one)).collect();
        let mut rounds = Rounds::default();
        for round in 1..=self.rounds {
            for together in order.chunk_by(|a, b| a.is_one_served_writer() && b.is_one_served_writer()) {
                let names: Vec<_> = together.iter().map(option_name).collect();
                let outcomes = self.measure(together, &stopwatch).with_context(|| names.join(" and "))?;
                for ((&scenario, name), outcome) in together.iter().zip(names).zip(outcomes) {
                    eprintln!("{name}, round {round}: {:.1} op/s, p50 {:.0} µs", outcome.per_second, outcome.p50_us);
                    rounds.push(scenario, outcome);
                }
            }
            // A drift in the machine's speed should favour neither side.
            order.reverse();
        }
        print!("{rounds}");
        Ok(())
    }

    /// Only `unchecked` and `checked` come `together`. The others come alone.
    fn measure(&self, together: &[Scenario], stopwatch: &Stopwatch) -> Result<Vec<Outcome>> {
        let served = |connections, depth| {
            let servers = together.iter().map(|&scenario| self.server(scenario)).collect::<Result<Vec<_>>>()?;
            served::write(&servers, connections, depth, stopwatch)
        };
        let naive = |writers| {
            let Primary { dir, resource, .. } = self.primary()?;
            Ok(vec![local::write_naively(dir, resource, writers, stopwatch)?])
        };
        match together[0] {
            Scenario::Reading => Ok(vec![local::read_state(&self.primary()?.resource, stopwatch)?]),
            Scenario::Unchecked | Scenario::Checked => served(1, 1),
            Scenario::CheckedDepth64 => served(1, MANY_WRITERS),
            Scenario::CheckedConns64 => served(MANY_WRITERS, 1),
            Scenario::Naive => naive(1),
            Scenario::Naive64 => naive(MANY_WRITERS),
        }
    }

    fn primary(&self) -> Result<&Primary> {
        self.primary.as_ref().context("this runs only on the Primary, with --ours")
    }

    fn server(&self, scenario: Scenario) -> Result<Server> {
        let source = match self.server.as_deref().filter(|_| scenario != Scenario::Unchecked) {
            Some(address) => Source::Running { address: address.into(), aname: String::new(), process: None },
            None => Source::Launched(self.primary()?.launch(scenario)?),
        };
        Ok(Server { name: option_name(&scenario), source })
    }
}

impl Primary {
    /// Returns the device under the scratch directory.
    fn prepare(&self) -> Result<Device> {
        zf_drbd::check_name(&self.resource)?;
        fs::create_dir_all(&self.dir).with_context(|| format!("cannot create {}", self.dir.display()))?;
        Device::holding(&self.dir).with_context(|| format!("cannot examine {}", self.dir.display()))
    }

    fn cluster_section(&self) -> Result<String> {
        let socket = self.status_socket.as_ref().map(std::path::absolute).transpose()?;
        let socket = socket.map(|path| format!("status_socket = {path:?}\n")).unwrap_or_default();
        Ok(format!("[cluster]\nprofile = \"ha-3\"\nresource = {:?}\n{socket}", self.resource))
    }

    fn launch(&self, scenario: Scenario) -> Result<Launch> {
        Ok(Launch {
            program: self.ours.clone(),
            flavor: Flavor::Zerofs { memory_size_gb: MEMORY_SIZE_GB, disk_size_gb: DISK_SIZE_GB },
            scratch: self.dir.clone(),
            unix: self.unix,
            pair: false,
            store: None,
            journals: false,
            variant: Variant::default(),
            more_config: if scenario == Scenario::Unchecked { String::new() } else { self.cluster_section()? },
        })
    }
}
