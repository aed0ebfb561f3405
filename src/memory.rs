//! The one memory budget, and each user's share of it. Fixed shares mean that no user can starve another.

use zf_config::{Config, Storage};

/// Smaller settings work, with everything as tight as it can be.
const LEAST_TOTAL: usize = 1 << 20;
/// With more, an fsync would wait behind more unwritten data, and writers would keep touching fresh memory.
const MOST_FOR_FILE_LOG: usize = 32 << 20;
/// A bucket is fast only with several uploads under way.
const MOST_FOR_OBJECT_LOG: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct Shares {
    /// Opened frames, and those read ahead.
    pub data: usize,
    /// Metadata pages.
    pub pages: usize,
    /// The newest part of the log, written or not.
    pub log: usize,
    /// The part of that which may be unwritten.
    pub unwritten: usize,
    /// Changes and receipts on their way to the index.
    pub backlog: usize,
    /// Requests and replies in flight.
    pub requests: usize,
    /// The index's filters and blocks.
    pub index: usize,
    /// The ledger's filters.
    pub filters: usize,
    /// With a bucket: downloads in flight, chunks of the index's tables, and the disk cache's queue and its list of files.
    pub downloads: usize,
    pub tables: usize,
    pub disk_cache: usize,
}

impl Shares {
    pub fn of(config: &Config) -> Self {
        let total = usize::try_from(config.memory_bytes).unwrap_or(usize::MAX);
        let percent = total.clamp(LEAST_TOTAL, isize::MAX as usize) / 100;
        let common = Self {
            backlog: 15 * percent,
            requests: 8 * percent,
            index: 5 * percent,
            filters: 2 * percent,
            ..Self::default()
        };
        match config.storage {
            Storage::Directory(_) => {
                let log = (12 * percent).min(MOST_FOR_FILE_LOG);
                Self { data: 40 * percent - log, pages: 30 * percent, log, unwritten: log / 2, ..common }
            }
            Storage::Bucket(_) => {
                let log = (12 * percent).min(MOST_FOR_OBJECT_LOG);
                let (downloads, tables, disk_cache) = (7 * percent, 3 * percent, 3 * percent);
                let (data, pages) = (35 * percent - log, 22 * percent);
                Self { data, pages, log, unwritten: log / 4 * 3, downloads, tables, disk_cache, ..common }
            }
        }
    }
}
