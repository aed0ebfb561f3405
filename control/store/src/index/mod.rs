//! The index: SlateDB without its own log, holding the metadata as of one position of ours.

mod blocks;
mod bystander;
mod cipher;
mod clock;
mod copy;
mod named;
mod rows;
mod settings;
mod store;
mod tables;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use slatedb::admin::Admin;
use slatedb::compactor::Compactor;
use slatedb::config::CloseOptions;
use slatedb::{
    BlockCachePolicy, CacheTarget, CompactorBuilder, Db, DbCacheManagerOps, ErrorKind, GarbageCollectorBuilder,
    WriteBatch,
};
use tokio::runtime::Handle;
use tokio::sync::{RwLock, RwLockReadGuard};
use tokio::time::sleep;
use zf_fs::{BoxFuture, Cause, IndexKey};
use zf_log::{Epoch, MasterKey};

use self::blocks::BlockCache;
pub(crate) use self::bystander::Bystander;
use self::cipher::BlockCipher;
use self::clock::IndexClock;
pub use self::named::{Snapshot, SnapshotId, Snapshots};
pub(crate) use self::rows::{Head, Rows, Tables};
use self::store::{IndexStore, Role};
use self::tables::TableCache;
use crate::bucket::DiskCache;
use crate::epochs::EpochStart;
use crate::error::{Result, StoreError};
use crate::opening::Indexed;
use crate::outside::Outside;
use crate::place::Place;
use crate::upkeep::SECOND;

pub(crate) const DIR: &str = "index";

/// A writer with nothing to write learns this soon that it has been replaced.
const FENCE_CHECK_PERIOD: Duration = Duration::from_secs(60);
const COMPACTOR_REST: Duration = Duration::from_secs(5);
/// The newest tables, whose filters are fetched side by side at a start. Each lookup would need them one by one.
const WARM_TABLES: usize = 96;
const WARMERS: usize = 32;

/// What is kept of the index's tables. They never change, so a standby's readers leave it warm for the writer.
#[derive(Clone)]
pub(crate) struct Caches {
    blocks: Arc<BlockCache>,
    tables: Option<Arc<TableCache>>,
}

impl Caches {
    pub fn new(block_memory: usize) -> Self {
        Self { blocks: Arc::new(BlockCache::new(block_memory)), tables: None }
    }

    /// For a bucket.
    pub fn with_tables(self, memory: usize, disk: Option<Arc<DiskCache>>) -> Self {
        Self { tables: Some(Arc::new(TableCache::new(memory, disk))), ..self }
    }
}

pub(crate) struct Index {
    pub rows: Rows<Db>,
    store: IndexStore,
    clock: Arc<IndexClock>,
    cipher: Arc<BlockCipher>,
    seed: u64,
    runtime: Handle,
    compactor: Mutex<Option<Arc<Compactor>>>,
    /// Held by whoever runs it. Two would fence each other.
    compacting: tokio::sync::Mutex<()>,
    /// Scans share it. The deletion of superseded tables needs it alone.
    tables_in_use: RwLock<()>,
}

impl Index {
    /// Opening raises the writer epoch, after which no earlier writer can store a checkpoint.
    pub async fn open(place: &Place, master: MasterKey, caches: Caches, outside: &Outside) -> Result<Self> {
        let cipher = Arc::new(BlockCipher::new(master, outside.entropy.salt()));
        let store = IndexStore::new(place, cipher.clone(), caches.tables, outside)?;
        let manifest = Admin::builder(DIR, store.acting_as(Role::Reader)).build().read_manifest(None).await?;
        let last_write = manifest.map(|manifest| manifest.last_l0_clock_tick());
        let clock = Arc::new(IndexClock::new(outside.clock.wall(), last_write, store.activity.clone()));
        let seed = u128::from_le_bytes(outside.entropy.salt().0) as u64;
        // Pages are cached in front of the index, so its own cache is kept for what finds them.
        let policy = BlockCachePolicy::default().with_flush_targets(&[CacheTarget::Index, CacheTarget::Filters]);
        let db = Db::builder(DIR, store.acting_as(Role::Reader))
            .with_settings(settings::writer())
            .with_sst_block_size(settings::BLOCK_SIZE)
            .with_block_transformer(cipher.clone())
            .with_system_clock(clock.clone())
            .with_db_cache(caches.blocks, 0)
            .with_block_cache_policy(policy)
            .with_seed(seed)
            .build()
            .await
            .map_err(|error| match error.kind() {
                // Another server has made the first manifest since we looked.
                ErrorKind::Data if last_write.is_none() && matches!(place, Place::Bucket(_)) => StoreError::Deposed,
                _ => error.into(),
            })?;
        tokio::spawn(warm(db.clone()));
        let (rows, (compactor, compacting, tables_in_use)) =
            (Rows { db, location: place.locate(DIR) }, Default::default());
        Ok(Self { rows, store, clock, cipher, seed, runtime: Handle::current(), compactor, compacting, tables_in_use })
    }

    /// The epoch that opening gave us, which must follow the `last` that the rows know.
    pub fn writer_epoch(&self, indexed: &Indexed) -> Result<Epoch> {
        let own: u32 = self.rows.db.manifest().writer_epoch().try_into().expect("fewer than 2^32 starts");
        let epoch = Epoch(own + indexed.leap());
        if epoch > indexed.last_epoch() {
            Ok(epoch)
        } else {
            Err(self.rows.damaged("its manifest and its rows disagree"))
        }
    }

    /// Asks storage whether a later writer has opened the index.
    pub async fn is_fenced(&self) -> bool {
        matches!(self.rows.db.refresh_manifest().await.map_err(StoreError::from), Err(StoreError::Deposed))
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
        rows::put_own(&mut batch, head, start.as_slice());
        self.write(batch).await
    }

    /// Stores the head, and these epochs in the place of all others.
    pub async fn commit_with_epochs(&self, head: &Head, epochs: &[EpochStart]) -> Result<()> {
        let mut batch = WriteBatch::new();
        // Within a batch, the last change to a key counts.
        self.rows.epochs().await?.iter().for_each(|old| batch.delete(rows::epoch_key(old).0));
        rows::put_own(&mut batch, head, epochs);
        self.write(batch).await
    }

    async fn write(&self, batch: WriteBatch) -> Result<()> {
        let commit = async {
            self.rows.db.write(batch).await?;
            Ok(self.rows.db.flush().await?)
        };
        // It may have to wait for a compaction.
        let keep_awake = async {
            loop {
                self.store.activity.note();
                sleep(SECOND).await;
            }
        };
        tokio::select! { result = commit => result, never = keep_awake => never }
    }

    /// While this is held, a scan's tables stay.
    pub async fn hold_tables(&self) -> RwLockReadGuard<'_, ()> {
        self.tables_in_use.read().await
    }

    /// Compacts the index and deletes what that supersedes, until it can no longer be written. Returns why not.
    pub async fn maintain(&self) -> StoreError {
        let (_compacting, mut status) = (self.compacting.lock().await, self.rows.db.subscribe());
        let closed = async {
            drop(status.wait_for(|status| status.close_reason.is_some()).await);
            self.refresh().await
        };
        let ended = tokio::select! {
            ended = closed => ended,
            Err(ended) = self.run_compactor() => Err(ended),
            ended = self.run_deletions() => ended,
        };
        ended.err().unwrap_or_else(|| self.rows.damaged("it has closed without a cause"))
    }

    /// Runs `work`, whose writes stall without a compactor once there are too many tables.
    pub async fn maintained<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Ok(_compacting) = self.compacting.try_lock() else { return work.await };
        let result = tokio::select! { result = work => result, Err(ended) = self.run_compactor() => Err(ended) };
        self.stop_compactor().await;
        result
    }

    async fn stop_compactor(&self) {
        let compactor = self.compactor.lock().take();
        if let Some(compactor) = compactor {
            // A compaction that is cut short is taken up by the next start.
            let _ = compactor.stop().await;
        }
    }

    /// Fails if a later writer has opened the index.
    pub async fn refresh(&self) -> Result<()> {
        Ok(self.rows.db.refresh_manifest().await?)
    }

    /// The compactor has an epoch of its own, which a deposed writer that was slow to start can still raise. So it runs
    /// apart from the writer, and starts over for as long as the writer holds the index.
    async fn run_compactor(&self) -> Result<!> {
        let mut run = 0;
        loop {
            run += 1;
            self.refresh().await?;
            let compactor = CompactorBuilder::new(DIR, self.store.acting_as(Role::Compactor))
                .with_options(settings::compactor())
                .with_sst_block_size(settings::BLOCK_SIZE)
                .with_block_transformer(self.cipher.clone())
                .with_system_clock(self.clock.clone())
                .with_seed(self.seed.wrapping_add(run))
                .build();
            let compactor = self.compactor.lock().insert(Arc::new(compactor)).clone();
            let ended = compactor.run().await;
            // This stops its worker, and has only the same error to report.
            let _ = compactor.stop().await;
            self.refresh().await?;
            ended.unwrap_or_else(|error| tracing::warn!("starting the index's compactor again: {error}"));
            sleep(COMPACTOR_REST).await;
        }
    }

    /// Deletes the tables and manifests that have been superseded for a while. No scan may be under way.
    pub async fn delete_superseded(&self) {
        let collector = GarbageCollectorBuilder::new(DIR, self.store.acting_as(Role::Collector));
        collector.with_options(settings::collector()).with_system_clock(self.clock.clone()).build().run_gc_once().await;
    }

    async fn run_deletions(&self) -> Result<()> {
        let mut writes = self.store.activity.subscribe();
        writes.mark_changed();
        loop {
            if tokio::time::timeout(FENCE_CHECK_PERIOD, writes.changed()).await.is_err() {
                self.refresh().await?;
                continue;
            }
            sleep(settings::RETENTION + 5 * SECOND).await;
            let _alone = self.tables_in_use.write().await;
            if writes.borrow().elapsed() > settings::RETENTION {
                writes.mark_unchanged();
            }
            self.refresh().await?;
            self.delete_superseded().await;
        }
    }

    pub async fn close(&self) -> Result<()> {
        self.stop_compactor().await;
        // Every commit has been flushed. Another flush could only fail, if a successor has just opened the index.
        Ok(self.rows.db.close_with_options(CloseOptions { flush_type: None }).await?)
    }
}

async fn warm(db: Db) {
    let tables: Vec<_> = db.manifest().all_sst_views().take(WARM_TABLES).map(|view| view.sst.id).collect();
    let db = &db;
    // A table that cannot be read fails the lookups that need it, which say so.
    let warm_one = |table| async move { drop(db.warm_sst(table, &[CacheTarget::Filters, CacheTarget::Index]).await) };
    stream::iter(tables).for_each_concurrent(WARMERS, warm_one).await;
}

impl zf_fs::Index for Index {
    fn get(&self, key: IndexKey) -> BoxFuture<std::result::Result<Option<Bytes>, Cause>> {
        let db = self.rows.db.clone();
        let version = |db: &Db| db.subscribe().borrow().current_manifest.id();
        Box::pin(async move {
            loop {
                let before = version(&db);
                match db.get(key.0).await {
                    // A lookup that an outage has held up may have outlived its tables.
                    Err(_) if db.refresh_manifest().await.is_ok() && version(&db) != before => {}
                    result => return Ok(result?),
                }
            }
        })
    }

    fn spawn(&self, task: BoxFuture<()>) {
        self.runtime.spawn(task);
    }
}
