//! The index's time of day, which never goes back, even across restarts. SlateDB refuses to write if it does.

use std::pin::Pin;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use slatedb_common::clock::{SystemClock, SystemClockTicker};
use tokio::time::Instant;
use zf_fs::Timestamp;

/// Tables are named by the time at which they are flushed, a little after their last write.
const MARGIN: TimeDelta = TimeDelta::minutes(10);

#[derive(Debug)]
pub(crate) struct IndexClock {
    start: DateTime<Utc>,
    started: Instant,
}

impl IndexClock {
    /// `last_write_ms` is the time of the index's last write, if it has had one.
    pub fn new(wall: Timestamp, last_write_ms: Option<i64>) -> Self {
        let wall = DateTime::from_timestamp(wall.sec.max(0), wall.nsec).unwrap_or_default();
        let ahead = last_write_ms.and_then(DateTime::from_timestamp_millis).filter(|last| *last >= wall);
        Self { start: ahead.map_or(wall, |last| last + MARGIN), started: Instant::now() }
    }
}

impl SystemClock for IndexClock {
    fn now(&self) -> DateTime<Utc> {
        self.start + self.started.elapsed()
    }

    fn sleep<'a>(&'a self, duration: Duration) -> Pin<Box<dyn Future<Output = ()> + Send + 'a>> {
        Box::pin(tokio::time::sleep(duration))
    }

    fn ticker(&self, duration: Duration) -> SystemClockTicker<'_> {
        SystemClockTicker::new(self, duration)
    }
}
