//! The gate's part of the two-copies rule: what checks of the copies have shown.
//!
//! Somebody else counts the copies, and reports here. A check speaks only for what was durable when it began, since a
//! write to a replicated disk also succeeds when the peer has died under it.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Waker;
use std::time::Duration;

use crate::position::Position;

/// The value of `writable_until` while changes are refused.
const REFUSING: u64 = 0;

/// Checks are numbered from 1, in the order in which they begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CheckNo(u64);

/// A check that has begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Check {
    number: CheckNo,
    reach: Reach,
}

/// The records that a check speaks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reach {
    pub if_enough: Position,
    pub if_short: Position,
}

/// How a check has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// There were enough copies. Changes may begin on the strength of that until this reading of CLOCK_BOOTTIME.
    Enough { trusted_until: Duration },
    /// There were enough copies, but so long ago that no change may begin.
    EnoughEarlier,
    /// There were too few, or there was no answer.
    Short,
}

/// Whether a change may begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leave {
    Granted,
    Refused,
    /// The last check is too old to tell, and another has been asked for. Try again when `progress` rings.
    Pending,
}

/// The requests that the rule has turned down so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Denials {
    /// Before they changed anything.
    pub refused: u64,
    /// After they may have.
    pub unconfirmed: u64,
}

pub(crate) struct Checks {
    begun: AtomicU64,
    /// The greatest number of a check that has ended.
    ended: AtomicU64,
    /// A check has ended for the records up to here, either way.
    checked: AtomicU64,
    /// A check by this process has shown that the records up to here have enough copies.
    confirmed: AtomicU64,
    /// In nanoseconds.
    writable_until: AtomicU64,
    is_due: AtomicBool,
    checker: OnceLock<Waker>,
    refused: AtomicU64,
    unconfirmed: AtomicU64,
}

impl Checks {
    /// What earlier processes wrote, before `start`, can be read at once. It is not confirmed.
    pub fn new(start: Position) -> Self {
        let [begun, ended, confirmed, refused, unconfirmed] = [0; 5].map(AtomicU64::new);
        Self {
            begun,
            ended,
            checked: AtomicU64::new(start.0),
            confirmed,
            writable_until: AtomicU64::new(REFUSING + 1),
            is_due: AtomicBool::new(true),
            checker: OnceLock::new(),
            refused,
            unconfirmed,
        }
    }

    #[inline]
    pub fn last_begun(&self) -> CheckNo {
        CheckNo(self.begun.load(SeqCst))
    }

    #[inline]
    pub fn has_checked(&self, position: Position) -> bool {
        position.0 <= self.checked.load(SeqCst)
    }

    #[inline]
    pub fn has_confirmed(&self, position: Position) -> bool {
        position.0 <= self.confirmed.load(SeqCst)
    }

    /// Whether a check that began after `after` has ended without confirming `position`, although it was durable.
    pub fn has_failed(&self, position: Position, after: CheckNo) -> bool {
        // In the reverse of the order in which `end` stores them, so that a good check is never seen half done.
        after.0 < self.ended.load(SeqCst) && self.has_checked(position) && !self.has_confirmed(position)
    }

    #[inline]
    pub fn leave(&self, now: Duration) -> Leave {
        match self.writable_until.load(SeqCst) {
            REFUSING => {
                self.refused.fetch_add(1, Relaxed);
                Leave::Refused
            }
            until if now.as_nanos() < until.into() => Leave::Granted,
            _ => {
                self.ask();
                Leave::Pending
            }
        }
    }

    pub fn ask(&self) {
        if !self.is_due.swap(true, SeqCst) {
            self.checker.get().into_iter().for_each(Waker::wake_by_ref);
        }
    }

    pub fn is_due(&self) -> bool {
        self.is_due.load(SeqCst)
    }

    pub fn set_checker(&self, waker: Waker) {
        assert!(self.checker.set(waker).is_ok(), "a log has one checker");
    }

    /// Whoever asks from here on gets another check, so `reach` is read last.
    pub fn begin(&self, reach: impl FnOnce() -> Reach) -> Check {
        self.is_due.swap(false, SeqCst);
        let number = CheckNo(self.begun.fetch_add(1, SeqCst) + 1);
        Check { number, reach: reach() }
    }

    pub fn end(&self, check: Check, finding: Finding) {
        let through = if finding == Finding::Short { check.reach.if_short } else { check.reach.if_enough };
        if finding != Finding::Short {
            self.confirmed.fetch_max(through.0, SeqCst);
        }
        let writable_until = match finding {
            Finding::Enough { trusted_until } => (trusted_until.as_nanos() as u64).max(REFUSING + 1),
            Finding::EnoughEarlier | Finding::Short => REFUSING,
        };
        self.writable_until.store(writable_until, SeqCst);
        self.checked.fetch_max(through.0, SeqCst);
        self.ended.fetch_max(check.number.0, SeqCst);
    }

    pub fn note_unconfirmed(&self) {
        self.unconfirmed.fetch_add(1, Relaxed);
    }

    pub fn denials(&self) -> Denials {
        Denials { refused: self.refused.load(Relaxed), unconfirmed: self.unconfirmed.load(Relaxed) }
    }
}
