//! The uploads and downloads that clients wait for.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use zf_bucket::Bucket;
use zf_log::{Batch, FrameRef, Log, Position, Remote, SegmentNo, Storage, Urgency};

use super::BucketOptions;
use crate::error::Result;
use crate::index::Index;
use crate::segments::Segments;
use crate::upkeep::{Medium, SECOND};

/// While a client waits for one download at a time, its neighbourhood comes for little more, and goes to the disk cache.
const NEIGHBOURHOOD: u64 = 256 << 10;
const FEW_DOWNLOADS: u32 = 3;
/// Memory for downloads is lent in these units, which also bounds how many run at once.
const UNIT: usize = 128 << 10;
const LEAST_UNITS: usize = 64;
const MOST_UNITS: usize = 1024;

pub(super) struct Transfers(Arc<Inner>);

struct Inner {
    bucket: Bucket,
    runtime: Handle,
    segments: Arc<Segments>,
    log: Arc<Log>,
    index: Arc<Index>,
    units: usize,
    memory: Arc<Semaphore>,
    /// Reading ahead takes from both, and so leaves some for the reads that clients wait for.
    ahead_memory: Arc<Semaphore>,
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
        index: Arc<Index>,
        options: &BucketOptions,
    ) -> Result<Self> {
        let units = (options.download_memory / UNIT).clamp(LEAST_UNITS, MOST_UNITS);
        let [memory, ahead_memory] = [units, units / 8 * 7].map(|units| Arc::new(Semaphore::new(units)));
        let (bucket, runtime) = (bucket.with_own_connections()?, options.transfers.clone());
        Ok(Self(Arc::new(Inner { bucket, runtime, segments, log, index, units, memory, ahead_memory })))
    }
}

impl Inner {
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
        let (name, payload) = (self.segments.epochs.name(start.segment()), PutPayload::from_iter(blocks.clone()));
        while !self.log.gate().is_shut() {
            match self.bucket.put_opts(&name.key(), payload.clone(), PutMode::Create.into()).await {
                Ok(_) => {
                    self.log.batch_stored(start);
                    return self.keep(start, blocks);
                }
                // Only a successor's seal can be under a name of ours.
                Err(Error::AlreadyExists { .. }) => self.log.gate().shut(),
                Err(error) => {
                    tracing::error!(
                        "cannot store {}, but will go on trying: {error}",
                        self.segments.place.locate(name)
                    );
                    tokio::time::sleep(SECOND).await;
                }
            }
        }
    }

    async fn download(&self, start: Position, len: usize, urgency: Urgency) -> Option<Bytes> {
        let wanted = start.offset()..start.offset() + len as u64;
        let is_quiet =
            self.units - self.memory.available_permits() < (FEW_DOWNLOADS as usize * NEIGHBOURHOOD as usize) / UNIT;
        let range = match self.segments.cache.is_some() && urgency == Urgency::Now && is_quiet {
            true => wanted.start - wanted.start % NEIGHBOURHOOD..wanted.end.next_multiple_of(NEIGHBOURHOOD),
            false => wanted.clone(),
        };
        let units = (range.end - range.start).div_ceil(UNIT as u64) as u32;
        let borrow = async |memory: &Arc<Semaphore>| memory.clone().acquire_many_owned(units).await.ok();
        let ahead_loan = if urgency == Urgency::Ahead { borrow(&self.ahead_memory).await } else { None };
        let loans = [ahead_loan, borrow(&self.memory).await];

        let name = self.segments.epochs.name(start.segment());
        match self.bucket.get_range(&name.key(), range.clone()).await {
            Ok(bytes) => {
                self.keep(start.segment().start() + range.start as usize, vec![bytes.clone()]);
                let skip = bytes.len().min((wanted.start - range.start) as usize);
                Some(Bytes::from_owner(Lent { bytes: bytes.slice(skip..), _loans: loans }))
            }
            // A successor has collected it.
            Err(_) if self.index.is_fenced().await => {
                self.log.gate().shut();
                None
            }
            Err(error) => {
                tracing::error!(
                    "cannot read {}: {}",
                    self.segments.place.locate(name),
                    zf_bucket::BucketError::from(error)
                );
                None
            }
        }
    }

    fn keep(&self, start: Position, blocks: Vec<Bytes>) {
        if let Some(cache) = &self.segments.cache {
            cache.store(self.segments.cache_id(start.segment()), start.offset(), blocks);
        }
    }
}

impl Remote for Transfers {
    fn upload(&self, batch: Batch) {
        self.0.start_upload(batch);
    }

    fn is_cached(&self, frame: &FrameRef) -> bool {
        let (segments, start) = (&self.0.segments, frame.position());
        let range = start.offset()..start.offset() + frame.stored_len() as u64;
        segments.cache.as_ref().is_some_and(|cache| cache.has(segments.cache_id(start.segment()), range))
    }

    fn fetch(&self, start: Position, len: usize, urgency: Urgency, done: Box<dyn FnOnce(Option<Bytes>) + Send>) {
        let inner = self.0.clone();
        self.0.runtime.spawn(async move { done(inner.download(start, len, urgency).await) });
    }
}

impl Storage for Transfers {
    fn path(&self, segment: SegmentNo) -> PathBuf {
        let segments = &self.0.segments;
        segments.cache.as_ref().expect("only what is cached is read from a file").path(segments.cache_id(segment))
    }

    fn describe(&self, segment: SegmentNo) -> String {
        self.0.segments.describe(segment)
    }

    fn remote(&self) -> Option<&dyn Remote> {
        Some(self)
    }
}

impl Medium for Transfers {
    fn takes_writes(&self) -> bool {
        !self.0.bucket.is_failing()
    }

    fn room(&self) -> u64 {
        u64::MAX
    }
}
