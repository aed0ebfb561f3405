//! Heartbeats. Each node dials the other in every role, on a connection that carries nothing else.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::time::{sleep, timeout};
use zf_ha::POLICY;

use crate::peer::{Beat, Connection, Mismatch, PeerError, Request};
use crate::state::Shared;

impl Shared {
    pub async fn dial(&self, peer: &str) -> Result<Connection, PeerError> {
        timeout(POLICY.suspicion, Connection::dial(peer, self.volume.master(), self.outside.entropy.salt())).await?
    }
}

/// A starting node asks its peer before it does anything. That it gets no answer is no reason to stop.
pub(crate) async fn introduce(shared: &Shared, peer: &str) -> Result<(), Mismatch> {
    let exchange = async { beat(shared, &mut shared.dial(peer).await?).await };
    match timeout(POLICY.marker_check, exchange).await {
        Ok(Err(PeerError::Mismatch(mismatch))) => Err(mismatch),
        _ => Ok(()),
    }
}

pub(crate) async fn keep_beating(shared: Arc<Shared>, peer: String) {
    loop {
        let Err(error) = converse(&shared, &peer).await;
        let trouble = format!("cannot reach the other node at {peer}: {error}");
        shared.tell(|state, _| state.answerer = None);
        let last = shared.state.lock().peer_trouble.replace(trouble.clone());
        if last.is_none() || (matches!(error, PeerError::Mismatch(_)) && last.as_ref() != Some(&trouble)) {
            tracing::warn!("{trouble}");
        }
        sleep(POLICY.heartbeat).await;
    }
}

async fn converse(shared: &Shared, peer: &str) -> Result<Infallible, PeerError> {
    let mut connection = shared.dial(peer).await?;
    loop {
        let sent = shared.look(|state, now| state.report(now));
        beat(shared, &mut connection).await?;
        shared.state.lock().peer_trouble = None;
        // News does not wait for the next beat.
        let has_news = shared.changed.until(|| shared.look(|state, now| state.report(now) != sent));
        let _quiet = timeout(POLICY.heartbeat, has_news).await;
    }
}

async fn beat(shared: &Shared, connection: &mut Connection) -> Result<(), PeerError> {
    let (beat, asked_at) = shared.look(|state, now| (state.beat(now), now));
    let exchange = async {
        connection.send(&Request::Beat(Box::new(beat))).await?;
        connection.receive::<Result<Beat, String>>().await
    };
    let answer = timeout(POLICY.suspicion, exchange).await??.map_err(Mismatch::Unwelcome)?;
    let heard = shared.tell(|state, now| state.hear(now, Some(asked_at), answer));
    Ok(heard.map_err(|objection| Mismatch::Unwelcome(objection.to_string()))?)
}
