//! Replaces an object, one writer at a time.
//!
//! The lock is an `flock` on the file that is being replaced. A process that is frozen while it holds one blocks the
//! next writer, so it covers just a `stat` and a `rename`: the writing, comparing and syncing all happen outside.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use object_store::{PutPayload, Result};
use tempfile::TempPath;

use super::{blocking, ignore_absence, read_with_version, sync_parent};

/// The lock is polled. A thread that waited for it could not be cancelled, and would make its swap much too late.
const LOCK_POLL: Duration = Duration::from_millis(1);

struct Swap {
    path: PathBuf,
    /// The new contents, synced.
    staged: TempPath,
    expected: Option<String>,
}

/// False if there is no object at `path`, or if its version is not the `expected` one.
pub(super) async fn replace(path: &Path, payload: PutPayload, expected: Option<String>) -> Result<bool> {
    let path = path.to_owned();
    let staging = move || {
        let swap = stage(&path, &payload).map(|staged| Some(Arc::new(Swap { path, staged, expected })));
        swap.or_else(ignore_absence)
    };
    let Some(swap) = blocking(staging).await? else { return Ok(false) };
    loop {
        let swap = swap.clone();
        match blocking(move || swap.attempt()).await? {
            Some(is_replaced) => return Ok(is_replaced),
            None => tokio::time::sleep(LOCK_POLL).await,
        }
    }
}

fn stage(path: &Path, payload: &PutPayload) -> io::Result<TempPath> {
    // Listings leave out a name that ends in `#` and digits.
    let staged = path.with_file_name(format!("swap#{}", getrandom::u64().map_err(io::Error::other)?));
    let mut file = File::create_new(&staged)?;
    let staged = TempPath::try_from_path(staged)?;
    payload.iter().try_for_each(|chunk| file.write_all(chunk))?;
    file.sync_all()?;
    Ok(staged)
}

impl Swap {
    /// `None` if another writer was in the way.
    fn attempt(&self) -> io::Result<Option<bool>> {
        let Some(old) = File::open(&self.path).map(Some).or_else(ignore_absence)? else { return Ok(Some(false)) };
        let compared = old.metadata()?;
        if self.expected.is_some() && read_with_version(&old, compared.len(), 0..0)?.1 != self.expected {
            return Ok(Some(false));
        }
        match old.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        // No other file can get this inode number while we hold it open.
        let is_current = fs::metadata(&self.path).map(|now| now.ino() == compared.ino()).or_else(ignore_absence)?;
        if !is_current {
            return Ok(None);
        }
        fs::rename(&self.staged, &self.path)?;
        drop(old);
        sync_parent(&self.path).map(|()| Some(true))
    }
}
