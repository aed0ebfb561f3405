//! Clients take their locks again when they reconnect. So for a moment after a takeover or a restart, nobody else
//! gets any.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use zf_fs::{Clock, Error, InheritedLocks, InodeId, RangeLock, Result};
use zf_wire::Request;
use zf_wire::consts::{lock, rebind};

/// A client restores all its fids before its first lock, which takes seconds if it has many. The grace waits for it, up to
/// this long: well within what the clients that it holds will bear.
const MOST_LEN: Duration = Duration::from_secs(30);

/// For a server that is not in a pair. Clients look for it at least twice a second.
pub(crate) const RESTART_GRACE: Duration = Duration::from_secs(2);

pub(crate) struct LockGrace {
    len: Duration,
    inherited: Arc<InheritedLocks>,
    is_on: AtomicBool,
    /// When it began and when it ends, on the monotonic clock.
    span: Mutex<(Duration, Duration)>,
}

impl LockGrace {
    /// It begins now if there is a predecessor.
    pub fn new(len: Duration, inherited: Option<Arc<InheritedLocks>>, now: Duration) -> Self {
        let (is_on, span) = (AtomicBool::new(inherited.is_some()), Mutex::new((now, now + len)));
        Self { len, inherited: inherited.unwrap_or_default(), is_on, span }
    }

    /// For a leader that has closed its connections, and with them their locks.
    pub fn restart(&self, now: Duration) {
        let mut span = self.span.lock();
        *span = (now, now + self.len);
        self.is_on.store(!self.len.is_zero(), Relaxed);
    }

    /// A client has taken a step in its replay.
    pub fn prolong(&self, clock: &dyn Clock) {
        if self.is_on.load(Relaxed) {
            let (began, ends) = &mut *self.span.lock();
            *ends = (clock.monotonic() + self.len / 2).clamp(*ends, (*began + MOST_LEN).max(*ends));
        }
    }

    /// Returns whether it ends with this call.
    pub fn ends(&self, now: Duration) -> bool {
        let span = self.span.lock();
        let ends = now >= span.1 && self.is_on.swap(false, Relaxed);
        if ends {
            self.inherited.clear();
        }
        ends
    }

    /// A request is held and not refused, since the lock may well be free.
    pub fn admit(&self, replay: Replay, ino: InodeId, wanted: &RangeLock) -> Result<()> {
        let is_reclaim = || replay == Replay::Underway && !self.inherited.belongs_to_another(ino, wanted);
        if !self.is_on.load(Relaxed) || is_reclaim() { Ok(()) } else { Err(Error::Stall) }
    }
}

/// Whether a connection is restoring an earlier one. ZeroFS's clients do not mark a lock that they take again, so the
/// order of requests tells: rebinds and opens, then locks that do not block, and only then anything else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Replay {
    NotBegun,
    Underway,
    Over,
}

impl Replay {
    #[inline]
    pub fn after(self, request: &Request<'_>) -> Self {
        match (self, request) {
            (_, Request::Version { .. }) => Self::NotBegun,
            (Self::Over, _) | (_, Request::Getlineage {}) => self,
            (_, Request::Rebind { flags, .. }) if flags & rebind::REPLAY != 0 => Self::Underway,
            (Self::Underway, Request::Lopen { .. } | Request::Lock { flags: 0 | lock::RECLAIM, .. }) => self,
            _ => Self::Over,
        }
    }
}
