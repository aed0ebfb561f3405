//! The calls. Each needs serving authority from its start to its end, and is UNAVAILABLE at once without it, which is
//! how the CSI driver finds the leader.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::stream::{self, Stream};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::sleep;
use tonic::Status;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;
use zf_admin::{CLIENT_WAIT, causes};
use zf_fs::Errno;
use zf_store::{Desk, NewDirectory, StoreError};

use crate::SERVICE;
use crate::messages::{Checkpoints, CreateDirectory, Created, Named, Stats, StreamStats};
use crate::stats::stats;

const MAX_MESSAGE_BYTES: usize = 64 << 10;
const MOST_CALLS: u32 = 32;
const AUTHORITY_POLL: Duration = Duration::from_millis(50);
const LEAST_INTERVAL: Duration = Duration::from_millis(250);

pub trait Node: Send + Sync + 'static {
    /// `None` unless the node holds serving authority now.
    fn desk(&self) -> Option<Desk>;
}

/// Serves one connection until it ends.
pub async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    node: Arc<dyn Node>,
) -> io::Result<()> {
    let has_called = AtomicBool::new(false);
    let service = service_fn(|request| {
        has_called.store(true, Relaxed);
        route(request, node.clone())
    });
    let mut builder = http2::Builder::new(TokioExecutor::new());
    // A peer that has vanished must not keep its place.
    builder.timer(TokioTimer::new()).keep_alive_interval(4 * CLIENT_WAIT).max_concurrent_streams(MOST_CALLS);
    // Nor must one that never calls. A gRPC client connects again when it wants to.
    tokio::select! {
        ended = builder.serve_connection(TokioIo::new(stream), service) => ended.map_err(io::Error::other),
        false = async { sleep(CLIENT_WAIT).await; has_called.load(Relaxed) } => Err(io::ErrorKind::TimedOut.into()),
    }
}

async fn route(request: Request<Incoming>, node: Arc<dyn Node>) -> Result<Response<Body>, Infallible> {
    let method = request.uri().path().strip_prefix(SERVICE).unwrap_or_default().to_owned();
    let call = Call { request, node };
    Ok(match &*method {
        "CreateDirectory" => {
            call.unary(async |desk, CreateDirectory { path, mode, uid, gid }| {
                desk.create_directory(path, NewDirectory { mode, uid, gid }).await.map(|is_new| Created { is_new })
            })
            .await
        }
        "RemoveDirectory" => call.unary(async |desk, Named { name }| desk.remove_directory(name).await).await,
        "Flush" => call.unary(async |desk, ()| desk.flush().await).await,
        "CreateCheckpoint" => {
            call.unary(async |desk, Named { name }| Ok(Checkpoints::from_iter([desk.create_snapshot(name).await?])))
                .await
        }
        "GetCheckpointInfo" => {
            call.unary(async |desk, Named { name }| {
                Ok(Checkpoints::from_iter([desk.snapshots().await?.named(&name)?]))
            })
            .await
        }
        "ListCheckpoints" => call.unary(async |desk, ()| Ok(Checkpoints::from_iter(desk.snapshots().await?.0))).await,
        "DeleteCheckpoint" => call.unary(async |desk, Named { name }| desk.delete_snapshot(name).await).await,
        "StreamStats" => call.stream_stats().await,
        "WatchFileAccess" | "WatchObjectAccess" => {
            Status::unimplemented("this server does not trace accesses").into_http()
        }
        _ => Status::unimplemented("there is no such method").into_http(),
    })
}

struct Call {
    request: Request<Incoming>,
    node: Arc<dyn Node>,
}

impl Call {
    async fn unary<Ask, Answer, Work>(self, work: impl Fn(Desk, Ask) -> Work + Copy) -> Response<Body>
    where
        Ask: Message + Default + 'static,
        Answer: Message + 'static,
        Work: Future<Output = Result<Answer, StoreError>>,
    {
        let node = &*self.node;
        let service = tower::service_fn(move |ask: tonic::Request<Ask>| async move {
            let work = work(serving(node)?, ask.into_inner());
            let answer = tokio::select! { answer = work => answer, lost = until_lost(node) => return Err(lost) };
            serving(node).and(answer.map(tonic::Response::new).map_err(explain))
        });
        grpc().unary(service, self.request).await
    }

    async fn stream_stats(self) -> Response<Body> {
        let service = tower::service_fn(|ask: tonic::Request<StreamStats>| {
            let interval = Duration::from_millis(ask.into_inner().interval_ms.into()).max(LEAST_INTERVAL);
            std::future::ready(
                serving(&*self.node).map(|_| tonic::Response::new(stats_of(self.node.clone(), interval))),
            )
        });
        grpc().server_streaming(service, self.request).await
    }
}

fn grpc<Answer: Message + 'static, Ask: Message + Default + 'static>() -> Grpc<ProstCodec<Answer, Ask>> {
    Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

/// Its first error ends the call.
fn stats_of(node: Arc<dyn Node>, interval: Duration) -> impl Stream<Item = Result<Stats, Status>> + use<> {
    stream::unfold((node, Duration::ZERO), move |(node, pause)| async move {
        tokio::select! { () = sleep(pause) => {}, _ = until_lost(&*node) => {} }
        Some((serving(&*node).map(|desk| stats(&desk)), (node, interval)))
    })
}

fn serving(node: &dyn Node) -> Result<Desk, Status> {
    node.desk().ok_or_else(|| Status::unavailable("this node does not serve; in a pair, ask the leader"))
}

async fn until_lost(node: &dyn Node) -> Status {
    loop {
        sleep(AUTHORITY_POLL).await;
        if let Err(lost) = serving(node) {
            return lost;
        }
    }
}

fn explain(error: StoreError) -> Status {
    let message = causes(&error);
    match error {
        StoreError::Closed | StoreError::Deposed => Status::unavailable(message),
        StoreError::Refused(Errno::ROFS) => Status::unavailable("writes are stopped, for want of copies"),
        StoreError::Refused(Errno::NOTDIR) => Status::failed_precondition(message),
        StoreError::Refused(Errno::NAMETOOLONG | Errno::INVAL)
        | StoreError::BadPath(_)
        | StoreError::BadSnapshotName => Status::invalid_argument(message),
        StoreError::NoSnapshot(_) => Status::not_found(message),
        StoreError::SnapshotExists(_) => Status::already_exists(message),
        StoreError::TooManySnapshots | StoreError::Refused(Errno::NOSPC) => Status::resource_exhausted(message),
        _ => Status::internal(message),
    }
}
