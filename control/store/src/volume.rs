//! Opening and closing a volume.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use zf_fs::{Filesystem, FsOptions, IndexedState};
use zf_log::{Epoch, KeyRing, Log, LogOptions, SegmentNo};

use crate::ballast::Ballast;
use crate::disk::DiskLock;
use crate::error::{Context, Result, StoreError};
use crate::index::{EpochStart, Index};
use crate::outside::Outside;
use crate::segments::Segments;
use crate::upkeep::Upkeep;
use crate::{header, recovery};

/// Free space that is left for the index, beyond what one checkpoint may need.
const LEAST_HEADROOM: u64 = 32 << 20;
/// On a full disk the last checkpoint may never finish. The log has everything, so closing gives up on it.
const FULL_DISK_PATIENCE: Duration = Duration::from_secs(5);

pub struct VolumeOptions {
    pub log: LogOptions,
    pub fs: FsOptions,
    /// Memory for the index's own filters and blocks.
    pub index_memory: usize,
    /// The longest that a record which nobody syncs stays only in memory.
    pub flush_interval: Duration,
}

/// An open volume. The log is written by the engine, which must run from soon after `open` until `close`.
pub struct Volume {
    upkeep: Arc<Upkeep>,
    epoch: Epoch,
    stop_checkpoints: watch::Sender<bool>,
    /// `None` once its failure has been reported.
    checkpoints: Option<JoinHandle<Result<()>>>,
    chores: JoinSet<()>,
    timers: JoinSet<()>,
    _lock: DiskLock,
}

impl Volume {
    /// Opens the volume in `path` and recovers it, or makes a new one if the directory is empty or missing.
    pub async fn open(path: &Path, password: &str, options: VolumeOptions, outside: &Outside) -> Result<Self> {
        let disk = &outside.disk;
        disk.create_dir_durably(path)?;
        let lock = disk.lock(path).cannot("lock", path)?.ok_or_else(|| StoreError::InUse(path.into()))?;
        let master = header::open_or_create(path, password, outside)?;
        let (log_dir, ballast) = (path.join("log"), Ballast::release(disk.clone(), path.join("ballast"))?);
        disk.create_dir_durably(&log_dir)?;

        let index = Arc::new(Index::open(&path.join("index"), master.clone(), options.index_memory, outside).await?);
        let (head, mut epochs) = (index.head().await?, index.epochs().await?);
        let previous = epochs.last().copied();
        let start = EpochStart {
            epoch: index.writer_epoch(),
            first_segment: recovery::first_free_segment(&**disk, &log_dir, previous.as_ref(), &index)?,
            salt: outside.entropy.salt(),
        };
        if start.epoch <= previous.map_or(Epoch(0), |previous| previous.epoch) || head.is_some() != previous.is_some() {
            return Err(index.damaged("its manifest and its rows disagree"));
        }
        epochs.push(start);

        let keys = Arc::new(KeyRing::new(master, epochs.iter().map(|start| (start.epoch, start.salt))));
        let (sync_writes, headroom) = (options.log.sync_writes, LEAST_HEADROOM + options.fs.backlog_memory as u64 / 4);
        let log = Arc::new(Log::new(start.first_segment, &keys, options.log));
        let state = head.as_ref().map_or_else(IndexedState::default, |head| head.state.clone());
        let fs = Arc::new(Filesystem::new(&state, log, keys, index.clone(), outside.clock.clone(), options.fs));
        let segments = Arc::new(Segments { disk: disk.clone(), dir: log_dir, epochs });
        let token = head.filter(|head| head.lineage_is_intact).map_or(start.epoch.0.into(), |head| head.token);
        let upkeep = Arc::new(Upkeep { fs, index, segments, ballast, headroom, token, sync_writes });

        let mut cx = upkeep.fs.context();
        recovery::recover(&upkeep, &mut cx, previous.map(|previous| (previous, state.position)), start).await?;
        let unprovisioned = upkeep.provision(start.first_segment);

        let (stop_checkpoints, stop) = watch::channel(false);
        let (mut chores, mut timers) = (JoinSet::new(), JoinSet::new());
        let [for_checkpoints, for_chores, for_timers] = [(); 3].map(|()| upkeep.clone());
        let checkpoints = tokio::spawn(async move { for_checkpoints.run_checkpoints(stop).await });
        chores.spawn(async move { for_chores.run_chores(cx).await });
        timers.spawn(async move {
            let provisioning = for_timers.clone().run_provisioning(unprovisioned);
            tokio::join!(provisioning, for_timers.run_ledger_clock(), for_timers.run_flushes(options.flush_interval));
        });
        let checkpoints = Some(checkpoints);
        Ok(Self { upkeep, epoch: start.epoch, stop_checkpoints, checkpoints, chores, timers, _lock: lock })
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

    pub fn segment_paths(&self) -> impl Fn(SegmentNo) -> PathBuf + Send + Sync + use<> {
        let segments = self.upkeep.segments.clone();
        move |segment| segments.path(segment)
    }

    /// Returns if the volume can no longer be kept up. It should then be closed, which loses nothing.
    pub async fn failure(&mut self) -> StoreError {
        let Some(checkpoints) = &mut self.checkpoints else { return std::future::pending().await };
        let result = checkpoints.await;
        self.checkpoints = None;
        result.expect("checkpoints do not panic").expect_err("checkpoints end only when asked")
    }

    /// Call before the engine stops: from here on only its requests add to the log.
    pub async fn stop_chores(&mut self) {
        self.chores.shutdown().await;
    }

    /// Call after the engine has stopped, and with that made the log durable.
    pub async fn close(mut self) -> Result<()> {
        self.timers.shutdown().await;
        self.stop_checkpoints.send_replace(true);
        let Some(checkpoints) = self.checkpoints.take() else { return Ok(()) };
        let last = async {
            checkpoints.await.expect("checkpoints do not panic")?;
            self.upkeep.checkpoint(None, true).await?;
            self.upkeep.index.close().await
        };
        // The disk may also fill while the checkpoint is under way.
        let gives_up = async {
            loop {
                tokio::time::sleep(FULL_DISK_PATIENCE).await;
                if !self.upkeep.index_has_room().unwrap_or(false) {
                    break;
                }
            }
        };
        tokio::select! {
            result = last => result,
            () = gives_up => {
                tracing::warn!("the disk has no room for the index; everything is in the log, which the next start replays");
                Ok(())
            }
        }
    }
}
