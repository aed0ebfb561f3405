//! The uploads and downloads that clients wait for.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use bytes::Bytes;
use lru::LruCache;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use zf_bucket::Bucket;
use zf_log::{Batch, FrameRef, Latencies, Log, Position, Remote, SEGMENT_LEN, SegmentNo, Storage, Urgency};

use super::BucketOptions;
use crate::epochs::Epochs;
use crate::error::Result;
use crate::index::Index;
use crate::segments::Segments;
use crate::upkeep::{Medium, SECOND};

/// While clients wait for few downloads, each brings its neighbourhood for little more, which goes to the disk cache.
const NEIGHBOURHOOD: u64 = 256 << 10;
const FEW_DOWNLOADS: usize = 3;
/// After this many misses, a disk cache that has room is warmed by whole segments, each once and a few at a time. That
/// ends when the cache is full, and saves a round trip for each later miss.
const MISSES_BEFORE_WARMING: usize = 3;
const WARMING_PART: u64 = 4 << 20;
const MOST_WARMING: usize = 12;
const WARMED_SEGMENTS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// Memory for downloads is lent in these units, which also bounds how many run at once.
const UNIT: usize = 128 << 10;
const LEAST_UNITS: usize = 64;
const MOST_UNITS: usize = 1024;

pub(crate) struct Transfers(Arc<Inner>);

struct Inner {
    bucket: Bucket,
    runtime: Handle,
    /// A replica learns of further epochs.
    segments: RwLock<Arc<Segments>>,
    log: Arc<Log>,
    index: Option<Arc<Index>>,
    is_sealed: AtomicBool,
    upload_times: Arc<Latencies>,
    memory: Arc<Semaphore>,
    /// Reading ahead takes from both, and so leaves some for the reads that clients wait for.
    ahead_memory: Arc<Semaphore>,
    /// The downloads that clients have waited for: so far, and at this moment.
    misses: AtomicUsize,
    awaited: AtomicUsize,
    /// Few enough to leave half of the memory for reading ahead.
    warmers: Arc<Semaphore>,
    warmed: Mutex<LruCache<SegmentNo, ()>>,
}

/// Downloaded bytes that give their memory back when the last slice of them goes.
struct Lent {
    bytes: Bytes,
    _loans: [Option<OwnedSemaphorePermit>; 2],
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Transfers {
    pub fn new(
        bucket: &Bucket,
        segments: Arc<Segments>,
        log: Arc<Log>,
        index: Option<Arc<Index>>,
        options: &BucketOptions,
    ) -> Result<Self> {
        let units = (options.download_memory / UNIT).clamp(LEAST_UNITS, MOST_UNITS);
        let [memory, ahead_memory] = [units, units / 8 * 7].map(|units| Arc::new(Semaphore::new(units)));
        let (bucket, runtime) = (bucket.with_own_connections()?, options.transfers.clone());
        let warmers = Arc::new(Semaphore::new((units * UNIT / 2 / WARMING_PART as usize).min(MOST_WARMING)));
        let ((misses, awaited), warmed) = (Default::default(), Mutex::new(LruCache::new(WARMED_SEGMENTS)));
        Ok(Self(Arc::new(Inner {
            bucket,
            runtime,
            segments: segments.into(),
            log,
            index,
            is_sealed: AtomicBool::new(false),
            upload_times: options.upload_times.clone(),
            memory,
            ahead_memory,
            misses,
            awaited,
            warmers,
            warmed,
        })))
    }

    pub fn segments(&self) -> Arc<Segments> {
        self.0.segments()
    }

    pub fn set_epochs(&self, epochs: Epochs) {
        let segments = Segments { epochs, ..Segments::clone(&self.segments()) };
        *self.0.segments.write() = Arc::new(segments);
    }
}

impl Inner {
    fn segments(&self) -> Arc<Segments> {
        self.segments.read().clone()
    }

    async fn is_fenced(&self) -> bool {
        match &self.index {
            Some(index) => index.is_fenced().await,
            None => false,
        }
    }

    fn start_upload(self: &Arc<Self>, batch: Batch) {
        let this = self.clone();
        self.runtime.spawn(async move {
            this.upload(batch).await;
            while let Some(batch) = this.log.next_batch() {
                this.start_upload(batch);
            }
        });
    }

    async fn upload(&self, Batch { start, blocks }: Batch) {
        let (name, payload) = (self.segments().epochs.name(start.segment()), PutPayload::from_iter(blocks.clone()));
        let started = Instant::now();
        while !self.is_sealed.load(Relaxed) {
            match self.bucket.put_opts(&name.key(), payload.clone(), PutMode::Create.into()).await {
                Ok(_) => {
                    self.log.batch_stored(start);
                    self.upload_times.record(started.elapsed());
                    return self.keep(start, blocks);
                }
                // Only a successor's seal can be under a name of ours.
                Err(Error::AlreadyExists { .. }) => {
                    self.log.gate().shut();
                    self.is_sealed.store(true, Relaxed);
                    self.log.progress.ring();
                }
                Err(error) => {
                    tracing::error!(
                        "cannot store {}, but will go on trying: {error}",
                        self.segments().place.locate(name)
                    );
                    tokio::time::sleep(SECOND).await;
                }
            }
        }
    }

    async fn read_for_client(self: &Arc<Self>, segment: SegmentNo, wanted: Range<u64>) -> Result<Bytes> {
        let is_quiet = self.awaited.fetch_add(1, Relaxed) < FEW_DOWNLOADS;
        let range = match self.segments().cache.is_some() && is_quiet {
            true => wanted.start - wanted.start % NEIGHBOURHOOD..wanted.end.next_multiple_of(NEIGHBOURHOOD),
            false => wanted.clone(),
        };
        // A larger read is probably one of many in order, which are read ahead of anyway. A segment may well end within
        // its first neighbourhood.
        let is_small = wanted.end - wanted.start < NEIGHBOURHOOD;
        if is_small && self.misses.fetch_add(1, Relaxed) >= MISSES_BEFORE_WARMING && wanted.start >= NEIGHBOURHOOD {
            self.start_warming(segment);
        }
        let bytes = self.download(segment, range.clone(), Urgency::Now).await;
        self.awaited.fetch_sub(1, Relaxed);
        bytes.map(|bytes| bytes.slice(bytes.len().min((wanted.start - range.start) as usize)..))
    }

    fn start_warming(self: &Arc<Self>, segment: SegmentNo) {
        let Some(cache) = self.segments().cache.clone().filter(|cache| cache.has_room(SEGMENT_LEN)) else { return };
        let Ok(warmer) = self.warmers.clone().try_acquire_owned() else { return };
        if self.warmed.lock().put(segment, ()).is_some() {
            return;
        }
        let this = self.clone();
        self.runtime.spawn(async move {
            for start in (0..SEGMENT_LEN).step_by(WARMING_PART as usize) {
                cache.caught_up().await;
                // It ends with the segment, which may also have been collected meanwhile.
                let part = this.download(segment, start..start + WARMING_PART, Urgency::Ahead).await;
                if !part.is_ok_and(|part| part.len() as u64 == WARMING_PART) {
                    break;
                }
            }
            drop(warmer);
        });
    }

    async fn download(&self, segment: SegmentNo, range: Range<u64>, urgency: Urgency) -> Result<Bytes> {
        let units = (range.end - range.start).div_ceil(UNIT as u64) as u32;
        let borrow = async |memory: &Arc<Semaphore>| memory.clone().acquire_many_owned(units).await.ok();
        let ahead_loan = if urgency == Urgency::Ahead { borrow(&self.ahead_memory).await } else { None };
        let loans = [ahead_loan, borrow(&self.memory).await];

        let bytes = self.bucket.get_range(&self.segments().epochs.name(segment).key(), range.clone()).await?;
        self.keep(segment.start() + range.start as usize, vec![bytes.clone()]);
        Ok(Bytes::from_owner(Lent { bytes, _loans: loans }))
    }

    async fn fetch(self: Arc<Self>, start: Position, len: usize, urgency: Urgency) -> Option<Bytes> {
        let (segment, range) = (start.segment(), start.offset()..start.offset() + len as u64);
        let fetched = match urgency {
            Urgency::Now => self.read_for_client(segment, range).await,
            Urgency::Ahead => self.download(segment, range, urgency).await,
        };
        match &fetched {
            Ok(_) => {}
            // A successor has collected it.
            Err(_) if self.is_fenced().await => self.log.gate().shut(),
            Err(error) => tracing::error!("cannot read {}: {error}", self.segments().describe(segment)),
        }
        fetched.ok()
    }

    fn keep(&self, start: Position, blocks: Vec<Bytes>) {
        if let Some(cache) = &self.segments().cache {
            cache.store(self.segments().cache_id(start.segment()), start.offset(), blocks);
        }
    }
}

impl Remote for Transfers {
    fn upload(&self, batch: Batch) {
        self.0.start_upload(batch);
    }

    fn is_cached(&self, frame: &FrameRef) -> bool {
        let (segments, start) = (self.0.segments(), frame.position());
        let range = start.offset()..start.offset() + frame.stored_len() as u64;
        segments.cache.as_ref().is_some_and(|cache| cache.has(segments.cache_id(start.segment()), range))
    }

    fn fetch(&self, start: Position, len: usize, urgency: Urgency, done: Box<dyn FnOnce(Option<Bytes>) + Send>) {
        let inner = self.0.clone();
        self.0.runtime.spawn(async move { done(inner.fetch(start, len, urgency).await) });
    }
}

impl Storage for Transfers {
    fn path(&self, segment: SegmentNo) -> PathBuf {
        let segments = self.0.segments();
        segments.cache.as_ref().expect("only what is cached is read from a file").path(segments.cache_id(segment))
    }

    fn describe(&self, segment: SegmentNo) -> String {
        self.0.segments().describe(segment)
    }

    fn remote(&self) -> Option<&dyn Remote> {
        Some(self)
    }
}

impl Medium for Transfers {
    fn takes_writes(&self) -> bool {
        !self.0.bucket.is_failing()
    }

    fn is_sealed(&self) -> bool {
        self.0.is_sealed.load(Relaxed)
    }

    fn room(&self) -> u64 {
        u64::MAX
    }
}
