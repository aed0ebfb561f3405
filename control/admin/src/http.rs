//! The console, `/metrics` and `/health/ready`. A connection carries one request, so an idle client holds no place for
//! long.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;
use std::{future, io};

use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::accept::{CLIENT_WAIT, accept_each};
use crate::metrics::Metrics;
use crate::{AdminToken, Subject, views};

const MAX_HEAD_BYTES: usize = 16 << 10;
const TEXT: &str = "text/plain; charset=utf-8";
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
const JSON: &str = "application/json";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The page reaches nothing but this server, and the browser refuses to parse any string of its scripts as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// The path, the type and the contents of each of the console's files.
const FILES: [(&str, &str, &str); 9] = [
    ("/", "text/html; charset=utf-8", include_str!("../console/index.html")),
    ("/console/icon.svg", "image/svg+xml", include_str!("../console/icon.svg")),
    ("/console/style.css", "text/css; charset=utf-8", include_str!("../console/style.css")),
    ("/console/main.js", SCRIPT, include_str!("../console/main.js")),
    ("/console/overview.js", SCRIPT, include_str!("../console/overview.js")),
    ("/console/activity.js", SCRIPT, include_str!("../console/activity.js")),
    ("/console/history.js", SCRIPT, include_str!("../console/history.js")),
    ("/console/chart.js", SCRIPT, include_str!("../console/chart.js")),
    ("/console/text.js", SCRIPT, include_str!("../console/text.js")),
];

struct Site {
    subject: Arc<dyn Subject>,
    token: AdminToken,
    started: Instant,
}

/// Runs for ever.
pub async fn serve_http(listener: TcpListener, subject: Arc<dyn Subject>, token: AdminToken) {
    let site = Arc::new(Site { subject, token, started: Instant::now() });
    accept_each(|| listener.accept(), |stream| answer(stream, site.clone())).await;
}

async fn answer(stream: TcpStream, site: Arc<Site>) -> io::Result<()> {
    let service = service_fn(move |request| future::ready(Ok::<_, Infallible>(respond(&request, &site))));
    let connection = http1::Builder::new()
        .keep_alive(false)
        // `nc` shuts its half as soon as it has sent the request.
        .half_close(true)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    timeout(CLIENT_WAIT, connection).await?.map_err(io::Error::other)
}

fn respond<Body>(request: &Request<Body>, Site { subject, token, started }: &Site) -> Response<String> {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut refusal = response(StatusCode::METHOD_NOT_ALLOWED, TEXT, "Use GET.\n".into());
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return refusal;
    }
    let access = token.check(request.headers());
    match request.uri().path() {
        "/metrics" => {
            let (status, latencies, measures) = (subject.status(), subject.latencies(), subject.measures());
            response(StatusCode::OK, PROMETHEUS_TEXT, Metrics { access, status, latencies, measures }.to_string())
        }
        "/health/ready" => {
            // Stopped writes leave a node ready: reads go on, and no other node would have more copies.
            let status = subject.status();
            let code = if status.serving { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
            response(code, JSON, format!("{}\n", views::readiness(&status, access)))
        }
        "/console/state" => {
            response(StatusCode::OK, JSON, views::console(&**subject, access, started.elapsed()).to_string())
        }
        path => match FILES.into_iter().find(|(name, ..)| *name == path) {
            Some((_, content_type, contents)) => response(StatusCode::OK, content_type, contents.into()),
            None => response(StatusCode::NOT_FOUND, TEXT, "Try /, /metrics or /health/ready.\n".into()),
        },
    }
}

fn response(code: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    Response::builder()
        .status(code)
        .header(CONTENT_TYPE, content_type)
        // A node's name may look like markup.
        .header(X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(CONTENT_SECURITY_POLICY, POLICY)
        .header(CACHE_CONTROL, "no-store")
        .body(body)
        .expect("the headers are constants")
}
