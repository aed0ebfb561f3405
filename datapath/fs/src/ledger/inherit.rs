//! Receipts that another process made: those of a replay, and on a standby those that the leader moves to the index.

use std::mem;

use zf_log::SegmentNo;

use super::{Chunk, Ledger, OpId, RETENTION_SECS, Receipt, Spilled, filter_of, shard_of};
use crate::checkpoint::{Generation, IndexedState};

impl Ledger {
    pub fn inherit(&self, receipt: Receipt, segment: SegmentNo) {
        let chunk = &mut self.shards[shard_of(receipt.id)].lock().open;
        if chunk.segments.last().is_none_or(|(last, _)| *last != segment) {
            chunk.segments.push((segment, chunk.receipts.len() as u32));
        }
        chunk.push(&receipt);
    }

    /// Replaces the receipts that the leader's checkpoint has stored by filters. Its chunks up to `known` are listed
    /// already. A standby's ledger does not age, so retention starts afresh when it takes over.
    ///
    /// The filters lack the leader's refusals, which have no record. A retry of one is executed, as after a crash.
    pub fn follow_checkpoint(&self, state: &IndexedState, known: Generation) {
        for (number, shard) in self.shards.iter().enumerate() {
            let (mut shard, stored) = (shard.lock(), state.receipts.get(number).map_or(&[][..], Vec::as_slice));
            shard.spilled.retain(|chunk| stored.contains(&chunk.generation));
            let filter = filter_of(shard.open.drop_before(state.position.segment()).iter());
            for &generation in stored.iter().filter(|&&generation| generation > known) {
                let chunk = Spilled { generation, expiry: RETENTION_SECS, filter: Some(filter.clone()) };
                shard.add_spilled(chunk, self.filter_memory_per_shard);
            }
        }
    }

    /// Takes over all that a standby's ledger has.
    pub fn adopt(&self, other: &Self) {
        self.shards.iter().zip(&other.shards).for_each(|(ours, theirs)| *ours.lock() = mem::take(&mut *theirs.lock()));
    }
}

impl Chunk {
    /// Returns the ids of the receipts that have gone.
    fn drop_before(&mut self, segment: SegmentNo) -> Vec<OpId> {
        self.segments.retain(|(kept, _)| *kept >= segment);
        let len = self.segments.first().map_or(self.receipts.len() as u32, |(_, offset)| *offset);
        let dropped = self.offsets.extract_if(|_, offset| *offset < len).map(|(id, _)| id).collect();
        self.receipts.drain(..len as usize);
        let offsets = self.segments.iter_mut().map(|(_, offset)| offset).chain(self.offsets.values_mut());
        offsets.for_each(|offset| *offset -= len);
        dropped
    }
}
