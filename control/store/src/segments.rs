//! The stored segments as the control plane reads and deletes them, alike in a directory and in a bucket.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use zf_log::{FrameRef, KeyRing, Log, Opener, Reach, SegmentKind, SegmentNo, Span};

use crate::bucket::{DiskCache, FileId};
use crate::epochs::{Epochs, LOG_DIR, SegmentName};
use crate::error::{Result, StoreError};
use crate::place::Place;

#[derive(Clone)]
pub(crate) struct Segments {
    pub place: Place,
    pub objects: Arc<dyn ObjectStore>,
    pub epochs: Epochs,
    pub cache: Option<Arc<DiskCache>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Listed {
    pub name: SegmentName,
    pub len: u64,
}

/// The objects of the log that follow `after`, in order. A bucket is asked for no more than `limit`.
pub(crate) async fn list(objects: &dyn ObjectStore, after: Option<SegmentName>, limit: usize) -> Result<Vec<Listed>> {
    let dir = LOG_DIR.into();
    let listing = match after {
        Some(after) => objects.list_with_offset(Some(&dir), &after.key()),
        None => objects.list(Some(&dir)),
    };
    let segments = listing.try_filter_map(async |object| {
        let name = object.location.filename().and_then(SegmentName::parse);
        Ok(name.filter(|name| name.key() == object.location).map(|name| Listed { name, len: object.size }))
    });
    let mut listed: Vec<Listed> = segments.take(limit).try_collect().await?;
    listed.sort_unstable_by_key(|segment| segment.name);
    Ok(listed)
}

impl Segments {
    pub fn describe(&self, segment: SegmentNo) -> String {
        self.place.locate(self.epochs.name(segment))
    }

    /// A restored volume uses the same names for other bytes, but never the same salt.
    pub fn cache_id(&self, segment: SegmentNo) -> FileId {
        FileId(u128::from_le_bytes(self.epochs.of(segment).salt.0).wrapping_add(segment.0.into()))
    }

    pub async fn delete(&self, names: &[SegmentName]) -> Result<()> {
        let keys: Vec<_> = names.iter().map(|name| Ok(name.key())).collect();
        let mut deletions = self.objects.delete_stream(stream::iter(keys).boxed());
        while let Some(deleted) = deletions.next().await {
            if !matches!(deleted, Err(object_store::Error::NotFound { .. })) {
                deleted?;
            }
        }
        if let Some(cache) = &self.cache {
            let segments = names.iter().filter_map(|&name| Some(self.epochs.start(name.epoch)?.segment(name)));
            segments.for_each(|segment| cache.forget(self.cache_id(segment)));
        }
        Ok(())
    }
}

/// Reads frames in bulk, and keeps them out of the caches that serve clients.
pub(crate) struct FrameReader {
    segments: Arc<Segments>,
    log: Arc<Log>,
    opener: Mutex<Opener>,
}

/// A frame's data, or why it cannot be had.
pub(crate) type Opened = (FrameRef, std::result::Result<Bytes, Arc<StoreError>>);

impl FrameReader {
    pub fn new(segments: Arc<Segments>, log: Arc<Log>, keys: Arc<KeyRing>) -> Self {
        Self { segments, log, opener: Mutex::new(Opener::new(keys)) }
    }

    /// Hands each of `frames` to `take` once, in any order.
    pub async fn read(&self, frames: Vec<FrameRef>, concurrency: usize, mut take: impl FnMut(Opened)) {
        let mut stored = Vec::new();
        for frame in frames {
            match self.log.read_recent(frame.position(), frame.stored_len()) {
                Some(bytes) => take(self.open(frame, &bytes)),
                None => stored.push(frame),
            }
        }
        let is_local = self.log.kind() == SegmentKind::File;
        let spans = Span::covering(stored, if is_local { Reach::DISK } else { Reach::BUCKET });
        let mut fetched = pin!(self.fetch(spans, concurrency));
        while let Some((span, cached, blocks)) = fetched.next().await {
            let mut failed = Vec::new();
            for opened in self.open_all(&span, &blocks) {
                if cached && opened.1.is_err() { failed.push(opened.0) } else { take(opened) }
            }
            for span in Span::covering(failed, Reach::BUCKET) {
                self.open_all(&span, &self.download(&span).await).for_each(&mut take);
            }
        }
    }

    /// Each span, whether it came from the disk cache, and its bytes.
    fn fetch(&self, spans: Vec<Span>, concurrency: usize) -> impl Stream<Item = (Span, bool, Blocks)> {
        let fetch = move |span: Span| async move {
            let (id, offset) = (self.segments.cache_id(span.start.segment()), span.start.offset());
            if let Some(cache) =
                self.segments.cache.as_ref().filter(|cache| cache.has(id, offset..offset + span.len as u64))
                && let Some(blocks) = cache.read(id, offset, span.len).await
            {
                return (span, true, Ok(blocks));
            }
            let blocks = self.download(&span).await;
            (span, false, blocks)
        };
        stream::iter(spans).map(fetch).buffer_unordered(concurrency)
    }

    async fn download(&self, span: &Span) -> Blocks {
        let (name, offset) = (self.segments.epochs.name(span.start.segment()), span.start.offset());
        match self.segments.objects.get_range(&name.key(), offset..offset + span.len as u64).await {
            Ok(blocks) => Ok(blocks),
            Err(object_store::Error::NotFound { .. }) => {
                Err(StoreError::Missing(self.segments.place.locate(name)).into())
            }
            Err(error) => Err(Arc::new(error.into())),
        }
    }

    fn open_all<'a>(&'a self, span: &'a Span, blocks: &'a Blocks) -> impl Iterator<Item = Opened> + 'a {
        static NOTHING: Bytes = Bytes::new();
        span.split(blocks.as_ref().unwrap_or(&NOTHING)).map(move |(frame, stored)| match blocks {
            Ok(_) => self.open(frame, &stored),
            Err(error) => (frame, Err(error.clone())),
        })
    }

    fn open(&self, frame: FrameRef, stored: &[u8]) -> Opened {
        let damaged =
            |source| StoreError::Frame { segment: self.segments.describe(frame.position().segment()), source };
        (frame, self.opener.lock().open(&frame, stored).map_err(|source| damaged(source).into()))
    }
}

type Blocks = std::result::Result<Bytes, Arc<StoreError>>;
