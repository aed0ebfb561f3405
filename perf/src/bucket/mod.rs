//! Scenarios in which the store is distant, absent or full of garbage. `docs/benchmarking.md` defines each in words.

mod cold;
mod collection;
mod crash;
mod data_set;
mod fsync;
mod garbage;
mod idle;
mod paused;
mod trial;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::data_set::Order;
use self::paused::Load;
use self::trial::Trial;
use crate::server::{Cache, FAR_MS, Server};
use crate::table::Table;
use crate::{Protocol, option_name, or_all, positive, seconds};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Scenario {
    /// Write and fsync with the store far away
    FsyncFar,
    /// Many fsyncs in a row
    FsyncRow,
    /// Peak memory under bulk writes with the store paused
    PausedBulk,
    /// The same while small files are created
    PausedFiles,
    /// Requests and CPU while nothing happens
    Idle,
    /// Reads from a distant store with empty caches
    ColdRead,
    /// `ls -lR` in the same conditions
    ColdList,
    /// From a start after kill -9 to the first read, with the store far away
    Crash,
    /// The same without the disk cache
    CrashCold,
    /// Stored bytes after sequential overwrites
    GarbageSeq,
    /// Stored bytes after random overwrites
    GarbageRandom,
    /// Write and fsync while garbage is collected
    GarbageFsync,
}

#[derive(clap::Args)]
pub struct Settings {
    /// Scenarios to run, separated by commas [default: all]
    #[arg(short, long, value_delimiter = ',')]
    scenarios: Vec<Scenario>,
    /// Run the servers as Connected pairs, for fsync-far and fsync-row
    #[arg(long, requires = "scenarios")]
    pub pair: bool,
    /// The round trip to a distant store
    #[arg(long, default_value_t = FAR_MS)]
    far_ms: u64,
    /// The round trip in fsync-row and garbage-fsync
    #[arg(long, default_value_t = 0)]
    near_ms: u64,
    /// The memory setting, except while the store is paused
    #[arg(long, default_value_t = 2.0, value_parser = positive)]
    memory_size_gb: f64,
    /// The memory setting while the store is paused
    #[arg(long, default_value_t = 0.25, value_parser = positive)]
    paused_memory_size_gb: f64,
    /// Seconds of a pause, and the most that fsync-far and each kind of cold read may take
    #[arg(long, default_value = "10", value_parser = seconds)]
    short_secs: Duration,
    /// Seconds of idleness, and the most that fsync-row, cold-list and each wait for a collector may take
    #[arg(long, default_value = "60", value_parser = seconds)]
    long_secs: Duration,
    /// Fsyncs in fsync-row
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(1..))]
    fsyncs: u64,
    /// Files in cold-list
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u64).range(1..=cold::MAX_FILES))]
    files: u64,
    /// The size of the file in cold-read
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u64).range(1..))]
    cold_mib: u64,
    /// The size of the file that is overwritten, or written before a crash
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u64).range(2..))]
    live_mib: u64,
    #[command(flatten)]
    protocol: Protocol,
}

impl Settings {
    /// `servers` gives the servers for a memory setting. A failure costs only that server's part of that scenario.
    pub fn run(&self, servers: impl Fn(f64) -> Vec<Server>) -> Result<()> {
        let mut table = Table::new(&servers(self.memory_size_gb));
        for &scenario in or_all(&self.scenarios) {
            let suits_pairs = matches!(scenario, Scenario::FsyncFar | Scenario::FsyncRow);
            ensure!(suits_pairs || !self.pair, "{} is for standalone servers", option_name(&scenario));
            let paused = matches!(scenario, Scenario::PausedBulk | Scenario::PausedFiles);
            let servers = servers(if paused { self.paused_memory_size_gb } else { self.memory_size_gb });
            table.measure(&option_name(&scenario), &servers, scenario == Scenario::Idle, |server, column| {
                self.protocol
                    .start(server)?
                    .finish_after(|instance| scenario.run(&mut Trial::new(self, instance, column)))
            });
        }
        table.finish()
    }
}

impl Scenario {
    fn run(self, trial: &mut Trial<'_>) -> Result<()> {
        match self {
            Self::FsyncFar => fsync::far(trial),
            Self::FsyncRow => fsync::in_a_row(trial),
            Self::PausedBulk => paused::run(trial, Load::Bulk),
            Self::PausedFiles => paused::run(trial, Load::SmallFiles),
            Self::Idle => idle::run(trial),
            Self::ColdRead => cold::read(trial),
            Self::ColdList => cold::list(trial),
            Self::Crash => crash::run(trial, Cache::Kept),
            Self::CrashCold => crash::run(trial, Cache::Emptied),
            Self::GarbageSeq => garbage::run(trial, Order::Sequential),
            Self::GarbageRandom => garbage::run(trial, Order::Random),
            Self::GarbageFsync => collection::run(trial),
        }
    }
}
