//! A pipelining 9P client on one thread.
//!
//! Work is written as `async` code on a [`Lane`], which has one request in flight. The lane's tag is its index, so
//! there is no need for a runtime or wakers: a reply resumes the lane it names, which reads it in place and queues its
//! next request. Whatever one read of the socket gives rise to goes out in one write.

mod alarms;
mod connection;
mod files;
mod lane;
mod link;
mod roamer;
mod transport;

use std::cell::Cell;
use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use zf_wire::Dialect;

use self::alarms::Alarms;
use self::connection::{Connection, Tasks};
pub use self::files::Removal;
pub use self::lane::{Lane, ROOT};
pub use self::roamer::{Answer, Roamer, rebind_request};
use self::transport::SILENCE_LIMIT;
pub use self::transport::{Address, Inbox, Outbox};

/// How many requests bulk work keeps in flight, over all connections.
pub const BULK_DEPTH: usize = 32;

/// How to reach a server and what to ask of it.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub address: Address,
    pub aname: String,
    pub dialect: Dialect,
    pub msize: u32,
    /// Whether this is the null server, whose data and file sizes mean nothing.
    pub canned: bool,
}

/// Connections to one server, each attached at [`ROOT`]. A failure abandons whatever other lanes have in flight, so
/// only a failed [`Client::once`] leaves it usable.
pub struct Client {
    connections: Vec<Connection>,
}

impl Client {
    pub fn connect(endpoint: &Endpoint, connections: usize) -> Result<Self> {
        // One at a time, or a thousand would overflow the server's queue of connections to accept.
        let attach = |_| {
            let socket = endpoint.address.dial().with_context(|| format!("cannot reach {}", endpoint.address))?;
            let mut one = Self { connections: vec![Connection::new(socket)] };
            one.run(1, async |lane| lane.attach(endpoint).await).context("cannot attach")?;
            Ok(one.connections.remove(0))
        };
        Ok(Self { connections: (0..connections).map(attach).collect::<Result<_>>()? })
    }

    /// The msize that the server granted.
    pub fn msize(&self) -> u32 {
        self.connections[0].session.get().msize
    }

    /// Runs `work` to its end on `depth` lanes of every connection.
    pub fn run(&self, depth: usize, work: impl AsyncFn(Lane<'_>) -> Result<()>) -> Result<()> {
        let alarms = Alarms::default();
        let mut all = Vec::new();
        for (number, connection) in self.connections.iter().enumerate() {
            let lanes = (0..depth).map(|index| work(Lane::new(connection, &alarms, number, index)));
            all.push(Tasks::start(connection, lanes)?);
        }
        let (mut polled, mut woken) = (Vec::with_capacity(all.len()), Vec::new());
        loop {
            while let Some(alarm) = alarms.take_due() {
                all[alarm.connection].resume(alarm.lane)?;
                woken.push(alarm.connection);
            }
            woken.drain(..).try_for_each(|connection| all[connection].flush())?;
            if !all.iter().any(Tasks::is_running) {
                return Ok(());
            }
            let until_alarm = alarms.earliest().map(|due| due.saturating_duration_since(Instant::now()));
            // With one connection and nothing left to send, the read itself can do the waiting.
            if let ([only], None) = (&mut all[..], until_alarm)
                && only.interest() == PollFlags::IN
            {
                only.handle(PollFlags::IN)?;
                continue;
            }
            polled.clear();
            polled.extend(self.connections.iter().zip(&all).map(|(c, tasks)| PollFd::new(&c.socket, tasks.interest())));
            let timeout = Timespec::try_from(until_alarm.unwrap_or(SILENCE_LIMIT))?;
            let ready = retry_on_intr(|| poll(&mut polled, Some(&timeout)))?;
            ensure!(ready > 0 || until_alarm.is_some(), "the server was silent for {SILENCE_LIMIT:?}");
            for (tasks, fd) in all.iter_mut().zip(&polled).filter(|(_, fd)| !fd.revents().is_empty()) {
                tasks.handle(fd.revents())?;
            }
        }
    }

    /// Runs `work` once, on the first connection.
    pub fn once<T>(&self, work: impl AsyncFn(Lane<'_>) -> Result<T>) -> Result<T> {
        let result = Cell::new(None);
        self.run(1, async |lane| {
            if lane.connection == 0 {
                result.set(Some(work(lane).await?));
            }
            Ok(())
        })?;
        Ok(result.into_inner().expect("the first connection ran"))
    }

    /// On each connection, runs `work` for every number that `numbers` gives that connection, many at a time.
    pub fn for_each(
        &self,
        numbers: impl Fn(usize) -> Range<u64>,
        work: impl AsyncFn(Lane<'_>, u64) -> Result<()>,
    ) -> Result<()> {
        let taken = Counters::new(self.connections.len());
        self.run(BULK_DEPTH.div_ceil(self.connections.len()), async |lane| {
            while let Some(number) = numbers(lane.connection).nth(taken.next(lane.connection) as usize) {
                work(lane, number).await?;
            }
            Ok(())
        })
    }
}

/// Numbers that the lanes of a thread share.
pub struct Counters(Vec<Cell<u64>>);

impl Counters {
    pub fn new(len: usize) -> Self {
        Self(vec![Cell::new(0); len])
    }

    pub fn get(&self, index: usize) -> u64 {
        self.0[index].get()
    }

    pub fn set(&self, index: usize, value: u64) {
        self.0[index].set(value);
    }

    /// Returns a counter's value and then raises it.
    pub fn next(&self, index: usize) -> u64 {
        self.0[index].replace(self.get(index) + 1)
    }
}
