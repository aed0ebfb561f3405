//! A connection of the [`Roamer`](super::Roamer), and how one is found: by the unchanged clients' rules and timers.

use std::os::fd::OwnedFd;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use zf_wire::{Dialect, Envelope, Header, Reply, Request, Str, Tag};

use super::transport::{Address, Inbox, Outbox};
use crate::DEFAULT_MSIZE;

const DIAL_LIMIT: Duration = Duration::from_secs(3);
/// For Tversion and Tgetlineage together.
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(3);
const REPLY_WINDOW: Duration = Duration::from_secs(8);
const LIVENESS_LIMIT: Duration = Duration::from_secs(3);

const CALL_TAG: Tag = Tag(0);
const LIVENESS_TAG: Tag = Tag(1);

/// A Z connection to a node that has said that it serves. After an error it is of no more use.
pub struct Link {
    /// The node's position among the targets.
    pub target: usize,
    pub lineage_token: u64,
    pub writer_epoch: u64,
    socket: OwnedFd,
    inbox: Inbox,
    outbox: Outbox,
}

impl Link {
    /// One probe round: dials all targets at once. The first to serve wins, and it fails only when all have failed.
    pub fn probe(targets: &[Address]) -> Result<Self> {
        let (winners, winner) = mpsc::channel();
        for (target, address) in targets.iter().cloned().enumerate() {
            let winners = winners.clone();
            thread::spawn(move || Self::open(target, &address).map(|link| drop(winners.send(link))));
        }
        drop(winners);
        winner.recv_timeout(DIAL_LIMIT + HANDSHAKE_LIMIT).ok().context("no target serves")
    }

    fn open(target: usize, address: &Address) -> Result<Self> {
        let (socket, inbox, outbox) = (address.dial()?, Inbox::default(), Outbox::default());
        let mut link = Self { target, lineage_token: 0, writer_epoch: 0, socket, inbox, outbox };
        let (deadline, token) = (Instant::now() + HANDSHAKE_LIMIT, Str(Dialect::Z.token()));
        let reply = link.exchange(Tag::NONE, &Request::Version { msize: DEFAULT_MSIZE, version: token }, deadline)?;
        ensure!(reply == Reply::Version { msize: DEFAULT_MSIZE, version: token }, "Tversion got {reply:?}");
        (link.lineage_token, link.writer_epoch) = match link.exchange(CALL_TAG, &Request::Getlineage {}, deadline)? {
            Reply::Getlineage { token, writer_epoch } => (token, writer_epoch),
            other => bail!("Tgetlineage got {other:?}"),
        };
        Ok(link)
    }

    /// Makes a request of a replay, which has one reply window and no liveness probe.
    pub fn replay(&mut self, request: &Request<'_>) -> Result<Reply<'_>> {
        self.exchange(CALL_TAG, request, Instant::now() + REPLY_WINDOW)
    }

    /// Waits for the reply for as long as the node answers a liveness probe after each silent window.
    pub fn call(&mut self, request: &Request<'_>, envelope: Envelope, give_up: Instant) -> Result<Reply<'_>> {
        self.send(CALL_TAG, request, envelope);
        let mut probing = false;
        loop {
            ensure!(Instant::now() < give_up, "the node lives, but does not answer");
            match self.receive(Instant::now() + if probing { LIVENESS_LIMIT } else { REPLY_WINDOW })? {
                Some(CALL_TAG) => return self.reply(),
                Some(_) => {
                    ensure!(matches!(self.reply()?, Reply::Getlineage { .. }), "the node refused a liveness probe");
                    probing = false;
                }
                None => {
                    ensure!(!probing, "the node is silent");
                    self.send(LIVENESS_TAG, &Request::Getlineage {}, Envelope::default());
                    probing = true;
                }
            }
        }
    }

    fn exchange(&mut self, tag: Tag, request: &Request<'_>, deadline: Instant) -> Result<Reply<'_>> {
        self.send(tag, request, Envelope::default());
        ensure!(self.receive(deadline)? == Some(tag), "no reply to {request:?}");
        self.reply()
    }

    fn send(&mut self, tag: Tag, request: &Request<'_>, envelope: Envelope) {
        request.encode(tag, Dialect::Z, envelope, &mut self.outbox.buffer);
    }

    /// Sends what is queued and waits for a frame. Returns its tag, or `None` at the deadline.
    fn receive(&mut self, deadline: Instant) -> Result<Option<Tag>> {
        loop {
            if let Some(frame) = self.inbox.advance()? {
                return Ok(Some(Header::decode(frame)?.tag));
            }
            self.outbox.flush(&self.socket)?;
            let mut polled = [PollFd::new(&self.socket, self.outbox.interest())];
            let timeout = Timespec::try_from(deadline.saturating_duration_since(Instant::now()))?;
            if retry_on_intr(|| poll(&mut polled, Some(&timeout)))? == 0 {
                return Ok(None);
            }
            if polled[0].revents() != PollFlags::OUT {
                self.inbox.fill(&self.socket)?;
            }
        }
    }

    fn reply(&self) -> Result<Reply<'_>> {
        Ok(Reply::decode(self.inbox.frame())?.1)
    }
}
