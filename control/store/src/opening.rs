//! The steps of a start that a directory and a bucket share.
//!
//! Every start seals the last epoch and then records its own in the index, before it writes a segment. So only the last
//! epoch that the index knows can have a writer that still lives.

use std::sync::Arc;

use zf_fs::{Body, Context, Filesystem, FsOptions, IndexedState};
use zf_log::{Commit, Epoch, Log, LogOptions, MasterKey, Position, SegmentNo, SegmentScan};

use crate::epochs::{EpochStart, Epochs};
use crate::error::{Result, StoreError};
use crate::index::{Head, Rows, Tables};
use crate::outside::Outside;
use crate::place::Place;

/// What the index says of a volume.
pub(crate) struct Indexed {
    pub head: Option<Head>,
    pub epochs: Epochs,
}

/// Where a replay begins.
#[derive(Clone, Copy)]
pub(crate) struct Unindexed {
    pub epoch: EpochStart,
    pub from: Position,
}

/// All that a [`Filesystem`] is made from, besides the index's state.
pub(crate) struct Makings<'a> {
    pub place: &'a Place,
    pub master: MasterKey,
    pub index: Arc<dyn zf_fs::Index>,
    pub log: LogOptions,
    pub fs: FsOptions,
    pub outside: &'a Outside,
}

impl Indexed {
    pub async fn read(rows: &Rows<impl Tables>) -> Result<Self> {
        match Self::read_unchecked(rows).await? {
            Self { head: Some(Head { restoring: Some(0), .. }), .. } => {
                Err(StoreError::UnfinishedBackup(rows.location.clone()))
            }
            Self { head: Some(Head { restoring: Some(_), .. }), .. } => {
                Err(StoreError::Restoring(rows.location.clone()))
            }
            indexed => Ok(indexed),
        }
    }

    /// Also in the middle of a restore.
    pub async fn read_unchecked(rows: &Rows<impl Tables>) -> Result<Self> {
        let (head, epochs) = tokio::try_join!(rows.head(), rows.epochs())?;
        if head.is_some() == epochs.is_empty() {
            return Err(rows.damaged("its rows disagree"));
        }
        Ok(Self { head, epochs: Epochs(epochs) })
    }

    /// `None` for a new volume.
    pub fn unindexed(&self) -> Option<Unindexed> {
        Some(Unindexed { epoch: *self.epochs.0.last()?, from: self.head.as_ref()?.state.position })
    }

    pub fn last_epoch(&self) -> Epoch {
        self.epochs.0.last().map_or(Epoch(0), |last| last.epoch)
    }

    pub fn leap(&self) -> u32 {
        self.epochs.0.last().map_or(0, |last| last.leap)
    }

    /// Adds an epoch, and returns the filesystem as the index has it, with a log that continues in that epoch.
    pub fn begin(&mut self, epoch: Epoch, first_segment: SegmentNo, makings: Makings<'_>) -> Arc<Filesystem> {
        let Makings { place, master, index, mut log, fs, outside } = makings;
        if epoch == Epoch::READER {
            // All that it sees is durable already.
            log.commit = Commit::Logged;
        }
        self.epochs.0.push(EpochStart { epoch, first_segment, salt: outside.entropy.salt(), leap: self.leap() });
        let keys = Arc::new(self.epochs.keys(master));
        let log = Arc::new(Log::new(place.segment_kind(), first_segment, &keys, log));
        let state = self.head.as_ref().map_or_else(IndexedState::default, |head| head.state.clone());
        Arc::new(Filesystem::new(&state, log, keys, index, outside.clock.clone(), fs))
    }
}

/// Applies the intact batches that `scan` comes to, except for their records before `applied`.
pub(crate) async fn replay(
    fs: &Filesystem,
    cx: &mut Context,
    scan: &mut SegmentScan<'_>,
    applied: Position,
) -> Result<Option<Position>> {
    let mut last = None;
    while let Some(mut batch) = scan.next_batch::<Body>() {
        last = batch.last().map(|record| record.placed.end).or(last);
        batch.retain(|record| record.placed.end > applied);
        fs.replay(cx, batch).await?;
    }
    Ok(last)
}
