//! Seeded chance.

use std::env;
use std::ops::Range;
use std::sync::LazyLock;

use bytes::Bytes;

use super::MIB;

/// File data is cut from two pools, since making it afresh would take longer than storing it.
const POOL_LEN: usize = 8 * MIB;

/// SplitMix64.
pub struct Rng(pub u64);

/// Runs `test` with the seeds below `count`, or with the range in `STORAGE_SEEDS`.
pub fn for_each_seed(count: u64, test: impl Fn(&mut Rng)) {
    let parse = |text: String| {
        let (start, end) = text.split_once("..")?;
        Some(start.parse().ok()?..end.parse().ok()?)
    };
    let seeds = env::var("STORAGE_SEEDS").map_or(0..count, |text| parse(text).expect("a range such as 100..200"));
    for seed in seeds {
        eprintln!("STORAGE_SEEDS={seed}..{}", seed + 1);
        test(&mut Rng(seed));
    }
}

impl Rng {
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ (mixed >> 31)
    }

    pub fn within(&mut self, range: Range<usize>) -> usize {
        range.start + self.word() as usize % range.len()
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.within(0..odds) == 0
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> Option<T> {
        (!items.is_empty()).then(|| items[self.within(0..items.len())].clone())
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).for_each(|index| items.swap(index, self.within(0..index + 1)));
    }

    /// Data that no compressor shrinks.
    pub fn noise(&mut self, len: usize) -> Bytes {
        static POOL: LazyLock<Bytes> = LazyLock::new(|| pool(|word, out| out.extend_from_slice(&word.to_le_bytes())));
        self.cut(&POOL, len)
    }

    /// Data that every compressor shrinks, and that still differs from place to place.
    pub fn text(&mut self, len: usize) -> Bytes {
        static POOL: LazyLock<Bytes> = LazyLock::new(|| {
            pool(|word, out| out.extend_from_slice(format!("and the next number in line is {word:064}\n").as_bytes()))
        });
        self.cut(&POOL, len)
    }

    fn cut(&mut self, pool: &Bytes, len: usize) -> Bytes {
        let start = self.within(0..POOL_LEN - len);
        pool.slice(start..start + len)
    }
}

fn pool(append: impl Fn(u64, &mut Vec<u8>)) -> Bytes {
    let (mut rng, mut bytes) = (Rng(u64::MAX), Vec::new());
    while bytes.len() < POOL_LEN {
        append(rng.word(), &mut bytes);
    }
    bytes.into()
}
