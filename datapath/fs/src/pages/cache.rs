//! The page cache: its shards, its fills from the index, and its size.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, AtomicU64, AtomicUsize, Ordering};

use parking_lot::{Mutex, MutexGuard};
use zf_log::Log;

use super::page::{INODES_PER_PAGE, Page, PageKey};
use super::shard::Shard;
use super::tree::NodeId;
use crate::attrs::InodeId;
use crate::checkpoint::Generation;
use crate::outside::{Cause, Index};

const SHARDS: usize = 1 << u8::BITS;
/// The visits to a shard in which the clock's hand passes all its pages.
pub(super) const VISITS_PER_TURN: usize = 32;

/// Shards are locked in the order of their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ShardNo(u8);

impl ShardNo {
    pub fn of(ino: InodeId) -> Self {
        Self((ino.0 / INODES_PER_PAGE) as u8)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..=u8::MAX).map(Self)
    }
}

pub(crate) struct Cache {
    shards: Box<[Mutex<Shard>]>,
    weight: AtomicIsize,
    capacity: usize,
    /// The newest generation that the index holds.
    indexed: AtomicU64,
    hand: AtomicUsize,
    index: Arc<dyn Index>,
    log: Arc<Log>,
}

impl Cache {
    pub fn new(capacity: usize, indexed: Generation, index: Arc<dyn Index>, log: Arc<Log>) -> Self {
        Self {
            shards: (0..SHARDS).map(|_| Mutex::new(Shard::new(indexed.next()))).collect(),
            weight: AtomicIsize::new(0),
            capacity,
            indexed: AtomicU64::new(indexed.0),
            hand: AtomicUsize::new(0),
            index,
            log,
        }
    }

    pub fn lock(&self, shard: ShardNo) -> MutexGuard<'_, Shard> {
        self.shards[usize::from(shard.0)].lock()
    }

    pub fn try_lock(&self, shard: ShardNo) -> Option<MutexGuard<'_, Shard>> {
        self.shards[usize::from(shard.0)].try_lock()
    }

    /// Runs `work` on a shard, and counts the change in its weight.
    pub fn maintain<T>(&self, shard: ShardNo, work: impl FnOnce(&mut Shard) -> T) -> T {
        let mut shard = self.lock(shard);
        let result = work(&mut shard);
        self.weight.fetch_add(mem::take(&mut shard.growth), Ordering::Relaxed);
        result
    }

    pub fn indexed(&self) -> Generation {
        Generation(self.indexed.load(Ordering::Acquire))
    }

    pub fn set_indexed(&self, generation: Generation) {
        self.indexed.store(generation.0, Ordering::Release);
        self.evict();
    }

    /// Takes over the pages of a cache that follows the same checkpoint. This one must be unused.
    pub fn adopt(&self, other: &Self) {
        assert_eq!(self.indexed(), other.indexed());
        for number in ShardNo::all() {
            let shard = other.lock(number).take_pages();
            self.weight.fetch_add(shard.weight() as isize - shard.growth, Ordering::Relaxed);
            *self.lock(number) = shard;
        }
    }

    /// Empties all shards at one moment, at which `switch` runs.
    pub fn start_over(&self, indexed: Generation, switch: impl FnOnce()) {
        let mut shards: Vec<_> = ShardNo::all().map(|shard| self.lock(shard)).collect();
        let old: Vec<_> = shards.iter_mut().map(|shard| shard.start_over(indexed.next())).collect();
        self.indexed.store(indexed.0, Ordering::Release);
        self.weight.store(0, Ordering::Relaxed);
        switch();
        drop((shards, old));
    }

    /// Has the control plane read a page that its shard has marked as loading.
    pub fn start_fill(self: &Arc<Self>, key: PageKey) {
        let cache = self.clone();
        self.index.spawn(Box::pin(async move {
            let page = cache.read(key).await;
            let page =
                page.inspect_err(|cause| tracing::error!("cannot read metadata of inode {}: {cause}", key.ino.0));
            cache.maintain(ShardNo::of(key.ino), |shard| shard.filled(key, page.ok()));
            cache.log.progress.ring();
            cache.evict();
        }));
    }

    async fn read(&self, key: PageKey) -> Result<Page, Cause> {
        match self.index.get(key.index_key()).await? {
            Some(bytes) => Ok(postcard::from_bytes(&bytes)?),
            None if key.node == NodeId::ROOT => Ok(Page::no_inodes()),
            None => Err(format!("the index lacks node {}", key.node.0).into()),
        }
    }

    pub fn evict(&self) {
        // One turn clears the marks of use and the next evicts. What is left after that is dirty or pinned.
        for _ in 0..2 * VISITS_PER_TURN * SHARDS {
            if self.weight.load(Ordering::Relaxed) <= self.capacity as isize {
                return;
            }
            let shard = ShardNo(self.hand.fetch_add(1, Ordering::Relaxed) as u8);
            drop(self.maintain(shard, |shard| shard.evict_some(self.indexed())));
        }
    }
}
