//! The index's time: a time of day that never goes back, even across restarts, and timers that rest when it does.
//!
//! SlateDB's writer, compactor and worker learn of each other's work by polling storage. All three are in this process,
//! so a poll can find something only after we have written. At other times their timers stand still, and an idle volume
//! costs no requests.

use std::pin::Pin;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use slatedb_common::clock::{SystemClock, SystemClockTicker};
use tokio::sync::watch;
use tokio::time::Instant;
use zf_fs::Timestamp;

/// Tables are named by the time at which they are flushed, a little after their last write.
const MARGIN: TimeDelta = TimeDelta::minutes(10);
/// Long enough for each poller to come round. One that misses its turn gets another with the next checkpoint.
const LINGER: Duration = Duration::from_millis(1200);

/// When the index was last worked on.
#[derive(Clone, Debug)]
pub(super) struct Activity(watch::Sender<Instant>);

impl Activity {
    pub fn new() -> Self {
        Self(watch::Sender::new(Instant::now()))
    }

    pub fn note(&self) {
        self.0.send_replace(Instant::now());
    }

    pub fn subscribe(&self) -> watch::Receiver<Instant> {
        self.0.subscribe()
    }
}

#[derive(Debug)]
pub(super) struct IndexClock(Resting);

/// The same clock, with sleeps that last until there is something to wake for.
#[derive(Debug)]
struct Resting {
    start: DateTime<Utc>,
    started: Instant,
    activity: Activity,
}

impl IndexClock {
    /// `last_write_ms` is the time of the index's last write, if it has had one. SlateDB refuses to write before it.
    pub fn new(wall: Timestamp, last_write_ms: Option<i64>, activity: Activity) -> Self {
        let wall = DateTime::from_timestamp(wall.sec.max(0), wall.nsec).unwrap_or_default();
        let ahead = last_write_ms.and_then(DateTime::from_timestamp_millis).filter(|last| *last >= wall);
        Self(Resting { start: ahead.map_or(wall, |last| last + MARGIN), started: Instant::now(), activity })
    }
}

impl SystemClock for IndexClock {
    fn now(&self) -> DateTime<Utc> {
        self.0.now()
    }

    fn sleep<'a>(&'a self, duration: Duration) -> Pin<Box<dyn Future<Output = ()> + Send + 'a>> {
        Box::pin(tokio::time::sleep(duration))
    }

    fn ticker(&self, duration: Duration) -> SystemClockTicker<'_> {
        self.0.ticker(duration)
    }
}

impl SystemClock for Resting {
    fn now(&self) -> DateTime<Utc> {
        self.start + self.started.elapsed()
    }

    fn sleep<'a>(&'a self, duration: Duration) -> Pin<Box<dyn Future<Output = ()> + Send + 'a>> {
        Box::pin(async move {
            tokio::time::sleep(duration).await;
            self.activity.subscribe().wait_for(|last| last.elapsed() < LINGER).await.expect("we hold the sender");
        })
    }

    fn ticker(&self, duration: Duration) -> SystemClockTicker<'_> {
        SystemClockTicker::new(self, duration)
    }
}
