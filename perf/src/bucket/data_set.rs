//! A large file that can be overwritten, and that remembers what each part should hold.

use anyhow::Result;

use super::trial::{DATA, DATA_NAME};
use crate::client::{Client, Counters, Lane};
use crate::pattern::{Pattern, mix};
use crate::workload::MIB;

/// The unit of a random overwrite.
const CHUNK: u64 = 64 << 10;

#[derive(Clone, Copy)]
pub enum Order {
    /// Every MiB in turn, which leaves old objects wholly dead.
    Sequential,
    /// Chunks drawn with replacement, which leaves old objects partly live.
    Random,
}

pub struct DataSet {
    contents: Pattern,
    pub len: u64,
    passes: u64,
    /// For each chunk, the pass that last wrote it.
    versions: Counters,
}

impl DataSet {
    /// Writes and fsyncs the file, and leaves it open as [`DATA`].
    pub fn create(client: &Client, contents: Pattern, mib: u64) -> Result<Self> {
        let len = mib * MIB;
        let mut data = Self { contents, len, passes: 0, versions: Counters::new((len / CHUNK) as usize) };
        client.create_in_root(DATA_NAME, DATA)?;
        data.overwrite(client, Order::Sequential).map(|()| data)
    }

    /// Writes as many bytes as the file has, and fsyncs.
    pub fn overwrite(&mut self, client: &Client, order: Order) -> Result<()> {
        self.passes += 1;
        let (pass, chunks) = (self.passes, self.len / CHUNK);
        let write = async |lane: Lane<'_>, offset, len| {
            (offset / CHUNK..(offset + len) / CHUNK).for_each(|chunk| self.versions.set(chunk as usize, pass));
            lane.write(DATA, self.contents.derive(pass), offset, len).await
        };
        // Writes that meet on a chunk carry the same bytes, so it does not matter which wins.
        match order {
            Order::Sequential => {
                client.for_each(|_| 0..self.len / MIB, async |lane, n| write(lane, n * MIB, MIB).await)
            }
            Order::Random => client.for_each(
                |_| 0..chunks,
                async |lane, n| write(lane, mix(pass << 32 | n) % chunks * CHUNK, CHUNK).await,
            ),
        }?;
        client.once(async |lane| lane.fsync(DATA).await)
    }

    /// Reads and checks a range that one pass wrote.
    pub async fn read(&self, lane: Lane<'_>, offset: u64, len: u64) -> Result<()> {
        lane.read(DATA, self.contents.derive(self.versions.get((offset / CHUNK) as usize)), offset, len).await
    }

    /// Opens the file on a new client, and checks every byte.
    pub fn verify(&self, client: &Client) -> Result<()> {
        client.open_in_root(DATA_NAME, DATA)?;
        client.once(async |lane| lane.verify_size(DATA, self.len).await)?;
        client.for_each(|_| 0..self.len / CHUNK, async |lane, n| self.read(lane, n * CHUNK, CHUNK).await)
    }
}
