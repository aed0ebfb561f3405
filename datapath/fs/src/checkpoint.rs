//! Checkpoints: the pages and receipts that changed, exactly as they were at one position of the log.
//!
//! Writers stop only while every lock is taken once, to end a generation. The pages are copied afterwards; a writer
//! that comes to one first copies it itself.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use zf_log::Position;

use crate::filesystem::Filesystem;
use crate::outside::IndexKey;
use crate::pages::ShardNo;
use crate::space::Usage;

/// Pages copied under one hold of a shard's lock.
const CAPTURE_STEP: usize = 8;

/// The changes between two checkpoints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation(pub(crate) u64);

impl Generation {
    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// What the index holds besides pages and receipts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct IndexedState {
    /// The index reflects all records before this position and none after.
    pub position: Position,
    pub(crate) generation: Generation,
    pub usage: Usage,
    /// For each shard of the ledger, the generations that have a chunk of receipts.
    pub(crate) receipts: Vec<Vec<Generation>>,
}

/// To be stored atomically, and only once the log is durable up to `state.position`.
pub struct Checkpoint {
    pub state: IndexedState,
    /// `None` deletes the key.
    pub writes: Vec<(IndexKey, Option<Bytes>)>,
}

impl Filesystem {
    /// Waits until enough has changed that a checkpoint should begin.
    pub async fn checkpoint_due(&self) {
        self.backlog.became_due.until(|| self.backlog.is_due()).await;
    }

    /// Makes a checkpoint due now.
    pub fn request_checkpoint(&self) {
        self.backlog.make_due();
    }

    pub fn has_unindexed_changes(&self) -> bool {
        !self.backlog.is_empty() || self.ledger.has_expired()
    }

    /// Call once a second.
    pub fn age_receipts(&self) {
        self.ledger.tick();
    }

    /// Call more than once a second while a request is kept waiting: it may be a retry, whose receipt must not expire.
    pub fn hold_receipts(&self) {
        self.ledger.hold();
    }

    /// Each checkpoint must be finished before the next begins.
    pub fn begin_checkpoint(&self) -> Checkpoint {
        let generation = self.cache.indexed().next();

        let mut ledger = self.ledger.lock_all();
        let mut shards: Vec<_> = ShardNo::all().map(|shard| self.cache.lock(shard)).collect();
        let (position, usage) = (self.log.cut(), self.stored_usage());
        let dirty: Vec<_> = shards.iter_mut().map(|shard| shard.end_generation(generation.next())).collect();
        ledger.iter_mut().for_each(|shard| shard.end_generation());
        self.backlog.restart(position);
        drop((shards, ledger));
        self.log.progress.ring();

        let mut writes = Vec::new();
        for (shard, keys) in ShardNo::all().zip(dirty) {
            for keys in keys.chunks(CAPTURE_STEP) {
                let pages = self.cache.maintain(shard, |shard| shard.capture(keys));
                writes.extend(pages.into_iter().map(|(key, page)| (key.index_key(), page)));
            }
        }
        // The pages have been weighed again, and may have grown.
        self.cache.evict();
        let receipts = self.ledger.capture(generation, &mut writes);
        Checkpoint { state: IndexedState { position, generation, usage, receipts }, writes }
    }

    /// Reports that the index durably holds the checkpoint, whose pages may now be evicted.
    pub fn finish_checkpoint(&self, state: &IndexedState) {
        self.ledger.spill(state.generation);
        self.cache.set_indexed(state.generation);
    }
}
