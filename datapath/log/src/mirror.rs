//! The standby's copy of the leader's tail.
//!
//! One thing always holds: storage and the mirror together have every byte up to the mirror's end. So to accept a
//! position is to promise all that precedes it.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::bell::Bell;
use crate::channel::MOST_BULK_LEN;
use crate::excerpt::Excerpt;
use crate::journal::{Journal, Journalable};
use crate::keys::KeyRing;
use crate::pieces::Pieces;
use crate::position::{Epoch, Position, SEGMENT_LEN};

/// What is not durable cannot be dropped. No leader keeps nearly this much, whatever its memory setting.
const MOST_LEN: usize = 128 << 20;

/// Comes with each run of log bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Label {
    /// The log has no bytes between this and `start`.
    pub after: Position,
    pub start: Position,
    pub durable: Position,
}

/// The first `limit` bytes of `pieces`, which follow `after`.
pub(crate) fn labelled(
    pieces: impl Iterator<Item = (Position, Bytes)>,
    mut after: Position,
    durable: Position,
    mut limit: usize,
) -> Vec<(Label, Bytes)> {
    let mut runs = Vec::new();
    for (mut start, mut bytes) in pieces {
        while !bytes.is_empty() {
            let part = bytes.split_to(bytes.len().min(MOST_BULK_LEN).min(limit));
            let label = Label { after, start, durable };
            (start, limit) = (start + part.len(), limit - part.len());
            after = start;
            runs.push((label, part));
            if limit == 0 {
                return runs;
            }
        }
    }
    runs
}

/// The standby's answer: it has, or storage has, everything before this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accepted(pub Position);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MirrorError {
    #[error("the log resumes at {start}, but this node has it only up to {end} and storage up to {durable}")]
    Gap { end: Position, start: Position, durable: Position },
    #[error("the leader has more than {} MiB that is not in storage", MOST_LEN >> 20)]
    Full,
    #[error("this node no longer follows over that connection")]
    Detached,
}

/// The right to add to a mirror, which one connection has at a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Feed(u64);

pub struct Mirror {
    epoch: Epoch,
    /// Durable bytes stay until they have been applied, unless they take more than this.
    memory: usize,
    state: Mutex<State>,
    journal: OnceLock<Arc<Journal>>,
    pub changed: Bell,
}

#[derive(Default)]
struct State {
    pieces: Pieces,
    /// The pieces are complete from this segment boundary on.
    start: Position,
    progress: MirrorProgress,
    feed: Feed,
}

/// The watermarks as the standby knows them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MirrorProgress {
    pub accepted: Position,
    pub applied: Position,
    pub durable: Position,
    pub indexed: Position,
}

impl Mirror {
    pub fn new(epoch: Epoch, memory: usize) -> Self {
        let (state, journal, changed) = Default::default();
        Self { epoch, memory: memory.min(MOST_LEN), state, journal, changed }
    }

    /// Of `runs`, which follow each other. It is complete from the first segment that begins among them.
    pub(crate) fn restored(epoch: Epoch, runs: &[(Label, Bytes)]) -> Self {
        let mirror = Self::new(epoch, MOST_LEN);
        if let (Some((first, _)), Some((last, bytes))) = (runs.first(), runs.last()) {
            let mut state = mirror.state.lock();
            state.start = Position(first.start.0.next_multiple_of(SEGMENT_LEN));
            state.progress.accepted = last.start + bytes.len();
            state.pieces = runs.iter().map(|(label, bytes)| (label.start, bytes.clone())).collect();
        }
        mirror
    }

    /// It takes one, which has been begun for its epoch.
    pub fn set_journal(&self, journal: Arc<Journal>) {
        assert!(self.journal.set(journal).is_ok(), "an epoch has one journal on each node");
    }

    #[inline]
    pub fn journal(&self) -> Option<&Arc<Journal>> {
        self.journal.get()
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn progress(&self) -> MirrorProgress {
        self.state.lock().progress
    }

    /// Ends the last feed, so that the mirror stands still until the returned one is used.
    pub fn new_feed(&self) -> Feed {
        let mut state = self.state.lock();
        state.feed.0 += 1;
        state.feed
    }

    pub fn accept(&self, feed: Feed, label: Label, bytes: Bytes) -> Result<Accepted, MirrorError> {
        let Label { after, start, durable } = label;
        let mut state = self.state.lock();
        let end = state.progress.accepted;
        if feed != state.feed {
            return Err(MirrorError::Detached);
        }
        if after != end {
            if start < end || start > durable || start.offset() != 0 {
                return Err(MirrorError::Gap { end, start, durable });
            }
            (state.pieces, state.start) = (Pieces::default(), start);
        }
        state.progress.durable = state.progress.durable.max(durable);
        state.prune(self.memory);
        if state.pieces.len() > MOST_LEN {
            return Err(MirrorError::Full);
        }
        state.progress.accepted = start + bytes.len();
        state.pieces.push(start, bytes);
        let accepted = Accepted(state.progress.accepted);
        drop(state);
        self.changed.ring();
        Ok(accepted)
    }

    /// From a heartbeat.
    pub fn leader_has(&self, durable: Position, indexed: Position) {
        let mut state = self.state.lock();
        let before = state.progress;
        (state.progress.durable, state.progress.indexed) = (before.durable.max(durable), before.indexed.max(indexed));
        state.prune(self.memory);
        if state.progress != before {
            self.changed.ring();
        }
    }

    pub fn applied_through(&self, position: Position) {
        let mut state = self.state.lock();
        state.progress.applied = position;
        state.prune(self.memory);
    }

    /// The records from `from` on, which is where one ends or a segment starts. `None` if only storage has some of them.
    pub fn excerpt(&self, from: Position) -> Option<Excerpt> {
        let state = self.state.lock();
        (from >= state.start)
            .then(|| Excerpt::new(state.pieces.from(from).collect(), from, state.progress.accepted, self.epoch))
    }

    /// Whether the record that ends at `end` is followed by another in the same segment. `None` if only storage has it.
    pub fn goes_on_in_segment(&self, end: Position, keys: &KeyRing) -> Option<bool> {
        Some(self.excerpt(end)?.open_next(keys).is_some_and(|next| next.placed.end.segment() == end.segment()))
    }
}

impl Journalable for Mirror {
    fn unstored(&self, from: Position, limit: usize) -> Vec<(Label, Bytes)> {
        let state = self.state.lock();
        let (after, durable) = (from.max(state.progress.durable), state.progress.durable);
        labelled(state.pieces.from(after), after, durable, limit)
    }
}

impl State {
    fn prune(&mut self, memory: usize) {
        let MirrorProgress { applied, durable, .. } = self.progress;
        let unneeded = if self.pieces.len() > memory { durable } else { durable.min(applied) };
        self.start = self.start.max(unneeded.segment().start());
        while self.pieces.pop_below(self.start).is_some() {}
    }
}
