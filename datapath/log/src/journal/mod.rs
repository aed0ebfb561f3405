//! A node's journal: the part of the log that somebody has synced and the bucket may lack, in a ring on a local disk.
//!
//! Nothing is written until an fsync asks. One entry is in flight, and the next holds whatever has arrived meanwhile. An
//! entry is overwritten only once the bucket has its bytes. So, like a mirror, a journal and the bucket together have all
//! of the log up to the journal's end.

mod entry;
mod scan;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, io};

use aws_lc_rs::aead::LessSafeKey;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::entry::{JOURNAL_MAGIC, journal_header};
pub use self::scan::scan_journal;
use crate::aligned::BLOCK_LEN;
use crate::keys::{Counter, MasterKey, Purpose, Salt};
use crate::mirror::Label;
use crate::position::Position;

/// The first block is the header.
const RING_START: u64 = BLOCK_LEN as u64;

/// It is random, and one process writes under it in one epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JournalId(pub u128);

impl JournalId {
    fn key(self, master: &MasterKey) -> LessSafeKey {
        master.cipher(Salt(self.0.to_le_bytes()), Purpose::Journal)
    }
}

impl fmt::Display for JournalId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// How far a journal has come with what it was asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Journaled {
    /// The disk or the bucket has everything before this.
    pub written: Position,
    /// Nothing more will be done for requests up to here. Those beyond `written` are left to the bucket.
    pub settled: Position,
}

/// One durable write to the journal's file.
pub struct Entry {
    pub offset: u64,
    pub blocks: Bytes,
}

/// What a journal copies from.
pub trait Journalable {
    /// Up to `limit` bytes from `from` on, or from where the bucket ends if that is later.
    fn unstored(&self, from: Position, limit: usize) -> Vec<(Label, Bytes)>;
}

pub struct Journal {
    id: JournalId,
    path: PathBuf,
    key: LessSafeKey,
    state: Mutex<State>,
    /// Lets cores look on every turn without taking the lock.
    is_due: AtomicBool,
    failure: OnceLock<io::Error>,
}

struct State {
    ring: Ring,
    wanted: Position,
    progress: Journaled,
    is_taken: bool,
    entries: u64,
}

impl Journal {
    /// The file is `len` bytes long, has its header, and has never been written otherwise.
    pub fn new(id: JournalId, path: PathBuf, len: u64, master: &MasterKey) -> Self {
        let ring = Ring { len, next: RING_START, live: VecDeque::new() };
        let (wanted, progress, is_due, failure) = Default::default();
        let state = Mutex::new(State { ring, wanted, progress, is_taken: false, entries: 0 });
        Self { id, path, key: id.key(master), state, is_due, failure }
    }

    pub fn id(&self) -> JournalId {
        self.id
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn progress(&self) -> Journaled {
        let state = self.state.lock();
        let given_up = if self.failure().is_some() { state.wanted } else { Position::default() };
        Journaled { settled: state.progress.settled.max(given_up), ..state.progress }
    }

    /// The number of the entry that is being written.
    pub fn in_flight(&self) -> Option<u64> {
        let state = self.state.lock();
        state.is_taken.then_some(state.entries)
    }

    /// The disk's state is unknown, so nothing more is written. What it had before stays.
    pub fn fail(&self, error: io::Error) {
        self.failure.get_or_init(|| error);
    }

    pub fn failure(&self) -> Option<&io::Error> {
        self.failure.get()
    }

    /// The source must have the log up to `position`. The caller must go on to call [`Journal::next_entry`].
    pub fn want(&self, position: Position) {
        self.change(|state| state.wanted = state.wanted.max(position));
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.is_due.load(Ordering::Acquire)
    }

    /// The caller must report the entry as written or dropped. Without one, the progress may have moved too.
    pub fn next_entry(&self, source: &impl Journalable) -> Option<Entry> {
        let (from, wanted, counter) = self.change(|state| {
            state.is_due().then(|| {
                (state.is_taken, state.entries) = (true, state.entries + 1);
                (state.progress.written, state.wanted, Counter(state.entries))
            })
        })?;
        let runs = if self.failure().is_none() { source.unstored(from, entry::MOST_LOG_LEN) } else { Vec::new() };
        let layout = entry::Layout::of(&runs);
        let offset = self.change(|state| {
            let offset = runs.last().and_then(|(label, bytes)| {
                state.ring.place(layout.stored_len(), label.start + bytes.len(), label.durable)
            });
            if offset.is_none() {
                (state.is_taken, state.progress.settled) = (false, wanted);
            }
            offset
        })?;
        Some(Entry { offset, blocks: layout.seal(&self.key, self.id, counter) })
    }

    pub fn entry_written(&self) {
        self.change(|state| {
            let (_, written) = *state.ring.live.back().expect("it was placed");
            (state.is_taken, state.progress) =
                (false, Journaled { written, settled: state.progress.settled.max(written) });
        });
    }

    /// Leaves the requests so far to the bucket. Unless the journal has failed, none of the entry may have been written.
    pub fn entry_dropped(&self) {
        self.change(|state| {
            (state.ring.next, _) = state.ring.live.pop_back().expect("it was placed");
            (state.is_taken, state.progress.settled) = (false, state.progress.settled.max(state.wanted));
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.is_due.store(state.is_due(), Ordering::Release);
        result
    }
}

impl State {
    fn is_due(&self) -> bool {
        !self.is_taken && self.wanted > self.progress.settled
    }
}

/// The space in the file.
struct Ring {
    len: u64,
    next: u64,
    /// The entries that may be needed, oldest first: the offset of each, and where its part of the log ends.
    live: VecDeque<(u64, Position)>,
}

impl Ring {
    /// Finds room for an entry that ends the log at `end`, over those that `durable` has made needless.
    fn place(&mut self, len: u64, end: Position, durable: Position) -> Option<u64> {
        while self.live.pop_front_if(|(_, end)| *end <= durable).is_some() {}
        let oldest = self.live.front().map(|(offset, _)| *offset);
        let (offset, limit) = match oldest {
            Some(oldest) if oldest >= self.next => (self.next, oldest),
            _ if self.next + len <= self.len => (self.next, self.len),
            _ => (RING_START, oldest.unwrap_or(self.len)),
        };
        (offset + len <= limit).then(|| {
            self.live.push_back((offset, end));
            self.next = offset + len;
            offset
        })
    }
}
