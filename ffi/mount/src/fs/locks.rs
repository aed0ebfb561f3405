//! `fcntl` and `flock`, between mounts too.
//!
//! Data is coherent under a lock: writes reach the server before one is given up, and taking one empties the kernel's cache of a
//! file that has changed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use zf_client::{Errno, Error, Lock, LockOwner, Node, Result};

use super::Filesystem;
use super::handles::Handle;
use super::inodes::Version;
use crate::abi::{FileLock, LockIn, flag, lock_type, op};
use crate::caller;
use crate::channel::MOST_IN_CREW;
use crate::message::{Reply, Request};

/// Each takes a thread, and some must be left to serve the unlock.
const MOST_WAITERS: usize = MOST_IN_CREW - 64;
/// The kernel tells us of a last close only after it has returned, so a `flock` may find a lock that is about to go.
const RELEASE_DELAY: Duration = Duration::from_millis(20);

/// Who may have locks on an inode, whether by `flock`, and the handle's node through which each has asked last.
///
/// The kernel names an open file by its address, which the next one may get before we hear that the first is closed. The
/// locks are then the second's, and must outlast that news.
#[derive(Default)]
pub(super) struct Lockers {
    nodes: HashMap<(LockOwner, bool), Node>,
    /// The file when a lock last had the kernel drop its pages.
    validated: Option<Version>,
}

/// The requests that wait for a lock.
#[derive(Default)]
pub(super) struct Waiters {
    count: AtomicUsize,
    /// An interrupt may overtake its request, or be for one that is no wait at all. So each is kept for a while.
    interrupted: Mutex<[HashSet<u64>; 2]>,
}

impl Waiters {
    const MOST_INTERRUPTS: usize = 1 << 14;

    pub fn interrupt(&self, unique: u64) {
        let mut generations = self.interrupted.lock();
        if generations[0].len() == Self::MOST_INTERRUPTS {
            generations[1] = std::mem::take(&mut generations[0]);
        }
        generations[0].insert(unique);
    }

    pub fn any(&self) -> bool {
        self.count.load(Relaxed) > 0
    }

    fn is_interrupted(&self, unique: u64) -> bool {
        self.interrupted.lock().iter().any(|generation| generation.contains(&unique))
    }

    fn admit(&self, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        let result = if self.count.fetch_add(1, Relaxed) < MOST_WAITERS { wait() } else { Err(Errno::NOLCK.into()) };
        self.count.fetch_sub(1, Relaxed);
        result
    }
}

fn wanted(asked: &LockIn) -> Lock {
    let range = if asked.flags & flag::LK_FLOCK != 0 { Lock::FLOCK } else { asked.lock.first..=asked.lock.last };
    Lock { range, exclusive: asked.lock.kind == lock_type::WRITE, pid: asked.lock.pid }
}

impl Filesystem {
    pub(super) fn test_lock(&self, request: &mut Request<'_>, reply: &mut Reply) -> Result<()> {
        let asked: LockIn = request.take()?;
        reply.put(&match self.handles.get(asked.fh)?.node.blocker(LockOwner(asked.owner), &wanted(&asked))? {
            None => FileLock { kind: lock_type::UNLOCK, ..asked.lock },
            Some(Lock { range, exclusive, pid }) => FileLock {
                first: *range.start(),
                last: *range.end().min(Lock::ALL_BYTES.end()),
                kind: if exclusive { lock_type::WRITE } else { lock_type::READ },
                pid,
            },
        });
        Ok(())
    }

    pub(super) fn set_lock(&self, request: &mut Request<'_>) -> Result<()> {
        let asked: LockIn = request.take()?;
        let (handle, owner, wanted) = (self.handles.get(asked.fh)?, LockOwner(asked.owner), wanted(&asked));
        let (node, is_flock) = (&handle.node, wanted.range == Lock::FLOCK);
        handle.inode.drain()?;
        if asked.lock.kind == lock_type::UNLOCK {
            return caller::regardless(|| node.unlock(owner, wanted.range));
        }
        handle.note_locker(owner, is_flock)?;

        if !node.try_lock(owner, &wanted)? {
            let (began, unique) = (Instant::now(), request.header.unique);
            if is_flock {
                // Linux drops the old lock before it converts one, so that two who convert do not wait for each other.
                node.unlock(owner, Lock::FLOCK)?;
            }
            match request.header.opcode {
                op::SETLKW => {
                    self.waiters.admit(|| node.lock_unless(owner, &wanted, || self.waiters.is_interrupted(unique)))
                }
                _ if is_flock => match node.lock_unless(owner, &wanted, || began.elapsed() > RELEASE_DELAY) {
                    Err(Error::Interrupted) => Err(Errno::AGAIN.into()),
                    locked => locked,
                },
                _ => Err(Errno::AGAIN.into()),
            }?;
        }
        // Another thread of the owner may have closed the file meanwhile.
        caller::regardless(|| handle.note_locker(owner, is_flock))?;
        self.revalidate(&handle)
    }

    /// Lockers take turns, so that none goes on to read before the old pages have gone.
    fn revalidate(&self, handle: &Handle) -> Result<()> {
        let mut lockers = caller::lock(&handle.inode.lockers)?;
        let version = Version::of(&handle.node.metadata().wait()?);
        if lockers.validated.replace(version) != Some(version) {
            // What we were told before the lock is as out of date as after a change of our own.
            handle.inode.note_change().trusts_size_until = None;
            self.device.expire_data(handle.inode.id);
        }
        Ok(())
    }
}

impl Handle {
    fn note_locker(&self, owner: LockOwner, is_flock: bool) -> Result<()> {
        caller::lock(&self.inode.lockers)?.nodes.insert((owner, is_flock), self.node.clone());
        Ok(())
    }

    /// A process loses its `fcntl` locks on a file when it closes any descriptor of it.
    pub(super) fn unlock_at_close(self: Arc<Self>, owner: LockOwner) -> Result<()> {
        if self.inode.lockers.try_lock().is_some_and(|lockers| !lockers.nodes.contains_key(&(owner, false))) {
            return Ok(());
        }
        caller::outliving(move || {
            self.inode.drain()?;
            let mut lockers = self.inode.lockers.lock();
            lockers.nodes.remove(&(owner, false)).map_or(Ok(()), |node| node.unlock(owner, Lock::ALL_BYTES))
        })
    }

    /// Owners that have not closed the handle are the handle itself: those of `flock` and of open file description locks.
    pub(super) fn unlock_at_release(&self) {
        for ((owner, is_flock), node) in self.inode.lockers.lock().nodes.extract_if(|_, node| *node == self.node) {
            // It fails if the lock is gone already.
            let _ = node.unlock(owner, if is_flock { Lock::FLOCK } else { Lock::ALL_BYTES });
        }
    }
}
