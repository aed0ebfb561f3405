//! How far the index is behind the log. Changed pages are pinned in memory and a restart replays the log, so both are
//! bounded: past one mark a checkpoint is due, and past a higher one writers wait for it.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use zf_log::{Bell, Position};

const LOG_LEN_DUE: u64 = 512 << 20;
/// A checkpoint is due at 1 and writers wait at this multiple.
const WAIT_FACTOR: usize = 2;

pub(crate) struct Backlog {
    /// Memory pinned by changes since the last checkpoint began.
    pinned: AtomicUsize,
    pinned_due: usize,
    /// Where the last checkpoint began.
    cut: AtomicU64,
    due: AtomicBool,
    pub became_due: Bell,
}

impl Backlog {
    /// The changed pages themselves count against the cache. `memory` is for what they have grown by, and for the
    /// checkpoint's copies of them, which take less than half their weight each as rows and as a table file.
    pub fn new(memory: usize, cut: Position) -> Self {
        Self {
            pinned: AtomicUsize::new(0),
            pinned_due: memory / WAIT_FACTOR,
            cut: AtomicU64::new(cut.0),
            due: AtomicBool::new(false),
            became_due: Bell::default(),
        }
    }

    pub fn add(&self, pinned: usize, head: Position) {
        let pinned = self.pinned.fetch_add(pinned, Relaxed) + pinned;
        if (pinned > self.pinned_due || self.log_len(head) > LOG_LEN_DUE) && !self.is_due() {
            self.due.store(true, Relaxed);
            self.became_due.ring();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pinned.load(Relaxed) == 0
    }

    pub fn is_due(&self) -> bool {
        self.due.load(Relaxed)
    }

    pub fn is_full(&self, head: Position) -> bool {
        self.pinned.load(Relaxed) > WAIT_FACTOR * self.pinned_due
            || self.log_len(head) > WAIT_FACTOR as u64 * LOG_LEN_DUE
    }

    /// Called with every lock held that `add` is called under.
    pub fn restart(&self, cut: Position) {
        self.pinned.store(0, Relaxed);
        self.cut.store(cut.0, Relaxed);
        self.due.store(false, Relaxed);
    }

    fn log_len(&self, head: Position) -> u64 {
        head.since(Position(self.cut.load(Relaxed)))
    }
}
