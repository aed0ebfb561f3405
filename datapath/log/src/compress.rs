//! Compression of single frames, with reused contexts, skipped for data that will not shrink.

use serde::{Deserialize, Serialize};

use crate::frame::FRAME_LEN;

/// The codec that new frames are offered to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Zstd(i32),
    Lz4,
}

/// How one stored frame is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Codec {
    Raw,
    Zstd,
    Lz4,
}

/// Below this a codec's start-up costs more than its saving is worth.
const MIN_LEN: usize = 256;
/// Noise can still repeat, which only a codec sees. One in this many noisy frames is tried anyway.
const NOISE_TRIAL_PERIOD: u32 = 128;

const PLACES: usize = 16;
const SAMPLES: usize = PLACES * 16;
const _: () = assert!(SAMPLES <= MIN_LEN);
const PAIRS_IN_NOISE: usize = SAMPLES * (SAMPLES - 1) / 2 / 256;
/// Base64 has four times as many, and shrinks by a quarter.
const MOST_PAIRS_TO_SKIP: usize = PAIRS_IN_NOISE * 7 / 2;

pub(crate) struct Compressor {
    /// `None` selects LZ4, which needs no context.
    zstd: Option<zstd::bulk::Compressor<'static>>,
    output: Vec<u8>,
    noisy_frames_to_skip: u32,
    /// A frame with fewer equal pairs is noise, or much like the last one that did not shrink.
    noisy_below: usize,
}

impl Compressor {
    pub fn new(compression: Compression) -> Self {
        let zstd = match compression {
            Compression::Zstd(level) => Some(zstd::bulk::Compressor::new(level).expect("zstd clamps its level")),
            Compression::Lz4 => None,
        };
        let bound = lz4_flex::block::get_maximum_output_size(FRAME_LEN).max(zstd::zstd_safe::compress_bound(FRAME_LEN));
        Self { zstd, output: vec![0; bound], noisy_frames_to_skip: 0, noisy_below: 0 }
    }

    /// The bytes to store for `plain`, which are never more than it has.
    pub fn compress<'a>(&'a mut self, plain: &'a [u8]) -> (Codec, &'a [u8]) {
        if plain.len() < MIN_LEN {
            return (Codec::Raw, plain);
        }
        let pairs = equal_pairs(plain);
        if pairs < self.noisy_below && self.noisy_frames_to_skip > 0 {
            self.noisy_frames_to_skip -= 1;
            return (Codec::Raw, plain);
        }
        let output = &mut self.output[..];
        let (codec, len) = match &mut self.zstd {
            Some(zstd) => (Codec::Zstd, zstd.compress_to_buffer(plain, output).expect("the output fits its bound")),
            None => (Codec::Lz4, lz4_flex::block::compress_into(plain, output).expect("the output fits its bound")),
        };
        if len <= plain.len() - plain.len() / 16 {
            return (codec, &self.output[..len]);
        }
        if pairs < MOST_PAIRS_TO_SKIP {
            self.noisy_below = (pairs * 5 / 4).clamp(PAIRS_IN_NOISE * 3 / 2, MOST_PAIRS_TO_SKIP);
            self.noisy_frames_to_skip = NOISE_TRIAL_PERIOD;
        }
        (Codec::Raw, plain)
    }
}

/// Counts equal pairs among bytes sampled across `plain`. It takes a tenth of the time that zstd needs to give up.
fn equal_pairs(plain: &[u8]) -> usize {
    let mut seen = [0u16; 256];
    let mut pairs = 0;
    for place in plain.chunks_exact(plain.len() / PLACES).take(PLACES) {
        for &byte in &place[..SAMPLES / PLACES] {
            pairs += usize::from(seen[usize::from(byte)]);
            seen[usize::from(byte)] += 1;
        }
    }
    pairs
}

#[derive(Default)]
pub(crate) struct Decompressor(zstd::bulk::Decompressor<'static>);

impl Decompressor {
    /// `None` unless `stored` decodes to exactly `plain_len` bytes.
    pub fn decompress(&mut self, codec: Codec, stored: Vec<u8>, plain_len: usize) -> Option<Vec<u8>> {
        let plain = match codec {
            Codec::Raw => stored,
            Codec::Zstd => {
                let mut plain = Vec::with_capacity(plain_len);
                self.0.decompress_to_buffer(&stored, &mut plain).ok()?;
                plain
            }
            Codec::Lz4 => lz4_flex::block::decompress(&stored, plain_len).ok()?,
        };
        (plain.len() == plain_len).then_some(plain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A frame of random bytes, of which every `nth` keeps only the bits in `mask`.
    fn frame(nth: usize, mask: u8) -> Vec<u8> {
        let mut bytes = vec![0; FRAME_LEN];
        aws_lc_rs::rand::fill(&mut bytes).unwrap();
        bytes.iter_mut().step_by(nth).for_each(|byte| *byte &= mask);
        bytes
    }

    #[test]
    fn data_that_barely_shrinks_is_skipped_and_hides_none_that_does() {
        let mut compressor = Compressor::new(Compression::Zstd(1));
        let nearly_noise = frame(2, 0x7F);
        assert_eq!([(); 2].map(|()| compressor.compress(&nearly_noise).0), [Codec::Raw; 2]);
        assert_eq!(compressor.noisy_frames_to_skip, NOISE_TRIAL_PERIOD - 1);
        assert_eq!(compressor.compress(&frame(1, 0x1F)).0, Codec::Zstd);
    }
}
