//! The standby's warm cache: a filesystem to which the leader's records are applied as they arrive.
//!
//! No promise rests on it, since the mirror has the bytes. If it falls too far behind or meets any trouble it starts
//! afresh from the index, and a takeover at that moment merely takes longer.

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use zf_fs::{Context, Filesystem};
use zf_log::{Epoch, Excerpt, Mirror, Position};

use super::Unlocked;
use super::shadow::Shadow;
use super::view::View;
use crate::error::{Result, StoreError};
use crate::upkeep::SECOND;

/// Records gather for this long, so that the thread which acknowledges them seldom has to wake another.
const GATHERING: Duration = Duration::from_millis(5);
const RECORDS_PER_STEP: usize = 256;

/// Dropping it ends its work.
pub struct Follower {
    epoch: Epoch,
    must_finish: watch::Sender<bool>,
    task: AbortOnDropHandle<Option<Warm>>,
}

/// A filesystem that has all records before `applied`.
pub(super) struct Warm {
    pub fs: Arc<Filesystem>,
    pub applied: Position,
}

struct Standby {
    shadow: Shadow,
    mirror: Arc<Mirror>,
    /// The newest checkpoint that has been opened.
    indexed: Position,
}

impl Unlocked {
    pub fn follow(self: Arc<Self>, mirror: Arc<Mirror>) -> Follower {
        let (epoch, (must_finish, finishing)) = (mirror.epoch(), watch::channel(false));
        Follower { epoch, must_finish, task: AbortOnDropHandle::new(tokio::spawn(follow(self, mirror, finishing))) }
    }
}

impl Follower {
    pub(super) fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Applies the rest of the mirror. `None` if a start from the index is no slower.
    pub(super) async fn finish(self) -> Option<Warm> {
        self.must_finish.send_replace(true);
        self.task.await.expect("the follower does not panic")
    }
}

async fn follow(volume: Arc<Unlocked>, mirror: Arc<Mirror>, mut finishing: watch::Receiver<bool>) -> Option<Warm> {
    loop {
        let error = match unless(&mut finishing, Standby::open(volume.clone(), mirror.clone())).await? {
            Ok(standby) => match standby.keep_up(&mut finishing).await {
                Ok(warm) => return warm,
                Err(error) => error,
            },
            Err(error) => error,
        };
        // The usual cause is no fault: the leader has collected what we had yet to read.
        tracing::info!("the standby's cache starts afresh");
        tracing::debug!(error = &error as &dyn std::error::Error, "it could not keep up");
        unless(&mut finishing, sleep(SECOND)).await?;
    }
}

/// Drops `work` if it is time to finish.
async fn unless<T>(finishing: &mut watch::Receiver<bool>, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        _ = finishing.wait_for(|finishing| *finishing) => None,
        result = work => Some(result),
    }
}

impl Standby {
    async fn open(volume: Arc<Unlocked>, mirror: Arc<Mirror>) -> Result<Self> {
        let view = View::open(&volume, Some(mirror.epoch())).await?;
        Ok(Self { indexed: view.position(), shadow: Shadow::new(volume, view, Epoch(mirror.epoch().0 + 1)), mirror })
    }

    async fn keep_up(mut self, finishing: &mut watch::Receiver<bool>) -> Result<Option<Warm>> {
        let mirror = self.mirror.clone();
        loop {
            let (seen, is_last_round) = (mirror.changed.rings(), *finishing.borrow());
            let Some(mut excerpt) = mirror.excerpt(self.shadow.index.applied()) else {
                let Some(caught_up) = unless(finishing, self.catch_up()).await else { return Ok(None) };
                caught_up?;
                continue;
            };
            loop {
                let has_more = apply_some(&self.shadow.fs, &mut self.shadow.cx, &mut excerpt).await?;
                self.shadow.applied_through(excerpt.position());
                mirror.applied_through(excerpt.position());
                if !has_more {
                    break;
                }
            }
            if is_last_round {
                return Ok(Some(Warm { applied: self.shadow.index.applied(), fs: self.shadow.fs }));
            }
            drop(excerpt);
            unless(finishing, self.look_for_checkpoint()).await.transpose()?;
            unless(finishing, async { tokio::join!(sleep(GATHERING), mirror.changed.rung_since(seen)) }).await;
        }
    }

    /// Reads from the bucket what the mirror no longer has, or never had.
    async fn catch_up(&mut self) -> Result<()> {
        // A leader far ahead has stored checkpoints meanwhile.
        self.look_for_checkpoint().await?;
        let (tail, shadow) = (self.shadow.find_tail().await?, &mut self.shadow);
        if tail.end() == shadow.index.applied().segment() {
            return Err(StoreError::Missing(shadow.volume.place().locate(shadow.epochs().name(tail.end()))));
        }
        shadow.apply(&tail).await.map(|()| self.mirror.applied_through(tail.end().start()))
    }

    async fn look_for_checkpoint(&mut self) -> Result<()> {
        if self.shadow.next.is_none() && self.mirror.progress().indexed > self.indexed {
            let view = View::open(&self.shadow.volume, Some(self.mirror.epoch())).await?;
            self.indexed = view.position();
            self.shadow.aim_at(view);
            self.mirror.applied_through(self.shadow.index.applied());
        }
        Ok(())
    }
}

/// Returns whether there may be more.
pub(super) async fn apply_some(fs: &Filesystem, cx: &mut Context, excerpt: &mut Excerpt) -> Result<bool> {
    let records: Vec<_> = iter::from_fn(|| excerpt.next_record(fs.keys())).take(RECORDS_PER_STEP).collect();
    let has_more = records.len() == RECORDS_PER_STEP;
    fs.replay(cx, records).await?;
    tokio::task::coop::consume_budget().await;
    Ok(has_more)
}
