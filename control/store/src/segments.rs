//! The segment files: their names, and making, reading and trimming them. All of it blocks.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use rustix::io::Errno;
use zf_log::{BLOCK_LEN, Epoch, Position, SEGMENT_LEN, SegmentNo};

use crate::directory;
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
    pub fn list(dir: &Path) -> Result<Vec<Self>> {
        let parse = |path: &PathBuf| {
            let (epoch, number) = path.file_name()?.to_str()?.split_once('-')?;
            Some(Self { epoch: Epoch(epoch.parse().ok()?), number: number.parse().ok()? })
        };
        let mut names: Vec<Self> = directory::list(dir)?.iter().filter_map(parse).collect();
        names.sort_unstable();
        Ok(names)
    }
}

pub(crate) struct Segments {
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
        let path = self.path(segment);
        create_with_space(&path, len).cannot("create", &path)?;
        directory::sync(&self.dir)
    }

    /// Gives back the space that a segment which ends at `end` has not used.
    pub fn trim(&self, end: Position) -> Result<()> {
        let path = self.path(end.segment());
        File::options().write(true).open(&path).and_then(|file| file.set_len(end.offset())).cannot("trim", &path)
    }

    /// Removes the files of an epoch that lie wholly past `end`, where its log ended.
    pub fn remove_unused(&self, start: &EpochStart, end: Position) -> Result<()> {
        let in_use = end.0.div_ceil(SEGMENT_LEN) - start.first_segment.0;
        let unused =
            SegmentName::list(&self.dir)?.into_iter().filter(|name| name.epoch == start.epoch && name.number >= in_use);
        for path in unused.map(|name| name.path(&self.dir)) {
            fs::remove_file(&path).cannot("remove", &path)?;
        }
        if end.offset() > 0 { self.trim(end) } else { Ok(()) }
    }

    pub fn free_space(&self) -> Result<u64> {
        statvfs(&self.dir).map(|stats| stats.f_bavail.saturating_mul(stats.f_frsize)).cannot("measure", &self.dir)
    }
}

pub(crate) fn create_with_space(path: &Path, len: u64) -> io::Result<()> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    if len > 0 {
        match fallocate(&file, FallocateFlags::empty(), 0, len) {
            // ZFS cannot set space aside. There only the check of free space stands between a write and a full disk.
            Err(Errno::OPNOTSUPP) => file.set_len(len)?,
            result => result?,
        }
    }
    file.sync_all()
}

/// The whole file, made durable: what recovery builds on must not vanish in a later power loss.
pub(crate) fn read_synced(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path).cannot("open", path)?;
    let mut bytes = Vec::with_capacity(SEGMENT_LEN as usize);
    file.sync_all().and_then(|()| file.take(SEGMENT_LEN).read_to_end(&mut bytes)).cannot("read", path)?;
    Ok(bytes)
}

/// Whether no batch has ever reached the start of the file.
pub(crate) fn is_unwritten(path: &Path) -> Result<bool> {
    let mut first = Vec::new();
    File::open(path).and_then(|file| file.take(BLOCK_LEN as u64).read_to_end(&mut first)).cannot("read", path)?;
    Ok(first.iter().all(|&byte| byte == 0))
}
