//! Getting the bytes of a read: from the cache of opened frames, else from the log's window, else from a file, else
//! from the bucket.

mod ahead;
mod frames;
mod load;

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use zf_fs::{Count, Errno, Error, InodeId, Piece, Result};

pub(crate) use self::ahead::{AheadBudget, Reader, Streams};
use self::frames::Want;
pub(crate) use self::frames::{Frames, Gather};
pub(crate) use self::load::Fetch;
use crate::worker::Worker;

/// A read of so many extents that it is looked up and gathered a slice at a time.
#[derive(Default)]
pub(crate) struct SlicedRead {
    data: Vec<u8>,
    slice: Option<Arc<Gather>>,
    is_last_slice: bool,
}

impl Worker {
    /// Leaves the answer in `self.pieces`, or returns its bytes if it took several attempts to collect them.
    #[inline]
    pub fn read_file(&mut self, ino: InodeId, offset: u64, count: u32) -> Result<Option<Bytes>> {
        let mut done = 0;
        if let Some(read) = &mut self.sliced_read {
            if let Some(slice) = read.slice.take_if(|slice| slice.is_done()) {
                slice.take_parts().ok_or(Errno::IO)?.iter().for_each(|part| read.data.extend_from_slice(part));
            }
            if read.slice.is_some() {
                return Err(Error::Stall);
            }
            if read.is_last_slice {
                self.shared.fs.view(&mut self.cx, |txn| txn.depend_on(Some(ino)))?;
                return Ok(Some(mem::take(&mut read.data).into()));
            }
            done = read.data.len() as u32;
        }
        let (offset, count) = (offset + u64::from(done), count - done);
        let is_last_slice = self.shared.fs.view(&mut self.cx, |txn| txn.read(ino, offset, count, &mut self.pieces))?;
        if is_last_slice && self.sliced_read.is_none() {
            return Ok(None);
        }
        let slice = self.resolve_pieces().unwrap_or_else(|| Gather::new(mem::take(&mut self.parts), 0));
        let read = self.sliced_read.get_or_insert_default();
        (read.slice, read.is_last_slice) = (Some(slice), is_last_slice);
        self.cx.pins.clear();
        // Come back on the next turn, even if the slice is complete already.
        self.shared.log.progress.ring();
        Err(Error::Stall)
    }

    /// Turns `self.pieces` into `self.parts`, or else starts gathering them.
    pub fn resolve_pieces(&mut self) -> Option<Arc<Gather>> {
        static ZEROES: [u8; 256 << 10] = [0; _];
        let mut missing = Vec::new();
        self.parts.clear();
        for piece in self.pieces.drain(..) {
            match piece {
                Piece::Zeroes(len) => {
                    let lens = (0..len).step_by(ZEROES.len()).map(|at| (len - at).min(ZEROES.len()));
                    self.parts.extend(lens.map(|len| Bytes::from_static(&ZEROES[..len])));
                }
                Piece::Data(frame, range) => match self.shared.frames.get(&frame) {
                    Some(mut data) => {
                        self.cx.tally.add(Count::FrameHits, 1);
                        data.truncate(range.end);
                        bytes::Buf::advance(&mut data, range.start);
                        self.parts.push(data);
                    }
                    None => {
                        missing.push((frame, self.parts.len(), range));
                        self.parts.push(Bytes::new());
                    }
                },
            }
        }
        if missing.is_empty() {
            return None;
        }
        self.cx.tally.add(Count::FrameMisses, missing.len() as u64);
        let gather = Gather::new(mem::take(&mut self.parts), missing.len());
        let wants =
            missing.into_iter().map(|(frame, part, range)| (frame, Some(Want { gather: gather.clone(), part, range })));
        let unclaimed = self.shared.frames.claim(wants);
        self.load(unclaimed, zf_log::Urgency::Now);
        Some(gather)
    }
}
