//! An open volume, from its first checkpoint to its last.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use zf_fs::{Context, Filesystem, FsOptions};
use zf_log::{Epoch, LogOptions, Readers, Storage};

use crate::collect::Collector;
use crate::error::{Result, StoreError};
use crate::index::Index;
use crate::opening::Indexed;
use crate::segments::Segments;
use crate::upkeep::{Medium, Upkeep};

/// While storage takes no writes the last checkpoint cannot finish. The log has everything, so closing gives up on it.
const DISK_PATIENCE: Duration = Duration::from_secs(5);
/// Giving up costs clients their lineage, and a bucket's trouble often passes within seconds.
const BUCKET_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct VolumeOptions {
    pub log: LogOptions,
    pub fs: FsOptions,
    /// Memory for the index's own filters and blocks.
    pub index_memory: usize,
    /// The longest that a record which nobody syncs stays only in memory.
    pub flush_interval: Duration,
    /// How long the volume must be quiet before garbage is collected thoroughly.
    pub collect_after: Duration,
}

/// An open volume. The log is written by the engine, which must run from soon after opening until `close`.
pub struct Volume {
    upkeep: Arc<Upkeep>,
    epoch: Epoch,
    readers: Arc<Readers>,
    stop_checkpoints: watch::Sender<bool>,
    /// Empty once their failure has been reported.
    checkpoints: JoinSet<Result<()>>,
    /// The tasks that add to the log.
    chores: JoinSet<()>,
    pub(crate) timers: JoinSet<()>,
}

/// A volume whose log has been replayed.
pub(crate) struct Recovered {
    pub fs: Arc<Filesystem>,
    pub cx: Context,
    pub index: Arc<Index>,
    /// Its epochs end with ours.
    pub indexed: Indexed,
    pub segments: Arc<Segments>,
    pub medium: Arc<dyn Medium>,
}

impl Volume {
    /// Begins the new epoch, and the upkeep.
    pub(crate) async fn begin(recovered: Recovered, options: &VolumeOptions) -> Result<Self> {
        let Recovered { fs, mut cx, index, indexed, segments, medium } = recovered;
        let start = *indexed.epochs.0.last().expect("ours has been added");
        if indexed.head.is_none() {
            fs.format(&mut cx).await?;
        }
        fs.resume_chores(&mut cx).await?;
        let token = indexed.head.filter(|head| head.lineage_is_intact).map_or(start.epoch.0.into(), |head| head.token);
        let upkeep = Arc::new(Upkeep::new(fs, index, medium, token, options.log.sync_writes));

        let (mut checkpoints, mut chores, mut timers) = (JoinSet::new(), JoinSet::new(), JoinSet::new());
        let [for_index, for_checkpoints, for_chores, for_timers] = [(); 4].map(|()| upkeep.clone());
        timers.spawn(async move { for_index.run_index().await });
        // This is what ends the previous epoch: no later start looks at its tail again.
        upkeep.checkpoint(Some(start), false).await?;

        let ((stop_checkpoints, stop), readers) = (watch::channel(false), Arc::<Readers>::default());
        checkpoints.spawn(async move { for_checkpoints.run_checkpoints(stop).await });
        chores.spawn(async move { for_chores.run_chores(cx).await });
        chores.spawn(Collector::new(upkeep.clone(), segments, readers.clone()).run(options.collect_after));
        let flush_interval = options.flush_interval;
        timers.spawn(async move {
            tokio::join!(for_timers.run_ledger_clock(), for_timers.run_flushes(flush_interval));
        });
        Ok(Self { upkeep, epoch: start.epoch, readers, stop_checkpoints, checkpoints, chores, timers })
    }

    pub fn fs(&self) -> &Arc<Filesystem> {
        &self.upkeep.fs
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// The lineage token: the last run's if that lost nothing it had acknowledged, and otherwise a greater one.
    pub fn token(&self) -> u64 {
        self.upkeep.token
    }

    pub fn storage(&self) -> Arc<dyn Storage> {
        self.upkeep.medium.clone()
    }

    pub fn readers(&self) -> Arc<Readers> {
        self.readers.clone()
    }

    /// Returns once another writer has taken the volume. Nothing is answered then, and nothing more can be stored.
    pub async fn deposed(&self) -> StoreError {
        self.upkeep.fs.log().gate().until_shut().await;
        StoreError::Deposed
    }

    /// Returns if the volume can no longer be kept up. Unless it is deposed it should be closed, which loses nothing.
    pub async fn failure(&mut self) -> StoreError {
        tokio::select! {
            () = self.upkeep.fs.log().gate().until_shut() => StoreError::Deposed,
            Some(result) = self.checkpoints.join_next() => {
                result.expect("checkpoints do not panic").expect_err("checkpoints end only when asked")
            }
        }
    }

    /// Call before the engine stops: from here on only its requests add to the log.
    pub async fn stop_chores(&mut self) {
        self.chores.shutdown().await;
    }

    /// Call after the engine has stopped, and with that made the log durable.
    pub async fn close(mut self) -> Result<()> {
        self.stop_checkpoints.send_replace(true);
        let last = async {
            let Some(checkpoints) = self.checkpoints.join_next().await else { return Ok(()) };
            checkpoints.expect("checkpoints do not panic")?;
            self.upkeep.checkpoint(None, true).await?;
            self.timers.shutdown().await;
            self.upkeep.index.close().await
        };
        // The trouble may also begin while the checkpoint is under way.
        let patience = if self.upkeep.medium.remote().is_some() { BUCKET_PATIENCE } else { DISK_PATIENCE };
        let gives_up = async {
            loop {
                tokio::time::sleep(patience).await;
                if !self.upkeep.medium.takes_writes() {
                    break;
                }
            }
        };
        tokio::select! {
            result = last => result,
            () = gives_up => {
                tracing::warn!("the index cannot be stored now; everything is in the log, which the next start replays");
                Ok(())
            }
        }
    }
}
