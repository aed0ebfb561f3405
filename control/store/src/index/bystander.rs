//! The index, opened so that nothing is written and no writer is fenced.

use std::sync::Arc;

use bytes::Bytes;
use object_store::ObjectStore;
use slatedb::admin::Admin;
use slatedb::{DbReader, DbReaderMode};
use tokio::runtime::Handle;
use zf_fs::{BoxFuture, Cause, IndexKey};
use zf_log::MasterKey;

use super::cipher::BlockCipher;
use super::store::{IndexStore, Role};
use super::{Caches, DIR, Rows, SnapshotId, Snapshots, settings};
use crate::error::{Result, StoreError};
use crate::outside::Outside;
use crate::place::Place;

pub(crate) struct Bystander {
    pub rows: Arc<Rows<DbReader>>,
    store: Arc<dyn ObjectStore>,
    version: u64,
    runtime: Handle,
}

impl Bystander {
    /// It sees a snapshot, or else the index as it is now. Nothing keeps a writer from deleting that.
    pub async fn open(
        place: &Place,
        master: MasterKey,
        caches: Caches,
        outside: &Outside,
        at: Option<SnapshotId>,
    ) -> Result<Self> {
        let cipher = Arc::new(BlockCipher::new(master, outside.entropy.salt()));
        let store = IndexStore::new(place, cipher.clone(), caches.tables.clone(), outside)?.acting_as(Role::Reader);
        Self::over(store, cipher, caches, place.locate(DIR), at).await
    }

    pub(super) async fn over(
        store: Arc<dyn ObjectStore>,
        cipher: Arc<BlockCipher>,
        caches: Caches,
        location: String,
        at: Option<SnapshotId>,
    ) -> Result<Self> {
        let db = DbReader::builder(DIR, store.clone())
            .with_reader_mode(at.map_or(DbReaderMode::FollowLatest, DbReaderMode::Checkpoint))
            .with_options(settings::bystander())
            .with_block_transformer(cipher)
            .with_db_cache(caches.blocks, 0)
            .build()
            .await?;
        Ok(Self {
            version: db.manifest().id(),
            rows: Arc::new(Rows { db, location }),
            store,
            runtime: Handle::current(),
        })
    }

    /// It grows with every change to the index.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn snapshots(&self) -> Snapshots {
        Snapshots::among(self.rows.db.manifest().checkpoints())
    }

    /// SlateDB looks for a newer manifest once more just after opening. What was read after that is of another moment.
    pub fn check_unmoved(&self) -> Result<()> {
        check_unmoved(&self.rows.db, self.version)
    }

    /// Whether somebody has written the index since it was opened.
    pub async fn has_changed(&self) -> bool {
        version(&self.store).await.is_ok_and(|version| version != Some(self.version))
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        // It has written nothing, so there is nothing that could fail to be stored.
        let rows = self.rows.clone();
        self.runtime.spawn(async move { drop(rows.db.close().await) });
    }
}

fn check_unmoved(db: &DbReader, version: u64) -> Result<()> {
    if db.manifest().id() == version { Ok(()) } else { Err(StoreError::Changed) }
}

async fn version(store: &Arc<dyn ObjectStore>) -> Result<Option<u64>> {
    Ok(Admin::builder(DIR, store.clone()).build().read_manifest(None).await?.map(|manifest| manifest.id()))
}

impl zf_fs::Index for Bystander {
    fn get(&self, key: IndexKey) -> BoxFuture<std::result::Result<Option<Bytes>, Cause>> {
        let (rows, version) = (self.rows.clone(), self.version);
        Box::pin(async move {
            let value = rows.db.get(key.0).await?;
            Ok(check_unmoved(&rows.db, version).map(|()| value)?)
        })
    }

    fn spawn(&self, task: BoxFuture<()>) {
        self.runtime.spawn(task);
    }
}
