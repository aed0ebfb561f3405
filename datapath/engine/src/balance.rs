//! Which core serves which connection.
//!
//! A new connection goes to the core with the fewest. After that a connection moves, between two of its requests, from
//! a core that has more busy ones than another, or from a core whose CPU another thread keeps taking, as a client on
//! the same machine does.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

/// A core that was idle this recently has time for more connections.
const RECENTLY: Duration = Duration::from_millis(2);
const SATURATED_AFTER: Duration = Duration::from_millis(100);
/// Finding out that a CPU is still shared delays some requests by milliseconds, so it is not tried often.
const CROWDED_FOR: Duration = Duration::from_secs(4);

/// What other cores may know of a core. The alignment keeps each on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct CoreState {
    pub waker: OnceLock<Waker>,
    pub asleep: AtomicBool,
    /// Including those on their way here.
    pub connections: AtomicUsize,
    /// Connections that sent something during the last tick.
    pub busy_connections: AtomicUsize,
    pub last_idle: Moment,
    crowded_until: Moment,
}

#[derive(Default)]
pub(crate) struct Moment(AtomicU64);

impl Moment {
    pub fn set(&self, time: Duration) {
        self.0.store(time.as_nanos() as u64, Relaxed);
    }

    pub fn get(&self) -> Duration {
        Duration::from_nanos(self.0.load(Relaxed))
    }
}

impl CoreState {
    pub fn wake(&self) {
        self.waker.get().into_iter().for_each(Waker::wake_by_ref);
    }

    fn busy(&self) -> usize {
        self.busy_connections.load(Relaxed)
    }

    fn is_crowded(&self, now: Duration) -> bool {
        now < self.crowded_until.get()
    }
}

/// The next `count` connections that send something are to move to core `to`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Handover {
    pub to: usize,
    pub count: usize,
}

/// The core for a new connection.
pub(crate) fn emptiest(cores: &[CoreState]) -> usize {
    (0..cores.len()).min_by_key(|&core| cores[core].connections.load(Relaxed)).expect("there is a core")
}

/// What core `from` should hand over to even out the busy connections.
pub(crate) fn even_out(cores: &[CoreState], from: usize, now: Duration) -> Handover {
    // A share of a crowded CPU is better than nothing only for a core that has no time left at all.
    let is_saturated = now.saturating_sub(cores[from].last_idle.get()) > SATURATED_AFTER;
    let to = best_other(cores, from, now, |core| is_saturated || !core.is_crowded(now));
    let Some(to) = to else { return Handover::default() };
    let count = cores[from].busy().saturating_sub(cores[to].busy()) / 2;
    // So that other cores do not all choose the same one before its next tick.
    cores[to].busy_connections.fetch_add(count, Relaxed);
    Handover { to, count }
}

/// What core `from` should hand over now that it has to share its CPU.
pub(crate) fn make_way(cores: &[CoreState], from: usize, now: Duration) -> Handover {
    cores[from].crowded_until.set(now + CROWDED_FOR);
    let has_time = |core: &CoreState| core.asleep.load(Relaxed) || now.saturating_sub(core.last_idle.get()) < RECENTLY;
    let count = cores[from].connections.load(Relaxed);
    best_other(cores, from, now, has_time).map_or_else(Handover::default, |to| Handover { to, count })
}

fn best_other(cores: &[CoreState], from: usize, now: Duration, suits: impl Fn(&CoreState) -> bool) -> Option<usize> {
    let others = (0..cores.len()).filter(|&core| core != from && suits(&cores[core]));
    others.min_by_key(|&core| (cores[core].is_crowded(now), cores[core].busy()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Duration = Duration::from_secs(10);

    fn cores(busy: &[usize]) -> Vec<CoreState> {
        let core =
            |&busy: &usize| CoreState { connections: busy.into(), busy_connections: busy.into(), ..Default::default() };
        busy.iter().map(core).collect()
    }

    #[test]
    fn busy_connections_even_out_and_then_stay() {
        let cores = cores(&[9, 4, 1]);
        assert_eq!(emptiest(&cores), 2);
        assert_eq!(even_out(&cores, 0, NOW), Handover { to: 2, count: 4 });
        assert_eq!(even_out(&cores, 2, NOW).count, 0);

        cores[1].crowded_until.set(2 * NOW);
        assert_eq!(even_out(&cores, 0, NOW), Handover { to: 2, count: 2 });
    }

    #[test]
    fn a_crowded_core_hands_over_only_to_one_with_time() {
        let cores = cores(&[3, 0, 5]);
        assert_eq!(make_way(&cores, 0, NOW).count, 0);
        cores[2].last_idle.set(NOW);
        assert_eq!(make_way(&cores, 0, NOW), Handover { to: 2, count: 3 });
    }

    #[test]
    fn a_crowded_core_gets_connections_back_only_from_a_saturated_one() {
        let cores = cores(&[0, 8]);
        cores[1].last_idle.set(NOW);
        make_way(&cores, 0, NOW);
        assert_eq!(even_out(&cores, 1, NOW).count, 0);
        assert_eq!(even_out(&cores, 1, NOW + Duration::from_secs(1)), Handover { to: 0, count: 4 });
    }
}
