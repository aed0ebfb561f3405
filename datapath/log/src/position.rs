//! Where things are in the log.

use std::fmt;
use std::ops::Add;

use serde::{Deserialize, Serialize};

/// The positions that one segment spans. A segment ends on a record boundary, and the rest of its span stays unused,
/// so a position names its segment and offset without a table.
pub const SEGMENT_LEN: u64 = 32 << 20;

/// A byte offset in the log. It is both a sequence number and a data pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position(pub u64);

impl Position {
    pub fn segment(self) -> SegmentNo {
        SegmentNo(self.0 / SEGMENT_LEN)
    }

    /// The offset within the segment.
    pub fn offset(self) -> u64 {
        self.0 % SEGMENT_LEN
    }

    /// The bytes from `earlier` to here, or 0 if it is not earlier.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<usize> for Position {
    type Output = Self;

    fn add(self, len: usize) -> Self {
        Self(self.0 + len as u64)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{}", self.segment().0, self.offset())
    }
}

/// A segment's number in the whole log, across epochs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SegmentNo(pub u64);

impl SegmentNo {
    pub const LAST: Self = Self(u64::MAX / SEGMENT_LEN);

    pub fn start(self) -> Position {
        Position(self.0 * SEGMENT_LEN)
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// One start of a writer. Each is greater than all before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Epoch(pub u32);

impl Epoch {
    /// That of a process which only reads. No writer comes this far, and nothing is stored in it.
    pub const READER: Self = Self((1 << 22) - 2);
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
