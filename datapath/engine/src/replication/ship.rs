//! The leader's end.
//!
//! Whichever core finds unshipped bytes sends them, and listens for the answer unless another does already. So a lone
//! client's write is shipped, committed and answered by the core that received it.

use std::io;
use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use rustix::io::Errno;
use zf_fs::LockTable;
use zf_log::{Accepted, Inbound, Latencies, Log, Outbound, Position};

use super::journal::JournalIo;
use super::{Answer, LINK_TOKEN, LinkError, Message, Wire, moved};
use crate::ring::{Done, Op, Ring, consume, take_front};

/// The checksums of one send keep a core from its clients for a tenth of a millisecond.
const MOST_SHIPMENT_LEN: usize = 1 << 20;
/// Below this, pinning the pages and the extra completion cost more than a copy.
const LEAST_IN_PLACE_LEN: usize = 256 << 10;
const MOST_LOCK_NOTES: usize = 256;
const ANSWERS_LEN: usize = 4 << 10;

/// Holds the one link whose answers move the gate.
pub struct Shipper<H> {
    log: Arc<Log>,
    pub(crate) locks: Arc<LockTable>,
    link: Mutex<Option<Arc<Link<H>>>>,
    /// Counts the changes of `link`, so that cores need not lock it to look.
    changes: AtomicU64,
    round_trips: Arc<Latencies>,
}

/// One connection to one incarnation of the standby.
pub struct Link<H> {
    socket: H,
    /// A core takes each direction while it has an operation on it.
    outbound: Mutex<Option<Outbound>>,
    inbound: Mutex<Option<(Inbound, BytesMut)>>,
    shipped: AtomicU64,
    accepted: AtomicU64,
    /// How far the standby's journal has been asked to go, and how far it has dealt with that.
    asked: AtomicU64,
    settled: AtomicU64,
    sends_in_place: AtomicBool,
    /// One shipment at a time is timed.
    timed: Mutex<Option<(Position, Instant)>>,
    failure: OnceLock<LinkError>,
}

impl<H> Shipper<H> {
    pub fn new(log: Arc<Log>, round_trips: Arc<Latencies>) -> Self {
        Self { log, locks: Arc::default(), link: Mutex::new(None), changes: AtomicU64::new(0), round_trips }
    }

    /// Ships to a standby that has the log up to `accepted`. Sending in place pays only where a network card does it: to
    /// an address of this host, the kernel copies after all.
    pub fn attach(&self, wire: Wire<H>, accepted: Position, is_remote: bool) -> Arc<Link<H>> {
        let link = Arc::new(Link {
            socket: wire.socket,
            outbound: Mutex::new(Some(wire.channel.outbound)),
            inbound: Mutex::new(Some((wire.channel.inbound, wire.input))),
            shipped: AtomicU64::new(accepted.0),
            accepted: AtomicU64::new(accepted.0),
            asked: AtomicU64::new(0),
            settled: AtomicU64::new(0),
            sends_in_place: AtomicBool::new(is_remote),
            timed: Mutex::new(None),
            failure: OnceLock::new(),
        });
        self.replace(Some(link.clone()));
        link
    }

    /// No answer moves the gate after this. The caller shuts the socket down.
    pub fn detach(&self) {
        self.replace(None);
    }

    fn replace(&self, link: Option<Arc<Link<H>>>) {
        let mut current = self.link.lock();
        link.iter().for_each(|link| self.log.standby_accepted(link.accepted()));
        *current = link;
        if current.is_some() {
            self.locks.begin_news()
        } else {
            self.locks.end_news()
        }
        self.changes.fetch_add(1, Ordering::Release);
        self.log.wake_writer();
    }

    fn has_more_for(&self, link: &Link<H>) -> bool {
        link.shipped() < self.log.end() || self.locks.has_news() || link.asked() < self.log.asked_of_journals()
    }

    fn answered(&self, link: &Arc<Link<H>>, Answer { accepted: Accepted(position), journaled }: Answer) {
        assert!(position <= link.shipped(), "the standby accepts only what was shipped");
        // A connection's first answer may be about the journal alone.
        let position = position.max(link.accepted());
        link.accepted.store(position.0, Ordering::Release);
        link.settled.store(journaled.settled.0, Ordering::Release);
        // The lock keeps the answer of a link that is being replaced from coming after its successor's start.
        let current = self.link.lock();
        if current.as_ref().is_some_and(|current| Arc::ptr_eq(current, link)) {
            self.log.standby_accepted(position);
            if journaled != Default::default() {
                self.log.journal_moved(Some(journaled));
            }
        }
        drop(current);
        if let Some((_, sent)) = link.timed.lock().take_if(|(end, _)| *end <= position) {
            self.round_trips.record(sent.elapsed());
        }
    }
}

impl<H> Link<H> {
    pub fn shipped(&self) -> Position {
        Position(self.shipped.load(Ordering::Acquire))
    }

    pub fn accepted(&self) -> Position {
        Position(self.accepted.load(Ordering::Acquire))
    }

    fn asked(&self) -> Position {
        Position(self.asked.load(Ordering::Acquire))
    }

    /// It cannot turn false while `inbound` is at hand.
    fn awaits_answer(&self) -> bool {
        self.accepted() < self.shipped() || self.settled.load(Ordering::Acquire) < self.asked().0
    }

    pub fn failure(&self) -> Option<&LinkError> {
        self.failure.get()
    }
}

/// One core's operations on the link, and on the leader's own journal.
pub(crate) struct Shipping<H> {
    shipper: Arc<Shipper<H>>,
    link: Option<Arc<Link<H>>>,
    changes_seen: u64,
    sending: Option<Sending<H>>,
    receiving: Option<(Arc<Link<H>>, Inbound)>,
    journal_io: JournalIo<H>,
}

struct Sending<H> {
    link: Arc<Link<H>>,
    outbound: Outbound,
    /// What follows the parts that the ring has.
    later: Vec<Bytes>,
    is_in_place: bool,
}

impl<H: Clone> Shipping<H> {
    pub fn new(shipper: Arc<Shipper<H>>) -> Self {
        Self { shipper, link: None, changes_seen: 0, sending: None, receiving: None, journal_io: JournalIo::new() }
    }

    /// Call it on every turn. A core that finds a direction taken can sleep, since its holder looks again afterwards.
    #[inline]
    pub fn start(&mut self, ring: &mut impl Ring<Handle = H>) {
        // The standby has further to go.
        self.ship(ring);
        let log = &*self.shipper.log;
        if log.journal().is_some_and(|journal| self.journal_io.start(ring, journal, log)) {
            log.journal_moved(None);
        }
    }

    #[inline]
    fn ship(&mut self, ring: &mut impl Ring<Handle = H>) {
        let changes = self.shipper.changes.load(Ordering::Acquire);
        if mem::replace(&mut self.changes_seen, changes) != changes {
            self.link = self.shipper.link.lock().clone();
        }
        let Some(link) = self.link.as_ref().filter(|link| link.failure().is_none()) else { return };
        while self.sending.is_none()
            && self.shipper.has_more_for(link)
            && let Some(outbound) = { link.outbound.lock().take() }
        {
            self.sending = Sending::start(link, outbound, &self.shipper, ring);
        }
        if self.receiving.is_none()
            && link.awaits_answer()
            && let Some((inbound, mut buffer)) = link.inbound.lock().take_if(|_| link.awaits_answer())
        {
            buffer.reserve(ANSWERS_LEN);
            ring.submit(LINK_TOKEN, Op::Receive { socket: link.socket.clone(), buffer });
            self.receiving = Some((link.clone(), inbound));
        }
    }

    pub fn complete(&mut self, ring: &mut impl Ring<Handle = H>, done: Done<H>) {
        let (link, result) = match done {
            Done::Sent(result, parts) => {
                let sending = self.sending.take().expect("a send was under way");
                (sending.link.clone(), sending.sent(result, parts, ring).map(|rest| self.sending = rest))
            }
            Done::Received(result, buffer) => {
                let (link, inbound) = self.receiving.take().expect("a receive was under way");
                let result = moved(result).and_then(|_| self.heed_answers(&link, inbound, buffer));
                (link, result)
            }
            done => {
                let log = &self.shipper.log;
                self.journal_io.complete(ring, log.journal().expect("it is being written"), done);
                return log.journal_moved(None);
            }
        };
        if let Err(error) = result {
            link.failure.get_or_init(|| error);
            ring.shut_down(&link.socket);
        }
    }

    fn heed_answers(&self, link: &Arc<Link<H>>, mut inbound: Inbound, mut buffer: BytesMut) -> Result<(), LinkError> {
        let mut last = None;
        while let Some((answer, _)) = inbound.open(&mut buffer)? {
            last = Some(answer);
        }
        last.into_iter().for_each(|answer| self.shipper.answered(link, answer));
        *link.inbound.lock() = Some((inbound, buffer));
        Ok(())
    }

    /// Whether the core still has an operation. Another core may need its answer, and the kernel its buffers.
    pub fn is_busy(&self) -> bool {
        let has_failed = self.shipper.log.journal().is_some_and(|journal| journal.failure().is_some());
        self.sending.is_some() || self.receiving.is_some() || (self.journal_io.is_busy() && !has_failed)
    }
}

impl<H: Clone> Sending<H> {
    /// `None` if another core has sent everything meanwhile.
    fn start(
        link: &Arc<Link<H>>,
        mut outbound: Outbound,
        shipper: &Shipper<H>,
        ring: &mut impl Ring<Handle = H>,
    ) -> Option<Self> {
        let shipment = shipper.log.shipment(link.shipped(), MOST_SHIPMENT_LEN);
        if let Some(end) = shipment.last().map(|(label, bytes)| label.start + bytes.len()) {
            link.shipped.store(end.0, Ordering::Release);
            link.timed.lock().get_or_insert_with(|| (end, Instant::now()));
        }
        let notes = if shipper.locks.has_news() { shipper.locks.take_news(MOST_LOCK_NOTES) } else { Vec::new() };
        let notes = notes.into_iter().map(|note| (Message::Locks(note), Bytes::new()));

        let wanted = shipper.log.asked_of_journals().min(link.shipped());
        let is_new = link.asked.fetch_max(wanted.0, Ordering::AcqRel) < wanted.0;
        let request = is_new.then(|| (Message::Journal(wanted), Bytes::new()));

        let mut later = Vec::with_capacity(2 * shipment.len() + 1);
        let shipment = shipment.into_iter().map(|(label, bytes)| (Message::Log(label), bytes));
        for (message, bytes) in notes.chain(shipment).chain(request) {
            let mut head = Vec::with_capacity(64);
            outbound.seal(&message, &bytes, &mut head);
            later.extend([head.into(), bytes].into_iter().filter(|part| !part.is_empty()));
        }
        if later.is_empty() {
            *link.outbound.lock() = Some(outbound);
            return None;
        }
        Some(Self { link: link.clone(), outbound, later, is_in_place: false }.send(ring))
    }

    fn send(mut self, ring: &mut impl Ring<Handle = H>) -> Self {
        let (socket, parts) = (self.link.socket.clone(), take_front(&mut self.later));
        self.is_in_place = self.link.sends_in_place.load(Ordering::Relaxed)
            && parts.iter().map(Bytes::len).sum::<usize>() >= LEAST_IN_PLACE_LEN;
        ring.submit(
            LINK_TOKEN,
            if self.is_in_place { Op::SendInPlace { socket, parts } } else { Op::Send { socket, parts } },
        );
        self
    }

    /// Returns itself if there is more to send.
    fn sent(
        mut self,
        result: io::Result<usize>,
        mut parts: Vec<Bytes>,
        ring: &mut impl Ring<Handle = H>,
    ) -> Result<Option<Self>, LinkError> {
        match result.as_ref().map_err(Errno::from_io_error) {
            // The pages count against the limit on locked memory, and older kernels lack the operation.
            Err(Some(Errno::NOMEM | Errno::NOBUFS | Errno::OPNOTSUPP | Errno::INVAL)) if self.is_in_place => {
                self.link.sends_in_place.store(false, Ordering::Relaxed);
            }
            _ => consume(&mut parts, moved(result)?),
        }
        parts.append(&mut self.later);
        self.later = parts;
        if !self.later.is_empty() {
            return Ok(Some(self.send(ring)));
        }
        *self.link.outbound.lock() = Some(self.outbound);
        Ok(None)
    }
}
