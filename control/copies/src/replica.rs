//! The status socket. A client sends a line, and gets a [`Report`] as one line of JSON, as often as it likes.
//!
//! Queries that wait together share a reading, but never one that had begun when they came.

use std::io;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use zf_admin::{CLIENT_WAIT, Copies, accept_each, causes};
use zf_drbd::{Device, Resource, Volume};

use crate::{Decision, REQUIRED_COPIES, Source, SourceError};

pub(crate) const QUERY: &[u8] = b"status\n";
/// More than there can be connections, each of which has one query at a time.
const MAX_QUERIES: usize = 256;

/// One reading, and what it comes to. A server goes by `resource` alone, and applies the rule itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub copies: Copies,
    /// With its volumes, and the peers of each.
    pub resource: Option<Resource>,
    /// Why there is no reading.
    pub error: Option<String>,
}

impl Report {
    /// Counts the volume that holds `data_dir`. Where that is not mounted, it counts the volume with the fewest copies.
    pub fn new(reading: Result<Resource, SourceError>, data_dir: Option<&Path>) -> Self {
        let (resource, error) = reading.map_or_else(|error| (None, Some(causes(&error))), |state| (Some(state), None));
        let holder = data_dir.and_then(|dir| resource.as_ref()?.volume_on(Device::holding(dir).ok()?));
        let fewest = || resource.iter().flat_map(|resource| &resource.volumes).map(Volume::copies).min();
        let copies = holder.map(Volume::copies).or_else(fewest).unwrap_or(0);

        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let decision = data_dir.filter(|_| copies < REQUIRED_COPIES).and_then(|dir| Decision::load(dir).ok()?);
        let single_copy_until = decision.map(|decision| decision.until).filter(|&until| now < until);
        let required = if single_copy_until.is_some() { 1 } else { REQUIRED_COPIES };
        Self { copies: Copies { copies, required, single_copy_until }, resource, error }
    }
}

/// Runs for ever, unless it cannot start its thread.
pub async fn serve_replica(
    listener: UnixListener,
    mut source: Box<dyn Source>,
    data_dir: Option<PathBuf>,
) -> io::Result<()> {
    let (queries, mut queue) = mpsc::channel::<oneshot::Sender<Vec<u8>>>(MAX_QUERIES);
    thread::Builder::new().name("reader".into()).spawn(move || {
        let mut waiting = Vec::new();
        while queue.blocking_recv_many(&mut waiting, MAX_QUERIES) > 0 {
            let mut line = serde_json::to_vec(&Report::new(source.read(), data_dir.as_deref())).expect("it serialises");
            line.push(b'\n');
            waiting.drain(..).for_each(|query| drop(query.send(line.clone())));
        }
    })?;
    accept_each(|| listener.accept(), |stream| answer(stream, queries.clone())).await;
    Ok(())
}

async fn answer(stream: UnixStream, queries: mpsc::Sender<oneshot::Sender<Vec<u8>>>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut request = Vec::new();
        timeout(CLIENT_WAIT, (&mut stream).take(QUERY.len() as u64).read_until(b'\n', &mut request)).await??;
        if request != QUERY {
            return Ok(());
        }
        let (query, report) = oneshot::channel();
        queries.send(query).await.map_err(io::Error::other)?;
        timeout(CLIENT_WAIT, stream.write_all(&report.await.map_err(io::Error::other)?)).await??;
    }
}
