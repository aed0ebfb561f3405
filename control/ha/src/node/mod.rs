//! One incarnation's part in the pair. It waits, then perhaps claims, leads and leaves, and never goes back: a node that
//! loses what it had claimed retires, and its next incarnation starts afresh.

mod claim;
mod journal;
mod leader;
mod view;
mod waiting;

use zf_log::{Epoch, JournalId, Position};

use self::claim::Claim;
use self::journal::OwnJournal;
use self::leader::Leader;
pub use self::leader::Standby;
use self::view::View;
pub use self::waiting::Hindrance;
use self::waiting::Waiting;
use crate::marker::{Identity, Incarnation, Marker, NodeId, Unsynced};
use crate::policy::{Moment, Policy};
use crate::report::{Leadership, OldJournal, Report, Stance};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    cx: Context,
    role: Role,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Settings {
    pub me: Identity,
    /// Decides only who is first to lead a volume.
    pub prefers_to_lead: bool,
    /// The operator vouches that no better candidate exists.
    pub force_recovery: bool,
    pub writes_journal: bool,
    pub old_journal: Option<OldJournal>,
    /// What is acknowledged must never come to have only the leader's copy.
    pub requires_standby: bool,
}

/// What every role works with.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Context {
    settings: Settings,
    policy: &'static Policy,
    view: View,
    journal: OwnJournal,
    /// The last report, and when it came.
    peer: Option<(Report, Moment)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Role {
    Waiting(Waiting),
    Claim(Claim),
    Leader(Leader),
    /// With the reason, until [`Node::poll`] has given it.
    Retired(Option<Retirement>),
}

/// What the driver is to do, and which method it reports to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Read the marker: [`Node::read_returned`] or [`Node::request_failed`].
    Read,
    /// Replace exactly the version last read or written: [`Node::swap_landed`], [`Node::swap_refused`] or
    /// [`Node::request_failed`].
    Swap(Box<Marker>),
    /// Open the index, which raises the epoch, and change nothing else: [`Node::fenced`] or [`Node::opening_was_fenced`].
    Fence,
    /// Seal and recover the log, and add only what is inherited: [`Node::recovered`] or [`Node::opening_was_fenced`].
    Recover(Lineage),
    /// Let clients in.
    Serve,
    /// Replace this node's journal with an empty one: [`Node::journal_begun`].
    BeginJournal(Epoch),
    /// Answer fsyncs once both journals have their records.
    RelyOnJournals,
    /// Stop doing so, and store in the bucket all that was answered so, or while [`Node::relies_on_standby`] held:
    /// [`Node::uploaded`].
    Upload,
    /// End the process.
    Retire(Retirement),
}

/// What becomes of the lineage token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lineage {
    /// Our tail of this epoch has all that the bucket lacks.
    Inherited { epoch: Epoch, token: u64 },
    /// The bucket has everything.
    Stored { token: u64 },
    /// It grows. Our journal of this epoch has all that was fsynced and that the bucket lacks.
    Journaled { epoch: Epoch, token: u64 },
    /// It grows, unless the index knows that every write was synced before it was acknowledged.
    Doubtful,
    /// It grows.
    Broken,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Retirement {
    #[error("this node has stopped")]
    Stopped,
    #[error("node {0} has taken the volume over, so this one stops; start it again to make it the standby")]
    Replaced(NodeId),
    #[error("the marker has been deleted, so this node stops")]
    MarkerGone,
    #[error(transparent)]
    Unwelcome(Objection),
}

/// Why a node cannot be part of the pair.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Objection {
    #[error("two nodes have the node_id {0}; give each its own")]
    DuplicateId(NodeId),
    #[error(
        "node {third} would be a third participant, beside {} and {}; a node that replaces one of them must take its node_id",
        pair[0], pair[1]
    )]
    ThirdParticipant { third: NodeId, pair: [NodeId; 2] },
}

/// How far a node has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Waiting,
    /// It may open the volume from then on.
    Claiming {
        until: Moment,
    },
    Opening,
    Leading,
    Leaving,
}

impl Node {
    pub fn new(settings: Settings, policy: &'static Policy, now: Moment) -> Self {
        let journal = OwnJournal::new(settings.old_journal.map(|old| old.id), settings.writes_journal);
        Self {
            cx: Context { settings, policy, view: View::default(), journal, peer: None },
            role: Role::Waiting(Waiting::new(now)),
        }
    }

    /// Call it until it returns `None`: after every event, and often enough for the policy's times.
    pub fn poll(&mut self, now: Moment) -> Option<Action> {
        let epoch = self.leader().map(Leader::epoch).or_else(|| Some(self.follows()?.epoch));
        if let Some((epoch, marker)) = epoch.zip(self.cx.view.marker())
            && let Some(action) = self.cx.journal.poll(epoch, marker)
        {
            return Some(action);
        }
        match &mut self.role {
            Role::Waiting(waiting) => waiting.poll(&mut self.cx, now),
            Role::Claim(claim) => claim.poll(&mut self.cx, now),
            Role::Leader(leader) => leader.poll(&mut self.cx, now),
            Role::Retired(reason) => reason.take().map(Action::Retire),
        }
    }

    pub fn read_returned(&mut self, now: Moment, marker: Option<Marker>) {
        let asked_at = self.cx.view.read_returned(now, marker);
        self.marker_seen(now, Some(asked_at));
    }

    pub fn swap_landed(&mut self, now: Moment) {
        self.cx.view.swap_landed(now);
        self.marker_seen(now, None);
    }

    /// The marker is no longer the version that the swap named.
    pub fn swap_refused(&mut self) {
        self.cx.view.swap_refused();
    }

    /// There was no answer. A swap may have landed, or may land at any later time.
    pub fn request_failed(&mut self, now: Moment) {
        self.cx.view.request_failed(now, self.cx.policy);
    }

    /// `read_at` is when the marker was asked for, if it was read.
    fn marker_seen(&mut self, now: Moment, read_at: Option<Moment>) {
        let cx = &self.cx;
        let next = match (&mut self.role, cx.view.marker()) {
            (Role::Retired(_), _) => None,
            (Role::Waiting(waiting), _) => waiting.marker_seen(cx, now),
            (_, None) => Some(Role::Retired(Some(Retirement::MarkerGone))),
            (_, Some(marker)) if !cx.owns(marker) => {
                Some(Role::Retired(Some(Retirement::Replaced(marker.owner.node.clone()))))
            }
            (Role::Claim(claim), Some(marker)) => claim.marker_seen(marker),
            (Role::Leader(leader), Some(marker)) => leader.marker_seen(cx, marker, read_at),
        };
        if let Some(role) = next {
            self.role = role;
        }
    }

    /// What to send as a heartbeat, or as the answer to one that [`Node::heard`] has just been told of.
    pub fn report(&self, now: Moment) -> Report {
        let Settings { me, prefers_to_lead, old_journal, .. } = &self.cx.settings;
        let stance = match self.stage() {
            Stage::Waiting => Stance::Waiting { follows: self.follows(), prefers_to_lead: *prefers_to_lead },
            Stage::Claiming { .. } => Stance::Claiming,
            Stage::Opening => Stance::Opening,
            Stage::Leading if self.is_suspended(now) => Stance::Suspended,
            Stage::Leading => Stance::Leading(self.leader().expect("it leads").epoch()),
            Stage::Leaving => Stance::Leaving,
        };
        let ended = if stance == Stance::Leaving { Some(me.incarnation) } else { self.cx.outlived_owner() };
        let journal = self.follows().and_then(|leader| self.cx.journal.writable_in(leader.epoch));
        Report { node: me.node.clone(), incarnation: me.incarnation, stance, ended, journal, old_journal: *old_journal }
    }

    /// The peer has sent a heartbeat.
    pub fn heard(&mut self, now: Moment, report: Report) {
        if let Role::Waiting(waiting) = &mut self.role {
            waiting.heard(&self.cx, now, &report);
        }
        self.cx.peer = Some((report, now));
    }

    /// The peer has answered the heartbeat that was sent at `asked_at`.
    pub fn answered(&mut self, now: Moment, asked_at: Moment, report: Report) {
        assert!(asked_at <= now, "an answer follows its question");
        if let Role::Leader(leader) = &mut self.role {
            leader.answered(&self.cx, now, asked_at, &report);
        }
        self.heard(now, report);
    }

    /// A witness has seen the process of this incarnation exit.
    pub fn witnessed(&mut self, ended: Incarnation) {
        if let Role::Waiting(waiting) = &mut self.role {
            waiting.proven(&self.cx, ended);
        }
    }

    /// The leader says that the marker names us as its standby. Reading that now saves a takeover one round trip.
    pub fn told_connected(&mut self) {
        let is_known = self.marker().and_then(Marker::unsynced) == Some(Unsynced::AlsoOn(self.cx.me().incarnation));
        if let (Role::Waiting(waiting), false) = (&mut self.role, is_known) {
            waiting.expect_news();
        }
    }

    /// This process has not been running for a while, so the peer's silence meanwhile says nothing.
    pub fn thawed(&mut self, now: Moment) {
        if let Role::Waiting(waiting) = &mut self.role {
            waiting.trust_from(now);
        }
    }

    pub fn fenced(&mut self) {
        self.claim().into_iter().for_each(Claim::fenced);
    }

    /// Everything up to the new epoch's first record is durable.
    pub fn recovered(&mut self, epoch: Epoch, token: u64) {
        self.claim().into_iter().for_each(|claim| claim.recovered(epoch, token));
    }

    /// Somebody else has opened the index. It may be a claimant that we have replaced, and that has yet to notice.
    pub fn opening_was_fenced(&mut self) {
        self.claim().into_iter().for_each(Claim::start_over);
    }

    /// How far the link to the standby has come.
    pub fn standby_is(&mut self, standby: Standby) {
        self.leader_mut().into_iter().for_each(|leader| leader.standby_is(standby));
    }

    /// `None` if it cannot be read. It is then kept for an operator, and this incarnation has no journal.
    pub fn old_journal_ends(&mut self, end: Option<Position>) {
        let old = self.cx.settings.old_journal.take().expect("there is one");
        self.cx.settings.old_journal = end.map(|_| OldJournal { end, ..old });
        if end.is_none() && self.cx.journal.held() == Some(old.id) {
            self.cx.journal = OwnJournal::new(None, false);
        }
    }

    /// `None` if it could not be made.
    pub fn journal_begun(&mut self, id: Option<JournalId>) {
        self.cx.journal.begun(id);
    }

    /// The last one begun takes no more writes. What it has still counts.
    pub fn journal_failed(&mut self) {
        self.cx.journal.failed();
    }

    pub fn uploaded(&mut self) {
        self.leader_mut().into_iter().for_each(Leader::uploaded);
    }

    /// The gate is shut for good. From here on our reports are the proof of it.
    pub fn resign(&mut self) {
        self.leader_mut().into_iter().for_each(Leader::resign);
    }

    /// After [`Node::resign`]: all that was acknowledged is in the bucket.
    pub fn stored_everything(&mut self) {
        self.leader_mut().into_iter().for_each(Leader::stored_everything);
    }

    pub fn stage(&self) -> Stage {
        match &self.role {
            Role::Waiting(_) => Stage::Waiting,
            Role::Claim(claim) => claim.stage(),
            Role::Leader(leader) if !leader.has_resigned() => Stage::Leading,
            Role::Leader(_) | Role::Retired(_) => Stage::Leaving,
        }
    }

    /// Replies may leave until then.
    pub fn authority(&self) -> Option<Moment> {
        self.leader()?.authority()
    }

    /// Whether clients are to be sent away, until the marker can be read again.
    pub fn is_suspended(&self, now: Moment) -> bool {
        self.leader().is_some_and(|leader| leader.is_suspended(now, self.cx.policy))
    }

    /// Whether a mutation may be acknowledged that no standby has.
    pub fn is_solo(&self) -> bool {
        self.leader().is_some_and(Leader::is_solo)
    }

    /// Whether the standby has everything, and may take over.
    pub fn is_connected(&self) -> bool {
        self.leader().is_some_and(|leader| leader.is_connected(&self.cx))
    }

    /// Whether what the standby accepts counts as a second copy, where one is required.
    pub fn relies_on_standby(&self) -> bool {
        self.leader().is_some_and(Leader::relies_on_standby)
    }

    /// The incarnation that the log may be shipped to now, and whose acceptance of it may then open the gate.
    pub fn candidate(&self) -> Option<Incarnation> {
        self.leader()?.candidate(&self.cx)
    }

    /// The leader whose log and heartbeats may be acknowledged.
    pub fn follows(&self) -> Option<Leadership> {
        if let Role::Waiting(waiting) = &self.role { waiting.follows(&self.cx) } else { None }
    }

    /// What keeps this node from replacing a leader that is not there.
    pub fn hindrance(&self) -> Option<Hindrance> {
        if let Role::Waiting(waiting) = &self.role { waiting.hindrance(&self.cx) } else { None }
    }

    /// Why nothing that `other` says may be heeded.
    pub fn objection_to(&self, other: &NodeId, now: Moment) -> Option<Objection> {
        let me = &self.cx.settings.me.node;
        if other == me {
            return Some(Objection::DuplicateId(me.clone()));
        }
        // Until the marker names two nodes, the place belongs to the one that is using it.
        let present = self.peer().filter(|(_, heard_at)| now.since(*heard_at) < self.cx.policy.suspicion);
        let pair = match self.marker().map(|marker| &marker.members[..]) {
            Some([one, two]) => [one.clone(), two.clone()],
            _ => [me.clone(), present?.0.node.clone()],
        };
        (!pair.contains(other)).then(|| Objection::ThirdParticipant { third: other.clone(), pair })
    }

    /// The one on this node's disk.
    pub fn journal(&self) -> Option<JournalId> {
        self.cx.journal.held()
    }

    /// As last read or written.
    pub fn marker(&self) -> Option<&Marker> {
        self.cx.view.marker()
    }

    /// The peer's last report, and when it came.
    pub fn peer(&self) -> Option<&(Report, Moment)> {
        self.cx.peer.as_ref()
    }

    fn claim(&mut self) -> Option<&mut Claim> {
        if let Role::Claim(claim) = &mut self.role { Some(claim) } else { None }
    }

    fn leader(&self) -> Option<&Leader> {
        if let Role::Leader(leader) = &self.role { Some(leader) } else { None }
    }

    fn leader_mut(&mut self) -> Option<&mut Leader> {
        if let Role::Leader(leader) = &mut self.role { Some(leader) } else { None }
    }
}

impl Context {
    fn me(&self) -> &Identity {
        &self.settings.me
    }

    fn owns(&self, marker: &Marker) -> bool {
        marker.owner.incarnation == self.me().incarnation
    }

    /// The marker's owner, if it is an earlier holder of the lock that we hold.
    fn outlived_owner(&self) -> Option<Incarnation> {
        let marker = self.view.marker().filter(|marker| !self.owns(marker))?;
        (marker.owner.node == self.me().node && marker.owner.lock == self.me().lock).then_some(marker.owner.incarnation)
    }

    /// The marker of a node that has claimed it.
    fn own_marker(&self) -> Marker {
        self.view.marker().expect("a node whose marker is gone has retired").clone()
    }
}
