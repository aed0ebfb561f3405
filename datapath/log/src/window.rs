//! The newest stretch of the log, in memory. Storage is written from these very buffers, and they stay for a while
//! afterwards, so that reading what was just written needs no I/O and cost the write nothing.

use std::iter;

use bytes::{Bytes, BytesMut};

use crate::aligned::{BLOCK_LEN, aligned_buffer};
use crate::pieces::Pieces;
use crate::position::Position;

const BUFFER_LEN: usize = 256 << 10;
/// Sharing less than this copies it, because storage is slow to take a batch in thousands of pieces.
const LEAST_SHARED_LEN: usize = 16 << 10;

pub(crate) struct Window {
    /// Whole aligned blocks, in log order.
    pieces: Pieces,
    /// The bytes that follow the pieces, from `open_start` on.
    open: BytesMut,
    open_start: Position,
}

impl Window {
    pub fn new(start: Position) -> Self {
        Self { pieces: Pieces::default(), open: BytesMut::new(), open_start: start }
    }

    pub fn start(&self) -> Position {
        self.pieces.start().unwrap_or(self.open_start)
    }

    pub fn head(&self) -> Position {
        self.open_start + self.open.len()
    }

    pub fn copy_in(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let room = self.open.capacity() / BLOCK_LEN * BLOCK_LEN - self.open.len();
            if room == 0 {
                self.freeze();
                self.open = aligned_buffer(BUFFER_LEN);
                continue;
            }
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            self.open.extend_from_slice(now);
            bytes = later;
        }
    }

    /// Adds zeroes up to `offset` in the current segment, which is less than two blocks away.
    pub fn pad_to(&mut self, offset: usize) {
        static ZEROES: [u8; 2 * BLOCK_LEN] = [0; _];
        self.copy_in(&ZEROES[..offset - self.head().offset() as usize]);
    }

    /// Adds whole blocks without copying them. The head must be on a block boundary.
    pub fn link(&mut self, blocks: Bytes) {
        self.freeze();
        self.push(blocks);
    }

    /// Turns the open bytes, which must be whole blocks, into a piece.
    pub fn freeze(&mut self) {
        if !self.open.is_empty() {
            let blocks = self.open.split().freeze();
            self.push(blocks);
        }
    }

    fn push(&mut self, blocks: Bytes) {
        assert!(blocks.len().is_multiple_of(BLOCK_LEN), "a piece is whole blocks");
        let start = self.open_start;
        self.open_start = start + blocks.len();
        self.pieces.push(start, blocks);
    }

    pub fn skip_to(&mut self, start: Position) {
        assert!(self.open.is_empty() && start >= self.open_start);
        self.open_start = start;
    }

    /// The pieces from `start` to `end`, which are both boundaries of pieces.
    pub fn pieces(&self, start: Position, end: Position) -> impl Iterator<Item = Bytes> {
        self.pieces.from(start).take_while(move |(at, _)| *at < end).map(|(_, blocks)| blocks)
    }

    /// All the bytes from `start` on.
    pub fn share(&mut self, start: Position) -> impl Iterator<Item = (Position, Bytes)> {
        if self.head().since(start.max(self.open_start)) >= LEAST_SHARED_LEN as u64 {
            let blocks = self.open.split_to(self.open.len() / BLOCK_LEN * BLOCK_LEN).freeze();
            self.push(blocks);
        }
        let open = self.open.get(start.since(self.open_start) as usize..).filter(|open| !open.is_empty());
        self.pieces.from(start).chain(open.map(|open| (start.max(self.open_start), Bytes::copy_from_slice(open))))
    }

    /// `len` bytes at `start`, if the window still has them.
    pub fn read(&self, start: Position, len: usize) -> Option<Bytes> {
        let front = self.pieces.read(start, len);
        if front.len() == len {
            return Some(front);
        }
        let skip = (start + front.len()).0.checked_sub(self.open_start.0)? as usize;
        Some([&front, self.open.get(skip..)?.get(..len - front.len())?].concat().into())
    }

    /// Removes the oldest pieces below `durable` until at most `keep` bytes remain.
    pub fn trim(&mut self, durable: Position, keep: usize) -> Vec<Bytes> {
        iter::from_fn(|| if self.pieces.len() > keep { self.pieces.pop_below(durable) } else { None }).collect()
    }
}
