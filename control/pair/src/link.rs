//! The leader's link to the standby: making it, judging when the gate may wait for it, and giving it up.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::time::{sleep, timeout};
use zf_engine::{Link, Shipper};
use zf_ha::{Incarnation, Leadership, Moment, POLICY, Stage, Standby};
use zf_log::{Log, Position};

use crate::life::Socket;
use crate::peer::{Line, PeerError, Request, Resume};
use crate::state::{Shared, State, TICK};

/// A link that is slower than the writers would never catch up. Then they have to slow down.
const MOST_ROUNDS: u32 = 5;

pub(crate) struct Linker {
    pub shared: Arc<Shared>,
    pub peer: String,
    pub leadership: Leadership,
    pub log: Arc<Log>,
    pub shipper: Arc<Shipper<Socket>>,
}

/// Why a standby is left behind.
#[derive(Debug, thiserror::Error)]
enum Loss {
    #[error("{0}")]
    Broken(String),
    #[error("it has stopped following")]
    NotFollowing,
    #[error("it has sent no heartbeat for {:?}", POLICY.patience)]
    Silent,
    #[error("it has accepted nothing for {:?}", POLICY.patience)]
    Stalled,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// The gate will wait for it once it has been quick to get to the `head` that the log had at `since`.
    CatchingUp {
        head: Position,
        since: Moment,
        rounds: u32,
    },
    /// The gate waits for it. Records up to `unheld` were acknowledged without it.
    Joining {
        unheld: Position,
    },
    Covering,
    Connected,
}

impl Linker {
    pub async fn run(self) {
        loop {
            let is_there = |state: &State, now: Moment| now.since(heard_at(state)) <= POLICY.ack_fresh;
            let standby = self.shared.until(|state, now| state.node.candidate().filter(|_| is_there(state, now))).await;
            match timeout(POLICY.suspicion, self.connect(standby)).await.unwrap_or_else(|late| Err(late.into())) {
                Ok((link, line)) => {
                    let mut step = Step::CatchingUp { head: self.log.head(), since: self.shared.now(), rounds: 0 };
                    let Err(loss) = self.watch(&link, standby, &mut step).await;
                    self.shipper.detach();
                    drop(line);
                    self.shared.tell(|state, _| {
                        state.node.standby_is(Standby::Absent);
                        match (state.node.stage(), step) {
                            (Stage::Leading, Step::Connected) => {
                                tracing::warn!("switching to Solo, as the standby is lost: {loss}")
                            }
                            (Stage::Leading, _) => tracing::info!("the standby has not caught up: {loss}"),
                            _ => {}
                        }
                    });
                }
                Err(error) => tracing::debug!("cannot ship the log to {}: {error}", self.peer),
            }
            sleep(POLICY.heartbeat).await;
        }
    }

    async fn connect(&self, standby: Incarnation) -> Result<(Arc<Link<Socket>>, Line), PeerError> {
        let mut connection = self.shared.dial(&self.peer).await?;
        connection.send(&Request::Ship(self.leadership)).await?;
        let Resume { incarnation, accepted } = connection.receive().await?;
        // While the marker may name one incarnation, what another has accepted must not open the gate.
        if incarnation != standby {
            return Err(PeerError::Stranger);
        }
        let is_remote = connection.is_remote()?;
        let (wire, line) = connection.into_wire()?;
        Ok((self.shipper.attach(wire, accepted, is_remote), line))
    }

    async fn watch(&self, link: &Link<Socket>, standby: Incarnation, step: &mut Step) -> Result<Infallible, Loss> {
        let (mut last_look, mut awake_since) = (self.shared.now(), self.shared.now());
        let (mut last_accepted, mut moved_at) = (link.accepted(), last_look);
        loop {
            let (seen, now, accepted) = (self.shared.changed.rings(), self.shared.now(), link.accepted());
            // Time in which we did not run is not held against it.
            if now.since(std::mem::replace(&mut last_look, now)) > POLICY.ack_fresh {
                awake_since = now;
            }
            if std::mem::replace(&mut last_accepted, accepted) != accepted || accepted == link.shipped() {
                moved_at = now;
            }
            let is_overdue = |last: Moment| now.since(last.max(awake_since)) >= POLICY.patience;
            self.shared.look(|state, _| match link.failure() {
                Some(failure) => Err(Loss::Broken(failure.to_string())),
                None if state.node.candidate() != Some(standby) => Err(Loss::NotFollowing),
                None if is_overdue(heard_at(state)) => Err(Loss::Silent),
                None if is_overdue(moved_at) => Err(Loss::Stalled),
                None => Ok(()),
            })?;
            *step = self.advance(*step, standby, accepted, now);
            let _ticked = timeout(TICK, self.shared.changed.rung_since(seen)).await;
        }
    }

    fn advance(&self, step: Step, standby: Incarnation, accepted: Position, now: Moment) -> Step {
        match step {
            Step::CatchingUp { head, since, rounds: rounds @ ..MOST_ROUNDS }
                if accepted >= head && now.since(since) > POLICY.ack_fresh =>
            {
                Step::CatchingUp { head: self.log.head(), since: now, rounds: rounds + 1 }
            }
            Step::CatchingUp { head, .. } if accepted >= head => self.shared.tell(|state, _| {
                state.node.standby_is(Standby::Joining(standby));
                Step::Joining { unheld: self.log.await_standby() }
            }),
            Step::Joining { unheld } if accepted >= unheld => {
                self.shared.tell(|state, _| state.node.standby_is(Standby::Covering(standby)));
                Step::Covering
            }
            Step::Covering if self.shared.look(|state, _| state.node.is_connected()) => {
                tracing::info!("standby connected");
                Step::Connected
            }
            step => step,
        }
    }
}

fn heard_at(state: &State) -> Moment {
    state.node.peer().map_or_else(Moment::default, |(_, heard_at)| *heard_at)
}
