//! One client's connection, as a value that is told what its socket did and says what it should do next.

mod inbox;
mod order;
mod outbox;
mod requests;

use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use zf_fs::Errno;
use zf_wire::{Tag, frame_len};

use self::inbox::{Inbox, LargeFrame};
use self::requests::{Admission, Requests};
use crate::budget::Account;
use crate::core::TICK;
use crate::engine::Shared;
use crate::jobs::INLINE_LEN;
use crate::session::error_reply;
use crate::worker::Worker;

const fn ticks(time: Duration) -> u32 {
    (time.as_millis() / TICK.as_millis()) as u32
}

/// A client that holds memory, by leaving replies unread or a large frame unfinished, is dropped after this long.
const PATIENCE_TICKS: u32 = ticks(Duration::from_secs(30));
/// Z clients give up on a server that is silent for 3 s after a probe.
const SIGN_OF_LIFE_TICKS: u32 = ticks(Duration::from_secs(1));
/// Waits longer than this stop the ledger's clock. It is well within the 30 s by which receipts outlast retries.
const LONG_WAIT_TICKS: u32 = ticks(Duration::from_secs(5));

pub(crate) struct Connection {
    inbox: Inbox,
    requests: Requests,
    account: Account,
    state: State,
    /// Whether the frame at the front of the inbox has to wait, and with it the socket.
    is_paused: bool,
    paused_ticks: u32,
    /// Ticks since the socket last moved, while the client owed us progress.
    stuck_ticks: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// No more requests are read, but replies still go out.
    Draining,
    /// Nothing goes out either. Requests that were read still run, as the client may count on them.
    Broken,
}

impl Connection {
    pub fn new(id: u64) -> Self {
        Self {
            inbox: Inbox::new(),
            requests: Requests::new(id),
            account: Account::default(),
            state: State::Open,
            is_paused: false,
            paused_ticks: 0,
            stuck_ticks: 0,
        }
    }

    pub fn received(&mut self, result: io::Result<usize>, buffer: BytesMut, worker: &mut Worker) {
        self.inbox.received(*result.as_ref().unwrap_or(&0), buffer);
        if !self.requests.outbox.is_sending() {
            self.stuck_ticks = 0;
        }
        match result {
            Ok(0) => self.end(State::Draining, &worker.shared),
            Ok(_) => self.handle_frames(worker),
            Err(_) => self.end(State::Broken, &worker.shared),
        }
    }

    pub fn sent(&mut self, result: io::Result<usize>, parts: Vec<Bytes>, worker: &mut Worker) {
        self.requests.outbox.sent(*result.as_ref().unwrap_or(&0), parts);
        self.stuck_ticks = 0;
        if result.is_err() {
            self.end(State::Broken, &worker.shared);
        } else if self.is_paused {
            self.handle_frames(worker);
        }
    }

    pub fn resume(&mut self, worker: &mut Worker) {
        self.requests.resume(worker);
        if self.is_paused {
            self.handle_frames(worker);
        }
    }

    fn handle_frames(&mut self, worker: &mut Worker) {
        let Some(mut input) = self.inbox.buffer.take_if(|_| self.state == State::Open) else { return };
        let shared = worker.shared.clone();
        self.is_paused = false;
        let violation = loop {
            let len = match frame_len(&input, self.requests.session.msize()) {
                Ok(Some(len)) => len,
                Ok(None) => break None,
                Err(error) => break Some(error.to_string()),
            };
            let mut is_paid = false;
            if len > inbox::MOST_LEN {
                let was_paid = self.inbox.large.is_some_and(|frame| frame.is_paid);
                is_paid = was_paid || input.len() >= len || self.account.cover(&shared, self.requests.memory(), len);
                if is_paid && !was_paid && !self.requests.outbox.is_sending() {
                    self.stuck_ticks = 0;
                }
                self.inbox.large = Some(LargeFrame { len, received: input.len(), is_paid });
                self.is_paused = !is_paid;
            }
            if input.len() < len {
                break None;
            }
            let pay = |used, more| is_paid || self.account.cover(&shared, used, more);
            match self.requests.offer(&input[..len], worker, pay) {
                Admission::Done => input.advance(len),
                // A small frame is copied out, so that it does not keep the whole buffer alive.
                Admission::Park if len <= INLINE_LEN => {
                    self.requests.park(Bytes::copy_from_slice(&input[..len]), worker);
                    input.advance(len);
                }
                Admission::Park => self.requests.park(input.split_to(len).freeze(), worker),
                Admission::Later => {
                    self.is_paused = true;
                    break None;
                }
                Admission::Violation(reason) => break Some(reason.to_owned()),
            }
            (self.inbox.large, self.paused_ticks) = (None, 0);
        };
        self.inbox.buffer = Some(input);
        if let Some(reason) = violation {
            tracing::warn!("closing a connection: {reason}");
            self.end(State::Draining, &shared);
        }
    }

    /// What to send now, if anything.
    pub fn take_output(&mut self, may_answer: bool) -> Option<Vec<Bytes>> {
        if self.state == State::Broken {
            self.requests.outbox.discard();
        }
        if may_answer { self.requests.outbox.take() } else { None }
    }

    /// A buffer to receive into, if the socket should be read now. Also returns memory that is no longer used.
    pub fn take_input_buffer(&mut self, shared: &Shared) -> Option<BytesMut> {
        self.account.settle(shared, self.requests.memory() + self.inbox.memory());
        if self.state != State::Open || self.is_paused {
            return None;
        }
        let next_len = frame_len(self.inbox.buffer.as_ref()?, u32::MAX).expect("the length was checked");
        self.inbox.take(next_len.unwrap_or(0))
    }

    /// Whether `resume` should be called when `progress` rings.
    pub fn is_waiting(&self) -> bool {
        !self.requests.is_empty() || self.is_paused
    }

    /// Whether nothing ties the connection to its core: no operation on the ring, and no request that waits.
    pub fn can_move(&self) -> bool {
        self.state == State::Open && self.ring_is_done() && !self.is_waiting()
    }

    fn ring_is_done(&self) -> bool {
        self.inbox.buffer.is_some() && !self.requests.outbox.is_sending()
    }

    pub fn tick(&mut self, shared: &Shared) {
        self.paused_ticks = if self.is_paused { self.paused_ticks + 1 } else { 0 };
        if self.requests.tick().max(self.paused_ticks) > LONG_WAIT_TICKS {
            shared.fs.hold_receipts();
        }
        let outbox = &mut self.requests.outbox;
        if self.paused_ticks > SIGN_OF_LIFE_TICKS && self.requests.session.speaks_z() && outbox.len() == 0 {
            // The client's probe is stuck behind what we do not read. It ignores this frame, but takes heart.
            error_reply(Errno::AGAIN).encode(Tag::NONE, &mut outbox.tail);
        }
        outbox.shrink();

        // Frames that were left half sent and cannot get their room back must go too, or they would block each other.
        let holds_frame = self.inbox.large.is_some_and(|frame| !self.is_paused || frame.received > 2 * inbox::MOST_LEN);
        self.stuck_ticks = if outbox.is_sending() || holds_frame { self.stuck_ticks + 1 } else { 0 };
        if let Some(frame) = &mut self.inbox.large {
            frame.is_paid &= self.stuck_ticks <= 1;
        }
        if self.stuck_ticks == PATIENCE_TICKS {
            tracing::warn!("closing a connection: the client has stopped in the middle of a transfer");
            self.end(State::Broken, shared);
        }
    }

    pub fn stop_reading(&mut self) {
        if self.state == State::Open {
            self.state = State::Draining;
        }
        (self.is_paused, self.inbox.large) = (false, None);
    }

    pub fn abandon(&mut self, shared: &Shared) {
        self.requests.abandon();
        self.end(State::Broken, shared);
    }

    fn end(&mut self, state: State, shared: &Shared) {
        self.stop_reading();
        if state == State::Broken {
            self.state = state;
        }
        // The client may be reconnecting already, and must not run into its own locks.
        self.requests.session.unlock_all(shared);
    }

    /// Whether the socket should be shut down, which also ends any operation on it.
    pub fn is_done_with_socket(&self) -> bool {
        match self.state {
            State::Open => false,
            State::Draining => self.requests.is_empty() && self.requests.outbox.len() == 0,
            State::Broken => true,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.is_done_with_socket() && self.requests.is_empty() && self.ring_is_done()
    }

    pub fn close(mut self, shared: &Shared) {
        self.requests.session.reset(shared);
        self.account.settle(shared, 0);
    }
}
