//! Servers, test data and waiting.

use std::error::Error;
use std::thread;
use std::time::{Duration, Instant};

use zf_harness::{Server, Site};

pub const BINARY: &str = env!("CARGO_BIN_EXE_zerofs-fast");
/// With this little memory, checkpoints are frequent and caches hold next to nothing.
pub const TINY_MEMORY_GB: f64 = 0.001;
/// Only a server that hangs takes this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Lets tests use `?`, which then panics on the spot so that the failure names its line.
pub type Test<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub enum Failure {}

impl<E: Error> From<E> for Failure {
    #[track_caller]
    fn from(error: E) -> Self {
        panic!("{error}")
    }
}

pub fn start() -> (Site, Server) {
    start_with(0.25, "")
}

pub fn start_with(memory_gb: f64, more_config: &str) -> (Site, Server) {
    let site = Site::new(BINARY);
    let server = site.configure(memory_gb, more_config).start();
    (site, server)
}

/// Ends `server` by `end`, which is `Server::stop` or `Server::kill`, and starts its successor.
pub fn restart(site: &Site, server: Server, end: fn(Server)) -> Server {
    end(server);
    site.start()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// SplitMix64, so that a seed gives the same values everywhere.
pub struct Random(pub u64);

impl Random {
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.word() % bound as u64) as usize
    }
}

/// Bytes that do not compress, and differ for each seed.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let (mut random, mut bytes) = (Random(seed), Vec::with_capacity(len + 8));
    while bytes.len() < len {
        bytes.extend_from_slice(&random.word().to_le_bytes());
    }
    bytes.truncate(len);
    bytes
}
