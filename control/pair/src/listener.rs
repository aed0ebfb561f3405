//! The replication port: the peer's heartbeats, the leader's log, and the word of a witness.
//!
//! Anybody may connect, as readiness probes do. Until a connection has shown that it has the key, it gets little time.

use std::sync::Arc;
use std::thread;

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use zf_engine::{LinkError, ListenError, Listener, Recipient, Wire};
use zf_ha::{Leadership, Objection, POLICY, Report};

use crate::life::Socket;
use crate::peer::{self, Beat, Connection, PeerError, Request, Resume, read_array};
use crate::state::Shared;
use crate::witness;

const MOST_STRANGERS: usize = 256;

/// Runs the data path's receiver, on the calling thread.
pub(crate) type Receive = Arc<dyn Fn(Wire<Socket>, Recipient) -> LinkError + Send + Sync>;

/// Has `runtime` take the connections of a TCP address that was bound beforehand.
pub fn listen_on(listener: &Listener, runtime: &Handle) -> Result<TcpListener, ListenError> {
    let (socket, _runtime) = (Arc::into_inner(listener.listen()?).expect("it is new"), runtime.enter());
    let socket = std::net::TcpListener::from(socket);
    socket.set_nonblocking(true).and_then(|()| TcpListener::from_std(socket)).map_err(|source| listener.error(source))
}

pub(crate) async fn listen(shared: Arc<Shared>, listener: TcpListener, receive: Receive) {
    let strangers = Arc::new(Semaphore::new(MOST_STRANGERS));
    loop {
        let stranger = strangers.clone().acquire_owned().await.expect("it is never closed");
        match listener.accept().await {
            Ok((stream, _)) => {
                let (shared, receive) = (shared.clone(), receive.clone());
                // The dialer reports whatever goes wrong.
                tokio::spawn(async move { drop(answer(&shared, stream, stranger, receive).await) });
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection on the replication port: {error}");
                sleep(POLICY.marker_check).await;
            }
        }
    }
}

async fn answer(
    shared: &Shared,
    stream: TcpStream,
    stranger: OwnedSemaphorePermit,
    receive: Receive,
) -> Result<(), PeerError> {
    let Some((mut connection, mut request)) = timeout(POLICY.suspicion, admit(shared, stream)).await?? else {
        return Ok(());
    };
    drop(stranger);
    if let Request::Beat(beat) = &request
        && is_twin(shared, &beat.report).await
    {
        return connection.send(&Err::<Beat, _>(Objection::DuplicateId(beat.report.node.clone()).to_string())).await;
    }
    loop {
        let beat = match request {
            Request::Beat(beat) => *beat,
            Request::Ship(leadership) => return take_log(shared, connection, leadership, receive).await,
        };
        let answer = shared.tell(|state, now| state.hear(now, None, beat).map(|()| state.beat(now)));
        let exchange = async {
            connection.send(&answer.map_err(|objection| objection.to_string())).await?;
            connection.receive().await
        };
        request = timeout(POLICY.abandoned, exchange).await??;
    }
}

/// Whether the newcomer has our peer's name while that peer goes on answering. One that has restarted does not.
async fn is_twin(shared: &Shared, newcomer: &Report) -> bool {
    let arrived = shared.now();
    let verdict = shared.until(|state, _| match (state.answerer, state.node.peer()) {
        (Some((incarnation, asked_at)), Some((peer, _)))
            if peer.node == newcomer.node && incarnation != newcomer.incarnation =>
        {
            (asked_at > arrived).then_some(true)
        }
        _ => Some(false),
    });
    timeout(POLICY.patience, verdict).await.unwrap_or(false)
}

/// Returns the first request, unless the connection was a witness's.
async fn admit(shared: &Shared, mut stream: TcpStream) -> Result<Option<(Connection, Request)>, PeerError> {
    let master = shared.volume.master();
    match &read_array(&mut stream).await? {
        peer::MAGIC => {
            let mut connection = Connection::accept(stream, master, shared.outside.entropy.salt()).await?;
            connection.receive().await.map(|request| Some((connection, request)))
        }
        witness::MAGIC => {
            let ended = witness::believe(&read_array(&mut stream).await?, master).ok_or(PeerError::Stranger)?;
            shared.tell(|state, _| state.node.witnessed(ended));
            Ok(None)
        }
        _ => Err(PeerError::Stranger),
    }
}

async fn take_log(
    shared: &Shared,
    mut connection: Connection,
    leadership: Leadership,
    receive: Receive,
) -> Result<(), PeerError> {
    let fed = shared.look(|state, _| {
        let following = state.following.as_ref().filter(|_| state.node.follows() == Some(leadership))?;
        Some(Recipient {
            mirror: following.mirror.clone(),
            feed: following.mirror.new_feed(),
            locks: following.locks.clone(),
        })
    });
    let Some(recipient) = fed else { return Ok(()) };
    // What we have accepted stays, since it may have been acknowledged.
    connection
        .send(&Resume { incarnation: shared.me.incarnation, accepted: recipient.mirror.progress().accepted })
        .await?;

    let (wire, line) = connection.into_wire()?;
    shared.step(|state, _| {
        let following = state.following.as_mut().filter(|following| following.leadership == leadership);
        following.map(|following| following.line = Some(line))
    });
    let run = move || tracing::info!("no longer receiving the log: {}", receive(wire, recipient));
    Ok(thread::Builder::new().name("mirror".into()).spawn(run).map(drop)?)
}
