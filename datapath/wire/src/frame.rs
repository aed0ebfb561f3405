//! Frames: the header, the dialects and the mutation envelope.

use bytes::BytesMut;

use crate::field::{DecodeError, Field, wire_struct};
use crate::message::{Reply, Request};
use crate::types::Tag;

pub const HEADER_LEN: usize = 7;
/// A client that reconnects rejects a server granting less than before, so this may never shrink.
pub const MAX_MSIZE: u32 = 10 << 20;
pub const MIN_MSIZE: u32 = 4096;

/// The protocol that a connection has negotiated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Plain,
    /// ZeroFS's.
    Z,
    /// Ours: all of Z, and the requests from type 200 up.
    F,
}

impl Dialect {
    pub fn from_token(token: &[u8]) -> Option<Self> {
        [Self::Plain, Self::Z, Self::F].into_iter().find(|dialect| dialect.token() == token)
    }

    pub fn token(self) -> &'static [u8] {
        match self {
            Self::Plain => b"9P2000.L",
            Self::Z => b"9P2000.L.Z",
            Self::F => b"9P2000.L.F",
        }
    }

    #[inline]
    pub fn includes_z(self) -> bool {
        self != Self::Plain
    }

    /// Whether requests of type `kind` may be sent at all.
    pub fn allows(self, kind: u8) -> bool {
        match kind {
            200..=209 => self == Self::F,
            228.. => self.includes_z(),
            _ => true,
        }
    }

    #[inline]
    pub fn has_envelope(self, kind: u8) -> bool {
        match kind {
            14 | 16 | 18 | 20 | 26 | 70 | 72 | 74 | 76 | 118 => self.includes_z(),
            228 | 238 | 240 | 242 | 244 | 246 | 248 => self.includes_z(),
            200 | 204 | 206 => self == Self::F,
            _ => false,
        }
    }

    /// The most data that one Twrite can carry.
    pub fn max_write(self, msize: u32) -> u32 {
        msize - if self.includes_z() { 48 } else { 23 }
    }
}

wire_struct!(
    /// The first seven bytes of a frame; `len` counts them too.
    Header { len: u32, kind: u8, tag: Tag }
);

impl Header {
    #[inline]
    pub fn decode(mut frame: &[u8]) -> Result<Self, DecodeError> {
        Self::take(&mut frame)
    }
}

wire_struct!(
    /// Names a mutation, so that a retry takes effect once. An `op_id` of zero asks for no such care.
    Envelope { op_id: u128, flags: u8, origin_epoch: u64 }
);

impl Envelope {
    pub const FIRST: u8 = 0;
    pub const RETRY: u8 = 1;
}

/// The length of the frame that `input` begins with, once enough of it has arrived to tell.
#[inline]
pub fn frame_len(mut input: &[u8], max: u32) -> Result<Option<usize>, DecodeError> {
    match u32::take(&mut input) {
        Ok(len) if (HEADER_LEN as u32..=max).contains(&len) => Ok(Some(len as usize)),
        Ok(len) => Err(DecodeError::BadLength { len, max }),
        Err(_) => Ok(None),
    }
}

/// Writes a frame whose last field is a payload with `detached` more bytes, which the caller sends after it.
#[inline]
fn put_frame(kind: u8, tag: Tag, detached: usize, out: &mut BytesMut, body: impl FnOnce(&mut BytesMut)) {
    let start = out.len();
    Header { len: 0, kind, tag }.put(out);
    body(out);
    let end = out.len();
    let len = u32::try_from(end - start + detached).expect("a frame is under 4 GiB");
    out[start..start + 4].copy_from_slice(&len.to_le_bytes());
    if detached > 0 {
        out[end - 4..].copy_from_slice(&(detached as u32).to_le_bytes());
    }
}

impl<'a> Request<'a> {
    /// Decodes one whole frame. Requests without an envelope get the zero one.
    #[inline]
    pub fn decode(mut frame: &'a [u8], dialect: Dialect) -> Result<(Envelope, Self), DecodeError> {
        let kind = Header::take(&mut frame)?.kind;
        let envelope = if dialect.has_envelope(kind) { Envelope::take(&mut frame)? } else { Envelope::default() };
        Ok((envelope, Self::from_body(kind, frame)?))
    }

    /// Appends the frame to `out`, with `envelope` if the dialect gives this request one.
    pub fn encode(&self, tag: Tag, dialect: Dialect, envelope: Envelope, out: &mut BytesMut) {
        self.encode_head(tag, dialect, envelope, 0, out);
    }

    /// Like `encode`, for a Twrite with empty `data` whose `payload_len` bytes the caller sends next.
    pub fn encode_head(&self, tag: Tag, dialect: Dialect, envelope: Envelope, payload_len: usize, out: &mut BytesMut) {
        assert!(payload_len == 0 || matches!(self, Self::Write { data, .. } if data.0.is_empty()));
        put_frame(self.kind(), tag, payload_len, out, |out| {
            if dialect.has_envelope(self.kind()) {
                envelope.put(out);
            }
            self.put_body(out);
        });
    }

    /// Appends a request that was encoded earlier, with another tag, and another envelope if it has one.
    pub fn encode_again(mut frame: &[u8], tag: Tag, envelope: Option<Envelope>, out: &mut BytesMut) {
        Header { tag, ..Header::take(&mut frame).expect("a frame has a header") }.put(out);
        if let Some(envelope) = envelope {
            Envelope::take(&mut frame).expect("the request has an envelope");
            envelope.put(out);
        }
        out.extend_from_slice(frame);
    }
}

impl<'a> Reply<'a> {
    /// What Rread, Rreaddir and Rreaddirattr add to their payload.
    pub const READ_OVERHEAD: u32 = 11;
    /// What Rlopenatread adds to its payload.
    pub const OPEN_READ_OVERHEAD: u32 = 29;

    /// Decodes one whole frame.
    #[inline]
    pub fn decode(mut frame: &'a [u8]) -> Result<(Tag, Self), DecodeError> {
        let header = Header::take(&mut frame)?;
        Ok((header.tag, Self::from_body(header.kind, frame)?))
    }

    /// Appends the frame to `out`.
    #[inline]
    pub fn encode(&self, tag: Tag, out: &mut BytesMut) {
        self.encode_head(tag, 0, out);
    }

    /// Like `encode`, for a reply with empty `data` whose `payload_len` bytes the caller sends next.
    pub fn encode_head(&self, tag: Tag, payload_len: usize, out: &mut BytesMut) {
        assert!(payload_len == 0 || self.payload().is_some_and(<[u8]>::is_empty));
        put_frame(self.kind(), tag, payload_len, out, |out| self.put_body(out));
    }

    fn payload(&self) -> Option<&'a [u8]> {
        match self {
            Self::Read { data } | Self::Readdir { data } | Self::Readdirattr { data } => Some(data.0),
            Self::Lopenatread { data, .. } | Self::Getxattr { data } => Some(data.0),
            _ => None,
        }
    }
}
