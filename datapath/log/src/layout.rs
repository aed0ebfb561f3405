//! The fixed-size parts of a segment. `docs/format.md` shows how they fit together.

use aws_lc_rs::aead::{Aad, LessSafeKey};
use bytes::{Buf, BufMut};

use crate::aligned::BLOCK_LEN;
use crate::keys::{Counter, Lane, TAG_LEN};
use crate::log::Placed;
use crate::position::Position;

/// The version of everything that is stored.
pub const FORMAT_VERSION: u32 = 5;

#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{object} has format version {found}, but this release reads only version {FORMAT_VERSION}; \
     use the release that wrote it, or a later one"
)]
pub struct UnknownVersion {
    pub object: String,
    pub found: u32,
}

impl UnknownVersion {
    pub fn check(found: u32, object: impl FnOnce() -> String) -> Result<(), Self> {
        if found == FORMAT_VERSION { Ok(()) } else { Err(Self { object: object(), found }) }
    }
}

/// A segment opens with these bytes and its format version.
pub(crate) const SEGMENT_MAGIC: &[u8; 8] = b"ZFASTLOG";
pub(crate) const SEGMENT_HEADER_LEN: usize = SEGMENT_MAGIC.len() + 4;

/// The first byte of each item in a batch. Padding is zeroes.
const INLINE_RECORD: u8 = 1;
const ALIGNED_RECORD: u8 = 2;
const TRAILER: u8 = 3;
const LAST_TRAILER: u8 = 4;

/// The clear part of a record, which its sealed metadata authenticates.
pub(crate) struct RecordHeader {
    /// Whether the payload waits for the next block boundary.
    pub aligned: bool,
    pub sealed_len: u32,
    pub payload_len: u32,
    pub counter: Counter,
}

impl RecordHeader {
    pub const LEN: usize = 17;

    pub fn encode(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        let mut out = &mut bytes[..];
        out.put_u8(if self.aligned { ALIGNED_RECORD } else { INLINE_RECORD });
        out.put_u32_le(self.sealed_len);
        out.put_u32_le(self.payload_len);
        out.put_u64_le(self.counter.0);
        bytes
    }

    pub fn begins_with(byte: u8) -> bool {
        matches!(byte, INLINE_RECORD | ALIGNED_RECORD)
    }

    /// Where the rest goes of a record that starts at `start`.
    pub fn place(&self, start: Position) -> Placed {
        let sealed_end = start + (Self::LEN + self.sealed_len as usize);
        let payload = if self.aligned { Position(sealed_end.0.next_multiple_of(BLOCK_LEN as u64)) } else { sealed_end };
        Placed { payload, end: payload + self.payload_len as usize }
    }

    /// Turns `head`, which is room for a header and then the metadata, into the header and the sealed metadata.
    #[inline]
    pub fn seal(lane: &mut Lane, head: &mut Vec<u8>, aligned: bool, payload_len: usize) {
        let (clear, metadata) = head.split_at_mut(Self::LEN);
        let header = Self {
            aligned,
            sealed_len: (metadata.len() + TAG_LEN).try_into().expect("metadata is under 4 GiB"),
            payload_len: payload_len.try_into().expect("a payload is under 4 GiB"),
            counter: lane.next_counter(),
        };
        clear.copy_from_slice(&header.encode());
        let tag = lane.key.seal_in_place_separate_tag(header.counter.nonce(), Aad::from(&*clear), metadata);
        head.extend_from_slice(tag.expect("GCM takes any metadata").as_ref());
    }

    /// The metadata, if `sealed` is what followed this header.
    pub fn open(&self, key: &LessSafeKey, sealed: &[u8]) -> Option<Vec<u8>> {
        let mut metadata = sealed.to_vec();
        let len = key.open_in_place(self.counter.nonce(), Aad::from(self.encode()), &mut metadata).ok()?.len();
        metadata.truncate(len);
        Some(metadata)
    }

    pub fn decode(bytes: &[u8; Self::LEN]) -> Option<Self> {
        let mut input = &bytes[..];
        let aligned = match input.get_u8() {
            INLINE_RECORD => false,
            ALIGNED_RECORD => true,
            _ => return None,
        };
        let (sealed_len, payload_len) = (input.get_u32_le(), input.get_u32_le());
        Some(Self { aligned, sealed_len, payload_len, counter: Counter(input.get_u64_le()) })
    }
}

/// Ends a batch, in the last bytes of a block, where it can be found without parsing what precedes it.
pub(crate) struct Trailer {
    /// Everything before this was durable when the batch was written.
    pub synced: Position,
    pub ends_segment: bool,
    /// Authenticates the tags of the batch's records in order: they are sealed before they have a position.
    order: (Counter, [u8; TAG_LEN]),
}

impl Trailer {
    pub const LEN: usize = Self::BODY_LEN + 8 + TAG_LEN;
    const BODY_LEN: usize = 1 + 8 + 8 + TAG_LEN;

    /// Where the trailer goes in a segment, after records that end at `offset`.
    pub fn offset_after(offset: usize) -> usize {
        (offset + Self::LEN).next_multiple_of(BLOCK_LEN) - Self::LEN
    }

    pub fn seal(lane: &mut Lane, synced: Position, at: Position, ends_segment: bool, tags: &[u8]) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        let mut body = &mut bytes[..Self::BODY_LEN];
        body.put_u8(if ends_segment { LAST_TRAILER } else { TRAILER });
        body.put_u64_le(synced.0);
        sign(lane, tags, body);
        let signed = Self::signed_bytes(&bytes, at);
        sign(lane, &signed, &mut bytes[Self::BODY_LEN..]);
        bytes
    }

    /// `None` unless this writer sealed `bytes` for position `at`.
    pub fn open(key: &LessSafeKey, bytes: &[u8; Self::LEN], at: Position) -> Option<Self> {
        let mut input = &bytes[..];
        let ends_segment = match input.get_u8() {
            TRAILER => false,
            LAST_TRAILER => true,
            _ => return None,
        };
        let trailer = Self { ends_segment, synced: Position(input.get_u64_le()), order: take_signature(&mut input) };
        verify(key, &Self::signed_bytes(bytes, at), take_signature(&mut input)).then_some(trailer)
    }

    pub fn covers(&self, key: &LessSafeKey, tags: &[u8]) -> bool {
        verify(key, tags, self.order)
    }

    fn signed_bytes(bytes: &[u8; Self::LEN], at: Position) -> [u8; Self::BODY_LEN + 8] {
        let mut signed = [0; Self::BODY_LEN + 8];
        signed[..Self::BODY_LEN].copy_from_slice(&bytes[..Self::BODY_LEN]);
        signed[Self::BODY_LEN..].copy_from_slice(&at.0.to_le_bytes());
        signed
    }
}

/// Writes a counter and the GMAC of `message`.
fn sign(lane: &mut Lane, message: &[u8], mut out: &mut [u8]) {
    let counter = lane.next_counter();
    let tag = lane.key.seal_in_place_separate_tag(counter.nonce(), Aad::from(message), &mut []);
    out.put_u64_le(counter.0);
    out.put_slice(tag.expect("GCM takes any message this short").as_ref());
}

fn take_signature(input: &mut &[u8]) -> (Counter, [u8; TAG_LEN]) {
    (Counter(input.get_u64_le()), input.get_u128_le().to_le_bytes())
}

fn verify(key: &LessSafeKey, message: &[u8], (counter, mut tag): (Counter, [u8; TAG_LEN])) -> bool {
    key.open_in_place(counter.nonce(), Aad::from(message), &mut tag).is_ok()
}
