//! A file that only takes up space. Each start deletes it, so that a volume on a full disk can still open.

use std::fs;
use std::path::PathBuf;

use crate::error::{Context, Result};
use crate::segments::create_with_space;

const FULL_LEN: u64 = 16 << 20;
/// The index waits for space without end and without a word, so a start is refused with less than this.
const LEAST_TO_START: u64 = 256 << 10;

pub(crate) struct Ballast(PathBuf);

impl Ballast {
    /// Gives the space back.
    pub fn release(path: PathBuf) -> Result<Self> {
        // Allocating is the one check that also knows of quotas and of blocks reserved for root.
        let has_room = create_with_space(&path, LEAST_TO_START);
        let removed = fs::remove_file(&path);
        has_room.cannot("find room to start, for", &path)?;
        removed.cannot("remove", &path)?;
        Ok(Self(path))
    }

    /// Takes space for the next start. It takes what it can of a nearly full disk, which is when it is needed.
    pub fn restore(&self, free_space: u64) -> Result<()> {
        let len = self.0.metadata().map_or(0, |metadata| metadata.len());
        let wanted = FULL_LEN.min(len.saturating_add(free_space) / 8 * 7);
        if wanted > len { create_with_space(&self.0, wanted).cannot("create", &self.0) } else { Ok(()) }
    }
}
