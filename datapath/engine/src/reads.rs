//! Getting the bytes of a read: from the cache of opened frames, else from the log's window, else from the disk.

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use zf_fs::{Errno, Error, InodeId, Piece, Result};
use zf_log::{BLOCK_LEN, FRAME_LEN, FrameRef, Position};

use crate::engine::Shared;
use crate::jobs::{INLINE_LEN, JOB_LEN};
use crate::worker::Worker;

/// Reading across a gap this long is cheaper than another disk operation.
const MAX_GAP: u64 = 16 << 10;

/// Opened frames by position. Frames never change, so nothing is ever invalidated.
pub(crate) struct FrameCache(quick_cache::sync::Cache<Position, Bytes, FrameWeight>);

#[derive(Clone)]
struct FrameWeight;

impl quick_cache::Weighter<Position, Bytes> for FrameWeight {
    fn weight(&self, _: &Position, data: &Bytes) -> u64 {
        const BOOKKEEPING: usize = 192;
        (data.len() + BOOKKEEPING) as u64
    }
}

impl FrameCache {
    pub fn new(memory: usize) -> Self {
        Self(quick_cache::sync::Cache::with_weighter(
            (memory / FRAME_LEN).clamp(1, 1 << 20),
            memory as u64,
            FrameWeight,
        ))
    }
}

/// The parts of a read that could not be answered at once.
pub(crate) struct Gather {
    parts: Mutex<Vec<Bytes>>,
    missing: AtomicUsize,
    failed: AtomicBool,
}

impl Gather {
    pub fn is_done(&self) -> bool {
        self.missing.load(Ordering::Acquire) == 0
    }

    /// `None` if some data could not be read.
    pub fn take_parts(&self) -> Option<Vec<Bytes>> {
        (!self.failed.load(Ordering::Relaxed)).then(|| mem::take(&mut *self.parts.lock()))
    }

    fn settle(&self, shared: &Shared, count: usize) {
        if self.missing.fetch_sub(count, Ordering::AcqRel) == count {
            shared.log.progress.ring();
        }
    }
}

/// One missing part: a range of a frame's data.
struct Want {
    part: usize,
    frame: FrameRef,
    range: Range<usize>,
}

/// One disk read, of whole blocks in one segment.
pub(crate) struct Fetch {
    pub start: Position,
    pub len: usize,
    wants: Vec<Want>,
    gather: Arc<Gather>,
}

impl Fetch {
    pub fn fetched(self, blocks: &Bytes, worker: &mut Worker) {
        let stored = |want: Want| {
            let skip = want.frame.position().since(self.start) as usize;
            let range = skip..skip + want.frame.stored_len();
            // A file that ends early fails to authenticate, like any other damage.
            (want, if range.end <= blocks.len() { blocks.slice(range) } else { Bytes::new() })
        };
        worker.open_soon(self.gather, self.wants.into_iter().map(stored).collect());
    }

    pub fn failed(self, shared: &Shared) {
        self.gather.failed.store(true, Ordering::Relaxed);
        self.gather.settle(shared, self.wants.len());
    }
}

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
        let slice = self.resolve_pieces().unwrap_or_else(|| self.gather(Vec::new()));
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
        let mut wants = Vec::new();
        self.parts.clear();
        for piece in self.pieces.drain(..) {
            match piece {
                Piece::Zeroes(len) => {
                    let lens = (0..len).step_by(ZEROES.len()).map(|at| (len - at).min(ZEROES.len()));
                    self.parts.extend(lens.map(|len| Bytes::from_static(&ZEROES[..len])));
                }
                Piece::Data(frame, range) => match self.shared.frames.0.get(&frame.position()) {
                    Some(mut data) => {
                        data.truncate(range.end);
                        bytes::Buf::advance(&mut data, range.start);
                        self.parts.push(data);
                    }
                    None => {
                        wants.push(Want { part: self.parts.len(), frame, range });
                        self.parts.push(Bytes::new());
                    }
                },
            }
        }
        (!wants.is_empty()).then(|| self.gather(wants))
    }

    fn gather(&mut self, mut wants: Vec<Want>) -> Arc<Gather> {
        let parts = Mutex::new(mem::take(&mut self.parts));
        let gather = Arc::new(Gather { parts, missing: AtomicUsize::new(wants.len()), failed: AtomicBool::new(false) });
        wants.sort_unstable_by_key(|want| want.frame.position());

        let (mut recent, mut recent_len) = (Vec::new(), 0);
        let mut fetches: Vec<Fetch> = Vec::new();
        for want in wants {
            let (position, len) = (want.frame.position(), want.frame.stored_len());
            if let Some(stored) = self.shared.log.read_recent(position, len) {
                recent_len += usize::from(want.frame.plain_len());
                recent.push((want, stored));
                if recent_len >= JOB_LEN {
                    self.open_soon(gather.clone(), mem::take(&mut recent));
                    recent_len = 0;
                }
                continue;
            }
            let extends = |fetch: &Fetch| {
                fetch.start.segment() == position.segment()
                    && position.since(fetch.start + fetch.len) <= MAX_GAP
                    && fetch.len < JOB_LEN
            };
            if !fetches.last().is_some_and(extends) {
                let start = Position(position.0 - position.0 % BLOCK_LEN as u64);
                fetches.push(Fetch { start, len: 0, wants: Vec::new(), gather: gather.clone() });
            }
            let fetch = fetches.last_mut().expect("one was just added");
            fetch.len = ((position + len).since(fetch.start) as usize).next_multiple_of(BLOCK_LEN);
            fetch.wants.push(want);
        }
        self.fetches.extend(fetches);
        if !recent.is_empty() {
            self.open_soon(gather.clone(), recent);
        }
        gather
    }

    fn open_soon(&mut self, gather: Arc<Gather>, frames: Vec<(Want, Bytes)>) {
        if frames.iter().map(|(want, _)| usize::from(want.frame.plain_len())).sum::<usize>() <= INLINE_LEN {
            self.open(&gather, frames);
        } else {
            self.shared.add_job(Box::new(move |worker| worker.open(&gather, frames)));
        }
    }

    fn open(&mut self, gather: &Gather, frames: Vec<(Want, Bytes)>) {
        let (count, cache) = (frames.len(), &self.shared.frames.0);
        for (Want { part, frame, range }, stored) in frames {
            let opened = cache.get(&frame.position()).map(Ok).unwrap_or_else(|| {
                self.opener.open(&frame, &stored).inspect(|data| cache.insert(frame.position(), data.clone()))
            });
            match opened {
                // A sliver must not keep its whole frame alive: the request was charged only for what it returns.
                Ok(data) if range.len() < data.len() / 2 => gather.parts.lock()[part] = data[range].to_vec().into(),
                Ok(data) => gather.parts.lock()[part] = data.slice(range),
                Err(damage) => {
                    let path = (self.shared.segment_paths)(frame.position().segment());
                    tracing::error!("{damage}, in {}", path.display());
                    gather.failed.store(true, Ordering::Relaxed);
                }
            }
        }
        gather.settle(&self.shared, count);
    }
}
