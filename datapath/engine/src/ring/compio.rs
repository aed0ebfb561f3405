//! The default driver: compio's proactor, on io_uring where the kernel allows it and on epoll elsewhere.

use std::io;
use std::mem;
use std::sync::{Arc, Once};
use std::task::{Wake, Waker};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use compio_buf::{BufResult, IntoInner, IoBuf, Slice};
use compio_driver::op::{
    Accept, CurrentDir, Mode, OpenFile, ReadAt, Recv, RecvFlags, SendFlags, SendVectored, SendVectoredZc,
    WriteVectoredAt,
};
use compio_driver::{DriverType, Key, OpCode, Proactor, PushEntry};
use parking_lot::Mutex;
use slab::Slab;

use super::os::{self, RING_ENTRIES, c_path, filled};
use super::{Done, Fd, FileMode, Op, Ring, Token};

type SendInPlace = SendVectoredZc<Vec<Bytes>, Fd>;

pub struct CompioRing {
    proactor: Proactor,
    running: Slab<(Token, Running)>,
    /// compio reports a completion by waking. Each slot of `running` has a waker that adds it to `completed`.
    wakers: Vec<Waker>,
    completed: Arc<Mutex<Vec<usize>>>,
    done: Vec<(Token, Done<Fd>)>,
    /// The files being opened.
    opening: Vec<(Token, FileMode)>,
}

enum Running {
    Accept(Key<Accept<Fd>>),
    Receive(Key<Recv<Slice<BytesMut>, Fd>>),
    Send(Key<SendVectored<Vec<Bytes>, Fd>>),
    /// With the parts to give back, until the send has been reported.
    SendInPlace(Key<SendInPlace>, Option<Vec<Bytes>>),
    Open(Key<OpenFile<CurrentDir>>),
    Read(Key<ReadAt<Slice<BytesMut>, Fd>>),
    Write(Key<WriteVectoredAt<Vec<Bytes>, Fd>>),
}

struct SlotWaker {
    slot: usize,
    completed: Arc<Mutex<Vec<usize>>>,
}

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        self.completed.lock().push(self.slot);
    }
}

impl CompioRing {
    /// Call it on the thread that will use the ring. If io_uring is refused, it says so and falls back.
    pub fn new() -> io::Result<Self> {
        let ring = || Proactor::builder().capacity(RING_ENTRIES).driver_type(DriverType::IoUring).clone();
        // Deferring completions until we ask for them saves an interrupt for each. It needs Linux 6.1.
        let proactor = ring().single_issuer(true).defer_taskrun(true).taskrun_flag(true).build();
        let ring = proactor.or_else(|_| ring().build()).map(Self::over);
        // Before Linux 5.11 a ring can be made, but not waited on with a timeout.
        ring.and_then(|mut ring| ring.wait(Duration::ZERO, &mut Vec::new()).map(|()| ring)).or_else(|cause| {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!(
                    "io_uring is not available ({cause}), so falling back to epoll, which is slower; to use it, allow \
                     the io_uring system calls in the seccomp profile and check the sysctl kernel.io_uring_disabled"
                );
            });
            Self::with_epoll()
        })
    }

    pub fn with_epoll() -> io::Result<Self> {
        Proactor::builder().capacity(RING_ENTRIES).driver_type(DriverType::Poll).build().map(Self::over)
    }

    fn over(proactor: Proactor) -> Self {
        let (running, wakers, completed, done, opening) = Default::default();
        Self { proactor, running, wakers, completed, done, opening }
    }

    fn start<T: Completes>(&mut self, token: Token, op: T, running: impl FnOnce(Key<T>) -> Running) {
        match self.proactor.push(op) {
            PushEntry::Ready(BufResult(result, op)) => self.done.push((token, op.done(result))),
            PushEntry::Pending(key) => {
                let slot = self.running.vacant_key();
                if slot == self.wakers.len() {
                    self.wakers.push(Arc::new(SlotWaker { slot, completed: self.completed.clone() }).into());
                }
                // A push into a full queue reaps completions, but only those of operations pushed before.
                self.proactor.update_waker(&key, &self.wakers[slot]);
                self.running.insert((token, running(key)));
            }
        }
    }

    fn finish<T: Completes>(&mut self, key: Key<T>) -> Done<Fd> {
        let BufResult(result, op) = self.proactor.pop(key).take_ready().expect("only a completion wakes");
        op.done(result)
    }

    /// The kernel reports first how much it has sent, and only a round trip later that it is done with the buffers. The
    /// operation keeps them until then, and the next send need not wait.
    fn finish_in_place(
        &mut self,
        token: Token,
        key: Key<SendInPlace>,
        mut parts: Option<Vec<Bytes>>,
    ) -> Option<Done<Fd>> {
        let first = self.proactor.pop_multishot(&key).and_then(|first| Some(Done::Sent(first.0, parts.take()?)));
        match self.proactor.pop(key) {
            PushEntry::Ready(BufResult(last, _)) => first.or_else(|| Some(Done::Sent(last, parts?))),
            PushEntry::Pending(key) => {
                // The slab hands out the slot that was freed last, whose waker the operation still has.
                self.running.insert((token, Running::SendInPlace(key, parts)));
                first
            }
        }
    }

    /// epoll needs sockets that do not block, while older kernels make io_uring fail on such a listener.
    fn prepare(&self, socket: &Fd) {
        if self.proactor.driver_type().is_polling() {
            rustix::io::ioctl_fionbio(socket, true).expect("a socket can be made non-blocking");
        }
    }
}

impl Ring for CompioRing {
    type Handle = Fd;

    fn submit(&mut self, token: Token, op: Op<Fd>) {
        match op {
            Op::Accept { listener } => {
                self.prepare(&listener);
                self.start(token, Accept::new(listener), Running::Accept);
            }
            Op::Receive { socket, buffer } => {
                let filled = buffer.len();
                self.start(token, Recv::new(socket, buffer.slice(filled..), RecvFlags::empty()), Running::Receive);
            }
            Op::Send { socket, parts } => {
                self.start(token, SendVectored::new(socket, parts, SendFlags::NOSIGNAL), Running::Send);
            }
            Op::SendInPlace { socket, parts } => {
                let send = SendInPlace::new(socket, parts.clone(), SendFlags::NOSIGNAL);
                self.start(token, send, |key| Running::SendInPlace(key, Some(parts)));
            }
            Op::Open { path, mode } => {
                self.opening.push((token, mode));
                let open = OpenFile::new(CurrentDir, c_path(path), mode.open_flags(), Mode::empty());
                self.start(token, open, Running::Open);
            }
            Op::Read { file, offset, len, buffer } => {
                let filled = buffer.len();
                self.start(token, ReadAt::new(file, offset, buffer.slice(filled..filled + len)), Running::Read);
            }
            Op::Write { file, offset, parts } => {
                self.start(token, WriteVectoredAt::new(file, offset, parts), Running::Write);
            }
        }
    }

    fn wait(&mut self, timeout: Duration, done: &mut Vec<(Token, Done<Fd>)>) -> io::Result<()> {
        let has_news = !self.done.is_empty() || !self.completed.lock().is_empty();
        match self.proactor.poll(Some(if has_news { Duration::ZERO } else { timeout })) {
            Err(error) if !matches!(error.kind(), io::ErrorKind::TimedOut | io::ErrorKind::Interrupted) => {
                return Err(error);
            }
            _ => {}
        }
        done.append(&mut self.done);
        let mut completed = mem::take(&mut *self.completed.lock());
        for slot in completed.drain(..) {
            // A send in place wakes twice, and may have been finished on the first.
            let Some((token, running)) = self.running.try_remove(slot) else { continue };
            let completion = match running {
                Running::Accept(key) => self.finish(key),
                Running::Receive(key) => self.finish(key),
                Running::Send(key) => self.finish(key),
                Running::SendInPlace(key, parts) => match self.finish_in_place(token, key, parts) {
                    Some(completion) => completion,
                    None => continue,
                },
                Running::Open(key) => self.finish(key),
                Running::Read(key) => self.finish(key),
                Running::Write(key) => self.finish(key),
            };
            done.push((token, completion));
        }
        *self.completed.lock() = completed;
        for (token, completion) in done {
            match completion {
                Done::Accepted(Ok(socket)) => self.prepare(socket),
                Done::Opened(file) => {
                    if let Some((_, mode)) = self.opening.extract_if(.., |(opening, _)| opening == token).next()
                        && let Ok(Err(error)) = file.as_ref().map(|file| mode.finish_open(file))
                    {
                        *file = Err(error);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn shut_down(&mut self, socket: &Fd) {
        os::shut_down(socket);
    }

    fn waker(&self) -> Waker {
        self.proactor.waker()
    }
}

/// A compio operation, and how its result reads at the seam.
trait Completes: OpCode + Sized + 'static {
    fn done(self, result: io::Result<usize>) -> Done<Fd>;
}

impl Completes for Accept<Fd> {
    fn done(self, result: io::Result<usize>) -> Done<Fd> {
        Done::Accepted(result.map(|_| Arc::new(self.into_inner().0.into())))
    }
}

impl Completes for Recv<Slice<BytesMut>, Fd> {
    fn done(self, result: io::Result<usize>) -> Done<Fd> {
        // SAFETY: `submit` has sliced the buffer at its end.
        let buffer = unsafe { filled(self.into_inner().into_inner(), &result) };
        Done::Received(result, buffer)
    }
}

impl Completes for SendVectored<Vec<Bytes>, Fd> {
    fn done(self, result: io::Result<usize>) -> Done<Fd> {
        Done::Sent(result, self.into_inner())
    }
}

impl Completes for SendInPlace {
    fn done(self, result: io::Result<usize>) -> Done<Fd> {
        Done::Sent(result, self.into_inner())
    }
}

impl Completes for OpenFile<CurrentDir> {
    fn done(self, result: io::Result<usize>) -> Done<Fd> {
        Done::Opened(result.map(|_| Arc::new(self.into_inner())))
    }
}

impl Completes for ReadAt<Slice<BytesMut>, Fd> {
    fn done(self, result: io::Result<usize>) -> Done<Fd> {
        // SAFETY: `submit` has sliced the buffer at its end.
        let buffer = unsafe { filled(self.into_inner().into_inner(), &result) };
        Done::Read(result, buffer)
    }
}

impl Completes for WriteVectoredAt<Vec<Bytes>, Fd> {
    fn done(self, result: io::Result<usize>) -> Done<Fd> {
        Done::Written(result, self.into_inner())
    }
}
