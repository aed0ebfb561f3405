//! One durable write at a time: a batch to its segment's file, or an entry to a journal.
//!
//! The file is opened with `O_DIRECT | O_DSYNC`, so the write is its own fdatasync.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustix::io::Errno;

use crate::ring::{Done, FileMode, Op, Ring, Token, consume, take_front};

/// Whether the same operation may succeed later.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    const SHORTAGES: [Errno; 8] = [
        Errno::NOSPC,
        Errno::DQUOT,
        Errno::MFILE,
        Errno::NFILE,
        Errno::NOMEM,
        Errno::INTR,
        Errno::AGAIN,
        Errno::CANCELED,
    ];
    Errno::from_io_error(error).is_some_and(|errno| SHORTAGES.contains(&errno))
}

pub(crate) struct DurableWriter<H> {
    token: Token,
    path: PathBuf,
    /// Opened by the first write.
    file: Option<H>,
    /// What is left of the write under way, and where it goes.
    rest: Option<(u64, Vec<Bytes>)>,
}

impl<H: Clone> DurableWriter<H> {
    /// Its completions come with `token`.
    pub fn new(token: Token, path: PathBuf) -> Self {
        Self { token, path, file: None, rest: None }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Also after an error, until the write has been resumed to its end.
    pub fn is_busy(&self) -> bool {
        self.rest.is_some()
    }

    pub fn write(&mut self, ring: &mut impl Ring<Handle = H>, offset: u64, blocks: Vec<Bytes>) {
        assert!(self.rest.replace((offset, blocks)).is_none(), "one write is under way at a time");
        self.resume(ring);
    }

    pub fn resume(&mut self, ring: &mut impl Ring<Handle = H>) {
        let (offset, blocks) = self.rest.as_mut().expect("a write is under way");
        let op = match self.file.clone() {
            Some(file) => Op::Write { file, offset: *offset, parts: take_front(blocks) },
            None => Op::Open { path: self.path.clone(), mode: FileMode::DurableWrite },
        };
        ring.submit(self.token, op);
    }

    /// Returns whether all of the write is durable.
    pub fn complete(&mut self, ring: &mut impl Ring<Handle = H>, done: Done<H>) -> io::Result<bool> {
        let (offset, blocks) = self.rest.as_mut().expect("a write is under way");
        match done {
            Done::Opened(file) => self.file = Some(file?),
            Done::Written(result, parts) => {
                blocks.splice(..0, parts);
                let len = Some(result?).filter(|len| *len > 0).ok_or(io::ErrorKind::WriteZero)?;
                consume(blocks, len);
                *offset += len as u64;
            }
            _ => unreachable!("a writer only opens and writes"),
        }
        if blocks.is_empty() {
            self.rest = None;
        } else {
            self.resume(ring);
        }
        Ok(!self.is_busy())
    }
}
