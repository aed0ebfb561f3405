//! A node that does not own the marker: it follows the leader, and claims when it must and may.

use std::time::Duration;

use super::claim::Claim;
use super::{Action, Context, Lineage, Objection, Retirement, Role};
use crate::marker::{Incarnation, Marker, NodeId, Phase, Term, Unsynced};
use crate::policy::Moment;
use crate::report::{Leadership, Report, Stance};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Waiting {
    /// The last sign of the leader, or the moment from which we could have had one.
    trusted_at: Moment,
    /// The last incarnation that has been proven to have ended.
    ended: Option<Incarnation>,
    /// What our last claim rested on. It may land long after we have given up on its answer.
    attempt: Option<Grounds>,
    /// Whether the leader has said that the marker has changed.
    has_news: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Grounds {
    lineage: Lineage,
    needs_grace: bool,
}

/// Why a node may not lead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hindrance {
    #[error("the volume has never had a leader; start the node whose role is \"leader\"")]
    NotFirst,
    #[error(
        "node {0} led without this one and does not answer, so only it may have all acknowledged writes; start it or \
         let it reach this one, or if it is lost for good, restart this one with force_recovery"
    )]
    NeedsLeader(NodeId),
    #[error(
        "the other node may hold acknowledged writes that the bucket lacks, and has not handed them on; start it or \
         let it reach this one, or if it is lost for good, restart this one with force_recovery"
    )]
    NeedsStandby,
    #[error(
        "fsynced writes may be only in the two journals, and this node's is missing or outdated; start the other node, \
         or check journal_dir here, or if both journals are lost for good, restart this one with force_recovery"
    )]
    NeedsJournal,
}

impl Waiting {
    pub fn new(now: Moment) -> Self {
        Self { trusted_at: now, ended: None, attempt: None, has_news: false }
    }

    pub fn poll(&mut self, cx: &mut Context, now: Moment) -> Option<Action> {
        if !cx.view.can_ask(now) {
            return None;
        }
        if !cx.view.is_current() {
            return Some(cx.view.read(now));
        }
        if let Some(needs_grace) = self.vacancy(cx)
            && let Ok(lineage) = self.eligibility(cx)
        {
            self.attempt = Some(Grounds { lineage, needs_grace });
            return Some(cx.view.swap(claim(cx, lineage)));
        }
        let period = match (self.follows(cx), &cx.peer) {
            _ if self.has_news => cx.policy.heartbeat,
            (follows, Some((report, heard_at)))
                if now.since(*heard_at) <= cx.policy.ack_fresh && is_news(report, follows) =>
            {
                cx.policy.heartbeat
            }
            // It may be about to record a clean stop.
            (Some(leader), _) if self.ended == Some(leader.incarnation) && !self.suspects(cx, now) => {
                cx.policy.heartbeat
            }
            // The marker still names the old journal.
            (Some(leader), _) if cx.journal.is_outdated(leader.epoch) && !self.suspects(cx, now) => {
                cx.policy.marker_check
            }
            (Some(_), _) if !self.suspects(cx, now) => return None,
            _ if self.suspects(cx, now) && !self.has_looked_into_silence(cx) => Duration::ZERO,
            _ => cx.policy.marker_check,
        };
        (!cx.view.was_read_within(period, now)).then(|| cx.view.read(now))
    }

    /// Whether the marker may be replaced now, and if so whether its owner or an earlier one might still answer.
    fn vacancy(&self, cx: &Context) -> Option<bool> {
        let Some(marker) = cx.view.marker() else { return Some(false) };
        let owner = Some(marker.owner.incarnation);
        let is_forced = cx.settings.force_recovery;
        match marker.phase {
            Phase::Stopped => Some(false),
            Phase::Active if self.ended == owner || cx.outlived_owner() == owner => Some(false),
            // We acknowledge nothing while a claim may land, so one that has begun has to be seen through.
            Phase::Active => (is_forced || self.has_looked_into_silence(cx) || cx.view.is_unsettled()).then_some(true),
            // That its owner has ended would say nothing about the leader which it was waiting for.
            Phase::Claiming | Phase::Opening => {
                (is_forced || cx.view.stood_still() >= cx.policy.abandoned).then_some(true)
            }
        }
    }

    fn suspects(&self, cx: &Context, now: Moment) -> bool {
        now.since(self.trusted_at) >= cx.policy.suspicion
    }

    /// A standby does not watch the marker, so what it knew before it came to suspect the leader may be long outdated.
    fn has_looked_into_silence(&self, cx: &Context) -> bool {
        self.suspects(cx, cx.view.last_seen())
    }

    pub fn marker_seen(&mut self, cx: &Context, now: Moment) -> Option<Role> {
        self.has_news = false;
        let (marker, me) = (cx.view.marker()?, &cx.me().node);
        if cx.owns(marker) {
            let Grounds { lineage, needs_grace } = self.attempt.expect("only our claim names us");
            // Counting from now is safe whenever the claim landed, and whatever we have acknowledged since.
            let grace_end = if needs_grace { now + cx.policy.claim_grace } else { now };
            return Some(Role::Claim(Claim::new(lineage, now, grace_end)));
        }
        if !marker.has_room_for(me) && !cx.settings.force_recovery {
            let pair = [0, 1].map(|index| marker.members[index].clone());
            let objection = Objection::ThirdParticipant { third: me.clone(), pair };
            return Some(Role::Retired(Some(Retirement::Unwelcome(objection))));
        }
        None
    }

    pub fn heard(&mut self, cx: &Context, now: Moment, report: &Report) {
        if matches!(report.stance, Stance::Leading(_)) {
            self.trust_from(now);
        }
        report.ended.into_iter().for_each(|ended| self.proven(cx, ended));
    }

    pub fn proven(&mut self, cx: &Context, ended: Incarnation) {
        // The proof that counts is not given up for one that does not.
        if self.ended.is_none() || self.ended != cx.view.marker().map(|marker| marker.owner.incarnation) {
            self.ended = Some(ended);
        }
    }

    pub fn expect_news(&mut self) {
        self.has_news = true;
    }

    pub fn trust_from(&mut self, now: Moment) {
        self.trusted_at = now;
    }

    /// Only an incarnation that we have read as active since our last claim.
    pub fn follows(&self, cx: &Context) -> Option<Leadership> {
        let has_looked = cx.view.is_at_rest() && (cx.view.is_current() || self.attempt.is_none());
        let marker = cx.view.marker().filter(|marker| has_looked && marker.phase == Phase::Active)?;
        let epoch = marker.term.as_ref()?.epoch;
        (marker.owner.node != cx.me().node).then_some(Leadership { incarnation: marker.owner.incarnation, epoch })
    }

    pub fn hindrance(&self, cx: &Context) -> Option<Hindrance> {
        let is_vacant = cx.view.is_current() && self.has_looked_into_silence(cx) && self.vacancy(cx).is_some();
        self.eligibility(cx).err().filter(|_| is_vacant)
    }

    /// A node may lead if nobody else can have acknowledged writes that it lacks. With journals it is enough that it has all
    /// fsynced ones, and that nobody who has more is heard.
    fn eligibility(&self, cx: &Context) -> Result<Lineage, Hindrance> {
        let is_forced = cx.settings.force_recovery;
        let found = match cx.view.marker().and_then(|marker| Some((marker, marker.term.as_ref()?))) {
            None => first_term(cx),
            Some((_, term)) if term.unsynced == Unsynced::AlsoOn(cx.me().incarnation) => {
                Ok(Lineage::Inherited { epoch: term.epoch, token: term.token })
            }
            Some((_, term)) if term.journals.is_none() => without_journals(cx, term),
            Some((marker, _)) if !cx.journal.is_named_by(marker) => Err(Hindrance::NeedsJournal),
            Some((marker, _)) if !is_forced && self.may_be_outdone(cx, marker) => Err(Hindrance::NeedsStandby),
            Some((_, term)) => Ok(Lineage::Journaled { epoch: term.epoch, token: term.token }),
        };
        found.or_else(|hindrance| if is_forced { Ok(Lineage::Broken) } else { Err(hindrance) })
    }

    /// Whether the peer may be one that still has the unsynced writes in its memory, or that has the longer journal.
    fn may_be_outdone(&self, cx: &Context, marker: &Marker) -> bool {
        if cx.settings.old_journal.is_some_and(|ours| ours.end.is_none() && cx.journal.held() == Some(ours.id)) {
            return true;
        }
        let Some((report, heard_at)) = &cx.peer else { return !self.has_looked_into_silence(cx) };
        let is_leader = marker.phase == Phase::Active && marker.owner.incarnation == report.incarnation;
        let is_heir = marker.unsynced() == Some(Unsynced::AlsoOn(report.incarnation));
        (is_leader || is_heir || may_have_longer_journal(cx, report, marker))
            && cx.view.last_seen().since(*heard_at) < cx.policy.suspicion
    }
}

/// Both journals have every fsync, unless a disk has lost the end of one. Only the other can show that.
fn may_have_longer_journal(cx: &Context, peer: &Report, marker: &Marker) -> bool {
    let Some((ours, theirs)) = cx.settings.old_journal.zip(peer.old_journal) else { return false };
    let is_named = |id| marker.journals().is_some_and(|named| named.contains(&id));
    is_named(ours.id) && is_named(theirs.id) && (theirs.end.is_none() || ours.end < theirs.end)
}

/// Whether the sender leads, and is not the one that we follow.
fn is_news(report: &Report, follows: Option<Leadership>) -> bool {
    matches!(report.stance, Stance::Leading(epoch) if follows != Some(Leadership { incarnation: report.incarnation, epoch }))
}

/// Whoever has claimed the marker first, or may.
fn first_term(cx: &Context) -> Result<Lineage, Hindrance> {
    let defers = |(peer, _): &(Report, Moment)| {
        matches!(peer.stance, Stance::Waiting { prefers_to_lead: false, .. }) && cx.me().node < peer.node
    };
    let may_lead = cx.view.marker().is_some() || cx.settings.prefers_to_lead || cx.peer.as_ref().is_some_and(defers);
    may_lead.then_some(Lineage::Doubtful).ok_or(Hindrance::NotFirst)
}

/// For a node that is not the term's standby, when all that was fsynced is in the bucket.
fn without_journals(cx: &Context, term: &Term) -> Result<Lineage, Hindrance> {
    let peer = cx.peer.as_ref().map(|(report, _)| report.incarnation);
    match term.unsynced {
        Unsynced::Nowhere => Ok(Lineage::Stored { token: term.token }),
        _ if term.leader != cx.me().node => Err(Hindrance::NeedsLeader(term.leader.clone())),
        Unsynced::OnLeader => Ok(Lineage::Doubtful),
        // That standby ran before we did. Whoever has spoken to us in its place came after it, and has no tail.
        Unsynced::AlsoOn(standby) if peer.is_some_and(|peer| peer != standby) => Ok(Lineage::Doubtful),
        Unsynced::AlsoOn(_) => Err(Hindrance::NeedsStandby),
    }
}

fn claim(cx: &Context, lineage: Lineage) -> Marker {
    let (owner, phase) = (cx.me().clone(), Phase::Claiming);
    let mut marker = match cx.view.marker() {
        Some(marker) => Marker { owner, phase, ..marker.clone() },
        None => Marker { counter: 0, owner, phase, term: None, members: Vec::new(), failovers: 0 },
    };
    // Once a journal's tail is stored, the log goes on from there, and what the standby has beyond it no longer fits.
    if let (Lineage::Journaled { .. }, Some(term)) = (lineage, &mut marker.term) {
        term.unsynced = Unsynced::OnLeader;
    }
    if cx.settings.force_recovery {
        marker.members.clear();
    }
    marker.with_member(&cx.me().node)
}
