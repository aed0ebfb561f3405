//! A volume that is served without being written: a snapshot, a directory that has no server, or a bucket's replica.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use zf_fs::Filesystem;
use zf_log::{Epoch, Readers, Storage};

use crate::aside::Aside;
use crate::bucket::Unlocked;
use crate::directory::{self, Files};
use crate::epochs::Epochs;
use crate::error::{Result, StoreError};
use crate::index::Bystander;
use crate::opening::Indexed;
use crate::place::Place;
use crate::volume::VolumeOptions;

/// A server of a snapshot notices this soon that it has been deleted.
const WATCH_PERIOD: Duration = Duration::from_secs(5);

pub struct ReadOnly {
    pub fs: Arc<Filesystem>,
    pub storage: Arc<dyn Storage>,
    pub readers: Arc<Readers>,
    /// The last writer's, at the start.
    pub epoch: Epoch,
    stop: oneshot::Sender<()>,
    upkeep: AbortOnDropHandle<Result<()>>,
}

impl ReadOnly {
    /// `upkeep` runs until it fails, or until it is told to stop.
    pub(crate) fn new<F: Future<Output = Result<()>> + Send + 'static>(
        fs: Arc<Filesystem>,
        storage: Arc<dyn Storage>,
        epoch: Epoch,
        upkeep: impl FnOnce(Arc<Readers>, oneshot::Receiver<()>) -> F,
    ) -> Self {
        let (readers, (stop, stopping)) = (Arc::<Readers>::default(), oneshot::channel());
        let upkeep = AbortOnDropHandle::new(tokio::spawn(upkeep(readers.clone(), stopping)));
        Self { fs, storage, readers, epoch, stop, upkeep }
    }

    /// The snapshot of that name, or else the volume as it is. `bucket` is the same volume, if it is in one.
    pub async fn open(
        aside: Aside,
        bucket: Option<Arc<Unlocked>>,
        name: Option<&str>,
        options: &VolumeOptions,
    ) -> Result<Self> {
        let opened = match (name, &bucket) {
            (Some(name), _) => Self::of_snapshot(aside, bucket.as_deref(), name, options.clone()).await,
            (None, Some(bucket)) => bucket.clone().replicate().await,
            (None, None) => Self::of_directory(aside, options).await,
        };
        bucket.inspect(|bucket| bucket.wait_out_failures());
        opened
    }

    async fn of_snapshot(aside: Aside, bucket: Option<&Unlocked>, name: &str, options: VolumeOptions) -> Result<Self> {
        let snapshot = aside.snapshots(&options).await?.named(name)?;
        let index = Arc::new(aside.index(Some(snapshot.id), &options).await?);
        let mut indexed = Indexed::read(&index.rows).await?;
        let (epochs, end) =
            (indexed.epochs.clone(), indexed.unindexed().ok_or_else(|| index.rows.damaged("it is empty"))?);
        let fs = indexed.begin(Epoch::READER, end.from.segment(), aside.makings(index, &options));
        let storage: Arc<dyn Storage> = match bucket {
            Some(bucket) => bucket.transfers(epochs, &fs, None)?,
            None => files(&aside, epochs),
        };
        let deleted = async move {
            // Storage that cannot be asked has not said so.
            while aside.snapshots(&options).await.map_or(true, |now| now.0.contains(&snapshot)) {
                tokio::time::sleep(WATCH_PERIOD).await;
            }
            Err(StoreError::NoSnapshot(snapshot.name))
        };
        Ok(Self::new(
            fs,
            storage,
            end.epoch.epoch,
            async |_, stop| tokio::select! { _ = stop => Ok(()), gone = deleted => gone },
        ))
    }

    /// It keeps writers out meanwhile.
    async fn of_directory(aside: Aside, options: &VolumeOptions) -> Result<Self> {
        let Place::Directory(path) = &aside.place else { unreachable!("a bucket is replicated") };
        let lock = directory::lock(&*aside.outside.disk, path).map_err(|error| match error {
            StoreError::InUse(path) => StoreError::NoReplicaOfDirectory(path),
            error => error,
        })?;
        let index: Arc<Bystander> = aside.index(None, options).await?.into();
        let (fs, epochs) = aside.recover(&index, options).await?;
        let epoch = epochs.last().epoch;
        Ok(Self::new(fs, files(&aside, epochs), epoch, async move |_, stop| {
            let (_lock, _) = (lock, stop.await);
            Ok(())
        }))
    }

    /// Returns if it cannot go on. Call nothing else afterwards.
    pub async fn failure(&mut self) -> StoreError {
        (&mut self.upkeep).await.expect("the upkeep does not panic").expect_err("it ends only when asked")
    }

    pub async fn close(self) -> Result<()> {
        drop(self.stop);
        self.upkeep.await.expect("the upkeep does not panic")
    }
}

fn files(aside: &Aside, epochs: Epochs) -> Arc<Files> {
    let Place::Directory(dir) = &aside.place else { unreachable!("a bucket has transfers") };
    Arc::new(Files { disk: aside.outside.disk.clone(), dir: dir.clone(), epochs })
}
