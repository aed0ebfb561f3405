//! Bringing claimed frames in from where they are stored, and opening them.
//!
//! The disk cache is never trusted. A frame that it cannot supply, or that does not open, is fetched from the bucket.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use zf_log::{FrameRef, Reach, ReadPin, Span, Urgency};

use crate::engine::Shared;
use crate::jobs::{INLINE_LEN, JOB_LEN, Job};
use crate::worker::Worker;

/// One read of a file, waiting for the ring.
pub(crate) struct Fetch {
    pub span: Span,
    errand: Errand,
}

/// What a load takes along until its frames have been fetched for good.
#[derive(Clone)]
struct Errand {
    urgency: Urgency,
    _pin: ReadPin,
}

/// Stored frames, to be opened by any core.
struct Stored {
    frames: Vec<(FrameRef, Bytes)>,
    plain_len: usize,
    /// Present if they come from the disk cache.
    second_chance: Option<Errand>,
}

impl Fetch {
    pub fn done(self, result: io::Result<Bytes>, worker: &mut Worker) {
        let Self { span, errand } = self;
        let is_cache = worker.shared.storage.remote().is_some();
        match result {
            Ok(blocks) => worker.open_soon(span.split(&blocks), is_cache.then_some(errand)),
            Err(_) if is_cache => worker.download(span.frames, &errand),
            Err(error) => {
                tracing::error!("cannot read {}: {error}", worker.shared.storage.describe(span.start.segment()));
                worker.shared.give_up(&span);
            }
        }
    }
}

impl Shared {
    fn give_up(&self, span: &Span) {
        span.frames.iter().for_each(|frame| self.frames.settle(frame, None));
    }
}

impl Stored {
    /// Cuts frames into the work of one job each.
    fn parts(frames: impl IntoIterator<Item = (FrameRef, Bytes)>, second_chance: Option<Errand>) -> Vec<Self> {
        let mut parts: Vec<Self> = Vec::new();
        for (frame, stored) in frames {
            if parts.last().is_none_or(|part| part.plain_len >= JOB_LEN) {
                parts.push(Self { frames: Vec::new(), plain_len: 0, second_chance: second_chance.clone() });
            }
            let part = parts.last_mut().expect("one was just added");
            part.plain_len += usize::from(frame.plain_len());
            part.frames.push((frame, stored));
        }
        parts
    }

    fn into_job(self) -> Job {
        Box::new(|worker| self.open(worker))
    }

    fn open(self, worker: &mut Worker) {
        let mut failed = Vec::new();
        for (frame, stored) in self.frames {
            match worker.opener.open(&frame, &stored) {
                Ok(data) => worker.shared.frames.settle(&frame, Some(data)),
                Err(_) if self.second_chance.is_some() => failed.push(frame),
                Err(damage) => {
                    tracing::error!("{damage}, in {}", worker.shared.storage.describe(frame.position().segment()));
                    worker.shared.frames.settle(&frame, None);
                }
            }
        }
        self.second_chance.inspect(|errand| worker.download(failed, errand));
    }
}

impl Worker {
    pub(super) fn load(&mut self, frames: Vec<FrameRef>, urgency: Urgency) {
        let (mut recent, mut local, mut remote) = (Vec::new(), Vec::new(), Vec::new());
        for frame in frames {
            match self.shared.log.read_recent(frame.position(), frame.stored_len()) {
                Some(stored) => recent.push((frame, stored)),
                None if self.shared.storage.remote().is_none_or(|bucket| bucket.is_cached(&frame)) => local.push(frame),
                None => remote.push(frame),
            }
        }
        let errand = Errand { urgency, _pin: self.read_pin.clone() };
        self.download(remote, &errand);
        let queue = if urgency == Urgency::Now { &mut self.fetches } else { &mut self.fetches_ahead };
        queue.extend(Span::covering(local, Reach::DISK).into_iter().map(|span| Fetch { span, errand: errand.clone() }));
        self.open_soon(recent, None);
    }

    fn download(&self, frames: Vec<FrameRef>, errand: &Errand) {
        for span in Span::covering(frames, Reach::BUCKET) {
            let (start, len, urgency) = (span.start, span.len, errand.urgency);
            let (shared, core, errand) = (Arc::clone(&self.shared), self.core, errand.clone());
            let done = move |blocks: Option<Bytes>| {
                drop(errand);
                let Some(blocks) = blocks else { return shared.give_up(&span) };
                Stored::parts(span.split(&blocks), None).into_iter().for_each(|part| shared.add_job(part.into_job()));
                shared.cores[core].wake();
            };
            self.shared.storage.remote().expect("only a bucket is downloaded from").fetch(
                start,
                len,
                urgency,
                Box::new(done),
            );
        }
    }

    fn open_soon(&mut self, frames: impl IntoIterator<Item = (FrameRef, Bytes)>, second_chance: Option<Errand>) {
        for part in Stored::parts(frames, second_chance) {
            if part.plain_len <= INLINE_LEN { part.open(self) } else { self.shared.add_job(part.into_job()) }
        }
    }
}
