//! Replies on their way to one socket. Small ones share a buffer; large payloads are sent from where they lie.

use bytes::{Bytes, BytesMut};

use crate::ring::{consume, take_front};

/// Below this, copying is cheaper than one more part in the send.
const COPY_BELOW: usize = 8 << 10;

#[derive(Default)]
pub(crate) struct Outbox {
    /// The newest bytes, which follow `parts`.
    pub tail: BytesMut,
    parts: Vec<Bytes>,
    /// The bytes in `parts` and in the send under way.
    queued: usize,
    is_sending: bool,
}

impl Outbox {
    pub fn len(&self) -> usize {
        self.queued + self.tail.len()
    }

    pub fn is_sending(&self) -> bool {
        self.is_sending
    }

    #[inline]
    pub fn push(&mut self, part: Bytes) {
        if part.len() < COPY_BELOW {
            self.tail.extend_from_slice(&part);
        } else {
            self.end_tail();
            self.queued += part.len();
            self.parts.push(part);
        }
    }

    fn end_tail(&mut self) {
        if !self.tail.is_empty() {
            self.queued += self.tail.len();
            self.parts.push(self.tail.split().freeze());
        }
    }

    /// Everything that is ready, unless a send is under way.
    pub fn take(&mut self) -> Option<Vec<Bytes>> {
        if self.is_sending || self.len() == 0 {
            return None;
        }
        self.end_tail();
        self.is_sending = true;
        Some(take_front(&mut self.parts))
    }

    pub fn sent(&mut self, len: usize, mut parts: Vec<Bytes>) {
        self.is_sending = false;
        self.queued -= len;
        consume(&mut parts, len);
        parts.append(&mut self.parts);
        self.parts = parts;
    }

    /// Frees the buffer of a connection that has gone quiet.
    pub fn shrink(&mut self) {
        if self.len() == 0 {
            (self.tail, self.parts) = Default::default();
        }
    }

    /// Drops what has not been handed to the socket.
    pub fn discard(&mut self) {
        self.tail.clear();
        self.queued -= self.parts.drain(..).map(|part| part.len()).sum::<usize>();
    }
}
