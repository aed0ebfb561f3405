//! Whether to poll or to sleep when there is nothing to do.
//!
//! Waking a sleeping core costs more than most requests do, so a core polls for a moment after working. It does that
//! only while the next work tends to come within that moment, and while no other thread wants the CPU.

use std::thread;
use std::time::Duration;

use zf_fs::Clock;

const WINDOW: Duration = Duration::from_micros(200);
const MOST_CREDIT: u8 = 8;
/// How long polling stays off once the CPU has proved to be shared, at first and at most. The kernel lets a thread that
/// wakes go first, while one that polls waits its turn, for milliseconds.
const LEAST_REST: Duration = Duration::from_millis(10);
const MOST_REST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Spinner {
    last_work: Duration,
    /// Rises with each gap between work that a spin would have bridged, and halves with each that it would not.
    credit: u8,
    has_polled: bool,
    rest: Duration,
    rest_until: Duration,
}

/// What a core with nothing to do should do.
pub(crate) enum Idle {
    /// Poll once, to submit the replies of the work just done.
    Submit,
    Poll,
    /// Another thread keeps taking the CPU. Poll this once, and sleep rather than poll for a while.
    Crowded,
    Sleep,
}

impl Spinner {
    pub fn worked(&mut self, now: Duration) {
        let bridged = now - self.last_work < WINDOW;
        self.credit = if bridged { (self.credit + 1).min(MOST_CREDIT) } else { self.credit / 2 };
        (self.last_work, self.has_polled) = (now, false);
    }

    pub fn idle(&mut self, now: Duration, clock: &dyn Clock) -> Idle {
        if self.credit < 2 || now < self.rest_until || now.saturating_sub(self.last_work) >= WINDOW {
            return Idle::Sleep;
        }
        if !std::mem::replace(&mut self.has_polled, true) {
            return Idle::Submit;
        }
        let away = clock.monotonic();
        thread::yield_now();
        let back = clock.monotonic();
        if back - away < WINDOW {
            return Idle::Poll;
        }
        // Once may be any passing kernel thread.
        let is_recurring = now - self.rest_until < LEAST_REST;
        self.rest = if is_recurring { (4 * self.rest).clamp(LEAST_REST, MOST_REST) } else { Duration::ZERO };
        self.rest_until = back + self.rest;
        if is_recurring { Idle::Crowded } else { Idle::Poll }
    }
}
