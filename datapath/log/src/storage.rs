//! Stored segments, as the control plane offers them to the data path.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::aligned::BLOCK_LEN;
use crate::frame::FrameRef;
use crate::log::Batch;
use crate::position::{Position, SegmentNo};

pub trait Storage: Send + Sync {
    /// The segment's file on this machine: the segment itself, or what the disk cache has of it.
    fn path(&self, segment: SegmentNo) -> PathBuf;

    /// Where the segment is kept, for messages.
    fn describe(&self, segment: SegmentNo) -> String;

    /// `None` if the files are the segments themselves, which the data path then writes too.
    fn remote(&self) -> Option<&dyn Remote>;
}

/// Segments in a bucket. No call blocks.
pub trait Remote {
    /// Stores the batch however long that takes, and reports it to the log.
    fn upload(&self, batch: Batch);

    /// Whether the segment's file is thought to hold the frame. Only opening it tells for sure.
    fn is_cached(&self, frame: &FrameRef) -> bool;

    /// Calls `done` on another thread with the bytes that exist, or with `None` if the segment is gone. They count
    /// against a budget until they are dropped.
    fn fetch(&self, start: Position, len: usize, urgency: Urgency, done: Box<dyn FnOnce(Option<Bytes>) + Send>);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// A client waits.
    Now,
    Ahead,
}

/// How far one read of storage goes for the sake of further frames.
#[derive(Clone, Copy, Debug)]
pub struct Reach {
    /// Reading across a gap this long is cheaper than another read.
    gap: u64,
    len: usize,
}

impl Reach {
    pub const DISK: Self = Self { gap: 16 << 10, len: 256 << 10 };
    pub const BUCKET: Self = Self { gap: 128 << 10, len: 4 << 20 };
}

/// One read of storage: whole blocks of one segment, and the frames in them that are wanted.
pub struct Span {
    pub start: Position,
    pub len: usize,
    pub frames: Vec<FrameRef>,
}

impl Span {
    /// The fewest reads within `reach` that cover `frames`.
    pub fn covering(mut frames: Vec<FrameRef>, reach: Reach) -> Vec<Self> {
        frames.sort_unstable_by_key(FrameRef::position);
        frames.dedup();
        let mut spans: Vec<Self> = Vec::new();
        for frame in frames {
            let position = frame.position();
            let extends = |span: &Self| {
                span.start.segment() == position.segment()
                    && position.since(span.start + span.len) <= reach.gap
                    && span.len < reach.len
            };
            if !spans.last().is_some_and(extends) {
                let start = Position(position.0 - position.0 % BLOCK_LEN as u64);
                spans.push(Self { start, len: 0, frames: Vec::new() });
            }
            let span = spans.last_mut().expect("one was just added");
            span.len = ((position + frame.stored_len()).since(span.start) as usize).next_multiple_of(BLOCK_LEN);
            span.frames.push(frame);
        }
        spans
    }

    /// Each frame with its stored bytes. If `blocks` end early it gets none, and so fails to open like any damaged one.
    pub fn split<'a>(&'a self, blocks: &'a Bytes) -> impl Iterator<Item = (FrameRef, Bytes)> + 'a {
        self.frames.iter().map(|&frame| {
            let skip = frame.position().since(self.start) as usize;
            let range = skip..skip + frame.stored_len();
            (frame, if range.end <= blocks.len() { blocks.slice(range) } else { Bytes::new() })
        })
    }
}

/// Keeps segments from being deleted under a read that has looked up its frames and has yet to fetch them.
#[derive(Default)]
pub struct Readers(Mutex<ReadPin>);

/// Covers the frames that were looked up after it was taken.
#[derive(Clone, Default)]
pub struct ReadPin(Arc<()>);

impl Readers {
    pub fn pin(&self) -> ReadPin {
        self.0.lock().clone()
    }

    /// Returns a test of whether all the pins taken since the last call have been dropped.
    pub fn outlast(&self) -> impl Fn() -> bool + Send + use<> {
        let earlier = std::mem::take(&mut *self.0.lock());
        move || Arc::strong_count(&earlier.0) == 1
    }
}
