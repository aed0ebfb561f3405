//! The inodes that the kernel knows.
//!
//! None has a fid that must be restored after a failover: each is bound again when it is next used.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use zf_client::{Bytes, Client, Errno, Identity, InodeId, Metadata, Node, Result, Time};

use super::handles::Handle;
use super::locks::Lockers;
use super::writes::Writes;
use crate::abi::ROOT_NODE;

/// Orders our questions to the server and our own changes, so that an answer which a change has overtaken can be told.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(u64);

static CLOCK: AtomicU64 = AtomicU64::new(0);

impl Moment {
    pub fn now() -> Self {
        Self(CLOCK.load(SeqCst))
    }

    /// One that is later than all so far.
    pub fn next() -> Self {
        Self(CLOCK.fetch_add(1, SeqCst) + 1)
    }
}

pub(super) struct Inodes {
    root: InodeId,
    /// By node id, with the number of times that the kernel has been told of each.
    table: Mutex<HashMap<u64, (Arc<Inode>, u64)>>,
    last_removal: AtomicU64,
}

pub(super) struct Inode {
    pub ino: InodeId,
    /// The kernel's name for it.
    pub id: u64,
    state: Mutex<State>,
    pub writes: Mutex<Writes>,
    pub lockers: Mutex<Lockers>,
}

#[derive(Default)]
pub(super) struct State {
    /// For the last user who asked.
    pub node: Option<Node>,
    pub last_opened: Weak<Handle>,
    /// When we last changed the inode.
    pub changed_at: Moment,
    /// As the kernel was last told.
    pub mode: u32,
    pub told: Option<Version>,
    /// The file at its last opening, and so the oldest that the kernel's pages can be.
    pub cached: Option<Version>,
    /// What we know and the kernel is about to ask.
    pub ready: Option<Box<Ready>>,
    /// Until then, the size that the kernel has is good enough to append at.
    pub trusts_size_until: Option<Instant>,
    /// Until then it counts as having no extended attributes.
    pub is_bare_until: Option<Instant>,
}

/// Any change to a file changes this.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Version {
    ctime: Time,
    mtime: Time,
    pub size: u64,
}

impl Version {
    pub fn of(metadata: &Metadata) -> Self {
        Self { ctime: metadata.ctime, mtime: metadata.mtime, size: metadata.size }
    }
}

pub(super) struct Ready {
    pub since: Moment,
    pub expires: Instant,
    pub answer: Answer,
}

pub(super) enum Answer {
    /// Of a directory, after a change to its entries.
    Attributes(Metadata),
    /// Of a small file that has been opened.
    Contents(Bytes, Version),
}

impl State {
    /// The kernel would keep them as those of the version that it has been told of.
    pub fn drop_outdated_contents(&mut self) {
        self.ready.take_if(|ready| matches!(ready.answer, Answer::Contents(_, version) if Some(version) != self.told));
    }
}

impl Inodes {
    pub fn new(root: InodeId) -> Self {
        let inodes = Self { root, table: Mutex::default(), last_removal: 0.into() };
        inodes.remember(root);
        inodes
    }

    pub fn get(&self, id: u64) -> Result<Arc<Inode>> {
        Ok(self.table.lock().get(&id).ok_or(Errno::STALE)?.0.clone())
    }

    /// For an inode that the kernel is about to be told of.
    pub fn remember(&self, ino: InodeId) -> Arc<Inode> {
        let id = if ino == self.root { ROOT_NODE } else { ino.0 + 1 };
        let new = || {
            let (state, writes, lockers) = Default::default();
            (Arc::new(Inode { ino, id, state, writes, lockers }), 0)
        };
        let mut table = self.table.lock();
        let (inode, lookups) = table.entry(id).or_insert_with(new);
        *lookups += 1;
        inode.clone()
    }

    pub fn forget(&self, id: u64, count: u64) {
        let mut table = self.table.lock();
        let Some((_, lookups)) = table.get_mut(&id).filter(|_| id != ROOT_NODE) else { return };
        *lookups = lookups.saturating_sub(count);
        let forgotten = if *lookups == 0 { table.remove(&id) } else { None };
        drop((table, forgotten));
    }

    /// An unlink or a rename changes inodes that its request does not name.
    pub fn note_removal(&self) {
        self.last_removal.fetch_max(Moment::next().0, SeqCst);
    }

    pub fn has_removed_since(&self, moment: Moment) -> bool {
        self.last_removal.load(SeqCst) > moment.0
    }
}

impl Inode {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// For when a change has ended, whether or not it has succeeded.
    pub fn note_change(&self) -> MutexGuard<'_, State> {
        let mut state = self.state();
        (state.changed_at, state.ready) = (Moment::next(), None);
        state
    }

    /// A node that is not open.
    pub fn node(&self, client: &Client, who: Identity) -> Node {
        let mut state = self.state();
        let known = state.node.take().filter(|node| *node.identity() == who);
        state.node.insert(known.unwrap_or_else(|| client.node(self.ino, who))).clone()
    }

    /// Prefers an open node, because ZeroFS binds no other to a file that has been unlinked.
    pub fn any_node(&self, client: &Client, who: Identity) -> Node {
        let handle = self.state().last_opened.upgrade();
        let open =
            handle.map(|handle| handle.node.clone()).filter(|node| *node.identity() == who && node.ino().is_ok());
        open.unwrap_or_else(|| self.node(client, who))
    }

    /// Whether the answer to a question of that moment may lack a change of ours.
    pub fn may_differ_from_answer(&self, asked: Moment) -> bool {
        self.writes.try_lock().is_none_or(|writes| !writes.were_settled_by(asked)) || self.state().changed_at > asked
    }

    pub fn put_back(&self, ready: Option<Box<Ready>>) {
        let mut state = self.state();
        state.ready = ready.filter(|ready| state.changed_at <= ready.since);
        state.drop_outdated_contents();
    }

    pub fn take_ready(&self) -> Option<Box<Ready>> {
        self.state().ready.take().filter(|ready| Instant::now() < ready.expires)
    }
}
