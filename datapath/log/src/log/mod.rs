//! The log as all threads see it: admits records, hands out batches, and moves the gate.
//!
//! A record goes into a file only if disk space is already set aside for it, so a full disk refuses writes and never
//! loses one. The last segment that has been set aside is kept for making room: for repacking, and its end for removals.

mod copies;
mod journals;
mod pair;

use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use bytes::Bytes;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use crate::aligned::BLOCK_LEN;
use crate::bell::Bell;
use crate::checks::Checks;
use crate::gate::{Commit, Gate, Need};
use crate::journal::{Journal, Journaled};
use crate::keys::KeyRing;
use crate::position::{Position, SEGMENT_LEN, SegmentNo};
use crate::seal::Record;
use crate::tail::{MOST_ZEROES, SegmentKind, Tail};

/// Records end below this offset, which leaves room for their trailer and for the one that ends the segment.
const RECORDS_END: u64 = SEGMENT_LEN - 3 * BLOCK_LEN as u64;
/// The end of the last available segment is kept for removals, so that a full volume can still be tidied.
const REMOVAL_RESERVE: u64 = 1 << 20;
/// The disk space that [`Log::provisioned_for_removals`] stands for: the records, their trailer and zeroes after it.
pub const REMOVAL_SPACE: u64 = REMOVAL_RESERVE + (BLOCK_LEN + MOST_ZEROES) as u64;

#[derive(Clone)]
pub struct LogOptions {
    pub commit: Commit,
    /// Writers wait while about this much is not durable.
    pub unwritten_limit: usize,
    /// How much of the log stays in memory, durable or not.
    pub window_len: usize,
}

/// Every request reads some of it, so what each append writes is on cache lines of its own.
pub struct Log {
    state: CachePadded<Mutex<State>>,
    gate: Gate,
    kind: SegmentKind,
    options: LogOptions,
    tip: CachePadded<Tip>,
    /// Lets cores ask [`Log::next_batch`] on every turn without taking the lock.
    batch_due: AtomicBool,
    disk_full: AtomicBool,
    writer: OnceLock<Waker>,
    journal: OnceLock<Arc<Journal>>,
    /// `None` while fsyncs wait for storage. It is locked before `state`.
    standby_journal: Mutex<Option<Journaled>>,
    asked_of_journals: AtomicU64,
    /// Rings when a request that had to wait may be able to go on.
    pub progress: Bell,
    /// Rings when a segment's file has been begun or finished.
    pub segment_turned: Bell,
}

/// What can be learnt of the tail without its lock.
struct Tip {
    /// The end of the newest record.
    newest: AtomicU64,
    end: AtomicU64,
    /// The bytes of all records so far. Positions do not tell, since they skip the unused end of each segment.
    appended: AtomicU64,
}

struct State {
    tail: Tail,
    records: u64,
    syncs: u64,
    /// A value of `appended`.
    favours_syncs_until: u64,
    /// The disk has no room for the batch being written, although room was set aside.
    write_refused: bool,
    /// The segments below this one can be written at full size.
    provisioned: SegmentNo,
    /// Removals may go up to here even before the first segment exists at full size.
    removals_end: Position,
}

impl State {
    /// How far a record may reach.
    fn end_for(&self, effect: Effect) -> Position {
        let Some(last) = self.provisioned.0.checked_sub(1).map(SegmentNo) else {
            return if effect == Effect::Shrinks { self.removals_end } else { Position(0) };
        };
        match effect {
            Effect::Grows => last.start(),
            Effect::Rescues => last.start() + (RECORDS_END - REMOVAL_RESERVE) as usize,
            Effect::Shrinks => self.removals_end.max(self.provisioned.start()),
        }
    }
}

/// One durable write: `blocks` go to the segment and offset of `start`.
pub struct Batch {
    pub start: Position,
    pub blocks: Vec<Bytes>,
}

/// How busy the log is, for background work that should keep out of the way. The counts only grow.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub records: u64,
    /// How often somebody has waited for durability.
    pub syncs: u64,
    /// The bytes that are not durable at this moment.
    pub unwritten: u64,
}

/// What a record does to the volume's contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Grows,
    /// Repacks data on a full disk, so that more than it takes can be freed.
    Rescues,
    Shrinks,
}

/// Where a record went.
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub payload: Position,
    pub end: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Try again when `progress` rings.
    Busy,
    DiskFull,
}

impl Log {
    /// A log that continues at `first`. Files accept nothing until [`Log::provisioned`] says that they exist.
    pub fn new(kind: SegmentKind, first: SegmentNo, keys: &KeyRing, options: LogOptions) -> Self {
        let start = first.start();
        let state = State {
            tail: Tail::new(kind, first, keys.lane(), options.unwritten_limit as u64),
            records: 0,
            syncs: 0,
            favours_syncs_until: 0,
            write_refused: false,
            provisioned: if kind == SegmentKind::File { first } else { SegmentNo::LAST },
            removals_end: start,
        };
        Self {
            tip: Tip { newest: start.0.into(), end: state.tail.window.head().0.into(), appended: 0.into() }.into(),
            state: Mutex::new(state).into(),
            gate: Gate::new(start, options.commit),
            kind,
            options,
            batch_due: AtomicBool::new(false),
            disk_full: AtomicBool::new(false),
            writer: OnceLock::new(),
            journal: OnceLock::new(),
            standby_journal: Mutex::new(None),
            asked_of_journals: AtomicU64::new(0),
            progress: Bell::default(),
            segment_turned: Bell::default(),
        }
    }

    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    pub fn kind(&self) -> SegmentKind {
        self.kind
    }

    /// The end of the newest record.
    pub fn head(&self) -> Position {
        Position(self.tip.newest.load(Ordering::Acquire))
    }

    /// The bytes of all the records that this process has appended.
    pub fn appended(&self) -> u64 {
        self.tip.appended.load(Ordering::Relaxed)
    }

    pub fn traffic(&self) -> Traffic {
        let state = self.state.lock();
        Traffic { records: state.records, syncs: state.syncs, unwritten: state.tail.unwritten_len() }
    }

    pub fn append(&self, record: &Record<'_>, effect: Effect) -> Result<Placed, Refusal> {
        let len = (record.head.len() + record.payload.stored_len()) as u64;
        let most_len = len + BLOCK_LEN as u64;
        assert!(most_len < SEGMENT_LEN / 2, "a record fits a fresh segment");

        let mut state = self.state.lock();
        if state.tail.unwritten_len() > self.unwritten_limit_for(record, &state) {
            state.tail.hurry();
            if self.note_due(&state) {
                self.wake_writer();
            }
            return Err(if state.write_refused { Refusal::DiskFull } else { Refusal::Busy });
        }
        let head = state.tail.window.head();
        let fits = head.offset() + most_len <= RECORDS_END;
        let start = if fits { head } else { head.segment().next().start() };
        if start.0 + most_len > state.end_for(effect).0 {
            return Err(self.refusal());
        }
        if !fits {
            state.tail.end_segment();
            self.segment_turned.ring();
        }

        let placed = state.tail.put(record);
        state.records += 1;
        self.tip.newest.store(placed.end.0, Ordering::Release);
        self.tip.appended.store(self.appended() + len, Ordering::Relaxed);
        self.note_due(&state);
        Ok(placed)
    }

    /// Small records get a little more, so that they do not queue behind a bulk writer who has used it all up.
    fn unwritten_limit_for(&self, record: &Record<'_>, state: &State) -> u64 {
        let limit = self.options.unwritten_limit as u64;
        match self.kind {
            _ if record.payload.runs.is_empty() => limit + limit / 8,
            _ if self.appended() >= state.favours_syncs_until => limit,
            // A disk is kept busy by one write, and a bucket only by several.
            SegmentKind::File => limit / 32,
            SegmentKind::Object => limit / 8,
        }
    }

    /// An fsync waits for all that is before it in the log. So this has bulk writers leave less unwritten, for a while.
    pub fn favour_syncs(&self) {
        // With journals it does not wait for storage.
        if !self.relies_on_journals() {
            self.state.lock().favours_syncs_until = self.appended() + 2 * self.options.unwritten_limit as u64;
        }
    }

    /// What records with [`Effect::Rescues`] can add, whatever those that grow do meanwhile.
    pub fn rescue_room(&self) -> u64 {
        let state = self.state.lock();
        state.end_for(Effect::Rescues).since(state.tail.window.head().max(state.end_for(Effect::Grows)))
    }

    pub fn has_whole_reserve(&self) -> bool {
        self.rescue_room() >= RECORDS_END - REMOVAL_RESERVE - BLOCK_LEN as u64
    }

    /// What to tell a writer that waits for work which needs disk space.
    pub fn refusal(&self) -> Refusal {
        if self.disk_full.load(Ordering::Relaxed) { Refusal::DiskFull } else { Refusal::Busy }
    }

    /// Stored bytes that are recent enough to be in memory. All others are in storage.
    pub fn read_recent(&self, start: Position, len: usize) -> Option<Bytes> {
        self.state.lock().tail.window.read(start, len)
    }

    /// Has storage, the journals and the checker do their parts in meeting `need`, if they have any.
    pub fn want(&self, need: Need) {
        match need {
            Need::Committed(_) if self.gate.commit() == Commit::Logged => {}
            Need::Committed(position) | Need::Synced(position) => self.want_synced(position),
            Need::Durable(position) => self.want_durable(position),
            Need::Confirmed { .. } if self.gate.commit() == Commit::Logged => {
                self.gate.checks().filter(|_| !self.gate.relies_on_standby()).into_iter().for_each(Checks::ask);
            }
            Need::Confirmed { position, .. } => {
                self.want_durable(position);
                // Otherwise its batch will ask.
                if position <= self.gate.durable() {
                    self.gate.checks().into_iter().for_each(Checks::ask);
                }
            }
        }
    }

    /// Asks for the records up to `position` to be made durable. The caller must go on to call `next_batch`.
    pub fn want_durable(&self, position: Position) {
        let mut state = self.state.lock();
        state.tail.wanted = state.tail.wanted.max(position);
        state.syncs += 1;
        self.note_due(&state);
    }

    /// Ends the open batch and has it written. Returns the position that follows it, where a replay can start.
    pub fn cut(&self) -> Position {
        let mut state = self.state.lock();
        state.tail.end_batch();
        self.note_due(&state);
        self.wake_writer();
        state.tail.batch_start
    }

    /// Names the core that is woken to write batches which no core has asked for.
    pub fn set_writer(&self, waker: Waker) {
        assert!(self.writer.set(waker).is_ok(), "a log has one default writer");
    }

    /// For a thread that has appended, but takes no batches itself.
    pub fn wake_writer_if_due(&self) {
        if self.batch_due.load(Ordering::Acquire) {
            self.wake_writer();
        }
    }

    /// The next batch, if one is due. The caller must write it and call `batch_stored`.
    #[inline]
    pub fn next_batch(&self) -> Option<Batch> {
        if self.batch_due.load(Ordering::Acquire) { self.take_batch() } else { None }
    }

    fn take_batch(&self) -> Option<Batch> {
        let mut state = self.state.lock();
        let batch = state.tail.is_due().then(|| state.tail.take());
        self.note_due(&state);
        batch
    }

    /// Reports that the batch has to wait for room. Writers that would wait for it are refused instead.
    pub fn batch_refused(&self) {
        self.state.lock().write_refused = true;
        self.progress.ring();
    }

    /// Reports that the batch at `start` is in storage. It is durable once all before it are there too.
    pub fn batch_stored(&self, start: Position) {
        let mut state = self.state.lock();
        state.write_refused = false;
        let durable = state.tail.stored(start);
        if !state.tail.finished.is_empty() {
            self.segment_turned.ring();
        }
        self.gate.advance_durable(durable);
        self.note_due(&state);
        let expired = state.tail.window.trim(durable, self.options.window_len);
        drop(state);
        self.gate.checks().into_iter().for_each(Checks::ask);
        self.progress.ring();
        drop(expired);
    }

    /// Reports that the files of the segments below `end` exist at full size.
    pub fn provisioned(&self, end: SegmentNo) {
        self.state.lock().provisioned = end;
        self.progress.ring();
    }

    /// Reports that the first segment has [`REMOVAL_SPACE`], so that a volume which starts on a full disk can be tidied.
    pub fn provisioned_for_removals(&self) {
        let mut state = self.state.lock();
        state.removals_end = state.removals_end.segment().start() + REMOVAL_RESERVE as usize;
    }

    /// Reports whether the disk is too full to provision more. Returns whether that is news.
    pub fn set_disk_full(&self, full: bool) -> bool {
        let changed = self.disk_full.swap(full, Ordering::Relaxed) != full;
        if changed {
            self.progress.ring();
        }
        changed
    }

    /// The ends of the files that have been finished since the last call.
    pub fn take_finished(&self) -> Vec<Position> {
        mem::take(&mut self.state.lock().tail.finished)
    }

    /// Publishes what cores look at on every turn. Returns whether a batch is due.
    fn note_due(&self, state: &State) -> bool {
        self.tip.end.store(state.tail.window.head().0, Ordering::Release);
        let is_due = state.tail.is_due();
        // Every core polls this flag, so it is written only when it changes.
        if self.batch_due.load(Ordering::Relaxed) != is_due {
            self.batch_due.store(is_due, Ordering::Release);
        }
        is_due
    }

    /// For a thread that has given the cores something to do.
    pub fn wake_writer(&self) {
        self.writer.get().into_iter().for_each(Waker::wake_by_ref);
    }
}
