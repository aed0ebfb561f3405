//! Finding and opening inodes, within the subtree that a client attached to.

use bytes::Bytes;

use crate::access::{Access, Credentials};
use crate::attrs::{InodeId, Kind, Link, Stat};
use crate::error::{Errno, Error, Result, require};
use crate::name::Name;
use crate::pages::{Contents, Names};
use crate::txn::Txn;

impl Txn<'_> {
    /// Like `stat`, but waits until the block count is final.
    pub fn getattr(&mut self, ino: InodeId) -> Result<Stat> {
        let stat = self.stat(ino)?;
        // With nothing allocated there is nothing to wait for, and a sweep that fails must not make stat fail.
        if stat.attrs.allocated > 0 && self.await_sweep(&stat) == Err(Error::Stall) {
            return Err(Error::Stall);
        }
        Ok(stat)
    }

    /// One step of a walk from `dir`. Returns the inode, and the entry that led to it.
    pub fn lookup(
        &mut self,
        who: &Credentials,
        root: InodeId,
        dir: &Stat,
        name: &[u8],
    ) -> Result<(Stat, Option<Link>)> {
        require(dir.attrs.is_dir(), Errno::NOTDIR)?;
        who.check(Access::SEARCH, &dir.attrs)?;
        match name {
            b"." => Ok((*dir, dir.attrs.link)),
            b".." => self.parent_within(root, dir).map(|parent| (parent, parent.attrs.link)),
            _ => {
                let found = self.shard(dir.ino)?.get::<Names>(dir.ino, &Name::entry(name)?)?;
                let (cookie, entry) = *found.ok_or(Errno::NOENT)?;
                Ok((self.getattr(entry.ino)?, Some(Link { dir: dir.ino, cookie })))
            }
        }
    }

    /// `..`, which stops at `root`, even from a directory that has been moved out of it.
    pub(super) fn parent_within(&mut self, root: InodeId, dir: &Stat) -> Result<Stat> {
        let parent = dir.attrs.parent();
        let inside = dir.ino != root && self.is_within(parent, root)?;
        self.stat(if inside { parent } else { root })
    }

    /// Whether directory `dir` is `ancestor` or lies below it. The path stays locked, so the answer holds.
    pub(super) fn is_within(&mut self, mut dir: InodeId, ancestor: InodeId) -> Result<bool> {
        while ancestor != InodeId::ROOT && dir != ancestor {
            if dir == InodeId::ROOT {
                return Ok(false);
            }
            dir = self.inode(dir)?.attrs.parent();
        }
        Ok(true)
    }

    /// The directory at `path`, from the root of the filesystem.
    pub fn attach(&mut self, who: &Credentials, path: &[u8]) -> Result<Stat> {
        let mut dir = self.stat(InodeId::ROOT)?;
        for name in path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            dir = self.lookup(who, InodeId::ROOT, &dir, name)?.0;
        }
        require(dir.attrs.is_dir(), Errno::NOTDIR)?;
        Ok(dir)
    }

    /// Finds an inode by its id, if `who` could have walked to it from `root`. That includes an unlinked one that is
    /// still open: a mount asks for it to serve fstat on a temporary file.
    pub fn rebind(&mut self, who: &Credentials, root: InodeId, ino: InodeId, was_open: bool) -> Result<Stat> {
        let stat = self.stat(ino)?;
        let root = self.stat(root)?;
        require(root.attrs.is_dir(), Errno::NOTDIR)?;

        // Only one of a file's links is known, so one with others may lie anywhere.
        let elsewhere = !stat.attrs.is_dir() && (stat.attrs.nlink > 1 || stat.attrs.link.is_none());
        let mut at = if elsewhere { root } else { stat };
        let mut inside = at.ino == root.ino || root.ino == InodeId::ROOT;
        while at.ino != InodeId::ROOT && !(inside && who.is_root()) {
            at = match self.stat(at.attrs.parent()) {
                // The directory of an unlinked inode may have been removed after it, and then its place is unknown.
                Err(Error::Errno(Errno::NOENT)) => return require(inside || was_open, Errno::ACCESS).map(|()| stat),
                parent => parent?,
            };
            who.check(Access::SEARCH, &at.attrs)?;
            inside |= at.ino == root.ino;
        }
        require(inside, Errno::ACCESS)?;
        Ok(stat)
    }

    /// Checks that `who` may open the inode. With `reopening`, an owner may have what a chmod has since taken away.
    pub fn check_open(&mut self, who: &Credentials, ino: InodeId, access: Access, reopening: bool) -> Result<Stat> {
        let stat = self.stat(ino)?;
        require(!stat.attrs.is_dir() || !access.includes(Access::WRITE), Errno::ISDIR)?;
        require(stat.attrs.kind != Kind::Symlink || access == Access::NONE, Errno::LOOP)?;
        if !(reopening && who.owns(&stat.attrs)) {
            who.check(access, &stat.attrs)?;
        }
        Ok(stat)
    }

    /// Counts an open handle if the operation succeeds. The caller must then `release` it one day.
    pub fn hold_open(&mut self, stat: &Stat) {
        self.opens = Some((stat.ino, stat.attrs.nlink == 0));
    }

    pub fn readlink(&mut self, ino: InodeId) -> Result<Bytes> {
        self.stat(ino)?;
        let Contents::Symlink(target) = &self.inode(ino)?.contents else { return Err(Errno::INVAL.into()) };
        Ok(target.clone())
    }

    /// Makes the reply depend on the newest change to an inode, which may be its removal, or else to anything.
    pub fn depend_on(&mut self, ino: Option<InodeId>) -> Result<()> {
        match ino {
            Some(ino) => drop(self.stored_inode(ino)?),
            None => self.cx.depends_on = self.fs.log.head(),
        }
        Ok(())
    }
}
