//! Applying records that another process wrote: after a crash, or on a standby as they arrive.
//!
//! The same records make the same pages, down to the ids of their nodes. So a standby can mix the pages that it has
//! changed itself with those that the leader has stored, and go on from them when it takes over.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use zf_log::ScannedRecord;

use crate::change::{Body, Change, Edit};
use crate::checkpoint::IndexedState;
use crate::error::{Errno, Result};
use crate::filesystem::{Context, Filesystem};
use crate::pages::{INODES_PER_PAGE, ShardNo};
use crate::space::Usage;
use crate::txn::Txn;

impl Filesystem {
    /// Applies the records, which must be the next in the log.
    pub async fn replay(&self, cx: &mut Context, records: Vec<ScannedRecord<Body>>) -> std::result::Result<(), Errno> {
        let mut records = records.into_iter();
        let mut has_prefetched = false;
        while let Some(mut record) = records.next() {
            if self.try_replay(cx, &mut record).is_err() {
                if !mem::replace(&mut has_prefetched, true) {
                    self.prefetch(cx, records.as_slice());
                }
                self.persist(cx, |cx| self.try_replay(cx, &mut record)).await?;
            }
            if let Some(receipt) = record.body.receipt.filter(|_| !self.is_read_only()) {
                self.ledger.inherit(receipt, record.placed.end.segment());
            }
        }
        Ok(())
    }

    fn try_replay(&self, cx: &mut Context, record: &mut ScannedRecord<Body>) -> Result<()> {
        Txn::run(self, cx, |txn| {
            record.body.changes.iter().try_for_each(|change| txn.expect_new_page(change))?;
            mem::swap(&mut txn.cx.body.changes, &mut record.body.changes);
            let prepared = txn.prepare(&record.frames);
            match prepared {
                Ok(()) => drop(txn.apply(&record.frames, record.placed)),
                Err(_) => mem::swap(&mut txn.cx.body.changes, &mut record.body.changes),
            }
            prepared
        })
    }

    /// Starts reading the pages that `records` change, so that their replay need not wait for one after another.
    fn prefetch(&self, cx: &mut Context, records: &[ScannedRecord<Body>]) {
        for change in records.iter().flat_map(|record| &record.body.changes) {
            cx.pins.clear();
            let _stall = Txn::run(self, cx, |txn| {
                txn.expect_new_page(change)?;
                txn.stored_inode(change.ino).map(drop)
            });
        }
        cx.pins.clear();
    }

    /// On a standby or a replica: reads of the index now see `state`, and all records before its position have been applied. What it
    /// holds need no longer stay in memory.
    pub fn follow_checkpoint(&self, state: &IndexedState) {
        if !self.is_read_only() {
            self.ledger.follow_checkpoint(state, self.cache.indexed());
        }
        for shard in ShardNo::all() {
            self.cache.maintain(shard, |shard| shard.follow_checkpoint(state.position, state.generation.next()));
        }
        self.cache.set_indexed(state.generation);
    }

    /// On a replica: forgets all pages, and goes on from `state`. `switch` has the index show that, while nothing runs.
    pub fn start_over(&self, state: &IndexedState, switch: impl FnOnce()) {
        self.cache.start_over(state.generation, switch);
        self.chores.clear();
        self.set_usage(state.usage);
    }

    fn set_usage(&self, usage: Usage) {
        self.space.bytes.store(usage.bytes, Relaxed);
        self.space.inodes.store(usage.inodes, Relaxed);
    }

    /// Takes the place of a replay up to where `standby` has come, which must be at or beyond the `state` that this
    /// filesystem was made from. Afterwards `standby` is empty.
    pub fn adopt(&self, standby: &Self, state: &IndexedState) {
        standby.follow_checkpoint(state);
        self.cache.adopt(&standby.cache);
        self.ledger.adopt(&standby.ledger);
        self.set_usage(standby.stored_usage());
    }
}

impl Txn<'_> {
    /// One thread uses the ids of a page, in order. So the index has nothing on a page whose first inode is yet to come.
    fn expect_new_page(&mut self, change: &Change) -> Result<()> {
        if matches!(change.edit, Edit::Create { .. }) && change.ino.0.is_multiple_of(INODES_PER_PAGE) {
            self.shard(change.ino)?.assume_no_inodes(change.ino);
        }
        Ok(())
    }
}
