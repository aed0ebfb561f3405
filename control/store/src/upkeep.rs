//! The work that keeps a volume serving: checkpoints, the background flush and chores.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval, interval_at, timeout};
use zf_fs::{Context as FsContext, Filesystem, IndexKey, IndexedState};
use zf_log::{Need, Position, Storage};

use crate::collect::Collection;
use crate::epochs::EpochStart;
use crate::error::{Result, StoreError};
use crate::index::{Head, Index};

pub(crate) const SECOND: Duration = Duration::from_secs(1);
/// A quiet volume is indexed this often, which keeps the next start short.
const CHECKPOINT_PERIOD: Duration = Duration::from_secs(60);
/// SlateDB retries some failures without end, such as a compaction that meets a damaged table.
const COMMIT_PATIENCE_SECS: u32 = 600;

/// A directory or a bucket, while a volume in it is served.
pub(crate) trait Medium: Storage {
    /// False during trouble that passes or that the operator can mend: a full disk, or an outage.
    fn takes_writes(&self) -> bool;

    /// Whether an upload has met a successor's seal, after which nothing more becomes durable.
    fn is_sealed(&self) -> bool {
        false
    }

    /// The space that the log can still take.
    fn room(&self) -> u64;
}

pub(crate) struct Upkeep {
    pub fs: Arc<Filesystem>,
    pub index: Arc<Index>,
    pub medium: Arc<dyn Medium>,
    pub token: u64,
    least_token: u64,
    stores_every_write: bool,
    /// The position of the last checkpoint that this writer has stored.
    pub indexed: watch::Sender<Position>,
    /// Held while a snapshot is made.
    pub naming: tokio::sync::Mutex<()>,
    /// Tells the collector that there may be garbage although nothing was written.
    pub has_lost_snapshot: AtomicBool,
    pub collection: Mutex<Collection>,
}

impl Upkeep {
    pub fn new(
        fs: Arc<Filesystem>,
        index: Arc<Index>,
        medium: Arc<dyn Medium>,
        (token, least_token): (u64, u64),
        stores_every_write: bool,
    ) -> Self {
        let (indexed, naming, has_lost_snapshot, collection) = Default::default();
        Self {
            fs,
            index,
            medium,
            token,
            least_token,
            stores_every_write,
            indexed,
            naming,
            has_lost_snapshot,
            collection,
        }
    }

    pub fn head(&self, state: IndexedState, is_closed: bool) -> Head {
        let (token, least_token, lineage_is_intact) =
            (self.token, self.least_token, is_closed || self.stores_every_write);
        Head { state, token, lineage_is_intact, least_token, is_closed, restoring: None, is_backup: false }
    }

    /// `is_last` says that nothing more will be acknowledged.
    pub async fn checkpoint(&self, start: Option<EpochStart>, is_last: bool) -> Result<()> {
        let checkpoint = self.fs.begin_checkpoint();
        // The index must never know of a record that a crash could take from the log.
        let log = self.fs.log();
        tokio::select! {
            () = log.progress.until(|| log.gate().admits(Need::Durable(checkpoint.state.position))) => {}
            () = log.gate().until_shut() => return Err(StoreError::Deposed),
        }
        let head = self.head(checkpoint.state, is_last);
        self.commit(&head, start, checkpoint.writes).await?;
        self.fs.finish_checkpoint(&head.state);
        Ok(())
    }

    pub async fn commit(
        &self,
        head: &Head,
        start: Option<EpochStart>,
        writes: Vec<(IndexKey, Option<Bytes>)>,
    ) -> Result<()> {
        tokio::select! {
            committed = self.index.commit(head, start, writes) => committed.inspect_err(|error| self.heed(error))?,
            () = self.untroubled_seconds(COMMIT_PATIENCE_SECS) => return Err(StoreError::IndexStuck(COMMIT_PATIENCE_SECS)),
        }
        self.indexed.send_replace(head.state.position);
        Ok(())
    }

    /// Makes a bucket's log durable, whether or not an engine runs.
    pub async fn flush(&self) -> Result<()> {
        let (log, end) = (self.fs.log(), self.fs.log().cut());
        while let Some(batch) = log.next_batch() {
            self.medium.remote().expect("only the engine writes files").upload(batch);
        }
        let is_durable = || log.gate().durable() >= end;
        log.progress.until(|| is_durable() || self.medium.is_sealed()).await;
        if is_durable() { Ok(()) } else { Err(StoreError::Deposed) }
    }

    /// Waits until this writer has stored a checkpoint at `position` or beyond.
    pub async fn indexed_through(&self, position: Position) {
        self.indexed.subscribe().wait_for(|indexed| *indexed >= position).await.expect("we hold the sender");
    }

    /// Has everything that is in the log now put in the index.
    pub async fn index_all(&self) {
        let head = self.fs.log().head();
        if *self.indexed.borrow() < head {
            self.fs.request_checkpoint();
            self.indexed_through(head).await;
        }
    }

    /// Shuts the gate if `error` shows that another writer has the volume.
    pub fn heed(&self, error: &StoreError) {
        if matches!(error, StoreError::Deposed) {
            self.fs.log().gate().shut();
        }
    }

    /// Counts neither time in which storage takes no writes, nor time in which the process was frozen.
    async fn untroubled_seconds(&self, mut seconds: u32) {
        while seconds > 0 {
            tokio::time::sleep(SECOND).await;
            seconds -= u32::from(self.medium.takes_writes());
        }
    }

    /// Ends only between checkpoints.
    pub async fn run_checkpoints(&self, mut stop: watch::Receiver<bool>) -> Result<()> {
        let mut period = interval_at(Instant::now() + CHECKPOINT_PERIOD, CHECKPOINT_PERIOD);
        loop {
            tokio::select! {
                biased;
                _ = stop.wait_for(|stop| *stop) => return Ok(()),
                () = self.fs.checkpoint_due() => {}
                _ = period.tick() => if !self.fs.has_unindexed_changes() { continue },
            }
            self.checkpoint(None, false).await?;
            period.reset();
        }
    }

    pub async fn run_index(&self) {
        // A start is quicker if its checkpoint does not have to race the compactor, but it may need it.
        let _elapsed = timeout(SECOND, self.indexed.subscribe().changed()).await;
        self.heed(&self.index.maintain().await);
        // Any other error comes up again in this.
        self.fs.request_checkpoint();
    }

    pub async fn run_ledger_clock(&self) {
        let mut seconds = interval(SECOND);
        // Time during which the process was frozen must not count.
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            seconds.tick().await;
            self.fs.age_receipts();
        }
    }

    pub async fn run_flushes(&self, period: Duration) {
        loop {
            tokio::time::sleep(period).await;
            self.fs.log().cut();
        }
    }

    pub async fn run_chores(&self, mut cx: FsContext) {
        loop {
            let _elapsed = timeout(SECOND, self.fs.chore_due()).await;
            self.fs.do_chores(&mut cx).await;
            tokio::task::yield_now().await;
        }
    }
}
