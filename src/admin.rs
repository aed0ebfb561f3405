//! What operators can ask of a server, from its very start: the console, metrics, readiness, status and switchover.

use std::env;
use std::path::Path;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use tokio::net::UnixListener;
use tokio::runtime::Handle;
use tokio::sync::watch;
use zf_admin::{
    AdminToken, ControlSocket, Copies, Latency, Measure, Positions, Role, Status, Subject, TOKEN_VARIABLE, accept_each,
};
use zf_bucket::Bucket;
use zf_config::Config;
use zf_copies::Checker;
use zf_engine::{Endpoint, Lineage, Listener, RequestTimes};
use zf_fs::Filesystem;
use zf_log::{Latencies, Log, Position};
use zf_store::Desk;

use crate::measures;
use crate::run::bind;
use crate::server::Threads;

/// Speaks for the server, which is starting until it has a subject.
#[derive(Default)]
pub struct Admin {
    subject: OnceLock<Arc<dyn Subject>>,
    is_stopping: AtomicBool,
    fs: OnceLock<Arc<Filesystem>>,
    desk: OnceLock<Desk>,
    bucket: OnceLock<Bucket>,
    pub(crate) request_times: Arc<RequestTimes>,
    pub(crate) upload_times: Arc<Latencies>,
    _http: Option<Threads>,
}

impl Admin {
    /// Serves the `[prometheus]` addresses. They have a thread of their own, so that a disk which hangs, as DRBD's does
    /// while a peer is fenced, cannot make a healthy node look dead.
    pub fn start(config: &Config) -> anyhow::Result<Arc<Self>> {
        let token = AdminToken::new(&env::var_os(TOKEN_VARIABLE).unwrap_or_default())?;
        if config.metrics_addresses.is_empty() {
            return Ok(Arc::default());
        }
        let (threads, http) = Threads::start("http", 1)?;
        let admin = Arc::new(Self { _http: Some(threads), ..Self::default() });
        for &address in &config.metrics_addresses {
            let listener = bind(config, Endpoint::Tcp(address))?;
            tracing::info!("serving metrics on {}", listener.endpoint());
            http.spawn(zf_admin::serve_http(zf_pair::listen_on(&listener, &http)?, admin.clone(), token));
        }
        Ok(admin)
    }

    /// Serves the admin gRPC service on the current runtime. Until the node serves, every call is UNAVAILABLE.
    pub(crate) fn serve_rpc(self: &Arc<Self>, listener: &Listener) -> anyhow::Result<()> {
        tracing::info!("serving the admin API on {}", listener.endpoint());
        let node: Arc<dyn zf_rpc::Node> = self.clone();
        if let Endpoint::Tcp(_) = listener.endpoint() {
            let tcp = zf_pair::listen_on(listener, &Handle::current())?;
            tokio::spawn(
                async move { accept_each(|| tcp.accept(), |stream| zf_rpc::answer(stream, node.clone())).await },
            );
        } else {
            let unix = listen_on_unix(listener)?;
            tokio::spawn(
                async move { accept_each(|| unix.accept(), |stream| zf_rpc::answer(stream, node.clone())).await },
            );
        }
        Ok(())
    }

    /// The caller holds the lock in `dir`.
    pub(crate) fn open_socket(self: &Arc<Self>, dir: &Path) -> anyhow::Result<()> {
        let socket =
            ControlSocket::bind(dir).with_context(|| format!("cannot make the control socket in {}", dir.display()))?;
        tokio::spawn(socket.serve(self.clone()));
        Ok(())
    }

    /// A stop can take long, and the server is not ready meanwhile.
    pub fn note_stop(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    pub(crate) fn show(&self, subject: Arc<dyn Subject>) {
        self.subject.get_or_init(|| subject);
    }

    pub(crate) fn watch_filesystem(&self, fs: &Arc<Filesystem>) {
        self.fs.get_or_init(|| fs.clone());
    }

    pub(crate) fn watch_bucket(&self, bucket: &Bucket) {
        self.bucket.get_or_init(|| bucket.clone());
    }

    pub(crate) fn open_desk(&self, desk: Desk) {
        self.desk.get_or_init(|| desk);
    }
}

pub(crate) fn listen_on_unix(listener: &Listener) -> anyhow::Result<UnixListener> {
    let socket = std::os::unix::net::UnixListener::from(listener.listen()?.try_clone()?);
    socket.set_nonblocking(true)?;
    Ok(socket.try_into()?)
}

impl zf_rpc::Node for Admin {
    fn desk(&self) -> Option<Desk> {
        self.desk.get().filter(|_| self.status().serving).cloned()
    }
}

pub(crate) type Verdict = Pin<Box<dyn Future<Output = Result<String, String>> + Send>>;

pub(crate) fn refuse(reason: &'static str) -> Verdict {
    Box::pin(async move { Err(reason.to_owned()) })
}

impl Subject for Admin {
    fn status(&self) -> Status {
        let status = self.subject.get().map_or_else(Status::default, |subject| subject.status());
        let store_failing = status.store_failing || self.bucket.get().is_some_and(Bucket::is_failing);
        Status { serving: status.serving && !self.is_stopping.load(Relaxed), store_failing, ..status }
    }

    fn latencies(&self) -> Vec<Latency> {
        let help = "From handing a segment to the bucket until it is stored, retries included.";
        let uploads = Latency { name: "segment_upload", help, micros: self.upload_times.micros() };
        let RequestTimes { read, write, fsync, other } = &*self.request_times;
        let help = "From reading a request until its reply may leave; sampled under load.";
        let requests =
            [("request_read", read), ("request_write", write), ("request_fsync", fsync), ("request_other", other)];
        let requests = requests.map(|(name, times)| Latency { name, help, micros: times.micros() });
        self.subject
            .get()
            .into_iter()
            .flat_map(|subject| subject.latencies())
            .chain([uploads])
            .chain(requests)
            .collect()
    }

    fn measures(&self) -> Vec<Measure> {
        let fs = self.fs.get().into_iter().flat_map(|fs| measures::of_filesystem(fs));
        let collection = self.desk.get().into_iter().flat_map(|desk| measures::of_collection(desk.collection()));
        let store =
            self.bucket.get().into_iter().flat_map(|bucket| measures::of_bucket(bucket, self.status().store_failing));
        fs.chain(collection).chain(store).collect()
    }

    fn switchover(&self) -> Verdict {
        self.subject.get().map_or_else(|| refuse("this node is still starting"), |subject| subject.switchover())
    }
}

/// A server without `[replication]`.
pub(crate) struct Standalone {
    pub log: Arc<Log>,
    pub indexed: watch::Receiver<Position>,
    pub lineage: Lineage,
    /// With `[cluster]`.
    pub checker: Option<Checker>,
}

impl Subject for Standalone {
    fn status(&self) -> Status {
        let [head, durable, indexed] =
            [self.log.head(), self.log.gate().durable(), *self.indexed.borrow()].map(|at| Some(at.0));
        let (copies, checks) = self.checker.as_ref().map(Checker::status).unzip();
        Status {
            role: if checks.is_some() { Role::Active } else { Role::Standalone },
            serving: !self.log.gate().is_shut(),
            epoch: Some(self.lineage.epoch.0),
            token: Some(self.lineage.token),
            positions: Positions { head, durable, indexed, ..Positions::default() },
            replication: copies.unwrap_or(Copies { copies: 1, required: 1, single_copy_until: None }),
            checks,
            ..Status::default()
        }
    }

    fn latencies(&self) -> Vec<Latency> {
        let help = "One reading of DRBD's state.";
        let times = self.checker.iter().map(|checker| checker.times().micros());
        times.map(|micros| Latency { name: "replication_check", help, micros }).collect()
    }

    fn switchover(&self) -> Verdict {
        refuse("this server is standalone")
    }
}
