//! Binding the sockets that clients connect to.

use std::fs::{self, Permissions};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, thread};

use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

const BACKLOG: i32 = 4096;
/// A client that has vanished is noticed within this time, so that its locks are freed.
const PEER_TIMEOUT: Duration = Duration::from_secs(30);
/// The kernel takes a ring apart in the background, so the sockets of a killed server listen on for a moment after it
/// has gone. An address counts as taken only if it stays so through these retries.
const BIND_RETRIES: u32 = 100;
const BIND_RETRY_DELAY: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Tcp(SocketAddr),
    Unix { path: PathBuf, owner_only: bool },
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix { path, .. } => write!(f, "unix:{}", path.display()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {endpoint}")]
pub struct ListenError {
    endpoint: Endpoint,
    source: io::Error,
}

/// A socket that owns its address at once, so that a conflict shows before recovery, but refuses clients until
/// [`Listener::listen`]. Dropping it removes a Unix socket's file.
pub struct Listener {
    socket: Socket,
    endpoint: Endpoint,
}

impl Listener {
    pub fn bind(endpoint: Endpoint) -> Result<Self, ListenError> {
        Self::bind_with(endpoint, false)
    }

    /// Also takes an IP address that the host does not have yet.
    pub fn bind_early(endpoint: Endpoint) -> Result<Self, ListenError> {
        Self::bind_with(endpoint, true)
    }

    fn bind_with(mut endpoint: Endpoint, is_early: bool) -> Result<Self, ListenError> {
        let mut retries = 0..BIND_RETRIES;
        loop {
            let bound = match &mut endpoint {
                Endpoint::Tcp(address) => bind_tcp(address, is_early),
                Endpoint::Unix { path, owner_only } => bind_unix(path, *owner_only),
            };
            match bound {
                Ok(socket) => return Ok(Self { socket, endpoint }),
                Err(error) if error.kind() == io::ErrorKind::AddrInUse && retries.next().is_some() => {
                    thread::sleep(BIND_RETRY_DELAY);
                }
                Err(source) => return Err(ListenError { endpoint, source }),
            }
        }
    }

    /// With the port that the kernel chose, if 0 was asked for.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub fn listen(&self) -> Result<Arc<OwnedFd>, ListenError> {
        let socket = self.socket.listen(BACKLOG).and_then(|()| self.socket.try_clone());
        socket.map(|socket| Arc::new(socket.into())).map_err(|source| self.error(source))
    }

    pub fn error(&self, source: io::Error) -> ListenError {
        ListenError { endpoint: self.endpoint.clone(), source }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Endpoint::Unix { path, .. } = &self.endpoint {
            // A file that stays behind is replaced at the next start.
            let _ = fs::remove_file(path);
        }
    }
}

/// Accepted sockets inherit the options.
fn bind_tcp(address: &mut SocketAddr, is_early: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(*address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if is_early {
        // It holds for IPv6 too.
        socket.set_freebind_v4(true)?;
    }
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(PEER_TIMEOUT / 3).with_interval(PEER_TIMEOUT / 6))?;
    socket.set_tcp_user_timeout(Some(PEER_TIMEOUT))?;
    socket.bind(&(*address).into())?;
    *address = socket.local_addr()?.as_socket().expect("a TCP socket has an IP address");
    Ok(socket)
}

fn bind_unix(path: &Path, owner_only: bool) -> io::Result<Socket> {
    // Only a dead socket is replaced: never a live server's, and never a file that a typo points at.
    let is_socket = fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket());
    // A stream would also be refused by a server that is still recovering. A datagram socket is refused only if nobody
    // has the address bound; otherwise it is told that it has the wrong type.
    if is_socket
        && UnixDatagram::unbound()?.connect(path).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    if owner_only {
        // Nobody can connect before `listen`, so there is no moment in which the socket is open to others.
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
    }
    Ok(socket)
}
