//! A leader's authority to answer.
//!
//! Every grant counts from the start of the request that earned it, so neither a slow store nor a paused process can
//! lengthen one.

use crate::policy::{Moment, Policy};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Lease {
    /// `None` until the first validation.
    until: Option<Moment>,
    /// When the last acknowledged heartbeat was sent.
    acknowledged: Option<Moment>,
}

impl Lease {
    pub fn until(&self) -> Option<Moment> {
        self.until
    }

    /// A read of the marker found our own active record.
    pub fn validated(&mut self, asked_at: Moment, policy: &Policy) {
        self.until = self.until.max(Some(asked_at + policy.grant));
    }

    /// The standby acknowledged a heartbeat. That lengthens a grant, but never revives one.
    pub fn acknowledged(&mut self, now: Moment, asked_at: Moment, policy: &Policy) {
        if self.is_valid(now) && now.since(asked_at) <= policy.ack_fresh {
            self.validated(asked_at, policy);
            self.acknowledged = self.acknowledged.max(Some(asked_at));
        }
    }

    pub fn is_valid(&self, now: Moment) -> bool {
        self.until.is_some_and(|until| now < until)
    }

    /// Whether acknowledgements make reading the marker needless.
    pub fn has_fresh_ack(&self, now: Moment, policy: &Policy) -> bool {
        self.acknowledged.is_some_and(|asked_at| now.since(asked_at) <= policy.ack_fresh)
    }

    /// Whether the final validation has had its time.
    pub fn is_suspended(&self, now: Moment, policy: &Policy) -> bool {
        self.until.is_some_and(|until| now >= until + policy.final_recovery)
    }
}
