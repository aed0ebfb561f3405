//! Bulk sealing and opening, in parts that any core may take. One client can thus use the whole machine.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use zf_log::{FRAME_LEN, Payload, Run};

use crate::engine::Shared;
use crate::worker::Worker;

/// Up to this much is sealed or opened on the spot.
pub(crate) const INLINE_LEN: usize = 64 << 10;
/// The data of one job. No request waits behind more than one.
pub(crate) const JOB_LEN: usize = 8 * FRAME_LEN;

pub(crate) type Job = Box<dyn FnOnce(&mut Worker) + Send>;

/// The memory budget bounds the queue: every job belongs to a request that has been charged for it.
#[derive(Default)]
pub(crate) struct Jobs {
    queue: Mutex<VecDeque<Job>>,
    len: AtomicUsize,
}

impl Jobs {
    pub fn len(&self) -> usize {
        self.len.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn take(&self) -> Option<Job> {
        if self.len() == 0 {
            return None;
        }
        let mut queue = self.queue.lock();
        let job = queue.pop_front();
        self.len.store(queue.len(), Ordering::Relaxed);
        job
    }
}

impl Shared {
    /// No core sleeps while it sees jobs, so the caller will do them itself unless others are quicker.
    pub fn add_job(&self, job: Job) {
        let mut queue = self.jobs.queue.lock();
        queue.push_back(job);
        self.jobs.len.store(queue.len(), Ordering::Relaxed);
        let needs_help = queue.len() > 1;
        drop(queue);
        if needs_help && let Some(idle) = self.cores.iter().find(|core| core.asleep.swap(false, Ordering::Relaxed)) {
            idle.wake();
        }
    }
}

/// The data of a large write, being sealed.
pub(crate) struct Sealing {
    runs: Mutex<Vec<Option<Run>>>,
    unsealed: AtomicUsize,
}

impl Sealing {
    pub fn start(shared: &Shared, mut offset: u64, mut data: Bytes) -> Arc<Self> {
        let mut parts = Vec::new();
        while !data.is_empty() {
            let part = data.split_to(data.len().min(JOB_LEN - (offset % FRAME_LEN as u64) as usize));
            parts.push((offset, part.clone()));
            // An offset that overflows is refused when the write runs.
            offset = offset.wrapping_add(part.len() as u64);
        }
        let runs = Mutex::new(parts.iter().map(|_| None).collect());
        let sealing = Arc::new(Self { runs, unsealed: AtomicUsize::new(parts.len()) });
        for (index, (offset, part)) in parts.into_iter().enumerate() {
            let sealing = sealing.clone();
            shared.add_job(Box::new(move |worker| {
                let run = worker.cx.sealer.seal_run(offset, &part);
                sealing.runs.lock()[index] = Some(run);
                if sealing.unsealed.fetch_sub(1, Ordering::AcqRel) == 1 {
                    worker.shared.log.progress.ring();
                }
            }));
        }
        sealing
    }

    pub fn take_payload(&self) -> Option<Payload> {
        (self.unsealed.load(Ordering::Acquire) == 0).then(|| self.runs.lock().drain(..).flatten().collect())
    }
}
