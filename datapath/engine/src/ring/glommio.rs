//! glommio: an executor with three rings.
//!
//! Its socket types own their descriptors, so sockets are served here as those types do it: by a system call that does
//! not block, and a poll in the ring if that is too early. It cannot send in place. It reads and writes files only in
//! buffers of its own, which costs a copy.

use std::cell::{Cell, RefCell};
use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes, BytesMut};
use glommio::io::{BufferedFile, DmaFile, OpenOptions, PollableFd};
use glommio::{GlommioError, LocalExecutor, LocalExecutorBuilder};
use rustix::fs::OFlags;
use rustix::net::{self, RecvFlags, SendFlags, SocketFlags};
use smallvec::SmallVec;

use super::hosted::Runtime;
use super::os::{RING_ENTRIES, filled};
use super::{Done, Fd, FileMode, Op};

/// For small reads and writes. It counts three times against the limit on locked memory, and is outside our budget.
const REGISTERED_LEN: usize = 64 << 10;
/// There is one task, and so nothing to preempt it for.
const PREEMPT_AFTER: Duration = Duration::from_secs(3600);

pub(super) struct Glommio {
    files: Rc<Files>,
    executor: LocalExecutor,
}

#[derive(Default)]
struct Files {
    /// Only a `DmaFile` can write from aligned memory, and none can be made of a descriptor. So a file that is written
    /// is opened again, for as long as its handle lives.
    twins: RefCell<Vec<(Weak<OwnedFd>, Rc<DmaFile>)>>,
    /// Whether a read or a write waits to be submitted.
    has_queued: Cell<bool>,
}

impl Runtime for Glommio {
    fn new() -> io::Result<Self> {
        let builder = LocalExecutorBuilder::default().io_memory(REGISTERED_LEN).preempt_timer(PREEMPT_AFTER);
        Ok(Self { files: Rc::default(), executor: builder.ring_depth(RING_ENTRIES as usize).make()? })
    }

    fn block_on(&self, turn: impl Future<Output = ()>) {
        self.files.twins.borrow_mut().retain(|(file, _)| file.strong_count() > 0);
        self.executor.run(turn);
        // The executor submits before it runs its task. A poll can wait for the next turn, but the disk should not.
        if self.files.has_queued.take() {
            self.executor.run(async {});
        }
    }

    /// A reply leaves without waiting for a turn of the executor.
    fn attempt(&self, op: Op<Fd>) -> Result<Done<Fd>, Op<Fd>> {
        let (Op::Send { socket, parts } | Op::SendInPlace { socket, parts }) = op else { return Err(op) };
        match send(&socket, &parts) {
            result if would_block(&result) => Err(Op::Send { socket, parts }),
            result => Ok(Done::Sent(result, parts)),
        }
    }

    fn perform(&self, op: Op<Fd>) -> impl Future<Output = Done<Fd>> + use<> {
        let files = self.files.clone();
        // The futures of files are boxed, so that those of sockets stay small.
        async move {
            match op {
                Op::Accept { listener } => Done::Accepted(accept(listener).await),
                Op::Receive { socket, buffer } => receive(socket, buffer).await,
                Op::Send { socket, parts } | Op::SendInPlace { socket, parts } => {
                    Done::Sent(send_later(socket, &parts).await, parts)
                }
                Op::Open { path, mode } => Done::Opened(Box::pin(open(&path, mode)).await),
                Op::Read { file, offset, len, mut buffer } => {
                    Done::Read(Box::pin(files.read(&file, offset, len, &mut buffer)).await, buffer)
                }
                Op::Write { file, offset, parts } => {
                    Done::Written(Box::pin(files.write(&file, offset, &parts)).await, parts)
                }
            }
        }
    }

    /// `run` has looked already.
    async fn glance(&self, _has_started: bool) {}

    fn sleep_until(deadline: Instant) -> impl Future<Output = ()> + use<> {
        glommio::timer::sleep(deadline.saturating_duration_since(Instant::now()))
    }
}

impl Drop for Glommio {
    /// A file is closed through the ring.
    fn drop(&mut self) {
        self.files.twins.take();
        self.executor.run(async {});
    }
}

async fn accept(listener: Fd) -> io::Result<Fd> {
    rustix::io::ioctl_fionbio(&listener, true)?;
    let socket = when_readable(listener, |listener| Ok(net::accept_with(listener, SocketFlags::CLOEXEC)?));
    socket.await.map(Arc::new)
}

async fn receive(socket: Fd, mut buffer: BytesMut) -> Done<Fd> {
    let receive = |socket: &Fd| Ok(net::recv(socket, buffer.spare_capacity_mut(), RecvFlags::DONTWAIT)?.1);
    let result = when_readable(socket, receive).await;
    // SAFETY: the call was given the buffer's spare capacity.
    let buffer = unsafe { filled(buffer, &result) };
    Done::Received(result, buffer)
}

async fn when_readable<T>(socket: Fd, mut call: impl FnMut(&Fd) -> io::Result<T>) -> io::Result<T> {
    let socket = PollableFd::new(socket)?;
    loop {
        match call(socket.get_ref()) {
            result if would_block(&result) => socket.readable().await?,
            result => return result,
        }
    }
}

fn send(socket: &Fd, parts: &[Bytes]) -> io::Result<usize> {
    let slices: SmallVec<IoSlice<'_>, 8> = parts.iter().map(|part| IoSlice::new(part)).collect();
    Ok(net::sendmsg(socket, &slices, &mut Default::default(), SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?)
}

async fn send_later(socket: Fd, parts: &[Bytes]) -> io::Result<usize> {
    let socket = PollableFd::new(socket)?;
    loop {
        socket.writable().await?;
        match send(socket.get_ref(), parts) {
            result if would_block(&result) => {}
            result => return result,
        }
    }
}

fn would_block<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

async fn open(path: &Path, mode: FileMode) -> io::Result<Fd> {
    let file = options(mode.open_flags()).buffered_open(path).await.map_err(cause)?;
    // SAFETY: `file` keeps the descriptor open. It cannot be made to give it up.
    let own = unsafe { BorrowedFd::borrow_raw(file.as_raw_fd()) }.try_clone_to_owned()?;
    file.close().await.map_err(cause)?;
    mode.finish_open(&own).map(|()| Arc::new(own))
}

impl Files {
    async fn read(&self, file: &Fd, offset: u64, len: usize, buffer: &mut BytesMut) -> io::Result<usize> {
        self.has_queued.set(true);
        // It reads into aligned memory, so it does for direct I/O too.
        let bytes = duplicate(file)?.read_at(offset, len).await.map_err(cause)?;
        buffer.extend_from_slice(&bytes);
        Ok(bytes.len())
    }

    async fn write(&self, file: &Fd, offset: u64, parts: &[Bytes]) -> io::Result<usize> {
        let twin = self.twin(file).await?;
        self.has_queued.set(true);
        let Some(twin) = twin else { return duplicate(file)?.write_at(parts.concat(), offset).await.map_err(cause) };
        let mut blocks = twin.alloc_dma_buffer(parts.iter().map(Bytes::len).sum());
        let mut rest = blocks.as_bytes_mut();
        parts.iter().for_each(|part| rest.put_slice(part));
        twin.write_at(blocks, offset).await.map_err(cause)
    }

    /// `None` where the filesystem lacks direct I/O.
    async fn twin(&self, file: &Fd) -> io::Result<Option<Rc<DmaFile>>> {
        if let Some((_, twin)) = self.twins.borrow().iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(file)) {
            return Ok(Some(twin.clone()));
        }
        let flags = rustix::fs::fcntl_getfl(file)?;
        if !flags.contains(OFlags::DIRECT) {
            return Ok(None);
        }
        let twin = options(flags).dma_open(format!("/proc/self/fd/{}", file.as_raw_fd())).await.map_err(cause)?;
        let twin = Rc::new(twin);
        self.twins.borrow_mut().push((Arc::downgrade(file), twin.clone()));
        Ok(Some(twin))
    }
}

fn duplicate(file: &Fd) -> io::Result<BufferedFile> {
    // SAFETY: the duplicate is ours to give away.
    Ok(unsafe { BufferedFile::from_raw_fd(file.try_clone()?.into_raw_fd()) })
}

fn options(flags: OFlags) -> OpenOptions {
    let (mut options, writes) = (OpenOptions::new(), flags.contains(OFlags::WRONLY));
    options.read(!writes).write(writes).custom_flags(flags.bits() as i32);
    options
}

/// glommio's own conversion loses the error's number, by which the engine tells a shortage from a fault.
fn cause(error: GlommioError<()>) -> io::Error {
    match error {
        GlommioError::EnhancedIoError { source, .. } => source,
        error => error.into(),
    }
}
