//! The log's way to the standby. The control plane opens the connection and decides what it means; here its bytes move.
//!
//! The leader sends the log's own buffers without waiting, and the standby answers with how far it has got. So one round
//! trip commits whatever has gathered, and many can be under way.

mod receive;
mod ship;

use std::io;

use bytes::BytesMut;
use zf_log::{Channel, ChannelError, MirrorError};

pub use self::receive::receive_log;
pub(crate) use self::ship::Shipping;
pub use self::ship::{Link, Shipper};
use crate::ring::Token;

/// No client's key is this high.
pub(crate) const LINK_TOKEN: Token = Token(usize::MAX);

/// A connection whose ends have authenticated each other.
pub struct Wire<H> {
    pub socket: H,
    pub channel: Channel,
    /// What has been received beyond the handshake.
    pub input: BytesMut,
}

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("the other node closed the connection")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Channel(#[from] ChannelError),
    #[error(transparent)]
    Mirror(#[from] MirrorError),
}

fn moved(result: io::Result<usize>) -> Result<usize, LinkError> {
    Some(result?).filter(|len| *len > 0).ok_or(LinkError::Closed)
}
