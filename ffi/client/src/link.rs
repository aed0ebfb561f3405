//! One socket to one server, and the buffers on either side of it. Nothing here blocks but `Socket::wait`.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, Shutdown, recv, sendmsg, shutdown};
use zf_wire::{Dialect, Envelope, Header, MAX_MSIZE, Request, Tag, frame_len};

const INBOX_LEN: usize = 64 << 10;
const MOST_PARTS: usize = 128;

pub(crate) struct Socket(OwnedFd);

impl Socket {
    /// Until one of `events`, a hang-up or the timeout.
    pub fn wait(&self, events: PollFlags, timeout: Duration) {
        wait_for_any(&mut [PollFd::new(self, events)], timeout);
    }

    /// Also ends the waits of other threads.
    pub fn shut(&self) {
        // It fails only if the peer was first.
        let _ = shutdown(self, Shutdown::Both);
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// May return early, as on a signal.
pub(crate) fn wait_for_any(files: &mut [PollFd<'_>], timeout: Duration) {
    let _ = poll(files, Timespec::try_from(timeout).ok().as_ref());
}

/// Bytes on their way to the server.
#[derive(Default)]
pub(crate) struct Outbox {
    parts: VecDeque<Bytes>,
    /// Follows the parts.
    pub tail: BytesMut,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty() && self.tail.is_empty()
    }

    /// Appends `payload` without copying it.
    pub fn push(&mut self, payload: Bytes) {
        self.parts.extend([self.tail.split().freeze(), payload].into_iter().filter(|part| !part.is_empty()));
    }

    /// Sends as much as the socket takes, and returns whether that was anything.
    pub fn send(&mut self, socket: &Socket) -> io::Result<bool> {
        let mut has_sent = false;
        while !self.is_empty() {
            let mut slices = [IoSlice::new(&[]); MOST_PARTS];
            let parts = self.parts.iter().map(|part| &part[..]).chain([&self.tail[..]]);
            let count = slices.iter_mut().zip(parts).map(|(slice, part)| *slice = IoSlice::new(part)).count();
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            match sendmsg(socket, &slices[..count], &mut SendAncillaryBuffer::default(), flags) {
                Ok(len) => self.advance(len),
                Err(Errno::AGAIN | Errno::INTR) => break,
                Err(errno) => return Err(errno.into()),
            }
            has_sent = true;
        }
        Ok(has_sent)
    }

    fn advance(&mut self, mut len: usize) {
        while let Some(sent) = self.parts.pop_front_if(|part| part.len() <= len) {
            len -= sent.len();
        }
        match self.parts.front_mut() {
            Some(part) => part.advance(len),
            None => self.tail.advance(len),
        }
    }
}

/// Bytes from the server. Frames are cut from the buffer that they arrived in.
#[derive(Default)]
pub(crate) struct Inbox(BytesMut);

impl Inbox {
    /// Returns whether anything had arrived.
    pub fn receive(&mut self, socket: &Socket) -> io::Result<bool> {
        let missing = self.next_len()?.map_or(1, |len| len.saturating_sub(self.0.len()));
        if self.0.capacity() - self.0.len() < missing.max(1024) {
            self.0.reserve(missing + INBOX_LEN);
        }
        let spare: &mut [MaybeUninit<u8>] = self.0.spare_capacity_mut();
        let len = match recv(socket, spare, RecvFlags::DONTWAIT) {
            Ok((([], _), _)) => return Err(io::Error::new(io::ErrorKind::ConnectionReset, "the server has hung up")),
            Ok(((filled, _), _)) => filled.len(),
            Err(Errno::AGAIN | Errno::INTR) => return Ok(false),
            Err(errno) => return Err(errno.into()),
        };
        // SAFETY: the kernel has just written that many bytes at the start of the spare capacity.
        unsafe { self.0.set_len(self.0.len() + len) };
        Ok(true)
    }

    pub fn next_frame(&mut self) -> io::Result<Option<Bytes>> {
        Ok(self.next_len()?.filter(|&len| len <= self.0.len()).map(|len| self.0.split_to(len).freeze()))
    }

    fn next_len(&self) -> io::Result<Option<usize>> {
        frame_len(&self.0, MAX_MSIZE).map_err(|error| io::Error::other(format!("it does not speak 9P: {error}")))
    }
}

/// A connection that one thread has to itself, while it probes or replays.
pub(crate) struct Link {
    pub socket: Socket,
    pub inbox: Inbox,
    outbox: Outbox,
    asked: u16,
}

impl Link {
    pub fn new(socket: OwnedFd) -> Self {
        Self { socket: Socket(socket), inbox: Inbox::default(), outbox: Outbox::default(), asked: 0 }
    }

    /// Adds a request that changes no file to the next exchange.
    pub fn ask(&mut self, request: &Request<'_>) {
        let tag = if matches!(request, Request::Version { .. }) { Tag::NONE } else { Tag(self.asked) };
        request.encode(tag, Dialect::Z, Envelope::default(), &mut self.outbox.tail);
        self.asked += 1;
    }

    /// Returns the replies in the order of their requests. The server may be silent for `patience` at a time.
    pub fn exchange(&mut self, patience: Duration) -> io::Result<Vec<Bytes>> {
        let mut replies = vec![Bytes::new(); std::mem::take(&mut self.asked).into()];
        let (mut missing, mut last_heard) = (replies.len(), Instant::now());
        while missing > 0 {
            self.outbox.send(&self.socket)?;
            let left = patience.checked_sub(last_heard.elapsed()).ok_or(io::ErrorKind::TimedOut)?;
            let events = if self.outbox.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT };
            self.socket.wait(events, left);
            if self.inbox.receive(&self.socket)? {
                last_heard = Instant::now();
            }
            while let Some(frame) = self.inbox.next_frame()? {
                let Header { kind, tag, .. } = Header::decode(&frame).map_err(io::Error::other)?;
                let index = if kind == RVERSION { 0 } else { tag.0.into() };
                if let Some(reply) = replies.get_mut(index).filter(|reply| reply.is_empty()) {
                    (*reply, missing) = (frame, missing - 1);
                }
            }
        }
        Ok(replies)
    }
}

const RVERSION: u8 = 101;
