//! The log on a replicated disk, or of a pair that requires two copies: what whoever counts the copies is asked, and reports.

use std::task::Waker;

use super::Log;
use crate::checks::{Check, Checks, Denials, Finding};

impl Log {
    fn checks(&self) -> &Checks {
        self.gate.checks().expect("the log commits by `Commit::Checked`, or requires its standby")
    }

    /// Has a pair's leader follow the two-copies rule. Call it before any client is served.
    pub fn require_standby(&self) {
        self.gate.set_checked();
    }

    /// Names who is woken when a check becomes due.
    pub fn set_checker(&self, waker: Waker) {
        self.checks().set_checker(waker);
    }

    /// Whether a batch or a request waits for a check that has not begun.
    pub fn is_check_due(&self) -> bool {
        self.checks().is_due()
    }

    /// Call this first, and count the copies afterwards. One check serves all that is durable now.
    pub fn begin_check(&self) -> Check {
        self.checks().begin(|| self.gate.reach(self.head()))
    }

    pub fn end_check(&self, check: Check, finding: Finding) {
        self.checks().end(check, finding);
        self.progress.ring();
    }

    pub fn denials(&self) -> Denials {
        self.checks().denials()
    }
}
