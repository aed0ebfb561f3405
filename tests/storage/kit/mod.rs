//! What the tests share: a model of the filesystem, operations that apply to it and to a server, and seeded chance.

mod contents;
mod disk;
mod history;
mod model;
mod mount;
mod op;
mod rng;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use zf_harness::Site;

pub use disk::{DISK_LEN, Disk, run};
pub use history::History;
pub use model::Model;
pub use mount::Mount;
pub use op::{Op, Target};
pub use rng::{Rng, for_each_seed};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// The settings that change how a volume is stored.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub memory_gb: f64,
    pub compression: &'static str,
    pub sync_writes: bool,
    pub ignore_fsync: bool,
    pub flush_interval_secs: u64,
    /// How long the volume must be quiet before garbage is collected.
    pub collect_after_secs: u64,
}

impl Setup {
    /// Nothing is evicted, and only starts and stops make checkpoints.
    pub const ROOMY: Self = Self {
        memory_gb: 0.25,
        compression: "zstd-1",
        sync_writes: false,
        ignore_fsync: false,
        flush_interval_secs: 3600,
        collect_after_secs: 3600,
    };
    /// Pages are evicted and checkpoints made all the time.
    pub const TINY: Self = Self { memory_gb: 0.001, ..Self::ROOMY };

    pub fn site(self) -> Site {
        let site = Site::new(env!("CARGO_BIN_EXE_zerofs-fast"));
        self.apply_to(&site);
        site
    }

    pub fn apply_to(self, site: &Site) {
        let Self { memory_gb, compression, sync_writes, ignore_fsync, flush_interval_secs, collect_after_secs } = self;
        let sections = format!(
            "[filesystem]\ncompression = {compression:?}\nignore_fsync = {ignore_fsync}\n\
             [lsm]\nsync_writes = {sync_writes}\nflush_interval_secs = {flush_interval_secs}\n\
             [gc]\nidle_interval_secs = {collect_after_secs}"
        );
        site.configure(memory_gb, &sections);
    }
}

/// Polls until `attempt` succeeds. Only a broken server takes until the deadline, which outlasts a lock in Redis.
#[track_caller]
pub fn eventually<T, E: std::fmt::Debug>(mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) => assert!(Instant::now() < deadline, "still failing at the deadline: {error:?}"),
        }
        thread::sleep(Duration::from_millis(10));
    }
}

/// Every file below `dir`, in order.
pub fn files_below(dir: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    entries.sort();
    entries.into_iter().flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

/// The log's files, oldest first.
pub fn segments(site: &Site) -> Vec<PathBuf> {
    files_below(&site.data_dir().join("log"))
}

/// Runs one test of this binary in a process of its own.
pub fn test_command(name: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([name, "--exact", "--include-ignored", "--nocapture"]);
    command
}
