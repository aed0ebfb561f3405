//! What a standby is told of the leader's locks.
//!
//! A client that takes its lock again after a failover looks just like one that was polling for that lock. Only who held it
//! tells them apart. No reply waits for this news, so it may lack the last moment.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{LockTable, Locks, RangeLock};
use crate::attrs::InodeId;

/// The news of one file fits one message between the nodes.
const MOST_PER_NOTE: usize = 100;

/// All locks on one file, as they are now.
#[derive(Serialize, Deserialize)]
pub struct LockNote {
    ino: InodeId,
    held: Vec<Held>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Held {
    /// A hash of what a client sends again unchanged.
    holder: u64,
    exclusive: bool,
    first: u64,
    last: u64,
}

impl Held {
    fn of(lock: &RangeLock) -> Self {
        let holder = FixedState::default().hash_one((lock.owner.handle, lock.proc_id, &lock.client_id));
        Self { holder, exclusive: lock.exclusive, first: lock.first, last: lock.last }
    }
}

/// The locks that the last leader's clients had.
#[derive(Default)]
pub struct InheritedLocks(Mutex<HashMap<InodeId, Vec<Held>>>);

impl InheritedLocks {
    pub fn note(&self, LockNote { ino, held }: LockNote) {
        let mut files = self.0.lock();
        if held.is_empty() {
            files.remove(&ino)
        } else {
            files.insert(ino, held)
        };
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    /// Whether `wanted` conflicts with what somebody else had, and is not what its sender had.
    pub fn belongs_to_another(&self, ino: InodeId, wanted: &RangeLock) -> bool {
        let (files, ours) = (self.0.lock(), Held::of(wanted));
        let overlapping =
            || files.get(&ino).into_iter().flatten().filter(|held| wanted.overlaps(held.first, held.last));
        // One client's handles may overlap, since it arbitrates among them itself.
        overlapping().any(|held| held.holder != ours.holder && (held.exclusive || ours.exclusive))
            && !overlapping().any(|held| held.holder == ours.holder && held.exclusive == ours.exclusive)
    }
}

impl LockTable {
    /// Makes news of all locks, and of every change from now on.
    pub fn begin_news(&self) {
        let mut locks = self.locks.lock();
        locks.changed = Some(locks.by_inode.keys().copied().collect());
        self.has_news.store(true, Relaxed);
    }

    /// Also for a leader that is about to close its connections: the locks that go with them are to be kept.
    pub fn end_news(&self) {
        self.locks.lock().changed = None;
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        self.has_news.load(Relaxed)
    }

    pub fn take_news(&self, limit: usize) -> Vec<LockNote> {
        let mut locks = self.locks.lock();
        let files: Vec<InodeId> =
            locks.changed.iter_mut().flat_map(|changed| changed.extract_if(|_| true)).take(limit).collect();
        self.has_news.store(files.len() == limit, Relaxed);
        let note = |ino| LockNote { ino, held: locks.on(ino).iter().take(MOST_PER_NOTE).map(Held::of).collect() };
        files.into_iter().map(note).collect()
    }

    pub(super) fn make_news(&self, locks: &mut Locks, ino: InodeId) {
        if let Some(changed) = &mut locks.changed {
            changed.insert(ino);
            self.has_news.store(true, Relaxed);
        }
    }
}
