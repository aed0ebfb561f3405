//! Opened frames, and those on their way. However many reads miss a frame, one of them loads it for all.

use std::collections::hash_map::Entry;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use quick_cache::OptionsBuilder;
use quick_cache::sync::Cache;
use smallvec::SmallVec;
use zf_log::{FRAME_LEN, FrameRef, Log, Position};

/// The part of the cache in which frames wait for their first use. Reading ahead must fit in it.
pub(super) const UNUSED_SHARE: f64 = 0.4;

/// Frames never change, so nothing is ever invalidated.
pub(crate) struct Frames {
    opened: Cache<Position, Bytes, FrameWeight>,
    loading: Mutex<HashMap<Position, SmallVec<Want, 1>>>,
    log: Arc<Log>,
}

#[derive(Clone)]
struct FrameWeight;

impl quick_cache::Weighter<Position, Bytes> for FrameWeight {
    fn weight(&self, _: &Position, data: &Bytes) -> u64 {
        const BOOKKEEPING: usize = 192;
        (data.len() + BOOKKEEPING) as u64
    }
}

/// The parts of a read that could not be answered at once.
pub(crate) struct Gather {
    parts: Mutex<Vec<Bytes>>,
    missing: AtomicUsize,
    failed: AtomicBool,
}

/// One missing part of a read: a range of a frame's data.
pub(super) struct Want {
    pub gather: Arc<Gather>,
    pub part: usize,
    pub range: Range<usize>,
}

impl Frames {
    pub fn new(memory: usize, log: Arc<Log>) -> Self {
        let options = OptionsBuilder::new()
            .estimated_items_capacity((memory / FRAME_LEN).clamp(1, 1 << 20))
            .weight_capacity(memory as u64)
            .hot_allocation(1.0 - UNUSED_SHARE)
            .build()
            .expect("the options are complete");
        let opened = Cache::with_options(options, FrameWeight, Default::default(), Default::default());
        Self { opened, loading: Mutex::default(), log }
    }

    #[inline]
    pub(super) fn get(&self, frame: &FrameRef) -> Option<Bytes> {
        self.opened.get(&frame.position())
    }

    /// Has each want served when its frame arrives. Returns the frames that nobody is loading: the caller must see to
    /// it that each is passed to `settle`.
    pub(super) fn claim(&self, wants: impl Iterator<Item = (FrameRef, Option<Want>)>) -> Vec<FrameRef> {
        let (mut unclaimed, mut loading) = (Vec::new(), self.loading.lock());
        for (frame, want) in wants {
            match (loading.entry(frame.position()), self.opened.peek(&frame.position())) {
                (_, Some(data)) => want.into_iter().for_each(|want| want.serve(Some(&data), &self.log)),
                (Entry::Occupied(entry), None) => entry.into_mut().extend(want),
                (Entry::Vacant(entry), None) => {
                    entry.insert(want.into_iter().collect());
                    unclaimed.push(frame);
                }
            }
        }
        unclaimed
    }

    /// Ends the loading of a frame; `None` if it cannot be read.
    pub(super) fn settle(&self, frame: &FrameRef, data: Option<Bytes>) {
        data.iter().for_each(|data| self.opened.insert(frame.position(), data.clone()));
        let wants = self.loading.lock().remove(&frame.position()).expect("the frame was claimed");
        wants.into_iter().for_each(|want| want.serve(data.as_ref(), &self.log));
    }
}

impl Want {
    fn serve(self, data: Option<&Bytes>, log: &Log) {
        let Self { gather, part, range } = self;
        match data {
            // A sliver must not keep its whole frame alive: the request was charged only for what it returns.
            Some(data) if range.len() < data.len() / 2 => gather.parts.lock()[part] = data[range].to_vec().into(),
            Some(data) => gather.parts.lock()[part] = data.slice(range),
            None => gather.failed.store(true, Ordering::Relaxed),
        }
        if gather.missing.fetch_sub(1, Ordering::AcqRel) == 1 {
            log.progress.ring();
        }
    }
}

impl Gather {
    pub(super) fn new(parts: Vec<Bytes>, missing: usize) -> Arc<Self> {
        Arc::new(Self { parts: Mutex::new(parts), missing: AtomicUsize::new(missing), failed: AtomicBool::new(false) })
    }

    pub fn is_done(&self) -> bool {
        self.missing.load(Ordering::Acquire) == 0
    }

    /// `None` if some data could not be read.
    pub fn take_parts(&self) -> Option<Vec<Bytes>> {
        (!self.failed.load(Ordering::Relaxed)).then(|| mem::take(&mut *self.parts.lock()))
    }
}
