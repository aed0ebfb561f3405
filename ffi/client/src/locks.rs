//! Advisory locks.
//!
//! A server decides only between connections. So the owners within a client are kept apart here, and the server holds the
//! union of their locks on a file, on one fid.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use rangemap::{RangeInclusiveMap, RangeInclusiveSet};
use rustix::io::Errno;
use zf_wire::consts::lock;
use zf_wire::{Reply, Request, Str};

use crate::connection::NAP;
use crate::error::{Error, Result, require};
use crate::metadata::InodeId;
use crate::node::{Node, decoder};
use crate::pending::Pending;

const FIRST_PAUSE: Duration = Duration::from_micros(250);
const LONGEST_PAUSE: Duration = Duration::from_millis(25);

/// Locks of one owner never conflict: a new one replaces what the owner had in its range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LockOwner(pub u64);

impl LockOwner {
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lock {
    pub range: RangeInclusive<u64>,
    pub exclusive: bool,
    /// Only for telling others who is in their way.
    pub pid: u32,
}

impl Lock {
    /// All that `fcntl` can lock.
    pub const ALL_BYTES: RangeInclusive<u64> = 0..=i64::MAX as u64;
    /// What `flock` locks: a byte that no file has, so that the two kinds of lock do not meet.
    pub const FLOCK: RangeInclusive<u64> = 1 << 63..=1 << 63;

    pub(crate) fn kind(&self) -> u8 {
        if self.exclusive { lock::WRITE } else { lock::READ }
    }

    pub(crate) fn wire<'a>(&self, client_id: &'a [u8]) -> zf_wire::Lock<'a> {
        let (start, last) = self.range.clone().into_inner();
        let length = if last == u64::MAX { 0 } else { last - start + 1 };
        zf_wire::Lock { start, length, proc_id: self.pid, client_id: Str(client_id) }
    }

    pub(crate) fn from_wire(kind: u8, wire: &zf_wire::Lock<'_>) -> Self {
        let last = wire.length.checked_sub(1).map_or(u64::MAX, |span| wire.start.saturating_add(span));
        Self { range: wire.start..=last, exclusive: kind == lock::WRITE, pid: wire.proc_id }
    }
}

/// The files on which somebody in this client has a lock, or is asking for one.
#[derive(Default)]
pub(crate) struct LockedFiles(Mutex<HashMap<InodeId, Arc<Mutex<FileLocks>>>>);

#[derive(Default)]
struct FileLocks {
    /// The open node that has the locks at the server, even after the owner that opened it has gone.
    carrier: Option<Node>,
    owners: HashMap<LockOwner, RangeInclusiveMap<u64, (bool, u32)>>,
    /// A request whose caller was interrupted stays here. If it is granted, its owner must be able to release the lock.
    asked: Option<(LockOwner, Lock, Pending<bool>)>,
}

impl FileLocks {
    /// Waits for the answer to what has been asked, and returns whether that was a grant.
    fn settle(&mut self) -> Result<bool> {
        let Some((owner, wanted, mut answer)) = self.asked.take() else { return Ok(false) };
        let is_granted = answer.wait_in_place();
        match is_granted {
            Ok(true) => self.owners.entry(owner).or_default().insert(wanted.range, (wanted.exclusive, wanted.pid)),
            Err(Error::Interrupted) => self.asked = Some((owner, wanted, answer)),
            _ => {}
        }
        is_granted
    }

    fn of_others(&self, owner: LockOwner, range: &RangeInclusive<u64>) -> impl Iterator<Item = Lock> {
        let others = self.owners.iter().filter(move |(other, _)| **other != owner);
        let held = others.flat_map(move |(_, held)| held.overlapping(range));
        held.map(|(range, &(exclusive, pid))| Lock { range: range.clone(), exclusive, pid })
    }

    fn blocker(&self, owner: LockOwner, wanted: &Lock) -> Option<Lock> {
        self.of_others(owner, &wanted.range).find(|held| held.exclusive || wanted.exclusive)
    }
}

impl LockedFiles {
    /// Lets go of the carriers, which would keep their client alive.
    pub fn clear(&self) {
        drop(std::mem::take(&mut *self.0.lock()));
    }
}

/// These need an open node. Whoever takes a lock must release it: dropping the node does not.
impl Node {
    /// Returns whether the lock was granted.
    pub fn try_lock(&self, owner: LockOwner, wanted: &Lock) -> Result<bool> {
        require(!wanted.range.is_empty(), Errno::INVAL)?;
        self.with_locks(|locks| {
            if locks.blocker(owner, wanted).is_some() {
                return Ok(false);
            }
            let answer = locks.carrier.get_or_insert_with(|| self.clone()).send_lock(wanted.kind(), wanted);
            locks.asked = Some((owner, wanted.clone(), answer));
            locks.settle()
        })
    }

    /// Polls until the lock is granted, since 9P servers do not queue. Deadlocks are not detected.
    pub fn lock(&self, owner: LockOwner, wanted: &Lock) -> Result<()> {
        self.lock_unless(owner, wanted, || false)
    }

    /// Like `lock`, but fails with [`Error::Interrupted`] once `gives_up` returns true.
    pub fn lock_unless(&self, owner: LockOwner, wanted: &Lock, mut gives_up: impl FnMut() -> bool) -> Result<()> {
        let mut pause = FIRST_PAUSE;
        while !self.try_lock(owner, wanted)? {
            if gives_up() || self.core().connection.options.gives_up() {
                return Err(Error::Interrupted);
            }
            std::thread::sleep(pause);
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
        Ok(())
    }

    /// It asks the server only if the owner has a lock in the range.
    pub fn unlock(&self, owner: LockOwner, range: RangeInclusive<u64>) -> Result<()> {
        require(!range.is_empty(), Errno::INVAL)?;
        self.with_locks(|locks| {
            let Some(held) = locks.owners.get_mut(&owner).filter(|held| held.overlaps(&range)) else { return Ok(()) };
            held.remove(range.clone());
            locks.owners.retain(|_, held| !held.is_empty());
            let kept: RangeInclusiveSet<u64> = locks.of_others(owner, &range).map(|lock| lock.range).collect();
            let carrier = locks.carrier.as_ref().expect("a lock has a carrier");
            let unlock = |range| carrier.send_lock(lock::UNLOCK, &Lock { range, exclusive: false, pid: 0 });
            let unlocks: Vec<_> = kept.gaps(&range).map(unlock).collect();
            unlocks.into_iter().try_for_each(|unlock| unlock.wait().map(drop))
        })
    }

    /// A lock that keeps `wanted` from being granted. One of another client has no pid here, and shows 0.
    pub fn blocker(&self, owner: LockOwner, wanted: &Lock) -> Result<Option<Lock>> {
        require(!wanted.range.is_empty(), Errno::INVAL)?;
        if let Some(local) = self.with_locks(|locks| Ok(locks.blocker(owner, wanted)))? {
            return Ok(Some(local));
        }
        let request =
            Request::Getlock { fid: self.fid(), kind: wanted.kind(), lock: wanted.wire(&self.core().client_id) };
        let decode: crate::pending::Decode<_> = decoder!(Reply::Getlock { kind, lock } => {
            (kind != lock::UNLOCK).then(|| Lock { pid: 0, ..Lock::from_wire(kind, &lock) })
        });
        self.call(Ok(request), decode).wait()
    }

    fn send_lock(&self, kind: u8, wanted: &Lock) -> Pending<bool> {
        // The flag has a conflict answered with a status, and tells a new leader that this is no replay. Nothing blocks.
        let (fid, flags, lock) = (self.fid(), lock::BLOCKING, wanted.wire(&self.core().client_id));
        self.call(
            Ok(Request::Lock { fid, kind, flags, lock }),
            decoder!(Reply::Lock { status } => status == lock::GRANTED),
        )
    }

    /// Requests on one file take turns, so that the server's locks and ours change together.
    fn with_locks<T>(&self, work: impl FnOnce(&mut FileLocks) -> Result<T>) -> Result<T> {
        let files = &self.core().locked_files.0;
        // A handle that has been lost can do nothing but clear away what it has left here.
        let ino = self.ino().or_else(|loss| self.last_ino().ok_or(loss))?;
        let file = files.lock().entry(ino).or_default().clone();
        let mut locks = loop {
            match file.try_lock_for(NAP) {
                Some(locks) => break locks,
                None if self.core().connection.options.gives_up() => return Err(Error::Interrupted),
                None => {}
            }
        };
        if let Err(Error::Interrupted) = locks.settle() {
            return Err(Error::Interrupted);
        }
        // All handles that were open then give ESTALE.
        if locks.carrier.as_ref().is_some_and(|carrier| carrier.ino().is_err()) {
            *locks = FileLocks::default();
        }
        let result = self.ino().and_then(|_| work(&mut locks));
        if locks.owners.is_empty() && locks.asked.is_none() {
            locks.carrier = None;
            let mut files = files.lock();
            if Arc::strong_count(&file) == 2 {
                files.remove(&ino);
            }
        }
        result
    }
}
