//! The model of one sparse file.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use super::{KIB, MIB};

#[derive(Clone, Default)]
pub struct Contents {
    pub size: u64,
    /// What has been written, by offset. The pieces never overlap, and all else is a hole.
    pieces: BTreeMap<u64, Bytes>,
}

impl Contents {
    pub fn write(&mut self, offset: u64, data: Bytes) {
        let end = offset + data.len() as u64;
        self.punch(offset..end);
        self.pieces.insert(offset, data);
        self.size = self.size.max(end);
    }

    pub fn truncate(&mut self, size: u64) {
        self.punch(size..u64::MAX);
        self.size = size;
    }

    pub fn punch(&mut self, range: Range<u64>) {
        self.split_at(range.start);
        self.split_at(range.end);
        self.pieces.extract_if(range, |_, _| true).for_each(drop);
    }

    /// The bytes that are not holes.
    pub fn allocated(&self) -> u64 {
        self.pieces.values().map(|piece| piece.len() as u64).sum()
    }

    pub fn read(&self, offset: u64, count: usize) -> Vec<u8> {
        let end = self.size.clamp(offset, offset + count as u64);
        let mut bytes = vec![0; (end - offset) as usize];
        for (&start, piece) in self.pieces.range(..end).rev() {
            let (from, to) = (start.max(offset), end.min(start + piece.len() as u64));
            if from >= to {
                break;
            }
            bytes[(from - offset) as usize..(to - offset) as usize]
                .copy_from_slice(&piece[(from - start) as usize..(to - start) as usize]);
        }
        bytes
    }

    /// Unaligned reads that cover all the data, the edges of the holes and both ends of the file.
    pub fn telling_reads(&self) -> Vec<(u64, usize)> {
        const MARGIN: u64 = 33 * KIB as u64;
        const READ_LEN: usize = MIB - 1;
        let data = self.pieces.iter().map(|(&start, piece)| (start, start + piece.len() as u64));
        let (mut reads, mut covered) = (Vec::new(), 0);
        for (start, end) in [(0, 0)].into_iter().chain(data).chain([(self.size, self.size)]) {
            covered = start.saturating_sub(MARGIN).max(covered);
            while covered < end + MARGIN {
                reads.push((covered, READ_LEN));
                covered += READ_LEN as u64;
            }
        }
        reads
    }

    fn split_at(&mut self, offset: u64) {
        if let Some((&start, piece)) = self.pieces.range_mut(..offset).next_back()
            && offset - start < piece.len() as u64
        {
            let rest = piece.split_off((offset - start) as usize);
            self.pieces.insert(offset, rest);
        }
    }
}
