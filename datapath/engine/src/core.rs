//! One core's event loop.

use std::io;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;
use zf_log::{Position, Rings};

use crate::balance::{self, CoreState, Handover};
use crate::connection::Connection;
use crate::disk::{DiskError, SegmentIo, WRITE_TOKEN};
use crate::engine::{Farewell, Shared};
use crate::replication::{JOURNAL_TOKEN, LINK_TOKEN, Shipper, Shipping};
use crate::ring::{Done, Op, Ring, Token};
use crate::spin::{Idle, Spinner};
use crate::worker::Worker;

pub(crate) const TICK: Duration = Duration::from_millis(500);
/// How long a stop waits for requests that are under way.
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// Over all cores. Each has a small buffer that the memory budget does not count.
const MAX_CONNECTIONS: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CoreError {
    #[error("the ring failed: {0}")]
    Ring(#[source] io::Error),
    #[error(transparent)]
    Disk(#[from] DiskError),
}

/// The connections on their way to each core.
pub(crate) type Arrivals<H> = Arc<[Mutex<Vec<(H, Connection)>>]>;

pub(crate) struct Core<R: Ring> {
    number: usize,
    ring: R,
    waker: Waker,
    shared: Arc<Shared>,
    worker: Worker,
    disk: SegmentIo<R::Handle>,
    shipping: Option<Shipping<R::Handle>>,
    spinner: Spinner,

    listeners: Vec<R::Handle>,
    /// Listeners whose accept failed, to be tried again at the next tick.
    resting: Vec<Token>,
    arrivals: Arrivals<R::Handle>,
    handover: Handover,
    clients: Slab<Client<R::Handle>>,
    /// Clients that may have something to send, receive or close.
    touched: Vec<usize>,
    /// Clients that wait for `progress`.
    waiting: Vec<usize>,

    /// Whether replies are being held back for want of authority.
    holds_replies: bool,
    progress_seen: Rings,
    next_tick: Duration,
    stop: Stop,
}

struct Client<H> {
    socket: H,
    connection: Connection,
    is_touched: bool,
    is_waiting: bool,
    is_shut_down: bool,
    /// Whether it has sent something since the last tick.
    is_busy: bool,
}

#[derive(Clone, Copy)]
enum Stop {
    NotAsked,
    Draining { deadline: Duration },
    Flushing { through: Position },
}

impl<R: Ring> Core<R> {
    pub fn new(
        number: usize,
        ring: R,
        shared: Arc<Shared>,
        arrivals: Arrivals<R::Handle>,
        listeners: Vec<R::Handle>,
        shipper: Option<Arc<Shipper<R::Handle>>>,
    ) -> Self {
        let waker = ring.waker();
        shared.cores[number].waker.get_or_init(|| waker.clone());
        if number == 0 {
            shared.log.set_writer(waker.clone());
        }
        Self {
            number,
            ring,
            waker,
            worker: Worker::new(number, shared.clone()),
            disk: SegmentIo::new(shared.clone()),
            shipping: shipper.map(Shipping::new),
            spinner: Spinner::default(),
            resting: (0..listeners.len()).map(Token).collect(),
            listeners,
            arrivals,
            handover: Handover::default(),
            clients: Slab::new(),
            touched: Vec::new(),
            waiting: Vec::new(),
            holds_replies: false,
            progress_seen: shared.log.progress.rings(),
            next_tick: Duration::ZERO,
            stop: Stop::NotAsked,
            shared,
        }
    }

    pub fn run(mut self) -> Result<(), CoreError> {
        let mut done = Vec::new();
        loop {
            let now = self.shared.fs.clock().monotonic();
            if now >= self.next_tick {
                self.tick(now);
            }
            self.admit_arrivals();
            self.resume_waiting();
            if self.shared.log.gate().turns_away() {
                self.shared.lock_grace.restart(now);
                self.for_each_connection(Connection::abandon);
            }
            if self.has_stopped(now) {
                return Ok(());
            }
            // First, so that the standby works while the replies go out.
            if let Some(shipping) = &mut self.shipping {
                shipping.start(&mut self.ring);
            }
            self.settle_touched();
            self.disk.start(&mut self.ring, &mut self.worker);

            let timeout = self.timeout(now);
            self.ring.wait(timeout, &mut done).map_err(CoreError::Ring)?;
            if !timeout.is_zero() {
                self.state().asleep.store(false, Ordering::Relaxed);
            }
            let mut worked = !done.is_empty();
            for (token, completion) in done.drain(..) {
                self.complete(token, completion)?;
            }
            // One job a turn, so that small requests are read and answered between the parts of a large one.
            if let Some(job) = self.shared.jobs.take() {
                job(&mut self.worker);
                worked = true;
            }
            if worked {
                self.spinner.worked(self.shared.fs.clock().monotonic());
            }
        }
    }

    fn state(&self) -> &CoreState {
        &self.shared.cores[self.number]
    }

    fn timeout(&mut self, now: Duration) -> Duration {
        let awaits_progress = !self.waiting.is_empty()
            || self.holds_replies
            || !matches!(self.stop, Stop::NotAsked)
            || self.disk.has_queue();
        let progress = &self.shared.log.progress;
        if self.shared.jobs.len() > 0 || (awaits_progress && progress.rings() != self.progress_seen) {
            return Duration::ZERO;
        }
        match self.spinner.idle(now, &**self.shared.fs.clock()) {
            Idle::Submit => {}
            Idle::Poll => self.state().last_idle.set(now),
            Idle::Crowded => {
                self.handover = balance::make_way(&self.shared.cores, self.number, self.shared.fs.clock().monotonic());
            }
            Idle::Sleep if awaits_progress && progress.listen(self.progress_seen, &self.waker).is_ready() => {}
            Idle::Sleep => {
                self.state().last_idle.set(now);
                self.state().asleep.store(true, Ordering::Relaxed);
                return self.next_tick - now;
            }
        }
        Duration::ZERO
    }

    fn complete(&mut self, token: Token, completion: Done<R::Handle>) -> Result<(), CoreError> {
        match completion {
            Done::Accepted(socket) => self.accepted(token, socket),
            Done::Received(..) | Done::Sent(..) if token == LINK_TOKEN => {
                self.shipping.as_mut().expect("only a pair has a link").complete(&mut self.ring, completion);
            }
            Done::Opened(..) | Done::Written(..) if token == JOURNAL_TOKEN => {
                self.shipping.as_mut().expect("only a pair has journals").complete(&mut self.ring, completion);
            }
            Done::Received(result, buffer) => {
                self.clients[token.0].is_busy = true;
                self.clients[token.0].connection.received(result, buffer, &mut self.worker);
                self.touch(token.0);
            }
            Done::Sent(result, parts) => {
                self.clients[token.0].connection.sent(result, parts, &mut self.worker);
                self.touch(token.0);
            }
            Done::Opened(file) if token != WRITE_TOKEN => {
                self.disk.opened(&mut self.ring, token, file, &mut self.worker)
            }
            Done::Read(result, buffer) => self.disk.read(token, result, buffer, &mut self.worker),
            Done::Opened(..) | Done::Written(..) => self.disk.written(&mut self.ring, completion)?,
        }
        Ok(())
    }

    fn accepted(&mut self, listener: Token, socket: io::Result<R::Handle>) {
        if !matches!(self.stop, Stop::NotAsked) {
            return;
        }
        let socket = match socket {
            Ok(socket) => socket,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                return self.resting.push(listener);
            }
        };
        self.ring.submit(listener, Op::Accept { listener: self.listeners[listener.0].clone() });
        let cores = &self.shared.cores;
        if cores.iter().map(|core| core.connections.load(Ordering::Relaxed)).sum::<usize>() >= MAX_CONNECTIONS {
            return tracing::warn!("refusing a connection: {MAX_CONNECTIONS} are open");
        }
        let connection = Connection::new(self.shared.next_connection.fetch_add(1, Ordering::Relaxed));
        self.send_to(balance::emptiest(cores), socket, connection);
    }

    fn send_to(&self, core: usize, socket: R::Handle, connection: Connection) {
        self.shared.cores[core].connections.fetch_add(1, Ordering::Release);
        self.arrivals[core].lock().push((socket, connection));
        self.shared.cores[core].wake();
    }

    fn admit_arrivals(&mut self) {
        // A core that has begun its last flush must not run requests that the flush would not cover.
        let is_flushing = matches!(self.stop, Stop::Flushing { .. });
        if is_flushing || self.state().connections.load(Ordering::Acquire) == self.clients.len() {
            return;
        }
        let arrivals = mem::take(&mut *self.arrivals[self.number].lock());
        for (socket, mut connection) in arrivals {
            if !matches!(self.stop, Stop::NotAsked) {
                connection.stop_reading();
            }
            let (is_touched, is_waiting, is_shut_down, is_busy) = Default::default();
            let key = self.clients.insert(Client { socket, connection, is_touched, is_waiting, is_shut_down, is_busy });
            self.touch(key);
        }
    }

    fn remove(&mut self, key: usize) -> Client<R::Handle> {
        self.waiting.retain(|&waiting| waiting != key);
        self.state().connections.fetch_sub(1, Ordering::Relaxed);
        self.clients.remove(key)
    }

    fn resume_waiting(&mut self) {
        let rings = self.shared.log.progress.rings();
        if mem::replace(&mut self.progress_seen, rings) == rings {
            return;
        }
        if mem::take(&mut self.holds_replies) {
            self.for_each_connection(|_, _| {});
        }
        for key in mem::take(&mut self.waiting) {
            self.clients[key].is_waiting = false;
            self.clients[key].connection.resume(&mut self.worker);
            self.touch(key);
        }
    }

    fn touch(&mut self, key: usize) {
        let client = &mut self.clients[key];
        if !mem::replace(&mut client.is_touched, true) {
            self.touched.push(key);
        }
        if client.connection.is_waiting() && !mem::replace(&mut client.is_waiting, true) {
            self.waiting.push(key);
        }
    }

    /// Sends all that each connection has to say in one operation, and listens for more.
    fn settle_touched(&mut self) {
        if self.touched.is_empty() {
            return;
        }
        // This comes after the requests have run, so no successor can have served before they did.
        let may_answer = self.shared.log.gate().has_authority(|| self.shared.fs.clock().boot_time());
        self.holds_replies |= !may_answer;
        let mut touched = mem::take(&mut self.touched);
        for key in touched.drain(..) {
            let client = &mut self.clients[key];
            let connection = &mut client.connection;
            client.is_touched = false;
            if self.handover.count > 0 && connection.can_move() {
                self.handover.count -= 1;
                let Client { socket, connection, .. } = self.remove(key);
                self.send_to(self.handover.to, socket, connection);
                continue;
            }
            if let Some(parts) = connection.take_output(may_answer) {
                self.ring.submit(Token(key), Op::Send { socket: client.socket.clone(), parts });
            }
            if let Some(buffer) = connection.take_input_buffer(&self.shared) {
                self.ring.submit(Token(key), Op::Receive { socket: client.socket.clone(), buffer });
            }
            if connection.is_done_with_socket() && !mem::replace(&mut client.is_shut_down, true) {
                self.ring.shut_down(&client.socket);
            }
            if connection.is_finished() {
                self.remove(key).connection.close(&self.shared);
            }
        }
        self.touched = touched;
    }

    fn for_each_connection(&mut self, mut action: impl FnMut(&mut Connection, &Shared)) {
        for (key, client) in &mut self.clients {
            action(&mut client.connection, &self.shared);
            if !mem::replace(&mut client.is_touched, true) {
                self.touched.push(key);
            }
        }
    }

    fn tick(&mut self, now: Duration) {
        self.next_tick = now + TICK;
        for listener in self.resting.drain(..) {
            self.ring.submit(listener, Op::Accept { listener: self.listeners[listener.0].clone() });
        }
        self.disk.tick(&mut self.ring);
        self.worker.tick();
        if self.shared.lock_grace.ends(now) {
            self.shared.log.progress.ring();
        }
        self.for_each_connection(Connection::tick);

        let busy = self.clients.iter_mut().map(|(_, client)| usize::from(mem::take(&mut client.is_busy))).sum();
        self.state().busy_connections.store(busy, Ordering::Relaxed);
        self.handover = balance::even_out(&self.shared.cores, self.number, now);
    }

    fn has_stopped(&mut self, now: Duration) -> bool {
        let Some(&farewell) = self.shared.farewell.get() else { return false };
        if matches!(self.stop, Stop::NotAsked) {
            self.stop = Stop::Draining { deadline: if farewell == Farewell::Brief { now } else { now + DRAIN_TIME } };
            self.resting.clear();
            self.listeners.iter().for_each(|listener| self.ring.shut_down(listener));
            self.for_each_connection(|connection, _| connection.stop_reading());
        }
        if let Stop::Draining { deadline } = self.stop {
            if now >= deadline {
                self.for_each_connection(Connection::abandon);
            }
            self.settle_touched();
            if self.clients.is_empty() {
                // Each core flushes what was in the log when it went quiet, so the last of them flushes everything.
                let through = self.shared.log.head();
                if farewell == Farewell::Thorough {
                    self.shared.log.want_durable(through);
                }
                self.stop = Stop::Flushing { through };
            }
        }
        let (Stop::Flushing { through }, gate) = (self.stop, self.shared.log.gate()) else { return false };
        (gate.is_shut() || through <= gate.durable() || (farewell == Farewell::Brief && gate.is_replicated(through)))
            && !self.disk.is_busy()
            && !self.shipping.as_ref().is_some_and(Shipping::is_busy)
    }
}
