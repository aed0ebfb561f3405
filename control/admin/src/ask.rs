//! The client's end of the control socket.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::Status;
use crate::control::{Address, STATUS, SWITCHOVER};
use crate::text::Plain;

const STATUS_WAIT: Duration = Duration::from_secs(5);
const SWITCHOVER_WAIT: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum AskError {
    #[error("no server is running here: nothing listens in {}", dir.display())]
    NotRunning { dir: PathBuf },
    #[error("cannot reach the server in {}; run this as the server's user or as root", dir.display())]
    Denied { dir: PathBuf, source: io::Error },
    /// A switchover that had begun may still complete.
    #[error("the server did not answer within {} s; it may be frozen or overloaded", waited.as_secs())]
    Frozen { waited: Duration },
    /// A switchover may or may not have happened.
    #[error("the server ended before it answered; see its log")]
    Ended,
    #[error("the server refused: {}", Plain(.0))]
    Refused(String),
    #[error("cannot understand the server, which may be of another release")]
    Garbled(#[source] serde_json::Error),
    #[error("cannot talk to the server in {}", dir.display())]
    Io { dir: PathBuf, source: io::Error },
}

/// Asks the server whose control socket is in `dir`.
pub async fn ask_status(dir: &Path) -> Result<Status, AskError> {
    ask(dir, STATUS, STATUS_WAIT).await
}

/// Returns the server's account of the switchover, as one line that is safe to print.
pub async fn ask_switchover(dir: &Path) -> Result<String, AskError> {
    Ok(Plain(&ask::<String>(dir, SWITCHOVER, SWITCHOVER_WAIT).await?).to_string())
}

async fn ask<T: DeserializeOwned>(dir: &Path, request: &[u8], limit: Duration) -> Result<T, AskError> {
    let exchanged = timeout(limit, exchange(dir, request)).await.map_err(|_| AskError::Frozen { waited: limit })?;
    let reply = exchanged.map_err(|source| match source.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => AskError::NotRunning { dir: dir.into() },
        ErrorKind::PermissionDenied => AskError::Denied { dir: dir.into(), source },
        ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => AskError::Ended,
        _ => AskError::Io { dir: dir.into(), source },
    })?;
    match serde_json::from_slice::<Result<T, String>>(&reply) {
        Ok(outcome) => outcome.map_err(AskError::Refused),
        Err(error) if error.is_eof() => Err(AskError::Ended),
        Err(error) => Err(AskError::Garbled(error)),
    }
}

async fn exchange(dir: &Path, request: &[u8]) -> io::Result<Vec<u8>> {
    let address = Address::within(dir)?;
    let mut stream = UnixStream::connect(&address.path).await?;
    stream.write_all(request).await?;
    let mut reply = Vec::new();
    stream.take(MAX_REPLY_BYTES).read_to_end(&mut reply).await?;
    Ok(reply)
}
