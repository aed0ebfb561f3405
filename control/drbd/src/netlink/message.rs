//! The framing of generic netlink: messages and their attributes, in the host's byte order.

use std::io;

use crate::ReadError;

const HEADER_LEN: usize = 16;
const GENERIC_HEADER_LEN: usize = 4;
const ATTRIBUTE_HEADER_LEN: usize = 4;

const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const NLM_F_REQUEST: u16 = 0x1;
const NLM_F_DUMP_INTR: u16 = 0x10;
pub const NLM_F_DUMP: u16 = 0x300;
pub const NLA_F_NESTED: u16 = 0x8000;
/// Leaves out the nested flag, which only some nests carry, and the bit that DRBD uses for "mandatory".
const NLA_TYPE_MASK: u16 = 0x3fff;

const CUT_SHORT: ReadError = ReadError::BadReply("is cut short");

/// What a request and its replies have in common.
#[derive(Clone, Copy)]
pub struct Exchange {
    pub family: u16,
    pub sequence: u32,
}

pub enum Reply<'a> {
    Entry { command: u8, version: u8, payload: &'a [u8] },
    Done,
}

impl Exchange {
    /// Replaces the contents of `out`.
    pub fn encode(self, flags: u16, command: u8, version: u8, payload: &[u8], out: &mut Vec<u8>) {
        out.clear();
        out.extend(((HEADER_LEN + GENERIC_HEADER_LEN + payload.len()) as u32).to_ne_bytes());
        out.extend(self.family.to_ne_bytes());
        out.extend((NLM_F_REQUEST | flags).to_ne_bytes());
        out.extend(self.sequence.to_ne_bytes());
        out.extend([0; 4]); // Our port, which the kernel knows.
        out.extend([command, version, 0, 0]);
        out.extend(payload);
    }

    /// Takes the first message off `datagram`. It must answer this very request.
    pub fn decode<'a>(self, datagram: &mut &'a [u8]) -> Result<Reply<'a>, ReadError> {
        let (len, kind, flags) = (u32_at(datagram, 0)?, u16_at(datagram, 4)?, u16_at(datagram, 6)?);
        if u32_at(datagram, 8)? != self.sequence {
            return Err(ReadError::BadReply("answers another request"));
        }
        if flags & NLM_F_DUMP_INTR != 0 {
            return Err(ReadError::Interrupted);
        }
        let body = take(datagram, HEADER_LEN, len as usize)?;
        match kind {
            // A dump that fails half-way ends like any other, but with an errno.
            NLMSG_DONE | NLMSG_ERROR => match u32_at(body, 0)? as i32 {
                0 if kind == NLMSG_DONE => Ok(Reply::Done),
                0 => Err(ReadError::BadReply("is an acknowledgement that was not asked for")),
                code => Err(ReadError::Refused(io::Error::from_raw_os_error(code.wrapping_neg()))),
            },
            _ if kind != self.family => Err(ReadError::BadReply("is from another family")),
            _ => {
                let (&[command, version, ..], payload) =
                    body.split_first_chunk::<GENERIC_HEADER_LEN>().ok_or(CUT_SHORT)?;
                Ok(Reply::Entry { command, version, payload })
            }
        }
    }
}

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let len = ATTRIBUTE_HEADER_LEN + value.len();
    let mut bytes = [&(len as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(len.next_multiple_of(4), 0);
    bytes
}

pub fn text_attribute(kind: u16, text: &str) -> Vec<u8> {
    attribute(kind, &[text.as_bytes(), &[0]].concat())
}

/// A run of attributes. Each getter gives `None` for one that is absent, and an error for one that is malformed.
#[derive(Clone, Copy, Default)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    fn find(self, wanted: u16) -> Result<Option<&'a [u8]>, ReadError> {
        let mut rest = self.0;
        while !rest.is_empty() {
            let (len, kind) = (u16_at(rest, 0)?, u16_at(rest, 2)?);
            let value = take(&mut rest, ATTRIBUTE_HEADER_LEN, len.into())?;
            if kind & NLA_TYPE_MASK == wanted {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    fn array<const N: usize>(self, kind: u16) -> Result<Option<[u8; N]>, ReadError> {
        let value = self.find(kind)?.map(<[u8; N]>::try_from).transpose();
        value.map_err(|_| ReadError::BadReply("has a number of the wrong size"))
    }

    /// An absent nest is an empty one.
    pub fn nest(self, kind: u16) -> Result<Self, ReadError> {
        Ok(self.find(kind)?.map(Self).unwrap_or_default())
    }

    pub fn flag(self, kind: u16) -> Result<Option<bool>, ReadError> {
        Ok(self.array(kind)?.map(|[byte]| byte != 0))
    }

    pub fn u16(self, kind: u16) -> Result<Option<u16>, ReadError> {
        Ok(self.array(kind)?.map(u16::from_ne_bytes))
    }

    pub fn u32(self, kind: u16) -> Result<Option<u32>, ReadError> {
        Ok(self.array(kind)?.map(u32::from_ne_bytes))
    }

    pub fn text(self, kind: u16) -> Result<Option<&'a [u8]>, ReadError> {
        Ok(self.find(kind)?.map(|text| text.strip_suffix(&[0]).unwrap_or(text)))
    }
}

pub fn required<T>(attribute: Result<Option<T>, ReadError>) -> Result<T, ReadError> {
    attribute?.ok_or(ReadError::BadReply("lacks an attribute"))
}

/// Takes a record of `len` bytes and its padding off `bytes`, and returns what follows its header.
fn take<'a>(bytes: &mut &'a [u8], header_len: usize, len: usize) -> Result<&'a [u8], ReadError> {
    let body = bytes.get(header_len..len).ok_or(CUT_SHORT)?;
    *bytes = bytes.get(len.next_multiple_of(4)..).unwrap_or_default();
    Ok(body)
}

fn u16_at(bytes: &[u8], offset: usize) -> Result<u16, ReadError> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().map(u16::from_ne_bytes).ok_or(CUT_SHORT)
}

pub fn u32_at(bytes: &[u8], offset: usize) -> Result<u32, ReadError> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().map(u32::from_ne_bytes).ok_or(CUT_SHORT)
}
