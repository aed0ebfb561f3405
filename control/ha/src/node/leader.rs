//! A node whose record is active: its lease, and the way between Solo and Connected.
//!
//! Both ways the marker is the more cautious of the two. It names the standby only after the gate waits for that
//! standby and it has everything earlier. The gate stops waiting only after the marker has stopped naming it for good.
//! It is the other way round with journals: the gate relies on them only after they are named, and the names go only after
//! the bucket has all that rested on them. A standby that counts as a required copy is relied on in that way too.

use zf_log::{Epoch, JournalId};

use super::{Action, Context, Retirement, Role};
use crate::lease::Lease;
use crate::marker::{Incarnation, Marker, Phase, Unsynced};
use crate::policy::{Moment, Policy};
use crate::report::{Leadership, Report, Stance};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Leader {
    epoch: Epoch,
    lease: Lease,
    standby: Standby,
    /// The standby that the marker names, or may come to name through a swap that has not been answered.
    named: Option<Incarnation>,
    service: Service,
    reliance: Reliance,
}

/// What answers rest on besides the bucket. The marker must go on naming that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Reliance {
    on_journals: bool,
    on_standby: bool,
    /// Earlier answers rest on what is no longer relied on, until the upload has ended.
    is_ending: bool,
}

/// How far the link to the standby has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Standby {
    /// There is none, or it is far behind.
    Absent,
    /// It is close enough for the gate to wait for it.
    Joining(Incarnation),
    /// It has accepted all that was in the log when the gate began to wait for it.
    Covering(Incarnation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Service {
    NotBegun,
    Begun,
    Resigned,
    AllStored,
}

impl Leader {
    pub fn new(epoch: Epoch) -> Self {
        let (standby, service, reliance) = (Standby::Absent, Service::NotBegun, Reliance::default());
        Self { epoch, lease: Lease::default(), standby, named: None, service, reliance }
    }

    pub fn poll(&mut self, cx: &mut Context, now: Moment) -> Option<Action> {
        if self.service == Service::NotBegun && self.lease.is_valid(now) {
            self.service = Service::Begun;
            return Some(Action::Serve);
        }
        if let Some(action) = self.adjust_reliance(cx) {
            return Some(action);
        }
        if !cx.view.can_ask(now) {
            return None;
        }
        let period = match self.service {
            Service::NotBegun if self.lease.until().is_none() => return Some(cx.view.read(now)),
            // It waits to hear that its successor has come.
            Service::Resigned => cx.policy.heartbeat,
            _ if !self.lease.is_valid(now) => cx.policy.heartbeat,
            _ => cx.policy.marker_check,
        };
        if !cx.view.is_current() {
            return Some(cx.view.read(now));
        }
        if let Some(next) = self.change(cx) {
            return Some(cx.view.swap(next));
        }
        let is_due =
            (self.has_resigned() || !self.lease.has_fresh_ack(now, cx.policy)) && !cx.view.was_read_within(period, now);
        is_due.then(|| cx.view.read(now))
    }

    /// Those that both nodes can write, while the standby has everything.
    fn journals(&self, cx: &Context) -> Option<[JournalId; 2]> {
        let (report, _) = cx.peer.as_ref().filter(|(report, _)| self.is_followed_by(cx, report))?;
        let theirs = report.journal.filter(|_| self.standby == Standby::Covering(report.incarnation))?;
        Some([cx.journal.writable_in(self.epoch)?, theirs])
    }

    fn adjust_reliance(&mut self, cx: &Context) -> Option<Action> {
        let are_named =
            self.journals(cx).is_some_and(|journals| cx.view.marker().and_then(Marker::journals) == Some(journals));
        let (Reliance { on_journals, on_standby, is_ending }, is_covered) = (self.reliance, self.is_covered());
        if self.has_resigned() {
            return None;
        }
        if !is_ending && ((on_journals && !are_named) || (on_standby && !is_covered)) {
            self.reliance = Reliance { on_journals: false, on_standby: on_standby && is_covered, is_ending: true };
            return Some(Action::Upload);
        }
        if self.is_connected(cx) {
            self.reliance =
                Reliance { on_journals: are_named && !is_ending, on_standby: cx.settings.requires_standby, is_ending };
        }
        (self.reliance.on_journals && !on_journals).then_some(Action::RelyOnJournals)
    }

    fn is_covered(&self) -> bool {
        matches!(self.standby, Standby::Covering(_))
    }

    pub fn relies_on_standby(&self) -> bool {
        self.reliance.on_standby && self.is_covered()
    }

    pub fn uploaded(&mut self) {
        assert!(std::mem::take(&mut self.reliance.is_ending), "no upload was asked for");
    }

    /// The marker as it should be, if it is not certain to stay so.
    fn change(&mut self, cx: &Context) -> Option<Marker> {
        let (phase, unsynced) = match (self.service, self.standby) {
            // The standby may be taking over.
            (Service::Resigned, _) => return None,
            (Service::AllStored, _) => (Phase::Stopped, Unsynced::Nowhere),
            _ if self.reliance.on_journals || self.reliance.is_ending => return None,
            (_, Standby::Covering(standby)) => (Phase::Active, Unsynced::AlsoOn(standby)),
            (_, Standby::Joining(_) | Standby::Absent) => (Phase::Active, Unsynced::OnLeader),
        };
        let (journals, current) = (self.journals(cx).filter(|_| phase == Phase::Active), cx.view.marker()?);
        if (current.unsynced(), current.journals()) == (Some(unsynced), journals) && !cx.view.is_unsettled() {
            return None;
        }
        let mut marker = Marker { phase, ..cx.own_marker() };
        let term = marker.term.as_mut().expect("an active record has a term");
        (term.unsynced, term.journals) = (unsynced, journals);
        if let Unsynced::AlsoOn(standby) = unsynced {
            let (report, _) = cx.peer.as_ref().filter(|(report, _)| report.incarnation == standby)?;
            (marker, self.named) = (marker.with_member(&report.node), Some(standby));
        }
        Some(marker)
    }

    /// The marker is ours. `read_at` is when it was asked for, if it was read.
    pub fn marker_seen(&mut self, cx: &Context, marker: &Marker, read_at: Option<Moment>) -> Option<Role> {
        if marker.phase == Phase::Stopped {
            return Some(Role::Retired(Some(Retirement::Stopped)));
        }
        read_at.into_iter().for_each(|asked_at| self.lease.validated(asked_at, cx.policy));
        if marker.unsynced() == Some(Unsynced::OnLeader) && cx.view.is_at_rest() {
            self.named = None;
        }
        None
    }

    /// Only the standby that the marker names could replace us unasked, so only its promise is worth a grant.
    pub fn answered(&mut self, cx: &Context, now: Moment, asked_at: Moment, report: &Report) {
        if self.named == Some(report.incarnation) && self.is_followed_by(cx, report) {
            self.lease.acknowledged(now, asked_at, cx.policy);
        }
    }

    fn is_followed_by(&self, cx: &Context, report: &Report) -> bool {
        let ours = Leadership { incarnation: cx.me().incarnation, epoch: self.epoch };
        matches!(report.stance, Stance::Waiting { follows, .. } if follows == Some(ours))
    }

    pub fn candidate(&self, cx: &Context) -> Option<Incarnation> {
        let (report, _) = cx.peer.as_ref().filter(|(report, _)| self.is_followed_by(cx, report))?;
        let is_free = self.named.is_none_or(|named| named == report.incarnation);
        (is_free && self.service == Service::Begun).then_some(report.incarnation)
    }

    pub fn standby_is(&mut self, standby: Standby) {
        if let Standby::Joining(incarnation) | Standby::Covering(incarnation) = standby {
            assert!(
                self.named.is_none_or(|named| named == incarnation),
                "the gate waits for the standby that is named"
            );
        }
        self.standby = standby;
    }

    pub fn resign(&mut self) {
        if !self.has_resigned() {
            self.service = Service::Resigned;
        }
    }

    pub fn stored_everything(&mut self) {
        assert!(self.has_resigned(), "a leader that may still answer cannot have stored everything");
        self.service = Service::AllStored;
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn has_resigned(&self) -> bool {
        matches!(self.service, Service::Resigned | Service::AllStored)
    }

    pub fn authority(&self) -> Option<Moment> {
        self.lease.until().filter(|_| self.service == Service::Begun)
    }

    pub fn is_suspended(&self, now: Moment, policy: &Policy) -> bool {
        self.lease.is_suspended(now, policy)
    }

    pub fn is_solo(&self) -> bool {
        self.named.is_none() && self.standby == Standby::Absent
    }

    pub fn is_connected(&self, cx: &Context) -> bool {
        let Standby::Covering(standby) = self.standby else { return false };
        cx.view.is_at_rest() && cx.view.marker().and_then(Marker::unsynced) == Some(Unsynced::AlsoOn(standby))
    }
}
