//! The log of a leader whose fsyncs may rest on two journals, its own and the standby's.
//!
//! The gate's `journaled` watermark moves only while the marker names both. It never moves back: once reliance has ended,
//! the leader stores everything up to there in the bucket.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;

use super::Log;
use crate::journal::{Journal, Journalable, Journaled};
use crate::mirror::{Label, labelled};
use crate::position::Position;

impl Log {
    /// From here on fsyncs are left to the journals. This node's is always the same one.
    pub fn rely_on_journals(&self, own: &Arc<Journal>) {
        assert!(Arc::ptr_eq(self.journal.get_or_init(|| own.clone()), own), "an epoch has one journal on each node");
        *self.standby_journal.lock() = Some(Journaled::default());
    }

    /// Leaves all fsyncs to the bucket, including those that wait. Returns the end of what has rested on the journals.
    pub fn end_reliance(&self) -> Position {
        let mut standby = self.standby_journal.lock();
        *standby = None;
        self.store_what_was_synced();
        self.asked_of_journals.store(0, Ordering::Release);
        self.gate.journaled().min(self.head())
    }

    pub fn relies_on_journals(&self) -> bool {
        self.standby_journal.lock().is_some()
    }

    #[inline]
    pub fn journal(&self) -> Option<&Arc<Journal>> {
        self.journal.get()
    }

    /// What the standby's journal is to be asked for.
    #[inline]
    pub fn asked_of_journals(&self) -> Position {
        Position(self.asked_of_journals.load(Ordering::Acquire))
    }

    /// Has the bucket follow the journals. It also ends the wait of an fsync for a disk that hangs.
    pub fn store_what_was_synced(&self) {
        // An entry takes all that has arrived, so a later fsync may have been answered without asking.
        self.hasten(self.asked_of_journals().max(self.gate.journaled()));
    }

    /// Reports that this node's journal has moved, or with `news` the standby's.
    pub fn journal_moved(&self, news: Option<Journaled>) {
        let mut standby = self.standby_journal.lock();
        let (Some(standby), Some(own)) = (standby.as_mut(), self.journal()) else { return };
        *standby = news.unwrap_or(*standby);
        let both = [own.progress(), *standby];
        for Journaled { settled, .. } in both.into_iter().filter(|journal| journal.settled > journal.written) {
            self.hasten(settled);
        }
        if self.gate.advance_journaled(both[0].written.min(both[1].written)) {
            self.progress.ring();
        }
    }

    pub(super) fn want_synced(&self, position: Position) {
        let relied = self.journal().map(|own| (own, self.standby_journal.lock()));
        let Some((own, _until_asked)) = relied.filter(|(_, standby)| standby.is_some()) else {
            return self.want_durable(position);
        };
        self.asked_of_journals.fetch_max(position.0, Ordering::AcqRel);
        own.want(position);
        self.state.lock().syncs += 1;
    }

    pub(super) fn hasten(&self, position: Position) {
        // Beyond the newest record, a batch without any would be due.
        let position = position.min(self.head());
        if position > self.gate.durable() {
            self.want_durable(position);
            self.wake_writer_if_due();
        }
    }
}

impl Journalable for Log {
    fn unstored(&self, from: Position, limit: usize) -> Vec<(Label, Bytes)> {
        let (mut state, durable) = (self.state.lock(), self.gate.durable());
        let after = from.max(durable);
        labelled(state.tail.window.share(after), after, durable, limit)
    }
}
