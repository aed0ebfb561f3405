//! Workloads on the contents of files.

use std::cell::RefCell;
use std::ops::Range;

use anyhow::Result;
use zf_wire::Fid;

use super::MIB;
use super::bench::{Bench, FILE, pick};
use super::overlay::Overlay;
use crate::client::{Client, Lane};
use crate::pattern::{Expected, Pattern};

/// The data that is read or overwritten, over all connections: more than a CPU caches, less than a server does.
const WORKING_SET: u64 = 256 * MIB;
/// Smaller, because it is prepared by small writes.
const OVERWRITTEN_WORKING_SET: u64 = 64 * MIB;
/// The most that is read back of files that have grown, over all connections.
pub const READ_BACK: u64 = 512 * MIB;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fsync {
    Never,
    EachWrite,
    AtEnd,
}

/// Where random operations begin.
#[derive(Clone, Copy)]
pub enum Offsets {
    /// At multiples of their size.
    Aligned,
    Any,
}

/// Each connection's [`FILE`], filled with its pattern.
struct Files<'a> {
    bench: &'a Bench<'a>,
    len: u64,
}

impl<'a> Files<'a> {
    /// Writes, syncs and reads the files, so that they start clean and, as far as they fit, cached. Each has room for
    /// at least `operations`.
    fn prepare(bench: &'a Bench<'a>, usual_working_set: u64, operations: u64) -> Result<Self> {
        let working_set = bench.job.inputs.working_set.map_or(usual_working_set, |size| size.0);
        let files = Self { bench, len: (bench.share(working_set) / bench.size()).max(operations) * bench.size() };
        bench.create_files()?;
        bench.stored(|| {
            files.each_mib(async |lane, at, len| lane.write(FILE, bench.pattern(lane.connection), at, len).await)?;
            bench.client.run(1, async |lane| lane.fsync(FILE).await)?;
            files.verify(|connection| bench.pattern(connection))
        })?;
        Ok(files)
    }

    fn each_mib(&self, work: impl AsyncFn(Lane<'_>, u64, u64) -> Result<()>) -> Result<()> {
        let work = async |lane: Lane<'_>, n| work(lane, n * MIB, MIB.min(self.len - n * MIB)).await;
        self.bench.client.for_each(|_| 0..self.len.div_ceil(MIB), work)
    }

    fn verify<E: Expected>(&self, contents: impl Fn(usize) -> E) -> Result<()> {
        self.each_mib(async |lane, at, len| lane.read(FILE, contents(lane.connection), at, len).await)
    }
}

/// Random writes to [`Files`]. Only the lane of each is noted, a byte from which the rest follows, so that working out
/// the contents costs the timed part nothing.
struct Overwrites<'a> {
    files: Files<'a>,
    offsets: Offsets,
    /// For each connection, the lane of each write.
    lanes: RefCell<Vec<Vec<u8>>>,
}

impl<'a> Overwrites<'a> {
    fn prepare(bench: &'a Bench<'a>, usual_working_set: u64, offsets: Offsets) -> Result<Self> {
        // An unaligned write needs room to be misplaced in.
        let per_lane = if matches!(offsets, Offsets::Any) { 2 } else { 1 };
        let files = Files::prepare(bench, usual_working_set, per_lane * bench.shape().depth() as u64)?;
        Ok(Self { files, offsets, lanes: vec![Vec::new(); bench.shape().connections()].into() })
    }

    /// Lanes keep to their own parts of a file, because either of two concurrent writes to one place may win.
    fn nth(&self, connection: usize, lane: u8, n: u64) -> (Range<u64>, Pattern) {
        let (bench, lane) = (self.files.bench, u64::from(lane));
        let (size, depth) = (bench.size(), bench.shape().depth() as u64);
        let part = self.files.len / depth;
        let offset = match self.offsets {
            Offsets::Aligned => (pick(connection, n, part / size) * depth + lane) * size,
            Offsets::Any => lane * part + pick(connection, n, part - size + 1),
        };
        (offset..offset + size, bench.pattern(connection).derive(n))
    }

    fn done(&self, connection: usize) -> u64 {
        self.lanes.borrow()[connection].len() as u64
    }

    async fn write(&self, lane: Lane<'_>) -> Result<()> {
        let index = u8::try_from(lane.index).expect("no shape is that deep");
        let (range, pattern) = self.nth(lane.connection, index, self.done(lane.connection));
        self.lanes.borrow_mut()[lane.connection].push(index);
        lane.write(FILE, pattern, range.start, range.end - range.start).await
    }

    /// Reads every file back, and returns what they hold.
    fn verify(&self) -> Result<Vec<Overlay>> {
        let mut overlays = Vec::new();
        for (connection, lanes) in self.lanes.borrow().iter().enumerate() {
            let overlay = overlays.push_mut(Overlay::new(self.files.bench.pattern(connection)));
            for (range, pattern) in (0..).zip(lanes).map(|(n, &lane)| self.nth(connection, lane, n)) {
                overlay.write(range, pattern);
            }
        }
        self.files.verify(|connection| &overlays[connection])?;
        Ok(overlays)
    }
}

pub fn random_read(bench: &Bench<'_>) -> Result<()> {
    let (len, size) = (Files::prepare(bench, WORKING_SET, 1)?.len, bench.size());
    bench.measure(async |lane, n| {
        lane.read(FILE, bench.pattern(lane.connection), pick(lane.connection, n, len / size) * size, size).await
    })
}

pub fn sequential_read(bench: &Bench<'_>) -> Result<()> {
    let (len, size) = (Files::prepare(bench, WORKING_SET, 1)?.len, bench.size());
    bench.measure(async |lane, n| lane.read(FILE, bench.pattern(lane.connection), n * size % len, size).await)
}

pub fn random_write(bench: &Bench<'_>, offsets: Offsets) -> Result<()> {
    let overwrites = Overwrites::prepare(bench, WORKING_SET, offsets)?;
    bench.measure_writes(async |lane, _| overwrites.write(lane).await)?;
    bench.stored(|| overwrites.verify().map(drop))
}

/// Reads at any offset from files that have been overwritten once over, at any offset.
pub fn unaligned_read(bench: &Bench<'_>) -> Result<()> {
    let overwrites = Overwrites::prepare(bench, OVERWRITTEN_WORKING_SET, Offsets::Any)?;
    let (len, size) = (overwrites.files.len, bench.size());
    bench.client.run(bench.shape().depth(), async |lane| {
        while overwrites.done(lane.connection) < len / size {
            overwrites.write(lane).await?;
        }
        Ok(())
    })?;
    bench.client.run(1, async |lane| lane.fsync(FILE).await)?;
    let overlays = overwrites.verify()?;
    bench.measure(async |lane, n| {
        // Counting down, so that the reads do not retrace the writes.
        lane.read(FILE, &overlays[lane.connection], pick(lane.connection, !n, len - size + 1), size).await
    })
}

pub fn append(bench: &Bench<'_>, fsync: Fsync) -> Result<()> {
    bench.create_files()?;
    measure_appends(bench, fsync)?;
    bench.stored(|| verify_appends(bench))
}

pub fn measure_appends(bench: &Bench<'_>, fsync: Fsync) -> Result<()> {
    let size = bench.size();
    bench.measure_writes(async |lane, n| {
        lane.write(FILE, bench.pattern(lane.connection), n * size, size).await?;
        if fsync == Fsync::EachWrite { lane.fsync(FILE).await } else { Ok(()) }
    })?;
    if fsync == Fsync::AtEnd {
        bench.meter.window(|| bench.client.run(1, async |lane| lane.fsync(FILE).await))?;
    }
    Ok(())
}

pub fn verify_appends(bench: &Bench<'_>) -> Result<()> {
    let file = |connection| (bench.pattern(connection), bench.done(connection) * bench.size());
    verify_sample(bench.client, FILE, bench.share(READ_BACK / MIB), file)
}

/// Checks the length of each connection's file, and up to `most_mib` of its contents.
pub fn verify_sample(client: &Client, fid: Fid, most_mib: u64, file: impl Fn(usize) -> (Pattern, u64)) -> Result<()> {
    client.run(1, async |lane| lane.verify_size(fid, file(lane.connection).1).await)?;
    let sample = |connection| file(connection).1.div_ceil(MIB).min(most_mib);
    client.for_each(
        |connection| 0..sample(connection),
        async |lane, n| {
            let (pattern, len) = file(lane.connection);
            // Evenly spaced, and always including the end of the file.
            let offset = ((n + 1) * len.div_ceil(MIB) / sample(lane.connection) - 1) * MIB;
            lane.read(fid, pattern, offset, MIB.min(len - offset)).await
        },
    )
}
