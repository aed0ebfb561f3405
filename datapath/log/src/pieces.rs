//! A stretch of the log in memory, as the buffers that it was made or received in.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::position::Position;

/// In log order. There is a gap only where a segment ends.
#[derive(Default)]
pub(crate) struct Pieces {
    pieces: VecDeque<(Position, Bytes)>,
    len: usize,
}

impl Pieces {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn start(&self) -> Option<Position> {
        self.pieces.front().map(|(at, _)| *at)
    }

    pub fn push(&mut self, at: Position, bytes: Bytes) {
        self.len += bytes.len();
        self.pieces.push_back((at, bytes));
    }

    /// Removes the oldest piece if it starts below `end`.
    pub fn pop_below(&mut self, end: Position) -> Option<Bytes> {
        let (_, bytes) = self.pieces.pop_front_if(|(at, _)| *at < end)?;
        self.len -= bytes.len();
        Some(bytes)
    }

    /// All the bytes from `start` on.
    pub fn from(&self, start: Position) -> impl Iterator<Item = (Position, Bytes)> {
        let first = self.pieces.partition_point(|(at, bytes)| *at + bytes.len() <= start);
        self.pieces.range(first..).map(move |(at, bytes)| (start.max(*at), bytes.slice(start.since(*at) as usize..)))
    }

    /// Up to `len` bytes at `start`, as far as they go without a gap. They are copied only if they span pieces.
    pub fn read(&self, start: Position, len: usize) -> Bytes {
        let mut joined = Vec::new();
        for (at, mut bytes) in self.from(start) {
            if at != start + joined.len() || joined.len() == len {
                break;
            }
            bytes.truncate(len - joined.len());
            if bytes.len() == len {
                return bytes;
            }
            joined.extend_from_slice(&bytes);
        }
        joined.into()
    }
}

impl FromIterator<(Position, Bytes)> for Pieces {
    fn from_iter<I: IntoIterator<Item = (Position, Bytes)>>(pieces: I) -> Self {
        let pieces: VecDeque<_> = pieces.into_iter().collect();
        Self { len: pieces.iter().map(|(_, bytes)| bytes.len()).sum(), pieces }
    }
}
