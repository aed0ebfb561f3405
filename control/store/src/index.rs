//! The index: SlateDB without its own log, holding the metadata as of one position of ours.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use slatedb::admin::Admin;
use slatedb::config::{
    CompactionWorkerOptions, CompactorOptions, GarbageCollectorDirectoryOptions, GarbageCollectorOptions,
};
use slatedb::db_cache::{CachedEntry, CachedKey, DbCache};
use slatedb::{BlockCachePolicy, CacheTarget, Db, Settings, SstBlockSize, WriteBatch};
use tokio::runtime::Handle;
use zf_fs::{BoxFuture, Cause, IndexKey, IndexedState};
use zf_log::{Epoch, FORMAT_VERSION, MasterKey, Salt, SegmentNo, UnknownVersion};

use crate::cipher::BlockCipher;
use crate::error::{Context, Result, StoreError};
use crate::index_clock::IndexClock;
use crate::index_store::IndexStore;
use crate::outside::Outside;

const HEAD_KEY: &[u8] = b"H";
const EPOCH_PREFIX: u8 = b'E';

/// The volume as of the last checkpoint.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Head {
    pub state: IndexedState,
    pub token: u64,
    /// Whether everything acknowledged under `token` is in storage, however the writer ends.
    pub lineage_is_intact: bool,
}

/// One start of a writer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct EpochStart {
    pub epoch: Epoch,
    pub first_segment: SegmentNo,
    pub salt: Salt,
}

pub(crate) struct Index {
    db: Db,
    path: PathBuf,
    runtime: Handle,
}

impl Index {
    /// Opening raises the writer epoch.
    pub async fn open(path: &Path, master: MasterKey, cache_memory: usize, outside: &Outside) -> Result<Self> {
        outside.disk.create_dir_durably(path)?;
        let cipher = Arc::new(BlockCipher::new(master, outside.entropy.salt()));
        let store = Arc::new(IndexStore::new(outside.disk.object_store(path).cannot("open", path)?, cipher.clone()));
        let manifest = Admin::builder("", store.clone()).build().read_manifest(None).await?;
        let clock = IndexClock::new(outside.clock.wall(), manifest.map(|manifest| manifest.last_l0_clock_tick()));
        // Pages are cached in front of the index, so its own cache is kept for what finds them.
        let policy = BlockCachePolicy::default().with_flush_targets(&[CacheTarget::Index, CacheTarget::Filters]);
        let db = Db::builder("", store)
            .with_settings(settings())
            .with_sst_block_size(SstBlockSize::Block16Kib)
            .with_block_transformer(cipher)
            .with_system_clock(Arc::new(clock))
            .with_db_cache(Arc::new(BlockCache::new(cache_memory)), 0)
            .with_block_cache_policy(policy)
            .with_seed(u128::from_le_bytes(outside.entropy.salt().0) as u64)
            .build()
            .await?;
        Ok(Self { db, path: path.into(), runtime: Handle::current() })
    }

    pub fn writer_epoch(&self) -> Epoch {
        Epoch(self.db.manifest().writer_epoch().try_into().expect("fewer than 2^32 starts"))
    }

    /// `None` until the first checkpoint.
    pub async fn head(&self) -> Result<Option<Head>> {
        self.db.get(HEAD_KEY).await?.map(|bytes| self.decode(&bytes)).transpose()
    }

    /// Oldest first.
    pub async fn epochs(&self) -> Result<Vec<EpochStart>> {
        let mut rows = self.db.scan([EPOCH_PREFIX]..[EPOCH_PREFIX + 1]).await?;
        let mut epochs = Vec::new();
        while let Some(row) = rows.next().await? {
            epochs.push(self.decode(&row.value)?);
        }
        Ok(epochs)
    }

    /// Stores everything in one atomic step, durably.
    pub async fn commit(
        &self,
        head: &Head,
        start: Option<EpochStart>,
        writes: Vec<(IndexKey, Option<Bytes>)>,
    ) -> Result<()> {
        let mut batch = WriteBatch::new();
        for (key, value) in writes {
            match value {
                Some(value) => batch.put_bytes(Bytes::copy_from_slice(&key.0), value),
                None => batch.delete(key.0),
            }
        }
        if let Some(start) = start {
            batch.put(IndexKey::new(EPOCH_PREFIX, start.epoch.0.into(), 0).0, encode(&start));
        }
        batch.put(HEAD_KEY, encode(head));
        self.db.write(batch).await?;
        Ok(self.db.flush().await?)
    }

    pub async fn close(&self) -> Result<()> {
        Ok(self.db.close().await?)
    }

    pub fn damaged(&self, reason: impl ToString) -> StoreError {
        StoreError::Damaged { path: self.path.clone(), reason: reason.to_string() }
    }

    fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        let (version, body) = bytes.split_first_chunk().ok_or_else(|| self.damaged("a row is too short"))?;
        UnknownVersion::check(u32::from_le_bytes(*version), || format!("the index in {}", self.path.display()))?;
        postcard::from_bytes(body).map_err(|error| self.damaged(error))
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, FORMAT_VERSION.to_le_bytes().to_vec()).expect("a row serialises")
}

impl zf_fs::Index for Index {
    fn get(&self, key: IndexKey) -> BoxFuture<std::result::Result<Option<Bytes>, Cause>> {
        let db = self.db.clone();
        Box::pin(async move { Ok(db.get(key.0).await?) })
    }

    fn spawn(&self, task: BoxFuture<()>) {
        self.runtime.spawn(task);
    }
}

fn settings() -> Settings {
    let poll = Duration::from_millis(500);
    // Files that are still being written are protected by SlateDB's watermarks and boundaries, not by their age.
    let (interval, min_age) = (Some(Duration::from_secs(10)), Duration::from_secs(10));
    let collect = Some(GarbageCollectorDirectoryOptions { interval, min_age, dry_run: false });
    Settings {
        wal_enabled: false,
        flush_interval: None,
        manifest_poll_interval: poll,
        // Each checkpoint is one level-0 table. The default of 8 would stall writers until the next compaction.
        l0_max_ssts: 64,
        l0_max_ssts_per_key: 64,
        min_filter_keys: 0,
        compactor_options: Some(CompactorOptions {
            poll_interval: poll,
            commit_compacted_interval: poll,
            max_concurrent_compactions: 2,
            // Only reads of single keys can still be using the inputs of a finished compaction.
            checkpoint_lifetime: Duration::from_secs(60),
            // The defaults buffer hundreds of megabytes, which the memory budget has no room for.
            worker: Some(CompactionWorkerOptions {
                max_concurrent_compactions: 2,
                compactions_poll_interval: poll,
                max_sst_size: 8 << 20,
                max_fetch_tasks: 1,
                bytes_to_fetch: 256 << 10,
                max_subcompactions: 1,
                min_filter_keys: 0,
                ..Default::default()
            }),
            ..Default::default()
        }),
        garbage_collector_options: Some(GarbageCollectorOptions {
            manifest_options: collect,
            compacted_options: collect,
            compactions_options: collect,
            wal_options: None,
            wal_fence_options: None,
            detach_options: None,
            ..Default::default()
        }),
        ..Settings::default()
    }
}

struct BlockCache(quick_cache::sync::Cache<CachedKey, CachedEntry, EntryWeight>);

#[derive(Clone)]
struct EntryWeight;

impl quick_cache::Weighter<CachedKey, CachedEntry> for EntryWeight {
    fn weight(&self, _: &CachedKey, entry: &CachedEntry) -> u64 {
        entry.size() as u64 + 256
    }
}

impl BlockCache {
    fn new(memory: usize) -> Self {
        // A small estimate of the items means few shards, each with room for a table's whole filter.
        Self(quick_cache::sync::Cache::with_weighter(64, memory as u64, EntryWeight))
    }
}

type Lookup = std::result::Result<Option<CachedEntry>, slatedb::Error>;

#[async_trait::async_trait]
impl DbCache for BlockCache {
    async fn get_block(&self, key: &CachedKey) -> Lookup {
        Ok(self.0.get(key))
    }

    async fn get_index(&self, key: &CachedKey) -> Lookup {
        Ok(self.0.get(key))
    }

    async fn get_filter(&self, key: &CachedKey) -> Lookup {
        Ok(self.0.get(key))
    }

    async fn get_stats(&self, key: &CachedKey) -> Lookup {
        Ok(self.0.get(key))
    }

    async fn insert(&self, key: CachedKey, value: CachedEntry) {
        self.0.insert(key, value);
    }

    async fn remove(&self, key: &CachedKey) {
        self.0.remove(key);
    }

    fn entry_count(&self) -> u64 {
        self.0.len() as u64
    }
}
