//! The index as a standby or a replica reads it.
//!
//! A page that is not in its memory has not changed since the last checkpoint that it followed. So it may be read
//! from any checkpoint between that one and what has been applied, and from no later one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use slatedb::DbReader;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, watch};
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
    pub async fn open(volume: &Unlocked, epoch: Option<Epoch>) -> Result<Self> {
        let (reader, indexed) = loop {
            let (master, caches) = (volume.master.clone(), volume.index_caches.clone());
            let reader = Bystander::open(&volume.place(), master, caches, &volume.outside, None).await?;
            let indexed = Indexed::read(&reader.rows).await;
            // Otherwise a manifest has landed just then, which is rare.
            if reader.check_unmoved().is_ok() {
                break (reader, indexed?);
            }
        };
        match indexed {
            Indexed { head: Some(head), epochs } if epoch.is_none_or(|epoch| epoch == epochs.last().epoch) => {
                Ok(Self { reader, head, epochs })
            }
            Indexed { head: None, .. } => Err(StoreError::NoVolume(volume.place().to_string())),
            _ => Err(StoreError::Deposed),
        }
    }

    pub fn version(&self) -> u64 {
        self.reader.version()
    }

    pub async fn has_changed(&self) -> bool {
        self.reader.has_changed().await
    }

    pub fn head(&self) -> &Head {
        &self.head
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
    view: watch::Sender<Arc<View>>,
    applied: AtomicU64,
    /// Many lookups fail at once, and one new view serves them all.
    reopening: Mutex<()>,
    /// A replica's lookups are its clients', so they wait for it to start over rather than fail.
    outrun: Option<watch::Sender<bool>>,
    runtime: Handle,
}

impl FollowedIndex {
    pub fn new(volume: Arc<Unlocked>, view: View, is_replica: bool) -> Self {
        let (applied, outrun) = (AtomicU64::new(view.position().0), is_replica.then(watch::Sender::default));
        let (view, reopening, runtime) = (watch::Sender::new(Arc::new(view)), Mutex::default(), Handle::current());
        Self(Arc::new(Inner { volume, view, applied, reopening, outrun, runtime }))
    }

    pub fn view(&self) -> Arc<View> {
        self.0.view.borrow().clone()
    }

    pub fn applied(&self) -> Position {
        Position(self.0.applied.load(Ordering::Acquire))
    }

    pub fn set_applied(&self, position: Position) {
        self.0.applied.store(position.0, Ordering::Release);
    }

    pub fn switch_to(&self, view: View) {
        assert!(view.position() <= self.applied(), "a later checkpoint would show pages too early");
        self.0.view.send_modify(|current| {
            if view.version() >= current.version() {
                *current = Arc::new(view);
            }
        });
    }

    /// For a filesystem that has just forgotten all its pages.
    pub fn start_over(&self, view: View) {
        self.set_applied(view.position());
        self.0.view.send_replace(Arc::new(view));
        self.0.outrun.iter().for_each(|outrun| _ = outrun.send_replace(false));
    }

    /// Returns when a replica's view has lost its tables, and no other fits the pages that it has.
    pub async fn outrun(&self) {
        let outrun = self.0.outrun.as_ref().expect("it is a replica's");
        outrun.subscribe().wait_for(|is_outrun| *is_outrun).await.expect("we hold the sender");
    }

    /// Returns whether there is another view to try.
    async fn replace(&self, failed: &Arc<View>) -> bool {
        let _reopening = self.0.reopening.lock().await;
        let is_replaced = |view: &Arc<View>| !Arc::ptr_eq(failed, view);
        if !is_replaced(&self.view()) && failed.has_changed().await {
            let fits =
                |view: &View| view.position() <= self.applied() && view.head.least_token == failed.head.least_token;
            match (View::open(&self.0.volume, Some(failed.epochs.last().epoch)).await, &self.0.outrun) {
                (Ok(view), _) if fits(&view) => self.switch_to(view),
                (_, Some(outrun)) if !is_replaced(&self.view()) => {
                    outrun.send_replace(true);
                    drop(self.0.view.subscribe().wait_for(is_replaced).await);
                }
                _ => {}
            }
        }
        is_replaced(&self.view())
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
        self.0.runtime.spawn(task);
    }
}
