//! Work on an open node that takes many requests, with several in flight.

use std::collections::VecDeque;

use bytes::Bytes;
use rustix::io::Errno;

use crate::error::{Error, Result, require};
use crate::metadata::DirEntry;
use crate::node::Node;

/// Small enough that a piece is still in a CPU cache when it is copied for the second time.
const PIECE_LEN: usize = 256 << 10;
const PIECES_IN_FLIGHT: usize = 16;

impl Node {
    /// Passes up to `len` bytes to `sink`, in order, and returns how many there were.
    pub fn read_range(&self, offset: u64, len: u64, mut sink: impl FnMut(&[u8])) -> Result<u64> {
        let (end, step) = (offset.saturating_add(len), self.max_transfer().min(PIECE_LEN));
        let piece_len = |at: u64| (end - at).min(step as u64) as usize;
        let mut reads = (offset..end).step_by(step).map(|at| (piece_len(at), self.read(at, piece_len(at))));
        let (mut in_flight, mut total): (VecDeque<_>, _) = (reads.by_ref().take(PIECES_IN_FLIGHT).collect(), 0);
        while let Some((asked, read)) = in_flight.pop_front() {
            let data = Some(read.wait()?).filter(|data| data.len() <= asked).ok_or(Error::Protocol)?;
            total += data.len() as u64;
            sink(&data);
            if data.len() < asked {
                break;
            }
            in_flight.extend(reads.next());
        }
        Ok(total)
    }

    /// Fills `buffer`, or as much of it as the file reaches.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut filled = 0;
        self.read_range(offset, buffer.len() as u64, |data| {
            buffer[filled..][..data.len()].copy_from_slice(data);
            filled += data.len();
        })?;
        Ok(filled)
    }

    /// After an error, any part of `data` may have been written. Nothing is still on its way, unless the call was interrupted.
    pub fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        require(offset.checked_add(data.len() as u64).is_some(), Errno::FBIG)?;
        let step = self.max_transfer().min(PIECE_LEN);
        let pieces = data.chunks(step).enumerate();
        let mut writes = pieces.map(|(n, piece)| self.write(offset + (n * step) as u64, Bytes::copy_from_slice(piece)));
        let (mut in_flight, mut result): (VecDeque<_>, _) = (writes.by_ref().take(PIECES_IN_FLIGHT).collect(), Ok(()));
        while let Some(write) = in_flight.pop_front() {
            match write.wait() {
                Err(Error::Interrupted) => return Err(Error::Interrupted),
                written => result = result.and(written),
            }
            if result.is_ok() {
                in_flight.extend(writes.next());
            }
        }
        result
    }

    /// All entries of an open directory but `.` and `..`.
    pub fn entries(&self) -> Result<Vec<DirEntry>> {
        let mut entries: Vec<DirEntry> = Vec::new();
        loop {
            let listing = self.list(entries.last().map_or(0, |entry| entry.cookie)).wait()?;
            entries.extend(listing.entries);
            if listing.is_last {
                entries.retain(|entry| !entry.is_dot_or_dot_dot());
                return Ok(entries);
            }
        }
    }

    /// `SEEK_DATA`. Against ZeroFS's server a file has no holes.
    pub fn seek_data(&self, offset: u64) -> Result<u64> {
        let run = self.run_from(offset)?;
        require(!run.is_empty(), Errno::NXIO).map(|()| run.start)
    }

    /// `SEEK_HOLE`. The end of the file counts as one.
    pub fn seek_hole(&self, offset: u64) -> Result<u64> {
        let (mut at, mut run) = (offset, self.run_from(offset)?);
        require(offset < run.end, Errno::NXIO)?;
        while run.contains(&at) {
            at = run.end;
            run = self.run_from(at)?;
        }
        Ok(at)
    }

    fn run_from(&self, offset: u64) -> Result<std::ops::Range<u64>> {
        match self.next_data(offset).wait() {
            Err(Error::Os(Errno::OPNOTSUPP)) => self.metadata().wait().map(|file| offset.min(file.size)..file.size),
            run => run,
        }
    }
}
