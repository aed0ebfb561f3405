//! Writing behind: the kernel is told that a write is done while it is still on its way to the server.
//!
//! Whatever could observe such a write waits for it first, and so do close, fsync and unlock. One that fails is reported
//! afterwards, to each handle, as Linux reports failed writeback.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use zf_client::{Bytes, Errno, Error, Node, Pending, Result};

use super::Filesystem;
use super::handles::Handle;
use super::inodes::{Inode, Moment};
use crate::caller;

/// For all files together. Past it, each writer waits for its own writes.
const MOST_BYTES_BEHIND: usize = 8 << 20;
const MOST_WRITES_BEHIND: usize = 512;

/// The writes to one inode that we have not seen answered.
#[derive(Default)]
pub(super) struct Writes {
    queue: VecDeque<(Range<u64>, Pending<()>)>,
    /// If there is one, all in the queue went through this node, since a server keeps order only within one.
    writer: Option<Node>,
    last_settled: Moment,
    failures: u32,
    /// Those that a close or an fsync has told of. A handle that is opened later hears only of others.
    reported: u32,
    last_failure: Option<Errno>,
}

/// How many of its inode's failures a handle has heard of. Only an fsync settles them: a close may be some child's, which
/// ignores the answer.
pub(super) struct Heard {
    by_write: AtomicU32,
    by_fsync: AtomicU32,
}

impl Heard {
    pub fn at_opening(inode: &Inode) -> Self {
        let writes = inode.writes.lock();
        Self { by_write: writes.failures.into(), by_fsync: writes.reported.into() }
    }
}

impl Writes {
    pub fn were_settled_by(&self, moment: Moment) -> bool {
        self.queue.is_empty() && self.last_settled <= moment
    }

    /// Waits for the oldest write while `must_wait` says so. If the caller is killed, the writes stay for another to settle.
    fn settle(&mut self, inode: &Inode, mut must_wait: impl FnMut(&Self) -> bool) -> Result<()> {
        while !self.queue.is_empty() && must_wait(self) {
            let outcome = self.queue[0].1.wait_in_place();
            if let Err(Error::Interrupted) = outcome {
                return outcome;
            }
            self.queue.pop_front();
            if let Err(error) = outcome {
                if self.failures == self.reported {
                    tracing::warn!(
                        "a write to inode {} has failed after it was acknowledged: {error}",
                        inode.ino.0 + 1
                    );
                }
                (self.failures, self.last_failure) = (self.failures + 1, Some(error.errno()));
                // The kernel's pages have data that the file has not.
                inode.state().cached = None;
            }
            self.last_settled = Moment::next();
        }
        if self.queue.is_empty() {
            (self.queue, self.writer) = Default::default();
        }
        Ok(())
    }

    fn failure_after(&self, heard: u32) -> Result<()> {
        self.last_failure.filter(|_| self.failures != heard).map_or(Ok(()), |errno| Err(errno.into()))
    }
}

impl Handle {
    /// Waits for the inode's writes, and fails if one has failed since the handle's last fsync.
    pub fn check_writes(&self) -> Result<()> {
        self.report(|_| self.heard.by_fsync.load(Relaxed))
    }

    /// The same, for an fsync.
    pub fn take_failure(&self) -> Result<()> {
        self.report(|failures| self.heard.by_fsync.swap(failures, Relaxed))
    }

    fn report(&self, heard: impl FnOnce(u32) -> u32) -> Result<()> {
        let mut writes = caller::lock(&self.inode.writes)?;
        writes.settle(&self.inode, |_| true)?;
        writes.reported = writes.failures;
        writes.failure_after(heard(writes.failures))
    }
}

impl Inode {
    pub fn drain(&self) -> Result<()> {
        caller::lock(&self.writes)?.settle(self, |_| true)
    }

    /// Returns when the server has answered.
    pub fn write_through(&self, node: &Node, offset: u64, data: Bytes) -> Result<()> {
        self.drain()?;
        let (range, mut write) = (offset..offset + data.len() as u64, node.write(offset, data));
        let outcome = write.wait_in_place();
        if let Err(Error::Interrupted) = outcome {
            // Were the write abandoned, it might land on top of a later one.
            let mut writes = self.writes.lock();
            writes.queue.push_back((range, write));
            writes.writer = None;
        }
        outcome
    }

    /// Runs a request that must follow the inode's writes. If it can go through their node, it travels with them.
    pub fn after_writes<T>(&self, node: &Node, start: impl FnOnce(&Node) -> Pending<T>) -> Result<T> {
        let mut writes = caller::lock(&self.writes)?;
        let writer =
            writes.writer.clone().filter(|writer| writer.keeps_order() && writer.identity() == node.identity());
        if writer.is_none() {
            writes.settle(self, |_| true)?;
        }
        let pending = start(writer.as_ref().unwrap_or(node));
        writes.settle(self, |_| true)?;
        drop(writes);
        pending.wait()
    }
}

impl Filesystem {
    pub(super) fn write_behind(&self, handle: &Handle, offset: u64, data: Bytes) -> Result<()> {
        let (inode, node, range) = (&*handle.inode, &handle.node, offset..offset + data.len() as u64);
        node.ino()?;
        let mut writes = caller::lock(&inode.writes)?;
        let overlaps = |(other, _): &(Range<u64>, _)| other.start < range.end && range.start < other.end;
        writes.settle(inode, |writes| {
            writes.writer.as_ref() != Some(node)
                || (!node.keeps_order() && writes.queue.iter().any(overlaps))
                || writes.queue[0].1.is_ready()
        })?;
        writes.failure_after(handle.heard.by_write.swap(writes.failures, Relaxed))?;

        writes.queue.push_back((range, node.write(offset, data)));
        writes.writer.get_or_insert_with(|| node.clone());
        writes.settle(inode, |writes| {
            writes.queue.len() > MOST_WRITES_BEHIND || self.client.unanswered_len() > MOST_BYTES_BEHIND
        })
    }
}
