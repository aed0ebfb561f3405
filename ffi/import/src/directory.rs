//! A directory's copy. It is made before its entries, and gets its attributes after them, since each entry moves its times.

use std::ffi::{OsStr, OsString};
use std::iter;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use zf_client::{Errno, Error, InodeId, Node, XattrMode};

use crate::batch::{Entry, as_listed};
use crate::contents::{Contents, Digest};
use crate::copy::named;
use crate::error::{Problem, Result};
use crate::inode::{Found, Later};
use crate::plan::Existing;
use crate::progress::Counter;
use crate::stamp::Place;
use crate::{Import, attributes};

/// Whatever is unfinished inside it holds a reference, and gives that up through `Import::release`.
pub(crate) struct Directory {
    pub source: Found,
    pub target: Node,
    /// Whether this run made the target, so that there is nothing to look for in it.
    is_new: bool,
    /// Whether the source has been listed to its end.
    pub is_listed: AtomicBool,
    pub listed_names: Counter,
    /// Its parent, and its name there.
    place: Option<(Arc<Directory>, OsString)>,
}

impl Directory {
    pub fn top(source: Found, target: Node) -> Self {
        Self::new(source, target, false, None)
    }

    fn new(source: Found, target: Node, is_new: bool, place: Option<(Arc<Self>, OsString)>) -> Self {
        Self { source, target, is_new, is_listed: false.into(), listed_names: Counter::default(), place }
    }

    pub fn has_entries(&self) -> bool {
        self.listed_names.get() > 0
    }

    pub fn copy(&self) -> Result<Existing> {
        Ok(Existing {
            node: self.target.clone(),
            metadata: self.target.metadata().wait().map_err(Problem::Destination)?,
        })
    }

    fn stamped_place(&self) -> Result<Option<Place>> {
        self.place.as_ref().map(|(parent, name)| Place::new(&parent.target, name)).transpose()
    }

    pub fn is_top(&self) -> bool {
        self.place.is_none()
    }

    pub fn path(&self) -> PathBuf {
        let places = iter::successors(self.place.as_ref(), |(parent, _)| parent.place.as_ref());
        let names: Vec<&OsStr> = places.map(|(_, name)| name.as_os_str()).chain([OsStr::new(".")]).collect();
        names.into_iter().rev().collect()
    }

    pub fn existing(&self, name: &OsStr) -> Later<Option<Existing>> {
        if self.is_new { Box::new(|| Ok(None)) } else { Existing::request(&self.target, name) }
    }
}

impl Import<'_> {
    pub fn enter(&self, entry: &Entry) -> Result<Directory> {
        let (parent, name) = (&entry.dir, &entry.name);
        let (source, existing) = (parent.source.inode.child(name), parent.existing(name));
        let source = as_listed(source(), true)?;
        let place = Some((parent.clone(), name.clone()));
        match existing().map_err(Problem::Destination)? {
            Some(found) if found.metadata.is_dir() => {
                return self.mark(Directory::new(source, found.node, false, place), found.metadata.ino);
            }
            Some(found) => {
                self.require_ours(&found, &parent.source)?;
                found.require_in_place(&parent.target, name)?;
                parent.target.unlink(name).wait().map_err(Problem::Destination)?;
            }
            None => {}
        }
        // Nobody else may look inside until it has the source's owner and mode.
        let made = named(parent.target.mkdir(name, 0o700))?;
        self.mark(Directory::new(source, self.node(made.ino), true, place), made.ino)
    }

    /// Stamps a directory that has no stamp, so that a later run looks into it even if the source has lost it.
    fn mark(&self, dir: Directory, ino: InodeId) -> Result<Directory> {
        let mut stamp = self.new_stamp(ino, dir.stamped_place()?, &dir.source, Digest::default());
        stamp.is_made = dir.is_new;
        match stamp.write(&dir.target, XattrMode::Create).wait() {
            Ok(()) | Err(Error::Os(Errno::EXIST)) => Ok(dir),
            Err(cause) => Err(Problem::of_xattr(cause)),
        }
    }

    /// Finishes the directory if this was the last reference, and so on upwards. A loop does it, as a tree has any depth.
    pub fn release(&self, dir: Arc<Directory>) {
        let mut next = Some(dir);
        while let Some(dir) = next.and_then(Arc::into_inner) {
            if !self.has_stopped() {
                match self.finish_directory(&dir) {
                    Ok(()) => self.progress.directories.add(1),
                    Err(problem) => self.report(&dir.path(), problem),
                }
            }
            next = dir.place.map(|(parent, _)| parent);
        }
    }

    fn finish_directory(&self, dir: &Directory) -> Result<()> {
        if !dir.is_new && dir.is_listed.load(Relaxed) {
            self.prune(dir)?;
        }
        let wanted = &dir.source.metadata;
        let (contents, afterwards) = (Contents::request(&dir.source), dir.source.inode.metadata());
        let copy = dir.copy()?;
        if dir.is_new || attributes::difference(wanted, &copy.metadata).is_some() {
            let changed = copy.node.change(&attributes::changes(wanted)).wait();
            attributes::verify(wanted, &changed.map_err(Problem::Destination)?)?;
        }
        self.merge_xattrs(dir, contents().map_err(Problem::Source)?, &copy)?;
        attributes::require_steady(wanted, afterwards())
    }

    /// A directory cannot be replaced as a file is. Its extended attributes are added to, and are changed or removed only
    /// while they are all as an import left them.
    fn merge_xattrs(&self, dir: &Directory, mut wanted: Contents, copy: &Existing) -> Result<()> {
        wanted.losses.drain(..).for_each(|loss| self.report(&dir.path(), loss));
        if dir.is_new && wanted.xattrs.is_empty() {
            return Ok(());
        }
        let (found, stamp) = (copy.contents(), self.request_stamp(copy));
        let (found, stamp) = (found().map_err(Problem::Destination)?, stamp().map_err(Problem::Destination)?);
        let (old, new) = (found.xattrs.clone(), wanted.xattrs.clone());
        let old_digest = found.digest().map_err(Problem::Destination)?;
        let are_ours = old.is_empty() || stamp.as_ref().is_some_and(|stamp| stamp.digest == old_digest);
        if old == new {
            return Ok(());
        }

        let mut changes = Vec::new();
        for (name, value) in new.iter().filter(|&(name, value)| old.get(name) != Some(value)) {
            match are_ours || !old.contains_key(name) {
                true => changes.push(copy.node.set_xattr(name, value, XattrMode::Either)),
                false => self.report(&dir.path(), Problem::XattrConflict(name.clone())),
            }
        }
        let digest = wanted.digest().map_err(Problem::Source)?;
        if are_ours {
            changes.extend(old.keys().filter(|&name| !new.contains_key(name)).map(|name| copy.node.remove_xattr(name)));
            let mut renewed = self.new_stamp(copy.metadata.ino, dir.stamped_place()?, &dir.source, digest);
            renewed.is_made = stamp.is_some_and(|stamp| stamp.is_made);
            changes.push(renewed.write(&copy.node, XattrMode::Either));
        }
        changes.into_iter().try_for_each(|change| change.wait()).map_err(Problem::of_xattr)?;
        let differs = are_ours && self.settings.verifies && copy.digest()? != digest;
        if differs { Err(Problem::Mismatch("extended attributes")) } else { Ok(()) }
    }
}
