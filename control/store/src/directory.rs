//! The volume's directory: who may write to it, and how entries in it become durable.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::error::{Context, Result, StoreError};

/// The directory, locked for as long as this value lives. The kernel drops the lock with the process.
pub(crate) struct Directory {
    pub path: PathBuf,
    _lock: File,
}

impl Directory {
    pub fn lock(path: &Path) -> Result<Self> {
        create_durably(path)?;
        let lock = File::open(path).cannot("open", path)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(StoreError::InUse(path.into())),
            Err(TryLockError::Error(error)) => Err(error).cannot("lock", path),
        }
    }

    /// Whether it holds nothing but `leftover` and what a fresh filesystem has.
    pub fn is_empty_but_for(&self, leftover: &Path) -> Result<bool> {
        Ok(list(&self.path)?.iter().all(|path| path == leftover || path.ends_with("lost+found")))
    }
}

pub(crate) fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()).cannot("list", dir)
}

/// Creates a directory and its missing parents, such that a power loss keeps them.
pub(crate) fn create_durably(dir: &Path) -> Result<()> {
    match dir.parent() {
        Some(parent) if !dir.is_dir() => {
            create_durably(parent)?;
            DirBuilder::new().mode(0o700).create(dir).cannot("create the directory", dir)?;
            sync(parent)
        }
        _ => Ok(()),
    }
}

/// Makes a file's contents, or a directory's entries, durable.
pub(crate) fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).cannot("sync", path)
}

/// After a power loss `path` is as it was, or has all of `contents`.
pub(crate) fn write_atomically(path: &Path, temporary: &Path, contents: &[u8]) -> Result<()> {
    let written = File::create(temporary).and_then(|mut file| file.write_all(contents).and_then(|()| file.sync_all()));
    written.cannot("write", temporary)?;
    fs::rename(temporary, path).cannot("write", path)?;
    sync(path.parent().expect("the file is in the volume's directory"))
}
