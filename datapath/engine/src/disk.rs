//! One core's traffic with the segment files: the log's batches, and reads of frames.
//!
//! Whichever core finds a batch due writes it, so an fsync is answered by the core that received it. With a bucket the
//! files are the disk cache's and are only read, and batches are handed over for upload.

use std::path::PathBuf;
use std::sync::Arc;
use std::{io, mem};

use bytes::BytesMut;
use foldhash::HashMap;
use slab::Slab;
use zf_log::{Position, SegmentNo, aligned_buffer};

use crate::durable::{DurableWriter, is_shortage};
use crate::engine::Shared;
use crate::reads::Fetch;
use crate::ring::{Done, FileMode, Op, Ring, Token};
use crate::worker::Worker;

const MAX_READS: usize = 32;
/// No more is read while this many jobs wait, since each may hold the blocks of a read.
const MAX_JOBS: usize = 32;
const MAX_OPEN_FILES: usize = 512;
/// The token of the file being written. Those being opened for reading have their segments' numbers.
pub(crate) const WRITE_TOKEN: Token = Token(usize::MAX);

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

    writer: Option<DurableWriter<H>>,
    /// Of the last batch that this core has taken.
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
            writer: None,
            batch_start: Position::default(),
            batch_rests: false,
        }
    }

    /// Whether another core may wait for a read of ours, or the kernel be using a buffer, which closing a ring ignores.
    pub fn is_busy(&self) -> bool {
        self.writer.as_ref().is_some_and(DurableWriter::is_busy) || self.read_count > 0 || self.has_queue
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
                    let segment = batch.start.segment();
                    self.writer.take_if(|_| self.batch_start.segment() != segment);
                    self.batch_start = batch.start;
                    let open = || DurableWriter::new(WRITE_TOKEN, self.shared.storage.path(segment));
                    self.writer.get_or_insert_with(open).write(ring, batch.start.offset(), batch.blocks);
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

    pub fn opened(&mut self, ring: &mut impl Ring<Handle = H>, token: Token, file: io::Result<H>, worker: &mut Worker) {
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

    fn writer(&mut self) -> &mut DurableWriter<H> {
        self.writer.as_mut().expect("a batch is being written")
    }

    pub fn written(&mut self, ring: &mut impl Ring<Handle = H>, done: Done<H>) -> Result<(), DiskError> {
        match self.writer().complete(ring, done) {
            Ok(false) => {}
            Ok(true) => self.shared.log.batch_stored(self.batch_start),
            Err(error) => return self.write_failed(error),
        }
        Ok(())
    }

    /// A shortage passes, and the batch is then written again in full from memory. Space can run short although it was
    /// set aside, on a filesystem that copies on write. After any other error the disk's state is unknown.
    fn write_failed(&mut self, source: io::Error) -> Result<(), DiskError> {
        let error = DiskError { path: self.writer().path().into(), source };
        if !is_shortage(&error.source) {
            return Err(error);
        }
        tracing::warn!("{error}; trying again");
        self.batch_rests = true;
        self.shared.log.batch_refused();
        Ok(())
    }

    pub fn tick(&mut self, ring: &mut impl Ring<Handle = H>) {
        // A file that has been collected or evicted keeps its space for as long as it is open.
        self.close_readable();
        self.writer.take_if(|_| self.batch_start.segment() < self.shared.log.gate().durable().segment());
        if mem::take(&mut self.batch_rests) {
            self.writer().resume(ring);
        }
    }
}
