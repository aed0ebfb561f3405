//! The segment files: their names, and making, reading and trimming them. All of it blocks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use zf_log::{Epoch, Position, SEGMENT_LEN, SegmentNo};

use crate::disk::Disk;
use crate::error::{Context, Result};
use crate::index::EpochStart;

/// A segment's file is named by its epoch and its number within the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentName {
    pub epoch: Epoch,
    pub number: u64,
}

impl SegmentName {
    pub fn path(self, dir: &Path) -> PathBuf {
        dir.join(format!("{:08}-{:010}", self.epoch.0, self.number))
    }

    /// The segments in `dir`, in order.
    pub fn list(disk: &dyn Disk, dir: &Path) -> Result<Vec<Self>> {
        let parse = |path: &PathBuf| {
            let (epoch, number) = path.file_name()?.to_str()?.split_once('-')?;
            Some(Self { epoch: Epoch(epoch.parse().ok()?), number: number.parse().ok()? })
        };
        let mut names: Vec<Self> = disk.list(dir).cannot("list", dir)?.iter().filter_map(parse).collect();
        names.sort_unstable();
        Ok(names)
    }
}

pub(crate) struct Segments {
    pub disk: Arc<dyn Disk>,
    pub dir: PathBuf,
    /// Oldest first, ending with the running epoch.
    pub epochs: Vec<EpochStart>,
}

impl Segments {
    pub fn path(&self, segment: SegmentNo) -> PathBuf {
        self.path_in(&self.epochs[self.epochs.partition_point(|start| start.first_segment <= segment) - 1], segment)
    }

    pub fn path_in(&self, start: &EpochStart, segment: SegmentNo) -> PathBuf {
        SegmentName { epoch: start.epoch, number: segment.0 - start.first_segment.0 }.path(&self.dir)
    }

    /// Makes the segment's file exist durably, with `len` bytes set aside.
    pub fn create(&self, segment: SegmentNo, len: u64) -> Result<()> {
        let (disk, path) = (&self.disk, self.path(segment));
        let created = disk.allocate(&path, len).and_then(|()| disk.sync(&path)).and_then(|()| disk.sync(&self.dir));
        created.cannot("create", &path)
    }

    /// The whole file, made durable: what recovery builds on must not vanish in a later power loss.
    pub fn read_synced(&self, path: &Path) -> Result<Vec<u8>> {
        self.disk.sync(path).and_then(|()| self.disk.read(path, SEGMENT_LEN as usize)).cannot("read", path)
    }

    /// Gives back the space that a segment which ends at `end` has not used.
    pub fn trim(&self, end: Position) -> Result<()> {
        let path = self.path(end.segment());
        self.disk.truncate(&path, end.offset()).cannot("trim", &path)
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
        self.disk.remove(&path).and_then(|()| self.disk.sync(&self.dir)).cannot("remove", &path)
    }

    pub fn free_space(&self) -> Result<u64> {
        self.disk.free_space(&self.dir).cannot("measure", &self.dir)
    }
}
