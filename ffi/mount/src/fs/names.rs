//! Finding, making, removing and renaming entries. That a name is missing is never cached.

use std::sync::Arc;
use std::time::Instant;

use rustix::fs::OFlags;
use zf_client::{Errno, Error, Metadata, Node, Pending, RenameMode, Result};

use super::Filesystem;
use super::attributes::entry_out;
use super::files::access;
use super::inodes::{Answer, Inode, Moment, Ready};
use crate::abi::{CreateIn, MkdirIn, MknodIn, OpenOut, Rename2In, flag, op};
use crate::message::{Reply, Request};

/// A directory, as the caller of a request.
struct Parent {
    inode: Arc<Inode>,
    node: Node,
}

impl Filesystem {
    fn parent(&self, id: u64, request: &Request<'_>) -> Result<Parent> {
        let inode = self.inodes.get(id)?;
        Ok(Parent { node: inode.node(&self.client, request.who()), inode })
    }

    pub(super) fn lookup(&self, request: &mut Request<'_>, reply: &mut Reply) -> Result<()> {
        let (dir, asked) = (self.parent(request.header.node, request)?, Moment::now());
        let (node, walk) = dir.node.walk(&[request.name()?]);
        let mut metadata = walk.wait()?;
        let inode = self.inodes.remember(metadata.ino);
        // A size that lacks our own writes would make the kernel cut the file, and append in the wrong place.
        if inode.may_differ_from_answer(asked) {
            let current = inode.after_writes(&node, Node::metadata_after);
            metadata = current.inspect_err(|_| self.inodes.forget(inode.id, 1))?;
        }
        inode.state().node = Some(node);
        reply.put(&entry_out(&inode, &metadata, self.cache_time));
        Ok(())
    }

    /// Waits for a change to the entries of `dirs`. The kernel will want their attributes next, so they travel with it.
    fn change_entries<T>(&self, dirs: &[&Parent], removes: bool, change: Pending<T>) -> Result<T> {
        let expires = Instant::now() + self.cache_time;
        let ask =
            |dir: &&Parent| (dir.node.keeps_order() && !self.cache_time.is_zero()).then(|| dir.node.metadata_after());
        let attributes: Vec<_> = dirs.iter().map(ask).collect();
        let changed = change.wait();
        if removes {
            self.inodes.note_removal();
        }
        for (dir, attributes) in dirs.iter().zip(attributes) {
            let answer = attributes.and_then(|attributes| attributes.wait().ok()).map(Answer::Attributes);
            let mut state = dir.inode.note_change();
            state.ready = answer.map(|answer| Box::new(Ready { since: state.changed_at, expires, answer }));
        }
        changed
    }

    fn introduce(&self, metadata: &Metadata, reply: &mut Reply) -> Arc<Inode> {
        let inode = self.inodes.remember(metadata.ino);
        drop(inode.note_change());
        reply.put(&entry_out(&inode, metadata, self.cache_time));
        inode
    }

    pub(super) fn create(&self, request: &mut Request<'_>, reply: &mut Reply) -> Result<()> {
        let (asked, dir) = (request.take::<CreateIn>()?, self.parent(request.header.node, request)?);
        let (node, created) = dir.node.create(request.name()?, access(asked.flags), asked.mode & 0o7777);
        let metadata = match self.change_entries(&[&dir], false, created) {
            // Another client was first. This has the kernel start over, and open that file.
            Err(Error::Os(Errno::EXIST)) if asked.flags & OFlags::EXCL.bits() == 0 => Err(Errno::STALE.into()),
            created => created,
        }?;
        let inode = self.introduce(&metadata, reply);
        inode.state().is_bare_until = Some(Instant::now() + self.cache_time);
        let fh = self.handles.add(inode, node, access(asked.flags));
        reply.put(&OpenOut { fh, flags: flag::OPEN_KEEP_CACHE, _pad: 0 });
        Ok(())
    }

    pub(super) fn make(&self, request: &mut Request<'_>, reply: &mut Reply) -> Result<()> {
        let dir = self.parent(request.header.node, request)?;
        let making = match request.header.opcode {
            op::MKDIR => {
                let mode = request.take::<MkdirIn>()?.mode;
                dir.node.mkdir(request.name()?, mode & 0o7777)
            }
            op::MKNOD => {
                let MknodIn { mode, rdev, .. } = request.take()?;
                dir.node.mknod(request.name()?, mode, rdev.into())
            }
            op::SYMLINK => dir.node.symlink(request.name()?, request.name()?),
            _ => {
                let file = self.inodes.get(request.take()?)?;
                file.drain()?;
                dir.node.link(request.name()?, &file.any_node(&self.client, request.who()))
            }
        };
        self.introduce(&self.change_entries(&[&dir], false, making)?, reply);
        Ok(())
    }

    pub(super) fn remove(&self, request: &mut Request<'_>) -> Result<()> {
        let (dir, name) = (self.parent(request.header.node, request)?, request.name()?);
        let removal = if request.header.opcode == op::RMDIR { dir.node.rmdir(name) } else { dir.node.unlink(name) };
        self.change_entries(&[&dir], true, removal)
    }

    pub(super) fn rename(&self, request: &mut Request<'_>) -> Result<()> {
        let Rename2In { new_dir, flags, .. } = match request.header.opcode {
            op::RENAME2 => request.take()?,
            _ => Rename2In { new_dir: request.take()?, ..Default::default() },
        };
        let modes = [RenameMode::Replace, RenameMode::NoReplace, RenameMode::Exchange];
        let mode = modes.into_iter().find(|&mode| mode as u32 == flags).ok_or(Errno::INVAL)?;
        let (from, to) = (self.parent(request.header.node, request)?, self.parent(new_dir, request)?);
        let renaming = from.node.rename(request.name()?, &to.node, request.name()?, mode);
        let dirs = if new_dir == request.header.node { &[&from][..] } else { &[&from, &to] };
        match self.change_entries(dirs, true, renaming) {
            // That is how Linux says that a filesystem lacks a flag, and programs then do without.
            Err(Error::Os(Errno::OPNOTSUPP)) => Err(Errno::INVAL.into()),
            renamed => renamed,
        }
    }
}
