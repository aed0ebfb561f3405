//! A filesystem that follows another process's log, as a standby's cache and a replica do.

use std::sync::Arc;

use zf_fs::{Context, Filesystem};
use zf_log::{Epoch, Position};

use super::view::{FollowedIndex, View};
use super::{Search, Tail, Unlocked};
use crate::epochs::Epochs;
use crate::error::Result;
use crate::opening::Makings;

pub(super) struct Shadow {
    pub volume: Arc<Unlocked>,
    pub fs: Arc<Filesystem>,
    pub cx: Context,
    pub index: FollowedIndex,
    /// A checkpoint that lies ahead of what has been applied, and would show pages too early.
    pub next: Option<View>,
}

impl Shadow {
    /// Nothing is ever written in `epoch`. It keeps the writer's key out of the hands of our sealer.
    pub fn new(volume: Arc<Unlocked>, view: View, epoch: Epoch) -> Self {
        let (mut indexed, position) = (view.indexed(), view.position());
        let index = FollowedIndex::new(volume.clone(), view, epoch == Epoch::READER);
        let makings = Makings {
            place: &volume.place(),
            master: volume.master.clone(),
            index: Arc::new(index.clone()),
            log: volume.options.log.clone(),
            fs: volume.options.fs.clone(),
            outside: &volume.outside,
        };
        let fs = indexed.begin(epoch, position.segment(), makings);
        Self { cx: fs.context(), volume, fs, index, next: None }
    }

    /// The newest that are known.
    pub fn epochs(&self) -> Epochs {
        self.next.as_ref().map_or_else(|| self.index.view().epochs().clone(), |next| next.epochs().clone())
    }

    /// What the bucket has beyond what is applied. All that we apply stays in memory until we follow a checkpoint, so
    /// this ends at the next one.
    pub async fn find_tail(&self) -> Result<Tail> {
        let (view, Unlocked { bucket, master, .. }) = (self.index.view(), &*self.volume);
        let search = Search { bucket, epochs: &self.epochs(), master, index: view.rows() };
        let mut tail = Tail::find(&search, self.index.applied()).await?;
        self.next.iter().for_each(|next| tail.end_at(next.position().segment()));
        Ok(tail)
    }

    pub async fn apply(&mut self, tail: &Tail) -> Result<()> {
        let Unlocked { bucket, options, .. } = &*self.volume;
        tail.replay(bucket, &self.fs, &mut self.cx, self.index.applied(), options.log.window_len).await?;
        self.applied_through(tail.end().start());
        Ok(())
    }

    /// Follows the checkpoint as soon as all before it has been applied.
    pub fn aim_at(&mut self, view: View) {
        self.next = Some(view);
        self.applied_through(self.index.applied());
    }

    pub fn applied_through(&mut self, position: Position) {
        self.index.set_applied(position);
        if let Some(view) = self.next.take_if(|view| view.position() <= position) {
            let state = view.state().clone();
            self.index.switch_to(view);
            self.fs.follow_checkpoint(&state);
        }
    }
}
