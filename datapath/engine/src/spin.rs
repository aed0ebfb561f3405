//! Whether to poll or to sleep when there is nothing to do.
//!
//! Waking a sleeping core costs more than most requests do, so a core polls for a moment after working. It does that
//! only while the next work tends to come within that moment, and gives way to any other thread that wants the CPU.

use std::thread;
use std::time::Duration;

const WINDOW: Duration = Duration::from_micros(200);
const MOST_CREDIT: u8 = 8;

#[derive(Default)]
pub(crate) struct Spinner {
    last_work: Duration,
    /// Rises with each gap between work that a spin would have bridged, and halves with each that it would not.
    credit: u8,
    polls: u32,
}

impl Spinner {
    pub fn worked(&mut self, now: Duration) {
        let bridged = now - self.last_work < WINDOW;
        self.credit = if bridged { (self.credit + 1).min(MOST_CREDIT) } else { self.credit / 2 };
        (self.last_work, self.polls) = (now, 0);
    }

    /// Whether the next wait should only poll.
    pub fn spin(&mut self, now: Duration) -> bool {
        if self.credit < 2 || now.saturating_sub(self.last_work) >= WINDOW {
            return false;
        }
        // The first poll submits the replies, which the other thread may be waiting for.
        if self.polls > 0 {
            thread::yield_now();
        }
        self.polls += 1;
        true
    }
}
