//! The steps that make one copy. Each starts requests and leaves the waiting to the next, so that a batch can take a step
//! for all its files in one round trip.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};

use zf_client::{Access, Errno, Error, InodeId, Kind, Metadata, Node, Pending, RenameMode, XattrMode};

use crate::Import;
use crate::attributes;
use crate::batch::Entry;
use crate::contents::{Contents, Digest};
use crate::error::{Problem, Result};
use crate::inode::{self, Found, Later};
use crate::plan::Existing;

/// The bytes of one file that are written and not yet answered.
const MOST_IN_FLIGHT: usize = 4 << 20;
/// What a shorter write counts as, which bounds the number of requests.
const LEAST_WRITE_LEN: usize = 16 << 10;

/// A copy in the staging directory. One that is given up stays there until the run ends.
pub(crate) struct Part {
    name: OsString,
    node: Node,
    source: Metadata,
    digest: Digest,
    /// Its changes that are under way, oldest first, so that the first failure is the cause of any others.
    changes: VecDeque<Change>,
}

/// Calling it waits for the answer.
type Change = Box<dyn FnOnce() -> Result<()>>;

pub(crate) struct ReadBack {
    metadata: Pending<Metadata>,
    contents: Later<Contents>,
}

fn done<T: 'static>(pending: Pending<T>) -> Change {
    Box::new(|| pending.wait().map(drop).map_err(Problem::Destination))
}

fn xattr_set(pending: Pending<()>) -> Change {
    Box::new(|| pending.wait().map_err(Problem::of_xattr))
}

fn wait_until_left(changes: &mut VecDeque<Change>, left: usize) -> Result<()> {
    changes.drain(..changes.len().saturating_sub(left)).try_for_each(|change| change())
}

impl Import<'_> {
    pub fn write_part(&self, entry: &Entry, source: &Found, mut contents: Contents) -> Result<Part> {
        let (name, source, mut changes) = (self.staging.new_name(), source.metadata, VecDeque::new());
        let node = self.create(&name, &source, &contents.link_target, &mut changes)?;
        let (mut reached, mut write_lens, mut in_flight) = (0, VecDeque::new(), 0);
        while let Some((offset, data)) = contents.next_run().map_err(Problem::Source)? {
            if self.has_stopped() {
                return Err(Problem::Destination(Error::Interrupted));
            }
            let end = offset + data.len() as u64;
            entry.pass(self.progress, end - std::mem::replace(&mut reached, end));
            self.progress.written_bytes.add(data.len() as u64);
            let len = data.len().max(LEAST_WRITE_LEN);
            changes.push_back(done(node.write(offset, data)));
            write_lens.push_back(len);
            in_flight += len;
            while in_flight > MOST_IN_FLIGHT {
                in_flight -= write_lens.pop_front().expect("they add up to `in_flight`");
                wait_until_left(&mut changes, write_lens.len())?;
            }
        }
        let xattrs = contents.xattrs.iter();
        changes.extend(xattrs.map(|(name, value)| xattr_set(node.set_xattr(name, value, XattrMode::Either))));
        changes.push_back(done(node.change(&attributes::changes(&source))));
        Ok(Part { name, node, source, digest: contents.digest().map_err(Problem::Source)?, changes })
    }

    fn create(&self, name: &OsStr, like: &Metadata, target: &OsStr, changes: &mut VecDeque<Change>) -> Result<Node> {
        let dir = &self.staging.dir;
        let made = match like.kind() {
            Kind::RegularFile => {
                let (node, created) = dir.create(name, Access::Write, 0o600);
                changes.push_back(done(created));
                return Ok(node);
            }
            Kind::Symlink => dir.symlink(name, target),
            _ => dir.mknod(name, like.mode, like.rdev),
        };
        Ok(self.node(made.wait().map_err(Problem::Destination)?.ino))
    }

    pub fn node(&self, ino: InodeId) -> Node {
        self.destination.node(ino, self.destination.root().identity().clone())
    }

    pub fn stamp(&self, part: &mut Part, entry: &Entry, source: &Found) -> Result<()> {
        wait_until_left(&mut part.changes, 0)?;
        let stamp = self.new_stamp(part.ino()?, entry.place(source.metadata.nlink)?, source, part.digest);
        part.changes.push_back(xattr_set(stamp.write(&part.node, XattrMode::Either)));
        Ok(())
    }

    /// Moves an entry of the staging directory into place. Only `replaced` may be there.
    pub fn publish(&self, name: &OsStr, entry: &Entry, replaced: Option<&Existing>) -> Result<Pending<()>> {
        let dir = &entry.dir.target;
        replaced.map_or(Ok(()), |replaced| replaced.require_in_place(dir, &entry.name))?;
        let mode = if replaced.is_some() { RenameMode::Replace } else { RenameMode::NoReplace };
        Ok(self.staging.dir.rename(name, dir, &entry.name, mode))
    }
}

/// The outcome of a request that takes a name, which somebody else may have taken first.
pub(crate) fn named<T>(request: Pending<T>) -> Result<T> {
    request.wait().map_err(|cause| match cause {
        Error::Os(Errno::EXIST) => Problem::Conflict,
        cause => Problem::Destination(cause),
    })
}

impl Part {
    pub fn name(&self) -> &OsStr {
        &self.name
    }

    pub fn ino(&self) -> Result<InodeId> {
        self.node.ino().map_err(Problem::Destination)
    }

    /// A server that crashes loses some answered writes, and carries out the later ones when it is back. Only a sync
    /// tells of that, so none may be saved by relying on the order of the log.
    pub fn sync(&mut self) -> Result<()> {
        self.wait()?;
        self.changes.push_back(done(self.node.sync()));
        Ok(())
    }

    pub fn wait(&mut self) -> Result<()> {
        wait_until_left(&mut self.changes, 0)
    }

    pub fn read_back(&self) -> ReadBack {
        let contents = Contents::request(&inode::found(self.node.clone(), self.source));
        ReadBack { metadata: self.node.metadata(), contents }
    }

    pub fn verify(&self, read: ReadBack) -> Result<()> {
        attributes::verify(&self.source, &read.metadata.wait().map_err(Problem::Destination)?)?;
        let digest = (read.contents)().and_then(Contents::digest).map_err(Problem::Destination)?;
        if digest == self.digest { Ok(()) } else { Err(Problem::Mismatch("contents")) }
    }
}
