//! What files are called and what they hold, as functions of a few numbers, so that nothing need be remembered.
//!
//! Each 4 KiB block is a stamp that names the file, its version and the block, followed by a window on one pool of
//! random bytes, or of text. Sending points at the pool and verifying compares with it: neither generates data.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, ensure};

pub const BLOCK: u64 = 4096;
const STAMP_LEN: usize = 8;
/// Beyond the window of zstd's usual levels, so no compressor sees the pool repeat, yet small enough for a CPU cache.
const POOL_LEN: u64 = 8 << 20;

static RANDOM: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut pool = vec![0; (POOL_LEN + BLOCK) as usize];
    fastrand::Rng::with_seed(0).fill(&mut pool);
    pool
});

/// Made-up words, the early ones more often, as in prose. zstd-3 shrinks it 2.5 to 4 times.
static TEXT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    const WORDS: usize = 256;
    let (mut random, mut pool) = (fastrand::Rng::with_seed(0), Vec::new());
    let words: [String; WORDS] =
        std::array::from_fn(|_| (0..random.usize(3..12)).map(|_| random.lowercase()).chain([' ']).collect());
    while pool.len() < (POOL_LEN + BLOCK) as usize {
        let commonest = random.usize(..WORDS);
        pool.extend_from_slice(words[random.usize(..=commonest)].as_bytes());
    }
    pool
});

/// The SplitMix64 step: a bijection whose outputs look random.
pub fn mix(x: u64) -> u64 {
    let x = x.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let x = (x ^ (x >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    x ^ (x >> 31)
}

/// What a file should hold.
pub trait Expected: Copy {
    /// Checks every byte of `data`, which was read at `offset`.
    fn verify(self, offset: u64, data: &[u8]) -> Result<()>;
}

/// The contents of an endless file.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    key: u64,
    compressible: bool,
}

/// A pattern's bytes within one block: `stamp()`, then `body`.
pub struct Piece {
    stamp: [u8; STAMP_LEN],
    stamp_range: std::ops::Range<usize>,
    pub body: &'static [u8],
}

impl Piece {
    pub fn stamp(&self) -> &[u8] {
        &self.stamp[self.stamp_range.clone()]
    }
}

impl Pattern {
    pub fn new(seed: u64) -> Self {
        Self { key: mix(seed), compressible: false }
    }

    /// One that no other run has used. Its pool is filled now, and not while a clock runs.
    pub fn fresh(compressible: bool) -> Self {
        let pattern = Self { key: fastrand::u64(..), compressible };
        pattern.pool();
        pattern
    }

    fn pool(self) -> &'static [u8] {
        if self.compressible { &TEXT } else { &RANDOM }
    }

    /// An unrelated pattern for each `n`, such as for the nth file of a directory or the nth overwrite of a file.
    pub fn derive(self, n: u64) -> Self {
        Self { key: mix(self.key ^ mix(n)), ..self }
    }

    pub fn pieces(self, offset: u64, len: u64) -> impl Iterator<Item = Piece> {
        let (pool, end) = (self.pool(), offset + len);
        (offset / BLOCK..end.div_ceil(BLOCK)).map(move |block| {
            let base = block * BLOCK;
            let (from, to) = (offset.saturating_sub(base) as usize, (end - base).min(BLOCK) as usize);
            let window = &pool[(self.key.wrapping_add(base) % POOL_LEN) as usize..];
            Piece {
                stamp: mix(self.key.wrapping_add(block)).to_le_bytes(),
                stamp_range: from.min(STAMP_LEN)..to.min(STAMP_LEN),
                body: &window[from.max(STAMP_LEN)..to.max(STAMP_LEN)],
            }
        })
    }

    pub fn bytes(self, offset: u64, len: u64) -> Vec<u8> {
        self.pieces(offset, len).map(|piece| [piece.stamp(), piece.body].concat()).collect::<Vec<_>>().concat()
    }
}

impl Expected for Pattern {
    fn verify(self, offset: u64, mut data: &[u8]) -> Result<()> {
        for (piece, block) in self.pieces(offset, data.len() as u64).zip(offset / BLOCK..) {
            let (stamp, rest) = data.split_at(piece.stamp().len());
            let (body, rest) = rest.split_at(piece.body.len());
            ensure!(stamp == piece.stamp() && body == piece.body, "wrong data in the block at byte {}", block * BLOCK);
            data = rest;
        }
        Ok(())
    }
}

/// The name of a numbered file. Names are scrambled, because ascending ones would favour sorted indexes.
#[derive(Clone, Copy)]
pub struct Name([u8; 16]);

impl Name {
    const SCRAMBLE: u64 = 0x9E37_79B9_7F4A_7C15;
    const UNSCRAMBLE: u64 = 0xF1DE_83E1_9937_733D;

    /// Sixteen letters from `a` to `p`, one for each four bits.
    pub fn new(number: u64) -> Self {
        let bits = number.wrapping_mul(Self::SCRAMBLE);
        Self(std::array::from_fn(|i| b'a' + (bits >> (60 - 4 * i) & 15) as u8))
    }

    /// The number that `name` was made from, if it is one of these names.
    pub fn number(name: &[u8]) -> Option<u64> {
        let digits = <[u8; 16]>::try_from(name).ok()?.map(|letter| letter.wrapping_sub(b'a'));
        let (bits, any) = digits.iter().fold((0, 0), |(bits, any), &digit| (bits << 4 | u64::from(digit), any | digit));
        (any < 16).then(|| u64::wrapping_mul(bits, Self::UNSCRAMBLE))
    }
}

impl std::ops::Deref for Name {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<Path> for Name {
    fn as_ref(&self) -> &Path {
        OsStr::from_bytes(&self.0).as_ref()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn contents_do_not_depend_on_how_a_file_is_cut() {
        let pattern = Pattern::new(1);
        let whole = pattern.bytes(0, 3 * BLOCK);
        for (offset, len) in [(0, 3), (3, 2), (5, 100), (4090, 10), (4097, 8000), (100, 0)] {
            let part = &whole[offset as usize..][..len as usize];
            assert_eq!(pattern.bytes(offset, len), part);
            pattern.verify(offset, part).unwrap();
        }
    }

    #[test]
    fn verification_catches_the_wrong_file_offset_or_byte() {
        let pattern = Pattern::new(1);
        let data = pattern.bytes(BLOCK, 2 * BLOCK);
        assert!(Pattern::new(2).verify(BLOCK, &data).is_err());
        assert!(pattern.derive(0).verify(BLOCK, &data).is_err());
        for offset in [0, BLOCK + 1, BLOCK + POOL_LEN] {
            assert!(pattern.verify(offset, &data).is_err());
        }
        for at in [0, 7, 8, 4096, 8191] {
            let mut damaged = data.clone();
            damaged[at] ^= 1;
            assert!(pattern.verify(BLOCK, &damaged).is_err());
        }
    }

    #[test]
    fn blocks_stay_distinct_when_the_pool_wraps() {
        let files = (0..4).map(|file| Pattern::new(1).derive(file));
        let stamps: HashSet<_> = files.flat_map(|file| file.pieces(0, 4 * POOL_LEN)).map(|piece| piece.stamp).collect();
        assert_eq!(stamps.len() as u64, 16 * POOL_LEN / BLOCK);
    }

    #[test]
    fn names_give_back_their_number() {
        for number in [0, 1, 9_999, u64::MAX] {
            assert_eq!(Name::number(&Name::new(number)), Some(number));
        }
        assert_eq!(Name::number(b".."), None);
        assert_eq!(Name::number(b"aaaaaaaaaaaaaaaq"), None);
    }
}
