//! Advisory byte-range locks. They live in memory only: clients take theirs again when they reconnect.

mod losers;
mod news;
mod reclaim;

use std::sync::atomic::AtomicBool;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

pub(crate) use self::losers::LOSERS_XATTR;
pub use self::news::{InheritedLocks, LockNote};
use self::reclaim::{Grant, History};
use crate::attrs::InodeId;
use crate::error::{Errno, Result, require};

/// Every request looks at all locks of its file, so their number is bounded.
const MOST_PER_INODE: usize = 8192;
const MOST_IN_ALL: usize = 1 << 17;

/// A handle of a connection. Only different connections conflict: each client arbitrates among its own processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockOwner {
    pub connection: u64,
    pub handle: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RangeLock {
    pub owner: LockOwner,
    pub exclusive: bool,
    pub first: u64,
    pub last: u64,
    /// Only kept to be reported.
    pub proc_id: u32,
    pub client_id: Box<[u8]>,
}

impl RangeLock {
    fn overlaps(&self, first: u64, last: u64) -> bool {
        self.first <= last && first <= self.last
    }

    fn blocks(&self, other: &Self) -> bool {
        self.owner.connection != other.owner.connection
            && (self.exclusive || other.exclusive)
            && self.overlaps(other.first, other.last)
    }
}

#[derive(Default)]
pub struct LockTable {
    locks: Mutex<Locks>,
    has_news: AtomicBool,
}

#[derive(Default)]
struct Locks {
    by_inode: HashMap<InodeId, Vec<RangeLock>>,
    count: usize,
    history: History,
    /// The files whose locks the standby has yet to hear of, if there is one.
    changed: Option<HashSet<InodeId>>,
}

impl LockTable {
    /// A lock that keeps `wanted` from being granted.
    pub fn blocker(&self, ino: InodeId, wanted: &RangeLock) -> Option<RangeLock> {
        self.locks.lock().on(ino).iter().find(|held| held.blocks(wanted)).cloned()
    }

    /// Takes `wanted`, in place of what its owner held in that range. Fails with EAGAIN on a conflict.
    pub fn lock(&self, ino: InodeId, wanted: RangeLock) -> Result<()> {
        self.grant(&mut self.locks.lock(), ino, wanted, Grant::New)
    }

    fn grant(&self, locks: &mut Locks, ino: InodeId, wanted: RangeLock, grant: Grant) -> Result<()> {
        require(!locks.on(ino).iter().any(|held| held.blocks(&wanted)), Errno::AGAIN)?;
        require(locks.on(ino).len() < MOST_PER_INODE && locks.count < MOST_IN_ALL, Errno::NOLCK)?;
        locks.history.note_grant(ino, &wanted, grant);
        locks.cut(ino, wanted.owner, wanted.first, wanted.last);
        locks.by_inode.entry(ino).or_default().push(wanted);
        locks.count += 1;
        self.make_news(locks, ino);
        Ok(())
    }

    /// Fails only if splitting a lock would go far past the limits.
    pub fn unlock(&self, ino: InodeId, owner: LockOwner, first: u64, last: u64) -> Result<()> {
        let mut locks = self.locks.lock();
        let splits = locks.on(ino).iter().any(|held| held.owner == owner && held.first < first && last < held.last);
        require(!splits || (locks.on(ino).len() < 2 * MOST_PER_INODE && locks.count < 2 * MOST_IN_ALL), Errno::NOLCK)?;
        locks.cut(ino, owner, first, last);
        self.make_news(&mut locks, ino);
        Ok(())
    }

    pub fn unlock_all(&self, ino: InodeId, owner: LockOwner) {
        self.unlock(ino, owner, 0, u64::MAX).expect("that splits no lock");
    }
}

impl Locks {
    fn on(&self, ino: InodeId) -> &[RangeLock] {
        self.by_inode.get(&ino).map_or(&[], Vec::as_slice)
    }

    fn cut(&mut self, ino: InodeId, owner: LockOwner, first: u64, last: u64) {
        let Some(locks) = self.by_inode.get_mut(&ino) else { return };
        self.count -= locks.len();
        let cut: Vec<RangeLock> =
            locks.extract_if(.., |held| held.owner == owner && held.overlaps(first, last)).collect();
        for held in cut {
            if held.first < first {
                locks.push(RangeLock { last: first - 1, ..held.clone() });
            }
            if held.last > last {
                locks.push(RangeLock { first: last + 1, ..held });
            }
        }
        self.count += locks.len();
        if locks.is_empty() {
            self.by_inode.remove(&ino);
        }
    }
}
