//! SlateDB's cache of filters, table indexes and blocks, within our budget.

use slatedb::db_cache::{CachedEntry, CachedKey, DbCache};

pub(super) struct BlockCache(quick_cache::sync::Cache<CachedKey, CachedEntry, EntryWeight>);

#[derive(Clone)]
struct EntryWeight;

impl quick_cache::Weighter<CachedKey, CachedEntry> for EntryWeight {
    fn weight(&self, _: &CachedKey, entry: &CachedEntry) -> u64 {
        entry.size() as u64 + 256
    }
}

impl BlockCache {
    pub fn new(memory: usize) -> Self {
        // A small estimate of the items means few shards, each with room for a table's whole filter.
        Self(quick_cache::sync::Cache::with_weighter(64, memory as u64, EntryWeight))
    }
}

type Lookup = Result<Option<CachedEntry>, slatedb::Error>;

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
