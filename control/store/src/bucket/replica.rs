//! A read replica: it applies the log as that reaches the bucket, and serves while it is in touch.
//!
//! Its pin (`pins.rs`) keeps what it needs from being collected. If the log that it lacks has gone all the same, or the
//! volume has been restored, it forgets its pages and starts over from the index. Clients keep their connections.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use zf_log::{Authority, Epoch, Readers};

use super::Unlocked;
use super::pins::{PATIENCE, Pin, Progress};
use super::shadow::Shadow;
use super::transfers::Transfers;
use super::view::View;
use crate::error::{Result, StoreError};
use crate::read_only::ReadOnly;
use crate::upkeep::SECOND;

const POLL: Duration = Duration::from_millis(400);
/// It answers for this long after it has last asked for all that is durable, and applied that.
const TRUST: Duration = Duration::from_secs(30);
const _: () =
    assert!(2 * TRUST.as_secs() <= PATIENCE.as_secs(), "a replica falls silent long before it is given up on");
/// How often it looks for a checkpoint while it holds changes that the last one lacks, and otherwise.
const BUSY_LOOK: Duration = Duration::from_secs(2);
const IDLE_LOOK: Duration = Duration::from_secs(15);

struct Replica {
    shadow: Shadow,
    transfers: Arc<Transfers>,
    pin: Arc<Pin>,
    progress: watch::Sender<Progress>,
    /// A reading of the boot time.
    trusted_until: Duration,
    next_look: Instant,
    /// Set while the pages may hold part of a tail that does not count as applied.
    must_start_over: bool,
}

impl Unlocked {
    pub(crate) async fn replicate(self: Arc<Self>) -> Result<ReadOnly> {
        // First, so that whatever is deleted without waiting for us was dead before the view that we open.
        let pin = Arc::new(Pin::new(self.bucket.clone(), &*self.outside.entropy));
        pin.store(Progress::default()).await?;
        let mut replica = Replica::open(self, pin.clone()).await;
        if let Ok(opened) = &mut replica
            && let Err(error) = opened.catch_up().await
        {
            replica = Err(error);
        }
        let replica = match replica {
            Ok(replica) => replica,
            Err(error) => return pin.remove().await.and(Err(error)),
        };
        let (fs, transfers, epoch) =
            (replica.shadow.fs.clone(), replica.transfers.clone(), replica.shadow.epochs().last().epoch);
        Ok(ReadOnly::new(fs, transfers, epoch, async move |readers, stop| {
            let progress = replica.progress.subscribe();
            let ended = tokio::select! {
                biased;
                _ = stop => Ok(()),
                error = replica.follow() => Err(error),
                ended = move_pin(&pin, progress, &readers) => ended,
            };
            // One that stays behind costs the collector one wait.
            let _ = timeout(5 * SECOND, pin.remove()).await;
            ended
        }))
    }
}

/// Tells the collector of our progress, each time the reads that began before it have ended.
async fn move_pin(pin: &Pin, mut progress: watch::Receiver<Progress>, readers: &Readers) -> Result<()> {
    loop {
        let (reached, reads_have_ended) = (*progress.borrow_and_update(), readers.outlast());
        while !reads_have_ended() {
            sleep(POLL).await;
        }
        let is_stored = pin.store(reached).await.is_ok();
        sleep(SECOND).await;
        if is_stored && progress.changed().await.is_err() {
            return Ok(());
        }
    }
}

impl Replica {
    async fn open(volume: Arc<Unlocked>, pin: Arc<Pin>) -> Result<Self> {
        let trusted_until = volume.outside.clock.boot_time() + TRUST;
        let shadow = Shadow::new(volume.clone(), View::open(&volume, None).await?, Epoch::READER);
        let transfers = volume.transfers(shadow.epochs(), &shadow.fs, None)?;
        let (progress, next_look) = (watch::Sender::default(), Instant::now() + BUSY_LOOK);
        Ok(Self { shadow, transfers, pin, progress, trusted_until, next_look, must_start_over: false })
    }

    async fn follow(mut self) -> StoreError {
        loop {
            sleep(POLL).await;
            match self.catch_up().await {
                Ok(()) => {}
                Err(error @ StoreError::BackupReplaced) => return error,
                Err(StoreError::Restoring(_)) => {}
                Err(error) => {
                    tracing::error!(
                        error = &error as &dyn std::error::Error,
                        "cannot follow the log, but will go on trying"
                    );
                    sleep(BUSY_LOOK).await;
                }
            }
        }
    }

    /// Returns once all that was durable at some moment of the call has been applied.
    async fn catch_up(&mut self) -> Result<()> {
        let (clock, index) = (self.shadow.volume.outside.clock.clone(), self.shadow.index.clone());
        if clock.boot_time() >= self.trusted_until {
            // The collector may have given up on us.
            let reached = *self.progress.borrow();
            self.pin.store(reached).await?;
            self.next_look = Instant::now();
        }
        loop {
            let began = clock.boot_time();
            let step = tokio::select! {
                step = self.step() => step,
                () = index.outrun() => Err(StoreError::Changed),
            };
            let is_done = match step {
                Err(error @ (StoreError::Restoring(_) | StoreError::BackupReplaced)) => return Err(error),
                Err(error) => self.start_over(error).await.map(|()| false)?,
                Ok(is_done) => is_done,
            };
            let reached = Progress { least_token: index.view().head().least_token, applied: index.applied() };
            self.progress.send_if_modified(|old| std::mem::replace(old, reached) != reached);
            if is_done {
                self.trust_until(began + TRUST);
                return Ok(());
            }
        }
    }

    /// Returns whether it has come to the end of the log.
    async fn step(&mut self) -> Result<bool> {
        if self.must_start_over {
            return Err(StoreError::Changed);
        }
        if Instant::now() >= self.next_look {
            self.look().await?;
        }
        let tail = match self.shadow.find_tail().await {
            Ok(tail) => tail,
            // As it must once another writer has begun an epoch.
            Err(_) => {
                self.look().await?;
                self.shadow.find_tail().await?
            }
        };
        let (before, aim) = (self.shadow.index.applied(), self.shadow.next.as_ref().map(View::position));
        if aim.is_some() && tail.end() == before.segment() {
            return Err(StoreError::Missing(self.shadow.volume.place().locate(self.shadow.epochs().name(tail.end()))));
        }
        self.shadow.apply(&tail).await?;
        if tail.is_sealed() {
            self.next_look = Instant::now();
        } else if self.shadow.index.applied() > self.shadow.index.view().position() {
            self.next_look = self.next_look.min(Instant::now() + BUSY_LOOK);
        }
        Ok(aim.is_none())
    }

    /// Takes note of the newest checkpoint.
    async fn look(&mut self) -> Result<()> {
        let old = self.shadow.index.view();
        if old.has_changed().await {
            let view = self.open_view().await?;
            if view.head().least_token != old.head().least_token {
                return Err(StoreError::Changed);
            }
            self.shadow.aim_at(view);
        }
        self.next_look = Instant::now() + IDLE_LOOK;
        Ok(())
    }

    async fn open_view(&self) -> Result<View> {
        let (old, view) = (self.shadow.index.view(), View::open(&self.shadow.volume, None).await);
        // The next backup may have other bytes at the same positions, under which frames are cached.
        let is_replaced = match &view {
            Ok(view) => view.head().least_token != old.head().least_token,
            Err(error) => matches!(error, StoreError::Restoring(_)),
        };
        if old.head().is_backup && is_replaced {
            return Err(StoreError::BackupReplaced);
        }
        let view = view?;
        self.shadow.fs.keys().learn(view.epochs().salts());
        self.transfers.set_epochs(view.epochs().clone());
        Ok(view)
    }

    /// Fails with `cause` if the index has nothing new, since the same would happen again.
    async fn start_over(&mut self, cause: StoreError) -> Result<()> {
        // Some of a tail may have been applied, and the index may be behind what clients have seen.
        self.trust_until(Duration::ZERO);
        self.must_start_over = true;
        let (old, view) = (self.shadow.index.view(), self.open_view().await?);
        let is_new = old.version() != view.version();
        let (state, index) = (view.state().clone(), &self.shadow.index);
        self.shadow.fs.start_over(&state, || index.start_over(view));
        self.shadow.cx.pins.clear();
        (self.shadow.next, self.must_start_over) = (None, false);
        if is_new {
            tracing::info!("the replica starts over from the index");
            tracing::debug!(error = &cause as &dyn std::error::Error, "it could not follow the log");
        }
        if is_new { Ok(()) } else { Err(cause) }
    }

    fn trust_until(&mut self, time: Duration) {
        self.trusted_until = time;
        self.shadow.fs.log().set_authority(Authority::Until(time));
    }
}
