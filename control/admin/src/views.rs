//! The JSON that HTTP serves.
//!
//! Each view lists what anyone may see, so a new field of [`Status`] stays private until it is added here. Whatever can
//! hold a name, an address, a path or an operator's words goes into [`details`].

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde_json::{Value, json};

use crate::token::Access;
use crate::{Status, Subject, Writes};

/// Latencies are rounded to this many leading bits, which is within about 3 %, and bounds the size of the state.
const LATENCY_BITS: u32 = 5;

/// The body of `/health/ready`, which load balancers pass on to anyone.
pub(crate) fn readiness(status: &Status, access: Access) -> Value {
    let Status { serving, role, mode, replication, checks, .. } = status;
    let mut body = json!({ "ready": serving, "role": role, "mode": mode, "replication": replication });
    if let Some(checks) = checks {
        body["writes"] = json!(if status.writes() == Writes::Accepted { "accepted" } else { "stopped" });
        body["reason"] = json!(checks.writes_stopped);
    }
    if let Some(details) = details(status, access) {
        body["details"] = details;
    }
    body
}

/// All that the console shows. Counts run from the start of the process, and the page subtracts one state from the next,
/// so the server keeps nothing for its viewers.
pub(crate) fn console(subject: &dyn Subject, access: Access, uptime: Duration) -> Value {
    let status = subject.status();
    let measures: BTreeMap<_, _> = subject.measures().iter().map(|measure| (measure.name, measure.value)).collect();
    let latencies: BTreeMap<_, _> = subject.latencies().iter().map(|one| (one.name, rounded(&one.micros))).collect();
    let checks = status.checks.as_ref().map(|checks| {
        json!({
            "reason": checks.writes_stopped,
            "disks": checks.disks,
            "failed_checks": checks.failed_checks,
            "refused_writes": checks.refused_writes,
            "unconfirmed_writes": checks.unconfirmed_writes,
        })
    });
    json!({
        "access": access,
        "uptime_ms": uptime.as_millis() as u64,
        "role": status.role,
        "mode": status.mode,
        "serving": status.serving,
        "replication": status.replication,
        "journals": status.journals,
        "is_paired": status.is_paired(),
        "epoch": status.epoch,
        "failovers": status.failovers,
        "checks": checks,
        "writes": status.writes(),
        "banners": status.banners(),
        "next_step": status.next_step(),
        "details": details(&status, access),
        "measures": measures,
        "latencies": latencies,
    })
}

fn details(status: &Status, access: Access) -> Option<Value> {
    (access == Access::Admin).then(|| {
        let drbd = status.checks.as_ref().map(|checks| &checks.details);
        json!({ "node_id": status.node_id, "peer": status.peer, "note": status.note, "drbd": drbd })
    })
}

/// How often each number of microseconds was recorded.
fn rounded(micros: &Histogram<u64>) -> BTreeMap<u64, u64> {
    let mut counts = BTreeMap::new();
    for at in micros.iter_recorded() {
        let value = at.value_iterated_to();
        let step = 1 << (u64::BITS - value.leading_zeros()).saturating_sub(LATENCY_BITS);
        *counts.entry(value / step * step + step / 2).or_default() += at.count_at_value();
    }
    counts
}
