//! What every workload is given: connections in fresh directories, and a timed loop.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use zf_wire::Fid;

use super::pace::{Pacer, Schedule};
use super::{Case, Inputs, Shape};
use crate::client::{Client, Counters, Lane, ROOT, Removal};
use crate::meter::{Meter, Sample};
use crate::pattern::{Name, Pattern, mix};
use crate::server::Instance;

/// The directory of the whole measurement.
pub const SHARED_DIR: Fid = Fid(1);
/// The connection's own directory.
pub const DIR: Fid = Fid(2);
/// The connection's own file, in workloads that have one.
pub const FILE: Fid = Fid(3);

/// All that defines one measurement.
#[derive(Clone, Copy)]
pub struct Job {
    pub case: Case,
    pub inputs: Inputs,
    pub limits: Limits,
    pub removal: Removal,
}

/// When the timed part ends: at whichever comes first.
#[derive(Clone, Copy)]
pub struct Limits {
    pub duration: Duration,
    /// Keeps a long run on a fast server from filling the disk.
    pub written_bytes: u64,
}

pub struct Bench<'a> {
    pub job: Job,
    pub instance: &'a Instance,
    pub client: &'a Client,
    /// The name of [`SHARED_DIR`] under the root.
    pub dir: &'a str,
    pub meter: &'a Meter,
    pacer: Option<Pacer>,
    /// For each connection, how many timed operations it has begun.
    begun: Rc<Counters>,
    /// Differs between measurements, so that a server cannot pass with data left from an earlier one.
    contents: Pattern,
}

impl<'a> Bench<'a> {
    /// Gives each connection a directory inside the empty one called `dir`.
    pub fn new(job: Job, instance: &'a Instance, client: &'a Client, dir: &'a str, meter: &'a Meter) -> Result<Self> {
        client.run(1, async |lane| {
            let own = Name::new(lane.connection as u64);
            lane.walk_to(ROOT, &[dir.as_bytes()], SHARED_DIR).await?;
            lane.mkdir(SHARED_DIR, &own).await?;
            lane.walk_to(SHARED_DIR, &[&own], DIR).await
        })?;
        let (pacer, begun) = (job.inputs.rate.map(Pacer::new), Counters::new(job.case.shape.connections()).into());
        let contents = Pattern::fresh(job.inputs.compressible);
        Ok(Self { job, instance, client, dir, meter, pacer, begun, contents })
    }

    /// The same files and numbering, for a stretch that is measured apart.
    pub fn with_meter<'b>(&'b self, meter: &'b Meter) -> Bench<'b> {
        Bench { meter, pacer: self.job.inputs.rate.map(Pacer::new), begun: self.begun.clone(), ..*self }
    }

    pub fn shape(&self) -> Shape {
        self.job.case.shape
    }

    /// The bytes that one operation reads or writes.
    pub fn size(&self) -> u64 {
        self.job.case.size.expect("the workload moves data").0
    }

    /// Prepares or checks what the server stores. The null server stores nothing, and is spared it.
    pub fn stored(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.instance.endpoint.canned { Ok(()) } else { work() }
    }

    /// Opens a new, empty [`FILE`] on each connection.
    pub fn create_files(&self) -> Result<()> {
        self.client.run(1, async |lane| {
            lane.walk_to(DIR, &[], FILE).await?;
            lane.create(FILE, b"data").await.map(drop)
        })
    }

    /// The contents for the files of a connection.
    pub fn pattern(&self, connection: usize) -> Pattern {
        self.contents.derive(connection as u64)
    }

    /// One connection's part of `total`, which keeps the working set the same size in every shape.
    pub fn share(&self, total: u64) -> u64 {
        (total / self.shape().connections() as u64).max(1)
    }

    /// How many timed operations a connection has done.
    pub fn done(&self, connection: usize) -> u64 {
        self.begun.get(connection)
    }

    /// Repeats `operation` on every lane until time is up. It is told its number, which counts up on each connection.
    pub fn measure(&self, operation: impl AsyncFn(Lane<'_>, u64) -> Result<()>) -> Result<()> {
        self.measure_up_to(u64::MAX, operation)
    }

    /// Like `measure`, for an operation that writes [`Bench::size`] bytes.
    pub fn measure_writes(&self, operation: impl AsyncFn(Lane<'_>, u64) -> Result<()>) -> Result<()> {
        self.measure_up_to(self.done(0) + self.share(self.job.limits.written_bytes / self.size()), operation)
    }

    /// Like `measure`, but all stop as soon as one connection reaches operation `end`, so the load never thins out.
    pub fn measure_up_to(&self, end: u64, operation: impl AsyncFn(Lane<'_>, u64) -> Result<()>) -> Result<()> {
        let exhausted = Cell::new(false);
        let perform = async |lane: Lane<'_>, since| {
            let number = self.begun.next(lane.connection);
            exhausted.set(number + 1 >= end);
            operation(lane, number).await.map(|()| self.meter.record(since))
        };
        let closed_loop = |deadline| {
            self.client.run(self.shape().depth(), async |lane| {
                let mut now = Instant::now();
                while now < deadline && !exhausted.get() {
                    now = perform(lane, now).await?;
                }
                Ok(())
            })
        };
        let open_loop = |schedule: &Schedule<'_>| {
            self.client.run(self.shape().depth(), async |lane| {
                while let Some(due) = schedule.next(lane).await?
                    && !exhausted.get()
                {
                    perform(lane, due).await?;
                }
                Ok(())
            })
        };
        self.meter.window(|| match &self.pacer {
            None => closed_loop(Instant::now() + self.time_left()),
            Some(pacer) => pacer.window(self.time_left(), open_loop),
        })
    }

    pub fn time_left(&self) -> Duration {
        self.job.limits.duration.saturating_sub(self.meter.elapsed())
    }

    pub fn sample(&self) -> Result<Sample> {
        Ok(Sample { pace: self.pacer.as_ref().map(Pacer::pace), ..self.meter.sample()? })
    }
}

/// A uniform choice below `bound` for a connection's operation `number`. Every server gets the same sequence.
pub fn pick(connection: usize, number: u64, bound: u64) -> u64 {
    mix(number ^ (connection as u64) << 48) % bound
}
