//! Work that outlives the request that caused it: sweeping a large range of extents, and destroying unlinked inodes.
//!
//! Such inodes are listed in a stored tree, so that a restart finds them, and queued here for the control plane, which
//! does each chore in steps of one bounded record.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::ops::ControlFlow;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use zf_log::{Bell, Effect, Payload};

use crate::attrs::{Attrs, InodeId, Stat};
use crate::error::{Errno, Error, Result};
use crate::filesystem::{Context, Filesystem};
use crate::ledger::Outcome;
use crate::pages::{Chores, ShardNo};
use crate::space::Usage;
use crate::txn::Txn;

/// How long an unlinked file is kept for a client that lost its connection: as long as clients retry.
const RECONNECT_GRACE: Duration = Duration::from_secs(120);
/// The wait before a chore that failed is tried again.
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// Chores that take a step before the queue is looked at again.
const ROUND: usize = 16;
/// Entries of the stored list that are read at a time.
const LIST_STEP: usize = 1024;

/// Why an open handle goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    Closed,
    /// The client may reconnect and open the inode again by its id.
    Disconnected,
}

#[derive(Default)]
pub(crate) struct ChoreQueue {
    queue: Mutex<Queue>,
    became_due: Bell,
}

/// Mirrors the stored list. An inode's chore follows its attributes and handles, under the inode's lock.
#[derive(Default)]
struct Queue {
    chores: HashMap<InodeId, Chore>,
    by_due_time: BTreeSet<(Duration, InodeId)>,
    /// The sum over all abandoned inodes.
    abandoned: Usage,
}

#[derive(Clone, Copy)]
struct Chore {
    attrs: Attrs,
    is_open: bool,
    /// Until then, a client may come back for the inode.
    kept_until: Option<Duration>,
    /// Why the last step failed, and when to try again.
    failure: Option<(Errno, Duration)>,
}

impl Chore {
    fn is_abandoned(&self) -> bool {
        self.attrs.nlink == 0 && !self.is_open
    }

    fn due_time(&self) -> Option<Duration> {
        // Writers wait for the sweep of a living file, so that goes ahead of freeing the dead.
        const SOON: Duration = Duration::from_nanos(1);
        let due = match self.attrs {
            Attrs { doomed: true, .. } => SOON,
            Attrs { sweep: Some(_), .. } => Duration::ZERO,
            _ => self.is_abandoned().then(|| self.kept_until.unwrap_or(SOON))?,
        };
        Some(self.failure.map_or(due, |(_, retry_at)| due.max(retry_at)))
    }
}

impl ChoreQueue {
    /// Follows a change to an inode that has a chore.
    pub fn changed(&self, ino: InodeId, attrs: Attrs, is_open: bool) {
        self.replace(ino, |old| {
            Some(Chore { attrs, is_open, kept_until: old.and_then(|old| old.kept_until), failure: None })
        });
    }

    pub fn ended(&self, ino: InodeId) {
        self.replace(ino, |_| None);
    }

    pub fn clear(&self) {
        *self.queue.lock() = Queue::default();
    }

    pub fn reopened(&self, ino: InodeId) {
        self.replace(ino, |old| Some(Chore { is_open: true, kept_until: None, ..old? }));
    }

    pub fn is_kept(&self, ino: InodeId) -> bool {
        self.get(ino).is_some_and(|chore| chore.kept_until.is_some())
    }

    /// What unlinked inodes that nobody has open still hold.
    pub fn abandoned(&self) -> Usage {
        self.queue.lock().abandoned
    }

    fn get(&self, ino: InodeId) -> Option<Chore> {
        self.queue.lock().chores.get(&ino).copied()
    }

    fn replace(&self, ino: InodeId, replace: impl FnOnce(Option<Chore>) -> Option<Chore>) {
        let mut queue = self.queue.lock();
        let old = queue.chores.remove(&ino);
        let new = replace(old);
        old.filter(Chore::is_abandoned).inspect(|chore| queue.abandoned.subtract(&chore.attrs));
        new.filter(Chore::is_abandoned).inspect(|chore| queue.abandoned.add(&chore.attrs));
        queue.chores.extend(new.map(|chore| (ino, chore)));
        if let Some(due) = old.and_then(|chore| chore.due_time()) {
            queue.by_due_time.remove(&(due, ino));
        }
        if let Some(due) = new.and_then(|chore| chore.due_time()) {
            queue.by_due_time.insert((due, ino));
            self.became_due.ring();
        }
    }

    fn due(&self, now: Duration, limit: usize) -> Vec<InodeId> {
        self.queue.lock().by_due_time.range(..=(now, InodeId(u64::MAX))).take(limit).map(|(_, ino)| *ino).collect()
    }
}

impl Filesystem {
    /// Gives up one open handle. An unlinked inode goes with its last.
    pub fn release(&self, ino: InodeId, why: Release) {
        let mut shard = self.cache.lock(ShardNo::of(ino));
        let Entry::Occupied(mut handles) = shard.handles.entry(ino) else { unreachable!("the handle was counted") };
        *handles.get_mut() -= 1;
        let is_open = *handles.get() > 0;
        if !is_open {
            handles.remove();
        }
        // Nearly always the page is resident and shows that there is no chore, which saves the queue's lock.
        if shard.resident_inode(ino).is_none_or(|inode| inode.attrs.has_chore()) {
            self.released(ino, why, is_open);
        }
    }

    fn released(&self, ino: InodeId, why: Release, is_open: bool) {
        let kept_until = (why == Release::Disconnected).then(|| self.clock.monotonic() + RECONNECT_GRACE);
        self.chores.replace(ino, |old| Some(Chore { is_open, kept_until: kept_until.or(old?.kept_until), ..old? }));
    }

    /// Queues the chores that an earlier run left. Its clients may come back for the files that they had open.
    pub async fn resume_chores(&self, cx: &mut Context) -> std::result::Result<(), Errno> {
        let mut from = InodeId::default();
        loop {
            let listed = self.persist(cx, |cx| self.view(cx, |txn| txn.stored_chores(from))).await?;
            for &ino in &listed {
                // One inode that cannot be read has been logged, and is no reason to serve none.
                if let Ok(attrs) = self.persist(cx, |cx| self.view(cx, |txn| Ok(txn.inode(ino)?.attrs))).await {
                    self.chores.changed(ino, attrs, false);
                    self.released(ino, Release::Disconnected, false);
                }
            }
            let Some(last) = listed.last() else { return Ok(()) };
            from = InodeId(last.0 + 1);
        }
    }

    /// Waits until a change makes a chore due. Time does that too, so do not wait for this alone.
    pub async fn chore_due(&self) {
        self.chores.became_due.until(|| !self.chores.due(self.clock.monotonic(), 1).is_empty()).await;
    }

    /// Takes one step in each of the most urgent chores, so that a long one holds up no other.
    pub async fn do_chores(&self, cx: &mut Context) {
        for ino in self.chores.due(self.clock.monotonic(), ROUND) {
            let step = |cx: &mut Context| self.mutate(cx, None, Payload::EMPTY, |txn| txn.chore_step(ino));
            if let Err(errno) = self.persist(cx, step).await {
                tracing::warn!("cannot free the space of inode {} yet: {errno}", ino.0);
                let failure = Some((errno, self.clock.monotonic() + RETRY_DELAY));
                self.chores.replace(ino, |old| Some(Chore { failure, ..old? }));
            }
            self.log.progress.ring();
            self.log.wake_writer_if_due();
        }
    }
}

impl Txn<'_> {
    fn stored_chores(&mut self, from: InodeId) -> Result<Vec<InodeId>> {
        let mut listed = Vec::new();
        self.shard(InodeId::CHORES)?.scan::<Chores>(InodeId::CHORES, &from..=&InodeId(u64::MAX), |ino, ()| {
            listed.push(*ino);
            if listed.len() < LIST_STEP { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(listed)
    }

    fn chore_step(&mut self, ino: InodeId) -> Result<Outcome> {
        self.effect = Effect::Shrinks;
        let Some((attrs, has_nodes)) = self.stored_inode(ino)?.map(|inode| (inode.attrs, inode.has_nodes())) else {
            return Ok(Outcome::Done);
        };
        let (stat, now) = (Stat { ino, attrs }, self.fs.clock.monotonic());
        if attrs.doomed && !has_nodes {
            self.update(&stat, None);
        } else if let Some((start, end)) = attrs.sweep {
            let mut swept = Attrs { sweep: None, ..attrs };
            self.punch(ino, &mut swept, start..end)?;
            self.update(&stat, Some(swept));
        } else if attrs.doomed {
            self.remove_some_xattrs(ino)?;
        } else if self.fs.chores.get(ino).and_then(|chore| chore.due_time()).is_some_and(|due| due <= now) {
            self.destroy(&stat)?;
        }
        Ok(Outcome::Done)
    }

    /// Ends an inode that has neither names nor handles: at once if it owns no pages, otherwise as a chore.
    pub(crate) fn destroy(&mut self, stat: &Stat) -> Result<()> {
        let sweep = (stat.attrs.allocated > 0 || stat.attrs.sweep.is_some()).then_some((0, u64::MAX));
        let doomed = Attrs { nlink: 0, allocated: 0, sweep, doomed: true, ..stat.attrs };
        let has_nodes = self.inode(stat.ino)?.has_nodes();
        self.freed += if has_nodes { 0 } else { stat.attrs.allocated };
        self.update(stat, has_nodes.then_some(doomed));
        Ok(())
    }

    /// Stalls while the file is being swept, since its extents and block count are not final until then.
    pub(crate) fn await_sweep(&self, stat: &Stat) -> Result<()> {
        // A reader would wait for another process, or for ever. The range reads as a hole meanwhile.
        if stat.attrs.sweep.is_none() || self.fs.is_read_only() {
            return Ok(());
        }
        let chore = self.fs.chores.get(stat.ino).ok_or(Errno::IO)?;
        Err(chore.failure.map_or(Error::Stall, |(errno, _)| errno.into()))
    }
}
