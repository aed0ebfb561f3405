//! The seam between the engine and the outside: sockets and segment files, as operations and their completions.
//!
//! An operation owns its buffers until it completes, and each completes exactly once. Nothing is ever cancelled: to end
//! the operations on a socket, shut it down. A driver holds no engine logic, so that another runtime, a fault injector
//! or a simulator can take its place.

mod compio;
mod driver;
#[cfg(feature = "glommio")]
mod glommio;
#[cfg(any(feature = "glommio", feature = "tokio-uring"))]
mod hosted;
mod os;
#[cfg(feature = "tokio-uring")]
mod tokio_uring;

use std::io;
use std::path::PathBuf;
use std::task::Waker;
use std::time::Duration;

use bytes::{Bytes, BytesMut};

pub use self::compio::CompioRing;
pub use self::driver::{AnyRing, Driver};
pub use self::os::Fd;

/// Comes back with the completion. Each kind of operation has its own tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileMode {
    Read,
    /// Through the host's page cache, which the file was written through.
    BufferedRead,
    /// A write is durable when it completes.
    DurableWrite,
}

/// File offsets, lengths and buffers are multiples of [`zf_log::BLOCK_LEN`].
pub enum Op<H> {
    Accept {
        listener: H,
    },
    /// Appends to the buffer, within its capacity.
    Receive {
        socket: H,
        buffer: BytesMut,
    },
    Send {
        socket: H,
        parts: Vec<Bytes>,
    },
    /// Like `Send`, but the network card may read the parts where they lie.
    SendInPlace {
        socket: H,
        parts: Vec<Bytes>,
    },
    Open {
        path: PathBuf,
        mode: FileMode,
    },
    /// Appends up to `len` bytes to the buffer.
    Read {
        file: H,
        offset: u64,
        len: usize,
        buffer: BytesMut,
    },
    Write {
        file: H,
        offset: u64,
        parts: Vec<Bytes>,
    },
}

/// Transfers may be short, but a read only where its file ends.
pub enum Done<H> {
    Accepted(io::Result<H>),
    Received(io::Result<usize>, BytesMut),
    Sent(io::Result<usize>, Vec<Bytes>),
    Opened(io::Result<H>),
    Read(io::Result<usize>, BytesMut),
    Written(io::Result<usize>, Vec<Bytes>),
}

/// The most parts that one `Send` or `Write` may have.
const MAX_PARTS: usize = 1024;

/// One core's way to the outside.
pub trait Ring {
    /// A listener, socket or file. It works on any core's ring, and closes when its last clone is dropped.
    type Handle: Clone + Send + Sync + 'static;

    /// The operation starts no later than the next `wait`.
    fn submit(&mut self, token: Token, op: Op<Self::Handle>);

    /// Adds completions to `done`, after waiting up to `timeout` for the first or for the waker.
    fn wait(&mut self, timeout: Duration, done: &mut Vec<(Token, Done<Self::Handle>)>) -> io::Result<()>;

    fn shut_down(&mut self, socket: &Self::Handle);

    /// Ends the current or the next `wait`, from any thread.
    fn waker(&self) -> Waker;
}

/// Takes as many of `parts` as one operation may have.
pub(crate) fn take_front(parts: &mut Vec<Bytes>) -> Vec<Bytes> {
    let later = parts.split_off(parts.len().min(MAX_PARTS));
    std::mem::replace(parts, later)
}

/// Removes the first `len` bytes from `parts`.
pub(crate) fn consume(parts: &mut Vec<Bytes>, mut len: usize) {
    let whole =
        parts.iter().take_while(|part| len.checked_sub(part.len()).inspect(|rest| len = *rest).is_some()).count();
    parts.drain(..whole);
    if len > 0 {
        bytes::Buf::advance(&mut parts[0], len);
    }
}
