//! An open file with a position.

use std::io::{self, SeekFrom};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::fs::FlockOperation;
use rustix::io::Errno;

use crate::client::Client;
use crate::error::{Error, Result, require};
use crate::locks::{Lock, LockOwner};
use crate::metadata::{Changes, Metadata};
use crate::node::{Access, Node};
use crate::paths::wants_dir;

/// Each round of opening follows a link, or has lost a race with a removal.
const MOST_ROUNDS: usize = 40;

/// The flags of open(2).
#[derive(Clone, Copy, Debug)]
pub struct OpenOptions {
    pub access: Access,
    pub create: bool,
    /// Create the file, and fail if the name is taken.
    pub create_new: bool,
    pub truncate: bool,
    /// Each write first asks where the end is. Writers that do not take turns can overwrite each other.
    pub append: bool,
    /// Of a file that is created.
    pub permissions: u32,
}

impl Default for OpenOptions {
    fn default() -> Self {
        Self {
            access: Access::Read,
            create: false,
            create_new: false,
            truncate: false,
            append: false,
            permissions: 0o644,
        }
    }
}

/// What the operation of flock(2) asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockOperation {
    /// Unless it `waits`, a conflict gives EWOULDBLOCK.
    Lock {
        exclusive: bool,
        waits: bool,
    },
    Unlock,
}

impl LockOperation {
    /// Takes LOCK_SH, LOCK_EX or LOCK_UN, with or without LOCK_NB.
    pub fn from_raw(raw: i32) -> Option<Self> {
        use FlockOperation::*;
        let known = [
            (LockShared, Self::Lock { exclusive: false, waits: true }),
            (LockExclusive, Self::Lock { exclusive: true, waits: true }),
            (NonBlockingLockShared, Self::Lock { exclusive: false, waits: false }),
            (NonBlockingLockExclusive, Self::Lock { exclusive: true, waits: false }),
            (Unlock, Self::Unlock),
            (NonBlockingUnlock, Self::Unlock),
        ];
        known.into_iter().find_map(|(code, operation)| (code as i32 == raw).then_some(operation))
    }
}

/// It buffers nothing: a write has been acknowledged when it returns. A directory may be opened too, to sync it.
///
/// Its locks are its own, like Linux's open file description locks, and are released when it is dropped.
pub struct File {
    node: Node,
    is_dir: bool,
    position: u64,
    appends: bool,
    owner: LockOwner,
    has_locked: AtomicBool,
}

impl File {
    pub(crate) fn open(client: &Client, path: &Path, options: OpenOptions) -> Result<Self> {
        require(!options.truncate || options.access != Access::Read, Errno::INVAL)?;
        let (node, is_dir) = match options.create || options.create_new {
            true => create_or_open(client, path.into(), options)?,
            false => open_existing(client, path, options)?,
        };
        Ok(Self {
            node,
            is_dir,
            position: 0,
            appends: options.append,
            owner: LockOwner::unique(),
            has_locked: false.into(),
        })
    }

    /// For reading and writing at an offset, holes and extended attributes.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// It asks no server.
    pub fn is_dir(&self) -> bool {
        self.is_dir
    }

    pub fn metadata(&self) -> Result<Metadata> {
        self.node.metadata().wait()
    }

    pub fn set_len(&self, size: u64) -> Result<()> {
        self.node.change(&Changes { size: Some(size), ..Default::default() }).wait().map(drop)
    }

    /// See [`Node::sync`].
    pub fn sync(&self) -> Result<()> {
        self.node.sync().wait()
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Like `io::Read::read`, but short only at the end of the file.
    pub fn read_next(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.node.read_at(self.position, buffer).inspect(|&len| self.position += len as u64)
    }

    /// Like `io::Write::write_all`.
    pub fn write_next(&mut self, data: &[u8]) -> Result<()> {
        if self.appends {
            self.position = self.metadata()?.size;
        }
        self.node.write_at(self.position, data).inspect(|()| self.position += data.len() as u64)
    }

    /// Like `io::Seek::seek`.
    pub fn move_to(&mut self, to: SeekFrom) -> Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(delta) => self.position.checked_add_signed(delta),
            SeekFrom::End(delta) => self.metadata()?.size.checked_add_signed(delta),
        };
        self.position = position.filter(|position| Lock::ALL_BYTES.contains(position)).ok_or(Errno::INVAL)?;
        Ok(self.position)
    }

    /// Returns whether the lock was granted. [`Lock::ALL_BYTES`] and [`Lock::FLOCK`] are ranges too.
    pub fn try_lock(&self, range: RangeInclusive<u64>, exclusive: bool) -> Result<bool> {
        self.node.try_lock(self.owner, &self.wanted(range, exclusive))
    }

    pub fn lock(&self, range: RangeInclusive<u64>, exclusive: bool) -> Result<()> {
        self.node.lock(self.owner, &self.wanted(range, exclusive))
    }

    pub fn unlock(&self, range: RangeInclusive<u64>) -> Result<()> {
        self.node.unlock(self.owner, range)
    }

    /// Like flock(2). A conversion that is not granted at once gives up the old lock, as on Linux, or else two holders
    /// of a shared lock would wait for each other.
    pub fn flock(&self, operation: LockOperation) -> Result<()> {
        let LockOperation::Lock { exclusive, waits } = operation else { return self.unlock(Lock::FLOCK) };
        if self.try_lock(Lock::FLOCK, exclusive)? {
            return Ok(());
        }
        self.unlock(Lock::FLOCK)?;
        if waits { self.lock(Lock::FLOCK, exclusive) } else { Err(Errno::WOULDBLOCK.into()) }
    }

    /// Like fcntl(F_OFD_SETLK), which keeps the old lock until the new one is granted.
    pub fn lock_range(&self, operation: LockOperation, range: RangeInclusive<u64>) -> Result<()> {
        match operation {
            LockOperation::Lock { exclusive, waits: true } => self.lock(range, exclusive),
            LockOperation::Lock { exclusive, .. } => require(self.try_lock(range, exclusive)?, Errno::WOULDBLOCK),
            LockOperation::Unlock => self.unlock(range),
        }
    }

    fn wanted(&self, range: RangeInclusive<u64>, exclusive: bool) -> Lock {
        self.has_locked.store(true, Relaxed);
        Lock { range, exclusive, pid: std::process::id() }
    }
}

/// Also tells whether it is a directory.
fn open_existing(client: &Client, path: &Path, options: OpenOptions) -> Result<(Node, bool)> {
    let (node, metadata, ()) = client.open_node(path, |node| node.open(options.access))?;
    if options.truncate {
        node.change(&Changes { size: Some(0), ..Default::default() }).wait()?;
    }
    Ok((node, metadata.is_dir()))
}

fn create_or_open(client: &Client, mut path: PathBuf, options: OpenOptions) -> Result<(Node, bool)> {
    for _ in 0..MOST_ROUNDS {
        require(!wants_dir(&path), Errno::ISDIR)?;
        let create = |dir: &Node, name: &_| dir.create(name, options.access, options.permissions);
        let (node, created) = client.in_parent(&path, Errno::ISDIR, create)?;
        // ZeroFS checks the right to create before it looks at the name, and any server whether it takes writes.
        let refusal = match created.wait() {
            Err(Error::Os(errno @ (Errno::EXIST | Errno::ACCESS | Errno::ROFS))) if !options.create_new => errno,
            created => return created.map(|_| (node, false)),
        };
        match open_existing(client, &path, options) {
            Err(Error::Os(Errno::NOENT)) if refusal == Errno::EXIST => {}
            Err(Error::Os(Errno::NOENT)) => return Err(refusal.into()),
            opened => return opened,
        }
        if let Ok(target) = client.read_link(&path) {
            path.pop();
            path.push(target);
        }
    }
    Err(Errno::LOOP.into())
}

impl Drop for File {
    fn drop(&mut self) {
        if *self.has_locked.get_mut() {
            // It fails if the locks are gone already.
            let _ = self.unlock(0..=u64::MAX);
        }
    }
}

impl io::Read for File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.read_next(buffer)?)
    }
}

impl io::Write for File {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        Ok(self.write_next(data).map(|()| data.len())?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl io::Seek for File {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        Ok(self.move_to(to)?)
    }
}
