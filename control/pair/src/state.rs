//! The state machine behind a lock, and all that has to change in the same step as it does.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};
use zf_copies::Checker;
use zf_fs::InheritedLocks;
use zf_ha::{Identity, Incarnation, Leadership, Moment, Node, Report, Retirement, Stage, Stance};
use zf_log::{Authority, Bell, Journal, Latencies, Log, Mirror, Position};
use zf_store::{Follower, JournalDir, Outside, Unlocked};

use crate::peer::{Beat, Line, Watermarks};

/// How often the passing of time is looked at.
pub(crate) const TICK: Duration = Duration::from_millis(50);

/// Where the answer to `switchover` goes.
pub(crate) type Verdict = oneshot::Sender<Result<String, String>>;

pub(crate) struct Shared {
    pub me: Identity,
    pub volume: Arc<Unlocked>,
    pub outside: Outside,
    pub state: Mutex<State>,
    pub changed: Bell,
    pub switchovers: mpsc::Sender<Verdict>,
    pub marker_times: Latencies,
    pub round_trips: Arc<Latencies>,
    /// Runs the follower.
    pub bulk: Handle,
    pub mirror_memory: usize,
    pub required_copies: u8,
    /// The node's own, which has the single-copy decision.
    pub dir: PathBuf,
    pub wants_journal: bool,
    /// `None` also if it cannot be used.
    pub journal_dir: Option<Arc<JournalDir>>,
}

pub(crate) struct State {
    pub node: Node,
    pub following: Option<Followed>,
    pub leading: Option<Leading>,
    /// While it can be written.
    pub journal: Option<Arc<Journal>>,
    /// Of a leader that requires two copies.
    pub checker: Option<Checker>,
    pub is_swapping: bool,
    /// Whether the last request about the marker got no answer.
    pub marker_fails: bool,
    /// When the last request about the marker began that has been answered with its contents.
    pub marker_asked_at: Moment,
    /// The process is about to end, and must begin nothing.
    pub is_ending: bool,
    pub retirement: Option<Retirement>,
    /// Why the last attempt to reach the peer failed.
    pub peer_trouble: Option<String>,
    /// Who answers at the peer's address, and when the last heartbeat that it answered was sent.
    pub answerer: Option<(Incarnation, Moment)>,
}

/// What a standby has of one leadership. It is void once a later one has been read as active.
pub(crate) struct Followed {
    pub leadership: Leadership,
    pub mirror: Arc<Mirror>,
    pub locks: Arc<InheritedLocks>,
    pub follower: Option<Follower>,
    pub line: Option<Line>,
    /// From the leader's last heartbeat.
    pub watermarks: Option<Watermarks>,
}

pub(crate) struct Leading {
    pub log: Arc<Log>,
    pub indexed: watch::Receiver<Position>,
    /// The end of what was acknowledged on the word of a standby that no longer counts as a required copy.
    pub exposed: Position,
}

impl State {
    pub fn new(node: Node) -> Self {
        let (following, leading, journal, checker, is_swapping, marker_fails, marker_asked_at) = Default::default();
        let (is_ending, retirement, peer_trouble, answerer) = Default::default();
        Self {
            node,
            following,
            leading,
            journal,
            checker,
            is_swapping,
            marker_fails,
            marker_asked_at,
            is_ending,
            retirement,
            peer_trouble,
            answerer,
        }
    }

    /// Between its activation and its first client, a leader is still opening.
    pub fn report(&self, now: Moment) -> Report {
        let report = self.node.report(now);
        match report.stance {
            Stance::Leading(_) if self.leading.is_none() => Report { stance: Stance::Opening, ..report },
            _ => report,
        }
    }

    pub fn beat(&self, now: Moment) -> Beat {
        let watermarks = |Leading { log, indexed, .. }: &Leading| Watermarks {
            head: log.head(),
            durable: log.gate().durable(),
            indexed: *indexed.borrow(),
            connected: self.node.candidate().filter(|_| self.node.is_connected()),
            relies_on_journals: log.relies_on_journals(),
        };
        Beat { report: self.report(now), log: self.leading.as_ref().map(watermarks) }
    }

    /// Takes in a heartbeat of the peer's, or its answer to the one that was sent at `asked_at`.
    pub fn hear(
        &mut self,
        now: Moment,
        asked_at: Option<Moment>,
        Beat { report, log }: Beat,
    ) -> Result<(), zf_ha::Objection> {
        self.node.objection_to(&report.node, now).map_or(Ok(()), Err)?;
        let is_sender = |following: &&mut Followed| following.leadership.incarnation == report.incarnation;
        // A leader that hands over is no longer Connected, and yet its standby is as covered as ever.
        let log = log.filter(|_| report.ended.is_none());
        if let (Some(following), Some(log)) = (self.following.as_mut().filter(is_sender), log) {
            following.mirror.leader_has(log.durable, log.indexed);
            following.watermarks = Some(log);
            if log.connected.is_some() {
                self.node.told_connected();
            }
        }
        self.answerer = asked_at.map(|asked_at| (report.incarnation, asked_at)).or(self.answerer);
        match asked_at {
            Some(asked_at) => self.node.answered(now, asked_at, report),
            None => self.node.heard(now, report),
        }
        Ok(())
    }
}

impl Shared {
    pub fn now(&self) -> Moment {
        Moment(self.outside.clock.boot_time())
    }

    /// Reports an event, and wakes whoever waits for one.
    pub fn tell<T>(&self, event: impl FnOnce(&mut State, Moment) -> T) -> T {
        let result = self.step(event);
        self.changed.ring();
        result
    }

    /// Nobody can act on the machine's new state before the gate and the mirror have followed it.
    pub fn step<T>(&self, event: impl FnOnce(&mut State, Moment) -> T) -> T {
        let mut state = self.state.lock();
        let now = self.now();
        let result = event(&mut state, now);
        set_gate(&mut state, now);
        self.set_mirror(&mut state);
        result
    }

    pub fn look<T>(&self, question: impl FnOnce(&State, Moment) -> T) -> T {
        question(&self.state.lock(), self.now())
    }

    /// Waits until `question` has an answer. Only an event or a tick of the clock can bring one.
    pub async fn until<T>(&self, question: impl Fn(&State, Moment) -> Option<T>) -> T {
        loop {
            let seen = self.changed.rings();
            if let Some(answer) = self.look(&question) {
                return answer;
            }
            let _ticked = tokio::time::timeout(TICK, self.changed.rung_since(seen)).await;
        }
    }

    pub async fn retired(&self) -> Retirement {
        self.changed.until(|| self.state.lock().retirement.is_some()).await;
        self.state.lock().retirement.clone().expect("it stays")
    }

    fn set_mirror(&self, state: &mut State) {
        match (state.node.follows(), &mut state.following) {
            (Some(leadership), Some(following)) if following.leadership == leadership => {}
            (Some(leadership), following) => {
                let (mirror, _runtime) =
                    (Arc::new(Mirror::new(leadership.epoch, self.mirror_memory)), self.bulk.enter());
                let follower = Some(self.volume.clone().follow(mirror.clone()));
                *following = Some(Followed {
                    leadership,
                    mirror,
                    locks: Arc::default(),
                    follower,
                    line: None,
                    watermarks: None,
                });
                tracing::info!("following the leader of epoch {}", leadership.epoch);
                self.spend_decision();
            }
            (None, Some(following)) => {
                following.mirror.new_feed();
                following.line = None;
            }
            (None, None) => {}
        }
    }
}

fn set_gate(State { node, leading, .. }: &mut State, now: Moment) {
    let Some(Leading { log, exposed, .. }) = leading else { return };
    *exposed = log.rely_on_standby(node.relies_on_standby()).unwrap_or(*exposed);
    let authority = node.authority().filter(|_| !node.is_suspended(now));
    log.set_authority(authority.map_or(Authority::Suspended, |until| Authority::Until(until.0)));
    if node.stage() == Stage::Leading && node.is_solo() && log.gate().awaits_standby() {
        log.go_solo();
        // What was acknowledged in two copies now has one, so it should not wait for the next flush.
        log.cut();
    }
}
