//! Reading the index, as its writer or from the side.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use slatedb::config::{DurabilityLevel, ScanOptions};
use slatedb::{DbIterator, DbReadOps, WriteBatch};
use zf_fs::{IndexKey, IndexedState, Leaf, PAGE_ROWS, Usage};
use zf_log::{Epoch, FORMAT_VERSION, Position, UnknownVersion};

use super::tables::BULK_READ_LEN;
use crate::epochs::EpochStart;
use crate::error::{Result, StoreError};

const HEAD_KEY: u8 = b'H';
const EPOCH_PREFIX: u8 = b'E';
const _: () = assert!(HEAD_KEY + 1 == *PAGE_ROWS.start(), "one scan reads the head and then the pages");

/// The volume as of the last checkpoint.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Head {
    pub state: IndexedState,
    pub token: u64,
    /// Whether everything acknowledged under `token` is in storage, however the writer ends.
    pub lineage_is_intact: bool,
    /// Earlier tokens are of a history that a restore has undone, whatever a pair's marker says.
    pub least_token: u64,
    /// Whether its writer has stopped cleanly.
    pub is_closed: bool,
    /// The id of the snapshot to which the other rows must be put back before they mean anything; 0 if there is none.
    pub restoring: Option<u128>,
    /// Whether only `backup` has ever written this index.
    pub is_backup: bool,
}

impl Head {
    /// For a writer in `epoch` that changes the files behind the clients' backs, and serves nobody.
    pub fn after_break(self, epoch: Epoch) -> Self {
        Self { token: epoch.0.into(), least_token: epoch.0.into(), lineage_is_intact: false, is_closed: true, ..self }
    }
}

pub(crate) trait Tables: DbReadOps + Send + Sync {}

impl<T: DbReadOps + Send + Sync> Tables for T {}

pub(crate) struct Rows<T> {
    pub(super) db: T,
    pub location: String,
}

/// All pages as they were at one position.
pub(crate) struct Scan<'a, T> {
    rows: &'a Rows<T>,
    head: Head,
    pages: DbIterator,
}

impl<T: Tables> Rows<T> {
    /// `None` until the first checkpoint.
    pub async fn head(&self) -> Result<Option<Head>> {
        self.db.get([HEAD_KEY]).await?.map(|bytes| self.decode(&bytes)).transpose()
    }

    /// Oldest first.
    pub async fn epochs(&self) -> Result<Vec<EpochStart>> {
        let mut rows = self.db.scan([EPOCH_PREFIX]..[EPOCH_PREFIX + 1]).await?;
        let mut epochs = Vec::new();
        while let Some(row) = rows.next().await? {
            epochs.push(self.decode(&row.value)?);
        }
        Ok(epochs)
    }

    /// A checkpoint is one atomic batch and an iterator sees one moment, so the head that it meets is that of its pages.
    pub async fn scan(&self) -> Result<Scan<'_, T>> {
        let mut pages = self.db.scan_with_options([HEAD_KEY]..[PAGE_ROWS.end() + 1], &bulk()).await?;
        let head = pages.next().await?.filter(|row| row.key[..] == [HEAD_KEY]);
        let head = self.decode(&head.ok_or_else(|| self.damaged("it has no head"))?.value)?;
        Ok(Scan { rows: self, head, pages })
    }

    /// All but the head and the epochs.
    pub(super) async fn filesystem_rows(&self) -> Result<DbIterator> {
        Ok(self.db.scan_with_options([*PAGE_ROWS.start()].., &bulk()).await?)
    }

    /// Reads the rows that follow the pages, only to see that they can be.
    pub async fn read_rest(&self) -> Result<()> {
        let mut rows = self.db.scan_with_options([PAGE_ROWS.end() + 1].., &bulk()).await?;
        while rows.next().await?.is_some() {}
        Ok(())
    }

    pub fn damaged(&self, reason: impl ToString) -> StoreError {
        StoreError::Damaged { object: self.location.clone(), reason: reason.to_string() }
    }

    /// For a segment of an epoch that the index has never heard of. Nothing may be touched then.
    pub fn older_than(&self, segment: impl Display) -> StoreError {
        self.damaged(format_args!("it is older than the log, which has {segment}"))
    }

    fn decode<V: DeserializeOwned>(&self, bytes: &[u8]) -> Result<V> {
        let (version, body) = bytes.split_first_chunk().ok_or_else(|| self.damaged("a row is too short"))?;
        UnknownVersion::check(u32::from_le_bytes(*version), || format!("the index in {}", self.location))?;
        postcard::from_bytes(body).map_err(|error| self.damaged(error))
    }
}

impl<T: Tables> Scan<'_, T> {
    pub fn position(&self) -> Position {
        self.head.state.position
    }

    pub fn least_token(&self) -> u64 {
        self.head.least_token
    }

    /// Visits every extent of every file. Data is deleted on the strength of this, so it fails unless what it has seen
    /// adds up to what the head has counted.
    pub async fn visit(mut self, mut visit: impl FnMut(Leaf<'_>)) -> Result<()> {
        let (mut usage, mut mapped) = (Usage::default(), 0);
        while let Some(row) = self.pages.next().await? {
            let key =
                row.key[..].try_into().map(IndexKey).map_err(|_| self.rows.damaged("a key has the wrong length"))?;
            let visit = |leaf: Leaf<'_>| {
                mapped += leaf.extents().map(|(range, _)| range.end - range.start).sum::<u64>();
                visit(leaf);
            };
            zf_fs::survey(key, &row.value, &mut usage, visit).map_err(|error| self.rows.damaged(error))?;
            tokio::task::coop::consume_budget().await;
        }
        // Extents that are still to be swept are mapped, but no longer counted.
        if usage != self.head.state.usage || mapped < usage.bytes {
            let counted = self.head.state.usage;
            return Err(self
                .rows
                .damaged(format_args!("it has {usage:?} and maps {mapped} bytes, but counts {counted:?}")));
        }
        Ok(())
    }
}

/// Leaves out a checkpoint that is still on its way to storage.
fn bulk() -> ScanOptions {
    let durability_filter = DurabilityLevel::Remote;
    ScanOptions { durability_filter, read_ahead_bytes: BULK_READ_LEN, cache_blocks: false, ..ScanOptions::default() }
}

/// Adds the rows that are not the filesystem's.
pub(super) fn put_own(batch: &mut WriteBatch, head: &Head, starts: &[EpochStart]) {
    starts.iter().for_each(|start| batch.put(epoch_key(start).0, encode(start)));
    batch.put([HEAD_KEY], encode(head));
}

pub(super) fn epoch_key(start: &EpochStart) -> IndexKey {
    IndexKey::new(EPOCH_PREFIX, start.epoch.0.into(), 0)
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = FORMAT_VERSION.to_le_bytes().to_vec();
    zf_log::encode_into(value, &mut bytes);
    bytes
}
