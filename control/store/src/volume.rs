//! An open volume, from its first checkpoint to its last.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use zf_fs::{BoxFuture, Context, Filesystem, FsOptions};
use zf_log::{Commit, Epoch, LogOptions, Position, Readers, Storage};

use crate::collect::Collector;
use crate::desk::Desk;
use crate::error::{Result, StoreError};
use crate::index::{Head, Index};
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
    /// Whether what is acknowledged may be only in a pair's journals.
    pub has_journals: bool,
    /// Memory for the index's own filters and blocks.
    pub index_memory: usize,
    /// The longest that a record which nobody syncs stays only in memory.
    pub flush_interval: Duration,
    /// How long the volume must be quiet before garbage is collected thoroughly.
    pub collect_after: Duration,
}

/// An open volume. The log is written by the engine, which must run from soon after opening until `close`.
pub struct Volume {
    pub(crate) upkeep: Arc<Upkeep>,
    desk: Desk,
    epoch: Epoch,
    is_new: bool,
    readers: Arc<Readers>,
    /// Present until the upkeep starts.
    dormant: Option<Mutex<Dormant>>,
    stop_checkpoints: watch::Sender<bool>,
    /// Empty once their failure has been reported.
    checkpoints: JoinSet<Result<()>>,
    /// The tasks that add to the log.
    chores: JoinSet<()>,
    pub(crate) timers: JoinSet<()>,
}

struct Dormant {
    cx: Context,
    segments: Arc<Segments>,
    options: VolumeOptions,
    errands: BoxFuture<()>,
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

/// Which lineage token a start goes on with.
#[derive(Clone, Copy)]
pub(crate) enum Token {
    Kept(u64),
    /// The last one if the index knows that nothing acknowledged under it is lost, and otherwise a new one.
    AsIndexed,
    New,
}

/// How a new epoch gets into the index.
#[derive(Clone, Copy)]
pub(crate) enum Start {
    /// With all that has been replayed, so that no later start looks at the old epoch's tail again.
    Checkpoint,
    /// By itself, which takes the same short time whatever has changed. The checkpoint follows while clients are served.
    Takeover,
}

impl Volume {
    /// Begins the new epoch. Nothing is added to its log until [`Volume::start_upkeep`].
    pub(crate) async fn begin(recovered: Recovered, token: Token, how: Start, options: &VolumeOptions) -> Result<Self> {
        let Recovered { fs, mut cx, index, indexed: Indexed { head, epochs }, segments, medium } = recovered;
        let (start, is_new) = (*epochs.last(), head.is_none());
        if is_new {
            fs.format(&mut cx).await?;
        }
        fs.resume_chores(&mut cx).await?;
        let token = match (token, &head) {
            (Token::Kept(token), _) => token,
            (Token::AsIndexed, Some(head)) if head.lineage_is_intact => head.token,
            (Token::AsIndexed | Token::New, _) => start.epoch.0.into(),
        };
        let tokens = (token, head.as_ref().map_or(0, |head| head.least_token));
        let stores_every_write = options.log.commit != Commit::Logged && !options.has_journals;
        let upkeep = Arc::new(Upkeep::new(fs, index, medium, tokens, stores_every_write));

        let (mut timers, for_index) = (JoinSet::new(), upkeep.clone());
        timers.spawn(async move { for_index.run_index().await });
        if let (Start::Takeover, Some(head)) = (how, head) {
            upkeep
                .commit(&Head { lineage_is_intact: false, ..upkeep.head(head.state, false) }, Some(start), Vec::new())
                .await?;
            upkeep.flush().await?;
            upkeep.fs.request_checkpoint();
        } else {
            upkeep.checkpoint(Some(start), false).await?;
        }
        let (readers, stop_checkpoints, checkpoints, chores) = Default::default();
        let (desk, errands) = Desk::new(upkeep.clone());
        let dormant = Some(Mutex::new(Dormant { cx, segments, options: options.clone(), errands }));
        Ok(Self {
            upkeep,
            desk,
            epoch: start.epoch,
            is_new,
            readers,
            dormant,
            stop_checkpoints,
            checkpoints,
            chores,
            timers,
        })
    }

    /// A pair's node calls it once it is active: a claimant that may yet be replaced must store only what it inherited.
    pub fn start_upkeep(&mut self) {
        let Dormant { cx, segments, options, errands } =
            self.dormant.take().expect("the upkeep starts once").into_inner();
        let [for_checkpoints, for_chores, for_timers] = [(); 3].map(|()| self.upkeep.clone());
        let stop = self.stop_checkpoints.subscribe();
        self.checkpoints.spawn(async move { for_checkpoints.run_checkpoints(stop).await });
        self.chores.spawn(async move { for_chores.run_chores(cx).await });
        self.chores.spawn(errands);
        self.chores.spawn(Collector::new(self.upkeep.clone(), segments, self.readers()).run(options.collect_after));
        self.timers.spawn(async move {
            tokio::join!(for_timers.run_ledger_clock(), for_timers.run_flushes(options.flush_interval));
        });
    }

    /// The position of the last checkpoint.
    pub fn indexed(&self) -> watch::Receiver<Position> {
        self.upkeep.indexed.subscribe()
    }

    /// Stores all that a bucket's log has, after the engine has stopped without doing so. It fails only at a seal.
    pub async fn flush(&self) -> Result<()> {
        self.upkeep.flush().await
    }

    pub fn fs(&self) -> &Arc<Filesystem> {
        &self.upkeep.fs
    }

    /// What is asked of it waits until the upkeep has started.
    pub fn desk(&self) -> Desk {
        self.desk.clone()
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Whether this start has made the filesystem.
    pub fn is_new(&self) -> bool {
        self.is_new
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
