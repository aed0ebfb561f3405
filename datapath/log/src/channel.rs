//! Messages between the two nodes of a pair, authenticated with a key that only this connection has.
//!
//! ```text
//! frame = sealed_len[4] bulk_len[4] sealed bulk
//! ```
//!
//! `sealed` is the encrypted message, with `bulk` as its associated data. Bulk is log bytes, which are ciphertext already,
//! so they are sent from where they lie and the tag is their checksum. Nonces count the frames, so none can be
//! repeated, dropped or reordered.

use aws_lc_rs::aead::{Aad, LessSafeKey};
use bytes::{Buf, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::encode::{DecodeError, encode_into};
use crate::keys::{Counter, MasterKey, Purpose, Salt, TAG_LEN};

const LENGTHS_LEN: usize = 8;
const MOST_SEALED_LEN: usize = 4 << 10;
pub(crate) const MOST_BULK_LEN: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ChannelError {
    #[error("a message is too long")]
    TooLong,
    #[error("a message was damaged on its way, or does not come from a node with this volume's key")]
    NotAuthentic,
    #[error("a message is not the one that was due")]
    Unexpected(#[source] DecodeError),
}

/// Which end of a connection this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Dialer,
    Listener,
}

/// Both directions of one connection.
pub struct Channel {
    pub outbound: Outbound,
    pub inbound: Inbound,
}

pub struct Outbound(Direction);
pub struct Inbound(Direction);

struct Direction {
    key: LessSafeKey,
    next: u64,
}

impl Direction {
    fn next_counter(&mut self) -> Counter {
        self.next += 1;
        Counter(self.next - 1)
    }
}

impl Channel {
    /// Each side contributes a fresh salt, so nothing that was recorded from another connection passes.
    pub fn new(master: &MasterKey, dialer: Salt, listener: Salt, side: Side) -> Self {
        let halfway = MasterKey(master.derive(dialer, Purpose::Peer));
        let [from_dialer, from_listener] =
            [0, 1 << 63].map(|next| Direction { key: halfway.cipher(listener, Purpose::Peer), next });
        match side {
            Side::Dialer => Self { outbound: Outbound(from_dialer), inbound: Inbound(from_listener) },
            Side::Listener => Self { outbound: Outbound(from_listener), inbound: Inbound(from_dialer) },
        }
    }
}

impl Outbound {
    /// Appends a frame to `out`, except for `bulk`, which must be sent next.
    pub fn seal(&mut self, message: &impl Serialize, bulk: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&[0; LENGTHS_LEN]);
        encode_into(message, out);
        let (lengths, plain) = out[start..].split_at_mut(LENGTHS_LEN);
        assert!(plain.len() + TAG_LEN <= MOST_SEALED_LEN && bulk.len() <= MOST_BULK_LEN, "the peer would refuse it");
        lengths[..4].copy_from_slice(&((plain.len() + TAG_LEN) as u32).to_le_bytes());
        lengths[4..].copy_from_slice(&(bulk.len() as u32).to_le_bytes());
        let nonce = self.0.next_counter().nonce();
        let tag = self.0.key.seal_in_place_separate_tag(nonce, Aad::from(bulk), plain).expect("GCM takes any frame");
        out.extend_from_slice(tag.as_ref());
    }
}

impl Inbound {
    /// How long `input` must be before [`Inbound::open`] can get any further.
    pub fn wanted_len(input: &[u8]) -> Result<usize, ChannelError> {
        Ok(lengths(input)?.map_or(LENGTHS_LEN, |(sealed, bulk)| LENGTHS_LEN + sealed + bulk))
    }

    /// Takes a frame off the front of `input`, if it is all there. Its bulk is not copied.
    pub fn open<M: DeserializeOwned>(&mut self, input: &mut BytesMut) -> Result<Option<(M, Bytes)>, ChannelError> {
        let is_whole = |(sealed, bulk): &(usize, usize)| input.len() >= LENGTHS_LEN + sealed + bulk;
        let Some((sealed_len, bulk_len)) = lengths(input)?.filter(is_whole) else { return Ok(None) };
        let (sealed, bulk) = input[LENGTHS_LEN..][..sealed_len + bulk_len].split_at_mut(sealed_len);
        let nonce = self.0.next_counter().nonce();
        let plain =
            self.0.key.open_in_place(nonce, Aad::from(&*bulk), sealed).map_err(|_| ChannelError::NotAuthentic)?;
        let message = postcard::from_bytes(plain).map_err(ChannelError::Unexpected)?;
        input.advance(LENGTHS_LEN + sealed_len);
        Ok(Some((message, input.split_to(bulk_len).freeze())))
    }
}

fn lengths(mut input: &[u8]) -> Result<Option<(usize, usize)>, ChannelError> {
    if input.len() < LENGTHS_LEN {
        return Ok(None);
    }
    let (sealed, bulk) = (input.get_u32_le() as usize, input.get_u32_le() as usize);
    if sealed <= MOST_SEALED_LEN && bulk <= MOST_BULK_LEN {
        Ok(Some((sealed, bulk)))
    } else {
        Err(ChannelError::TooLong)
    }
}
