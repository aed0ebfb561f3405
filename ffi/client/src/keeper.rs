//! The one thread of a client. It does the I/O that no caller is waiting for, notices a server that has gone, and finds the next.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::MutexGuard;
use rustix::event::{PollFd, PollFlags};

use crate::connection::{Connection, Guard, now};
use crate::link::wait_for_any;
use crate::probe::{Candidate, Search, Wanted};
use crate::replay::Replay;
use crate::target::Target;

/// The longest that a request lies unsent. Ticking is cheaper than being woken for each.
const TICK: Duration = Duration::from_millis(2);
const TICKS_BEFORE_DOZING: u32 = 50;
/// A client with open files asks this often whether the server lives, since a successor keeps its locks for only 2 s.
const IDLE_PING: Duration = Duration::from_millis(500);
/// A server that owes a reply and has been silent for so long is asked whether it lives; has the other targets probed; is left.
const PING_AFTER: Duration = Duration::from_millis(150);
const SEARCH_AFTER: Duration = Duration::from_millis(300);
const LEAVE_AFTER: Duration = Duration::from_secs(15);
/// A server that lets us in and then fails every request must not be dialled in a tight loop.
const LEAST_STAY: Duration = Duration::from_millis(10);
/// For so long, a replay that meets EIO is repeated.
const REPLAY_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Keeper {
    connection: Arc<Connection>,
    targets: Vec<Target>,
    client_id: Arc<[u8]>,
    search: Option<Search>,
    /// The beginning of the silence in which we last sent a ping.
    pinged: Option<Duration>,
    quiet_ticks: u32,
    moved_at: Duration,
    first_replay_at: Option<Duration>,
}

impl Keeper {
    pub fn new(connection: Arc<Connection>, targets: Vec<Target>, client_id: Arc<[u8]>) -> Self {
        Self {
            connection,
            targets,
            client_id,
            search: None,
            pinged: None,
            quiet_ticks: 0,
            moved_at: Duration::ZERO,
            first_replay_at: None,
        }
    }

    pub fn run(mut self) {
        let connection = self.connection.clone();
        let Ok(mut state) = connection.lock() else { return };
        while !state.is_closed {
            connection.receive(&mut state, false);
            let is_suspect = self.watch(&mut state);
            connection.send(&mut state);
            if state.wire.is_none() {
                state.session.expire(now());
            }
            state.wake_sleepers(true);
            if is_suspect {
                self.search(&mut state);
            } else {
                self.search = None;
                self.rest(&mut state);
            }
        }
    }

    /// Returns whether another server should be looked for.
    fn watch(&mut self, state: &mut Guard<'_>) -> bool {
        let (time, state) = (now(), &mut **state);
        let Some(wire) = &mut state.wire else { return true };
        let silence = time.saturating_sub(wire.last_heard);
        if !state.session.expects_reply() {
            if let Some(outbox) =
                wire.outbox.as_mut().filter(|_| state.session.has_open_files() && silence >= IDLE_PING)
            {
                state.session.ping(time, outbox);
                (wire.last_heard, self.pinged) = (time, Some(time));
            }
            return false;
        }
        if let Some(outbox) =
            wire.outbox.as_mut().filter(|_| silence >= PING_AFTER && self.pinged != Some(wire.last_heard))
        {
            state.session.ping(time, outbox);
            self.pinged = Some(wire.last_heard);
        }
        if silence >= LEAVE_AFTER {
            self.connection.lose(state, &io::Error::other("the server does not answer"));
        }
        silence >= SEARCH_AFTER
    }

    fn rest(&mut self, state: &mut Guard<'_>) {
        let is_busy = std::mem::take(&mut state.is_busy) || state.session.has_backlog();
        self.quiet_ticks = if is_busy { 0 } else { self.quiet_ticks.saturating_add(1) };
        if self.quiet_ticks < TICKS_BEFORE_DOZING {
            return MutexGuard::unlocked(state, || std::thread::sleep(TICK));
        }
        let Some(socket) = state.wire.as_ref().map(|wire| wire.socket.clone()) else { return };
        let timeout = if state.session.expects_reply() { 10 * TICK } else { IDLE_PING };
        let bell = &self.connection.bell;
        state.keeper_dozes = true;
        MutexGuard::unlocked(state, || {
            wait_for_any(&mut [PollFd::new(bell, PollFlags::IN), PollFd::new(&*socket, PollFlags::RDHUP)], timeout);
            // It fails if the bell has not rung.
            let _ = rustix::io::read(bell, &mut [0; 8]);
        });
        state.keeper_dozes = false;
    }

    /// The old connection is kept meanwhile: its server may only be slow.
    fn search(&mut self, state: &mut Guard<'_>) {
        let last = state.session.server;
        let finding = MutexGuard::unlocked(state, || {
            std::thread::sleep((self.moved_at + LEAST_STAY).saturating_sub(now()));
            match self.search.take().map_or_else(|| Search::start(&self.targets, Wanted::Same(last.terms)), Ok) {
                Ok(search) => self.search.insert(search).next(10 * TICK),
                Err(error) => {
                    tracing::warn!("cannot start a thread to probe with: {error}");
                    std::thread::sleep(IDLE_PING);
                    None
                }
            }
        });
        match finding {
            Some((index, Ok(candidate))) if state.wire.is_none() || candidate.server.epoch > last.epoch => {
                match self.move_to(candidate, state) {
                    Ok(()) => tracing::info!("connected to {}", self.targets[index]),
                    Err(error) => tracing::warn!("cannot restore the session on {}: {error}", self.targets[index]),
                }
            }
            Some((index, Err(error))) => tracing::debug!("{}: {error}", self.targets[index]),
            _ => {}
        }
    }

    fn move_to(&mut self, Candidate { mut link, server }: Candidate, state: &mut Guard<'_>) -> io::Result<()> {
        state.hang_up();
        let (last_epoch, root) = (state.session.server.epoch, state.session.root);
        let mut files = state.session.begin_replay();
        let is_last_attempt = now() > *self.first_replay_at.get_or_insert_with(now) + REPLAY_PATIENCE;
        let mut replay =
            Replay { link: &mut link, server, last_epoch, root, client_id: &self.client_id, is_last_attempt };
        let replayed = MutexGuard::unlocked(state, || replay.run(&mut files));

        let succeeded = replayed.is_ok() && !state.is_closed;
        let lost = files.iter().filter(|file| succeeded && file.loss.is_some()).count();
        if lost > 0 {
            tracing::warn!("{lost} open files could not be restored, or have lost a lock, and now give ESTALE");
        }
        state.session.end_replay(files, succeeded.then_some(server), now());
        if succeeded {
            state.adopt(link);
            // Its other findings are as old as the replay is long.
            (self.search, self.quiet_ticks, self.moved_at, self.first_replay_at) = (None, 0, now(), None);
        }
        replayed
    }
}
