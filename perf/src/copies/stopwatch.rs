//! Times operations that may run on many threads, and counts what they ask of the disk.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use zf_drbd::Device;

pub struct Stopwatch {
    /// The device under the scratch directory.
    pub device: Device,
    duration: Duration,
}

pub struct Outcome {
    pub per_second: f64,
    pub p50_us: f64,
    pub p99_us: f64,
    /// Unknown on a filesystem that has no block device.
    pub device_writes_per_op: Option<f64>,
}

/// One measurement that is under way.
pub struct Laps {
    deadline: Instant,
    latencies: Mutex<Vec<Duration>>,
}

impl Stopwatch {
    pub fn new(dir: &Path, duration: Duration) -> Result<Self> {
        let device = Device::holding(dir).with_context(|| format!("cannot examine {}", dir.display()))?;
        Ok(Self { device, duration })
    }

    /// Each worker in `work` repeats its operation for as long as [`Laps::record`] says.
    pub fn time(&self, work: impl FnOnce(&Laps) -> Result<()>) -> Result<Outcome> {
        // This measurement should not pay for the dirty pages of its preparation.
        rustix::fs::sync();
        let (writes_before, start) = (self.device_writes(), Instant::now());
        let laps = Laps { deadline: start + self.duration, latencies: Mutex::default() };
        work(&laps)?;
        let (elapsed, writes_after) = (start.elapsed(), self.device_writes());

        let mut latencies = laps.latencies.into_inner();
        latencies.sort();
        let operations = latencies.len() as f64;
        let percentile_us = |percent: usize| latencies[latencies.len() * percent / 100].as_secs_f64() * 1e6;
        Ok(Outcome {
            per_second: operations / elapsed.as_secs_f64(),
            p50_us: percentile_us(50),
            p99_us: percentile_us(99),
            device_writes_per_op: writes_after.zip(writes_before).map(|(after, before)| (after - before) / operations),
        })
    }

    fn device_writes(&self) -> Option<f64> {
        const WRITES_COMPLETED: usize = 4;
        let Device { major, minor } = self.device;
        let stat = fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/stat")).ok()?;
        stat.split_whitespace().nth(WRITES_COMPLETED)?.parse().ok()
    }
}

impl Laps {
    /// Counts an operation that began at `start` and has just ended. Returns whether there is time for another.
    pub fn record(&self, start: Instant) -> bool {
        let now = Instant::now();
        self.latencies.lock().push(now - start);
        now < self.deadline
    }

    pub fn repeat(&self, mut operation: impl FnMut() -> Result<()>) -> Result<()> {
        loop {
            let start = Instant::now();
            operation()?;
            if !self.record(start) {
                return Ok(());
            }
        }
    }
}
