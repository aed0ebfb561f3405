//! Reading the index's tables from a bucket in chunks, which are kept in memory and in the disk cache.
//!
//! Pages that were made together are stored together, so one round trip brings the metadata of thousands of files.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, Result};
use quick_cache::sync::Cache;

use crate::bucket::{DiskCache, FileId};

const CHUNK_LEN: u64 = 256 << 10;
/// Reads this long are part of a scan, and go past the caches.
pub(super) const BULK_READ_LEN: usize = CHUNK_LEN as usize;

pub(crate) struct TableCache {
    chunks: Cache<(FileId, u64), Bytes, ChunkWeight>,
    disk: Option<Arc<DiskCache>>,
}

#[derive(Clone)]
struct ChunkWeight;

impl quick_cache::Weighter<(FileId, u64), Bytes> for ChunkWeight {
    fn weight(&self, _: &(FileId, u64), chunk: &Bytes) -> u64 {
        chunk.len() as u64 + 256
    }
}

impl TableCache {
    pub fn new(memory: usize, disk: Option<Arc<DiskCache>>) -> Self {
        let options = quick_cache::OptionsBuilder::new()
            .estimated_items_capacity(64)
            .weight_capacity((memory as u64).max(8 * CHUNK_LEN))
            .shards(1)
            .hot_allocation(0.5)
            .build()
            .expect("the options are complete");
        Self { chunks: Cache::with_options(options, ChunkWeight, Default::default(), Default::default()), disk }
    }

    /// `None` if the bucket should be asked for just this range. With `is_retry`, SlateDB has found the last answer
    /// damaged, so the chunks are fetched afresh.
    pub(super) async fn read(
        &self,
        bucket: &dyn ObjectStore,
        table: &Path,
        id: FileId,
        range: Range<u64>,
        is_retry: bool,
    ) -> Result<Option<Bytes>> {
        if !(1..CHUNK_LEN).contains(&(range.end - range.start)) {
            return Ok(None);
        }
        let mut parts = Vec::new();
        for start in (range.start - range.start % CHUNK_LEN..range.end).step_by(CHUNK_LEN as usize) {
            if is_retry {
                self.chunks.remove(&(id, start));
            }
            let chunk =
                self.chunks.get_or_insert_async(&(id, start), self.load(bucket, table, id, start, is_retry)).await?;
            let part = range.start.saturating_sub(start) as usize..(range.end - start).min(CHUNK_LEN) as usize;
            let Some(part) = chunk.get(part) else { return Ok(None) };
            // A copy, since SlateDB may keep it for longer than we keep the chunk.
            parts.extend_from_slice(part);
        }
        Ok(Some(parts.into()))
    }

    async fn load(
        &self,
        bucket: &dyn ObjectStore,
        table: &Path,
        id: FileId,
        start: u64,
        is_retry: bool,
    ) -> Result<Bytes> {
        // A table's last chunk is short, so only the first byte is asked about.
        if let Some(disk) = self.disk.as_ref().filter(|disk| !is_retry && disk.has(id, start..start + 1))
            && let Some(chunk) = disk.read(id, start, CHUNK_LEN as usize).await
        {
            return Ok(chunk);
        }
        let chunk = bucket.get_range(table, start..start + CHUNK_LEN).await?;
        self.disk.iter().for_each(|disk| disk.store(id, start, vec![chunk.clone()]));
        Ok(chunk)
    }
}
