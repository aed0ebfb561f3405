//! An event count: how a core or a control task sleeps until something it waits for may have changed.

use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};

use parking_lot::Mutex;

/// Read [`Bell::rings`], check your condition, then listen with what you read: no ring in between is lost.
#[derive(Default)]
pub struct Bell {
    rings: AtomicU64,
    listeners: Mutex<Vec<Waker>>,
}

/// How often a bell had rung when it was read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rings(u64);

impl Bell {
    pub fn rings(&self) -> Rings {
        Rings(self.rings.load(Ordering::Acquire))
    }

    /// Wakes every listener. Call it after making the change.
    pub fn ring(&self) {
        let mut listeners = self.listeners.lock();
        self.rings.fetch_add(1, Ordering::AcqRel);
        listeners.drain(..).for_each(Waker::wake);
    }

    /// Has the next ring wake `waker`, unless the bell has rung since `seen`.
    pub fn listen(&self, seen: Rings, waker: &Waker) -> Poll<()> {
        let mut listeners = self.listeners.lock();
        if self.rings() != seen {
            return Poll::Ready(());
        }
        if !listeners.iter().any(|listener| listener.will_wake(waker)) {
            listeners.push(waker.clone());
        }
        Poll::Pending
    }

    pub async fn rung_since(&self, seen: Rings) {
        poll_fn(|cx| self.listen(seen, cx.waker())).await;
    }

    /// Waits for a condition whose changes ring this bell.
    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        loop {
            let seen = self.rings();
            if condition() {
                return;
            }
            self.rung_since(seen).await;
        }
    }
}
