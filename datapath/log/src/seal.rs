//! Sealing: all the work on a record that can be done before it has a position, and so outside the log's lock.

use std::mem;

use aws_lc_rs::aead::Aad;
use serde::Serialize;

use crate::aligned::aligned_blocks;
use crate::compress::{Compression, Compressor};
use crate::encode::encode_into;
use crate::frame::{FRAME_LEN, FrameRef, Payload, Run};
use crate::keys::{KeyRing, Lane, TAG_LEN};
use crate::layout::RecordHeader;
use crate::position::Position;

/// Compresses and encrypts. Each thread has its own, with nonces of its own.
pub struct Sealer {
    lane: Lane,
    compressor: Compressor,
    head: Vec<u8>,
}

/// A sealed record, ready for [`crate::Log::append`].
pub struct Record<'a> {
    /// The header and the sealed metadata.
    pub(crate) head: &'a [u8],
    pub(crate) payload: &'a Payload,
}

impl Record<'_> {
    pub fn metadata_len(&self) -> usize {
        self.head.len()
    }
}

impl Sealer {
    pub fn new(keys: &KeyRing, compression: Compression) -> Self {
        Self { lane: keys.lane(), compressor: Compressor::new(compression), head: Vec::new() }
    }

    /// Replaces `payload` with the frames of a small write at `file_offset`.
    pub fn seal_inline(&mut self, file_offset: u64, data: &[u8], payload: &mut Payload) {
        payload.frames.clear();
        payload.inline.clear();
        payload.runs.clear();
        self.seal_frames(file_offset, data, &mut payload.inline, &mut payload.frames);
    }

    /// Seals one part of a large write.
    pub fn seal_run(&mut self, file_offset: u64, data: &[u8]) -> Run {
        let most_frames = data.len() / FRAME_LEN + 2;
        let mut frames = Vec::with_capacity(most_frames);
        let mut blocks = aligned_blocks(data.len() + most_frames * TAG_LEN, |out| {
            self.seal_frames(file_offset, data, out, &mut frames);
        });
        // The log counts a run by its length, so one that compressed well must not keep its whole allocation.
        if blocks.len() < data.len() / 4 * 3 {
            blocks = aligned_blocks(blocks.len(), |out| out.extend_from_slice(&blocks));
        }
        Run { blocks, frames }
    }

    /// Cuts at multiples of `FRAME_LEN` in the file, so that later aligned reads touch the fewest frames.
    fn seal_frames(&mut self, file_offset: u64, data: &[u8], out: &mut Vec<u8>, frames: &mut Vec<FrameRef>) {
        let origin = out.len();
        let (first, rest) = data.split_at(data.len().min(FRAME_LEN - (file_offset % FRAME_LEN as u64) as usize));
        for plain in first.chunks(FRAME_LEN).chain(rest.chunks(FRAME_LEN)) {
            let (codec, compressed) = self.compressor.compress(plain);
            let (start, counter) = (out.len(), self.lane.next_counter());
            self.lane
                .key
                .seal_out_of_place_append(counter.nonce(), Aad::empty(), compressed, &[], out)
                .expect("GCM takes any frame");
            frames.push(FrameRef {
                position: Position((start - origin) as u64),
                epoch: self.lane.epoch,
                counter,
                stored_len: (out.len() - start) as u16,
                plain_len: plain.len() as u16,
                codec,
            });
        }
    }

    /// Seals `body`, and the pointers to the frames of `payload`, as a record's metadata.
    pub fn seal_record<'a>(&'a mut self, body: &impl Serialize, payload: &'a Payload) -> Record<'a> {
        let mut head = mem::take(&mut self.head);
        head.clear();
        head.resize(RecordHeader::LEN, 0);
        encode_into(&(payload.frames(), body), &mut head);
        RecordHeader::seal(&mut self.lane, &mut head, !payload.runs.is_empty(), payload.stored_len());
        self.head = head;
        Record { head: &self.head, payload }
    }
}
