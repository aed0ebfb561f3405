//! Writers that each append 4 KiB to a file of their own on a server, and fsync.

use std::time::Instant;

use anyhow::Result;
use zf_wire::Dialect;

use super::WARM_UP_BLOCKS;
use super::stopwatch::{Laps, Outcome, Stopwatch};
use crate::DEFAULT_MSIZE;
use crate::client::{Client, Counters, Endpoint, Lane, ROOT, Removal};
use crate::pattern::{BLOCK, Name, Pattern};
use crate::server::Server;

/// Starts the servers, and gives each `depth` writers on each of the `connections`. The servers take turns.
pub fn write(servers: &[Server], connections: usize, depth: usize, stopwatch: &Stopwatch) -> Result<Vec<Outcome>> {
    with_all(servers, &[], &|endpoints| {
        let sides = endpoints.iter().map(|endpoint| Writers::start(endpoint, connections, depth));
        let sides = sides.collect::<Result<Vec<_>>>()?;
        let outcomes = stopwatch.time_sides(sides.len(), |side, laps| sides[side].run(laps))?;
        sides.iter().try_for_each(Writers::verify).map(|()| outcomes)
    })
}

/// Does `work` while all the servers run, so that a failure comes with their logs.
fn with_all<T>(servers: &[Server], started: &[Endpoint], work: &dyn Fn(&[Endpoint]) -> Result<T>) -> Result<T> {
    let Some((server, rest)) = servers.split_first() else { return work(started) };
    let instance = server.start(Dialect::Z, DEFAULT_MSIZE)?;
    let started = [started, std::slice::from_ref(&instance.endpoint)].concat();
    instance.finish_after(|_| with_all(rest, &started, work))
}

/// Each lane is a writer, and its fid is its file.
struct Writers {
    client: Client,
    depth: usize,
    /// Random, since a server that we have not started has other files.
    first_name: u64,
    contents: Pattern,
    /// By writer.
    blocks: Counters,
}

impl Writers {
    fn start(endpoint: &Endpoint, connections: usize, depth: usize) -> Result<Self> {
        let (contents, blocks) = (Pattern::fresh(false), Counters::new(connections * depth));
        let writers = Self {
            client: Client::connect(endpoint, connections)?,
            depth,
            first_name: fastrand::u32(..).into(),
            contents,
            blocks,
        };
        writers.client.run(depth, async |lane| {
            lane.create(lane.walk(ROOT, &[]).await?, &writers.name(lane)).await?;
            for _ in 0..WARM_UP_BLOCKS {
                writers.append(lane).await?;
            }
            Ok(())
        })?;
        Ok(writers)
    }

    fn run(&self, laps: &Laps) -> Result<()> {
        self.client.run(self.depth, async |lane| {
            loop {
                let start = Instant::now();
                self.append(lane).await?;
                if !laps.record(start) {
                    return Ok(());
                }
            }
        })
    }

    fn verify(&self) -> Result<()> {
        self.client.run(self.depth, async |lane| {
            let len = self.blocks.get(self.number(lane)) * BLOCK;
            lane.verify_size(lane.fid(), len).await?;
            lane.read(lane.fid(), self.pattern(lane), 0, len).await?;
            lane.unlink(Removal::Unlinkat, ROOT, &self.name(lane)).await
        })
    }

    async fn append(&self, lane: Lane<'_>) -> Result<()> {
        lane.write(lane.fid(), self.pattern(lane), self.blocks.next(self.number(lane)) * BLOCK, BLOCK).await?;
        lane.fsync(lane.fid()).await
    }

    fn number(&self, lane: Lane<'_>) -> usize {
        lane.connection * self.depth + lane.index
    }

    fn name(&self, lane: Lane<'_>) -> Name {
        Name::new(self.first_name + self.number(lane) as u64)
    }

    fn pattern(&self, lane: Lane<'_>) -> Pattern {
        self.contents.derive(self.number(lane) as u64)
    }
}
