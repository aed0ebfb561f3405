//! A ring on a runtime that owns its event loop. Each operation is a future, and each `wait` is one `block_on`.
//!
//! The futures are not the runtime's tasks. That saves a spawn for each, and keeps the runtime's wakers, which are good
//! for one `block_on`, out of whatever outlives it.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;

use super::{Done, Fd, Op, Ring, Token, os};

/// The resolution of both runtimes' timers.
const TIMER_SLACK: Duration = Duration::from_millis(1);

/// The futures are polled and dropped only inside `block_on`.
pub(super) trait Runtime: Sized + 'static {
    fn new() -> io::Result<Self>;

    fn block_on(&self, turn: impl Future<Output = ()>);

    /// Completes the operation here and now, or gives it back.
    fn attempt(&self, op: Op<Fd>) -> Result<Done<Fd>, Op<Fd>> {
        Err(op)
    }

    fn perform(&self, op: Op<Fd>) -> impl Future<Output = Done<Fd>> + use<Self>;

    /// Hands the kernel what has been started, and notes what has completed, without sleeping.
    async fn glance(&self, has_started: bool);

    fn sleep_until(deadline: Instant) -> impl Future<Output = ()> + use<Self>;
}

pub(super) struct HostedRing<R: Runtime> {
    runtime: R,
    work: Work,
}

/// All that lasts from one `block_on` to the next.
struct Work {
    running: FuturesUnordered<LocalBoxFuture<'static, (Token, Done<Fd>)>>,
    has_started: bool,
    done: Vec<(Token, Done<Fd>)>,
    alarm: Option<(Instant, LocalBoxFuture<'static, ()>)>,
    /// Raised by the futures, through `progress_waker`.
    progress: Arc<Flag>,
    progress_waker: Waker,
    /// Raised by the ring's own waker.
    roused: Arc<Flag>,
}

#[derive(Default)]
struct Flag {
    is_raised: AtomicBool,
    /// Set only while a `wait` sleeps.
    sleeper: Arc<Mutex<Option<Waker>>>,
}

impl Flag {
    fn take(&self) -> bool {
        self.is_raised.swap(false, SeqCst)
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_raised.swap(true, SeqCst) {
            self.sleeper.lock().iter().for_each(Waker::wake_by_ref);
        }
    }
}

impl<R: Runtime> HostedRing<R> {
    pub fn new() -> io::Result<Self> {
        let progress = Arc::<Flag>::default();
        let roused = Arc::new(Flag { is_raised: false.into(), sleeper: progress.sleeper.clone() });
        let (running, has_started, done, alarm) = Default::default();
        let work =
            Work { running, has_started, done, alarm, progress_waker: progress.clone().into(), progress, roused };
        Ok(Self { runtime: R::new()?, work })
    }
}

impl<R: Runtime> Ring for HostedRing<R> {
    type Handle = Fd;

    fn submit(&mut self, token: Token, op: Op<Fd>) {
        match self.runtime.attempt(op) {
            Ok(done) => self.work.done.push((token, done)),
            Err(op) => {
                let done = self.runtime.perform(op);
                self.work.running.push(Box::pin(async move { (token, done.await) }));
                self.work.has_started = true;
            }
        }
    }

    fn wait(&mut self, timeout: Duration, done: &mut Vec<(Token, Done<Fd>)>) -> io::Result<()> {
        let Self { runtime, work } = self;
        runtime.block_on(async {
            let has_started = std::mem::take(&mut work.has_started);
            work.advance(has_started);
            runtime.glance(has_started).await;
            work.advance(false);
            if !work.roused.take() && work.done.is_empty() && !timeout.is_zero() {
                work.set_alarm::<R>(Instant::now() + timeout);
                poll_fn(|cx| work.poll_news(cx)).await;
            }
        });
        done.append(&mut work.done);
        Ok(())
    }

    fn shut_down(&mut self, socket: &Fd) {
        os::shut_down(socket);
    }

    fn waker(&self) -> Waker {
        self.work.roused.clone().into()
    }
}

impl<R: Runtime> Drop for HostedRing<R> {
    fn drop(&mut self) {
        self.runtime.block_on(async {
            self.work.running.clear();
            self.work.alarm = None;
        });
        // The runtime has yet to tell the kernel what that has cancelled and closed.
        self.runtime.block_on(self.runtime.glance(true));
    }
}

impl Work {
    /// Polls the operations that are new or have been woken, until there are none.
    fn advance(&mut self, mut has_new: bool) {
        let mut cx = Context::from_waker(&self.progress_waker);
        while self.progress.take() | std::mem::take(&mut has_new) {
            while let Poll::Ready(Some(done)) = self.running.poll_next_unpin(&mut cx) {
                self.done.push(done);
            }
        }
    }

    /// A core sleeps thousands of times until the same tick, and setting a timer can cost a system call.
    fn set_alarm<R: Runtime>(&mut self, deadline: Instant) {
        if self.alarm.as_ref().is_none_or(|(at, _)| (*at).max(deadline) - (*at).min(deadline) > TIMER_SLACK) {
            self.alarm = Some((deadline, Box::pin(R::sleep_until(deadline))));
        }
    }

    fn poll_news(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            *self.progress.sleeper.lock() = None;
            self.advance(false);
            if self.roused.take() || !self.done.is_empty() {
                return Poll::Ready(());
            }
            let mut alarm_cx = Context::from_waker(&self.progress_waker);
            if self.alarm.take_if(|(_, alarm)| alarm.as_mut().poll(&mut alarm_cx).is_ready()).is_some() {
                return Poll::Ready(());
            }
            *self.progress.sleeper.lock() = Some(cx.waker().clone());
            // A flag that was raised before that has woken nobody.
            if !self.roused.is_raised.load(SeqCst) && !self.progress.is_raised.load(SeqCst) {
                return Poll::Pending;
            }
        }
    }
}
