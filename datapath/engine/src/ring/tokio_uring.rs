//! tokio-uring: a ring whose descriptor a single-threaded tokio runtime watches with epoll.
//!
//! Its socket and file types own their descriptors and cannot leave their thread, so the entries are made here and given
//! to its `UnsubmittedOneshot`. That allows one completion each, so a send in place is an ordinary send.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Instant;
use std::{mem, ptr};

use bytes::Bytes;
use io_uring_06::{cqueue, opcode, squeue, types};
use tokio_uring::{OneshotOutputTransform, UnsubmittedOneshot};

use super::hosted::Runtime;
use super::os::{RING_ENTRIES, c_path, filled};
use super::{Done, Fd, Op};

pub(super) struct TokioUring(tokio_uring::Runtime);

impl Runtime for TokioUring {
    fn new() -> io::Result<Self> {
        let start =
            |ring: &_| tokio_uring::Runtime::new(tokio_uring::builder().entries(RING_ENTRIES).uring_builder(ring));
        // This saves the interrupts, from Linux 6.0. Completions cannot be deferred, since the runtime never asks for them.
        start(tokio_uring::uring_builder().setup_single_issuer().setup_coop_taskrun())
            .or_else(|_| start(&tokio_uring::uring_builder()))
            .map(Self)
    }

    fn block_on(&self, turn: impl Future<Output = ()>) {
        self.0.block_on(turn);
    }

    fn perform(&self, op: Op<Fd>) -> impl Future<Output = Done<Fd>> + use<> {
        perform(op)
    }

    /// The runtime submits only when it is about to sleep, so give it something to sleep for that is over at once.
    async fn glance(&self, has_started: bool) {
        if has_started {
            tokio_uring::no_op().await.expect("doing nothing succeeds");
        } else {
            tokio::task::yield_now().await;
        }
    }

    fn sleep_until(deadline: Instant) -> impl Future<Output = ()> + use<> {
        tokio::time::sleep_until(deadline.into())
    }
}

async fn perform(op: Op<Fd>) -> Done<Fd> {
    let raw = |fd: &Fd| types::Fd(fd.as_raw_fd());
    match op {
        Op::Accept { listener } => {
            let entry = opcode::Accept::new(raw(&listener), ptr::null_mut(), ptr::null_mut()).flags(libc::SOCK_CLOEXEC);
            // SAFETY: the entry points at nothing, and its result is a new descriptor.
            Done::Accepted(unsafe { open(entry.build(), listener) }.await.map(Arc::new))
        }
        Op::Receive { socket, mut buffer } => {
            let spare = buffer.spare_capacity_mut();
            let entry = opcode::Recv::new(raw(&socket), spare.as_mut_ptr().cast(), spare.len() as u32);
            // SAFETY: the entry points at the buffer's spare capacity.
            let (result, (_, buffer)) = unsafe { run(entry.build(), (socket, buffer)) }.await;
            // SAFETY: the same.
            let buffer = unsafe { filled(buffer, &result) };
            Done::Received(result, buffer)
        }
        Op::Send { socket, parts } | Op::SendInPlace { socket, parts } => {
            let mut slices = slices(&parts);
            // SAFETY: a header of zeroes has no address and no control data.
            let mut header: Box<libc::msghdr> = Box::new(unsafe { mem::zeroed() });
            (header.msg_iov, header.msg_iovlen) = (slices.as_mut_ptr(), slices.len() as _);
            let entry = opcode::SendMsg::new(raw(&socket), &raw const *header).flags(libc::MSG_NOSIGNAL as u32);
            // SAFETY: the entry points at the header, that at the slices, and those at the parts.
            let (result, (.., parts)) = unsafe { run(entry.build(), (socket, header, slices, parts)) }.await;
            Done::Sent(result, parts)
        }
        Op::Open { path, mode } => {
            let path = c_path(path);
            let entry = opcode::OpenAt::new(types::Fd(libc::AT_FDCWD), path.as_ptr());
            // SAFETY: the entry points at the path, and its result is a new descriptor.
            let file = unsafe { open(entry.flags(mode.open_flags().bits() as i32).build(), path) }.await;
            Done::Opened(file.and_then(|file| mode.finish_open(&file).map(|()| Arc::new(file))))
        }
        Op::Read { file, offset, len, mut buffer } => {
            let spare = &mut buffer.spare_capacity_mut()[..len];
            let entry = opcode::Read::new(raw(&file), spare.as_mut_ptr().cast(), len as u32).offset(offset);
            // SAFETY: the entry points at the buffer's spare capacity.
            let (result, (_, buffer)) = unsafe { run(entry.build(), (file, buffer)) }.await;
            // SAFETY: the same.
            let buffer = unsafe { filled(buffer, &result) };
            Done::Read(result, buffer)
        }
        Op::Write { file, offset, parts } => {
            let slices = slices(&parts);
            let entry = opcode::Writev::new(raw(&file), slices.as_ptr(), slices.len() as u32).offset(offset);
            // SAFETY: the entry points at the slices, and those at the parts.
            let (result, (.., parts)) = unsafe { run(entry.build(), (file, slices, parts)) }.await;
            Done::Written(result, parts)
        }
    }
}

fn slices(parts: &[Bytes]) -> Vec<libc::iovec> {
    parts.iter().map(|part| libc::iovec { iov_base: part.as_ptr().cast_mut().cast(), iov_len: part.len() }).collect()
}

/// The runtime keeps `held` until the kernel has answered, even if the future is dropped.
///
/// # Safety
///
/// `held` must own the entry's descriptor and all that it points at, which must stay in place when `held` moves.
unsafe fn run<T: Unpin + 'static>(entry: squeue::Entry, held: T) -> impl Future<Output = (io::Result<usize>, T)> {
    struct GiveBack<T>(PhantomData<T>);

    impl<T> OneshotOutputTransform for GiveBack<T> {
        type Output = (io::Result<usize>, T);
        type StoredData = T;

        fn transform_oneshot_output(self, held: T, completion: cqueue::Entry) -> Self::Output {
            let result = completion.result();
            (usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result)), held)
        }
    }

    UnsubmittedOneshot::new(held, GiveBack(PhantomData), entry).submit()
}

/// # Safety
///
/// As for [`run`], and the entry's result must be a new descriptor.
async unsafe fn open(entry: squeue::Entry, held: impl Unpin + 'static) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for `held`.
    let (result, _) = unsafe { run(entry, held) }.await;
    // SAFETY: nobody else knows of the descriptor.
    result.map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}
