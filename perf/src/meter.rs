//! What a stretch of work cost: time, latencies, and the CPU and memory of the server.

use std::cell::{Cell, RefCell};
use std::fs;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use rustix::param::clock_ticks_per_second;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::client::{Client, Lane};

const MAX_LATENCY_NS: u64 = 3_600_000_000_000;
/// The quantiles of [`Sample::tail_us`], evenly spaced on a scale of nines.
pub const TAIL: [f64; 12] = [0.5, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.998, 0.999, 0.9995, 0.9998, 0.9999];

/// Adds up one or more timed windows.
pub struct Meter {
    /// The server, both nodes of a pair, or nothing if the pid is unknown.
    server: Vec<Process>,
    latencies_ns: RefCell<Histogram<u64>>,
    elapsed: Cell<Duration>,
    server_cpu: Cell<Duration>,
    own_cpu: Cell<Duration>,
}

/// The outcome of one measurement. Figures about the server need its pid.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    pub operations: u64,
    pub seconds: f64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub p999_us: f64,
    pub max_us: f64,
    /// The latency at each of [`TAIL`] that has an operation beyond it.
    pub tail_us: Vec<f64>,
    pub server_cpu_us_per_op: Option<f64>,
    pub server_peak_rss_mb: Option<f64>,
    /// The share of one core that the generator used. Near 1, it was the limit.
    pub generator_load: f64,
    /// Whether a pair's leader ran without its standby at some point, preparation included.
    pub went_solo: bool,
    pub pace: Option<Pace>,
    pub beside: Option<Beside>,
}

/// How well a fixed rate was kept.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pace {
    pub due: u64,
    /// Operations that had not begun when time was up.
    pub backlog: u64,
    /// Those of them that were given up, and so are missing from the latencies.
    pub unsent: u64,
    /// How late the generator woke to send an operation, which is part of that operation's latency.
    pub lag_p99_us: f64,
}

/// What kept a measurement from its fixed rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    Generator,
    Server,
}

/// What latencies beside a bulk writer are held against.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Beside {
    pub quiet_p99_us: f64,
    /// Only for fsync on a bucket, which may have to wait for a segment of the writer's.
    pub segment_upload_us: Option<f64>,
    pub writer_mib_per_s: f64,
}

impl Beside {
    pub fn allowed_p99_us(self) -> f64 {
        (3.0 * self.quiet_p99_us).max(self.segment_upload_us.unwrap_or(0.0))
    }
}

impl Sample {
    pub fn per_second(&self) -> f64 {
        self.operations as f64 / self.seconds
    }

    /// A small backlog is only a hiccup that happened to fall at the end.
    pub fn behind(&self) -> Option<Limit> {
        self.pace.filter(|pace| pace.backlog > (pace.due / 50).max(1))?;
        Some(if self.generator_load > 0.9 { Limit::Generator } else { Limit::Server })
    }
}

impl Meter {
    pub fn new(server: impl IntoIterator<Item = Process>) -> Self {
        let server = server.into_iter().collect();
        let latencies_ns = new_histogram().into();
        Self { server, latencies_ns, elapsed: Cell::default(), server_cpu: Cell::default(), own_cpu: Cell::default() }
    }

    /// Charges the time and CPU that pass during `work`.
    pub fn window(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let server_cpu = || self.server.iter().copied().map(Process::cpu_time).sum::<Result<Duration>>();
        let (server_before, own_before, start) = (server_cpu()?, thread_cpu_time()?, Instant::now());
        work()?;
        self.elapsed.set(self.elapsed.get() + start.elapsed());
        self.server_cpu.set(self.server_cpu.get() + (server_cpu()? - server_before));
        self.own_cpu.set(self.own_cpu.get() + (thread_cpu_time()? - own_before));
        Ok(())
    }

    /// A window in which `work` is done and counted for each of `numbers`, many at a time.
    pub fn time_each(
        &self,
        client: &Client,
        numbers: Range<u64>,
        work: impl AsyncFn(Lane<'_>, u64) -> Result<()>,
    ) -> Result<()> {
        let timed = async |lane: Lane<'_>, n| {
            let start = Instant::now();
            work(lane, n).await?;
            self.record(start);
            Ok(())
        };
        self.window(|| client.for_each(|_| numbers.clone(), timed))
    }

    /// Counts an operation that began at `start` and has just ended. Returns the present, to save a look at the clock.
    pub fn record(&self, start: Instant) -> Instant {
        let now = Instant::now();
        self.latencies_ns.borrow_mut().saturating_record((now - start).as_nanos() as u64);
        now
    }

    pub fn elapsed(&self) -> Duration {
        self.elapsed.get()
    }

    pub fn operations(&self) -> u64 {
        self.latencies_ns.borrow().len()
    }

    /// How many operations took longer than `limit`.
    pub fn slower_than(&self, limit: Duration) -> u64 {
        self.latencies_ns.borrow().count_between(limit.as_nanos() as u64, MAX_LATENCY_NS)
    }

    pub fn sample(&self) -> Result<Sample> {
        let (operations, seconds) = (self.operations(), self.elapsed().as_secs_f64());
        let quantile_us = |quantile| self.latencies_ns.borrow().value_at_quantile(quantile) as f64 / 1e3;
        let tail = TAIL.into_iter().filter(|quantile| (1.0 - quantile) * operations as f64 >= 1.0);
        let known = !self.server.is_empty();
        Ok(Sample {
            operations,
            seconds,
            p50_us: quantile_us(0.5),
            p99_us: quantile_us(0.99),
            p999_us: quantile_us(0.999),
            max_us: quantile_us(1.0),
            tail_us: tail.map(quantile_us).collect(),
            server_cpu_us_per_op: known.then(|| self.server_cpu.get().as_secs_f64() * 1e6 / operations as f64),
            server_peak_rss_mb: known
                .then(|| self.server.iter().copied().map(Process::peak_rss_mb).sum())
                .transpose()?,
            generator_load: self.own_cpu.get().as_secs_f64() / seconds,
            ..Sample::default()
        })
    }
}

/// For times in nanoseconds.
pub fn new_histogram() -> Histogram<u64> {
    Histogram::new_with_max(MAX_LATENCY_NS, 3).expect("the bounds are valid")
}

/// Not the process's, which would include a store's proxy.
fn thread_cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ThreadCPUTime).try_into()?)
}

/// A process on this host, by its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(pub u32);

impl Process {
    /// User and system time, over all threads.
    pub fn cpu_time(self) -> Result<Duration> {
        Ok(Duration::from_secs_f64(self.read("stat", cpu_ticks)? as f64 / clock_ticks_per_second() as f64))
    }

    /// The most that has been resident since the process began.
    pub fn peak_rss_mb(self) -> Result<f64> {
        let kib = |status: &str| status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok();
        Ok(self.read("status", kib)? as f64 * 1024.0 / 1e6)
    }

    pub fn children(self) -> Result<Vec<Self>> {
        let all = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok().map(Self));
        let parent = |stat: &str| stat_fields(stat, 4)?.next()?.parse().ok();
        Ok(all.filter(|process| process.read("stat", parent).is_ok_and(|id| id == u64::from(self.0))).collect())
    }

    fn read(self, file: &str, parse: impl Fn(&str) -> Option<u64>) -> Result<u64> {
        let path = format!("/proc/{}/{file}", self.0);
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        parse(&text).with_context(|| format!("cannot make sense of {path}"))
    }
}

/// The fields of `stat` from number `first` on, counted from the end of field 2, the command, which may hold anything.
fn stat_fields(stat: &str, first: usize) -> Option<impl Iterator<Item = &str>> {
    Some(stat.rsplit_once(')')?.1.split_whitespace().skip(first - 3))
}

fn cpu_ticks(stat: &str) -> Option<u64> {
    stat_fields(stat, 14)?.take(2).map(|ticks| ticks.parse::<u64>().ok()).sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn cpu_time_is_found_behind_an_awkward_command_name() {
        assert_eq!(super::cpu_ticks("9 (a) b) S 1 9 9 0 -1 4194560 100 0 0 0 30 12 5 5 20 0 1"), Some(42));
    }
}
