//! Bytes from one socket that have not been handled yet.

use bytes::BytesMut;

/// The buffer grows while the client keeps it full, and shrinks again.
const LEAST_LEN: usize = 8 << 10;
pub(super) const MOST_LEN: usize = 128 << 10;

pub(super) struct Inbox {
    /// `None` while the ring has it.
    pub buffer: Option<BytesMut>,
    usual_len: usize,
    /// The frame at the front, if it is too large for the usual buffer.
    pub large: Option<LargeFrame>,
}

#[derive(Clone, Copy)]
pub(super) struct LargeFrame {
    pub len: usize,
    pub received: usize,
    /// Whether the budget has room set aside for all of it. A sender that falls silent loses that room.
    pub is_paid: bool,
}

impl Inbox {
    pub fn new() -> Self {
        Self { buffer: Some(BytesMut::new()), usual_len: LEAST_LEN, large: None }
    }

    pub fn memory(&self) -> usize {
        self.large.map_or(0, |frame| if frame.is_paid { frame.len } else { frame.received })
    }

    pub fn received(&mut self, len: usize, buffer: BytesMut) {
        if self.large.is_some() {
            // More such frames are likely to follow, and whatever of one lands in the usual buffer is copied.
            self.usual_len = LEAST_LEN;
        } else if buffer.len() == buffer.capacity() {
            self.usual_len = (2 * self.usual_len).min(MOST_LEN);
        } else if len < self.usual_len / 16 {
            self.usual_len = (self.usual_len / 2).max(LEAST_LEN);
        }
        self.buffer = Some(buffer);
    }

    /// The buffer, with room for the rest of a frame of `frame_len` bytes and for some of what follows.
    pub fn take(&mut self, frame_len: usize) -> Option<BytesMut> {
        let mut buffer = self.buffer.take()?;
        let wanted = if frame_len > self.usual_len { frame_len + LEAST_LEN } else { self.usual_len };
        let fits = buffer.try_reclaim(wanted.saturating_sub(buffer.len()).max(1)) && buffer.capacity() <= 2 * wanted;
        if !fits {
            let mut fresh = BytesMut::with_capacity(wanted);
            fresh.extend_from_slice(&buffer);
            buffer = fresh;
        }
        Some(buffer)
    }
}
