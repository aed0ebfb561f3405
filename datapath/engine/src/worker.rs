//! What a core lends to the request or job that it is running.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use zf_fs::{Context, Piece};
use zf_log::{Opener, Payload};

use crate::engine::Shared;
use crate::reads::Fetch;

pub(crate) struct Worker {
    pub shared: Arc<Shared>,
    pub cx: Context,
    pub opener: Opener,
    /// Reads that are waiting to go to the disk.
    pub fetches: VecDeque<Fetch>,

    // Reused from request to request, to keep allocation off the hot path.
    pub payload: Payload,
    pub pieces: Vec<Piece>,
    pub parts: Vec<Bytes>,
    pub scratch: BytesMut,
}

impl Worker {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            cx: shared.fs.context(),
            opener: Opener::new(shared.fs.keys().clone()),
            fetches: VecDeque::new(),
            payload: Payload::default(),
            pieces: Vec::new(),
            parts: Vec::new(),
            scratch: BytesMut::new(),
            shared,
        }
    }
}
