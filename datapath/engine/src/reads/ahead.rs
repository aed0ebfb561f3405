//! Reading ahead of clients that read a file in order.
//!
//! A stream begins with a miss, so reads that are served from memory pay next to nothing for this. Its window grows with
//! what it has read, up to an equal part of one budget for all streams.

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use zf_fs::{InodeId, Piece};
use zf_log::Urgency;
use zf_wire::Fid;

use super::frames::UNUSED_SHARE;
use crate::worker::Worker;

/// The window, as a multiple of what has been read in order.
const GROWTH: u64 = 4;
const LEAST_WINDOW: u64 = 256 << 10;
/// Enough to cover the latency of each medium at a core's speed.
const MOST_DISK_WINDOW: u64 = 4 << 20;
const MOST_BUCKET_WINDOW: u64 = 64 << 20;
/// The window is topped up by at least this much, or a quarter of it, so that requests are worth their cost.
const STEP: u64 = 4 << 20;
/// A mount sends several reads at once, which may overtake each other by this many.
const DISORDER: u64 = 8;
const MOST_STREAMS: usize = 128;
const IDLE_TICKS: u8 = 4;

/// One open file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Reader {
    pub fid: Fid,
    pub ino: InodeId,
}

pub(crate) struct AheadBudget {
    total: u64,
    most_window: u64,
    /// The streams that have a window.
    sharers: Arc<AtomicUsize>,
}

impl AheadBudget {
    pub fn new(cache_memory: usize, is_bucket: bool) -> Self {
        Self {
            // The cache's shards fill unevenly.
            total: (cache_memory as f64 * UNUSED_SHARE * 0.75) as u64,
            most_window: if is_bucket { MOST_BUCKET_WINDOW } else { MOST_DISK_WINDOW },
            sharers: Arc::default(),
        }
    }

    fn share(&self) -> u64 {
        (self.total / self.sharers.load(Relaxed).max(1) as u64).min(self.most_window)
    }
}

/// Counts a stream among the budget's sharers while it lives.
struct Sharer(Arc<AtomicUsize>);

impl Sharer {
    fn of(budget: &AheadBudget) -> Self {
        budget.sharers.fetch_add(1, Relaxed);
        Self(budget.sharers.clone())
    }
}

impl Drop for Sharer {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// The streams of one connection.
#[derive(Default)]
pub(crate) struct Streams(HashMap<Reader, Stream>);

struct Stream {
    /// What has been read in order.
    run: Range<u64>,
    /// The file has been asked for up to here.
    fetched: u64,
    sharer: Option<Sharer>,
    idle_ticks: u8,
}

impl Streams {
    pub fn tick(&mut self) {
        self.0.retain(|_, stream| {
            stream.idle_ticks += 1;
            stream.idle_ticks < IDLE_TICKS
        });
        self.0.shrink_to(2 * self.0.len());
    }

    /// Follows a read, and returns what to fetch because of it.
    fn follow(&mut self, reader: Reader, read: Range<u64>, missed: bool, budget: &AheadBudget) -> Option<Range<u64>> {
        let has_room = self.0.len() < MOST_STREAMS;
        let is_in_order = |stream: &Stream| stream.run.end.abs_diff(read.start) <= DISORDER * (read.end - read.start);
        let stream = match self.0.entry(reader) {
            Entry::Occupied(entry) if is_in_order(entry.get()) => entry.into_mut(),
            entry if missed && has_room => {
                let stream = Stream { run: read.clone(), fetched: read.end, sharer: None, idle_ticks: 0 };
                // Whoever starts at the beginning probably goes on. Others have to show it.
                (read.start == 0).then_some(entry.insert_entry(stream).into_mut())?
            }
            _ => return None,
        };
        (stream.run.end, stream.idle_ticks) = (stream.run.end.max(read.end), 0);
        stream.sharer.get_or_insert_with(|| Sharer::of(budget));
        let window = (stream.run.end - stream.run.start).saturating_mul(GROWTH).max(LEAST_WINDOW).min(budget.share());
        let wanted = stream.fetched.max(stream.run.end)..stream.run.end + window;
        (wanted.end >= wanted.start + STEP.min(window / 4).max(1)).then_some(wanted)
    }
}

impl Worker {
    /// Call after a read that got all it asked for has been resolved, with the request's progress put away.
    #[inline]
    pub fn read_ahead(&mut self, streams: &mut Streams, reader: Reader, read: Range<u64>, missed: bool) {
        if (missed || !streams.0.is_empty())
            && let Some(wanted) = streams.follow(reader, read, missed, &self.shared.ahead)
        {
            self.fetch_ahead(streams, reader, wanted);
        }
    }

    fn fetch_ahead(&mut self, streams: &mut Streams, reader: Reader, wanted: Range<u64>) {
        let count = (wanted.end - wanted.start) as u32;
        // A stall leaves the pieces found so far, and has the missing pages loaded for the next time.
        let found =
            self.shared.fs.view(&mut self.cx, |txn| txn.read(reader.ino, wanted.start, count, &mut self.pieces));
        self.cx.pins.clear();
        self.cx.take_dependency();

        // A sliver costs the cache its whole frame.
        let (mut fetched, mut cost, mut frames) = (wanted.start, 0, Vec::new());
        for piece in self.pieces.drain(..) {
            fetched += piece.byte_count() as u64;
            if let Piece::Data(frame, _) = piece {
                cost += u32::from(frame.plain_len());
                frames.push((frame, None));
            }
            if cost >= count {
                break;
            }
        }
        let unclaimed = self.shared.frames.claim(frames.into_iter());
        if found.is_ok() && unclaimed.is_empty() {
            // The file has ended, or the rest of it seems to be in memory.
            streams.0.remove(&reader);
        } else if let Some(stream) = streams.0.get_mut(&reader) {
            stream.fetched = fetched;
        }
        self.load(unclaimed, Urgency::Ahead);
    }
}
