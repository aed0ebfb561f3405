//! What a file holds after overwrites at any offsets.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;

use crate::pattern::{Expected, Pattern};

/// Each pattern holds from its offset up to the next one's.
pub struct Overlay(BTreeMap<u64, Pattern>);

impl Overlay {
    pub fn new(base: Pattern) -> Self {
        Self([(0, base)].into())
    }

    pub fn write(&mut self, range: Range<u64>, pattern: Pattern) {
        let after = self.at(range.end);
        self.0.extract_if(range.clone(), |_, _| true).for_each(drop);
        self.0.extend([(range.start, pattern), (range.end, after)]);
    }

    fn at(&self, offset: u64) -> Pattern {
        *self.0.range(..=offset).next_back().expect("a pattern begins at 0").1
    }
}

impl Expected for &Overlay {
    fn verify(self, offset: u64, mut data: &[u8]) -> Result<()> {
        for (&start, pattern) in self.0.range(..offset + data.len() as u64).rev() {
            let (before, part) = data.split_at(start.saturating_sub(offset) as usize);
            pattern.verify(start.max(offset), part)?;
            data = before;
            if data.is_empty() {
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_accepts_what_a_file_would_hold_and_nothing_stale() {
        const LEN: u64 = 20_000;
        let (base, mut random) = (Pattern::new(1), fastrand::Rng::with_seed(1));
        let (mut overlay, mut file) = (Overlay::new(base), base.bytes(0, LEN));
        for n in 0..200 {
            let (offset, len) = (random.u64(..LEN - 5000) * u64::from(n > 0), random.u64(8..5000));
            let stale = file.clone();
            file[offset as usize..][..len as usize].copy_from_slice(&base.derive(n).bytes(offset, len));
            overlay.write(offset..offset + len, base.derive(n));

            let from = random.usize(..LEN as usize / 2);
            overlay.verify(0, &file).unwrap();
            overlay.verify(from as u64, &file[from..2 * from]).unwrap();
            assert!(overlay.verify(0, &stale).is_err());
        }
    }
}
