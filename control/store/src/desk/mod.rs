//! What an operator can ask of a volume while it is served.
//!
//! The work is done among the volume's chores, and so ends before its engine does. Whoever waits then gets
//! [`StoreError::Closed`].

mod directories;

use std::sync::Arc;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{Mutex, mpsc, oneshot};
use zf_fs::{BoxFuture, Errno, Filesystem};
use zf_log::{Claim, Need};

use self::directories::Directories;
pub use self::directories::{NewDirectory, TRASH};
use crate::collect::Collection;
use crate::error::{Result, StoreError};
use crate::index::{Snapshot, Snapshots};
use crate::upkeep::Upkeep;

const MOST_WAITING: usize = 64;

#[derive(Clone)]
pub struct Desk {
    upkeep: Arc<Upkeep>,
    directories: Arc<Directories>,
    /// Names are checked and then taken, so one snapshot is made at a time.
    turn: Arc<Mutex<()>>,
    errands: mpsc::Sender<BoxFuture<()>>,
}

impl Desk {
    /// Also returns the chore that does the work.
    pub(crate) fn new(upkeep: Arc<Upkeep>) -> (Self, BoxFuture<()>) {
        let (directories, (errands, mut queue)) =
            (Arc::new(Directories::new(upkeep.fs.clone())), mpsc::channel(MOST_WAITING));
        let desk = Self { upkeep, directories: directories.clone(), turn: Arc::default(), errands };
        let run_errands = async move {
            let mut running = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Some(errand) = queue.recv(), if running.len() < MOST_WAITING => running.push(errand),
                    Some(()) = running.next() => {}
                    else => return,
                }
            }
        };
        (desk, Box::pin(async move { tokio::join!(run_errands, directories.run_emptying()).0 }))
    }

    pub fn fs(&self) -> &Arc<Filesystem> {
        &self.upkeep.fs
    }

    pub fn collection(&self) -> Collection {
        *self.upkeep.collection.lock()
    }

    /// Returns once all that has been acknowledged is durable.
    pub async fn flush(&self) -> Result<()> {
        self.run(async |desk| desk.sync().await).await
    }

    /// Makes what is missing of `path`, durably. Returns whether its last part was.
    pub async fn create_directory(&self, path: String, new: NewDirectory) -> Result<bool> {
        self.run(async move |desk| {
            let is_new = desk.directories.create(&path, new).await?;
            desk.sync().await.map(|()| is_new)
        })
        .await
    }

    /// Moves a tree to the trash, durably. It need not exist.
    pub async fn remove_directory(&self, path: String) -> Result<()> {
        self.run(async move |desk| {
            desk.directories.remove(&path).await?;
            desk.sync().await
        })
        .await
    }

    /// No lack of copies refuses it: that is when a backup is needed most.
    pub async fn create_snapshot(&self, name: String) -> Result<Snapshot> {
        self.run(async move |desk| {
            let _turn = desk.turn.lock().await;
            desk.upkeep.create_snapshot(&name).await
        })
        .await
    }

    pub async fn delete_snapshot(&self, name: String) -> Result<()> {
        self.run(async move |desk| desk.upkeep.delete_snapshot(&name).await).await
    }

    pub async fn snapshots(&self) -> Result<Snapshots> {
        self.run(async |desk| desk.upkeep.index.snapshots().await).await
    }

    async fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Self) -> F,
    ) -> Result<T> {
        let ((reply, answer), work, upkeep) = (oneshot::channel(), work(self.clone()), self.upkeep.clone());
        let errand = async move { drop(reply.send(work.await.inspect_err(|error| upkeep.heed(error)))) };
        self.errands.send(Box::pin(errand)).await.or(Err(StoreError::Closed))?;
        answer.await.or(Err(StoreError::Closed))?
    }

    /// As a client's fsync of everything, except that a pair's journals are not enough.
    async fn sync(&self) -> Result<()> {
        let fs = self.fs();
        fs.persist(&mut *self.directories.cx.lock().await, |_| fs.require_copies())
            .await
            .map_err(StoreError::Refused)?;
        let (log, mut is_denied) = (fs.log(), false);
        let need = match log.gate().need(Claim::Synced, log.head()) {
            Need::Synced(position) => Need::Durable(position),
            need => need,
        };
        log.want(need);
        log.wake_writer_if_due();
        let has_ended = || {
            is_denied = log.gate().denies(need);
            is_denied || log.gate().admits(need)
        };
        log.progress.until(has_ended).await;
        if is_denied { Err(StoreError::Refused(Errno::IO)) } else { Ok(()) }
    }
}
