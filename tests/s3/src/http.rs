//! Connections, and the faults that break them.

use std::error::Error;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::CONTENT_LENGTH;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use s3s::auth::SimpleAuth;
use s3s::service::{S3Service, S3ServiceBuilder};
use s3s::{Body, HttpRequest, HttpResponse};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::endpoint::State;
use crate::operations::Operations;
use crate::{ACCESS_KEY, SECRET_KEY};

/// Hyper closes the connection on any of these.
type Broken = Box<dyn Error + Send + Sync>;

#[derive(Debug)]
pub(crate) enum Ending {
    Silence,
    HalfBody,
}

/// Travels with a request through `s3s`, which has no way to say that a reply should break.
#[derive(Clone, Default)]
pub(crate) struct EndingSlot(Arc<OnceLock<Ending>>);

impl EndingSlot {
    pub fn set(&self, ending: Ending) {
        self.0.set(ending).expect("a request has one action");
    }
}

pub(crate) async fn listen(socket: std::net::TcpListener, state: Arc<State>) {
    let mut builder = S3ServiceBuilder::new(Operations::new(state));
    builder.set_auth(SimpleAuth::from_single(ACCESS_KEY, SECRET_KEY));
    let service = builder.build();
    let listener = socket.set_nonblocking(true).and_then(|()| TcpListener::from_std(socket)).expect("a listener");
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else { continue };
        // It fails only if the client has gone already.
        let _ = stream.set_nodelay(true);
        let service = service.clone();
        let service = service_fn(move |request| answer(service.clone(), request));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        while connections.try_join_next().is_some() {}
    }
}

async fn answer(service: S3Service, request: hyper::Request<Incoming>) -> Result<HttpResponse, Broken> {
    let ((mut head, body), ending) = (request.into_parts(), EndingSlot::default());
    head.extensions.insert(ending.clone());
    let request = HttpRequest::from_parts(head, body.collect().await?.to_bytes().into());
    // Hyper drops this future when the client goes, but a request that has arrived must run its course.
    let response = tokio::spawn(async move { service.call(request).await }).await??;
    match ending.0.get() {
        None => Ok(response),
        Some(Ending::Silence) => Err("the hook closed the connection".into()),
        Some(Ending::HalfBody) => halve(response).await,
    }
}

async fn halve(response: HttpResponse) -> Result<HttpResponse, Broken> {
    let (mut head, body) = response.into_parts();
    let body = BodyExt::collect(body).await?.to_bytes();
    head.headers.insert(CONTENT_LENGTH, body.len().into());
    let cut = stream::once(async {
        // Hyper sends what it has only when the body keeps it waiting.
        tokio::task::yield_now().await;
        Err::<Frame<Bytes>, Broken>("the hook cut the body".into())
    });
    let frames = stream::iter([Ok(Frame::data(body.slice(..body.len() / 2)))]).chain(cut);
    Ok(HttpResponse::from_parts(head, Body::http_body_unsync(StreamBody::new(frames))))
}
