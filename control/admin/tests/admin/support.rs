//! A node that says what it is told to.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use zf_admin::{Checks, Copies, Latency, Mode, Peer, Positions, Role, Status, Subject};

#[derive(Default)]
pub struct Node {
    pub status: Status,
    pub latencies: Vec<Latency>,
    pub switchovers: AtomicUsize,
}

impl Node {
    pub fn with(status: Status) -> Arc<Self> {
        Arc::new(Self { status, ..Self::default() })
    }
}

impl Subject for Node {
    fn status(&self) -> Status {
        self.status.clone()
    }

    fn latencies(&self) -> Vec<Latency> {
        self.latencies.clone()
    }

    fn switchover(&self) -> Pin<Box<dyn Future<Output = Result<String, String>> + Send>> {
        self.switchovers.fetch_add(1, Relaxed);
        let peer = self.status.peer.as_ref().map(|peer| format!("{} leads", peer.node_id));
        Box::pin(async { peer.ok_or_else(|| "there is\nno standby".into()) })
    }
}

pub fn leader() -> Status {
    Status {
        node_id: Some("node-a".into()),
        role: Role::Leader,
        mode: Some(Mode::Connected),
        serving: true,
        authority_ms: Some(2_900),
        epoch: Some(7),
        token: Some(u64::MAX),
        positions: Positions {
            head: Some(1200),
            accepted: Some(1100),
            applied: None,
            durable: Some(90),
            indexed: Some(0),
        },
        covered: true,
        replication: Copies { copies: 2, required: 1, single_copy_until: None },
        checks: None,
        failovers: 3,
        peer: Some(Peer { node_id: "node-b".into(), role: Role::Standby, silent_ms: 100, is_present: true }),
        hindrance: None,
        store_failing: false,
        journals: None,
        note: None,
    }
}

pub fn active() -> Status {
    Status {
        role: Role::Active,
        serving: true,
        replication: Copies { copies: 2, required: 2, single_copy_until: None },
        checks: Some(Checks { disks: 2, ..Checks::default() }),
        ..Status::default()
    }
}
