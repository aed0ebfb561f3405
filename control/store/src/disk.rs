//! The seam between a volume and the disk that holds or caches it, and the host's own filesystem behind that seam.
//!
//! The calls block. Nothing is durable until it is synced, so a simulated disk can check that we sync what we must.

use std::any::Any;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek, statvfs};
use rustix::io::Errno;

use crate::error::{Context, Result};

/// Keeps other writers out until it is dropped, or its process ends.
pub type DiskLock = Box<dyn Any + Send + Sync>;

/// The parts of a file that are not holes, as far as its filesystem can tell.
pub struct Written {
    pub parts: Vec<Range<u64>>,
    pub modified: SystemTime,
}

pub trait Disk: Send + Sync {
    /// `None` if somebody else has the directory.
    fn lock(&self, dir: &Path) -> io::Result<Option<DiskLock>>;
    fn exists(&self, path: &Path) -> bool;
    fn list(&self, dir: &Path) -> io::Result<Vec<PathBuf>>;
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    /// Up to `limit` bytes from `offset` on.
    fn read(&self, path: &Path, offset: u64, limit: usize) -> io::Result<Vec<u8>>;
    fn write(&self, path: &Path, contents: &[u8]) -> io::Result<()>;
    /// Creates the file if need be. What has not been written is a hole.
    fn write_at(&self, path: &Path, offset: u64, parts: &[Bytes]) -> io::Result<()>;
    fn written(&self, path: &Path) -> io::Result<Written>;
    /// Creates the file if need be, and sets aside space for its first `len` bytes.
    fn allocate(&self, path: &Path, len: u64) -> io::Result<()>;
    fn truncate(&self, path: &Path, len: u64) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Makes a file's contents, or a directory's entries, durable.
    fn sync(&self, path: &Path) -> io::Result<()>;
    /// Drops a synced file from the page cache, where it would slow direct writes down.
    fn uncache(&self, _path: &Path) -> io::Result<()> {
        Ok(())
    }
    fn free_space(&self, dir: &Path) -> io::Result<u64>;
    /// The directory as a store whose puts are atomic and durable.
    fn object_store(&self, dir: &Path) -> io::Result<Arc<dyn ObjectStore>>;
}

impl dyn Disk {
    /// Creates a directory and its missing parents, such that a power loss keeps them.
    pub(crate) fn create_dir_durably(&self, dir: &Path) -> Result<()> {
        match dir.parent() {
            Some(parent) if !self.exists(dir) => {
                self.create_dir_durably(parent)?;
                self.create_dir(dir).and_then(|()| self.sync(parent)).cannot("create the directory", dir)
            }
            _ => Ok(()),
        }
    }

    /// After a power loss `path` is as it was, or has all of `contents`.
    pub(crate) fn write_atomically(&self, path: &Path, temporary: &Path, contents: &[u8]) -> Result<()> {
        self.write(temporary, contents).and_then(|()| self.sync(temporary)).cannot("write", temporary)?;
        let dir = path.parent().expect("the file is in the volume's directory");
        self.rename(temporary, path).and_then(|()| self.sync(dir)).cannot("write", path)
    }
}

pub struct HostDisk;

impl Disk for HostDisk {
    fn lock(&self, dir: &Path) -> io::Result<Option<DiskLock>> {
        let file = File::open(dir)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Box::new(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn exists(&self, path: &Path) -> bool {
        path.exists()
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect()
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(dir)
    }

    fn read(&self, path: &Path, offset: u64, limit: usize) -> io::Result<Vec<u8>> {
        let (mut file, mut bytes) = (File::open(path)?, Vec::with_capacity(limit));
        file.seek(io::SeekFrom::Start(offset))?;
        file.take(limit as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn write(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        fs::write(path, contents)
    }

    fn write_at(&self, path: &Path, mut offset: u64, parts: &[Bytes]) -> io::Result<()> {
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        for part in parts {
            file.write_all_at(part, offset)?;
            offset += part.len() as u64;
        }
        Ok(())
    }

    fn written(&self, path: &Path) -> io::Result<Written> {
        let (file, mut parts, mut end) = (File::open(path)?, Vec::new(), 0);
        loop {
            let start = match seek(&file, SeekFrom::Data(end)) {
                Err(Errno::NXIO) => return Ok(Written { parts, modified: file.metadata()?.modified()? }),
                start => start?,
            };
            end = seek(&file, SeekFrom::Hole(start))?;
            parts.push(start..end);
        }
    }

    fn allocate(&self, path: &Path, len: u64) -> io::Result<()> {
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        if len == 0 {
            return Ok(());
        }
        match fallocate(&file, FallocateFlags::empty(), 0, len) {
            // ZFS cannot set space aside. There only the check of free space stands between a write and a full disk.
            Err(Errno::OPNOTSUPP) => file.set_len(len),
            result => Ok(result?),
        }
    }

    fn truncate(&self, path: &Path, len: u64) -> io::Result<()> {
        File::options().write(true).open(path)?.set_len(len)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    fn uncache(&self, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::fadvise(File::open(path)?, 0, None, rustix::fs::Advice::DontNeed)?)
    }

    fn free_space(&self, dir: &Path) -> io::Result<u64> {
        Ok(statvfs(dir).map(|stats| stats.f_bavail.saturating_mul(stats.f_frsize))?)
    }

    fn object_store(&self, dir: &Path) -> io::Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(LocalFileSystem::new_with_prefix(dir)?.with_fsync(true)))
    }
}
