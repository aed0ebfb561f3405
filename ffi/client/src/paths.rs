//! Operations on paths, as in `std::fs`. A path starts at the client's root, and so does the target of an absolute link.
//!
//! A walk and the request that uses it travel together, so most operations take one round trip. Servers follow no symbolic
//! links; only a path that turns out to have one is resolved a name at a time.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustix::io::Errno;
use zf_wire::StatFs;

use crate::client::Client;
use crate::error::{Error, Result, require};
use crate::file::{File, OpenOptions};
use crate::metadata::{Changes, DirEntry, Kind, MAX_NAME_LEN, Metadata};
use crate::node::{Access, MOST_NAMES_IN_WALK, Node, RenameMode};
use crate::pending::Pending;

pub(crate) const MAX_PATH_LEN: usize = 4095;
const MOST_LINKS: usize = 40;
const WALK_OVERHEAD: usize = 17;
/// A file up to this size comes with its opening.
const SMALL_FILE_LEN: u32 = 256 << 10;

type Found = Result<(Node, Metadata)>;

fn names(path: &OsStr) -> impl DoubleEndedIterator<Item = &OsStr> {
    path.as_bytes().split(|&byte| byte == b'/').filter(|name| !name.is_empty()).map(OsStr::from_bytes)
}

fn checked_names(path: &Path) -> Result<Vec<&OsStr>> {
    let path = path.as_os_str();
    require(!path.is_empty(), Errno::NOENT)?;
    require(path.len() <= MAX_PATH_LEN, Errno::NAMETOOLONG)?;
    Ok(names(path).collect())
}

/// With a final slash, a path must lead to a directory.
pub(crate) fn wants_dir(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b"/")
}

fn names_to_walk(path: &Path) -> Result<Vec<&OsStr>> {
    let mut names = checked_names(path)?;
    names.extend(wants_dir(path).then_some(OsStr::new(".")));
    Ok(names)
}

impl Client {
    /// The node at `path`. With `follow`, a link at its end is followed like any other.
    pub fn resolve(&self, path: impl AsRef<Path>, follow: bool) -> Result<(Node, Metadata)> {
        let (node, metadata, ()) = self.at(&names_to_walk(path.as_ref())?, follow, |_| ())?;
        Ok((node, metadata))
    }

    /// Resolves `names` and calls `start` on the node. It may first be called on a link, where it must do no harm.
    fn at<T>(&self, names: &[&OsStr], follow: bool, start: impl Fn(&Node) -> T) -> Result<(Node, Metadata, T)> {
        let (found, started) = self.start_at(names, follow, start)?;
        found.map(|(node, metadata)| (node, metadata, started))
    }

    /// If a name is missing or forbidden, what was started fails with the same error, unless it has run before a failover.
    fn start_at<T>(&self, names: &[&OsStr], follow: bool, start: impl Fn(&Node) -> T) -> Result<(Found, T)> {
        let (mut node, mut walks) = (self.root().clone(), Vec::new());
        // The smallest message is just too short for 16 long names.
        let fitting = (node.core().terms.msize as usize - WALK_OVERHEAD) / (2 + MAX_NAME_LEN);
        // ZeroFS does not know ".". All that it adds to a path is that what it follows must be a directory.
        let needs_dir = names.last().is_some_and(|&name| name == ".");
        let steps: Vec<&OsStr> = names.iter().copied().filter(|&name| name != ".").collect();
        for part in steps.chunks(fitting.min(MOST_NAMES_IN_WALK)) {
            let walk;
            (node, walk) = node.walk(part);
            walks.push(walk);
        }
        let last = walks.pop().unwrap_or_else(|| node.metadata());
        let started = start(&node);
        match walks.into_iter().try_for_each(|walk| walk.wait().map(drop)).and_then(|()| last.wait()) {
            Ok(metadata) if metadata.is_dir() || !(needs_dir || (follow && metadata.kind() == Kind::Symlink)) => {
                Ok((Ok((node, metadata)), started))
            }
            Ok(_) | Err(Error::Os(Errno::NOTDIR | Errno::LOOP)) => {
                let (node, metadata) = self.walk_through_links(names, follow)?;
                let started = start(&node);
                Ok((Ok((node, metadata)), started))
            }
            Err(error @ Error::Os(Errno::NOENT | Errno::ACCESS)) => Ok((Err(error), started)),
            Err(error) => Err(error),
        }
    }

    fn walk_through_links(&self, path: &[&OsStr], follow: bool) -> Result<(Node, Metadata)> {
        let mut ahead: Vec<OsString> = path.iter().rev().map(Into::into).collect();
        let (mut at, mut links) = (self.root().clone(), 0);
        while let Some(name) = ahead.pop() {
            if name == "." {
                require(at.metadata().wait()?.is_dir(), Errno::NOTDIR)?;
                continue;
            }
            let (next, walk) = at.walk(&[&name]);
            if walk.wait()?.kind() != Kind::Symlink || (ahead.is_empty() && !follow) {
                at = next;
                continue;
            }
            links += 1;
            require(links <= MOST_LINKS, Errno::LOOP)?;
            let target = next.read_link().wait()?;
            if Path::new(&target).has_root() {
                at = self.root().clone();
            }
            ahead.extend(names_to_walk(target.as_ref())?.into_iter().rev().map(Into::into));
        }
        at.metadata().wait().map(|metadata| (at, metadata))
    }

    /// Calls `start` on the directory and the last name of `path`. If that is no name, the error is `nameless`.
    pub(crate) fn in_parent<T>(&self, path: &Path, nameless: Errno, start: impl Fn(&Node, &OsStr) -> T) -> Result<T> {
        let mut names = checked_names(path)?;
        let name = names.pop().filter(|&name| name != "." && name != "..").ok_or(nameless)?;
        if names.is_empty() {
            return Ok(start(self.root(), name));
        }
        // The walk is made again after a failover, and may then fail although the change has been made.
        Ok(self.start_at(&names, true, |dir| start(dir, name))?.1)
    }

    /// Whether the last name of `path` is a directory itself, and not a link to one.
    fn names_dir(&self, path: &Path) -> Result<bool> {
        Ok(self.at(&checked_names(path)?, false, |_| ())?.1.is_dir())
    }

    /// Like `in_parent`, to make a link, which a final slash does not allow.
    fn make_link(&self, path: &Path, start: impl Fn(&Node, &OsStr) -> Pending<Metadata>) -> Result<()> {
        if wants_dir(path) {
            return self.names_dir(path).and(Err(Errno::EXIST.into()));
        }
        self.in_parent(path, Errno::EXIST, start)?.wait().map(drop)
    }

    /// Opens what `path` leads to.
    pub(crate) fn open_node<T>(
        &self,
        path: &Path,
        open: impl Fn(&Node) -> (Node, Pending<T>),
    ) -> Result<(Node, Metadata, T)> {
        let (_, metadata, (node, opened)) = self.at(&names_to_walk(path)?, true, open)?;
        Ok((node, metadata, opened.wait()?))
    }

    pub fn metadata(&self, path: impl AsRef<Path>) -> Result<Metadata> {
        Ok(self.resolve(path, true)?.1)
    }

    pub fn symlink_metadata(&self, path: impl AsRef<Path>) -> Result<Metadata> {
        Ok(self.resolve(path, false)?.1)
    }

    pub fn change(&self, path: impl AsRef<Path>, changes: &Changes) -> Result<Metadata> {
        self.resolve(path, true)?.0.change(changes).wait()
    }

    /// For reading.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<File> {
        self.open_with(path, OpenOptions::default())
    }

    /// For writing, from empty.
    pub fn create(&self, path: impl AsRef<Path>) -> Result<File> {
        self.open_with(path, OpenOptions { access: Access::Write, create: true, truncate: true, ..Default::default() })
    }

    pub fn open_with(&self, path: impl AsRef<Path>, options: OpenOptions) -> Result<File> {
        File::open(self, path.as_ref(), options)
    }

    /// The first round trip of `read`, for callers with buffers of their own: an open node, and all of a small file.
    pub fn open_and_read(&self, path: impl AsRef<Path>) -> Result<(Node, Metadata, Option<Bytes>)> {
        let (node, metadata, whole) = self.open_node(path.as_ref(), |node| node.open_and_read(SMALL_FILE_LEN))?;
        require(!metadata.is_dir(), Errno::ISDIR).map(|()| (node, metadata, whole))
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        let (node, metadata, whole) = self.open_and_read(path)?;
        if let Some(whole) = whole {
            return Ok(whole.to_vec());
        }
        let mut contents = Vec::new();
        contents.try_reserve_exact(metadata.size as usize).map_err(|_| Errno::NOMEM)?;
        node.read_range(0, metadata.size, |data| contents.extend_from_slice(data))?;
        Ok(contents)
    }

    /// Creates the file or replaces its contents. It does not sync.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
        self.create(path)?.node().write_at(0, contents.as_ref())
    }

    /// The entries but `.` and `..`, in no particular order.
    pub fn read_dir(&self, path: impl AsRef<Path>) -> Result<Vec<DirEntry>> {
        let (dir, metadata, ()) = self.open_node(path.as_ref(), |node| node.open(Access::Read))?;
        require(metadata.is_dir(), Errno::NOTDIR)?;
        dir.entries()
    }

    /// No umask applies to `permissions`, here or anywhere.
    pub fn create_dir(&self, path: impl AsRef<Path>, permissions: u32) -> Result<()> {
        self.in_parent(path.as_ref(), Errno::EXIST, |dir, name| dir.mkdir(name, permissions))?.wait().map(drop)
    }

    pub fn create_dir_all(&self, path: impl AsRef<Path>, permissions: u32) -> Result<()> {
        let ensure = |path: &Path| match self.create_dir(path, permissions) {
            Err(Error::Os(Errno::EXIST | Errno::ACCESS)) if self.metadata(path).is_ok_and(|found| found.is_dir()) => {
                Ok(())
            }
            created => created,
        };
        match ensure(path.as_ref()) {
            Err(Error::Os(Errno::NOENT)) if !path.as_ref().as_os_str().is_empty() => {
                let paths: Vec<&Path> = path.as_ref().ancestors().filter(|path| !path.as_os_str().is_empty()).collect();
                paths.into_iter().rev().try_for_each(ensure)
            }
            ensured => ensured,
        }
    }

    pub fn remove_file(&self, path: impl AsRef<Path>) -> Result<()> {
        require(!wants_dir(path.as_ref()) || self.names_dir(path.as_ref())?, Errno::NOTDIR)?;
        self.in_parent(path.as_ref(), Errno::ISDIR, Node::unlink)?.wait()
    }

    pub fn remove_dir(&self, path: impl AsRef<Path>) -> Result<()> {
        self.in_parent(path.as_ref(), Errno::INVAL, Node::rmdir)?.wait()
    }

    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        self.rename_with(from, to, RenameMode::Replace)
    }

    pub fn rename_with(&self, from: impl AsRef<Path>, to: impl AsRef<Path>, mode: RenameMode) -> Result<()> {
        let needs_dir = wants_dir(from.as_ref()) || wants_dir(to.as_ref());
        require(!needs_dir || self.names_dir(from.as_ref())?, Errno::NOTDIR)?;
        let (old_dir, old_name) =
            self.in_parent(from.as_ref(), Errno::BUSY, |dir, name| (dir.clone(), name.to_owned()))?;
        self.in_parent(to.as_ref(), Errno::BUSY, |dir, name| old_dir.rename(&old_name, dir, name, mode))?.wait()
    }

    pub fn symlink(&self, target: impl AsRef<Path>, link: impl AsRef<Path>) -> Result<()> {
        let target = target.as_ref().as_os_str();
        self.make_link(link.as_ref(), |dir, name| dir.symlink(name, target))
    }

    pub fn hard_link(&self, original: impl AsRef<Path>, link: impl AsRef<Path>) -> Result<()> {
        let (file, _) = self.resolve(original, false)?;
        self.make_link(link.as_ref(), |dir, name| dir.link(name, &file))
    }

    pub fn read_link(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        self.at(&names_to_walk(path.as_ref())?, false, Node::read_link)?.2.wait().map(PathBuf::from)
    }

    pub fn statfs(&self) -> Result<StatFs> {
        self.root().statfs().wait()
    }

    /// Makes all answered changes durable. It reports a loss once; each file that it touched still reports it too.
    pub fn sync(&self) -> Result<()> {
        self.root().sync_all().wait()
    }
}
