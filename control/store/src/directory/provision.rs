//! Keeping files ready ahead of the log, so that a full disk refuses writes before it could lose one.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::time::timeout;
use zf_log::{Log, Remote, SEGMENT_LEN, SegmentNo, Storage};

use super::ballast::Ballast;
use super::files::Files;
use crate::disk::DiskLock;
use crate::error::Result;
use crate::upkeep::{Medium, SECOND};

/// Segments made ahead of the one being written.
const SPARE_SEGMENTS: u64 = 2;

pub(super) struct Directory {
    pub files: Files,
    pub log: Arc<Log>,
    pub ballast: Ballast,
    /// Free space that the log leaves for the index.
    pub headroom: u64,
    pub _lock: DiskLock,
}

impl Directory {
    pub async fn run_provisioning(self: Arc<Self>, mut next: SegmentNo) {
        loop {
            let seen = self.log.segment_turned.rings();
            let directory = self.clone();
            let provisioning = tokio::task::spawn_blocking(move || directory.provision(next));
            next = provisioning.await.expect("provisioning does not panic");
            let _elapsed = timeout(SECOND, self.log.segment_turned.rung_since(seen)).await;
        }
    }

    /// Makes the segments from `next` on that the log will soon need, and returns the first that is still to be made.
    pub fn provision(&self, mut next: SegmentNo) -> SegmentNo {
        let result = self.try_provision(&mut next);
        if self.log.set_disk_full(!matches!(result, Ok(true))) {
            let dir = self.files.dir.display();
            match result {
                Ok(true) => tracing::info!("the disk of {dir} has room again"),
                Ok(false) => {
                    tracing::warn!("the disk of {dir} is nearly full; writes will fail with ENOSPC until it has room")
                }
                Err(error) => tracing::error!(error = &error as &dyn std::error::Error, "writes will fail with ENOSPC"),
            }
        }
        next
    }

    /// Returns whether there was room.
    fn try_provision(&self, next: &mut SegmentNo) -> Result<bool> {
        self.ballast.restore(self.files.free_space()?)?;
        let mut has_room = true;
        while has_room && next.0 <= self.log.head().segment().0 + SPARE_SEGMENTS {
            let free = self.files.free_space()?;
            has_room = free >= SEGMENT_LEN + self.headroom;
            // What repacking has freed may fall just short of a segment, and it cannot go on without a whole reserve.
            let restores_reserve = !self.log.has_whole_reserve() && free >= SEGMENT_LEN + self.headroom / 2;
            if has_room || restores_reserve {
                self.files.create(*next, SEGMENT_LEN)?;
                *next = next.next();
                self.log.provisioned(*next);
            }
        }
        self.log.take_finished().into_iter().try_for_each(|end| self.files.trim(end))?;
        Ok(has_room && self.index_has_room()?)
    }

    fn index_has_room(&self) -> Result<bool> {
        Ok(self.files.free_space()? >= self.headroom / 2)
    }
}

impl Medium for Directory {
    fn takes_writes(&self) -> bool {
        self.index_has_room().unwrap_or(false)
    }

    fn room(&self) -> u64 {
        self.files.free_space().unwrap_or(0).saturating_sub(self.headroom)
    }
}

impl Storage for Directory {
    fn path(&self, segment: SegmentNo) -> PathBuf {
        self.files.path(segment)
    }

    fn describe(&self, segment: SegmentNo) -> String {
        self.files.describe(segment)
    }

    fn remote(&self) -> Option<&dyn Remote> {
        None
    }
}
