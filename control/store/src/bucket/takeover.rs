//! Becoming a bucket's writer: fence the index, seal the log, and bring the filesystem up to where the log ends.
//!
//! A standby has most of that in its cache already, and has records that the bucket lacks. Those become the first
//! segments of the new epoch, and are durable before anything else is done.

use std::sync::Arc;

use zf_ha::Lineage;
use zf_log::{Mirror, Position};

use super::follower::{self, Follower, Warm};
use super::{Search, Tail, Unlocked};
use crate::error::{Result, StoreError};
use crate::index::Index;
use crate::opening::{Indexed, Makings};
use crate::segments;
use crate::snapshots::finish_restore;
use crate::volume::{Recovered, Start, Token, Volume};

/// A volume whose last writer can store no further checkpoint, and so cannot collect what we are about to replay.
pub struct Fenced {
    volume: Arc<Unlocked>,
    index: Arc<Index>,
    indexed: Indexed,
}

/// What a node brings to a takeover.
pub struct Inheritance {
    pub lineage: Lineage,
    /// Of the last leader that it has followed, or from its journal. It must no longer be fed.
    pub mirror: Option<Arc<Mirror>>,
    pub follower: Option<Follower>,
}

impl Unlocked {
    pub async fn fence(self: Arc<Self>) -> Result<Fenced> {
        let index = Index::open(&self.place(), self.master.clone(), self.index_caches.clone(), &self.outside).await?;
        match finish_restore(&index).await {
            Ok(indexed) => Ok(Fenced { volume: self, index: Arc::new(index), indexed }),
            Err(error) => Err(self.explain(error, &index).await),
        }
    }

    async fn explain(&self, error: StoreError, index: &Index) -> StoreError {
        match error {
            // Asking a store that has just failed would only delay the report.
            StoreError::Bucket(_) | StoreError::Index(_) if self.bucket.is_failing() => error,
            // What looks like damage may be the work of a later writer, which has collected what it had replayed.
            _ if index.is_fenced().await => StoreError::Deposed,
            _ => error,
        }
    }
}

impl Fenced {
    /// The caller must have seen, since fencing, that no other node has become active.
    pub async fn take_over(self, Inheritance { lineage, mirror, follower }: Inheritance) -> Result<Volume> {
        let least_token = self.indexed.head.as_ref().map_or(0, |head| head.least_token);
        let (token, tail) = match lineage {
            // The volume has been restored since.
            Lineage::Inherited { token, .. } | Lineage::Journaled { token, .. } | Lineage::Stored { token }
                if token < least_token =>
            {
                (Token::New, None)
            }
            Lineage::Inherited { epoch, token } => {
                let mirror = mirror.filter(|mirror| mirror.epoch() == epoch);
                (Token::Kept(token), Some(mirror.expect("the marker names a standby only once it has the log")))
            }
            Lineage::Journaled { .. } => (Token::New, Some(mirror.expect("the journal has been read"))),
            Lineage::Stored { token } => (Token::Kept(token), None),
            Lineage::Doubtful => (Token::AsIndexed, None),
            Lineage::Broken => (Token::New, None),
        };
        // Otherwise its cache may show records that are lost.
        let follower = follower.filter(|follower| {
            matches!(token, Token::Kept(_)) && (tail.is_some() || follower.epoch() == self.indexed.last_epoch())
        });
        let warm = if let Some(follower) = follower { follower.finish().await } else { None };
        self.begin(token, Start::Takeover, tail, warm).await
    }

    pub(super) async fn begin(
        self,
        token: Token,
        how: Start,
        tail: Option<Arc<Mirror>>,
        warm: Option<Warm>,
    ) -> Result<Volume> {
        let (volume, index) = (self.volume.clone(), self.index.clone());
        match async { Volume::begin(self.recover(tail, warm).await?, token, how, &volume.options).await }.await {
            Err(error) => Err(volume.explain(error, &index).await),
            begun => begun,
        }
    }

    /// The index reaches up to `unindexed`, and a warm cache from there to `applied`. Storage reaches `end`, which may lie
    /// before or after `applied`, and the mirror goes on from there. So storage is replayed from `applied` to `end`, and
    /// the mirror from the later of the two; all of the mirror beyond `end` goes into the new log.
    async fn recover(self, inherited: Option<Arc<Mirror>>, warm: Option<Warm>) -> Result<Recovered> {
        let Self { volume, index, mut indexed } = self;
        let Unlocked { bucket, master, options, outside, .. } = &*volume;
        let (place, epoch) = (volume.place(), index.writer_epoch(&indexed)?);

        let unindexed = indexed.unindexed().map(|unindexed| unindexed.from);
        let warm = warm.filter(|warm| unindexed.is_some_and(|from| warm.applied >= from));
        let applied = warm.as_ref().map_or(unindexed.unwrap_or_default(), |warm| warm.applied);
        let mut stored = Tail::default();
        if let Some(unindexed) = unindexed {
            let from =
                inherited.as_ref().map_or(unindexed, |mirror| mirror.progress().durable.clamp(unindexed, applied));
            stored = Tail::seal(&Search { bucket, epochs: &indexed.epochs, master, index: &index.rows }, from).await?;
        } else if let Some(segment) = segments::list(bucket, None, 1).await?.first() {
            return Err(index.rows.older_than(place.locate(segment.name)));
        }
        let end = stored.end().start();

        let (log, fs) = (options.log.clone(), options.fs.clone());
        let makings = Makings { place: &place, master: master.clone(), index: index.clone(), log, fs, outside };
        let lacking = || StoreError::BrokenTail;
        let excerpt =
            |from: Position| inherited.as_ref().map(|mirror| mirror.excerpt(from).ok_or_else(lacking)).transpose();
        let (to_store, to_apply) = (excerpt(end)?, excerpt(end.max(applied))?);
        if to_store.is_none() && applied > end {
            return Err(lacking());
        }

        let fs = indexed.begin(epoch, end.segment(), makings);
        if let (Some(warm), Some(head)) = (warm, &indexed.head) {
            fs.adopt(&warm.fs, &head.state);
        }
        let mut cx = fs.context();
        let last = stored.replay(bucket, &fs, &mut cx, applied, options.log.window_len).await?;
        // A claimant with a shorter journal has stored all of it, and so every fsync, and has ended a segment early.
        let is_cut_off = match last.zip(inherited) {
            Some((last, mirror)) if indexed.epochs.name(last.segment()).epoch > mirror.epoch() => {
                mirror.goes_on_in_segment(last, fs.keys()).ok_or_else(lacking)?
            }
            _ => false,
        };
        if let (Some(to_store), Some(mut to_apply), false) = (to_store, to_apply, is_cut_off) {
            while follower::apply_some(&fs, &mut cx, &mut to_apply).await? {}
            fs.log().inherit(to_store, fs.keys());
        }

        let medium = volume.transfers(indexed.epochs.clone(), &fs, Some(index.clone()))?;
        Ok(Recovered { fs, cx, index, indexed, segments: medium.segments(), medium })
    }
}
