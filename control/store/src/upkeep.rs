//! The work that keeps a volume serving: checkpoints, fresh segments, the background flush and chores.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval, interval_at, timeout};
use zf_fs::{Context as FsContext, Filesystem};
use zf_log::{Need, SEGMENT_LEN, SegmentNo};

use crate::ballast::Ballast;
use crate::error::{Result, StoreError};
use crate::index::{EpochStart, Head, Index};
use crate::segments::Segments;

const SECOND: Duration = Duration::from_secs(1);
/// A quiet volume is indexed this often, which keeps the next start short.
const CHECKPOINT_PERIOD: Duration = Duration::from_secs(60);
/// SlateDB retries some failures without end, such as a compaction that meets a damaged table.
const COMMIT_PATIENCE_SECS: u32 = 600;
/// Segments made ahead of the one being written.
const SPARE_SEGMENTS: u64 = 2;

pub(crate) struct Upkeep {
    pub fs: Arc<Filesystem>,
    pub index: Arc<Index>,
    pub segments: Arc<Segments>,
    pub ballast: Ballast,
    /// Free space that the log leaves for the index.
    pub headroom: u64,
    pub token: u64,
    pub sync_writes: bool,
}

impl Upkeep {
    /// `is_last` says that nothing more will be acknowledged.
    pub async fn checkpoint(&self, start: Option<EpochStart>, is_last: bool) -> Result<()> {
        let checkpoint = self.fs.begin_checkpoint();
        // The index must never know of a record that a power loss could take from the log.
        let log = self.fs.log();
        log.progress.until(|| log.gate().admits(Need::Durable(checkpoint.state.position))).await;
        let head = Head { state: checkpoint.state, token: self.token, lineage_is_intact: is_last || self.sync_writes };
        tokio::select! {
            committed = self.index.commit(&head, start, checkpoint.writes) => committed?,
            () = self.seconds_with_room(COMMIT_PATIENCE_SECS) => return Err(StoreError::IndexStuck(COMMIT_PATIENCE_SECS)),
        }
        self.fs.finish_checkpoint(&head.state);
        Ok(())
    }

    /// Counts neither time on a full disk, which the operator can mend, nor time in which the process was frozen.
    async fn seconds_with_room(&self, mut seconds: u32) {
        while seconds > 0 {
            tokio::time::sleep(SECOND).await;
            seconds -= u32::from(self.index_has_room().unwrap_or(true));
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

    pub async fn run_provisioning(self: Arc<Self>, mut next: SegmentNo) {
        let log = self.fs.log();
        loop {
            let seen = log.segment_turned.rings();
            let upkeep = self.clone();
            next =
                tokio::task::spawn_blocking(move || upkeep.provision(next)).await.expect("provisioning does not panic");
            let _elapsed = timeout(SECOND, log.segment_turned.rung_since(seen)).await;
        }
    }

    /// Makes the segments from `next` on that the log will soon need, and returns the first that is still to be made.
    pub fn provision(&self, mut next: SegmentNo) -> SegmentNo {
        let log = self.fs.log();
        let result = self.try_provision(&mut next);
        if log.set_disk_full(!matches!(result, Ok(true))) {
            let dir = self.segments.dir.display();
            match result {
                Ok(true) => tracing::info!("the disk of {dir} has room again"),
                Ok(false) => {
                    tracing::warn!("the disk of {dir} is nearly full; writes will fail with ENOSPC until it has room")
                }
                Err(error) => tracing::error!(error = &error as &dyn std::error::Error, "writes will fail with ENOSPC"),
            }
        }
        next
    }

    /// Returns whether there was room.
    fn try_provision(&self, next: &mut SegmentNo) -> Result<bool> {
        let log = self.fs.log();
        self.ballast.restore(self.segments.free_space()?)?;
        let mut has_room = true;
        while has_room && next.0 <= log.head().segment().0 + SPARE_SEGMENTS {
            has_room = self.segments.free_space()? >= SEGMENT_LEN + self.headroom;
            if has_room {
                self.segments.create(*next, SEGMENT_LEN)?;
                *next = next.next();
                log.provisioned(*next);
            }
        }
        log.take_finished().into_iter().try_for_each(|end| self.segments.trim(end))?;
        Ok(has_room && self.index_has_room()?)
    }

    pub fn index_has_room(&self) -> Result<bool> {
        Ok(self.segments.free_space()? >= self.headroom / 2)
    }
}
