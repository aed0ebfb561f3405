//! One connection, and the routing of its replies to the lanes that wait for them.

use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{self, Poll, Waker};

use anyhow::{Result, bail};
use rustix::event::PollFlags;
use zf_wire::{Dialect, Header, MIN_MSIZE, Tag};

use super::transport::{Inbox, Outbox};

pub struct Connection {
    pub socket: OwnedFd,
    pub session: Cell<Session>,
    pub inbox: RefCell<Inbox>,
    pub outbox: RefCell<Outbox>,
}

/// What the handshake settled.
#[derive(Clone, Copy)]
pub struct Session {
    pub dialect: Dialect,
    pub msize: u32,
    pub lineage_token: u64,
    pub writer_epoch: u64,
    pub canned: bool,
}

impl Connection {
    pub fn new(socket: OwnedFd) -> Self {
        let session =
            Session { dialect: Dialect::Plain, msize: MIN_MSIZE, lineage_token: 0, writer_epoch: 0, canned: false };
        Self { socket, session: session.into(), inbox: RefCell::default(), outbox: RefCell::default() }
    }
}

/// The work of a connection's lanes, by tag. Each is resumed only by its alarm, or while the inbox's current frame is
/// its reply.
pub struct Tasks<'a, F> {
    connection: &'a Connection,
    by_tag: Vec<Option<Pin<Box<F>>>>,
    running: usize,
}

impl<'a, F: Future<Output = Result<()>>> Tasks<'a, F> {
    /// Runs each lane up to its first request, and sends those.
    pub fn start(connection: &'a Connection, lanes: impl Iterator<Item = F>) -> Result<Self> {
        let by_tag: Vec<_> = lanes.map(|lane| Some(Box::pin(lane))).collect();
        let mut tasks = Self { connection, running: by_tag.len(), by_tag };
        (0..tasks.running).try_for_each(|index| tasks.resume(index))?;
        tasks.flush()?;
        Ok(tasks)
    }

    pub fn is_running(&self) -> bool {
        self.running > 0
    }

    pub fn interest(&self) -> PollFlags {
        self.connection.outbox.borrow().interest()
    }

    pub fn handle(&mut self, ready: PollFlags) -> Result<()> {
        // Hang-ups and errors are read too, which is how their cause is learnt.
        if ready != PollFlags::OUT {
            self.connection.inbox.borrow_mut().fill(&self.connection.socket)?;
            while let Some(tag) = self.next_reply()? {
                // Tversion has no tag of its own, and is sent by the first lane.
                self.resume(if tag == Tag::NONE { 0 } else { tag.0.into() })?;
            }
        }
        self.flush()
    }

    fn next_reply(&self) -> Result<Option<Tag>> {
        let header = self.connection.inbox.borrow_mut().advance()?.map(Header::decode).transpose()?;
        Ok(header.map(|header| header.tag))
    }

    pub fn resume(&mut self, index: usize) -> Result<()> {
        let Some(Some(task)) = self.by_tag.get_mut(index) else {
            bail!("a reply has tag {index}, which is not in use")
        };
        if let Poll::Ready(result) = task.as_mut().poll(&mut task::Context::from_waker(Waker::noop())) {
            self.by_tag[index] = None;
            self.running -= 1;
            result?;
        }
        Ok(())
    }

    pub fn flush(&self) -> Result<()> {
        self.connection.outbox.borrow_mut().flush(&self.connection.socket)
    }
}
