//! Locks are not replicated: clients take theirs again when they reconnect. So for a moment after a takeover, nobody else
//! gets any.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use zf_fs::{Error, Result};
use zf_wire::Request;
use zf_wire::consts::rebind;

pub(crate) struct LockGrace {
    len: Duration,
    /// On the monotonic clock. 0 once the grace is over.
    until_ms: AtomicU64,
}

impl LockGrace {
    pub fn new(len: Duration, now: Duration) -> Self {
        let grace = Self { len, until_ms: AtomicU64::new(0) };
        grace.restart(now);
        grace
    }

    /// Also for a leader that has closed its connections, and with them their locks.
    pub fn restart(&self, now: Duration) {
        if !self.len.is_zero() {
            self.until_ms.store((now + self.len).as_millis() as u64, Relaxed);
        }
    }

    /// Returns whether it ends with this call.
    pub fn ends(&self, now: Duration) -> bool {
        let is_due = |until| (1..=now.as_millis() as u64).contains(&until).then_some(0);
        self.until_ms.try_update(Relaxed, Relaxed, is_due).is_ok()
    }

    /// A request is held and not refused, since the lock may well be free.
    pub fn wait(&self) -> Result<()> {
        if self.until_ms.load(Relaxed) == 0 { Ok(()) } else { Err(Error::Stall) }
    }
}

/// Whether a connection is restoring an earlier one. No flag marks a lock that is being taken again, so only the order
/// of requests tells: rebinds and opens, then locks that do not block, and only then anything else.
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
            (Self::Underway, Request::Lopen { .. } | Request::Lock { flags: 0, .. }) => self,
            _ => Self::Over,
        }
    }
}
