//! Bytes to and from a socket, in as few system calls and copies as possible.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, IoSlice};
use std::net::TcpStream;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::{Buf, BytesMut};
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, recv, sendmsg};
use smallvec::SmallVec;
use zf_wire::{MAX_MSIZE, frame_len};

/// A server that is silent for this long is taken to be hung.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(120);
const IOV_MAX: usize = 1024;
/// Shorter payloads are cheaper to copy than to describe to the kernel.
const LEND_MIN_LEN: usize = 1024;
const READ_LEN: usize = 256 << 10;

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(String),
    Unix(PathBuf),
}

impl Address {
    pub fn dial(&self) -> io::Result<OwnedFd> {
        let socket: OwnedFd = match self {
            Self::Tcp(address) => {
                let stream = TcpStream::connect(address)?;
                stream.set_nodelay(true)?;
                stream.into()
            }
            Self::Unix(path) => UnixStream::connect(path)?.into(),
        };
        set_socket_timeout(&socket, Timeout::Recv, Some(SILENCE_LIMIT))?;
        Ok(socket)
    }
}

impl From<&str> for Address {
    fn from(text: &str) -> Self {
        match text.strip_prefix("unix:") {
            Some(path) => Self::Unix(path.into()),
            None if text.starts_with(['/', '.']) => Self::Unix(text.into()),
            None => Self::Tcp(text.trim_start_matches("tcp://").into()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => f.write_str(address),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// Bytes waiting to be sent: a buffer of our own, with lent payloads spliced into it.
#[derive(Default)]
pub struct Outbox {
    pub buffer: BytesMut,
    /// How many bytes of the buffer have ever been sent.
    sent: usize,
    /// Each payload, after the position in the buffer (counting `sent`) at which it belongs.
    lent: VecDeque<(usize, &'static [u8])>,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty() && self.lent.is_empty()
    }

    /// What to wait for on its socket.
    pub fn interest(&self) -> PollFlags {
        if self.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT }
    }

    pub fn push(&mut self, payload: &'static [u8]) {
        if payload.len() < LEND_MIN_LEN {
            self.buffer.extend_from_slice(payload);
        } else {
            self.lent.push_back((self.sent + self.buffer.len(), payload));
        }
    }

    /// Sends what the socket has room for. It never waits, as the server may itself be waiting for us to read.
    pub fn flush(&mut self, socket: &OwnedFd) -> Result<()> {
        while !self.is_empty() {
            let mut slices = SmallVec::<IoSlice, IOV_MAX>::new();
            slices.extend(self.slices().take(IOV_MAX).map(IoSlice::new));
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            let result = sendmsg(socket, &slices, &mut SendAncillaryBuffer::default(), flags);
            drop(slices);
            match result {
                Ok(len) => self.advance(len),
                Err(Errno::AGAIN) => break,
                Err(error) => return Err(error).context("cannot send to the server"),
            }
        }
        Ok(())
    }

    fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let mut from = 0;
        let splices = self.lent.iter().map(|&(at, payload)| (at - self.sent, payload));
        splices
            .chain([(self.buffer.len(), &[][..])])
            .flat_map(move |(to, payload)| [&self.buffer[std::mem::replace(&mut from, to)..to], payload])
            .filter(|slice| !slice.is_empty())
    }

    fn advance(&mut self, mut len: usize) {
        while len > 0 {
            let owned = self.lent.front().map_or(len, |&(at, _)| len.min(at - self.sent));
            self.buffer.advance(owned);
            self.sent += owned;
            len -= owned;
            if let Some((_, payload)) = self.lent.front_mut() {
                let taken = len.min(payload.len());
                payload.advance(taken);
                len -= taken;
            }
            self.lent.pop_front_if(|(_, payload)| payload.is_empty());
        }
    }
}

/// Bytes received, handed out a frame at a time where they lie.
#[derive(Default)]
pub struct Inbox {
    buffer: Vec<u8>,
    filled: usize,
    frame: Range<usize>,
}

impl Inbox {
    /// Reads once, waiting if nothing has arrived.
    pub fn fill(&mut self, socket: &OwnedFd) -> Result<()> {
        if self.frame.end > 0 {
            self.buffer.copy_within(self.frame.end..self.filled, 0);
            self.filled -= self.frame.end;
            self.frame = 0..0;
        }
        // Stopping at the end of a large frame leaves nothing to move to the front afterwards.
        let limit = self.next_len()?.unwrap_or(0).max(READ_LEN);
        if self.buffer.len() < limit {
            // Unlike `resize`, this touches no page, and most of a thousand connections need only their first.
            let old = std::mem::replace(&mut self.buffer, vec![0; limit]);
            self.buffer[..self.filled].copy_from_slice(&old[..self.filled]);
        }
        match recv(socket, &mut self.buffer[self.filled..limit], RecvFlags::empty()) {
            Ok((0, _)) => bail!("the server closed the connection"),
            Ok((len, _)) => self.filled += len,
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => bail!("the server was silent for {SILENCE_LIMIT:?}"),
            Err(error) => return Err(error).context("cannot receive from the server"),
        }
        Ok(())
    }

    /// Moves on to the next frame, if all of it has arrived.
    pub fn advance(&mut self) -> Result<Option<&[u8]>> {
        let start = self.frame.end;
        Ok(self.next_len()?.filter(|len| start + len <= self.filled).map(|len| {
            self.frame = start..start + len;
            self.frame()
        }))
    }

    pub fn frame(&self) -> &[u8] {
        &self.buffer[self.frame.clone()]
    }

    fn next_len(&self) -> Result<Option<usize>> {
        Ok(frame_len(&self.buffer[self.frame.end..self.filled], MAX_MSIZE)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partial_sends_keep_owned_and_lent_bytes_in_order() {
        static PAYLOAD: [u8; LEND_MIN_LEN] = [7; LEND_MIN_LEN];
        let expected = [b"head", &PAYLOAD[..], &PAYLOAD, b"tail", &PAYLOAD].concat();
        for step in [1, 4, 5, LEND_MIN_LEN + 4, expected.len()] {
            let mut outbox = Outbox::default();
            for part in [b"head", &PAYLOAD[..], &PAYLOAD, b"tail", &PAYLOAD] {
                outbox.push(part);
            }
            let mut sent = Vec::<u8>::new();
            while !outbox.is_empty() {
                let before = sent.len();
                sent.extend(outbox.slices().flatten().take(step));
                outbox.advance(sent.len() - before);
            }
            assert_eq!(sent, expected);
        }
    }
}
