//! The session and its current socket, shared by the threads that make calls.
//!
//! No thread stands between a caller and the socket, because waking one costs more than a request does. One waiting caller
//! reads for all, and hands that job on when its own reply has come. The keeper steps in when nobody waits.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use rustix::event::{EventfdFlags, PollFlags, eventfd};
use rustix::process::{Pid, getpid};
use rustix::time::{ClockId, clock_gettime};

use crate::error::{Error, Result};
use crate::link::{Inbox, Link, Outbox, Socket};
use crate::options::Options;
use crate::session::{CallId, Session};

/// Requests gather until somebody waits for one, the keeper comes by, or there are this many bytes.
const BATCH_LEN: usize = 128 << 10;
/// How often a waiting thread asks whether it has been interrupted.
pub(crate) const NAP: Duration = Duration::from_millis(100);
/// A reader polls for this long before it sleeps, while replies tend to come that soon.
const SPIN: Duration = Duration::from_micros(150);
const MOST_SPIN_CREDIT: u8 = 16;

/// The limit on retries must count the time for which the machine slept.
pub(crate) fn now() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().expect("the machine has booted")
}

pub(crate) struct Connection {
    state: Mutex<State>,
    pub options: Options,
    /// Wakes the keeper.
    pub bell: OwnedFd,
    process: Pid,
}

pub(crate) type Guard<'a> = MutexGuard<'a, State>;

pub(crate) struct State {
    pub session: Session,
    pub wire: Option<Wire>,
    pub is_closed: bool,
    /// Whether the keeper needs its bell to notice a call.
    pub keeper_dozes: bool,
    /// Whether a call has been made since the keeper last looked.
    pub is_busy: bool,
    sleepers: Vec<(CallId, Thread)>,
    spin_credit: u8,
}

/// The socket in use. The thread that sends or receives takes the buffer for that out of here meanwhile.
pub(crate) struct Wire {
    pub socket: Arc<Socket>,
    inbox: Option<Inbox>,
    pub outbox: Option<Outbox>,
    /// Whether the socket was full when it was last written to.
    is_full: bool,
    /// When the server last showed life, or began to owe a reply.
    pub last_heard: Duration,
}

impl State {
    pub fn adopt(&mut self, link: Link) {
        let (socket, inbox, outbox) = (Arc::new(link.socket), Some(link.inbox), Some(Outbox::default()));
        self.wire = Some(Wire { socket, inbox, outbox, is_full: false, last_heard: now() });
    }

    pub fn hang_up(&mut self) {
        if let Some(wire) = self.wire.take() {
            wire.socket.shut();
            self.session.disconnect();
        }
    }

    /// Wakes the callers that have their answers, and one more if nobody is reading for them.
    pub fn wake_sleepers(&mut self, needs_reader: bool) {
        let mut needs_reader = needs_reader && self.wire.as_ref().is_some_and(|wire| wire.inbox.is_some());
        self.sleepers.retain(|(id, thread)| {
            let wakes = self.session.is_answered(*id) || std::mem::take(&mut needs_reader);
            if wakes {
                thread.unpark();
            }
            !wakes
        });
    }

    fn wire_of(&mut self, socket: &Arc<Socket>) -> Option<&mut Wire> {
        self.wire.as_mut().filter(|wire| Arc::ptr_eq(&wire.socket, socket))
    }
}

impl Connection {
    pub fn new(session: Session, link: Link, options: Options) -> Result<Self> {
        let (wire, is_closed, keeper_dozes, is_busy, sleepers, spin_credit) = Default::default();
        let mut state = State { session, wire, is_closed, keeper_dozes, is_busy, sleepers, spin_credit };
        state.adopt(link);
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { state: Mutex::new(state), options, bell, process: getpid() })
    }

    /// A forked child has no keeper, shares the parent's socket, and may have inherited the lock as taken.
    pub fn lock(&self) -> Result<Guard<'_>> {
        if getpid() == self.process { Ok(self.state.lock()) } else { Err(Error::Forked) }
    }

    /// Lets `change` add to the backlog, and sees to it that the backlog will be sent.
    pub fn with_session<T>(&self, change: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let mut state = self.lock()?;
        if state.is_closed {
            return Err(Error::Closed);
        }
        let result = change(&mut state.session);
        state.is_busy = true;
        self.rouse_keeper(&mut state);
        if state.session.backlog_len() >= BATCH_LEN {
            self.send(&mut state);
        }
        result
    }

    fn rouse_keeper(&self, state: &mut State) {
        if std::mem::take(&mut state.keeper_dozes) {
            // It fails only if the bell has been rung 2^64 times already.
            let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        }
    }

    /// With an outcome, the call is no longer the caller's. After an error it still is.
    pub fn wait(&self, id: CallId) -> Result<Result<Bytes>> {
        let (mut state, mut next_check) = (self.lock()?, None);
        while !state.session.is_answered(id) {
            self.send(&mut state);
            if state.session.is_answered(id) {
                break;
            }
            if !self.receive(&mut state, true) {
                Self::sleep(&mut state, id);
            }
            if now() >= *next_check.get_or_insert_with(|| now() + NAP) {
                state.wake_sleepers(true);
                if MutexGuard::unlocked(&mut state, || self.options.gives_up()) {
                    break;
                }
                next_check = None;
            }
        }
        state.wake_sleepers(true);
        state.session.is_answered(id).then(|| state.session.take(id)).flatten().ok_or(Error::Interrupted)
    }

    fn sleep(state: &mut Guard<'_>, id: CallId) {
        // The reader waits only for input, so the rest of what we could not send is ours to watch.
        if let Some(wire) = state.wire.as_ref().filter(|wire| wire.outbox.as_ref().is_some_and(|out| !out.is_empty())) {
            let socket = wire.socket.clone();
            return MutexGuard::unlocked(state, || socket.wait(PollFlags::OUT, NAP / 10));
        }
        state.sleepers.push((id, thread::current()));
        MutexGuard::unlocked(state, || thread::park_timeout(NAP));
        state.sleepers.retain(|(sleeper, _)| *sleeper != id);
    }

    /// Sends what the socket takes of the backlog. If another thread is sending, it will find the backlog too.
    pub fn send(&self, state: &mut Guard<'_>) {
        loop {
            let State { session, wire: Some(wire), .. } = &mut **state else { return };
            let Some(outbox) = &mut wire.outbox else { return };
            let time = now();
            if !session.expects_reply() && session.has_backlog() {
                wire.last_heard = time;
            }
            session.transmit(time, outbox);
            let Some(mut outbox) = wire.outbox.take_if(|outbox| !outbox.is_empty()) else { return };
            let socket = wire.socket.clone();
            let sent = MutexGuard::unlocked(state, || outbox.send(&socket));

            let Some(wire) = state.wire_of(&socket) else { continue };
            let is_full = !wire.outbox.insert(outbox).is_empty();
            let was_full = std::mem::replace(&mut wire.is_full, is_full);
            match sent {
                // Over a slow link, one large write can keep the server from answering for a long time.
                Ok(true) if was_full => wire.last_heard = time,
                Ok(_) => {}
                Err(error) => return self.lose(state, &error),
            }
            if is_full || !state.session.has_backlog() {
                return;
            }
        }
    }

    /// Reads once, unless there is no socket or another thread is reading. Returns whether it did.
    pub fn receive(&self, state: &mut Guard<'_>, blocks: bool) -> bool {
        let spins = blocks && state.spin_credit >= MOST_SPIN_CREDIT / 4;
        let Some(wire) = &mut state.wire else { return false };
        let Some(mut inbox) = wire.inbox.take() else { return false };
        let has_more_to_send = wire.outbox.as_ref().is_some_and(|outbox| !outbox.is_empty());
        let (socket, began) = (wire.socket.clone(), now());
        let received = MutexGuard::unlocked(state, || {
            while spins && !has_more_to_send && now() < began + SPIN {
                if inbox.receive(&socket)? {
                    return Ok(true);
                }
                // The server may need this very CPU.
                thread::yield_now();
            }
            if blocks {
                socket.wait(if has_more_to_send { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN }, NAP);
            }
            inbox.receive(&socket)
        });
        let ended = now();
        if blocks {
            let credit = state.spin_credit;
            state.spin_credit = if ended < began + SPIN { (credit + 1).min(MOST_SPIN_CREDIT) } else { credit / 2 };
        }
        let Some(wire) = state.wire_of(&socket) else { return true };
        if matches!(received, Ok(true)) {
            wire.last_heard = ended;
        }
        match received.and_then(|_| dispatch(&mut inbox, &mut state.session)) {
            Ok(()) => state.wire.as_mut().expect("the lock has been held").inbox = Some(inbox),
            Err(error) => self.lose(state, &error),
        }
        state.wake_sleepers(false);
        true
    }

    pub fn lose(&self, state: &mut State, why: &io::Error) {
        tracing::warn!("the connection is lost, and calls wait for the next: {why}");
        state.hang_up();
        self.rouse_keeper(state);
    }

    /// Fails all calls, present and future.
    pub fn close(&self) {
        let Ok(mut state) = self.lock() else { return };
        // Without its last clunks, the server would keep unlinked files for a client that might come back.
        self.send(&mut state);
        state.is_closed = true;
        state.hang_up();
        state.session.close();
        state.wake_sleepers(false);
        self.rouse_keeper(&mut state);
    }
}

/// Goes on past a refusal, since each further reply saves a retry.
fn dispatch(inbox: &mut Inbox, session: &mut Session) -> io::Result<()> {
    let mut result = Ok(());
    while let Some(frame) = inbox.next_frame()? {
        result = result.and(session.receive(frame));
    }
    result
}
