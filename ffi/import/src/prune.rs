//! Removing the copies of what the source no longer has. A stale file can do harm, as a journal does beside a newer database.
//!
//! A name counts as gone only if its directory was listed in full and the source then answers ENOENT for it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::vec;

use zf_client::{Errno, Error, Node};

use crate::directory::Directory;
use crate::error::{Problem, Result};
use crate::inode::{Inode, Listed, Pages};
use crate::plan::Existing;
use crate::stamp::{self, Place};
use crate::{Import, staging};

/// A directory that the source has lost, while it is being emptied.
struct Level {
    dir: Node,
    name: OsString,
    /// Whether it is to be removed too.
    is_ours: bool,
    pages: Pages,
    page: vec::IntoIter<Listed>,
}

impl Level {
    fn next_name(&mut self) -> Result<Option<OsString>> {
        loop {
            if let Some(entry) = self.page.next() {
                return Ok(Some(entry.name));
            }
            let Some(page) = self.pages.next() else { return Ok(None) };
            self.page = page.map_err(Problem::Destination)?.into_iter();
        }
    }
}

impl Import<'_> {
    pub fn prune(&self, dir: &Directory) -> Result<()> {
        for page in Inode::list(&dir.target).map_err(Problem::Destination)? {
            let names = page.map_err(Problem::Destination)?.into_iter().map(|entry| entry.name);
            let names = names.filter(|name| !(dir.is_top() && name == staging::NAME));
            let lookups: Vec<_> = names.map(|name| (dir.source.inode.child(&name), name)).collect();
            for (lookup, name) in lookups {
                if let Err(Error::Os(Errno::NOENT)) = lookup() {
                    self.remove_tree(dir, name)?;
                }
            }
        }
        Ok(())
    }

    /// A loop does it, as a tree has any depth.
    fn remove_tree(&self, top: &Directory, name: OsString) -> Result<()> {
        let (mut levels, mut next) = (Vec::<Level>::new(), Some(name));
        while !self.has_stopped() {
            let (name, outcome) = match next {
                Some(name) => {
                    let outcome = self.remove_entry(top, innermost(top, &levels), &name);
                    (name, outcome.map(|level| levels.extend(level)))
                }
                None => {
                    let Some(Level { name, is_ours, .. }) = levels.pop() else { break };
                    let outcome = if is_ours { self.remove_if_empty(innermost(top, &levels), &name) } else { Ok(()) };
                    (name, outcome)
                }
            };
            match outcome {
                Ok(()) => {}
                Err(Problem::MountPoint) => return Err(Problem::MountPoint),
                Err(problem) => {
                    let below: PathBuf = levels.iter().map(|level| Path::new(&level.name)).collect();
                    self.report(&top.path().join(below).join(name), problem);
                }
            }
            next = levels.last_mut().map_or(Ok(None), Level::next_name)?;
        }
        Ok(())
    }

    /// Returns a directory that is to be emptied first.
    fn remove_entry(&self, top: &Directory, parent: &Node, name: &OsStr) -> Result<Option<Level>> {
        let Some(found) = Existing::request(parent, name)().map_err(Problem::Destination)? else { return Ok(None) };
        let stamp = self.request_stamp(&found)().map_err(Problem::Destination)?;
        if let Some(stamp) = &stamp {
            if !stamp.is_at(Place::new(parent, name)?) {
                return Ok(None);
            } else if !stamp.is_from(&top.source) || self.may_be_unmounted(top)? {
                return Err(Problem::MountPoint);
            }
        }
        if found.metadata.is_dir() {
            // No import has been in one without a stamp. One with the stamp of another source may hold copies of ours too.
            match found.node.xattr(OsStr::new(stamp::XATTR)).wait() {
                Err(Error::Os(Errno::NODATA)) => return Ok(None),
                value => drop(value.map_err(Problem::Destination)?),
            }
            let contents = found.contents()().map_err(Problem::Destination)?;
            let (is_bare, digest) = (contents.xattrs.is_empty(), contents.digest().map_err(Problem::Destination)?);
            let is_ours = stamp.is_some_and(|stamp| stamp.is_made && (is_bare || stamp.digest == digest));
            let pages = Inode::list(&found.node).map_err(Problem::Destination)?;
            return Ok(Some(Level { dir: found.node, name: name.into(), is_ours, pages, page: Default::default() }));
        }
        let Some(stamp) = stamp else { return Ok(None) };
        if !stamp.has_attributes(&found.metadata) || stamp.digest != found.digest()? {
            return Err(Problem::Edited);
        }
        found.require_in_place(parent, name)?;
        parent.unlink(name).wait().map_err(Problem::Destination)?;
        self.progress.removed.add(1);
        Ok(None)
    }

    fn remove_if_empty(&self, parent: &Node, name: &OsStr) -> Result<()> {
        match parent.rmdir(name).wait() {
            Err(Error::Os(Errno::NOTEMPTY)) => Ok(()),
            removed => removed.map(|()| self.progress.removed.add(1)).map_err(Problem::Destination),
        }
    }

    /// Whether the source is empty, and not known to be the directory that was copied.
    fn may_be_unmounted(&self, dir: &Directory) -> Result<bool> {
        if dir.has_entries() || dir.is_top() {
            return Ok(!dir.has_entries());
        }
        let stamp = self.request_stamp(&dir.copy()?)().map_err(Problem::Destination)?;
        Ok(!stamp.is_some_and(|stamp| stamp.is_of(&dir.source.metadata)))
    }
}

fn innermost<'a>(top: &'a Directory, levels: &'a [Level]) -> &'a Node {
    levels.last().map_or(&top.target, |level| &level.dir)
}
