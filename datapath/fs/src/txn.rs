//! One attempt at one operation: the locks it holds, what it has read and what it will change.
//!
//! An operation learns which inodes it needs as it goes. A lock that comes out of order is only tried; if it is busy
//! the attempt starts over holding all its locks, taken in order. Locks are never held across I/O.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::MutexGuard;
use smallvec::SmallVec;
use zf_log::{Effect, FrameRef, Payload, Placed};

use crate::attrs::{Attrs, InodeId, Stat, Timestamp};
use crate::change::{Change, Edit};
use crate::error::{Errno, Error, Result, require};
use crate::filesystem::{Context, Filesystem};
use crate::pages::{Inode, Shard, ShardNo};
use crate::space::Usage;
use crate::tally::Count;

pub struct Txn<'a> {
    pub(crate) fs: &'a Filesystem,
    pub(crate) cx: &'a mut Context,
    held: SmallVec<(ShardNo, MutexGuard<'a, Shard>), 4>,
    contended: Option<ShardNo>,
    /// Bytes that the changes add to files, for the quota.
    pub(crate) growth: u64,
    /// Bytes that they take out of extents, for garbage collection.
    pub(crate) freed: u64,
    pub(crate) effect: Effect,
    /// An inode that gains an open handle if the operation succeeds, and whether it is unlinked.
    pub(crate) opens: Option<(InodeId, bool)>,
    pub(crate) counts_as: Option<Count>,
}

impl<'a> Txn<'a> {
    pub(crate) fn run<T>(
        fs: &'a Filesystem,
        cx: &'a mut Context,
        mut operation: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        require(!cx.pins.any_failed(), Errno::IO)?;
        let mut txn = Self {
            fs,
            cx,
            held: SmallVec::new(),
            contended: None,
            growth: 0,
            freed: 0,
            effect: Effect::Grows,
            opens: None,
            counts_as: None,
        };
        loop {
            txn.cx.body.changes.clear();
            let result = operation(&mut txn);
            let Some(contended) = txn.contended.take() else {
                match (&result, txn.opens) {
                    (Ok(_), Some((ino, unlinked))) => txn.add_handle(ino, unlinked),
                    (Ok(_), None) => {}
                    (Err(_), _) => txn.start_fills(),
                }
                return result;
            };
            let mut shards: SmallVec<ShardNo, 8> = txn.held.iter().map(|(shard, _)| *shard).collect();
            shards.push(contended);
            shards.sort_unstable();
            txn.start_fills();
            txn.held.extend(shards.into_iter().map(|shard| (shard, fs.cache.lock(shard))));
            (txn.growth, txn.freed, txn.effect, txn.opens, txn.counts_as) = (0, 0, Effect::Grows, None, None);
        }
    }

    fn add_handle(&mut self, ino: InodeId, unlinked: bool) {
        *self.held_shard(ino).handles.entry(ino).or_default() += 1;
        if unlinked {
            self.fs.chores.reopened(ino);
        }
    }

    /// Releases the locks, and asks for the pages that were missing.
    fn start_fills(&mut self) {
        let mut unread = Vec::new();
        for (_, mut shard) in self.held.drain(..) {
            shard.take_misses(&mut self.cx.pins.fills, &mut unread);
        }
        unread.into_iter().for_each(|key| self.fs.cache.start_fill(key));
    }

    /// Locks the shard of `ino` for the rest of the attempt.
    pub(crate) fn shard(&mut self, ino: InodeId) -> Result<&mut Shard> {
        let index = self.lock(ino)?;
        Ok(&mut self.held[index].1)
    }

    fn lock(&mut self, ino: InodeId) -> Result<usize> {
        let number = ShardNo::of(ino);
        if let Some(index) = self.held.iter().rposition(|(held, _)| *held == number) {
            return Ok(index);
        }
        if self.contended.is_some() {
            // The attempt is lost. An operation that carries on to find more misses must not get any further.
            return Err(Error::Stall);
        }
        let guard = if self.held.iter().all(|(held, _)| *held < number) {
            self.fs.cache.lock(number)
        } else if let Some(guard) = self.fs.cache.try_lock(number) {
            guard
        } else {
            self.contended = Some(number);
            return Err(Error::Stall);
        };
        self.held.push((number, guard));
        Ok(self.held.len() - 1)
    }

    fn held_shard(&mut self, ino: InodeId) -> &mut Shard {
        self.shard(ino).expect("the shard is locked already")
    }

    /// The inode as stored, even if clients can no longer see it. The reply comes to depend on it.
    pub(crate) fn stored_inode(&mut self, ino: InodeId) -> Result<Option<&Inode>> {
        let index = self.lock(ino)?;
        let (inode, changed_at) = self.held[index].1.inode_and_position(ino)?;
        self.cx.depends_on = self.cx.depends_on.max(changed_at);
        Ok(inode)
    }

    /// An inode that `stat` has just found.
    pub(crate) fn inode(&mut self, ino: InodeId) -> Result<&Inode> {
        self.stored_inode(ino)?.ok_or(Errno::NOENT.into())
    }

    /// An inode exists for clients while it has a name, an open fid, or a client that may come back for it.
    pub fn stat(&mut self, ino: InodeId) -> Result<Stat> {
        let attrs = self.inode(ino)?.attrs;
        let reachable = attrs.nlink > 0 || (!attrs.doomed && (self.is_open(ino) || self.fs.chores.is_kept(ino)));
        require(reachable && ino != InodeId::CHORES, Errno::NOENT)?;
        Ok(Stat { ino, attrs })
    }

    pub(crate) fn is_open(&mut self, ino: InodeId) -> bool {
        self.held_shard(ino).handles.contains_key(&ino)
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.fs.clock.wall()
    }

    pub(crate) fn change(&mut self, ino: InodeId, edit: Edit) {
        self.cx.body.changes.push(Change { ino, edit });
    }

    /// Replaces the attributes of `old` by `new`, or destroys the inode, and keeps the list of chores in step.
    pub(crate) fn update(&mut self, old: &Stat, new: Option<Attrs>) {
        self.change(old.ino, new.map_or(Edit::Destroy, Edit::SetAttrs));
        match (old.attrs.has_chore(), new.is_some_and(|new| new.has_chore())) {
            (false, true) => self.change(InodeId::CHORES, Edit::PutChore(old.ino)),
            (true, false) => self.change(InodeId::CHORES, Edit::RemoveChore(old.ino)),
            _ => {}
        }
    }

    /// Appends the changes to the log as one record, and applies them.
    pub(crate) fn commit(&mut self, payload: &Payload) -> Result<()> {
        if self.cx.body.changes.is_empty() {
            return Ok(());
        }
        let fs = self.fs;
        self.prepare(payload.frames())?;
        let _quota = fs.reserve(self.growth)?;
        let record = self.cx.sealer.seal_record(&self.cx.body, payload);
        let (placed, metadata_len) = (fs.log.append(&record, self.effect)?, record.metadata_len());
        self.cx.depends_on = placed.end;
        if self.freed > 0 {
            fs.space.freed.fetch_add(self.freed, Relaxed);
        }
        let dirtied = self.apply(payload.frames(), placed);
        // In memory a change takes up to twice its size in the log.
        fs.backlog.add(dirtied + 2 * metadata_len);
        Ok(())
    }

    pub(crate) fn prepare(&mut self, frames: &[FrameRef]) -> Result<()> {
        let changes = mem::take(&mut self.cx.body.changes);
        let prepared = changes.iter().map(|change| change.prepare(self.shard(change.ino)?, frames));
        // Carry on past a stall, so that all missing pages load together.
        let result = prepared.fold(Ok(()), Result::and);
        self.cx.body.changes = changes;
        result
    }

    /// Returns the weight of the pages that were clean before.
    pub(crate) fn apply(&mut self, frames: &[FrameRef], placed: Placed) -> usize {
        let mut changes = mem::take(&mut self.cx.body.changes);
        let (mut usage, mut dirtied) = (Usage::default(), 0);
        for change in changes.drain(..) {
            match change.edit {
                Edit::SetAttrs(attrs) if attrs.has_chore() => {
                    self.fs.chores.changed(change.ino, attrs, self.is_open(change.ino))
                }
                // The inode has been destroyed or linked again, or its sweep is over.
                Edit::RemoveChore(ino) => self.fs.chores.ended(ino),
                _ => {}
            }
            let shard = self.held_shard(change.ino);
            change.apply(shard, frames, placed, &mut usage);
            dirtied += mem::take(&mut shard.newly_dirty);
        }
        self.cx.body.changes = changes;
        self.fs.add_usage(usage);
        dirtied
    }
}
