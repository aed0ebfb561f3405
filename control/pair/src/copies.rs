//! `required_copies = 2`: the leader counts its standby for the two-copies rule.

use std::path::PathBuf;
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
        let is_connected = self.0.upgrade().is_some_and(|shared| shared.look(|state, _| state.node.is_connected()));
        Count { copies: 1 + u8::from(is_connected), disks: 2, ..Count::default() }
    }
}

impl Shared {
    /// Until this has begun, changes wait. A decision is looked for in `dir`.
    pub async fn check_copies(self: Arc<Self>, log: Arc<Log>, dir: PathBuf, has_followed: bool) {
        // A decision from before this node was a standby is spent, although no check of ours saw the second copy.
        if has_followed && Decision::path(&dir).exists() {
            Decision::remove(&dir).unwrap_or_else(|error| tracing::error!("{}", zf_admin::causes(&error)));
        }
        let _solo = timeout(FIRST_WAIT, self.until(|state, _| state.node.is_connected().then_some(()))).await;
        let checker = Checker::start(log, self.outside.clock.clone(), Nodes(Arc::downgrade(&self)), dir).await;
        self.step(|state, _| state.checker = Some(checker.expect("a thread can be started")));
    }
}
