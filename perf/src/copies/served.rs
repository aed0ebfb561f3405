//! Writers that each append 4 KiB to a file of their own on a server, and fsync.

use std::time::Instant;

use anyhow::Result;
use zf_wire::Dialect;

use super::WARM_UP_BLOCKS;
use super::stopwatch::{Outcome, Stopwatch};
use crate::DEFAULT_MSIZE;
use crate::client::{Client, Counters, Lane, ROOT};
use crate::pattern::{BLOCK, Name, Pattern};
use crate::server::Server;

/// Starts the server, and runs `depth` writers on each of the `connections`.
pub fn write(server: &Server, connections: usize, depth: usize, stopwatch: &Stopwatch) -> Result<Outcome> {
    let (contents, blocks) = (Pattern::new(fastrand::u64(..)), Counters::new(connections * depth));
    let writer = |lane: Lane<'_>| lane.connection * depth + lane.index;
    let pattern = |lane: Lane<'_>| contents.derive(writer(lane) as u64);
    let append = async |lane: Lane<'_>| {
        lane.write(lane.fid(), pattern(lane), blocks.next(writer(lane)) * BLOCK, BLOCK).await?;
        lane.fsync(lane.fid()).await
    };

    server.start(Dialect::Z, DEFAULT_MSIZE)?.finish_after(|instance| {
        let client = Client::connect(&instance.endpoint, connections)?;
        client.run(depth, async |lane| {
            lane.create(lane.walk(ROOT, &[]).await?, &Name::new(writer(lane) as u64)).await?;
            for _ in 0..WARM_UP_BLOCKS {
                append(lane).await?;
            }
            Ok(())
        })?;
        let outcome = stopwatch.time(|laps| {
            client.run(depth, async |lane| {
                loop {
                    let start = Instant::now();
                    append(lane).await?;
                    if !laps.record(start) {
                        return Ok(());
                    }
                }
            })
        })?;
        client.run(depth, async |lane| {
            let len = blocks.get(writer(lane)) * BLOCK;
            lane.verify_size(lane.fid(), len).await?;
            lane.read(lane.fid(), pattern(lane), 0, len).await
        })?;
        Ok(outcome)
    })
}
