//! Times operations that may run on many threads, and counts what they ask of the disk.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use zf_drbd::Device;

/// Short enough for neighbouring turns to meet the same load on the machine.
const TURN: Duration = Duration::from_millis(20);

pub struct Stopwatch {
    /// The device under the scratch directory, if that is on this host.
    pub device: Option<Device>,
    pub duration: Duration,
}

pub struct Outcome {
    pub per_second: f64,
    pub p50_us: f64,
    pub p99_us: f64,
    /// Unknown on a filesystem that has no block device.
    pub device_writes_per_op: Option<f64>,
}

/// What one side of a measurement has come to so far.
#[derive(Default)]
struct Tally {
    latencies: Vec<Duration>,
    elapsed: Duration,
    device_writes: Option<f64>,
}

/// One turn that is under way.
pub struct Laps {
    deadline: Instant,
    latencies: Mutex<Vec<Duration>>,
}

impl Stopwatch {
    /// Each worker in `work` repeats its operation for as long as [`Laps::record`] says.
    pub fn time(&self, mut work: impl FnMut(&Laps) -> Result<()>) -> Result<Outcome> {
        Ok(self.time_sides(1, |_, laps| work(laps))?.remove(0))
    }

    /// The same for several sides, which take short turns: a machine's speed drifts by more than they may differ.
    pub fn time_sides(&self, sides: usize, mut work: impl FnMut(usize, &Laps) -> Result<()>) -> Result<Vec<Outcome>> {
        // This measurement should not pay for the dirty pages of its preparation.
        rustix::fs::sync();
        let turn = if sides == 1 { self.duration } else { TURN };
        let mut tallies: Vec<_> = (0..sides).map(|_| Tally::default()).collect();
        loop {
            for (side, tally) in tallies.iter_mut().enumerate() {
                let (writes_before, start) = (self.device_writes(), Instant::now());
                let laps = Laps { deadline: start + turn, latencies: Mutex::default() };
                work(side, &laps)?;
                tally.elapsed += start.elapsed();
                tally.latencies.extend(laps.latencies.into_inner());
                if let Some((after, before)) = self.device_writes().zip(writes_before) {
                    *tally.device_writes.get_or_insert_default() += after - before;
                }
            }
            if tallies.iter().all(|tally| tally.elapsed >= self.duration) {
                return Ok(tallies.into_iter().map(Tally::into_outcome).collect());
            }
        }
    }

    fn device_writes(&self) -> Option<f64> {
        const WRITES_COMPLETED: usize = 4;
        let Device { major, minor } = self.device?;
        let stat = fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/stat")).ok()?;
        stat.split_whitespace().nth(WRITES_COMPLETED)?.parse().ok()
    }
}

impl Tally {
    fn into_outcome(mut self) -> Outcome {
        self.latencies.sort();
        let operations = self.latencies.len();
        let percentile_us = |percent: usize| self.latencies[operations * percent / 100].as_secs_f64() * 1e6;
        Outcome {
            per_second: operations as f64 / self.elapsed.as_secs_f64(),
            p50_us: percentile_us(50),
            p99_us: percentile_us(99),
            device_writes_per_op: self.device_writes.map(|writes| writes / operations as f64),
        }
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
