//! How long something has taken, over the life of the process.

use std::time::Duration;

use hdrhistogram::Histogram;
use parking_lot::Mutex;

const MOST_MICROS: u64 = 3_600_000_000;

pub struct Latencies(Mutex<Histogram<u64>>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Mutex::new(Histogram::new_with_max(MOST_MICROS, 2).expect("the bounds are valid")))
    }
}

impl Latencies {
    pub fn record(&self, time: Duration) {
        self.0.lock().saturating_record(time.as_micros() as u64);
    }

    pub fn micros(&self) -> Histogram<u64> {
        self.0.lock().clone()
    }
}
