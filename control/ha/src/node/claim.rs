//! From a claim that has landed to an active record.

use zf_log::Epoch;

use super::leader::Leader;
use super::{Action, Context, Lineage, Role, Stage};
use crate::marker::{Marker, Phase, Term, Unsynced};
use crate::policy::Moment;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Claim {
    lineage: Lineage,
    step: Step,
    renewed_at: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Step {
    Grace {
        until: Moment,
    },
    /// The marker says `Opening`.
    MayFence,
    Fencing,
    /// We may have been paused and replaced before the fence took effect. Only a later read shows that no other term has
    /// begun, after which our tail would be void.
    Fenced,
    Confirming,
    MayRecover,
    Recovering,
    /// The other fence may be our successor's, and fencing again would depose it. A later read will tell.
    Overtaken,
    Rechecking,
    Activating {
        epoch: Epoch,
        token: u64,
    },
}

impl Claim {
    pub fn new(lineage: Lineage, now: Moment, grace_end: Moment) -> Self {
        Self { lineage, step: Step::Grace { until: grace_end }, renewed_at: now }
    }

    pub fn poll(&mut self, cx: &mut Context, now: Moment) -> Option<Action> {
        match self.step {
            Step::MayFence => {
                self.step = Step::Fencing;
                return Some(Action::Fence);
            }
            Step::MayRecover => {
                self.step = Step::Recovering;
                return Some(Action::Recover(self.lineage));
            }
            _ if !cx.view.can_ask(now) => return None,
            Step::Fenced | Step::Confirming => {
                self.step = Step::Confirming;
                return Some(cx.view.read(now));
            }
            Step::Overtaken | Step::Rechecking => {
                self.step = Step::Rechecking;
                return Some(cx.view.read(now));
            }
            _ if !cx.view.is_current() => return Some(cx.view.read(now)),
            _ => {}
        }
        let marker = cx.own_marker();
        let next = match self.step {
            Step::Grace { until } if now >= until => Marker { phase: Phase::Opening, ..marker },
            Step::Activating { epoch, token } => {
                let leader = cx.me().node.clone();
                let failovers =
                    marker.failovers + u64::from(marker.term.as_ref().is_some_and(|term| term.leader != leader));
                let term = Some(Term { leader, epoch, token, unsynced: Unsynced::OnLeader, journals: None });
                Marker { phase: Phase::Active, term, failovers, ..marker }
            }
            _ if now.since(self.renewed_at) >= cx.policy.renewal => marker,
            _ => return None,
        };
        self.renewed_at = now;
        Some(cx.view.swap(next))
    }

    /// The marker is ours.
    pub fn marker_seen(&mut self, marker: &Marker) -> Option<Role> {
        match (self.step, marker.phase) {
            (Step::Grace { .. }, Phase::Opening) | (Step::Rechecking, _) => self.step = Step::MayFence,
            (Step::Confirming, _) => self.step = Step::MayRecover,
            (Step::Activating { epoch, .. }, Phase::Active) => return Some(Role::Leader(Leader::new(epoch))),
            _ => {}
        }
        None
    }

    pub fn fenced(&mut self) {
        assert_eq!(self.step, Step::Fencing);
        self.step = Step::Fenced;
    }

    pub fn recovered(&mut self, epoch: Epoch, token: u64) {
        assert_eq!(self.step, Step::Recovering);
        self.step = Step::Activating { epoch, token };
    }

    pub fn start_over(&mut self) {
        assert!(matches!(self.step, Step::Fencing | Step::Recovering));
        self.step = Step::Overtaken;
    }

    pub fn stage(&self) -> Stage {
        if let Step::Grace { until } = self.step { Stage::Claiming { until } } else { Stage::Opening }
    }
}
