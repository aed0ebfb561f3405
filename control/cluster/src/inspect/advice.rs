//! The one thing that an operator should do next. Causes come before their consequences.

use zf_drbd::{Connection, Disk, Peer, Protocol, Replication, Suspension};

use super::status::Status;
use crate::pacemaker::{Condition, State};

pub(super) fn next_step(status: &Status) -> Option<String> {
    let group = &status.resource;
    let Some(state) = &status.pacemaker else {
        let stopped = "Pacemaker does not answer here: start it with `pcs cluster start`, and run this as root";
        return if status.is_prepared { Some(stopped.into()) } else { for_copies(status) };
    };
    for_membership(state, group).or_else(|| for_copies(status)).or_else(|| for_group(state, group))
}

fn for_membership(state: &State, group: &str) -> Option<String> {
    let unfenced = state.nodes.iter().find(|node| node.condition == Condition::Unfenced).map(|node| &node.name);
    Some(match (state.failed_fencing.first(), unfenced, state.is_managed) {
        (Some(failure), ..) => format!(
            "fencing has failed, so nothing can fail over: switch {0} off by hand, then run `pcs stonith confirm {0}`",
            failure.node
        ),
        _ if !state.has_quorum => {
            "there is no quorum, so nothing is served here: bring back a lost node, or its network".into()
        }
        (_, Some(node), _) => format!("wait: {node} is being fenced"),
        (.., None) => "Pacemaker has no group for the server: run the plan's resources.sh".into(),
        (.., Some(false)) => {
            format!("nothing fails over in maintenance: end it with `pcs resource meta {group} maintenance=`")
        }
        (.., Some(true)) => return None,
    })
}

fn for_copies(status: &Status) -> Option<String> {
    let name = &status.resource;
    let is_stranded = status.peers.iter().all(|peer| peer.disk != Disk::UpToDate);
    let own = match (status.suspended, status.disk) {
        _ if !status.is_up => format!("DRBD is not up here: see `journalctl -u pacemaker` and `drbdadm status {name}`"),
        (Some(Suspension::Fencing), _) => "wait: writes are frozen until the lost peer is fenced".into(),
        (Some(Suspension::User), _) => format!("I/O was suspended by hand: run `drbdadm resume-io {name}`"),
        (_, Disk::Outdated | Disk::Consistent) if is_stranded => {
            "this copy may be behind: bring back the node that was last active, or see `zerofs-fast cluster force-promote`".into()
        }
        _ if status.quorum == Some(false) => "DRBD has no quorum: bring back a lost node, or its network".into(),
        (_, Disk::Diskless | Disk::Failed) => format!("this node has no disk: if it should have one, repair it and run `drbdadm adjust {name}`"),
        (_, Disk::Inconsistent) if is_stranded => "this copy is incomplete: bring back a node with a full one".into(),
        _ => String::new(),
    };
    if !own.is_empty() {
        return Some(own);
    }
    let mut peers: Vec<_> = status.peers.iter().collect();
    peers.sort_by_key(|peer| peer.is_tiebreaker);
    let step = peers.into_iter().find_map(|peer| for_peer(peer, name))?;
    let way_out = "; to write meanwhile, see `zerofs-fast cluster single-copy`";
    Some(if (status.copies.copies, status.copies.required) == (1, 2) { step + way_out } else { step })
}

fn for_peer(peer: &Peer, resource: &str) -> Option<String> {
    let name = &peer.name;
    Some(match (peer.connection, peer.replication) {
        (Connection::StandAlone, _) => {
            format!("DRBD has given up on {name}: read `dmesg` for why, then run `drbdadm connect {resource}`")
        }
        (Connection::Connected, _) if peer.is_tiebreaker || peer.is_copy() => return None,
        (Connection::Connected, _) if peer.protocol != Some(Protocol::C) => {
            format!(
                "{name} does not count without protocol C: set that, and run `drbdadm adjust {resource}` on each node"
            )
        }
        (Connection::Connected, _) if peer.disk == Disk::Diskless => {
            format!("{name} has lost its disk: repair that, and run `drbdadm adjust {resource}` there")
        }
        (Connection::Connected, Replication::VerifyS | Replication::VerifyT) => {
            format!("wait: {name} does not count during an online verify")
        }
        (Connection::Connected, _) => format!("wait until the resync with {name} has ended"),
        _ => format!("bring {name} back, or its network"),
    })
}

fn for_group(state: &State, group: &str) -> Option<String> {
    let absent = state.nodes.iter().find(|node| node.condition != Condition::Online);
    Some(match (state.failed_actions.first(), absent) {
        (Some(failure), _) => format!(
            "read `journalctl -u zerofs-fast -u pacemaker` on {}, then run `pcs resource cleanup`",
            failure.node
        ),
        _ if state.active.is_none() => {
            format!("the group {group} is not running: if it is not just starting, see `pcs status --full`")
        }
        (_, Some(node)) if node.condition == Condition::Standby => {
            format!("run `pcs node unstandby {}` when its work is done", node.name)
        }
        (_, Some(node)) => format!("run `pcs cluster start` on {}", node.name),
        (None, None) => return None,
    })
}
