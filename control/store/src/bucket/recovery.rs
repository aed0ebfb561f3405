//! Ending the last epoch in a bucket, and replaying it.
//!
//! A **seal** takes the first name that the epoch's writer has not used. That writer counts a segment as durable only
//! if all before it are stored, and seals are never deleted. So however long it is paused, and whatever has been
//! collected meanwhile, it can never confirm anything that lies past the seal.

use std::collections::VecDeque;

use bytes::Bytes;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tokio_util::task::AbortOnDropHandle;
use zf_bucket::Bucket;
use zf_fs::{Context, Filesystem};
use zf_log::{FORMAT_VERSION, ScanError, SegmentKind, SegmentNo, SegmentScan};

use crate::epochs::SegmentName;
use crate::error::{Result, StoreError};
use crate::index::{Rows, Tables};
use crate::opening::{self, Unindexed};
use crate::place::Place;
use crate::segments::{self, Listed};

const SEAL_MAGIC: &[u8; 8] = b"ZFASTEND";
/// No segment is this short.
pub(crate) const SEAL_LEN: u64 = SEAL_MAGIC.len() as u64 + 4;
/// How far ahead of a busy writer the first attempt to stop it is made.
const LEAD: u64 = 64;
const PARALLEL_DOWNLOADS: usize = 64;
const LEAST_DOWNLOAD_MEMORY: u64 = 32 << 20;

/// The segments that the index lacks.
#[derive(Default)]
pub(crate) struct Tail {
    unindexed: Option<Unindexed>,
    /// They follow each other without a gap.
    segments: Vec<Listed>,
    /// The last of those that were stored out of order beyond the gap. They do not count.
    stray: Option<SegmentName>,
}

impl Tail {
    /// Makes sure that the tail can no longer grow, and returns it.
    pub async fn seal(bucket: &Bucket, unindexed: Option<Unindexed>, index: &Rows<impl Tables>) -> Result<Self> {
        let mut tail = Self::find(bucket, unindexed, index).await?;
        let Some(Unindexed { epoch, .. }) = unindexed else { return Ok(tail) };
        let mut defeats = 0;
        loop {
            let gap = epoch.name(tail.end());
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
            tail.segments.push(Listed { name: gap, len: bucket.head(&gap.key()).await?.size });
            tail.extend(bucket, index).await?;
        }
    }

    /// The tail as it is now. This writes nothing.
    pub async fn find(bucket: &Bucket, unindexed: Option<Unindexed>, index: &Rows<impl Tables>) -> Result<Self> {
        let mut tail = Self { unindexed, ..Self::default() };
        tail.extend(bucket, index).await?;
        Ok(tail)
    }

    /// The first segment that is not part of the tail.
    pub fn end(&self) -> SegmentNo {
        SegmentNo(self.unindexed.map_or(0, |unindexed| unindexed.from.segment().0) + self.segments.len() as u64)
    }

    fn gap(&self) -> Option<SegmentName> {
        Some(self.unindexed?.epoch.name(self.end()))
    }

    async fn extend(&mut self, bucket: &Bucket, index: &Rows<impl Tables>) -> Result<()> {
        for listed in segments::list(bucket, self.gap().and_then(SegmentName::previous), usize::MAX).await? {
            match self.gap() {
                Some(gap) if listed.name.epoch == gap.epoch && listed.len == SEAL_LEN => {}
                Some(gap) if listed.name == gap => self.segments.push(listed),
                Some(gap) if listed.name.epoch == gap.epoch => self.stray = Some(listed.name),
                _ => return Err(index.older_than(Place::Bucket(bucket.clone()).locate(listed.name))),
            }
        }
        Ok(())
    }

    /// Applies the tail's records, with up to `memory` of segments downloaded ahead.
    pub async fn replay(&self, bucket: &Bucket, fs: &Filesystem, cx: &mut Context, memory: usize) -> Result<()> {
        let Some(Unindexed { epoch, .. }) = self.unindexed else { return Ok(()) };
        let failed = |name, source| StoreError::Log { segment: Place::Bucket(bucket.clone()).locate(name), source };
        let download = |name: SegmentName| {
            let bucket = bucket.clone();
            AbortOnDropHandle::new(tokio::spawn(async move { bucket.get(&name.key()).await?.bytes().await }))
        };
        let gap = epoch.name(self.end());
        let stray = self.stray.filter(|stray| *stray > gap).map(|name| (name, download(name)));

        let (mut waiting, mut downloads, mut ahead) = (self.segments.iter(), VecDeque::new(), 0);
        for segment in &self.segments {
            while downloads.len() < PARALLEL_DOWNLOADS
                && ahead < LEAST_DOWNLOAD_MEMORY.max(memory as u64)
                && let Some(next) = waiting.next()
            {
                downloads.push_back(download(next.name));
                ahead += next.len;
            }
            let bytes = downloads.pop_front().expect("it was started").await.expect("a download does not panic")?;
            let (start, end) = (epoch.segment(segment.name).start(), epoch.segment(segment.name).next().start());
            let mut scan = SegmentScan::new(SegmentKind::Object, &bytes, start, fs.keys(), epoch.epoch)
                .map_err(|source| failed(segment.name, source))?;
            opening::replay(fs, cx, &mut scan).await?;
            if scan.position() != end {
                // An object is stored whole or not at all, so no crash explains this.
                return Err(failed(segment.name, ScanError::Corrupt { damaged: start, synced: end }));
            }
            ahead -= segment.len;
        }

        // The gap is an upload that never landed, unless a later segment knows that it had.
        let Some((name, download)) = stray else { return Ok(()) };
        let bytes = download.await.expect("a download does not panic")?;
        SegmentScan::new(SegmentKind::Object, &bytes, epoch.segment(name).start(), fs.keys(), epoch.epoch)
            .and_then(|scan| scan.check_ends_at(self.end().start()))
            .map_err(|source| failed(gap, source))
    }
}

/// Returns whether the name now holds a seal: ours, or that of an earlier attempt. Otherwise a segment has it.
async fn create_seal(bucket: &Bucket, name: SegmentName) -> Result<bool> {
    let seal = Bytes::from([&SEAL_MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat());
    // The bucket reports success if the same bytes are there already.
    match bucket.put_opts(&name.key(), seal.into(), PutMode::Create.into()).await {
        Ok(_) => Ok(true),
        Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
