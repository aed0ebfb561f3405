//! One core's traffic with the segment files: the log's batches, and reads of frames.
//!
//! Whichever core finds a batch due writes it, so an fsync is answered by the core that received it. With a bucket the
//! files are the disk cache's and are only read, and batches are handed over for upload.

use std::path::PathBuf;
use std::sync::Arc;
use std::{io, mem};

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;
use rustix::io::Errno;
use slab::Slab;
use zf_log::{Batch, Position, SegmentNo, aligned_buffer};

use crate::engine::Shared;
use crate::reads::Fetch;
use crate::ring::{FileMode, Op, Ring, Token, consume, take_front};
use crate::worker::Worker;

const MAX_READS: usize = 32;
/// No more is read while this many jobs wait, since each may hold the blocks of a read.
const MAX_JOBS: usize = 32;
const MAX_OPEN_FILES: usize = 512;
/// The token of the file being opened for writing. Those for reading are their segments' numbers.
const WRITE_TOKEN: Token = Token(usize::MAX);

#[derive(Debug, thiserror::Error)]
#[error("the log cannot be made durable in {}: {source}", path.display())]
pub(crate) struct DiskError {
    path: PathBuf,
    source: io::Error,
}

pub(crate) struct SegmentIo<H> {
    shared: Arc<Shared>,
    readable: HashMap<SegmentNo, File<H>>,
    reads: Slab<Fetch>,
    /// Reads under way, including those that wait for their file.
    read_count: usize,
    has_queue: bool,

    writable: Option<(SegmentNo, H)>,
    /// What is left to write of the batch that this core has taken.
    batch: Option<Batch>,
    batch_start: Position,
    batch_rests: bool,
}

enum File<H> {
    Opening(Vec<Fetch>),
    Open(H),
}

impl<H: Clone> SegmentIo<H> {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (readable, reads) = Default::default();
        Self {
            shared,
            readable,
            reads,
            read_count: 0,
            has_queue: false,
            writable: None,
            batch: None,
            batch_start: Position::default(),
            batch_rests: false,
        }
    }

    /// Whether another core may wait for a read of ours, or the kernel be using a buffer, which closing a ring ignores.
    pub fn is_busy(&self) -> bool {
        self.batch.is_some() || self.read_count > 0 || self.has_queue
    }

    /// Whether reads are being held back.
    pub fn has_queue(&self) -> bool {
        self.has_queue
    }

    #[inline]
    pub fn start(&mut self, ring: &mut impl Ring<Handle = H>, worker: &mut Worker) {
        while let Some(batch) = self.shared.log.next_batch() {
            match self.shared.storage.remote() {
                Some(bucket) => bucket.upload(batch),
                None => {
                    (self.batch_start, self.batch) = (batch.start, Some(batch));
                    self.write(ring);
                }
            }
        }
        while self.read_count < MAX_READS
            && self.shared.jobs.len() < MAX_JOBS
            && let Some(fetch) = worker.fetches.pop_front().or_else(|| worker.fetches_ahead.pop_front())
        {
            self.read_count += 1;
            self.fetch(ring, fetch);
        }
        self.has_queue = worker.fetches.len() + worker.fetches_ahead.len() > 0;
    }

    pub fn opened(
        &mut self,
        ring: &mut impl Ring<Handle = H>,
        token: Token,
        file: io::Result<H>,
        worker: &mut Worker,
    ) -> Result<(), DiskError> {
        if token == WRITE_TOKEN {
            match file {
                Ok(file) => self.writable = Some((self.batch().start.segment(), file)),
                Err(error) => return self.write_failed(error),
            }
            self.write(ring);
            return Ok(());
        }
        let segment = SegmentNo(token.0 as u64);
        let Some(File::Opening(fetches)) = self.readable.remove(&segment) else { unreachable!("it was being opened") };
        match file {
            Ok(file) => {
                self.readable.insert(segment, File::Open(file));
                fetches.into_iter().for_each(|fetch| self.fetch(ring, fetch));
            }
            Err(error) => {
                let (kind, error) = (error.kind(), Arc::new(error));
                self.read_count -= fetches.len();
                fetches.into_iter().for_each(|fetch| fetch.done(Err(io::Error::new(kind, error.clone())), worker));
            }
        }
        Ok(())
    }

    fn fetch(&mut self, ring: &mut impl Ring<Handle = H>, fetch: Fetch) {
        let segment = fetch.span.start.segment();
        match self.readable.get_mut(&segment) {
            Some(File::Open(file)) => {
                let (offset, len) = (fetch.span.start.offset(), fetch.span.len);
                let token = Token(self.reads.insert(fetch));
                ring.submit(token, Op::Read { file: file.clone(), offset, len, buffer: aligned_buffer(len) });
            }
            Some(File::Opening(fetches)) => fetches.push(fetch),
            None => {
                if self.readable.len() >= MAX_OPEN_FILES {
                    self.close_readable();
                }
                self.readable.insert(segment, File::Opening(vec![fetch]));
                let storage = &self.shared.storage;
                let mode = if storage.remote().is_some() { FileMode::BufferedRead } else { FileMode::Read };
                ring.submit(Token(segment.0 as usize), Op::Open { path: storage.path(segment), mode });
            }
        }
    }

    pub fn read(&mut self, token: Token, result: io::Result<usize>, buffer: BytesMut, worker: &mut Worker) {
        self.read_count -= 1;
        self.reads.remove(token.0).done(result.map(|_| buffer.freeze()), worker);
    }

    fn close_readable(&mut self) {
        self.readable.retain(|_, file| matches!(file, File::Opening(_)));
    }

    fn batch(&mut self) -> &mut Batch {
        self.batch.as_mut().expect("a batch is being written")
    }

    fn write(&mut self, ring: &mut impl Ring<Handle = H>) {
        let start = self.batch().start;
        if let Some((_, file)) = self.writable.clone().filter(|(segment, _)| *segment == start.segment()) {
            ring.submit(
                WRITE_TOKEN,
                Op::Write { file, offset: start.offset(), parts: take_front(&mut self.batch().blocks) },
            );
        } else {
            let path = self.shared.storage.path(start.segment());
            ring.submit(WRITE_TOKEN, Op::Open { path, mode: FileMode::DurableWrite });
        }
    }

    pub fn written(
        &mut self,
        ring: &mut impl Ring<Handle = H>,
        result: io::Result<usize>,
        parts: Vec<Bytes>,
    ) -> Result<(), DiskError> {
        let batch = self.batch();
        let later = mem::replace(&mut batch.blocks, parts);
        batch.blocks.extend(later);
        match result {
            Ok(0) => return self.write_failed(io::ErrorKind::WriteZero.into()),
            Ok(len) => {
                consume(&mut batch.blocks, len);
                batch.start = batch.start + len;
            }
            Err(error) => return self.write_failed(error),
        }
        if batch.blocks.is_empty() {
            self.batch = None;
            self.shared.log.batch_stored(self.batch_start);
        } else {
            self.write(ring);
        }
        Ok(())
    }

    /// A shortage passes, and the batch is then written again in full from memory. Space can run short although it was
    /// set aside, on a filesystem that copies on write. After any other error the disk's state is unknown.
    fn write_failed(&mut self, source: io::Error) -> Result<(), DiskError> {
        let segment = self.batch().start.segment();
        let error = DiskError { path: self.shared.storage.path(segment), source };
        match Errno::from_io_error(&error.source) {
            Some(
                Errno::NOSPC
                | Errno::DQUOT
                | Errno::MFILE
                | Errno::NFILE
                | Errno::NOMEM
                | Errno::INTR
                | Errno::AGAIN
                | Errno::CANCELED,
            ) => {
                tracing::warn!("{error}; trying again");
                self.batch_rests = true;
                self.shared.log.batch_refused();
                Ok(())
            }
            _ => Err(error),
        }
    }

    pub fn tick(&mut self, ring: &mut impl Ring<Handle = H>) {
        // A file that has been collected or evicted keeps its space for as long as it is open.
        self.close_readable();
        self.writable.take_if(|(segment, _)| *segment < self.shared.log.gate().durable().segment());
        if mem::take(&mut self.batch_rests) {
            self.write(ring);
        }
    }
}
