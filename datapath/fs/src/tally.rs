//! What has been done since the start. Each thread counts by itself, so counting costs no more than an addition.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::attrs::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    FilesCreated,
    FilesDeleted,
    FilesRenamed,
    DirectoriesCreated,
    DirectoriesDeleted,
    DirectoriesRenamed,
    /// Symbolic or hard. Only the former can be told from files afterwards.
    LinksCreated,
    LinksDeleted,
    LinksRenamed,
    Requests,
    Reads,
    Writes,
    BytesRead,
    BytesWritten,
    /// Frames that a read has found opened in memory, and those that it has not.
    FrameHits,
    FrameMisses,
}

/// Only one thread at a time may add to it.
#[derive(Default)]
#[repr(align(128))]
pub struct Tally([AtomicU64; Count::FrameMisses as usize + 1]);

impl Count {
    pub(crate) fn created(kind: Kind) -> Self {
        Self::by(kind, [Self::FilesCreated, Self::DirectoriesCreated, Self::LinksCreated])
    }

    pub(crate) fn deleted(kind: Kind) -> Self {
        Self::by(kind, [Self::FilesDeleted, Self::DirectoriesDeleted, Self::LinksDeleted])
    }

    pub(crate) fn renamed(kind: Kind) -> Self {
        Self::by(kind, [Self::FilesRenamed, Self::DirectoriesRenamed, Self::LinksRenamed])
    }

    fn by(kind: Kind, [file, directory, link]: [Self; 3]) -> Self {
        match kind {
            Kind::Directory => directory,
            Kind::Symlink => link,
            _ => file,
        }
    }
}

impl Tally {
    #[inline]
    pub fn add(&self, count: Count, more: u64) {
        self.0[count as usize].store(self.get(count).wrapping_add(more), Relaxed);
    }

    #[inline]
    pub(crate) fn get(&self, count: Count) -> u64 {
        self.0[count as usize].load(Relaxed)
    }
}
