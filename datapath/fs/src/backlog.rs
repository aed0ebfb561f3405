//! How far the index is behind the log. Changed pages are pinned in memory and a restart replays the log, so both are
//! bounded: past one mark a checkpoint is due, and past a higher one writers wait for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use zf_log::{Bell, Log, Position, SegmentKind};

const FILE_BYTES_DUE: u64 = 512 << 20;
/// A replay has to download them.
const OBJECT_BYTES_DUE: u64 = 128 << 20;
/// Each fsync may make a segment of its own, which a replay needs a request for.
const SEGMENTS_DUE: u64 = 1024;
/// A checkpoint is due at 1 and writers wait at this multiple.
const WAIT_FACTOR: u64 = 2;

pub(crate) struct Backlog {
    log: Arc<Log>,
    /// Memory pinned by changes since the last checkpoint began.
    pinned: CachePadded<AtomicUsize>,
    pinned_due: u64,
    bytes_due: u64,
    /// The log's segment and length when the last checkpoint began.
    cut_segment: AtomicU64,
    cut_bytes: AtomicU64,
    due: AtomicBool,
    pub became_due: Bell,
}

impl Backlog {
    /// The changed pages themselves count against the cache. `memory` is for what they have grown by, and for the
    /// checkpoint's copies of them, which take less than half their weight each as rows and as a table file.
    pub fn new(memory: usize, log: Arc<Log>) -> Self {
        Self {
            pinned: CachePadded::default(),
            pinned_due: memory as u64 / WAIT_FACTOR,
            bytes_due: if log.kind() == SegmentKind::File { FILE_BYTES_DUE } else { OBJECT_BYTES_DUE },
            cut_segment: AtomicU64::new(log.head().segment().0),
            cut_bytes: AtomicU64::new(0),
            due: AtomicBool::new(false),
            became_due: Bell::default(),
            log,
        }
    }

    pub fn add(&self, pinned: usize) {
        self.pinned.fetch_add(pinned, Relaxed);
        if self.exceeds(1) && !self.is_due() {
            self.make_due();
        }
    }

    pub fn make_due(&self) {
        self.due.store(true, Relaxed);
        self.became_due.ring();
    }

    pub fn is_empty(&self) -> bool {
        self.pinned.load(Relaxed) == 0
    }

    pub fn is_due(&self) -> bool {
        self.due.load(Relaxed)
    }

    pub fn is_full(&self) -> bool {
        self.exceeds(WAIT_FACTOR)
    }

    /// Called with every lock held that `add` is called under.
    pub fn restart(&self, cut: Position) {
        self.pinned.store(0, Relaxed);
        self.cut_segment.store(cut.segment().0, Relaxed);
        self.cut_bytes.store(self.log.appended(), Relaxed);
        self.due.store(false, Relaxed);
    }

    fn exceeds(&self, factor: u64) -> bool {
        self.pinned.load(Relaxed) as u64 > factor * self.pinned_due
            || self.log.appended().saturating_sub(self.cut_bytes.load(Relaxed)) > factor * self.bytes_due
            || self.log.head().segment().0.saturating_sub(self.cut_segment.load(Relaxed)) > factor * SEGMENTS_DUE
    }
}
