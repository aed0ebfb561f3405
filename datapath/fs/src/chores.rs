//! Work that outlives the request that caused it: sweeping a large range of extents, and destroying unlinked inodes.
//!
//! Such inodes are listed in a stored tree, so that a restart finds them, and queued here for the control plane, which
//! does each chore in steps of one bounded record.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::ops::ControlFlow;
use std::time::Duration;

use parking_lot::Mutex;
use zf_log::{Bell, Effect, Payload};

use crate::attrs::{Attrs, InodeId, Stat};
use crate::error::{Errno, Error, Result};
use crate::filesystem::{Context, Filesystem, Usage};
use crate::ledger::Outcome;
use crate::pages::{Chores, ShardNo};
use crate::txn::Txn;

/// How long an unlinked file is kept for a client that lost its connection: as long as clients retry.
const RECONNECT_GRACE: Duration = Duration::from_secs(120);
/// The wait before a chore that failed is tried again.
const RETRY_DELAY: Duration = Duration::from_secs(5);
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
    added: Bell,
}

/// An inode's chore is changed only under the inode's lock.
#[derive(Default)]
struct Queue {
    chores: BTreeMap<InodeId, Chore>,
    /// The sum over all chores.
    abandoned: Usage,
}

#[derive(Clone, Copy, Default)]
struct Chore {
    /// The inode is unlinked and not open, but a client may come back for it until then.
    kept_until: Option<Duration>,
    /// Set while the inode is unlinked and not open, and so no longer counts as used.
    abandoned: Option<Attrs>,
    failure: Option<(Errno, Duration)>,
}

impl ChoreQueue {
    pub fn schedule(&self, ino: InodeId) {
        self.edit(ino, |chore| Some(chore.unwrap_or_default()));
    }

    /// Follows a change to an inode that has a chore. `None` ends the chore.
    pub fn changed(&self, ino: InodeId, attrs: Option<Attrs>) {
        let has_work = attrs.is_some_and(|attrs| attrs.doomed || attrs.sweep.is_some());
        self.edit(ino, |chore| {
            let attrs = attrs?;
            let chore = chore.or(has_work.then(Chore::default))?;
            let abandoned = chore.abandoned.and((attrs.nlink == 0).then_some(attrs));
            Some(Chore { kept_until: chore.kept_until.filter(|_| abandoned.is_some()), abandoned, ..chore })
        });
    }

    pub fn is_kept(&self, ino: InodeId) -> bool {
        self.get(ino).kept_until.is_some()
    }

    /// Counts an unlinked inode as used again, because it has been opened.
    pub fn reclaim(&self, ino: InodeId) {
        self.edit(ino, |chore| chore.map(|_| Chore::default()));
    }

    pub fn abandoned(&self) -> Usage {
        self.queue.lock().abandoned
    }

    fn get(&self, ino: InodeId) -> Chore {
        self.queue.lock().chores.get(&ino).copied().unwrap_or_default()
    }

    fn edit(&self, ino: InodeId, edit: impl FnOnce(Option<Chore>) -> Option<Chore>) {
        let mut queue = self.queue.lock();
        let old = queue.chores.remove(&ino);
        let new = edit(old);
        old.and_then(|chore| chore.abandoned).inspect(|attrs| queue.abandoned.subtract(attrs));
        new.and_then(|chore| chore.abandoned).inspect(|attrs| queue.abandoned.add(attrs));
        if let Some(chore) = new {
            queue.chores.insert(ino, chore);
            drop(queue);
            self.added.ring();
        }
    }

    fn due(&self, now: Duration) -> Vec<InodeId> {
        let is_due = |chore: &Chore| {
            let sweeping = chore.abandoned.is_some_and(|attrs| attrs.sweep.is_some());
            (sweeping || chore.kept_until.is_none_or(|until| until <= now))
                && chore.failure.is_none_or(|(_, retry_at)| retry_at <= now)
        };
        self.queue.lock().chores.iter().filter(|(_, chore)| is_due(chore)).map(|(ino, _)| *ino).collect()
    }
}

impl Filesystem {
    /// Gives up one open handle. An unlinked inode goes with its last.
    pub fn release(&self, ino: InodeId, why: Release) {
        let mut shard = self.cache.lock(ShardNo::of(ino));
        let Entry::Occupied(mut handles) = shard.handles.entry(ino) else { unreachable!("the handle was counted") };
        *handles.get_mut() -= 1;
        if *handles.get() > 0 {
            return;
        }
        handles.remove();
        // If the page is not resident, the control plane finds out whether there is anything to do.
        let attrs = shard.has_page_of(ino).then(|| shard.inode(ino).ok().flatten()).flatten().map(|inode| inode.attrs);
        if attrs.is_none_or(|attrs| attrs.nlink == 0) {
            self.abandon(ino, attrs, why);
        }
    }

    fn abandon(&self, ino: InodeId, attrs: Option<Attrs>, why: Release) {
        let kept_until = (why == Release::Disconnected).then(|| self.clock.monotonic() + RECONNECT_GRACE);
        self.chores.edit(ino, |_| Some(Chore { kept_until, abandoned: attrs, failure: None }));
    }

    /// Queues the chores that an earlier run left. Its clients may come back for the files that they had open.
    pub async fn resume_chores(&self, cx: &mut Context) -> std::result::Result<(), Errno> {
        let mut from = InodeId::default();
        loop {
            let listed = self.persist(cx, |cx| self.view(cx, |txn| txn.stored_chores(from))).await?;
            for &ino in &listed {
                let attrs = self.persist(cx, |cx| self.view(cx, |txn| Ok(txn.inode(ino)?.attrs))).await?;
                if attrs.nlink == 0 && !attrs.doomed {
                    self.abandon(ino, Some(attrs), Release::Disconnected);
                } else {
                    self.chores.schedule(ino);
                }
            }
            let Some(last) = listed.last() else { return Ok(()) };
            from = InodeId(last.0 + 1);
        }
    }

    /// Waits for a chore to be added. Time also makes chores due, so do not wait for this alone.
    pub async fn chore_due(&self) {
        self.chores.added.until(|| !self.chores.due(self.clock.monotonic()).is_empty()).await;
    }

    /// Takes one step in each chore that is due.
    pub async fn do_chores(&self, cx: &mut Context) {
        for ino in self.chores.due(self.clock.monotonic()) {
            let step = |cx: &mut Context| self.mutate(cx, None, Payload::EMPTY, |txn| txn.chore_step(ino));
            if let Err(errno) = self.persist(cx, step).await {
                tracing::warn!("cannot free the space of inode {} yet: {errno}", ino.0);
                let failure = Some((errno, self.clock.monotonic() + RETRY_DELAY));
                self.chores.edit(ino, |chore| chore.map(|chore| Chore { failure, ..chore }));
            }
            self.log.progress.ring();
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
        let chores = &self.fs.chores;
        let Some((attrs, has_nodes)) = self.stored_inode(ino)?.map(|inode| (inode.attrs, inode.has_nodes())) else {
            chores.edit(ino, |_| None);
            return Ok(Outcome::Done);
        };
        let stat = Stat { ino, attrs };
        let is_abandoned = attrs.nlink == 0 && !self.is_open(ino);
        let now = self.fs.clock.monotonic();
        let kept_until = chores.get(ino).kept_until.filter(|until| is_abandoned && *until > now);
        let chore = Chore { kept_until, abandoned: is_abandoned.then_some(attrs), failure: None };
        chores.edit(ino, |_| (is_abandoned || attrs.sweep.is_some()).then_some(chore));

        if attrs.doomed && !has_nodes {
            self.update(&stat, None);
        } else if let Some((start, end)) = attrs.sweep {
            let mut swept = Attrs { sweep: None, ..attrs };
            self.punch(ino, &mut swept, start..end)?;
            self.update(&stat, Some(swept));
        } else if attrs.doomed {
            self.remove_some_xattrs(ino)?;
        } else if is_abandoned && kept_until.is_none() {
            self.destroy(&stat)?;
        }
        Ok(Outcome::Done)
    }

    /// Ends an inode that has neither names nor handles: at once if it owns no pages, otherwise as a chore.
    pub(crate) fn destroy(&mut self, stat: &Stat) -> Result<()> {
        let sweep = (stat.attrs.allocated > 0 || stat.attrs.sweep.is_some()).then_some((0, u64::MAX));
        let doomed = Attrs { nlink: 0, allocated: 0, sweep, doomed: true, ..stat.attrs };
        let has_nodes = self.inode(stat.ino)?.has_nodes();
        self.update(stat, has_nodes.then_some(doomed));
        Ok(())
    }

    /// Stalls while the file is being swept, since its extents and block count are not final until then.
    pub(crate) fn await_sweep(&self, stat: &Stat) -> Result<()> {
        if stat.attrs.sweep.is_none() {
            return Ok(());
        }
        Err(self.fs.chores.get(stat.ino).failure.map_or(Error::Stall, |(errno, _)| errno.into()))
    }
}
