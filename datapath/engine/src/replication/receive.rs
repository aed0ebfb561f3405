//! The standby's end: one thread and one ring, which do nothing but check, keep, journal and answer.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use zf_fs::{Clock, InheritedLocks};
use zf_log::{Feed, Inbound, Journal, Mirror, Outbound, Position};

use super::journal::JournalIo;
use super::{Answer, LINK_TOKEN, LinkError, Message, Wire, moved};
use crate::ring::{Done, Op, Ring, consume};
use crate::spin::{Idle, Spinner};

/// The mirror keeps slices of these, so that the log's bytes are not copied again.
const BUFFER_LEN: usize = 2 << 20;
const LEAST_ROOM: usize = 16 << 10;
const LEAST_SHARED_LEN: usize = 64 << 10;
const NAP: Duration = Duration::from_secs(3600);
/// Nothing wakes us when the journal is given up, or an earlier connection's entry ends.
const DOZE: Duration = Duration::from_millis(100);

/// Where a connection's bytes go.
pub struct Recipient {
    pub mirror: Arc<Mirror>,
    pub feed: Feed,
    pub locks: Arc<InheritedLocks>,
}

struct Receiver<R: Ring> {
    ring: R,
    socket: R::Handle,
    inbound: Inbound,
    outbound: Outbound,
    to: Recipient,
    /// As things stand, and as the leader has been told.
    answer: Answer,
    told: Answer,
    /// Set by the first request for it. The leader must hear of no write from before the marker named the journal.
    journal: Option<Arc<Journal>>,
    journal_io: JournalIo<R::Handle>,
    /// A slice keeps its whole buffer alive, which is wasteful if that is full of lock notes. Then small ones are copied.
    has_seen_notes: bool,
    is_sending: bool,
    is_receiving: bool,
}

/// Feeds the mirror until the connection ends. To end it, shut the socket down.
pub fn receive_log<R: Ring>(ring: R, wire: Wire<R::Handle>, to: Recipient, clock: &dyn Clock) -> LinkError {
    let Wire { socket, channel: zf_log::Channel { inbound, outbound }, input } = wire;
    // Each connection begins with all that is locked.
    to.locks.clear();
    let (answer, told, journal, has_seen_notes, is_sending, is_receiving) = Default::default();
    let journal_io = JournalIo::new();
    let mut receiver = Receiver {
        ring,
        socket,
        inbound,
        outbound,
        to,
        answer,
        told,
        journal,
        journal_io,
        has_seen_notes,
        is_sending,
        is_receiving,
    };
    let Err(error) = receiver.run(input, clock);
    receiver.ring.shut_down(&receiver.socket);
    // The kernel must be done with the buffers before they go, and the next connection needs the journal.
    let mut done = Vec::new();
    while receiver.is_busy() && receiver.ring.wait(NAP, &mut done).is_ok() {
        for (_, completion) in done.drain(..) {
            match completion {
                Done::Received(..) => receiver.is_receiving = false,
                Done::Sent(..) => receiver.is_sending = false,
                completion => receiver.journal_written(completion),
            }
        }
    }
    error
}

impl<R: Ring> Receiver<R> {
    fn run(&mut self, input: BytesMut, clock: &dyn Clock) -> Result<Infallible, LinkError> {
        let (mut done, mut spinner) = (Vec::new(), Spinner::default());
        self.take_in(input)?;
        loop {
            if let Some(journal) = &self.journal {
                self.journal_io.start(&mut self.ring, journal, &*self.to.mirror);
                self.answer.journaled = journal.progress();
            }
            if self.answer != self.told && !self.is_sending {
                let mut frame = Vec::with_capacity(64);
                self.outbound.seal(&self.answer, &[], &mut frame);
                self.told = self.answer;
                self.send(vec![frame.into()]);
            }
            let timeout = match spinner.idle(clock.monotonic(), clock) {
                Idle::Sleep if self.journal.as_ref().is_some_and(|journal| journal.in_flight().is_some()) => DOZE,
                Idle::Sleep => NAP,
                _ => Duration::ZERO,
            };
            self.ring.wait(timeout, &mut done)?;
            if !done.is_empty() {
                // Every completion is noted, even after one that has failed.
                done.drain(..).map(|(_, completion)| self.complete(completion)).fold(Ok(()), Result::and)?;
                spinner.worked(clock.monotonic());
            }
        }
    }

    fn complete(&mut self, completion: Done<R::Handle>) -> Result<(), LinkError> {
        match completion {
            Done::Received(result, buffer) => {
                self.is_receiving = false;
                moved(result)?;
                self.take_in(buffer)
            }
            Done::Sent(result, mut parts) => {
                self.is_sending = false;
                consume(&mut parts, moved(result)?);
                if !parts.is_empty() {
                    self.send(parts);
                }
                Ok(())
            }
            completion => {
                self.journal_written(completion);
                Ok(())
            }
        }
    }

    fn journal_written(&mut self, completion: Done<R::Handle>) {
        self.journal_io.complete(&mut self.ring, self.journal.as_ref().expect("it is being written"), completion);
    }

    fn is_busy(&self) -> bool {
        self.is_sending || self.is_receiving || self.journal_io.is_busy()
    }

    fn want_journaled(&mut self, position: Position) {
        self.journal = self.to.mirror.journal().cloned();
        self.journal.as_ref().expect("the leader asks only for a journal that this node has reported").want(position);
    }

    fn send(&mut self, parts: Vec<Bytes>) {
        self.is_sending = true;
        self.ring.submit(LINK_TOKEN, Op::Send { socket: self.socket.clone(), parts });
    }

    /// Accepts every whole frame, and receives on.
    fn take_in(&mut self, mut buffer: BytesMut) -> Result<(), LinkError> {
        while let Some((message, bytes)) = self.inbound.open(&mut buffer)? {
            match message {
                Message::Log(label) => {
                    let is_copied = self.has_seen_notes && bytes.len() < LEAST_SHARED_LEN;
                    let bytes = if is_copied { Bytes::copy_from_slice(&bytes) } else { bytes };
                    self.answer.accepted = self.to.mirror.accept(self.to.feed, label, bytes)?;
                }
                Message::Journal(position) => self.want_journaled(position),
                Message::Locks(note) => {
                    self.has_seen_notes = true;
                    self.to.locks.note(note);
                }
            }
        }
        if buffer.capacity() < Inbound::wanted_len(&buffer)?.max(LEAST_ROOM) {
            let mut fresh = BytesMut::with_capacity(BUFFER_LEN);
            fresh.extend_from_slice(&buffer);
            buffer = fresh;
        }
        self.is_receiving = true;
        self.ring.submit(LINK_TOKEN, Op::Receive { socket: self.socket.clone(), buffer });
        Ok(())
    }
}
