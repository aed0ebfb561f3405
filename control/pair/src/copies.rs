//! `required_copies = 2`: the leader counts its standby for the two-copies rule.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::timeout;
use zf_copies::{Checker, Count, Counter, Decision};
use zf_log::Log;

use crate::state::Shared;

/// A new leader is Solo. Writes wait this long for a standby before they are refused, so that a switchover or a quick
/// restart costs no error.
const FIRST_WAIT: Duration = Duration::from_secs(5);

/// The checker belongs to what it counts.
struct Nodes(Weak<Shared>);

impl Counter for Nodes {
    fn count(&mut self) -> Count {
        let has_standby = self.0.upgrade().is_some_and(|shared| shared.look(|state, _| state.node.relies_on_standby()));
        Count { copies: 1 + u8::from(has_standby), disks: 2, ..Count::default() }
    }
}

impl Shared {
    /// Until this has begun, changes wait.
    pub async fn check_copies(self: Arc<Self>, log: Arc<Log>) {
        let _solo = timeout(FIRST_WAIT, self.until(|state, _| state.node.relies_on_standby().then_some(()))).await;
        let (clock, nodes) = (self.outside.clock.clone(), Nodes(Arc::downgrade(&self)));
        let checker = Checker::start(log, clock, nodes, self.dir.clone()).await;
        self.step(|state, _| state.checker = Some(checker.expect("a thread can be started")));
    }

    /// For a node that has become the standby: the second copy is back, although no check of ours has seen it.
    pub fn spend_decision(&self) {
        let dir = self.dir.clone();
        self.bulk.spawn_blocking(move || {
            if Decision::path(&dir).exists() {
                Decision::remove(&dir).unwrap_or_else(|error| tracing::error!("{}", zf_admin::causes(&error)));
            }
        });
    }
}
