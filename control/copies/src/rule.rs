//! What a count of the copies means for writes. No I/O.

use std::time::Duration;

use zf_admin::Copies;
use zf_log::Finding;

use crate::{Count, Decision};

/// In both profiles. They differ in how many nodes there are to lose.
pub const REQUIRED_COPIES: u8 = 2;
/// A change may begin on the strength of a reading that began at most this long ago.
pub const SNAPSHOT_LIFE: Duration = Duration::from_secs(1);
/// A reading that takes longer counts as none.
pub const CHECK_LIMIT: Duration = Duration::from_secs(2);

/// Why writes are stopped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("DRBD's state is not known: {0}")]
    Unknown(String),
    #[error("reading DRBD's state takes too long")]
    Slow,
    #[error("the data directory is not on the DRBD resource")]
    Elsewhere,
    #[error("this node is not DRBD's Primary")]
    NotPrimary,
    #[error("there are too few up-to-date copies")]
    TooFew,
}

/// The rule's judgement of one reading.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub copies: Copies,
    pub obstacle: Option<Obstacle>,
}

#[derive(Default)]
pub struct Rule {
    /// The decision on the volume, and when it was first seen there.
    decision: Option<(Decision, Duration)>,
    /// It has ended, though its file may still be there.
    is_spent: bool,
}

impl Rule {
    /// Tells the rule which decision is on the volume at boot time `now`. Returns whether that is a new one.
    pub fn found(&mut self, decision: Option<Decision>, now: Duration) -> bool {
        if self.decision.as_ref().map(|(known, _)| known) == decision.as_ref() {
            return false;
        }
        (self.decision, self.is_spent) = (decision.map(|decision| (decision, now)), false);
        self.decision.is_some()
    }

    /// The decision, once its deadline has passed or the copy has been back. Nothing revives it.
    pub fn spent(&self) -> Option<&Decision> {
        self.decision.as_ref().filter(|_| self.is_spent).map(|(decision, _)| decision)
    }

    /// Judges a reading that began at boot time `began` and has just ended, at `wall` since the Unix epoch.
    pub fn judge(&mut self, count: &Count, began: Duration, wall: Duration) -> Standing {
        let copies = count.copies;
        if let Some((decision, seen)) = &self.decision {
            // A reading from before the decision may still count the copy that was lost.
            self.is_spent |= wall.as_secs() >= decision.until || (copies >= REQUIRED_COPIES && began >= *seen);
        }
        let single_copy_until = self.decision.as_ref().filter(|_| !self.is_spent).map(|(decision, _)| decision.until);
        let required = if single_copy_until.is_some() { 1 } else { REQUIRED_COPIES };
        let obstacle = count.obstacle.clone().or((copies < required).then_some(Obstacle::TooFew));
        Standing { copies: Copies { copies, required, single_copy_until }, obstacle }
    }
}

impl Standing {
    /// What the gate is told, at boot time `now` and at `wall`.
    pub(crate) fn finding(&self, began: Duration, now: Duration, wall: Duration) -> Finding {
        let deadline = self.copies.single_copy_until.map(|until| now + Duration::from_secs(until).saturating_sub(wall));
        let trusted_until = deadline.unwrap_or(Duration::MAX).min(began + SNAPSHOT_LIFE);
        match self.obstacle {
            Some(_) => Finding::Short,
            None if trusted_until <= now => Finding::EnoughEarlier,
            None => Finding::Enough { trusted_until },
        }
    }
}
