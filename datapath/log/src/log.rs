//! The log's tail: assigns positions, forms batches, and keeps count of what the disk has.
//!
//! One batch is on its way to the disk at a time, and the next forms from whatever arrives meanwhile. A record is
//! accepted only if disk space is already set aside for it, so a full disk refuses writes and never loses one.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::task::Waker;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::aligned::{BLOCK_LEN, aligned_blocks};
use crate::bell::Bell;
use crate::gate::Gate;
use crate::keys::{KeyRing, Lane, TAG_LEN};
use crate::layout::{FORMAT_VERSION, SEGMENT_MAGIC, Trailer};
use crate::position::{Position, SEGMENT_LEN, SegmentNo};
use crate::seal::Record;
use crate::window::Window;

/// Records end below this offset, which leaves room for their trailer and for the one that ends the segment.
const RECORDS_END: u64 = SEGMENT_LEN - 3 * BLOCK_LEN as u64;
/// The end of the last available segment is kept for removals, so that a full volume can still be tidied.
const REMOVAL_RESERVE: u64 = 1 << 20;
/// A batch this long is written without anybody asking.
const EAGER_BATCH_LEN: u64 = 1 << 20;
/// A batch this long is closed even while the disk is busy, which bounds what an fsync waits behind.
const FULL_BATCH_LEN: u64 = 4 << 20;
/// Batches up to this length are worth zeroing ahead for.
const SMALL_BATCH_LEN: u64 = 64 << 10;
const MOST_ZEROES: usize = 2 << 20;
/// The disk space that [`Log::provisioned_for_removals`] stands for: the records, their trailer and zeroes after it.
pub const REMOVAL_SPACE: u64 = REMOVAL_RESERVE + (BLOCK_LEN + MOST_ZEROES) as u64;

pub struct LogOptions {
    /// Commit records only once they are durable.
    pub sync_writes: bool,
    /// Writers wait while this much is not durable.
    pub unwritten_limit: usize,
    /// How much of the log stays in memory, durable or not.
    pub window_len: usize,
}

pub struct Log {
    tail: Mutex<Tail>,
    gate: Gate,
    options: LogOptions,
    /// The end of the newest record.
    newest: AtomicU64,
    /// Lets cores ask [`Log::next_batch`] on every turn without taking the lock.
    batch_due: AtomicBool,
    disk_full: AtomicBool,
    writer: OnceLock<Waker>,
    /// Rings when a request that had to wait may be able to go on.
    pub progress: Bell,
    /// Rings when a segment has been begun or finished.
    pub segment_turned: Bell,
}

struct Tail {
    window: Window,
    lane: Lane,
    /// Where the open batch starts, and the tags of its records.
    batch_start: Position,
    tags: Vec<u8>,
    closed: VecDeque<Span>,
    writing: bool,
    /// The disk has no room for the batch being written, although room was set aside.
    write_refused: bool,
    /// Somebody waits for the log to be durable up to here.
    wanted: Position,
    /// The segments below this one exist on the disk at full size.
    provisioned: SegmentNo,
    /// Removals may go up to here even before the first segment exists at full size.
    removals_end: Position,
    /// The ends of segments that are complete and durable.
    finished: Vec<Position>,
    zeroed: Position,
    small_batches: usize,
}

#[derive(Clone, Copy)]
struct Span {
    start: Position,
    end: Position,
    ends_segment: bool,
}

/// One durable write: `blocks` go to the segment and offset of `start`.
pub struct Batch {
    pub start: Position,
    pub blocks: Vec<Bytes>,
}

/// What a record does to the volume's contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Grows,
    Shrinks,
}

/// Where a record went.
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub payload: Position,
    pub end: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Try again when `progress` rings.
    Busy,
    DiskFull,
}

impl Log {
    /// A log that continues at `first`. It accepts nothing until [`Log::provisioned`] says that the segment exists.
    pub fn new(first: SegmentNo, keys: &KeyRing, options: LogOptions) -> Self {
        let start = first.start();
        let mut tail = Tail {
            window: Window::new(start),
            lane: keys.lane(),
            batch_start: start,
            tags: Vec::new(),
            closed: VecDeque::new(),
            writing: false,
            write_refused: false,
            wanted: start,
            provisioned: first,
            removals_end: start,
            finished: Vec::new(),
            zeroed: start,
            small_batches: 0,
        };
        tail.begin_segment(first);
        Self {
            tail: Mutex::new(tail),
            gate: Gate::new(start, options.sync_writes),
            options,
            newest: AtomicU64::new(start.0),
            batch_due: AtomicBool::new(false),
            disk_full: AtomicBool::new(false),
            writer: OnceLock::new(),
            progress: Bell::default(),
            segment_turned: Bell::default(),
        }
    }

    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    /// The end of the newest record.
    pub fn head(&self) -> Position {
        Position(self.newest.load(Ordering::Acquire))
    }

    pub fn append(&self, record: &Record<'_>, effect: Effect) -> Result<Placed, Refusal> {
        let most_len = (record.head.len() + BLOCK_LEN + record.payload.stored_len()) as u64;
        assert!(most_len < SEGMENT_LEN / 2, "a record fits a fresh segment");

        let mut tail = self.tail.lock();
        let head = tail.window.head();
        if head.since(self.gate.durable()) > self.options.unwritten_limit as u64 && tail.is_behind() {
            tail.wanted = self.head();
            self.note_due(&tail);
            self.wake_writer();
            return Err(if tail.write_refused { Refusal::DiskFull } else { Refusal::Busy });
        }
        let next = head.segment().next();
        let has_next = next < tail.provisioned;
        let reserve = if has_next || effect == Effect::Shrinks { 0 } else { REMOVAL_RESERVE };
        let has_space = head.segment() < tail.provisioned
            || (effect == Effect::Shrinks && head.0 + most_len <= tail.removals_end.0);
        if !has_space || head.offset() + most_len + reserve > RECORDS_END {
            if !has_next {
                return Err(self.refusal());
            }
            tail.close_batch(true);
            self.segment_turned.ring();
        }

        let placed = tail.put(record);
        self.newest.store(placed.end.0, Ordering::Release);
        if tail.open_len() >= FULL_BATCH_LEN {
            tail.close_batch(false);
        }
        self.note_due(&tail);
        Ok(placed)
    }

    /// What to tell a writer that waits for work which needs disk space.
    pub fn refusal(&self) -> Refusal {
        if self.disk_full.load(Ordering::Relaxed) { Refusal::DiskFull } else { Refusal::Busy }
    }

    /// Stored bytes that are recent enough to be in memory. All others are on the disk.
    pub fn read_recent(&self, start: Position, len: usize) -> Option<Bytes> {
        self.tail.lock().window.read(start, len)
    }

    /// Asks for the records up to `position` to be made durable. The caller must go on to call `next_batch`.
    pub fn want_durable(&self, position: Position) {
        let mut tail = self.tail.lock();
        tail.wanted = tail.wanted.max(position);
        self.note_due(&tail);
    }

    /// Ends the open batch and has it written. Returns the position that follows it, where a replay can start.
    pub fn cut(&self) -> Position {
        let mut tail = self.tail.lock();
        if !tail.tags.is_empty() {
            tail.close_batch(false);
        }
        self.note_due(&tail);
        self.wake_writer();
        tail.batch_start
    }

    /// Names the core that is woken to write batches which no core has asked for.
    pub fn set_writer(&self, waker: Waker) {
        assert!(self.writer.set(waker).is_ok(), "a log has one default writer");
    }

    /// The next batch, if one is due and none is being written. The caller must write it and call `batch_durable`.
    #[inline]
    pub fn next_batch(&self) -> Option<Batch> {
        if self.batch_due.load(Ordering::Acquire) { self.take_batch() } else { None }
    }

    fn take_batch(&self) -> Option<Batch> {
        let mut tail = self.tail.lock();
        if !tail.is_due() {
            return None;
        }
        if tail.closed.is_empty() {
            tail.close_batch(false);
        }
        tail.writing = true;
        self.note_due(&tail);
        let span = tail.closed[0];
        let mut blocks: Vec<Bytes> = tail.window.pieces(span.start, span.end).cloned().collect();
        blocks.extend(tail.zeroes_after(span));
        Some(Batch { start: span.start, blocks })
    }

    /// Reports that the batch has to wait for room. Writers that would wait for it are refused instead.
    pub fn batch_refused(&self) {
        self.tail.lock().write_refused = true;
        self.progress.ring();
    }

    pub fn batch_durable(&self) {
        let mut tail = self.tail.lock();
        tail.write_refused = false;
        assert!(mem::take(&mut tail.writing), "a batch was being written");
        let span = tail.closed.pop_front().expect("the batch being written is the oldest");
        let durable = if span.ends_segment { span.start.segment().next().start() } else { span.end };
        if span.ends_segment {
            tail.finished.push(span.end);
            self.segment_turned.ring();
        }
        self.gate.advance_durable(durable);
        self.note_due(&tail);
        let expired = tail.window.trim(durable, self.options.window_len);
        drop(tail);
        self.progress.ring();
        drop(expired);
    }

    /// Reports that the segments below `end` exist at full size.
    pub fn provisioned(&self, end: SegmentNo) {
        self.tail.lock().provisioned = end;
        self.progress.ring();
    }

    /// Reports that the first segment has [`REMOVAL_SPACE`], so that a volume which starts on a full disk can be tidied.
    pub fn provisioned_for_removals(&self) {
        let mut tail = self.tail.lock();
        tail.removals_end = tail.removals_end.segment().start() + REMOVAL_RESERVE as usize;
    }

    /// Reports whether the disk is too full to provision more. Returns whether that is news.
    pub fn set_disk_full(&self, full: bool) -> bool {
        let changed = self.disk_full.swap(full, Ordering::Relaxed) != full;
        if changed {
            self.progress.ring();
        }
        changed
    }

    /// The ends of the segments that have been finished since the last call.
    pub fn take_finished(&self) -> Vec<Position> {
        mem::take(&mut self.tail.lock().finished)
    }

    fn note_due(&self, tail: &Tail) {
        // Every core polls this flag, so it is written only when it changes.
        if self.batch_due.load(Ordering::Relaxed) != tail.is_due() {
            self.batch_due.store(tail.is_due(), Ordering::Release);
        }
    }

    fn wake_writer(&self) {
        self.writer.get().into_iter().for_each(Waker::wake_by_ref);
    }
}

impl Tail {
    fn open_len(&self) -> u64 {
        self.window.head().since(self.batch_start)
    }

    fn is_behind(&self) -> bool {
        !self.closed.is_empty() || !self.tags.is_empty()
    }

    fn is_due(&self) -> bool {
        let open_due = self.wanted > self.batch_start || self.open_len() >= EAGER_BATCH_LEN;
        !self.writing && (!self.closed.is_empty() || open_due)
    }

    fn begin_segment(&mut self, segment: SegmentNo) {
        self.batch_start = segment.start();
        self.window.skip_to(segment.start());
        self.window.copy_in(SEGMENT_MAGIC);
        self.window.copy_in(&FORMAT_VERSION.to_le_bytes());
    }

    fn put(&mut self, record: &Record<'_>) -> Placed {
        self.window.copy_in(record.head);
        self.tags.extend_from_slice(&record.head[record.head.len() - TAG_LEN..]);
        if !record.payload.runs.is_empty() {
            self.window.pad_to((self.window.head().offset() as usize).next_multiple_of(BLOCK_LEN));
        }
        let payload = self.window.head();
        self.window.copy_in(&record.payload.inline);
        record.payload.runs.iter().for_each(|run| self.window.link(run.clone()));
        Placed { payload, end: self.window.head() }
    }

    fn close_batch(&mut self, ends_segment: bool) {
        let start = self.batch_start;
        self.window.pad_to(Trailer::offset_after(self.window.head().offset() as usize));
        let trailer = Trailer::seal(&mut self.lane, start, self.window.head(), ends_segment, &self.tags);
        self.window.copy_in(&trailer);
        self.window.freeze();
        self.tags.clear();
        self.batch_start = self.window.head();
        self.closed.push_back(Span { start, end: self.batch_start, ends_segment });
        if ends_segment {
            self.begin_segment(start.segment().next());
        }
    }

    /// A durable write over blocks that were written before changes none of the host filesystem's metadata, and takes
    /// about half the time. So while batches are small, one of them now and then carries zeroes for its successors.
    fn zeroes_after(&mut self, span: Span) -> Option<Bytes> {
        static ZEROES: LazyLock<Bytes> =
            LazyLock::new(|| aligned_blocks(MOST_ZEROES, |out| out.resize(out.len() + MOST_ZEROES, 0)));

        let len = span.end.since(span.start);
        self.small_batches = if len <= SMALL_BATCH_LEN { self.small_batches + 1 } else { 0 };
        if self.small_batches < 2 || span.ends_segment || span.end <= self.zeroed {
            return None;
        }
        let room = (SEGMENT_LEN - span.end.offset()) as usize;
        let zeroes = ZEROES.slice(..(4 * self.small_batches * len as usize).min(MOST_ZEROES).min(room));
        self.zeroed = span.end + zeroes.len();
        Some(zeroes)
    }
}
