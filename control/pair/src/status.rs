//! The node as its operators see it.

use std::pin::Pin;

use tokio::sync::oneshot;
use zf_admin::{Copies, Hindrance, Latency, Mode, Peer, Positions, Role, Status, Subject};
use zf_copies::Checker;
use zf_ha::{Moment, Node, POLICY, Report, Stage, Stance};

use crate::state::{Followed, Leading, Shared, State};

impl Shared {
    /// Whether this node, as a standby, has all that its leader has acknowledged, as far as it has been told.
    fn is_covered(&self, state: &State) -> bool {
        let connected = state.following.as_ref().and_then(|following| following.watermarks?.connected);
        connected == Some(self.me.incarnation) && state.node.hindrance().is_none()
    }

    fn describe(&self, state: &State, now: Moment) -> Status {
        let node = &state.node;
        let term = node.marker().and_then(|marker| marker.term.as_ref());
        let peer = node.peer().map(|(report, heard_at)| Peer {
            node_id: report.node.0.clone(),
            role: role_of(report.stance),
            silent_ms: now.since(*heard_at).as_millis() as u64,
            is_present: now.since(*heard_at) < POLICY.suspicion,
        });
        let leads = node.stage() == Stage::Leading;
        // One that is suspended serves nobody.
        let is_led = |(report, heard_at): &(Report, Moment)| {
            matches!(report.stance, Stance::Leading(_)) && now.since(*heard_at) < POLICY.suspicion
        };
        let has_leader = leads || node.peer().is_some_and(is_led);
        let covered = if leads { node.is_connected() } else { self.is_covered(state) };
        let serving = state.leading.as_ref().is_some_and(|leading| leading.log.gate().has_authority(|| now.0));
        let (required, checks) = state.checker.as_ref().map(Checker::status).unzip();
        let by_default = Copies { required: self.required_copies, ..Copies::default() };
        Status {
            node_id: Some(self.me.node.0.clone()),
            role: role_of(state.report(now).stance),
            mode: has_leader.then_some(if covered { Mode::Connected } else { Mode::Solo }),
            serving,
            authority_ms: node.authority().map(|until| until.since(now).as_millis() as u64),
            epoch: term.map(|term| term.epoch.0),
            token: term.map(|term| term.token),
            positions: positions(state),
            covered,
            journals: self.wants_journal.then(|| covered && relies_on_journals(state)),
            replication: Copies { copies: u8::from(has_leader) + u8::from(covered), ..required.unwrap_or(by_default) },
            checks,
            failovers: node.marker().map_or(0, |marker| marker.failovers),
            peer,
            hindrance: hindrance(node, now),
            store_failing: state.marker_fails,
            note: note(state, now),
        }
    }
}

fn relies_on_journals(state: &State) -> bool {
    let as_told = || Some(state.following.as_ref()?.watermarks?.relies_on_journals);
    state.leading.as_ref().map(|leading| leading.log.relies_on_journals()).or_else(as_told).unwrap_or(false)
}

fn role_of(stance: Stance) -> Role {
    match stance {
        Stance::Waiting { .. } => Role::Standby,
        Stance::Claiming => Role::Claiming,
        Stance::Opening => Role::Opening,
        Stance::Leading(_) | Stance::Suspended => Role::Leader,
        Stance::Leaving => Role::Stopping,
    }
}

fn positions(state: &State) -> Positions {
    match (&state.leading, &state.following) {
        (Some(Leading { log, indexed, .. }), _) => Positions {
            head: Some(log.head().0),
            accepted: log.gate().awaits_standby().then(|| log.gate().accepted().0),
            applied: None,
            durable: Some(log.gate().durable().0),
            indexed: Some(indexed.borrow().0),
        },
        (None, Some(Followed { mirror, watermarks, .. })) => {
            let progress = mirror.progress();
            Positions {
                head: watermarks.map(|watermarks| watermarks.head.0),
                accepted: Some(progress.accepted.0),
                applied: Some(progress.applied.0),
                durable: Some(progress.durable.0),
                indexed: Some(progress.indexed.0),
            }
        }
        (None, None) => Positions::default(),
    }
}

fn hindrance(node: &Node, now: Moment) -> Option<Hindrance> {
    if node.stage() == Stage::Leading && node.authority().is_some_and(|until| until <= now) {
        return Some(Hindrance::Store);
    }
    node.hindrance().map(|hindrance| match hindrance {
        zf_ha::Hindrance::NotFirst => Hindrance::NeverLed,
        zf_ha::Hindrance::NeedsLeader(_) | zf_ha::Hindrance::NeedsStandby | zf_ha::Hindrance::NeedsJournal => {
            Hindrance::OtherNode
        }
    })
}

fn note(State { node, peer_trouble, .. }: &State, now: Moment) -> Option<String> {
    match node.stage() {
        _ if hindrance(node, now) == Some(Hindrance::Store) => {
            Some("the marker cannot be read, so nobody is served; that ends by itself when the store answers".into())
        }
        Stage::Claiming { until } => Some(format!("the last leader's grace ends in {:.1?}", until.since(now))),
        _ => node.hindrance().map(|hindrance| hindrance.to_string()).or_else(|| peer_trouble.clone()),
    }
}

impl Subject for Shared {
    fn status(&self) -> Status {
        self.look(|state, now| self.describe(state, now))
    }

    fn latencies(&self) -> Vec<Latency> {
        let latencies = [
            ("replication_ack", "From shipping log bytes to the standby's answer, sampled.", &*self.round_trips),
            ("marker_request", "Reads and swaps of the marker.", &self.marker_times),
        ];
        latencies.map(|(name, help, times)| Latency { name, help, micros: times.micros() }).into()
    }

    fn switchover(&self) -> Pin<Box<dyn Future<Output = Result<String, String>> + Send>> {
        let (status, (verdict, answer)) = (self.status(), oneshot::channel());
        let asked = match status {
            Status { serving: false, role, .. } => {
                Err(format!("this node does not serve: it is {}; ask the leader", role.name()))
            }
            Status { covered: false, .. } => Err("the pair is Solo, so there is no standby to hand over to".into()),
            _ => self.switchovers.try_send(verdict).map_err(|_| "a switchover is under way".into()),
        };
        Box::pin(async move {
            asked?;
            answer.await.unwrap_or_else(|_| Err("this node has stopped for another reason; see its log".into()))
        })
    }
}
