//! The index, opened so that nothing is written and no writer is fenced.

use std::sync::Arc;

use bytes::Bytes;
use object_store::ObjectStore;
use slatedb::admin::Admin;
use slatedb::{DbReader, DbReaderMode};
use zf_fs::{BoxFuture, Cause, IndexKey};
use zf_log::MasterKey;

use super::blocks::BlockCache;
use super::cipher::BlockCipher;
use super::store::{IndexStore, Role};
use super::{DIR, Rows, TableCache, settings};
use crate::error::Result;
use crate::outside::Outside;
use crate::place::Place;

pub(crate) struct Bystander {
    pub rows: Arc<Rows<DbReader>>,
    store: Arc<dyn ObjectStore>,
    version: Option<u64>,
}

impl Bystander {
    /// It sees the index as it is now. Nothing keeps a writer from deleting that.
    pub async fn open(
        place: &Place,
        master: MasterKey,
        tables: Option<TableCache>,
        cache_memory: usize,
        outside: &Outside,
    ) -> Result<Self> {
        let cipher = Arc::new(BlockCipher::new(master, outside.entropy.salt()));
        let store = IndexStore::new(place, cipher.clone(), tables, outside)?.acting_as(Role::Reader);
        let version = version(&store).await?;
        let db = DbReader::builder(DIR, store.clone())
            .with_reader_mode(DbReaderMode::FollowLatest)
            .with_options(settings::bystander())
            .with_block_transformer(cipher)
            .with_db_cache(Arc::new(BlockCache::new(cache_memory)), 0)
            .build()
            .await?;
        Ok(Self { rows: Arc::new(Rows::new(db, place)), store, version })
    }

    /// Whether somebody has written the index since it was opened.
    pub async fn has_changed(&self) -> bool {
        version(&self.store).await.is_ok_and(|version| version != self.version)
    }
}

async fn version(store: &Arc<dyn ObjectStore>) -> Result<Option<u64>> {
    Ok(Admin::builder(DIR, store.clone()).build().read_manifest(None).await?.map(|manifest| manifest.id()))
}

impl zf_fs::Index for Bystander {
    fn get(&self, key: IndexKey) -> BoxFuture<std::result::Result<Option<Bytes>, Cause>> {
        let rows = self.rows.clone();
        Box::pin(async move { Ok(rows.db.get(key.0).await?) })
    }

    fn spawn(&self, task: BoxFuture<()>) {
        tokio::spawn(task);
    }
}
