//! Frames: file data, compressed and then encrypted, in pieces small enough to read alone.

use std::sync::Arc;

use aws_lc_rs::aead::Aad;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::compress::{Codec, Decompressor};
use crate::keys::{Counter, KeyRing, TAG_LEN};
use crate::position::{Epoch, Position};

/// The most file data in one frame, and so the most that a small cold read has to fetch and open.
pub const FRAME_LEN: usize = 32 << 10;
const _: () = assert!(FRAME_LEN + TAG_LEN <= u16::MAX as usize);

/// A pointer to a frame. It names the frame's key and nonce, so no other frame opens in its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameRef {
    pub(crate) position: Position,
    pub(crate) epoch: Epoch,
    pub(crate) counter: Counter,
    pub(crate) stored_len: u16,
    pub(crate) plain_len: u16,
    pub(crate) codec: Codec,
}

impl FrameRef {
    pub fn position(&self) -> Position {
        self.position
    }

    pub fn stored_len(&self) -> usize {
        self.stored_len.into()
    }

    pub fn plain_len(&self) -> u16 {
        self.plain_len
    }

    /// Until its record has a place in the log, a frame's position counts from the start of the payload.
    pub fn placed_at(self, payload: Position) -> Self {
        Self { position: Position(payload.0 + self.position.0), ..self }
    }

    /// The frame's bytes, decrypted but still compressed.
    pub(crate) fn decrypt(&self, keys: &KeyRing, stored: &[u8]) -> Option<Vec<u8>> {
        let (cipher, tag) = stored.split_last_chunk::<TAG_LEN>()?;
        let mut plain = vec![0; cipher.len()];
        keys.key(self.epoch)?.open_separate_gather(self.counter.nonce(), Aad::empty(), cipher, tag, &mut plain).ok()?;
        Some(plain)
    }
}

/// Frames in whole aligned blocks, which go from here to the disk without a copy.
pub struct Run {
    pub(crate) blocks: Bytes,
    pub(crate) frames: Vec<FrameRef>,
}

/// The frames of one record: either `inline`, to be copied into the log, or in `runs`, to be linked into it.
#[derive(Default)]
pub struct Payload {
    pub(crate) frames: Vec<FrameRef>,
    pub(crate) inline: Vec<u8>,
    pub(crate) runs: Vec<Bytes>,
}

impl Payload {
    pub const EMPTY: &Self = &Self { frames: Vec::new(), inline: Vec::new(), runs: Vec::new() };

    pub fn frames(&self) -> &[FrameRef] {
        &self.frames
    }

    pub(crate) fn stored_len(&self) -> usize {
        self.inline.len() + self.runs.iter().map(Bytes::len).sum::<usize>()
    }
}

impl FromIterator<Run> for Payload {
    fn from_iter<I: IntoIterator<Item = Run>>(runs: I) -> Self {
        let mut payload = Self::default();
        let mut start = Position(0);
        for run in runs {
            payload.frames.extend(run.frames.iter().map(|frame| frame.placed_at(start)));
            start = start + run.blocks.len();
            payload.runs.push(run.blocks);
        }
        payload
    }
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the frame at log position {0} is damaged")]
pub struct DamagedFrame(pub Position);

/// Turns stored frames back into file data. Each thread has its own.
pub struct Opener {
    keys: Arc<KeyRing>,
    decompressor: Decompressor,
}

impl Opener {
    pub fn new(keys: Arc<KeyRing>) -> Self {
        Self { keys, decompressor: Decompressor::default() }
    }

    pub fn open(&mut self, frame: &FrameRef, stored: &[u8]) -> Result<Bytes, DamagedFrame> {
        frame
            .decrypt(&self.keys, stored)
            .and_then(|decrypted| self.decompressor.decompress(frame.codec, decrypted, frame.plain_len.into()))
            .map(Bytes::from)
            .ok_or(DamagedFrame(frame.position))
    }
}
