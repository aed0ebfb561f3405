//! What the filesystem needs from the outside world. Both are passed in, so that a simulator can stand in for them.

use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use rustix::time::{ClockId, clock_gettime};

use crate::attrs::Timestamp;

pub type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// The metadata as of the last checkpoint, and the control plane that reads it.
pub trait Index: Send + Sync {
    fn get(&self, key: IndexKey) -> BoxFuture<Result<Option<Bytes>, Cause>>;

    /// Runs `task` on the control plane. Futures from `get` are polled only there.
    fn spawn(&self, task: BoxFuture<()>);
}

/// A key of the index: a kind and two numbers, big-endian so that neighbours share blocks. It never holds a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexKey(pub [u8; 17]);

impl IndexKey {
    pub fn new(kind: u8, major: u64, minor: u64) -> Self {
        let mut key = [kind; 17];
        key[1..9].copy_from_slice(&major.to_be_bytes());
        key[9..].copy_from_slice(&minor.to_be_bytes());
        Self(key)
    }

    pub(crate) fn major(&self) -> u64 {
        u64::from_be_bytes(*self.0[1..].first_chunk().expect("a key has two numbers"))
    }
}

pub trait Clock: Send + Sync {
    /// The time that files are stamped with.
    fn wall(&self) -> Timestamp;

    /// Time since an arbitrary start, which never goes back.
    fn monotonic(&self) -> Duration;

    /// The same, but it also counts time in which the host is suspended. A leader's authority ends by this.
    fn boot_time(&self) -> Duration {
        self.monotonic()
    }
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn wall(&self) -> Timestamp {
        let now = clock_gettime(ClockId::Realtime);
        Timestamp { sec: now.tv_sec, nsec: now.tv_nsec as u32 }
    }

    fn monotonic(&self) -> Duration {
        elapsed(ClockId::Monotonic)
    }

    fn boot_time(&self) -> Duration {
        elapsed(ClockId::Boottime)
    }
}

fn elapsed(clock: ClockId) -> Duration {
    let now = clock_gettime(clock);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}
