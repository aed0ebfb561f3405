//! The task that asks the state machine what to do. It makes the requests about the marker, and passes the rest on.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use zf_ha::{Action, Hindrance, POLICY, Stage};
use zf_store::{MarkerObject, MarkerVersion, StoreError};

use crate::state::{Shared, State, TICK};

pub(crate) async fn decide(shared: Arc<Shared>, object: MarkerObject, duties: mpsc::UnboundedSender<Action>) {
    let requests = Arc::new(Requests { shared: shared.clone(), object, version: Mutex::default() });
    let (mut last_turn, mut told) = (shared.now(), Told::default());
    loop {
        let seen = shared.changed.rings();
        let action = shared.step(|state, now| {
            if now.since(std::mem::replace(&mut last_turn, now)) > POLICY.patience {
                state.node.thawed(now);
            }
            let action = if state.is_ending { None } else { state.node.poll(now) };
            state.is_swapping |= matches!(action, Some(Action::Swap(_)));
            told.update(state, now);
            action
        });
        match action {
            None => drop(timeout(TICK, shared.changed.rung_since(seen)).await),
            Some(request @ (Action::Read | Action::Swap(_))) => drop(tokio::spawn(requests.clone().make(request))),
            Some(Action::BeginJournal(epoch)) => drop(tokio::spawn(shared.clone().begin_journal(epoch))),
            Some(Action::RelyOnJournals) => shared.rely_on_journals(),
            Some(Action::Upload) => drop(tokio::spawn(shared.clone().upload())),
            Some(Action::Retire(reason)) => shared.tell(|state, _| {
                state.leading.iter().for_each(|leading| leading.log.gate().shut());
                state.retirement = Some(reason);
            }),
            // Nobody listens once the node's life is over.
            Some(duty) => drop(duties.send(duty)),
        }
    }
}

/// The state machine has one request at a time.
struct Requests {
    shared: Arc<Shared>,
    object: MarkerObject,
    version: Mutex<MarkerVersion>,
}

impl Requests {
    async fn make(self: Arc<Self>, request: Action) {
        let started = Instant::now();
        match timeout(POLICY.marker_timeout, self.ask(request)).await {
            Ok(Ok(())) => {
                self.shared.step(|state, _| state.marker_fails = false);
                return self.shared.marker_times.record(started.elapsed());
            }
            Ok(Err(error)) => {
                tracing::error!(error = &error as &dyn std::error::Error, "cannot use the marker");
                // The bucket retries whatever may pass, so this will not.
                tokio::time::sleep(POLICY.marker_check).await;
            }
            Err(_) => tracing::warn!("the store has not answered about the marker within {:?}", POLICY.marker_timeout),
        }
        self.shared.tell(|state, now| {
            (state.is_swapping, state.marker_fails) = (false, true);
            state.node.request_failed(now);
        });
    }

    async fn ask(&self, request: Action) -> Result<(), StoreError> {
        let asked_at = self.shared.now();
        let Action::Swap(next) = request else {
            let (marker, version) = self.object.read().await?;
            *self.version.lock() = version;
            self.shared.tell(|state, now| {
                state.marker_asked_at = asked_at;
                state.node.read_returned(now, marker);
            });
            return Ok(());
        };
        let expected = self.version.lock().clone();
        let landed = self.object.swap(expected, &next).await?.map(|version| *self.version.lock() = version);
        self.shared.tell(|state, now| {
            state.is_swapping = false;
            if landed.is_none() {
                return state.node.swap_refused();
            }
            state.marker_asked_at = asked_at;
            state.node.swap_landed(now);
        });
        Ok(())
    }
}

/// What the log has said of the node, so that each change gets one line.
#[derive(Default)]
struct Told {
    has_claimed: bool,
    is_suspended: bool,
    hindrance: Option<Hindrance>,
}

impl Told {
    fn update(&mut self, State { node, .. }: &State, now: zf_ha::Moment) {
        if let Stage::Claiming { until } = node.stage()
            && !std::mem::replace(&mut self.has_claimed, true)
        {
            if until > now {
                tracing::warn!("the last leader may be alive, so waiting out the grace of {:?}", POLICY.claim_grace);
            } else {
                tracing::info!("no other leader can answer, so taking over without a grace");
            }
        }
        match (std::mem::replace(&mut self.is_suspended, node.is_suspended(now)), self.is_suspended) {
            _ if node.stage() != Stage::Leading => {}
            (false, true) => {
                tracing::warn!("cannot confirm that this node still leads, so it serves nobody until it can")
            }
            (true, false) => tracing::info!("this node still leads, and serves again"),
            _ => {}
        }
        if let Some(hindrance) = node.hindrance().filter(|hindrance| self.hindrance.as_ref() != Some(hindrance)) {
            tracing::warn!("not taking over: {hindrance}");
            self.hindrance = Some(hindrance);
        }
        self.hindrance.take_if(|_| {
            node.peer().is_some_and(|(_, heard_at)| now.since(*heard_at) < POLICY.ack_fresh) && node.follows().is_some()
        });
    }
}
