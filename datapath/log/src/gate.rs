//! The gate: the one place that decides when a reply may leave.
//!
//! It asks two things. Is what the reply depends on safe enough? That is asked of each reply. Does this node still have
//! the authority to answer? That is asked just before each send.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use crate::bell::Bell;
use crate::checks::{CheckNo, Checks, Leave, Reach};
use crate::position::Position;

/// The deadline of a node that has no peer to lose its authority to.
const FOR_EVER: u64 = u64::MAX;

/// What must be true of the log before a client may see a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// The reply reveals the records up to here, so they must be committed.
    Committed(Position),
    /// The reply promises that the records up to here survive a power loss, in storage or in both journals of a pair.
    Synced(Position),
    /// The records up to here must be in storage.
    Durable(Position),
    /// The reply promises that the records up to `position` have enough copies. If a check that begins later than
    /// `after` cannot show that, the reply must be an error instead.
    Confirmed { position: Position, after: CheckNo },
}

/// What a reply claims of the records that it depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// That they are there. Reads and refusals claim no more.
    Seen,
    /// That they survive a power loss of this node, whatever has become of other copies.
    Stored,
    /// That a mutation has succeeded.
    Done,
    /// That an fsync has.
    Synced,
}

/// When a record is committed, so that replies may reveal it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commit {
    /// Once it is in the log and the standby, if one is awaited, has accepted it; or once it is durable.
    Logged,
    /// Once an fsync of it would be answered.
    Durable,
    /// Once it is durable, and a check of the copies that began afterwards has ended.
    Checked,
}

/// A leader's right to answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Authority {
    /// Up to this reading of CLOCK_BOOTTIME. After that, replies are held.
    Until(Duration),
    /// Clients are sent away, so that they look for another node.
    Suspended,
}

/// Holds the watermarks.
pub struct Gate {
    durable: AtomicU64,
    journaled: AtomicU64,
    accepted: AtomicU64,
    awaits_standby: AtomicBool,
    /// Whether the standby would take over with what it has accepted.
    relies_on_standby: AtomicBool,
    commit: Commit,
    /// Whether checks of the copies decide what may begin.
    is_checked: AtomicBool,
    checks: Checks,
    /// In nanoseconds. 0 while suspended.
    deadline: AtomicU64,
    is_shut: AtomicBool,
    was_shut: Bell,
}

impl Gate {
    pub fn new(durable: Position, commit: Commit) -> Self {
        Self {
            durable: AtomicU64::new(durable.0),
            journaled: AtomicU64::new(0),
            accepted: AtomicU64::new(0),
            awaits_standby: AtomicBool::new(false),
            relies_on_standby: AtomicBool::new(false),
            commit,
            is_checked: AtomicBool::new(commit == Commit::Checked),
            checks: Checks::new(durable),
            deadline: AtomicU64::new(FOR_EVER),
            is_shut: AtomicBool::new(false),
            was_shut: Bell::default(),
        }
    }

    /// What a reply must wait for if it makes `claim` of the records up to `position`.
    #[inline]
    pub fn need(&self, claim: Claim, position: Position) -> Need {
        let confirmed = || Need::Confirmed { position, after: self.checks.last_begun() };
        match claim {
            Claim::Done | Claim::Synced if self.commit == Commit::Checked => confirmed(),
            // A pair's fsync, and with `sync_writes` every reply, waits for the bucket or for two disks anyway.
            Claim::Done if self.commit == Commit::Logged && self.checks().is_some() => confirmed(),
            Claim::Seen | Claim::Done => Need::Committed(position),
            Claim::Stored | Claim::Synced => Need::Synced(position),
        }
    }

    #[inline]
    pub fn admits(&self, need: Need) -> bool {
        match (need, self.commit) {
            _ if self.is_shut() => false,
            (Need::Committed(position), Commit::Logged) => self.is_replicated(position),
            (Need::Committed(position), Commit::Checked) => self.checks.has_checked(position),
            (Need::Committed(position), Commit::Durable) | (Need::Synced(position), _) => {
                position <= self.durable() || position <= self.journaled()
            }
            (Need::Durable(position), _) => position <= self.durable(),
            (Need::Confirmed { position, .. }, _) => {
                self.has_left_this_node(position) || self.checks.has_confirmed(position)
            }
        }
    }

    /// Whether the reply must be replaced by an error. Each one of which that is said is counted.
    #[inline]
    pub fn denies(&self, need: Need) -> bool {
        let Need::Confirmed { position, after } = need else { return false };
        let has_failed = self.checks.has_failed(position, after) && !self.has_left_this_node(position);
        if has_failed {
            self.checks.note_unconfirmed();
        }
        has_failed
    }

    /// Whether a client's mutation or fsync may begin. `boot_time` is read only if copies are checked.
    #[inline]
    pub fn leave_to_write(&self, boot_time: impl FnOnce() -> Duration) -> Leave {
        self.checks().map_or(Leave::Granted, |checks| checks.leave(boot_time()))
    }

    #[inline]
    pub(crate) fn checks(&self) -> Option<&Checks> {
        self.is_checked.load(Ordering::Relaxed).then_some(&self.checks)
    }

    pub(crate) fn set_checked(&self) {
        self.is_checked.store(true, Ordering::Relaxed);
    }

    /// In a pair, the standby's answer or the bucket's is the proof of a second copy, and no check is needed.
    #[inline]
    fn has_left_this_node(&self, position: Position) -> bool {
        // In this order, so that whoever ends the reliance and then reads `accepted` knows of all that has rested on it.
        let is_on_standby = || position.0 <= self.accepted.load(Ordering::SeqCst) && self.relies_on_standby();
        self.commit == Commit::Logged && (is_on_standby() || position <= self.durable())
    }

    /// Of a check that begins now. While a standby is awaited, only its answer confirms anything.
    pub(crate) fn reach(&self, head: Position) -> Reach {
        let through = if self.commit == Commit::Checked { self.durable() } else { head };
        Reach { if_enough: if self.awaits_standby() { Position::default() } else { through }, if_short: through }
    }

    /// Whether the records up to `position` have every copy that is awaited.
    #[inline]
    pub fn is_replicated(&self, position: Position) -> bool {
        !self.awaits_standby() || position <= self.accepted().max(self.durable())
    }

    pub(crate) fn commit(&self) -> Commit {
        self.commit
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
    pub fn journaled(&self) -> Position {
        Position(self.journaled.load(Ordering::Acquire))
    }

    #[inline]
    pub fn accepted(&self) -> Position {
        Position(self.accepted.load(Ordering::Acquire))
    }

    #[inline]
    pub fn awaits_standby(&self) -> bool {
        self.awaits_standby.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn relies_on_standby(&self) -> bool {
        self.relies_on_standby.load(Ordering::SeqCst)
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

    /// Returns whether it has moved.
    pub(crate) fn advance_journaled(&self, to: Position) -> bool {
        self.journaled.fetch_max(to.0, Ordering::AcqRel) < to.0
    }

    /// It moves back when another standby takes the place of the last.
    pub(crate) fn set_accepted(&self, to: Position) {
        self.accepted.store(to.0, Ordering::Release);
    }

    pub(crate) fn set_awaits_standby(&self, awaits: bool) {
        self.awaits_standby.store(awaits, Ordering::Release);
    }

    /// If that is a change, returns what the standby has accepted.
    pub(crate) fn set_relies_on_standby(&self, relies: bool) -> Option<Position> {
        let has_changed = self.relies_on_standby.swap(relies, Ordering::SeqCst) != relies;
        has_changed.then(|| Position(self.accepted.load(Ordering::SeqCst)))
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
