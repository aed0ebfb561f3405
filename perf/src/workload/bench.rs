//! What every workload is given: connections in fresh directories, and a timed loop.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use zf_wire::Fid;

use super::Shape;
use crate::client::{Client, Counters, Lane, ROOT, Removal};
use crate::meter::Meter;
use crate::pattern::{Name, Pattern, mix};

/// The directory of the whole measurement.
pub const SHARED_DIR: Fid = Fid(1);
/// The connection's own directory.
pub const DIR: Fid = Fid(2);
/// The connection's own file, in workloads that have one.
pub const FILE: Fid = Fid(3);

/// When the timed part ends: at whichever comes first.
#[derive(Clone, Copy)]
pub struct Limits {
    pub duration: Duration,
    /// Keeps a long run on a fast server from filling the disk.
    pub written_bytes: u64,
}

pub struct Bench<'a> {
    pub client: &'a Client,
    pub meter: &'a Meter,
    pub shape: Shape,
    pub limits: Limits,
    pub removal: Removal,
    /// For each connection, how many timed operations it has begun.
    begun: Counters,
    /// Differs between measurements, so that a server cannot pass with data left from an earlier one.
    contents: Pattern,
}

impl<'a> Bench<'a> {
    /// Gives each connection a directory inside the empty one called `dir`.
    pub fn new(
        client: &'a Client,
        dir: &str,
        meter: &'a Meter,
        shape: Shape,
        limits: Limits,
        removal: Removal,
    ) -> Result<Self> {
        client.run(1, async |lane| {
            let own = Name::new(lane.connection as u64);
            lane.walk_to(ROOT, &[dir.as_bytes()], SHARED_DIR).await?;
            lane.mkdir(SHARED_DIR, &own).await?;
            lane.walk_to(SHARED_DIR, &[&own], DIR).await
        })?;
        let (begun, contents) = (Counters::new(shape.connections()), Pattern::new(fastrand::u64(..)));
        Ok(Self { client, meter, shape, limits, removal, begun, contents })
    }

    /// Opens a new, empty [`FILE`] on each connection.
    pub fn create_files(&self) -> Result<()> {
        self.client.run(1, async |lane| {
            lane.walk_to(DIR, &[], FILE).await?;
            lane.create(FILE, b"data").await.map(drop)
        })
    }

    /// The contents for the files of the lane's connection.
    pub fn pattern(&self, lane: Lane<'_>) -> Pattern {
        self.contents.derive(lane.connection as u64)
    }

    /// One connection's part of `total`, which keeps the working set the same size in every shape.
    pub fn share(&self, total: u64) -> u64 {
        total / self.shape.connections() as u64
    }

    /// How many timed operations a connection has done.
    pub fn done(&self, connection: usize) -> u64 {
        self.begun.get(connection)
    }

    /// Repeats `operation` on every lane until time is up. It is told its number, which counts up on each connection.
    pub fn measure(&self, operation: impl AsyncFn(Lane<'_>, u64) -> Result<()>) -> Result<()> {
        self.measure_up_to(u64::MAX, operation)
    }

    /// Like `measure`, for an operation that writes `len` bytes.
    pub fn measure_writes(&self, len: u64, operation: impl AsyncFn(Lane<'_>, u64) -> Result<()>) -> Result<()> {
        self.measure_up_to(self.share(self.limits.written_bytes / len).max(1), operation)
    }

    /// Like `measure`, but all stop as soon as one connection reaches operation `end`, so the load never thins out.
    pub fn measure_up_to(&self, end: u64, operation: impl AsyncFn(Lane<'_>, u64) -> Result<()>) -> Result<()> {
        let exhausted = Cell::new(false);
        self.meter.window(|| {
            let deadline = Instant::now() + self.time_left();
            self.client.run(self.shape.depth(), async |lane| {
                let mut now = Instant::now();
                while now < deadline && !exhausted.get() {
                    let number = self.begun.next(lane.connection);
                    exhausted.set(number + 1 >= end);
                    operation(lane, number).await?;
                    now = self.meter.record(now);
                }
                Ok(())
            })
        })
    }

    pub fn time_left(&self) -> Duration {
        self.limits.duration.saturating_sub(self.meter.elapsed())
    }
}

/// A uniform choice below `bound` for a lane's operation `number`. Every server gets the same sequence.
pub fn pick(lane: Lane<'_>, number: u64, bound: u64) -> u64 {
    mix(number ^ (lane.connection as u64) << 48) % bound
}
