//! The gate: the one place that decides when a reply may leave.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::position::Position;

/// What must be true of the log before a client may see a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// The reply reveals the records up to here, so they must be committed.
    Committed(Position),
    /// The reply promises that the records up to here survive a power loss.
    Durable(Position),
}

/// Holds the watermarks. A record is committed once it is in the log, or with `sync_writes` once it is durable.
pub struct Gate {
    durable: AtomicU64,
    sync_writes: bool,
}

impl Gate {
    pub fn new(durable: Position, sync_writes: bool) -> Self {
        Self { durable: AtomicU64::new(durable.0), sync_writes }
    }

    #[inline]
    pub fn admits(&self, need: Need) -> bool {
        match need {
            Need::Committed(_) if !self.sync_writes => true,
            Need::Committed(position) | Need::Durable(position) => position <= self.durable(),
        }
    }

    #[inline]
    pub fn durable(&self) -> Position {
        Position(self.durable.load(Ordering::Acquire))
    }

    pub(crate) fn advance_durable(&self, to: Position) {
        let before = self.durable.swap(to.0, Ordering::AcqRel);
        assert!(before < to.0, "the durable watermark only moves forward");
    }
}
