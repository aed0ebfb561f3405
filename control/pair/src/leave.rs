//! How a node stops without taking the last copy of a write with it.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use zf_engine::{Engine, Farewell};
use zf_ha::{Moment, NodeId, POLICY, Report, Retirement, Stage, Stance};
use zf_log::Epoch;
use zf_store::{StoreError, Volume};

use crate::error::PairError;
use crate::state::{Shared, State, TICK, Verdict};

/// How long `switchover` waits for a node that has claimed the marker to serve.
const SWITCHOVER_PATIENCE: Duration = Duration::from_secs(45);

impl Shared {
    /// Returns when a node that does not lead may end. One that has followed a leader first makes sure that the leader is
    /// well, or that it could not replace it. Otherwise it takes over, and then stops as a leader.
    pub async fn step_aside(&self) {
        let try_to = |state: &mut State, now: Moment| {
            let leader_is_well = state.node.peer().is_some_and(|(report, heard_at)| {
                matches!(report.stance, Stance::Leading(_)) && now.since(*heard_at) <= POLICY.ack_fresh
            });
            let is_needless =
                state.node.stage() == Stage::Waiting && (leader_is_well || state.node.hindrance().is_some());
            state.is_ending = !state.is_swapping && (state.following.is_none() || is_needless);
            state.is_ending
        };
        if !self.step(try_to) {
            tracing::info!("this node may have writes that the bucket lacks, so it stops only once they are safe");
            while !self.step(try_to) {
                sleep(TICK).await;
            }
        }
    }

    /// Stops answering, says so, and stores the log as far as it can. Even a node that has been replaced does, since its
    /// successor may yet die. Then one of three things happens:
    ///
    /// - The standby claims the marker. That is a handover, or an error if it came before we resigned.
    /// - Nobody does, and everything is stored: the marker records a clean stop.
    /// - Nobody does, and a seal is in the way: somebody without the marker has the volume, which is an error.
    pub async fn leave(&self, mut volume: Volume, engine: Engine) -> Result<(), PairError> {
        volume.stop_chores().await;
        let hands_over = self.look(|state, _| state.node.is_connected()) && !volume.fs().log().gate().is_shut();
        let farewell = if hands_over { Farewell::Brief } else { Farewell::Thorough };
        tokio::task::spawn_blocking(move || engine.stop(farewell)).await.expect("a core that panics aborts");
        let goes_freely = self.tell(|state, _| {
            state.node.resign();
            state.retirement.is_none()
        });

        let epoch = volume.epoch();
        let outcome = tokio::select! {
            outcome = self.store_the_rest(volume, hands_over) => outcome?,
            // It has stored all that it inherited. A leader that lacks the store learns of it no other way.
            (successor, _) = self.successor(epoch) => Retirement::Replaced(successor),
        };
        match outcome {
            Retirement::Stopped => Ok(()),
            Retirement::Replaced(successor) if goes_freely => {
                tracing::info!("handed over to node {successor}");
                Ok(())
            }
            reason => Err(reason.into()),
        }
    }

    async fn store_the_rest(&self, volume: Volume, expects_successor: bool) -> Result<Retirement, StoreError> {
        let is_stored = tokio::select! {
            flushed = volume.flush() => flushed.is_ok(),
            () = async { self.retired().await; sleep(POLICY.claim_grace).await } => false,
        };
        let patience = if expects_successor || !is_stored { POLICY.suspicion } else { Duration::ZERO };
        if let Ok(reason) = timeout(patience, self.retired()).await {
            return Ok(reason);
        }
        if !is_stored {
            return Err(StoreError::Deposed);
        }
        let closed = volume.close().await;
        self.tell(|state, _| state.node.stored_everything());
        match self.retired().await {
            Retirement::Stopped => closed.map(|()| Retirement::Stopped),
            reason => Ok(reason),
        }
    }

    /// Waits until the peer serves in a later epoch.
    async fn successor(&self, ours: Epoch) -> (NodeId, Epoch) {
        self.until(|state, _| match state.node.peer()? {
            (report @ Report { stance: Stance::Leading(epoch), .. }, _) if *epoch > ours => {
                Some((report.node.clone(), *epoch))
            }
            _ => None,
        })
        .await
    }

    pub async fn report_switchover(&self, verdict: Verdict, ours: Epoch) {
        let gives_up = async {
            let was_replaced = matches!(self.retired().await, Retirement::Replaced(_));
            sleep(if was_replaced { SWITCHOVER_PATIENCE } else { POLICY.suspicion }).await;
        };
        let outcome = tokio::select! {
            (node, epoch) = self.successor(ours) => Ok(format!("node {node} leads, in epoch {epoch}")),
            () = gives_up => Err("the other node has not taken over; this one starts again, and either may lead".into()),
        };
        if verdict.send(outcome).is_ok() {
            // For the answer to leave.
            sleep(POLICY.heartbeat).await;
        }
    }
}
