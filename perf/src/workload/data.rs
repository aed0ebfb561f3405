//! Workloads on the contents of files.

use anyhow::Result;

use super::MIB;
use super::bench::{Bench, FILE, pick};
use crate::client::{Counters, Lane};
use crate::pattern::BLOCK;

/// The data that is read or overwritten, over all connections: more than a CPU caches, less than a server does.
const WORKING_SET: u64 = 256 * MIB;
/// The most MiB that `append` reads back, over all connections.
const APPEND_SAMPLE_MIB: u64 = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fsync {
    Never,
    EachWrite,
    AtEnd,
}

/// Writes, syncs and reads each connection's file, so that it starts clean and cached. Returns its length.
fn prepare(bench: &Bench<'_>) -> Result<u64> {
    let len = bench.share(WORKING_SET);
    let client = bench.client;
    bench.create_files()?;
    client.for_each(|_| 0..len / MIB, async |lane, n| lane.write(FILE, bench.pattern(lane), n * MIB, MIB).await)?;
    client.run(1, async |lane| lane.fsync(FILE).await)?;
    client.for_each(|_| 0..len / MIB, async |lane, n| lane.read(FILE, bench.pattern(lane), n * MIB, MIB).await)?;
    Ok(len)
}

pub fn random_read(bench: &Bench<'_>) -> Result<()> {
    let blocks = prepare(bench)? / BLOCK;
    bench.measure(async |lane, n| lane.read(FILE, bench.pattern(lane), pick(lane, n, blocks) * BLOCK, BLOCK).await)
}

pub fn sequential_read(bench: &Bench<'_>) -> Result<()> {
    let len = prepare(bench)?;
    bench.measure(async |lane, n| lane.read(FILE, bench.pattern(lane), n * MIB % len, MIB).await)
}

pub fn random_write(bench: &Bench<'_>) -> Result<()> {
    let blocks = prepare(bench)? / BLOCK;
    let depth = bench.shape.depth() as u64;
    let versions = Counters::new((WORKING_SET / BLOCK) as usize);
    let slot = |lane: Lane<'_>, block: u64| (lane.connection as u64 * blocks + block) as usize;
    let current = |lane: Lane<'_>, block| match versions.get(slot(lane, block)) {
        0 => bench.pattern(lane),
        version => bench.pattern(lane).derive(version),
    };
    bench.measure_writes(BLOCK, async |lane, n| {
        // Lanes keep to their own blocks, because either of two concurrent writes to one block may win.
        let block = pick(lane, n, blocks / depth) * depth + lane.index as u64;
        versions.set(slot(lane, block), n + 1);
        lane.write(FILE, current(lane, block), block * BLOCK, BLOCK).await
    })?;
    let verify = async |lane: Lane<'_>, block| lane.read(FILE, current(lane, block), block * BLOCK, BLOCK).await;
    bench.client.for_each(|_| 0..blocks, verify)
}

/// Grows a new file by `len` bytes an operation.
pub fn append(bench: &Bench<'_>, len: u64, fsync: Fsync) -> Result<()> {
    bench.create_files()?;
    bench.measure_writes(len, async |lane, n| {
        lane.write(FILE, bench.pattern(lane), n * len, len).await?;
        if fsync == Fsync::EachWrite { lane.fsync(FILE).await } else { Ok(()) }
    })?;
    if fsync == Fsync::AtEnd {
        bench.meter.window(|| bench.client.run(1, async |lane| lane.fsync(FILE).await))?;
    }

    let size = |connection| bench.done(connection) * len;
    let mibs = |connection| size(connection).div_ceil(MIB);
    let sample = |connection| mibs(connection).min(bench.share(APPEND_SAMPLE_MIB));
    bench.client.run(1, async |lane| lane.verify_size(FILE, size(lane.connection)).await)?;
    bench.client.for_each(
        |connection| 0..sample(connection),
        async |lane, n| {
            // Evenly spaced, and always including the end of the file.
            let offset = ((n + 1) * mibs(lane.connection) / sample(lane.connection) - 1) * MIB;
            lane.read(FILE, bench.pattern(lane), offset, MIB.min(size(lane.connection) - offset)).await
        },
    )
}
