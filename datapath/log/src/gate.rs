//! The gate: the one place that decides when a reply may leave.
//!
//! It asks two things. Is what the reply depends on safe enough? That is asked of each reply. Does this node still have
//! the authority to answer? That is asked just before each send.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use crate::bell::Bell;
use crate::position::Position;

/// The deadline of a node that has no peer to lose its authority to.
const FOR_EVER: u64 = u64::MAX;

/// What must be true of the log before a client may see a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// The reply reveals the records up to here, so they must be committed.
    Committed(Position),
    /// The reply promises that the records up to here survive a power loss.
    Durable(Position),
}

/// A leader's right to answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Authority {
    /// Up to this reading of CLOCK_BOOTTIME. After that, replies are held.
    Until(Duration),
    /// Clients are sent away, so that they look for another node.
    Suspended,
}

/// Holds the watermarks. A record is committed once it is in the log and the standby, if one is awaited, has accepted
/// it. It is also committed once it is durable, and with `sync_writes` only then.
pub struct Gate {
    durable: AtomicU64,
    accepted: AtomicU64,
    awaits_standby: AtomicBool,
    sync_writes: bool,
    /// In nanoseconds. 0 while suspended.
    deadline: AtomicU64,
    is_shut: AtomicBool,
    was_shut: Bell,
}

impl Gate {
    pub fn new(durable: Position, sync_writes: bool) -> Self {
        Self {
            durable: AtomicU64::new(durable.0),
            accepted: AtomicU64::new(0),
            awaits_standby: AtomicBool::new(false),
            sync_writes,
            deadline: AtomicU64::new(FOR_EVER),
            is_shut: AtomicBool::new(false),
            was_shut: Bell::default(),
        }
    }

    #[inline]
    pub fn admits(&self, need: Need) -> bool {
        match need {
            _ if self.is_shut() => false,
            Need::Committed(position) if !self.sync_writes => self.is_replicated(position),
            Need::Committed(position) | Need::Durable(position) => position <= self.durable(),
        }
    }

    /// Whether the records up to `position` have every copy that is awaited.
    #[inline]
    pub fn is_replicated(&self, position: Position) -> bool {
        !self.awaits_standby() || position <= self.accepted().max(self.durable())
    }

    pub(crate) fn needs_durable(&self, need: Need) -> Option<Position> {
        match need {
            Need::Committed(position) => self.sync_writes.then_some(position),
            Need::Durable(position) => Some(position),
        }
    }

    /// `boot_time` is read only in a pair.
    #[inline]
    pub fn has_authority(&self, boot_time: impl FnOnce() -> Duration) -> bool {
        let deadline = self.deadline.load(Ordering::Acquire);
        !self.is_shut() && (deadline == FOR_EVER || boot_time().as_nanos() < deadline.into())
    }

    /// Whether connections are to be closed.
    #[inline]
    pub fn turns_away(&self) -> bool {
        self.is_shut() || self.deadline.load(Ordering::Acquire) == 0
    }

    #[inline]
    pub fn durable(&self) -> Position {
        Position(self.durable.load(Ordering::Acquire))
    }

    #[inline]
    pub fn accepted(&self) -> Position {
        Position(self.accepted.load(Ordering::Acquire))
    }

    #[inline]
    pub fn awaits_standby(&self) -> bool {
        self.awaits_standby.load(Ordering::Acquire)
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

    /// It moves back when another standby takes the place of the last.
    pub(crate) fn set_accepted(&self, to: Position) {
        self.accepted.store(to.0, Ordering::Release);
    }

    pub(crate) fn set_awaits_standby(&self, awaits: bool) {
        self.awaits_standby.store(awaits, Ordering::Release);
    }

    /// Returns whether that is a change.
    pub(crate) fn set_authority(&self, authority: Authority) -> bool {
        let deadline = match authority {
            Authority::Until(time) => (time.as_nanos() as u64).clamp(1, FOR_EVER - 1),
            Authority::Suspended => 0,
        };
        self.deadline.swap(deadline, Ordering::AcqRel) != deadline
    }
}
