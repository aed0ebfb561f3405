//! The log in a pair: what the leader ships and waits for, and what a successor inherits.

use std::sync::atomic::Ordering;

use bytes::Bytes;

use super::Log;
use crate::checks::Checks;
use crate::excerpt::Excerpt;
use crate::gate::Authority;
use crate::keys::KeyRing;
use crate::mirror::{Label, labelled};
use crate::position::Position;

impl Log {
    /// The end of all bytes so far, including those that close a batch.
    #[inline]
    pub fn end(&self) -> Position {
        Position(self.tip.end.load(Ordering::Acquire))
    }

    /// Up to `limit` bytes that follow `shipped`, in the log's own buffers. If those have left memory they are in storage,
    /// and the shipment resumes where storage ends.
    pub fn shipment(&self, shipped: Position, limit: usize) -> Vec<(Label, Bytes)> {
        let mut state = self.state.lock();
        let (window, durable) = (&mut state.tail.window, self.gate.durable());
        let after = if shipped < window.start() { durable } else { shipped };
        labelled(window.share(after), after, durable, limit)
    }

    pub fn standby_accepted(&self, position: Position) {
        self.gate.set_accepted(position);
        self.progress.ring();
    }

    /// From here on records are committed only once the standby has them. Returns the end of those that were not so held.
    pub fn await_standby(&self) -> Position {
        // A core that appends after this lock sees the change, and one that appended before is counted in.
        let _state = self.state.lock();
        self.gate.set_awaits_standby(true);
        self.head()
    }

    /// Says whether the standby counts as a required copy. When it stops counting, the bucket is asked to take its place, and
    /// this returns up to where.
    pub fn rely_on_standby(&self, relies: bool) -> Option<Position> {
        let accepted = self.gate.set_relies_on_standby(relies)?.min(self.head());
        self.gate.checks().into_iter().for_each(Checks::ask);
        self.progress.ring();
        (!relies).then_some(accepted).inspect(|accepted| self.hasten(*accepted))
    }

    pub fn go_solo(&self) {
        self.gate.set_awaits_standby(false);
        self.gate.checks().into_iter().for_each(Checks::ask);
        self.progress.ring();
    }

    pub fn set_authority(&self, authority: Authority) {
        if self.gate.set_authority(authority) {
            self.progress.ring();
        }
    }

    /// Begins a new log with the predecessor's records, at their old positions.
    ///
    /// Their metadata is sealed again, so that the segments are this epoch's like any others. Frames stay as they are,
    /// since each pointer to one names its key.
    pub fn inherit(&self, mut tail: Excerpt, keys: &KeyRing) {
        let mut state = self.state.lock();
        assert!(state.records == 0 && tail.position() == state.tail.batch_start, "the tail starts where storage ends");
        while let Some(record) = tail.open_next(keys) {
            let (end, payload) = (record.placed.end, tail.payload(&record));
            self.tip.appended.fetch_add((record.metadata.len() + payload.len()) as u64, Ordering::Relaxed);
            state.tail.put_inherited(record, &payload);
            self.tip.newest.store(end.0, Ordering::Release);
        }
        state.tail.end_batch();
        self.note_due(&state);
    }
}
