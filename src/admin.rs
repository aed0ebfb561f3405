//! What operators can ask of a server, from its very start: metrics, readiness, status and switchover.

use std::path::Path;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use tokio::sync::watch;
use zf_admin::{ControlSocket, Copies, Latency, Positions, Role, Status, Subject};
use zf_config::Config;
use zf_copies::Checker;
use zf_engine::{Endpoint, Lineage, Listener};
use zf_log::{Latencies, Log, Position};

use crate::server::Threads;

/// Speaks for the server, which is starting until it has a subject.
#[derive(Default)]
pub struct Admin {
    subject: OnceLock<Arc<dyn Subject>>,
    is_stopping: AtomicBool,
    pub(crate) upload_times: Arc<Latencies>,
    _http: Option<Threads>,
}

impl Admin {
    /// Serves the `[prometheus]` addresses. They have a thread of their own, so that a disk which hangs, as DRBD's does
    /// while a peer is fenced, cannot make a healthy node look dead.
    pub fn start(config: &Config) -> anyhow::Result<Arc<Self>> {
        if config.metrics_addresses.is_empty() {
            return Ok(Arc::default());
        }
        let (threads, http) = Threads::start("http", 1)?;
        let admin = Arc::new(Self { _http: Some(threads), ..Self::default() });
        for &address in &config.metrics_addresses {
            let listener = Listener::bind(Endpoint::Tcp(address))?;
            tracing::info!("serving metrics on {}", listener.endpoint());
            http.spawn(zf_admin::serve_http(zf_pair::listen_on(&listener, &http)?, admin.clone()));
        }
        Ok(admin)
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
}

type Verdict = Pin<Box<dyn Future<Output = Result<String, String>> + Send>>;

fn refuse(reason: &'static str) -> Verdict {
    Box::pin(async move { Err(reason.to_owned()) })
}

impl Subject for Admin {
    fn status(&self) -> Status {
        let status = self.subject.get().map_or_else(Status::default, |subject| subject.status());
        Status { serving: status.serving && !self.is_stopping.load(Relaxed), ..status }
    }

    fn latencies(&self) -> Vec<Latency> {
        let help = "From handing a segment to the bucket until it is stored, retries included.";
        let uploads = Latency { name: "segment_upload", help, micros: self.upload_times.micros() };
        self.subject.get().into_iter().flat_map(|subject| subject.latencies()).chain([uploads]).collect()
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
