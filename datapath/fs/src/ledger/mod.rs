//! The ledger: the outcomes of recent mutations, so that a retry takes effect exactly once.
//!
//! Receipts are appended to a chunk in memory, which each checkpoint moves to the index, leaving a filter behind. Only
//! retries, which are rare, ever look there. A retry without a receipt never took effect, so it is executed, and its
//! id is remembered so that the original, should it still turn up, looks everywhere too.

mod inherit;

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use fastbloom::BloomFilter;
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use zf_log::{Log, SegmentNo, encode_into};

use crate::attrs::Stat;
use crate::checkpoint::Generation;
use crate::error::{Errno, Error, Result, require};
use crate::filesystem::Pins;
use crate::outside::{Cause, Index, IndexKey};

/// Clients start no resend later than 120 s after the first send.
const RETENTION_SECS: u64 = 150;
const SHARDS: usize = 32;
/// With more retried ids than this in a shard, every original looks everywhere: slow, but bounded in memory.
const MOST_RETRIED: usize = 4096;
const FILTER_BITS_PER_RECEIPT: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OpId(pub [u8; 16]);

/// A client's name for one mutation.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub id: OpId,
    /// Tells apart different kinds of request that misuse one id.
    pub kind: u8,
    pub is_retry: bool,
}

/// All that a mutation's reply is made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Written(u32),
    Inode(Stat),
    /// Appears only in receipts.
    Refused(i32),
}

impl Outcome {
    pub(crate) fn into_result(self) -> Result<Self> {
        if let Self::Refused(errno) = self { Err(Errno::from_raw_os_error(errno).into()) } else { Ok(self) }
    }
}

impl From<Errno> for Outcome {
    fn from(errno: Errno) -> Self {
        Self::Refused(errno.raw_os_error())
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Receipt {
    id: OpId,
    kind: u8,
    outcome: Outcome,
}

impl Receipt {
    pub fn new(operation: Operation, outcome: Outcome) -> Self {
        Self { id: operation.id, kind: operation.kind, outcome }
    }
}

pub(crate) struct Ledger {
    shards: Box<[Mutex<Shard>]>,
    /// Seconds of service. It stands still while the process is frozen or leaves requests unread.
    age_secs: AtomicU64,
    held: AtomicBool,
    filter_memory_per_shard: usize,
    index: Arc<dyn Index>,
    log: Arc<Log>,
}

#[derive(Default)]
pub(crate) struct Shard {
    open: Chunk,
    /// On its way to the index.
    closing: Arc<Chunk>,
    /// Oldest first.
    spilled: VecDeque<Spilled>,
    /// Ids that have come as retries, with their expiry.
    retried: HashMap<OpId, u64>,
    all_retried_until: u64,
}

#[derive(Default)]
pub(crate) struct Chunk {
    receipts: Vec<u8>,
    offsets: HashMap<OpId, u32>,
    /// Where the receipts begin that were replayed from each segment.
    segments: Vec<(SegmentNo, u32)>,
}

struct Spilled {
    generation: Generation,
    expiry: u64,
    /// `None` if inherited from an earlier run, or dropped to save memory.
    filter: Option<BloomFilter>,
}

/// A look through spilled chunks for one id.
pub(crate) struct Search {
    /// Chunks up to this one are covered.
    through: Generation,
    found: OnceLock<Result<Option<Receipt>>>,
}

impl Search {
    pub fn is_done(&self) -> bool {
        self.found.get().is_some()
    }
}

impl Chunk {
    /// Returns the memory taken.
    fn push(&mut self, receipt: &Receipt) -> usize {
        let start = self.receipts.len();
        self.offsets.insert(receipt.id, start.try_into().expect("the backlog bounds a chunk"));
        encode_into(receipt, &mut self.receipts);
        self.receipts.len() - start + 2 * size_of::<(OpId, u32)>()
    }

    fn get(&self, id: OpId) -> Option<Receipt> {
        let start = *self.offsets.get(&id)? as usize;
        Some(postcard::from_bytes(&self.receipts[start..]).expect("the chunk wrote this receipt"))
    }
}

fn shard_of(id: OpId) -> usize {
    usize::from(id.0.into_iter().fold(0, |all, byte| all ^ byte)) % SHARDS
}

fn filter_of<'a>(ids: impl ExactSizeIterator<Item = &'a OpId>) -> BloomFilter {
    BloomFilter::with_num_bits(ids.len().max(1) * FILTER_BITS_PER_RECEIPT).seed(&0).items(ids)
}

fn chunk_key(generation: Generation, shard: usize) -> IndexKey {
    IndexKey::new(b'R', generation.0, shard as u64)
}

impl Ledger {
    /// `stored` lists each shard's chunks in the index. Their retention starts afresh.
    pub fn new(stored: &[Vec<Generation>], filter_memory: usize, index: Arc<dyn Index>, log: Arc<Log>) -> Self {
        let shard = |number: usize| {
            let inherit = |&generation| Spilled { generation, expiry: RETENTION_SECS, filter: None };
            Mutex::new(Shard {
                spilled: stored.get(number).into_iter().flatten().map(inherit).collect(),
                ..Shard::default()
            })
        };
        Self {
            shards: (0..SHARDS).map(shard).collect(),
            age_secs: AtomicU64::new(0),
            held: AtomicBool::new(false),
            filter_memory_per_shard: filter_memory / SHARDS,
            index,
            log,
        }
    }

    pub fn lock(&self, operation: Operation) -> LockedLedger<'_> {
        LockedLedger { ledger: self, shard: self.shards[shard_of(operation.id)].lock(), operation }
    }

    /// Keeps the current second from counting.
    pub fn hold(&self) {
        self.held.store(true, Relaxed);
    }

    /// Counts a second.
    pub fn tick(&self) {
        if !self.held.swap(false, Relaxed) {
            self.age_secs.fetch_add(1, Relaxed);
        }
        let age = self.age_secs.load(Relaxed);
        self.shards.iter().for_each(|shard| shard.lock().retried.retain(|_, expiry| *expiry >= age));
    }

    /// Whether a checkpoint would delete any chunk.
    pub fn has_expired(&self) -> bool {
        let age = self.age_secs.load(Relaxed);
        self.shards.iter().any(|shard| shard.lock().spilled.front().is_some_and(|chunk| chunk.expiry < age))
    }

    pub fn lock_all(&self) -> Vec<MutexGuard<'_, Shard>> {
        self.shards.iter().map(Mutex::lock).collect()
    }

    /// Adds the closing chunks, and the deletion of expired ones, to `writes`. Returns what the index will then hold.
    pub fn capture(&self, generation: Generation, writes: &mut Vec<(IndexKey, Option<Bytes>)>) -> Vec<Vec<Generation>> {
        let age = self.age_secs.load(Relaxed);
        let capture = |(number, shard): (usize, &Mutex<Shard>)| {
            let mut shard = shard.lock();
            while let Some(expired) = shard.spilled.pop_front_if(|chunk| chunk.expiry < age) {
                writes.push((chunk_key(expired.generation, number), None));
            }
            let mut stored: Vec<Generation> = shard.spilled.iter().map(|chunk| chunk.generation).collect();
            let closing = shard.closing.clone();
            drop(shard);
            if !closing.offsets.is_empty() {
                writes.push((chunk_key(generation, number), Some(Bytes::copy_from_slice(&closing.receipts))));
                stored.push(generation);
            }
            stored
        };
        self.shards.iter().enumerate().map(capture).collect()
    }

    /// Replaces the closing chunks, which the index now has, by filters.
    pub fn spill(&self, generation: Generation) {
        let expiry = self.age_secs.load(Relaxed) + RETENTION_SECS;
        for shard in &self.shards {
            let closing = shard.lock().closing.clone();
            let ids = closing.offsets.keys();
            if ids.len() == 0 {
                continue;
            }
            let filter = Some(filter_of(ids));
            let mut shard = shard.lock();
            shard.closing = Arc::default();
            shard.add_spilled(Spilled { generation, expiry, filter }, self.filter_memory_per_shard);
        }
    }

    fn search(&self, id: OpId, through: Generation, chunks: Vec<Generation>) -> Arc<Search> {
        let search = Arc::new(Search { through, found: OnceLock::new() });
        let (running, index, log) = (search.clone(), self.index.clone(), self.log.clone());
        self.index.spawn(Box::pin(async move {
            let found = search_chunks(&*index, id, chunks).await.map_err(|cause| {
                tracing::error!("cannot read the ledger: {cause}");
                Errno::IO.into()
            });
            running.found.get_or_init(|| found);
            log.progress.ring();
        }));
        search
    }
}

async fn search_chunks(
    index: &dyn Index,
    id: OpId,
    chunks: Vec<Generation>,
) -> std::result::Result<Option<Receipt>, Cause> {
    for generation in chunks {
        let chunk = index.get(chunk_key(generation, shard_of(id))).await?.unwrap_or_default();
        let mut rest = &chunk[..];
        while !rest.is_empty() {
            let receipt: Receipt;
            (receipt, rest) = postcard::take_from_bytes(rest)?;
            if receipt.id == id {
                return Ok(Some(receipt));
            }
        }
    }
    Ok(None)
}

impl Shard {
    /// The oldest filters go if all take more than `filter_memory`.
    fn add_spilled(&mut self, chunk: Spilled, filter_memory: usize) {
        self.spilled.push_back(chunk);
        let mut memory = 0;
        for chunk in self.spilled.iter_mut().rev() {
            memory += chunk.filter.as_ref().map_or(0, |filter| filter.num_bits() / 8);
            chunk.filter.take_if(|_| memory > filter_memory);
        }
    }

    pub fn end_generation(&mut self) {
        assert!(self.closing.offsets.is_empty(), "checkpoints run one at a time");
        self.closing = Arc::new(mem::take(&mut self.open));
    }
}

/// The part of the ledger that one operation belongs to.
pub(crate) struct LockedLedger<'a> {
    ledger: &'a Ledger,
    shard: MutexGuard<'a, Shard>,
    operation: Operation,
}

impl LockedLedger<'_> {
    pub fn find(&mut self, pins: &mut Pins) -> Result<Option<Outcome>> {
        let Operation { id, kind, is_retry } = self.operation;
        let (shard, age) = (&mut *self.shard, self.ledger.age_secs.load(Relaxed));
        if is_retry && shard.retried.len() < MOST_RETRIED {
            shard.retried.insert(id, age + RETENTION_SECS);
        } else if is_retry {
            shard.all_retried_until = age + RETENTION_SECS;
        }
        let mut receipt = shard.open.get(id).or_else(|| shard.closing.get(id));
        if receipt.is_none() && (age < shard.all_retried_until || shard.retried.contains_key(&id)) {
            receipt = self.find_spilled(pins)?;
        }
        require(receipt.is_none_or(|receipt| receipt.kind == kind), Errno::INVAL)?;
        Ok(receipt.map(|receipt| receipt.outcome))
    }

    fn find_spilled(&self, pins: &mut Pins) -> Result<Option<Receipt>> {
        let id = self.operation.id;
        let mut searched = Generation::default();
        if let Some(search) = &pins.search {
            if let Some(receipt) = (*search.found.get().ok_or(Error::Stall)?)? {
                return Ok(Some(receipt));
            }
            searched = search.through;
        }
        let unsearched = self.shard.spilled.iter().rev().take_while(|chunk| chunk.generation > searched);
        let candidates = unsearched.filter(|chunk| chunk.filter.as_ref().is_none_or(|filter| filter.contains(&id)));
        let chunks: Vec<Generation> = candidates.map(|chunk| chunk.generation).collect();
        let Some(&newest) = chunks.first() else { return Ok(None) };
        pins.search = Some(self.ledger.search(id, newest, chunks));
        Err(Error::Stall)
    }

    /// Returns the memory taken.
    pub fn record(&mut self, outcome: Outcome) -> usize {
        self.shard.open.push(&Receipt::new(self.operation, outcome))
    }
}
