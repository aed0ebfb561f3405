//! The server's end of the control socket.
//!
//! A client sends one line, the name of a command. The server sends a JSON `Result` whose error is a text, and closes.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use crate::Subject;
use crate::accept::{CLIENT_WAIT, accept_each};

pub(crate) const STATUS: &[u8] = b"status\n";
pub(crate) const SWITCHOVER: &[u8] = b"switchover\n";

const SOCKET_NAME: &str = "control.sock";
const MAX_REQUEST_BYTES: u64 = 256;

/// Its file is never removed: by the time this is dropped, the name may belong to the next server.
pub struct ControlSocket {
    listener: UnixListener,
}

impl ControlSocket {
    /// Replaces a leftover socket, so the caller must hold the lock on `dir`. Call it inside a tokio runtime.
    pub fn bind(dir: &Path) -> io::Result<Self> {
        let address = Address::within(dir)?;
        match fs::remove_file(&address.path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let listener = UnixListener::bind(&address.path)?;
        fs::set_permissions(&address.path, Permissions::from_mode(0o600))?;
        Ok(Self { listener })
    }

    /// Runs for ever.
    pub async fn serve(self, subject: Arc<dyn Subject>) {
        accept_each(|| self.listener.accept(), |stream| answer(stream, subject.clone())).await;
    }
}

/// A name for a directory's socket that fits into the 107 bytes of `sun_path`, however long the directory's own is.
pub(crate) struct Address {
    pub path: PathBuf,
    /// The path goes through this descriptor.
    _dir: OwnedFd,
}

impl Address {
    pub fn within(dir: &Path) -> io::Result<Self> {
        let dir = rustix::fs::open(dir, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { path: format!("/proc/self/fd/{}/{SOCKET_NAME}", dir.as_raw_fd()).into(), _dir: dir })
    }
}

async fn answer(mut stream: UnixStream, subject: Arc<dyn Subject>) -> io::Result<()> {
    let mut request = Vec::new();
    timeout(CLIENT_WAIT, BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).read_until(b'\n', &mut request))
        .await??;

    // The file's mode is not enough: it is set only after the socket has begun to listen.
    if ![0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        return refuse(stream, "only the server's own user and root may ask").await;
    }
    match &request[..] {
        STATUS => reply(stream, Ok(subject.status())).await,
        SWITCHOVER => {
            // JSON allows a leading space, and writing it fails if the client has gone. So a server that was frozen
            // does not act on a request whose sender gave up long ago.
            stream.write_all(b" ").await?;
            reply(stream, subject.switchover().await).await
        }
        _ => refuse(stream, "it does not know the command, and may be of another release").await,
    }
}

async fn refuse(stream: UnixStream, reason: &str) -> io::Result<()> {
    reply::<()>(stream, Err(reason.into())).await
}

async fn reply<T: Serialize>(mut stream: UnixStream, outcome: Result<T, String>) -> io::Result<()> {
    let json = serde_json::to_vec(&outcome)?;
    timeout(CLIENT_WAIT, stream.write_all(&json)).await?
}
