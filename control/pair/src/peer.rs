//! Connections between the two nodes.
//!
//! Each side opens with a greeting in clear, whose start no release may change:
//!
//! ```text
//! greeting = "ZFASTPAIR" len[1] release volume[32] salt[16]
//! ```
//!
//! All that follows goes through a [`Channel`], which only a holder of the master key can use.

use std::io;
use std::sync::Arc;

use bytes::BytesMut;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use zf_engine::Wire;
use zf_ha::{Incarnation, Leadership, Report};
use zf_log::{Channel, ChannelError, MasterKey, Position, Purpose, Salt, Side};

use crate::life::Socket;

pub(crate) const MAGIC: &[u8; 9] = b"ZFASTPAIR";
/// The nodes rely on each other's timing policy and record format, so they must be the same release.
const RELEASE: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, thiserror::Error)]
pub(crate) enum PeerError {
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Channel(#[from] ChannelError),
    #[error("it does not answer")]
    Silent(#[from] tokio::time::error::Elapsed),
    #[error("what answers there is no zerofs-fast node")]
    Stranger,
}

/// What no retry can mend.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Mismatch {
    #[error("it runs another release, {0:?}, and this node runs {RELEASE:?}; both must run the same")]
    Release(String),
    #[error("it serves another volume; both nodes must have the same storage.url")]
    Volume,
    #[error("{0}")]
    Unwelcome(String),
}

/// What the dialer sends.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Answered by a [`Beat`], or by an objection.
    Beat(Box<Beat>),
    /// Answered by a [`Resume`], if the sender is followed. From then on the connection carries the log.
    Ship(Leadership),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Beat {
    pub report: Report,
    /// From a leader.
    pub log: Option<Watermarks>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Watermarks {
    pub head: Position,
    pub durable: Position,
    pub indexed: Position,
    /// The standby that may take over.
    pub connected: Option<Incarnation>,
    pub relies_on_journals: bool,
}

/// Where the standby's copy of the log ends.
#[derive(Serialize, Deserialize)]
pub(crate) struct Resume {
    pub incarnation: Incarnation,
    pub accepted: Position,
}

pub(crate) struct Connection {
    stream: TcpStream,
    channel: Channel,
    input: BytesMut,
}

impl Connection {
    pub async fn dial(address: &str, master: &MasterKey, salt: Salt) -> Result<Self, PeerError> {
        let mut stream = TcpStream::connect(address).await?;
        greet(&mut stream, master, salt).await?;
        if read_array(&mut stream).await? != *MAGIC {
            return Err(PeerError::Stranger);
        }
        let theirs = read_greeting(&mut stream, master).await?;
        Ok(Self { stream, channel: Channel::new(master, salt, theirs, Side::Dialer), input: BytesMut::new() })
    }

    /// The dialer's magic has been read.
    pub async fn accept(mut stream: TcpStream, master: &MasterKey, salt: Salt) -> Result<Self, PeerError> {
        // Whatever its greeting holds, the dialer is to learn how we differ.
        greet(&mut stream, master, salt).await?;
        let theirs = read_greeting(&mut stream, master).await?;
        Ok(Self { stream, channel: Channel::new(master, theirs, salt, Side::Listener), input: BytesMut::new() })
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), PeerError> {
        let mut frame = Vec::new();
        self.channel.outbound.seal(message, &[], &mut frame);
        Ok(self.stream.write_all(&frame).await?)
    }

    pub async fn receive<M: DeserializeOwned>(&mut self) -> Result<M, PeerError> {
        loop {
            if let Some((message, _)) = self.channel.inbound.open(&mut self.input)? {
                return Ok(message);
            }
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
        }
    }

    /// Whether the other end is on another host.
    pub fn is_remote(&self) -> io::Result<bool> {
        let theirs = self.stream.peer_addr()?.ip().to_canonical();
        Ok(!theirs.is_loopback() && theirs != self.stream.local_addr()?.ip().to_canonical())
    }

    /// Hands the connection to the data path. It ends when the line is dropped.
    pub fn into_wire(self) -> io::Result<(Wire<Socket>, Line)> {
        let socket: Socket = Arc::new(self.stream.into_std()?.into());
        Ok((Wire { socket: socket.clone(), channel: self.channel, input: self.input }, Line(socket)))
    }
}

pub(crate) struct Line(Socket);

impl Drop for Line {
    fn drop(&mut self) {
        // It fails only if the peer has gone already.
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
    }
}

/// Says nothing about the key, but differs from one volume to the next.
fn volume_name(master: &MasterKey) -> [u8; 32] {
    master.sign(Purpose::Peer, b"volume").0
}

async fn greet(stream: &mut TcpStream, master: &MasterKey, salt: Salt) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream
        .write_all(&[MAGIC, &[RELEASE.len() as u8][..], RELEASE.as_bytes(), &volume_name(master), &salt.0].concat())
        .await
}

async fn read_greeting(stream: &mut TcpStream, master: &MasterKey) -> Result<Salt, PeerError> {
    let mut release = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut release).await?;
    if release != RELEASE.as_bytes() {
        return Err(Mismatch::Release(String::from_utf8_lossy(&release).into_owned()).into());
    }
    let (volume, salt) = (read_array(stream).await?, Salt(read_array(stream).await?));
    if volume == volume_name(master) { Ok(salt) } else { Err(Mismatch::Volume.into()) }
}

pub(crate) async fn read_array<const N: usize>(stream: &mut TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await.map(|_| bytes)
}
