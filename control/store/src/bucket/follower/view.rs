//! The index as a standby reads it.
//!
//! A page that is not in the standby's memory has not changed since the last checkpoint that it followed. So it may be read
//! from any checkpoint between that one and what has been applied, and from no later one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use slatedb::DbReader;
use zf_fs::{BoxFuture, Cause, IndexKey, IndexedState};
use zf_log::{Epoch, Position};

use crate::bucket::Unlocked;
use crate::epochs::Epochs;
use crate::error::{Result, StoreError};
use crate::index::{Bystander, Head, Rows};
use crate::opening::Indexed;

/// One checkpoint. It fails rather than show a later one, as it must once its tables have been compacted and deleted.
pub(super) struct View {
    reader: Bystander,
    head: Head,
    epochs: Epochs,
}

impl View {
    /// The newest checkpoint, if that is still of `epoch`.
    pub async fn open(volume: &Unlocked, epoch: Epoch) -> Result<Self> {
        let (master, caches) = (volume.master.clone(), volume.index_caches.clone());
        let reader = Bystander::open(&volume.place(), master, caches, &volume.outside).await?;
        let indexed = Indexed::read(&reader.rows).await?;
        reader.check_unmoved()?;
        match indexed {
            Indexed { head: Some(head), epochs } if epochs.last().epoch == epoch => Ok(Self { reader, head, epochs }),
            _ => Err(StoreError::Deposed),
        }
    }

    pub fn state(&self) -> &IndexedState {
        &self.head.state
    }

    pub fn position(&self) -> Position {
        self.head.state.position
    }

    pub fn epochs(&self) -> &Epochs {
        &self.epochs
    }

    pub fn rows(&self) -> &Rows<DbReader> {
        &self.reader.rows
    }

    pub fn indexed(&self) -> Indexed {
        Indexed { head: Some(self.head.clone()), epochs: self.epochs.clone() }
    }
}

#[derive(Clone)]
pub(super) struct FollowedIndex(Arc<Inner>);

struct Inner {
    volume: Arc<Unlocked>,
    view: Mutex<Arc<View>>,
    applied: AtomicU64,
    /// Many lookups fail at once, and one new view serves them all.
    reopening: tokio::sync::Mutex<()>,
}

impl FollowedIndex {
    pub fn new(volume: Arc<Unlocked>, view: View) -> Self {
        let applied = AtomicU64::new(view.position().0);
        Self(Arc::new(Inner { volume, view: Mutex::new(Arc::new(view)), applied, reopening: Default::default() }))
    }

    pub fn view(&self) -> Arc<View> {
        self.0.view.lock().clone()
    }

    pub fn applied(&self) -> Position {
        Position(self.0.applied.load(Ordering::Acquire))
    }

    pub fn set_applied(&self, position: Position) {
        self.0.applied.store(position.0, Ordering::Release);
    }

    pub fn switch_to(&self, view: View) {
        assert!(view.position() <= self.applied(), "a later checkpoint would show pages too early");
        let mut current = self.0.view.lock();
        if view.position() >= current.position() {
            *current = Arc::new(view);
        }
    }

    /// Returns whether there is another view to try.
    async fn replace(&self, failed: &Arc<View>) -> bool {
        let _reopening = self.0.reopening.lock().await;
        if Arc::ptr_eq(failed, &self.view())
            && failed.reader.has_changed().await
            && let Ok(view) = View::open(&self.0.volume, failed.epochs.last().epoch).await
            && view.position() <= self.applied()
        {
            self.switch_to(view);
        }
        !Arc::ptr_eq(failed, &self.view())
    }
}

impl zf_fs::Index for FollowedIndex {
    fn get(&self, key: IndexKey) -> BoxFuture<std::result::Result<Option<Bytes>, Cause>> {
        let this = self.clone();
        Box::pin(async move {
            loop {
                let view = this.view();
                match view.reader.get(key).await {
                    Err(_) if this.replace(&view).await => {}
                    result => return result,
                }
            }
        })
    }

    fn spawn(&self, task: BoxFuture<()>) {
        tokio::spawn(task);
    }
}
