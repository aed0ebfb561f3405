//! What a core lends to the request or job that it is running.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use zf_fs::{Context, Piece, Pins};
use zf_log::{Opener, Payload, ReadPin};

use crate::engine::Shared;
use crate::reads::{Fetch, SlicedRead};

pub(crate) struct Worker {
    pub shared: Arc<Shared>,
    pub core: usize,
    pub cx: Context,
    pub opener: Opener,
    /// Reads that are waiting to go to the disk.
    pub fetches: VecDeque<Fetch>,
    pub fetches_ahead: VecDeque<Fetch>,
    /// Covers all that the core looks up until its next tick, so that a request need not take one.
    pub read_pin: ReadPin,
    /// Belongs to the request being run, like the context's pins.
    pub sliced_read: Option<Box<SlicedRead>>,
    pub requests_this_tick: u32,

    // Reused from request to request, to keep allocation off the hot path.
    pub payload: Payload,
    pub pieces: Vec<Piece>,
    pub parts: Vec<Bytes>,
    pub scratch: BytesMut,
}

/// What a parked request keeps from one attempt to the next.
#[derive(Default)]
pub(crate) struct Progress {
    pub pins: Pins,
    sliced_read: Option<Box<SlicedRead>>,
}

impl Worker {
    pub fn swap_progress(&mut self, progress: &mut Progress) {
        mem::swap(&mut self.cx.pins, &mut progress.pins);
        mem::swap(&mut self.sliced_read, &mut progress.sliced_read);
    }

    #[inline]
    pub fn forget_progress(&mut self) {
        self.cx.pins.clear();
        self.sliced_read = None;
    }

    pub fn tick(&mut self) {
        (self.read_pin, self.requests_this_tick) = (self.shared.readers.pin(), 0);
    }

    pub fn new(core: usize, shared: Arc<Shared>) -> Self {
        Self {
            core,
            cx: shared.fs.context(),
            opener: Opener::new(shared.fs.keys().clone()),
            fetches: VecDeque::new(),
            fetches_ahead: VecDeque::new(),
            read_pin: shared.readers.pin(),
            sliced_read: None,
            requests_this_tick: 0,
            payload: Payload::default(),
            pieces: Vec::new(),
            parts: Vec::new(),
            scratch: BytesMut::new(),
            shared,
        }
    }
}
