//! How much the filesystem holds, and the quota on that.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::thread;

use serde::{Deserialize, Serialize};

use crate::attrs::Attrs;
use crate::error::{Errno, Result, require};
use crate::filesystem::Filesystem;

/// What the filesystem holds. As a difference, its fields wrap around.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub bytes: u64,
    pub inodes: u64,
}

impl Usage {
    pub(crate) fn add(&mut self, attrs: &Attrs) {
        self.bytes = self.bytes.wrapping_add(attrs.allocated);
        self.inodes = self.inodes.wrapping_add((!attrs.doomed).into());
    }

    pub(crate) fn subtract(&mut self, attrs: &Attrs) {
        self.bytes = self.bytes.wrapping_sub(attrs.allocated);
        self.inodes = self.inodes.wrapping_sub((!attrs.doomed).into());
    }
}

/// A write may change all of these, so they share a cache line.
pub(crate) struct Space {
    pub bytes: AtomicU64,
    pub inodes: AtomicU64,
    pub freed: AtomicU64,
    /// Growth that has passed the quota and may not be in `bytes` yet, so that two cores cannot both take the last room.
    reserved: AtomicU64,
}

impl Space {
    pub fn new(usage: Usage) -> Self {
        Self { bytes: usage.bytes.into(), inodes: usage.inodes.into(), freed: 0.into(), reserved: 0.into() }
    }
}

/// Drop it once the growth has been counted.
pub(crate) struct Reservation<'a> {
    space: &'a Space,
    len: u64,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.space.reserved.fetch_sub(self.len, Release);
    }
}

impl Filesystem {
    /// What clients are told, and what the quota is checked against. Unlinked files count only while they are open.
    pub fn usage(&self) -> Usage {
        let (stored, abandoned) = (self.stored_usage(), self.chores.abandoned());
        Usage {
            bytes: stored.bytes.saturating_sub(abandoned.bytes),
            inodes: stored.inodes.saturating_sub(abandoned.inodes),
        }
    }

    /// The file data that has lost its extents since the start, by being overwritten or removed.
    pub fn freed_bytes(&self) -> u64 {
        self.space.freed.load(Relaxed)
    }

    pub fn quota(&self) -> Option<u64> {
        self.options.quota
    }

    /// Counts unlinked files until they are gone.
    pub fn stored_usage(&self) -> Usage {
        Usage { bytes: self.space.bytes.load(Relaxed), inodes: self.space.inodes.load(Relaxed) }
    }

    pub(crate) fn add_usage(&self, difference: Usage) {
        for (total, difference) in [(&self.space.bytes, difference.bytes), (&self.space.inodes, difference.inodes)] {
            if difference != 0 {
                total.fetch_add(difference, Relaxed);
            }
        }
    }

    /// Checks that the quota has room for `growth`, and keeps that room. A lock would have all writers take turns.
    pub(crate) fn reserve(&self, growth: u64) -> Result<Option<Reservation<'_>>> {
        let Some(quota) = self.options.quota.filter(|_| growth > 0) else { return Ok(None) };
        let fits = |usage: Usage, more: u64| usage.bytes.saturating_add(more) <= quota;
        // The first is an upper bound on the second, and needs no lock.
        let has_room = |more| fits(self.stored_usage(), more) || fits(self.usage(), more);
        loop {
            require(has_room(growth), Errno::NOSPC)?;
            let others = self.space.reserved.fetch_add(growth, AcqRel);
            let reservation = Reservation { space: &self.space, len: growth };
            if has_room(others.saturating_add(growth)) {
                return Ok(Some(reservation));
            }
            // The others wait for nothing, and may fail or have been counted twice.
            drop(reservation);
            thread::yield_now();
        }
    }
}
