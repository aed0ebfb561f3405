//! The least that a 9P server can do: it decodes each request, stores nothing and sends a canned reply.
//!
//! Its rate is the ceiling that the kernel's sockets and the generator set for any server on this machine.

use std::convert::Infallible;
use std::io;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::BytesMut;
use parking_lot::Mutex;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::{Errno, retry_on_intr};
use zf_wire::consts::getattr;
use zf_wire::{Data, Dialect, Header, List, MAX_MSIZE, Qid, Reply, Request, Stat, Str};

use crate::client::{Address, Inbox, Outbox};

/// How long a thread polls after working, before it sleeps. zerofs-fast does the same.
const POLL_WINDOW: Duration = Duration::from_micros(200);
const EVENTS_AT_ONCE: usize = 256;

static ZEROES: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; MAX_MSIZE as usize]);

/// Serves until the process is killed.
pub fn serve(address: &Address) -> Result<Infallible> {
    let accept = listen(address).with_context(|| format!("cannot listen on {address}"))?;
    // The generator is the busier of the two, so it keeps a core to itself.
    let threads = (thread::available_parallelism()?.get() - 1).max(1);
    let workers = (0..threads).map(|_| Worker::spawn()).collect::<Result<Vec<_>>>()?;
    loop {
        workers.iter().try_for_each(|worker| worker.adopt(accept()?))?;
    }
}

fn listen(address: &Address) -> io::Result<Box<dyn Fn() -> io::Result<OwnedFd>>> {
    Ok(match address {
        Address::Tcp(address) => {
            let listener = TcpListener::bind(address)?;
            Box::new(move || listener.accept().and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream.into())))
        }
        Address::Unix(path) => {
            let listener = UnixListener::bind(path)?;
            Box::new(move || Ok(listener.accept()?.0.into()))
        }
    })
}

/// A thread and its connections, each at the index that its events carry.
struct Worker {
    epoll: OwnedFd,
    sessions: Mutex<Vec<Option<Session>>>,
}

impl Worker {
    fn spawn() -> Result<Arc<Self>> {
        let worker = Arc::new(Self { epoll: epoll::create(CreateFlags::CLOEXEC)?, sessions: Mutex::default() });
        let shared = worker.clone();
        thread::spawn(move || shared.run());
        Ok(worker)
    }

    fn adopt(&self, socket: OwnedFd) -> Result<()> {
        let mut sessions = self.sessions.lock();
        epoll::add(&self.epoll, &socket, EventData::new_u64(sessions.len() as u64), Session::READING)?;
        let (inbox, outbox, scratch) = Default::default();
        sessions.push(Some(Session { socket, dialect: Dialect::Plain, inbox, outbox, scratch }));
        Ok(())
    }

    fn run(&self) -> ! {
        let (mut events, mut last_work) = (Vec::with_capacity(EVENTS_AT_ONCE), Instant::now());
        loop {
            let timeout = (last_work.elapsed() < POLL_WINDOW).then(Timespec::default);
            let ready = retry_on_intr(|| epoll::wait(&self.epoll, spare_capacity(&mut events), timeout.as_ref()));
            if ready.expect("the epoll is ours") == 0 {
                thread::yield_now();
                continue;
            }
            let mut sessions = self.sessions.lock();
            for event in events.drain(..) {
                let slot = &mut sessions[event.data.u64() as usize];
                let session = slot.as_mut().expect("a closed socket has no events");
                if { event.flags }.contains(EventFlags::RDHUP) {
                    *slot = None;
                } else if let Err(error) = session.handle(&self.epoll, event) {
                    eprintln!("dropped a connection: {error:#}");
                    *slot = None;
                }
            }
            last_work = Instant::now();
        }
    }
}

struct Session {
    socket: OwnedFd,
    dialect: Dialect,
    inbox: Inbox,
    outbox: Outbox,
    /// Where the qids of an Rwalk are encoded.
    scratch: BytesMut,
}

impl Session {
    const READING: EventFlags = EventFlags::IN.union(EventFlags::RDHUP);

    fn handle(&mut self, epoll: &OwnedFd, event: epoll::Event) -> Result<()> {
        let was_blocked = !self.outbox.is_empty();
        if { event.flags } != EventFlags::OUT {
            self.inbox.fill(&self.socket)?;
            while self.inbox.advance()?.is_some() {
                self.answer()?;
            }
        }
        self.outbox.flush(&self.socket)?;
        if was_blocked == self.outbox.is_empty() {
            let interest = if was_blocked { Self::READING } else { Self::READING | EventFlags::OUT };
            epoll::modify(epoll, &self.socket, event.data, interest)?;
        }
        Ok(())
    }

    /// Answers the inbox's current frame.
    fn answer(&mut self) -> Result<()> {
        let (frame, qid) = (self.inbox.frame(), Qid::default());
        let mut payload: &'static [u8] = &[];
        let reply = match Request::decode(frame, self.dialect)?.1 {
            Request::Version { msize, version } => {
                self.dialect = Dialect::from_token(version.0).unwrap_or(Dialect::Plain);
                Reply::Version { msize: msize.min(MAX_MSIZE), version: Str(self.dialect.token()) }
            }
            Request::Getlineage {} => Reply::Getlineage { token: 0, writer_epoch: 0 },
            Request::Attach { .. } => Reply::Attach { qid },
            Request::Walk { names, .. } => {
                Reply::Walk { qids: List::new(names.iter().map(|_| qid), &mut self.scratch) }
            }
            Request::Getattr { .. } => Reply::Getattr { valid: getattr::BASIC, stat: Stat::default() },
            Request::Lopen { .. } => Reply::Lopen { qid, iounit: 0 },
            Request::Lcreate { .. } => Reply::Lcreate { qid, iounit: 0 },
            Request::Mkdir { .. } => Reply::Mkdir { qid },
            Request::Read { count, .. } => {
                payload = &ZEROES[..count.min(MAX_MSIZE - Reply::READ_OVERHEAD) as usize];
                Reply::Read { data: Data(&[]) }
            }
            Request::Write { data, .. } => Reply::Write { count: data.0.len() as u32 },
            Request::Fsync { .. } | Request::Fsyncdur { .. } => Reply::Fsync {},
            Request::Rename { .. } => Reply::Rename {},
            Request::Renameat { .. } => Reply::Renameat {},
            Request::Unlinkat { .. } => Reply::Unlinkat {},
            Request::Remove { .. } => Reply::Remove {},
            Request::Clunk { .. } => Reply::Clunk {},
            _ => Reply::Lerror { ecode: Errno::OPNOTSUPP.raw_os_error() as u32 },
        };
        reply.encode_head(Header::decode(frame)?.tag, payload.len(), &mut self.outbox.buffer);
        self.outbox.push(payload);
        Ok(())
    }
}

/// Connects to a new one, on a thread of this process.
#[cfg(test)]
pub fn connect(dialect: Dialect, canned: bool, connections: usize) -> crate::client::Client {
    let dir = tempfile::tempdir().unwrap();
    let address = Address::Unix(dir.path().join("socket"));
    let endpoint =
        crate::client::Endpoint { address: address.clone(), aname: "".into(), dialect, msize: MAX_MSIZE, canned };
    thread::spawn(move || serve(&address));
    crate::daemon::await_ready("the null server", || Ok(crate::client::Client::connect(&endpoint, connections)))
        .unwrap()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::ROOT;
    use crate::pattern::Pattern;

    #[test]
    fn its_replies_pass_only_with_a_client_that_knows_them_to_be_canned() {
        for (dialect, canned) in [(Dialect::Plain, true), (Dialect::Z, true), (Dialect::Plain, false)] {
            let client = connect(dialect, canned, 2);
            // More than a socket holds, so that both ends have to wait for room.
            let (pattern, len) = (Pattern::new(0), 4 << 20);
            client.run(2, async |lane| lane.put_file(ROOT, &[b"a"], b"b", pattern, len).await.map(drop)).unwrap();
            assert_eq!(client.run(2, async |lane| lane.read(ROOT, pattern, 0, len).await).is_ok(), canned);
        }
    }
}
