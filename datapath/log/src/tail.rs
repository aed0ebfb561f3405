//! The log's tail: lays records out in batches and segments, and decides when a batch is to be written.
//!
//! No timer does that. A batch is closed because somebody waits for it or because it is long enough, and the next one
//! forms from whatever arrives meanwhile.

use std::collections::VecDeque;
use std::sync::LazyLock;

use bytes::Bytes;

use crate::aligned::{BLOCK_LEN, aligned_blocks};
use crate::excerpt::Opened;
use crate::keys::{Lane, TAG_LEN};
use crate::layout::{FORMAT_VERSION, RecordHeader, SEGMENT_MAGIC, Trailer};
use crate::log::{Batch, Placed};
use crate::position::{Position, SEGMENT_LEN, SegmentNo};
use crate::seal::Record;
use crate::window::Window;

/// A batch this long is written to a file without anybody asking.
const EAGER_BATCH_LEN: u64 = 1 << 20;
/// A batch this long is closed even while the disk is busy, which bounds what an fsync waits behind.
const FULL_BATCH_LEN: u64 = 4 << 20;
/// Batches up to this length are worth zeroing ahead for.
const SMALL_BATCH_LEN: u64 = 64 << 10;
pub(crate) const MOST_ZEROES: usize = 2 << 20;

const LEAST_FULL_OBJECT_LEN: u64 = 256 << 10;
const MOST_FULL_OBJECT_LEN: u64 = 8 << 20;
/// One upload is far slower than the network, so the unwritten log is cut into this many.
const FULL_OBJECTS: u64 = 6;
/// With this many uploads under way that were closed early, further fsyncs wait and share the next.
const EARLY_OBJECTS: usize = 4;

/// How segments are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentKind {
    /// Batches are appended to it, one at a time.
    File,
    /// It is one batch, written whole. Several are on their way at once, and they may land in any order.
    Object,
}

pub(crate) struct Tail {
    kind: SegmentKind,
    full_len: u64,
    pub window: Window,
    lane: Lane,
    /// Where the open batch starts, and the tags of its records.
    pub batch_start: Position,
    tags: Vec<u8>,
    /// The batches beyond `durable`. The first `taken` have been handed out.
    closed: VecDeque<Closed>,
    taken: usize,
    closed_len: u64,
    durable: Position,
    /// Somebody waits for the log to be durable up to here.
    pub wanted: Position,
    /// The ends of files that are complete and durable.
    pub finished: Vec<Position>,
    zeroed: Position,
    small_batches: usize,
}

#[derive(Clone, Copy)]
struct Closed {
    start: Position,
    end: Position,
    ends_segment: bool,
    is_stored: bool,
}

impl Closed {
    fn len(&self) -> u64 {
        self.end.since(self.start)
    }
}

impl Tail {
    pub fn new(kind: SegmentKind, first: SegmentNo, lane: Lane, unwritten_limit: u64) -> Self {
        let start = first.start();
        let full_len = match kind {
            SegmentKind::File => FULL_BATCH_LEN,
            SegmentKind::Object => (unwritten_limit / FULL_OBJECTS).clamp(LEAST_FULL_OBJECT_LEN, MOST_FULL_OBJECT_LEN),
        };
        let mut tail = Self {
            kind,
            full_len,
            window: Window::new(start),
            lane,
            batch_start: start,
            tags: Vec::new(),
            closed: VecDeque::new(),
            taken: 0,
            closed_len: 0,
            durable: start,
            wanted: start,
            finished: Vec::new(),
            zeroed: start,
            small_batches: 0,
        };
        tail.begin_segment(first);
        tail
    }

    fn open_len(&self) -> u64 {
        self.window.head().since(self.batch_start)
    }

    /// The bytes of records and batches that are not durable.
    pub fn unwritten_len(&self) -> u64 {
        self.closed_len + if self.tags.is_empty() { 0 } else { self.open_len() }
    }

    /// Makes sure that something is on its way to storage, for a writer that has to wait for it.
    pub fn hurry(&mut self) {
        if self.closed.is_empty() {
            self.wanted = self.window.head();
        }
    }

    pub fn is_due(&self) -> bool {
        let (has_closed, is_wanted) = (self.taken < self.closed.len(), self.wanted > self.batch_start);
        match self.kind {
            SegmentKind::File => self.taken == 0 && (has_closed || is_wanted || self.open_len() >= EAGER_BATCH_LEN),
            SegmentKind::Object => {
                let early = || self.closed.iter().filter(|batch| batch.len() < self.full_len);
                has_closed || (is_wanted && early().nth(EARLY_OBJECTS - 1).is_none())
            }
        }
    }

    fn begin_segment(&mut self, segment: SegmentNo) {
        self.batch_start = segment.start();
        self.window.skip_to(segment.start());
        self.window.copy_in(SEGMENT_MAGIC);
        self.window.copy_in(&FORMAT_VERSION.to_le_bytes());
    }

    pub fn put(&mut self, record: &Record<'_>) -> Placed {
        let payload = self.put_head(record.head, !record.payload.runs.is_empty());
        self.window.copy_in(&record.payload.inline);
        record.payload.runs.iter().for_each(|run| self.window.link(run.clone()));
        let placed = Placed { payload, end: self.window.head() };
        if self.open_len() >= self.full_len {
            self.end_batch();
        }
        placed
    }

    /// Cuts segments where the record's first writer did.
    pub fn put_inherited(&mut self, Opened { header, metadata, placed }: Opened, payload: &[u8]) {
        if placed.payload.segment() != self.batch_start.segment() {
            self.end_batch();
        }
        let mut head = [&[0; RecordHeader::LEN], &metadata[..]].concat();
        RecordHeader::seal(&mut self.lane, &mut head, header.aligned, payload.len());
        assert_eq!(self.put_head(&head, header.aligned), placed.payload, "an inherited record keeps its position");
        self.window.copy_in(payload);
    }

    /// Returns where the payload goes.
    #[inline]
    fn put_head(&mut self, head: &[u8], is_aligned: bool) -> Position {
        self.window.copy_in(head);
        self.tags.extend_from_slice(&head[head.len() - TAG_LEN..]);
        if is_aligned {
            self.window.pad_to((self.window.head().offset() as usize).next_multiple_of(BLOCK_LEN));
        }
        self.window.head()
    }

    /// Closes the open batch, if it has records.
    pub fn end_batch(&mut self) {
        if !self.tags.is_empty() {
            self.close(self.kind == SegmentKind::Object);
        }
    }

    pub fn end_segment(&mut self) {
        self.close(true);
    }

    fn close(&mut self, ends_segment: bool) {
        let start = self.batch_start;
        // A file's batch is written only once all before it are durable.
        let synced = if self.kind == SegmentKind::File { start } else { self.durable };
        self.window.pad_to(Trailer::offset_after(self.window.head().offset() as usize));
        let trailer = Trailer::seal(&mut self.lane, synced, self.window.head(), ends_segment, &self.tags);
        self.window.copy_in(&trailer);
        self.window.freeze();
        self.tags.clear();
        self.batch_start = self.window.head();
        self.closed_len += self.batch_start.since(start);
        self.closed.push_back(Closed { start, end: self.batch_start, ends_segment, is_stored: false });
        if ends_segment {
            self.begin_segment(start.segment().next());
        }
    }

    /// The batch that is due.
    pub fn take(&mut self) -> Batch {
        if self.taken == self.closed.len() {
            self.end_batch();
        }
        let batch = self.closed[self.taken];
        self.taken += 1;
        let mut blocks: Vec<Bytes> = self.window.pieces(batch.start, batch.end).collect();
        blocks.extend(self.zeroes_after(batch));
        Batch { start: batch.start, blocks }
    }

    /// Notes that the batch at `start` is in storage, and returns the end of the batches that are, without a gap.
    pub fn stored(&mut self, start: Position) -> Position {
        let batch = self.closed.iter_mut().take(self.taken).find(|batch| batch.start == start);
        batch.expect("the batch was being written").is_stored = true;
        while let Some(batch) = self.closed.pop_front_if(|batch| batch.is_stored) {
            self.taken -= 1;
            self.closed_len -= batch.len();
            self.durable = if batch.ends_segment { batch.start.segment().next().start() } else { batch.end };
            if batch.ends_segment && self.kind == SegmentKind::File {
                self.finished.push(batch.end);
            }
        }
        self.durable
    }

    /// A durable write over blocks that were written before changes none of the host filesystem's metadata, and takes
    /// about half the time. So while batches are small, one of them now and then carries zeroes for its successors.
    fn zeroes_after(&mut self, batch: Closed) -> Option<Bytes> {
        static ZEROES: LazyLock<Bytes> =
            LazyLock::new(|| aligned_blocks(MOST_ZEROES, |out| out.resize(out.len() + MOST_ZEROES, 0)));

        self.small_batches = if batch.len() <= SMALL_BATCH_LEN { self.small_batches + 1 } else { 0 };
        if self.small_batches < 2 || batch.ends_segment || batch.end <= self.zeroed {
            return None;
        }
        let room = (SEGMENT_LEN - batch.end.offset()) as usize;
        let zeroes = ZEROES.slice(..(4 * self.small_batches * batch.len() as usize).min(MOST_ZEROES).min(room));
        self.zeroed = batch.end + zeroes.len();
        Some(zeroes)
    }
}
