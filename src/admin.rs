//! What operators can ask of a server, from its very start: metrics, readiness, status and switchover.

use std::path::Path;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use tokio::runtime::Handle;
use tokio::sync::watch;
use zf_admin::{ControlSocket, Copies, Latency, Positions, Role, Status, Subject};
use zf_config::Config;
use zf_engine::{Endpoint, Lineage, Listener};
use zf_log::{Latencies, Log, Position};

/// Speaks for the server, which is starting until it has a subject.
#[derive(Default)]
pub struct Admin {
    subject: OnceLock<Arc<dyn Subject>>,
    is_stopping: AtomicBool,
    pub(crate) upload_times: Arc<Latencies>,
}

impl Admin {
    /// Serves the `[prometheus]` addresses, on the current runtime.
    pub fn start(config: &Config) -> anyhow::Result<Arc<Self>> {
        let admin = Arc::new(Self::default());
        for &address in &config.metrics_addresses {
            let listener = Listener::bind(Endpoint::Tcp(address))?;
            tracing::info!("serving metrics on {}", listener.endpoint());
            tokio::spawn(zf_admin::serve_http(zf_pair::listen_on(&listener, &Handle::current())?, admin.clone()));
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
}

impl Subject for Standalone {
    fn status(&self) -> Status {
        let [head, durable, indexed] =
            [self.log.head(), self.log.gate().durable(), *self.indexed.borrow()].map(|at| Some(at.0));
        Status {
            role: Role::Standalone,
            serving: !self.log.gate().is_shut(),
            epoch: Some(self.lineage.epoch.0),
            token: Some(self.lineage.token),
            positions: Positions { head, durable, indexed, ..Positions::default() },
            replication: Copies { copies: 1, required: 1, single_copy_until: None },
            ..Status::default()
        }
    }

    fn latencies(&self) -> Vec<Latency> {
        Vec::new()
    }

    fn switchover(&self) -> Verdict {
        refuse("this server is standalone")
    }
}
