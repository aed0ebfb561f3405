//! The state that all cores share, and the two ways to run an operation on it.

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use zf_log::{Compression, Epoch, KeyRing, Leave, Log, Payload, Position, ScannedRecord, Sealer};

use crate::attrs::{Attrs, InodeId, Kind};
use crate::backlog::Backlog;
use crate::change::{Body, Edit};
use crate::checkpoint::IndexedState;
use crate::chores::ChoreQueue;
use crate::error::{Errno, Error, Result, require};
use crate::ledger::{Ledger, Operation, Outcome, Receipt, Search};
use crate::outside::{Clock, Index};
use crate::pages::{Cache, Fill, INODES_PER_PAGE};
use crate::space::Space;
use crate::tally::{Count, Tally};
use crate::txn::Txn;

#[derive(Clone)]
pub struct FsOptions {
    /// The most bytes of file data, not counting holes.
    pub quota: Option<u64>,
    pub compression: Compression,
    /// Memory for metadata pages.
    pub page_memory: usize,
    /// Memory for changes and receipts on their way to the index.
    pub backlog_memory: usize,
    /// Memory for the filters of receipts that have gone there.
    pub filter_memory: usize,
}

pub struct Filesystem {
    pub(crate) cache: Arc<Cache>,
    pub(crate) ledger: Ledger,
    pub(crate) backlog: Backlog,
    pub(crate) chores: ChoreQueue,
    pub(crate) log: Arc<Log>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) epoch: Epoch,
    keys: Arc<KeyRing>,
    pub(crate) options: FsOptions,
    next_ino: AtomicU64,
    pub(crate) space: CachePadded<Space>,
    /// One for each context.
    tallies: Mutex<Vec<Arc<Tally>>>,
}

/// What one thread brings to its operations.
pub struct Context {
    pub sealer: Sealer,
    /// Those of the request being run. The caller swaps them in and out.
    pub pins: Pins,
    pub tally: Arc<Tally>,
    pub(crate) depends_on: Position,
    pub(crate) body: Body,
    /// Ids come a page at a time, so that cores which create files share no page.
    free_inos: Range<u64>,
}

impl Context {
    /// The newest record that the operations since the last call made or consulted.
    pub fn take_dependency(&mut self) -> Position {
        mem::take(&mut self.depends_on)
    }
}

/// The reads of the index that one request has waited for. Holding them keeps their results in memory.
#[derive(Default)]
pub struct Pins {
    pub(crate) fills: Vec<Arc<Fill>>,
    pub(crate) search: Option<Arc<Search>>,
}

impl Pins {
    /// Whether another attempt is worth making.
    pub fn are_ready(&self) -> bool {
        self.fills.iter().rev().all(|fill| fill.succeeded.get().is_some())
            && self.search.as_ref().is_none_or(|search| search.is_done())
    }

    #[inline]
    pub fn clear(&mut self) {
        self.fills.clear();
        self.search = None;
    }

    pub(crate) fn any_failed(&self) -> bool {
        self.fills.iter().any(|fill| fill.succeeded.get() == Some(&false))
    }
}

impl Filesystem {
    /// The filesystem as of the index. Replay the log from `state.position` before anything else.
    pub fn new(
        state: &IndexedState,
        log: Arc<Log>,
        keys: Arc<KeyRing>,
        index: Arc<dyn Index>,
        clock: Arc<dyn Clock>,
        options: FsOptions,
    ) -> Self {
        Self {
            cache: Arc::new(Cache::new(options.page_memory, state.generation, index.clone(), log.clone())),
            ledger: Ledger::new(&state.receipts, options.filter_memory, index, log.clone()),
            backlog: Backlog::new(options.backlog_memory, log.clone()),
            chores: ChoreQueue::default(),
            epoch: keys.epoch(),
            next_ino: AtomicU64::new(InodeId::range_of(keys.epoch()).start),
            space: Space::new(state.usage).into(),
            tallies: Mutex::default(),
            log,
            clock,
            keys,
            options,
        }
    }

    pub fn context(&self) -> Context {
        let tally = Arc::<Tally>::default();
        self.tallies.lock().push(tally.clone());
        Context {
            tally,
            sealer: Sealer::new(&self.keys, self.options.compression),
            pins: Pins::default(),
            depends_on: Position::default(),
            body: Body::default(),
            free_inos: 0..0,
        }
    }

    /// Over all threads, since the start.
    pub fn total(&self, count: Count) -> u64 {
        self.tallies.lock().iter().map(|tally| tally.get(count)).sum()
    }

    /// Then it changes only by replay, and keeps no ledger.
    #[inline]
    pub fn is_read_only(&self) -> bool {
        self.epoch == Epoch::READER
    }

    pub fn log(&self) -> &Arc<Log> {
        &self.log
    }

    pub fn keys(&self) -> &Arc<KeyRing> {
        &self.keys
    }

    pub fn clock(&self) -> &Arc<dyn Clock> {
        &self.clock
    }

    /// Runs an operation that changes nothing stored.
    #[inline]
    pub fn view<T>(&self, cx: &mut Context, operation: impl FnMut(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        // A replica that is out of touch may know of data that has been collected.
        if self.is_read_only() && !self.log.gate().has_authority(|| self.clock.boot_time()) {
            return Err(Error::Stall);
        }
        let result = Txn::run(self, cx, operation);
        debug_assert!(result.is_err() || cx.body.changes.is_empty(), "a view commits nothing");
        result
    }

    /// The check before a client's mutation or fsync, on a volume that must have enough copies.
    #[inline]
    pub fn require_copies(&self) -> Result<()> {
        match self.log.gate().leave_to_write(|| self.clock.boot_time()) {
            Leave::Granted => Ok(()),
            Leave::Refused => Err(Errno::ROFS.into()),
            Leave::Pending => Err(Error::Stall),
        }
    }

    /// Runs a mutation, whose file data is `payload`, unless the ledger has the outcome of `operation` already.
    ///
    /// The ledger's lock is held from the lookup to the receipt. Of an original and its retry, whichever gets through
    /// first takes effect and the other finds its receipt, so neither needs to know that the other is waiting.
    pub fn mutate(
        &self,
        cx: &mut Context,
        operation: Option<Operation>,
        payload: &Payload,
        mut mutation: impl FnMut(&mut Txn<'_>) -> Result<Outcome>,
    ) -> Result<Outcome> {
        require(!self.is_read_only(), Errno::ROFS)?;
        let mut ledger = operation.map(|operation| self.ledger.lock(operation));
        if let Some(ledger) = &mut ledger
            && let Some(recorded) = ledger.find(&mut cx.pins)?
        {
            cx.depends_on = self.log.head();
            return recorded.into_result();
        }
        if self.backlog.is_full() {
            return Err(self.log.refusal().into());
        }
        let result = Txn::run(self, cx, |txn| {
            let outcome = mutation(txn)?;
            txn.cx.body.receipt = operation.map(|operation| Receipt::new(operation, outcome));
            txn.commit(payload)?;
            txn.counts_as.inspect(|count| txn.cx.tally.add(*count, 1));
            Ok(outcome)
        });
        if result == Err(Errno::NOSPC.into()) {
            cx.depends_on = self.log.head();
        }
        if let Some(ledger) = &mut ledger {
            match result {
                Ok(outcome) => self.backlog.add(ledger.record(outcome)),
                // A retry deserves another attempt.
                Err(Error::Stall | Error::Errno(Errno::IO)) => {}
                // A refusal changed nothing, so it needs no record: if a crash loses it, the retry is the only attempt.
                Err(Error::Errno(errno)) => self.backlog.add(ledger.record(errno.into())),
            }
        }
        result
    }

    /// Gives an empty filesystem its root, in memory only: the first checkpoint stores it.
    pub async fn format(&self, cx: &mut Context) -> std::result::Result<(), Errno> {
        let now = self.clock.wall();
        // Anyone may write to the root, since the server's own user means nothing to its clients.
        let root = Attrs::new(Kind::Directory, 0o777, 0, 0, now);
        let chores = Attrs { doomed: true, ..Attrs::new(Kind::File, 0, 0, 0, now) };
        let create = |(ino, attrs)| crate::change::Change { ino, edit: Edit::Create { attrs, target: Bytes::new() } };
        let body =
            Body { changes: [(InodeId::ROOT, root), (InodeId::CHORES, chores)].map(create).into(), receipt: None };
        let placed = zf_log::Placed { payload: Position::default(), end: Position::default() };
        self.replay(cx, vec![ScannedRecord { body, frames: Vec::new(), placed }]).await
    }

    /// Repeats an attempt until it no longer stalls. This is how the control plane runs operations.
    pub async fn persist<T>(
        &self,
        cx: &mut Context,
        mut attempt: impl FnMut(&mut Context) -> Result<T>,
    ) -> std::result::Result<T, Errno> {
        let result = loop {
            let seen = self.log.progress.rings();
            match attempt(cx) {
                Ok(value) => break Ok(value),
                Err(Error::Errno(errno)) => break Err(errno),
                Err(Error::Stall) => {
                    self.log.progress.rung_since(seen).await;
                    self.log.progress.until(|| cx.pins.are_ready()).await;
                }
            }
        };
        cx.pins.clear();
        result
    }
}

impl Txn<'_> {
    /// Takes an id for a new inode. An attempt that fails later wastes it, which is harmless.
    pub(crate) fn unused_ino(&mut self) -> Result<InodeId> {
        if self.cx.free_inos.is_empty() {
            let first = self.fs.next_ino.fetch_add(INODES_PER_PAGE, Relaxed);
            require(InodeId::range_of(self.fs.epoch).contains(&first), Errno::NOSPC)?;
            self.cx.free_inos = first..first + INODES_PER_PAGE;
        }
        let ino = InodeId(self.cx.free_inos.start);
        let shard = self.shard(ino)?;
        if ino.0.is_multiple_of(INODES_PER_PAGE) {
            shard.assume_no_inodes(ino);
        }
        shard.inode(ino)?;
        self.cx.free_inos.start += 1;
        Ok(ino)
    }
}
