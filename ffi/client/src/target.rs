//! The address of one server.

use std::net::{Ipv6Addr, TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};

use crate::error::{Error, Result};

const DEFAULT_PORT: u16 = 5564;
const DIAL_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl Target {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let bad = |reason| Error::BadTarget { target: text.into(), reason };
        if let Some(path) = text.strip_prefix("unix:").or(text.starts_with(['/', '.']).then_some(text)) {
            // It is dialled again after any change of directory.
            return std::path::absolute(path).map(Self::Unix).map_err(|_| bad("it has no path"));
        }
        let address = text.strip_prefix("tcp://").unwrap_or(text);
        let (host, port) = match address.rsplit_once(':') {
            _ if address.contains('/') => return Err(bad("write HOST:PORT, or unix:PATH")),
            Some((host, port)) if address.parse::<Ipv6Addr>().is_err() && !address.ends_with(']') => {
                (host, port.parse().map_err(|_| bad("its port is not a number up to 65535"))?)
            }
            _ => (address, DEFAULT_PORT),
        };
        match host.trim_matches(['[', ']']) {
            "" => Err(bad("it has no host")),
            host => Ok(Self::Tcp { host: host.into(), port }),
        }
    }

    /// Resolves a name afresh each time.
    pub fn dial(&self) -> io::Result<OwnedFd> {
        match self {
            Self::Tcp { host, port } => {
                let mut dialled = Err(io::Error::other("the name has no address"));
                for address in (host.as_str(), *port).to_socket_addrs()? {
                    dialled = dialled.or_else(|_| TcpStream::connect_timeout(&address, DIAL_LIMIT));
                }
                let stream = dialled?;
                stream.set_nodelay(true)?;
                Ok(stream.into())
            }
            Self::Unix(path) => {
                // A blocking connect would wait for ever on the full backlog of a frozen server.
                let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
                let socket = socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
                connect(&socket, &SocketAddrUnix::new(path)?)?;
                Ok(socket)
            }
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_understood() {
        for (text, meant) in [
            ("a", "a:5564"),
            (" tcp://a:1 ", "a:1"),
            ("::1", "[::1]:5564"),
            ("[::1]", "[::1]:5564"),
            ("[::1]:7", "[::1]:7"),
            ("/run/z.sock", "unix:/run/z.sock"),
            ("unix:/run/z.sock", "unix:/run/z.sock"),
        ] {
            assert_eq!(Target::parse(text).unwrap().to_string(), meant);
        }
        assert!(matches!(Target::parse("./z.sock"), Ok(Target::Unix(path)) if path.is_absolute()));
    }

    #[test]
    fn a_bad_target_is_named() {
        for text in ["", ":1", "a:", "a:65536", "unix:", "http://a:1"] {
            assert!(matches!(Target::parse(text), Err(Error::BadTarget { target, .. }) if target == text), "{text}");
        }
    }
}
