//! The gate: the one place that decides when a reply may leave.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::bell::Bell;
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
    is_shut: AtomicBool,
    was_shut: Bell,
}

impl Gate {
    pub fn new(durable: Position, sync_writes: bool) -> Self {
        Self {
            durable: AtomicU64::new(durable.0),
            sync_writes,
            is_shut: AtomicBool::new(false),
            was_shut: Bell::default(),
        }
    }

    #[inline]
    pub fn admits(&self, need: Need) -> bool {
        match need {
            _ if self.is_shut() => false,
            Need::Committed(_) if !self.sync_writes => true,
            Need::Committed(position) | Need::Durable(position) => position <= self.durable(),
        }
    }

    #[inline]
    pub fn durable(&self) -> Position {
        Position(self.durable.load(Ordering::Acquire))
    }

    /// For a writer that has been replaced: no reply leaves any more.
    pub fn shut(&self) {
        self.is_shut.store(true, Ordering::Release);
        self.was_shut.ring();
    }

    #[inline]
    pub fn is_shut(&self) -> bool {
        self.is_shut.load(Ordering::Acquire)
    }

    pub async fn until_shut(&self) {
        self.was_shut.until(|| self.is_shut()).await;
    }

    pub(crate) fn advance_durable(&self, to: Position) {
        let before = self.durable.swap(to.0, Ordering::AcqRel);
        assert!(before <= to.0, "the durable watermark never moves back");
    }
}
