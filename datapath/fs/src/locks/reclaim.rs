//! Giving a lock back to a client that has reconnected, and only if nobody else has had it meanwhile.
//!
//! That the lock is free proves nothing: another client may have taken it, changed the file and let it go.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::{LockOwner, LockTable, Locks, MOST_IN_ALL, MOST_PER_INODE, RangeLock};
use crate::attrs::InodeId;
use crate::error::{Errno, Error, Result, require};

const FILTER_WORDS: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Grant {
    New,
    Again,
}

/// Whatever it forgets or confuses of the locks that this process granted first, a reclaim fails.
pub(super) struct History {
    /// Locks that went with their connection or were reclaimed, of clients that nobody has got in the way of.
    claims: HashMap<InodeId, Vec<Claim>>,
    claim_count: usize,
    /// A bit for each file on which this process has granted a new lock. On the others, its predecessor's locks stand.
    locked: Box<[u64]>,
}

struct Claim {
    lock: RangeLock,
    /// Its client has had it back. If somebody else gets it now, that client has let it go.
    is_met: bool,
}

impl Default for History {
    fn default() -> Self {
        Self { claims: HashMap::default(), claim_count: 0, locked: vec![0; FILTER_WORDS].into() }
    }
}

fn filter_bit(ino: InodeId) -> (usize, u64) {
    let hash = FixedState::default().hash_one(ino);
    ((hash >> 6) as usize % FILTER_WORDS, 1 << (hash & 63))
}

impl History {
    pub fn note_grant(&mut self, ino: InodeId, granted: &RangeLock, grant: Grant) {
        if grant == Grant::New {
            let (word, bit) = filter_bit(ino);
            self.locked[word] |= bit;
        }
        let Some(claims) = self.claims.get_mut(&ino) else { return };
        // A client that asks for a new lock has finished reclaiming.
        let is_void = |old: &&Claim| match old.lock.client_id == granted.client_id {
            true => grant == Grant::New,
            false => !old.is_met && old.lock.blocks(granted),
        };
        let losers: foldhash::HashSet<_> =
            claims.iter().filter(is_void).map(|old| old.lock.client_id.clone()).collect();
        self.claim_count -= claims.extract_if(.., |old| losers.contains(&old.lock.client_id)).count();
        if claims.is_empty() {
            self.claims.remove(&ino);
        }
    }

    fn is_undisturbed(&self, ino: InodeId, wanted: &RangeLock) -> bool {
        let (word, bit) = filter_bit(ino);
        let had_it = |old: &RangeLock| old.client_id == wanted.client_id && old.overlaps(wanted.first, wanted.last);
        let is_rival = |old: &RangeLock| old.client_id != wanted.client_id && old.blocks(wanted);
        let mut claims = self.claims.get(&ino).into_iter().flatten().map(|claim| &claim.lock);
        if self.locked[word] & bit == 0 { !claims.any(is_rival) } else { claims.any(had_it) }
    }

    /// Somebody who lost the lock under the predecessor may come for it too, after it has been released. So it stays.
    fn note_reclaim(&mut self, ino: InodeId, lock: RangeLock) {
        self.keep(ino, vec![lock.clone()]);
        for old in self.claims.get_mut(&ino).into_iter().flatten() {
            old.is_met |=
                old.lock.client_id == lock.client_id && lock.first <= old.lock.first && old.lock.last <= lock.last;
        }
    }

    fn keep(&mut self, ino: InodeId, locks: Vec<RangeLock>) {
        if self.claim_count > 2 * MOST_IN_ALL || self.claims.get(&ino).is_some_and(|old| old.len() > MOST_PER_INODE) {
            (self.claims, self.claim_count) = Default::default();
        }
        self.claim_count += locks.len();
        self.claims.entry(ino).or_default().extend(locks.into_iter().map(|lock| Claim { lock, is_met: false }));
    }
}

impl LockTable {
    /// Releases the locks of a handle whose client may come back for them.
    pub fn lapse(&self, ino: InodeId, owner: LockOwner) {
        self.lapse_if(&mut self.locks.lock(), ino, |held| held.owner == owner);
    }

    /// The clients that could no longer reclaim if `wanted` were granted. Fails with EAGAIN if it would not be.
    pub fn displaced_by(&self, ino: InodeId, wanted: &RangeLock) -> Result<Vec<Box<[u8]>>> {
        let locks = self.locks.lock();
        let is_rival = |other: &&RangeLock| other.client_id != wanted.client_id && other.blocks(wanted);
        require(!locks.on(ino).iter().any(|held| is_rival(&held)), Errno::AGAIN)?;
        let unmet = locks.history.claims.get(&ino).into_iter().flatten().filter(|claim| !claim.is_met);
        let rivals = unmet.map(|claim| &claim.lock).filter(is_rival);
        Ok(rivals.map(|claim| claim.client_id.clone()).collect::<foldhash::HashSet<_>>().into_iter().collect())
    }

    /// Like `lock`, for a client whose id is unique: it never waits for an earlier connection of its own.
    pub fn lock_superseding(&self, ino: InodeId, wanted: RangeLock) -> Result<()> {
        let mut locks = self.locks.lock();
        self.supersede(&mut locks, ino, &wanted);
        self.grant(&mut locks, ino, wanted, Grant::New)
    }

    /// Fails with ESTALE if another client has the lock, or may have had it.
    pub fn reclaim(&self, ino: InodeId, wanted: RangeLock) -> Result<()> {
        let mut locks = self.locks.lock();
        self.supersede(&mut locks, ino, &wanted);
        require(locks.history.is_undisturbed(ino, &wanted), Errno::STALE)?;
        let granted = self.grant(&mut locks, ino, wanted.clone(), Grant::Again);
        granted.map_err(|error| if error == Error::Errno(Errno::AGAIN) { Errno::STALE.into() } else { error })?;
        locks.history.note_reclaim(ino, wanted);
        Ok(())
    }

    /// The server may take half a minute to notice that a connection has died.
    fn supersede(&self, locks: &mut Locks, ino: InodeId, wanted: &RangeLock) {
        let is_older = |held: &RangeLock| held.owner.connection < wanted.owner.connection;
        self.lapse_if(locks, ino, |held| held.client_id == wanted.client_id && is_older(held));
    }

    fn lapse_if(&self, locks: &mut Locks, ino: InodeId, lapses: impl Fn(&RangeLock) -> bool) {
        let Some(held) = locks.by_inode.get_mut(&ino) else { return };
        let lapsed: Vec<RangeLock> = held.extract_if(.., |held| lapses(held)).collect();
        if lapsed.is_empty() {
            return;
        }
        if held.is_empty() {
            locks.by_inode.remove(&ino);
        }
        locks.count -= lapsed.len();
        locks.history.keep(ino, lapsed);
        self.make_news(locks, ino);
    }
}
