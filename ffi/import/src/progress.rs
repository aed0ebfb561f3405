//! The counts of a run, for another thread to watch.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub struct Progress {
    /// The sizes of all the source's files, once they have been added up.
    pub total_bytes: OnceLock<u64>,
    /// How much of that has been dealt with, in whatever way.
    pub passed_bytes: Counter,
    pub written_bytes: Counter,
    pub directories: Counter,
    /// This and the next two count the entries that are not directories.
    pub copied: Counter,
    /// Only the owner, mode or times had changed.
    pub updated: Counter,
    pub unchanged: Counter,
    /// The copies that were read back and found right.
    pub verified: Counter,
    /// Entries of any kind that the source no longer has.
    pub removed: Counter,
    pub problems: Counter,
}

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(crate) fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }
}
