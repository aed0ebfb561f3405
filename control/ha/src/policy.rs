//! The timing of a pair. It is fixed for a release, because each node relies on the other's values.

use std::ops::Add;
use std::time::Duration;

/// A reading of one node's CLOCK_BOOTTIME. It means nothing to the other node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(pub Duration);

impl Moment {
    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0 + time)
    }
}

/// The server always uses [`POLICY`]. Other values exist only to show that the model checker finds them wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Policy {
    pub heartbeat: Duration,
    /// While the last acknowledged heartbeat is younger than this, the leader need not read the marker.
    pub ack_fresh: Duration,
    /// A standby that acknowledges nothing for this long is left behind.
    pub patience: Duration,
    /// A leader that is silent for this long is replaced.
    pub suspicion: Duration,
    /// How long a leader may answer, from the start of the request that showed it to be one.
    pub grant: Duration,
    /// The time between reads of the marker, for a node that has no better news.
    pub marker_check: Duration,
    /// A request about the marker is given up after this long.
    pub marker_timeout: Duration,
    /// How long replies are held once the grant has run out, before connections are closed.
    pub final_recovery: Duration,
    /// For a reply that has passed the gate to reach its client.
    pub drain: Duration,
    /// What a claimant waits for a leader that might be alive.
    pub claim_grace: Duration,
    /// How often a claimant shows that it is still at work.
    pub renewal: Duration,
    /// A claim that has stood still for this long may be replaced.
    pub abandoned: Duration,
    /// How long a new leader keeps locks for the clients that held them.
    pub lock_grace: Duration,
}

const HEARTBEAT_MS: u64 = 100;
const ACK_FRESH_MS: u64 = 3 * HEARTBEAT_MS;
const PATIENCE_MS: u64 = 7 * HEARTBEAT_MS;
const SUSPICION_MS: u64 = 2_000;
const GRANT_MS: u64 = 3_000;
const MARKER_CHECK_MS: u64 = 1_000;
const MARKER_TIMEOUT_MS: u64 = 3_000;
const FINAL_RECOVERY_MS: u64 = 3_000;
const DRAIN_MS: u64 = 2_000;
const MARGIN_MS: u64 = 1_000;
const CLAIM_GRACE_MS: u64 = GRANT_MS + FINAL_RECOVERY_MS + DRAIN_MS + MARGIN_MS;
const RENEWAL_MS: u64 = 1_000;
const ABANDONED_MS: u64 = 5 * RENEWAL_MS;
const LOCK_GRACE_MS: u64 = 2_000;

// What unchanged clients put up with.
const CLIENT_REPLY_WINDOW_MS: u64 = 8_000;
const CLIENT_RECONNECT_PAUSE_MS: u64 = 500;
const CLIENT_LIVENESS_MS: u64 = 64_000;
const CLIENT_RECOVERY_MS: u64 = 108_000;
const CLIENT_RETRY_HORIZON_MS: u64 = 120_000;
const RESULT_RETENTION_MS: u64 = 150_000;

/// The leader falls silent, its successor dies at the end of its grace, and a third attempt succeeds.
const REPEATED_TAKEOVER_MS: u64 = SUSPICION_MS + CLAIM_GRACE_MS + ABANDONED_MS + CLAIM_GRACE_MS + 4 * MARKER_TIMEOUT_MS;

const _: () = {
    let old_leader_ms = GRANT_MS + FINAL_RECOVERY_MS + DRAIN_MS;
    assert!(9 * CLAIM_GRACE_MS >= 10 * old_leader_ms, "the grace outlasts a leader whose clock is a tenth slower");
    assert!(ACK_FRESH_MS + 2 * MARKER_CHECK_MS < GRANT_MS, "one slow read of the marker does not end a grant");
    assert!(
        ACK_FRESH_MS < PATIENCE_MS && PATIENCE_MS + 2 * HEARTBEAT_MS < 1_000,
        "a lost standby costs under a second"
    );
    assert!(PATIENCE_MS + MARKER_CHECK_MS < SUSPICION_MS, "of two nodes that lose each other, the leader goes on");
    assert!(RENEWAL_MS + MARKER_TIMEOUT_MS < ABANDONED_MS, "one slow renewal does not forfeit a claim");
    assert!(2 * CLIENT_RECONNECT_PAUSE_MS < LOCK_GRACE_MS, "a client that polls for the leader is back in time");
    assert!(LOCK_GRACE_MS < CLIENT_REPLY_WINDOW_MS, "a client waits out the lock grace");
    assert!(REPEATED_TAKEOVER_MS < CLIENT_LIVENESS_MS, "a held request outlasts a repeated takeover");
    assert!(CLIENT_LIVENESS_MS + REPEATED_TAKEOVER_MS < CLIENT_RECOVERY_MS, "so does a client that noticed late");
    assert!(CLIENT_RETRY_HORIZON_MS + CLAIM_GRACE_MS < RESULT_RETENTION_MS, "a receipt outlasts every retry");
};

pub const POLICY: Policy = Policy {
    heartbeat: Duration::from_millis(HEARTBEAT_MS),
    ack_fresh: Duration::from_millis(ACK_FRESH_MS),
    patience: Duration::from_millis(PATIENCE_MS),
    suspicion: Duration::from_millis(SUSPICION_MS),
    grant: Duration::from_millis(GRANT_MS),
    marker_check: Duration::from_millis(MARKER_CHECK_MS),
    marker_timeout: Duration::from_millis(MARKER_TIMEOUT_MS),
    final_recovery: Duration::from_millis(FINAL_RECOVERY_MS),
    drain: Duration::from_millis(DRAIN_MS),
    claim_grace: Duration::from_millis(CLAIM_GRACE_MS),
    renewal: Duration::from_millis(RENEWAL_MS),
    abandoned: Duration::from_millis(ABANDONED_MS),
    lock_grace: Duration::from_millis(LOCK_GRACE_MS),
};
