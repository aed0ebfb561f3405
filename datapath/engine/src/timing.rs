//! How long requests take, from being read until their reply may leave. A busy core times only a sample of them.

use std::time::Duration;

use zf_log::Latencies;
use zf_wire::Request;

use crate::worker::Worker;

/// A core times this many requests after each tick, and from then on one in this many.
const SAMPLE: u32 = 64;

#[derive(Default)]
pub struct RequestTimes {
    pub read: Latencies,
    pub write: Latencies,
    pub fsync: Latencies,
    pub other: Latencies,
}

#[derive(Clone, Copy)]
pub(crate) struct Timer {
    began: Duration,
    times: fn(&RequestTimes) -> &Latencies,
}

impl Timer {
    #[inline]
    pub fn start(request: &Request<'_>, worker: &mut Worker) -> Option<Self> {
        worker.requests_this_tick += 1;
        if worker.requests_this_tick > SAMPLE && !worker.requests_this_tick.is_multiple_of(SAMPLE) {
            return None;
        }
        let times: fn(&RequestTimes) -> &Latencies = match request {
            Request::Read { .. } | Request::Lopenatread { .. } => |times| &times.read,
            Request::Write { .. } => |times| &times.write,
            Request::Fsync { .. } | Request::Fsyncdur { .. } => |times| &times.fsync,
            _ => |times| &times.other,
        };
        Some(Self { began: worker.shared.fs.clock().monotonic(), times })
    }

    pub fn stop(self, worker: &Worker) {
        (self.times)(&worker.shared.times).record(worker.shared.fs.clock().monotonic() - self.began);
    }
}
