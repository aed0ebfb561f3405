//! A file that only takes up space. Each start deletes it, so that a volume on a full disk can still open.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::disk::Disk;
use crate::error::{Context, Result};

const FULL_LEN: u64 = 16 << 20;
/// The index waits for space without end and without a word, so a start is refused with less than this.
const LEAST_TO_START: u64 = 256 << 10;

pub(crate) struct Ballast {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    len: AtomicU64,
}

impl Ballast {
    /// Gives the space back.
    pub fn release(disk: Arc<dyn Disk>, path: PathBuf) -> Result<Self> {
        // Allocating is the one check that also knows of quotas and of blocks reserved for root.
        let has_room = disk.allocate(&path, LEAST_TO_START);
        let removed = disk.remove(&path);
        has_room.cannot("find room to start, for", &path)?;
        removed.cannot("remove", &path)?;
        Ok(Self { disk, path, len: AtomicU64::new(0) })
    }

    /// Takes space for the next start. It takes what it can of a nearly full disk, which is when it is needed.
    pub fn restore(&self, free_space: u64) -> Result<()> {
        let len = self.len.load(Relaxed);
        let wanted = FULL_LEN.min(len.saturating_add(free_space) / 8 * 7);
        if wanted > len {
            self.disk.allocate(&self.path, wanted).cannot("create", &self.path)?;
            self.len.store(wanted, Relaxed);
        }
        Ok(())
    }
}
