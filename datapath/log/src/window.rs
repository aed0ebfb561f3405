//! The newest stretch of the log, in memory. Storage is written from these very buffers, and they stay for a while
//! afterwards, so that reading what was just written needs no I/O and cost the write nothing.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};

use crate::aligned::{BLOCK_LEN, aligned_buffer};
use crate::position::Position;

const BUFFER_LEN: usize = 256 << 10;

pub(crate) struct Window {
    /// Whole aligned blocks, in log order.
    pieces: VecDeque<(Position, Bytes)>,
    pieces_len: usize,
    /// The bytes that follow the pieces, from `open_start` on.
    open: BytesMut,
    open_start: Position,
}

impl Window {
    pub fn new(start: Position) -> Self {
        Self { pieces: VecDeque::new(), pieces_len: 0, open: BytesMut::new(), open_start: start }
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
        self.pieces_len += blocks.len();
        self.pieces.push_back((start, blocks));
    }

    pub fn skip_to(&mut self, start: Position) {
        assert!(self.open.is_empty() && start >= self.open_start);
        self.open_start = start;
    }

    /// The pieces from `start` to `end`, which are both boundaries of pieces.
    pub fn pieces(&self, start: Position, end: Position) -> impl Iterator<Item = &Bytes> {
        let first = self.pieces.partition_point(|(at, _)| *at < start);
        self.pieces.range(first..).take_while(move |(at, _)| *at < end).map(|(_, blocks)| blocks)
    }

    /// `len` bytes at `start`, if the window still has them.
    pub fn read(&self, start: Position, len: usize) -> Option<Bytes> {
        if start >= self.open_start {
            return self.open.get(start.since(self.open_start) as usize..)?.get(..len).map(Bytes::copy_from_slice);
        }
        let index = self.pieces.partition_point(|(at, _)| *at <= start).checked_sub(1)?;
        let (at, piece) = &self.pieces[index];
        let skip = start.since(*at) as usize;
        if skip + len <= piece.len() {
            return Some(piece.slice(skip..skip + len));
        }
        let front = piece.get(skip..).filter(|front| !front.is_empty())?;
        Some([front, &self.read(start + front.len(), len - front.len())?].concat().into())
    }

    /// Removes the oldest pieces below `durable` until at most `keep` bytes remain.
    pub fn trim(&mut self, durable: Position, keep: usize) -> Vec<Bytes> {
        let mut dropped = Vec::new();
        while self.pieces_len > keep
            && let Some((_, blocks)) = self.pieces.pop_front_if(|(at, _)| *at < durable)
        {
            self.pieces_len -= blocks.len();
            dropped.push(blocks);
        }
        dropped
    }
}
