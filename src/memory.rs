//! The one memory budget, and each user's share of it. Fixed shares mean that no user can starve another.

/// Smaller settings work, with everything as tight as it can be.
const LEAST_TOTAL: usize = 1 << 20;
/// With more, an fsync would wait behind more unwritten data, and writers would keep touching fresh memory.
const MOST_FOR_LOG: usize = 32 << 20;

pub(crate) struct Shares {
    /// Opened frames.
    pub data: usize,
    /// Metadata pages.
    pub pages: usize,
    /// The newest part of the log, written or not.
    pub log: usize,
    /// Changes and receipts on their way to the index.
    pub backlog: usize,
    /// Requests and replies in flight.
    pub requests: usize,
    /// The index's filters and blocks.
    pub index: usize,
    /// The ledger's filters.
    pub filters: usize,
}

impl Shares {
    pub fn of(total: u64) -> Self {
        let percent = usize::try_from(total).unwrap_or(usize::MAX).clamp(LEAST_TOTAL, isize::MAX as usize) / 100;
        let log = (12 * percent).min(MOST_FOR_LOG);
        Self {
            data: 40 * percent - log,
            pages: 30 * percent,
            log,
            backlog: 15 * percent,
            requests: 8 * percent,
            index: 5 * percent,
            filters: 2 * percent,
        }
    }
}
