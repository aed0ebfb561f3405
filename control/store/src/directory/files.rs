//! Making, reading and trimming the segments' files. All of it blocks.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zf_log::{Position, Remote, SEGMENT_LEN, SegmentNo, Storage};

use crate::disk::Disk;
use crate::epochs::{Epochs, LOG_DIR};
use crate::error::{Context, Result};

pub(crate) struct Files {
    pub disk: Arc<dyn Disk>,
    /// The volume's directory.
    pub dir: PathBuf,
    pub epochs: Epochs,
}

impl Files {
    pub fn path(&self, segment: SegmentNo) -> PathBuf {
        self.dir.join(self.epochs.name(segment).to_string())
    }

    /// Makes the segment's file exist durably, with `len` bytes set aside.
    pub fn create(&self, segment: SegmentNo, len: u64) -> Result<()> {
        let (disk, path) = (&self.disk, self.path(segment));
        let created = disk.allocate(&path, len).and_then(|()| disk.sync(&path)).and_then(|()| self.sync_dir());
        created.cannot("create", &path)
    }

    /// The whole file, made durable: what recovery builds on must not vanish in a later power loss.
    pub fn read_synced(&self, path: &Path) -> Result<Vec<u8>> {
        self.disk.sync(path).and_then(|()| self.disk.read(path, 0, SEGMENT_LEN as usize)).cannot("read", path)
    }

    /// Gives back the space that a segment which ends at `end` has not used.
    pub fn trim(&self, end: Position) -> Result<()> {
        let path = self.path(end.segment());
        match self.disk.truncate(&path, end.offset()) {
            // It has been collected already.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result.cannot("trim", &path),
        }
    }

    /// Gives back the space of an epoch whose log ended at `end`, and whose files lie below `limit`.
    pub fn trim_epoch(&self, end: Position, limit: SegmentNo) -> Result<()> {
        // Last first, and each durably: the next replay would take a gap for a lost segment.
        for segment in (end.segment().0 + 1..limit.0).rev() {
            self.remove(SegmentNo(segment))?;
        }
        self.trim(end)
    }

    pub fn remove(&self, segment: SegmentNo) -> Result<()> {
        let path = self.path(segment);
        self.disk.remove(&path).and_then(|()| self.sync_dir()).cannot("remove", &path)
    }

    pub fn free_space(&self) -> Result<u64> {
        let dir = self.dir.join(LOG_DIR);
        self.disk.free_space(&dir).cannot("measure", &dir)
    }

    fn sync_dir(&self) -> std::io::Result<()> {
        self.disk.sync(&self.dir.join(LOG_DIR))
    }
}

impl Storage for Files {
    fn path(&self, segment: SegmentNo) -> PathBuf {
        self.path(segment)
    }

    fn describe(&self, segment: SegmentNo) -> String {
        self.path(segment).display().to_string()
    }

    fn remote(&self) -> Option<&dyn Remote> {
        None
    }
}
