//! `/metrics` and `/health/ready`. A connection carries one request, so an idle client holds no place for long.

use std::convert::Infallible;
use std::sync::Arc;
use std::{future, io};

use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::accept::{CLIENT_WAIT, accept_each};
use crate::metrics::Metrics;
use crate::{Checks, Status, Subject};

const MAX_HEAD_BYTES: usize = 16 << 10;
const TEXT: &str = "text/plain; charset=utf-8";
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Runs for ever.
pub async fn serve_http(listener: TcpListener, subject: Arc<dyn Subject>) {
    accept_each(|| listener.accept(), |stream| answer(stream, subject.clone())).await;
}

async fn answer(stream: TcpStream, subject: Arc<dyn Subject>) -> io::Result<()> {
    let service = service_fn(move |request| future::ready(Ok::<_, Infallible>(respond(&request, &*subject))));
    let connection = http1::Builder::new()
        .keep_alive(false)
        // `nc` shuts its half as soon as it has sent the request.
        .half_close(true)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    timeout(CLIENT_WAIT, connection).await?.map_err(io::Error::other)
}

fn respond<Body>(request: &Request<Body>, subject: &dyn Subject) -> Response<String> {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut refusal = response(StatusCode::METHOD_NOT_ALLOWED, TEXT, "Use GET.\n".into());
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return refusal;
    }
    match request.uri().path() {
        "/metrics" => {
            let metrics =
                Metrics { status: subject.status(), latencies: subject.latencies(), measures: subject.measures() };
            response(StatusCode::OK, PROMETHEUS_TEXT, metrics.to_string())
        }
        "/health/ready" => readiness(&subject.status()),
        _ => response(StatusCode::NOT_FOUND, TEXT, "Try /metrics or /health/ready.\n".into()),
    }
}

/// Load balancers pass this on to anyone, so it names no node. Stopped writes leave a node ready: reads go on, and no
/// other node would have more copies.
fn readiness(Status { serving, role, mode, replication, checks, .. }: &Status) -> Response<String> {
    let code = if *serving { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let mut body = json!({ "ready": serving, "role": role, "mode": mode, "replication": replication });
    if let Some(Checks { writes_stopped, .. }) = checks {
        body["writes"] = json!(if *serving && writes_stopped.is_none() { "accepted" } else { "stopped" });
        body["reason"] = json!(writes_stopped);
    }
    response(code, "application/json", format!("{body}\n"))
}

fn response(code: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    Response::builder()
        .status(code)
        .header(CONTENT_TYPE, content_type)
        // A node's name may look like markup.
        .header(X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(CACHE_CONTROL, "no-store")
        .body(body)
        .expect("the headers are constants")
}
