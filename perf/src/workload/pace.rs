//! The open loop: operations fall due at a fixed rate, whether or not the server has kept up.
//!
//! A free lane takes the next operation and waits until it is due. While every lane is busy, operations queue, and
//! that time is part of their latency. A stall therefore weighs as much as the requests that a user would have sent.

use std::cell::{Cell, RefCell};
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use rustix::thread::set_current_timer_slack;

use crate::client::Lane;
use crate::meter::{Pace, new_histogram};

/// Adds up how well the rate was kept, over one or more windows.
pub struct Pacer {
    rate: f64,
    /// How late the generator woke for the operations that had a free lane.
    lags_ns: RefCell<Histogram<u64>>,
    begun_in_time: Cell<u64>,
    begun_after: Cell<u64>,
    unsent: Cell<u64>,
}

/// The operations of one window.
pub struct Schedule<'a> {
    pacer: &'a Pacer,
    start: Instant,
    length: Duration,
    taken: Cell<u64>,
}

impl Pacer {
    pub fn new(rate: f64) -> Self {
        let (begun_in_time, begun_after, unsent) = Default::default();
        Self { rate, lags_ns: new_histogram().into(), begun_in_time, begun_after, unsent }
    }

    pub fn window(&self, length: Duration, work: impl FnOnce(&Schedule<'_>) -> Result<()>) -> Result<()> {
        // The usual slack of 50 µs is longer than most requests take. It is put back, as children inherit it.
        set_current_timer_slack(Some(NonZeroU64::MIN))?;
        let result = work(&Schedule { pacer: self, start: Instant::now(), length, taken: Cell::new(0) });
        set_current_timer_slack(None)?;
        result
    }

    pub fn pace(&self) -> Pace {
        let backlog = self.begun_after.get() + self.unsent.get();
        let lag_p99_us = self.lags_ns.borrow().value_at_quantile(0.99) as f64 / 1e3;
        Pace { due: self.begun_in_time.get() + backlog, backlog, unsent: self.unsent.get(), lag_p99_us }
    }
}

impl Schedule<'_> {
    /// Waits until the next operation is due and returns when that was, or waits out the window and returns `None`.
    pub async fn next(&self, lane: Lane<'_>) -> Result<Option<Instant>> {
        let (pacer, end, now) = (self.pacer, self.start + self.length, Instant::now());
        let total = (self.length.as_secs_f64() * pacer.rate).ceil() as u64;
        // The backlog is worked off, since it holds the worst latencies, but for no longer than the window took.
        if now > end + self.length {
            pacer.unsent.update(|unsent| unsent + total - self.taken.replace(total));
        }
        if self.taken.get() == total {
            return lane.sleep_until(end).await.map(|_| None);
        }
        let due = self.start + Duration::from_secs_f64(self.taken.replace(self.taken.get() + 1) as f64 / pacer.rate);
        if due > now {
            let woke = lane.sleep_until(due).await?;
            pacer.lags_ns.borrow_mut().saturating_record((woke - due).as_nanos() as u64);
        }
        if now < end { &pacer.begun_in_time } else { &pacer.begun_after }.update(|count| count + 1);
        Ok(Some(due))
    }
}

#[cfg(test)]
mod tests {
    use zf_wire::Dialect;

    use super::*;
    use crate::client::ROOT;

    #[test]
    fn every_operation_is_begun_on_its_schedule_or_counted_as_unsent() {
        let client = crate::null::connect(Dialect::Plain, true, 2);
        for (rate, total) in [(1024.0, 32), (1024e9, 32_000_000_000)] {
            let (pacer, dues) = (Pacer::new(rate), RefCell::new(Vec::new()));
            let work = |schedule: &Schedule<'_>| {
                client.run(3, async |lane| {
                    while let Some(due) = schedule.next(lane).await? {
                        assert!(due <= Instant::now());
                        dues.borrow_mut().push(due - schedule.start);
                        lane.getattr(ROOT).await?;
                    }
                    Ok(())
                })
            };
            pacer.window(Duration::from_secs(1) / 32, work).unwrap();

            let (pace, mut dues) = (pacer.pace(), dues.take());
            assert_eq!((pace.due, dues.len() as u64 + pace.unsent), (total, total));
            dues.sort();
            assert!(dues.iter().enumerate().all(|(n, &due)| due == Duration::from_secs_f64(n as f64 / rate)));
        }
    }
}
