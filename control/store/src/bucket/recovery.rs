//! Ending the last epoch in a bucket, and replaying what the index lacks.
//!
//! A **seal** takes the first name that the epoch's writer has not used. That writer counts a segment as durable only
//! if all before it are stored, and seals are never deleted. So however long it is paused, and whatever has been
//! collected meanwhile, it can never confirm anything that lies past the seal.

use std::collections::VecDeque;

use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tokio_util::task::AbortOnDropHandle;
use zf_bucket::Bucket;
use zf_fs::{Context, Filesystem};
use zf_log::{MasterKey, Position, ScanError, SegmentKind, SegmentNo, SegmentScan};

use crate::epochs::{Epochs, SegmentName};
use crate::error::{Result, StoreError};
use crate::index::{Rows, Tables};
use crate::opening;
use crate::place::Place;
use crate::segments::{self, Listed};

/// It has no version: a start must know the seal of any earlier one as its own.
const SEAL: &[u8] = b"ZFASTEND";
/// No segment is this short.
pub(crate) const SEAL_LEN: u64 = SEAL.len() as u64;
/// How far ahead of a busy writer the first attempt to stop it is made.
const LEAD: u64 = 64;
const PARALLEL_DOWNLOADS: usize = 64;
const LEAST_DOWNLOAD_MEMORY: u64 = 32 << 20;

/// The stored segments from some position on. They may be of several epochs, if a takeover has stored no checkpoint yet.
#[derive(Default)]
pub(crate) struct Tail {
    first: SegmentNo,
    /// They follow each other without a gap.
    segments: Vec<(SegmentNo, Listed)>,
    is_sealed: bool,
}

/// What a tail is looked for with.
pub(crate) struct Search<'a, T> {
    pub bucket: &'a Bucket,
    /// There is at least one.
    pub epochs: &'a Epochs,
    pub master: &'a MasterKey,
    pub index: &'a Rows<T>,
}

impl Tail {
    /// Makes sure that the tail can no longer grow, and returns it.
    pub async fn seal(search: &Search<'_, impl Tables>, from: Position) -> Result<Self> {
        let (mut tail, bucket) = (Self::find(search, from).await?, search.bucket);
        let mut defeats = 0;
        loop {
            let gap = search.epochs.name(tail.end());
            if create_seal(bucket, gap).await? {
                return Ok(tail);
            }
            defeats += 1;
            if defeats == 2 {
                // A busy writer takes names faster than we can try them. A seal in its way stops it just as well.
                let mut lead = LEAD;
                while !create_seal(bucket, SegmentName { number: gap.number + lead, ..gap }).await? {
                    lead *= 2;
                }
            }
            tail.segments.push((tail.end(), Listed { name: gap, len: bucket.head(&gap.key()).await?.size }));
            tail.extend(search).await?;
        }
    }

    /// The tail as it is now. This writes nothing.
    pub async fn find(search: &Search<'_, impl Tables>, from: Position) -> Result<Self> {
        let mut tail = Self { first: from.segment(), ..Self::default() };
        tail.extend(search).await?;
        if tail.end() < search.epochs.last().first_segment {
            return Err(StoreError::Missing(
                Place::Bucket(search.bucket.clone()).locate(search.epochs.name(tail.end())),
            ));
        }
        Ok(tail)
    }

    /// The first segment that is not part of the tail.
    pub fn end(&self) -> SegmentNo {
        SegmentNo(self.first.0 + self.segments.len() as u64)
    }

    /// Whether a later writer has ended the last epoch that the search knew.
    pub fn is_sealed(&self) -> bool {
        self.is_sealed
    }

    pub fn end_at(&mut self, end: SegmentNo) {
        self.segments.retain(|(number, _)| *number < end);
    }

    /// Goes on to the first gap. That is an upload which has not landed, unless a later segment knows that it had.
    async fn extend(&mut self, search: &Search<'_, impl Tables>) -> Result<()> {
        let Some(stray) = self.list(search).await? else { return Ok(()) };
        let (epoch, gap) = (search.epochs.last(), self.end());
        let (bytes, keys) =
            (search.bucket.get(&stray.key()).await?.bytes().await?, search.epochs.keys(search.master.clone()));
        let scan = SegmentScan::new(SegmentKind::Object, &bytes, epoch.segment(stray).start(), &keys, epoch.epoch);
        let Err(source) = scan.and_then(|scan| scan.check_ends_at(gap.start())) else { return Ok(()) };
        // A writer that still lives may have filled the gap while it was being listed.
        self.list(search).await?;
        if self.end() == gap { Err(unrecoverable(search.bucket, search.epochs.name(gap), source)) } else { Ok(()) }
    }

    /// Returns the last of the segments that lie beyond the gap.
    async fn list(&mut self, search: &Search<'_, impl Tables>) -> Result<Option<SegmentName>> {
        let (mut stray, epochs) = (None, search.epochs);
        for listed in segments::list(search.bucket, epochs.name(self.end()).previous(), usize::MAX).await? {
            if epochs.start(listed.name.epoch).is_none() {
                return Err(search.index.older_than(Place::Bucket(search.bucket.clone()).locate(listed.name)));
            } else if listed.len != SEAL_LEN && listed.name == epochs.name(self.end()) {
                self.segments.push((self.end(), listed));
            } else if listed.len != SEAL_LEN && listed.name.epoch == epochs.last().epoch {
                stray = Some(listed.name);
            } else if listed.name.epoch == epochs.last().epoch {
                self.is_sealed = true;
            }
        }
        Ok(stray)
    }

    /// Applies the records after `applied`, with up to `memory` of segments downloaded ahead. Returns where the last ends.
    pub async fn replay(
        &self,
        bucket: &Bucket,
        fs: &Filesystem,
        cx: &mut Context,
        applied: Position,
        memory: usize,
    ) -> Result<Option<Position>> {
        let segments = &self.segments[self.segments.partition_point(|(number, _)| *number < applied.segment())..];
        let failed = |name, source| unrecoverable(bucket, name, source);
        let download = |name: SegmentName| {
            let bucket = bucket.clone();
            AbortOnDropHandle::new(tokio::spawn(async move { bucket.get(&name.key()).await?.bytes().await }))
        };
        let (mut waiting, mut downloads, mut ahead) = (segments.iter(), VecDeque::new(), 0);
        let mut last = None;
        for (number, segment) in segments {
            while downloads.len() < PARALLEL_DOWNLOADS
                && ahead < LEAST_DOWNLOAD_MEMORY.max(memory as u64)
                && let Some((_, next)) = waiting.next()
            {
                downloads.push_back(download(next.name));
                ahead += next.len;
            }
            let bytes = downloads.pop_front().expect("it was started").await.expect("a download does not panic")?;
            let (start, end) = (number.start(), number.next().start());
            let mut scan = SegmentScan::new(SegmentKind::Object, &bytes, start, fs.keys(), segment.name.epoch)
                .map_err(|source| failed(segment.name, source))?;
            last = opening::replay(fs, cx, &mut scan, applied).await?;
            if scan.position() != end {
                // An object is stored whole or not at all, so no crash explains this.
                return Err(failed(segment.name, ScanError::Corrupt { damaged: start, synced: end }));
            }
            ahead -= segment.len;
        }
        Ok(last)
    }
}

fn unrecoverable(bucket: &Bucket, name: SegmentName, source: ScanError) -> StoreError {
    StoreError::Log { segment: Place::Bucket(bucket.clone()).locate(name), source }
}

/// Returns whether the name now holds a seal: ours, or that of an earlier attempt. Otherwise a segment has it.
async fn create_seal(bucket: &Bucket, name: SegmentName) -> Result<bool> {
    // The bucket reports success if the same bytes are there already.
    match bucket.put_opts(&name.key(), SEAL.into(), PutMode::Create.into()).await {
        Ok(_) => Ok(true),
        Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
