//! The requests of one connection, from a whole frame to its reply in the outbox.
//!
//! Most run at once and leave no trace here. The others wait in one queue, in order of arrival: either *parked*, with
//! their frame, to be run again, or *answered*, with a reply that waits for the gate or for file data.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashSet;
use zf_fs::{Count, Errno, Error, MAX_XATTR_LEN};
use zf_log::{Need, Payload};
use zf_wire::{Envelope, Header, Reply, Request, Tag};

use super::order::{Claims, Order};
use super::outbox::Outbox;
use crate::jobs::{INLINE_LEN, Sealing};
use crate::reads::{Gather, Streams};
use crate::session::{Body, Call, Created, MAX_LISTING_LEN, Session, error_reply};
use crate::timing::Timer;
use crate::worker::{Progress, Worker};

/// The bookkeeping of a waiting request, and room for a small reply.
const BASE_COST: usize = 512;

pub(super) struct Requests {
    pub session: Session,
    pub outbox: Outbox,
    queue: VecDeque<Waiting>,
    order: Order,
    streams: Streams,
    /// The tags of waiting requests and of the flushes behind them.
    tags: HashSet<Tag>,
    /// What the queue has been charged.
    cost: usize,
    /// That of the request on offer.
    timer: Option<Timer>,
}

struct Waiting {
    tag: Tag,
    claims: Claims,
    cost: usize,
    ticks: u32,
    timer: Option<Timer>,
    /// Tflush cancels nothing: these are answered right after the request.
    flushes: Vec<Tag>,
    stage: Stage,
}

enum Stage {
    Parked { frame: Bytes, progress: Progress, data: WriteData },
    Answered { need: Need, parts: Vec<Bytes>, data: Option<ReadData>, created: Option<Created> },
}

enum WriteData {
    /// There is none, or so little that each attempt seals it anew.
    InFrame,
    Sealing(Arc<Sealing>),
    Sealed(Payload),
}

struct ReadData {
    gather: Arc<Gather>,
    on_failure: Box<Reply<'static>>,
}

/// What became of a frame.
pub(super) enum Admission {
    Done,
    /// Pass the frame to `park`.
    Park,
    /// Offer it again when something has changed.
    Later,
    /// The client has broken the protocol.
    Violation(&'static str),
}

/// The memory that a request may come to need beyond its frame.
fn cost_of(request: &Request<'_>, msize: u32) -> usize {
    BASE_COST
        + match *request {
            Request::Read { count, .. } | Request::Lopenatread { count, .. } => count.min(msize) as usize,
            Request::Readdir { count, .. } | Request::Readdirattr { count, .. } => {
                (count.min(msize) as usize).min(MAX_LISTING_LEN)
            }
            Request::Write { data, .. } => data.0.len(),
            Request::Getxattr { .. } => MAX_XATTR_LEN,
            _ => 0,
        }
}

impl Requests {
    pub fn new(id: u64) -> Self {
        let (outbox, queue, order, streams, tags) = Default::default();
        Self { session: Session::new(id), outbox, queue, order, streams, tags, cost: 0, timer: None }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn memory(&self) -> usize {
        self.cost + self.outbox.len()
    }

    /// Runs a frame if it can. `pay` is asked for the memory in use and the memory to add.
    #[inline]
    pub fn offer(&mut self, frame: &[u8], worker: &mut Worker, pay: impl FnOnce(usize, usize) -> bool) -> Admission {
        let Header { kind, tag, .. } = Header::decode(frame).expect("a frame has a header");
        let decoded = self.session.decode(kind, frame);
        let cost = decoded.as_ref().map_or(BASE_COST, |(_, request)| cost_of(request, self.session.msize()));
        if !pay(self.memory(), cost) {
            return Admission::Later;
        }
        if !self.queue.is_empty() && kind != Session::VERSION_KIND && self.tags.contains(&tag) {
            return Admission::Violation("it reused a tag that is in flight");
        }
        let (envelope, request) = match &decoded {
            Ok(decoded) => decoded,
            Err(errno) => {
                error_reply(*errno).encode(tag, &mut self.outbox.tail);
                return Admission::Done;
            }
        };
        self.timer = Timer::start(request, worker);
        match *request {
            Request::Version { .. } if !self.queue.is_empty() => return Admission::Later,
            Request::Flush { oldtag } if self.tags.contains(&oldtag) => {
                let flushed = self.queue.iter_mut().find(|w| w.tag == oldtag || w.flushes.contains(&oldtag));
                flushed.expect("a tag in flight is in the queue").flushes.push(tag);
                self.tags.insert(tag);
                return Admission::Done;
            }
            Request::Write { data, .. } if data.0.len() > INLINE_LEN => return Admission::Park,
            _ if !self.queue.is_empty() && self.order.blocks(Claims::of(request)) => return Admission::Park,
            _ => {}
        }
        match self.attempt(tag, *envelope, request, None, worker) {
            Ok(None) => self.timer.into_iter().for_each(|timer| timer.stop(worker)),
            Ok(Some(stage)) => self.enqueue(tag, Claims::of(request).once_answering(), cost, stage),
            Err(Stalled) => return Admission::Park,
        }
        Admission::Done
    }

    /// Keeps a frame that `offer` could not finish.
    pub fn park(&mut self, frame: Bytes, worker: &mut Worker) {
        let (tag, _, request) = self.decode_again(&frame);
        let data = match request {
            Request::Write { offset, data, .. } if data.0.len() > INLINE_LEN => {
                WriteData::Sealing(Sealing::start(&worker.shared, offset, frame.slice_ref(data.0)))
            }
            _ => WriteData::InFrame,
        };
        let (claims, cost) = (Claims::of(&request), frame.len() + cost_of(&request, self.session.msize()));
        let mut progress = Progress::default();
        worker.swap_progress(&mut progress);
        self.enqueue(tag, claims, cost, Stage::Parked { frame, progress, data });
    }

    fn decode_again<'a>(&self, frame: &'a [u8]) -> (Tag, Envelope, Request<'a>) {
        let Header { kind, tag, .. } = Header::decode(frame).expect("a frame has a header");
        let (envelope, request) = self.session.decode(kind, frame).expect("the frame was decoded before");
        (tag, envelope, request)
    }

    fn enqueue(&mut self, tag: Tag, claims: Claims, cost: usize, stage: Stage) {
        self.order.add(claims);
        self.tags.insert(tag);
        self.cost += cost;
        self.queue.push_back(Waiting { tag, claims, cost, ticks: 0, timer: self.timer, flushes: Vec::new(), stage });
    }

    /// Runs a request. Its reply is then in the outbox, or else in the returned stage. This is where replies meet the gate.
    #[inline]
    fn attempt(
        &mut self,
        tag: Tag,
        envelope: Envelope,
        request: &Request<'_>,
        sealed: Option<&Payload>,
        worker: &mut Worker,
    ) -> Result<Option<Stage>, Stalled> {
        let start = self.outbox.tail.len();
        let mut call = Call::new(tag, request.kind(), envelope, sealed, &mut self.outbox.tail, worker);
        let result = self.session.run(&mut call, request);
        let Call { body, claim, created, .. } = call;
        let depends_on = worker.cx.take_dependency();
        match result {
            Ok(()) => {}
            Err(Error::Errno(errno)) => error_reply(errno).encode(tag, &mut self.outbox.tail),
            Err(Error::Stall) => return Err(Stalled),
        }
        worker.forget_progress();
        worker.cx.tally.add(Count::Requests, 1);

        let mut data = None;
        match body {
            Body::None => {}
            Body::Bytes(bytes) => worker.parts.push(bytes),
            Body::FileData { on_failure, leads_on } => {
                data = worker.resolve_pieces().map(|gather| ReadData { gather, on_failure: Box::new(on_failure) });
                if let Some((reader, read)) = leads_on {
                    worker.read_ahead(&mut self.streams, reader, read, data.is_some());
                }
            }
        }
        let need = worker.shared.log.gate().need(claim, depends_on);
        let admitted = worker.shared.log.gate().admits(need);
        if admitted && data.is_none() {
            worker.parts.drain(..).for_each(|part| self.outbox.push(part));
            return Ok(None);
        }
        if !admitted {
            worker.shared.log.want(need);
        }
        let mut parts = vec![Bytes::copy_from_slice(&self.outbox.tail[start..])];
        self.outbox.tail.truncate(start);
        parts.append(&mut worker.parts);
        let mut stage = Stage::Answered { need, parts, data, created };
        Ok((!self.release(tag, &mut stage, worker)).then_some(stage))
    }

    /// Moves an answered request's reply to the outbox, if nothing holds it any longer.
    fn release(&mut self, tag: Tag, stage: &mut Stage, worker: &Worker) -> bool {
        let Stage::Answered { need, parts, data, created } = stage else { return false };
        let gate = worker.shared.log.gate();
        if gate.denies(*need) {
            // The change stands, and so does its receipt: a retry confirms it once there are enough copies.
            created.take().into_iter().for_each(|created| self.session.take_back(&worker.shared, created));
            error_reply(Errno::IO).encode(tag, &mut self.outbox.tail);
            return true;
        }
        if !gate.admits(*need) || data.as_ref().is_some_and(|data| !data.gather.is_done()) {
            return false;
        }
        if let Some(ReadData { gather, on_failure }) = data {
            let Some(gathered) = gather.take_parts() else {
                on_failure.encode(tag, &mut self.outbox.tail);
                return true;
            };
            parts.extend(gathered);
        }
        parts.drain(..).for_each(|part| self.outbox.push(part));
        true
    }

    /// Gives every waiting request another chance.
    pub fn resume(&mut self, worker: &mut Worker) {
        self.order.clear();
        let mut queue = mem::take(&mut self.queue);
        queue.retain_mut(|waiting| {
            if !self.advance(waiting, worker) {
                self.order.add(waiting.claims);
                return true;
            }
            waiting.timer.into_iter().for_each(|timer| timer.stop(worker));
            self.cost -= waiting.cost;
            self.tags.remove(&waiting.tag);
            for flush in &waiting.flushes {
                self.tags.remove(flush);
                Reply::Flush {}.encode(*flush, &mut self.outbox.tail);
            }
            false
        });
        self.queue = queue;
    }

    /// Returns whether the reply has reached the outbox.
    fn advance(&mut self, waiting: &mut Waiting, worker: &mut Worker) -> bool {
        let Stage::Parked { frame, progress, data } = &mut waiting.stage else {
            return self.release(waiting.tag, &mut waiting.stage, worker);
        };
        if self.order.blocks(waiting.claims) || !progress.pins.are_ready() {
            return false;
        }
        if let WriteData::Sealing(sealing) = data {
            let Some(payload) = sealing.take_payload() else { return false };
            *data = WriteData::Sealed(payload);
        }
        let sealed = if let WriteData::Sealed(payload) = data { Some(&*payload) } else { None };
        let (tag, envelope, request) = self.decode_again(frame);
        worker.swap_progress(progress);
        match self.attempt(tag, envelope, &request, sealed, worker) {
            Ok(None) => return true,
            Ok(Some(stage)) => (waiting.stage, waiting.claims) = (stage, waiting.claims.once_answering()),
            Err(Stalled) => worker.swap_progress(progress),
        }
        false
    }

    /// Returns for how many ticks the oldest request that has yet to run has waited.
    pub fn tick(&mut self) -> u32 {
        self.streams.tick();
        let parked = self.queue.iter_mut().filter(|waiting| matches!(waiting.stage, Stage::Parked { .. }));
        parked.fold(0, |oldest, waiting| {
            waiting.ticks += 1;
            oldest.max(waiting.ticks)
        })
    }

    /// Forgets requests that no client has been told about.
    pub fn abandon(&mut self) {
        (self.queue, self.order, self.tags, self.cost) = Default::default();
    }
}

struct Stalled;
