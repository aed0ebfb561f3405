//! When to collect. A pass reads all metadata, so one is due only when the volume has changed in proportion to its size:
//! the cost for each byte written then stays the same as the volume grows.

use std::time::Duration;

use zf_log::SegmentNo;

use super::census::Space;
use super::plan::LEAST_TINY;
use crate::upkeep::SECOND;

/// A second with no more than this counts as quiet, so that a trickle of writes does not put off collecting for ever.
const QUIET_RECORDS: u64 = 2;
const QUIET_BYTES: u64 = 1 << 20;
/// A quiet volume is collected once this part of it has changed, and a busy one at the other.
const QUIET_PART: u64 = 32;
const BUSY_PART: u64 = 2;
const LEAST_QUIET_BYTES: u64 = 256 << 10;
const LEAST_BUSY_BYTES: u64 = 256 << 20;
const LEAST_BUSY_SEGMENTS: u64 = 32 << 10;
/// Rests are this many times as long as a scan takes.
const REST_FACTOR: u32 = 10;
const REST_AFTER_FAILURE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Depth {
    /// Under load: only what keeps garbage within bounds.
    Quick,
    Thorough,
}

/// The volume's counters, without what collecting has added to them.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    pub records: u64,
    pub appended: u64,
    pub freed: u64,
    pub segment: SegmentNo,
    /// The space that the log can still take.
    pub room: u64,
    pub is_disk_full: bool,
}

/// What may have become garbage: the records that were written, or the data that they freed.
#[derive(Clone, Copy, Default)]
struct Churn {
    bytes: u64,
    segments: u64,
}

pub(super) struct Schedule {
    quiet_time: Duration,
    last: Reading,
    quiet_for: Duration,
    rest: Duration,
    space: Space,
    since_any: Churn,
    since_thorough: Churn,
    /// There may be garbage that the churn does not account for.
    is_behind: bool,
    running: Depth,
}

impl Schedule {
    pub fn new(quiet_time: Duration, first: Reading, used: u64, is_new_volume: bool) -> Self {
        let (quiet_for, rest, since_any, since_thorough) = Default::default();
        let (space, is_behind) = (Space { stored: used, ..Space::default() }, !is_new_volume);
        Self {
            quiet_time,
            last: first,
            quiet_for,
            rest,
            space,
            since_any,
            since_thorough,
            is_behind,
            running: Depth::Quick,
        }
    }

    /// Returns the pass that should begin now. Its end must be reported.
    pub fn after_a_second(&mut self, now: Reading) -> Option<Depth> {
        let last = std::mem::replace(&mut self.last, now);
        let (records, appended) = (now.records - last.records, now.appended.saturating_sub(last.appended));
        for churn in [&mut self.since_any, &mut self.since_thorough]
            .into_iter()
            .filter(|_| records > 0 || now.freed > last.freed)
        {
            churn.bytes += appended.max(now.freed - last.freed);
            churn.segments += (now.segment.0 - last.segment.0).min(records);
        }
        let is_quiet = records <= QUIET_RECORDS && appended <= QUIET_BYTES;
        self.quiet_for = if is_quiet { self.quiet_for + SECOND } else { Duration::ZERO };
        // With more room or with less, a pass comes to another result.
        self.is_behind |= now.is_disk_full != last.is_disk_full;
        self.rest = self.rest.saturating_sub(SECOND);

        self.running = self.due().filter(|_| self.rest.is_zero())?;
        self.since_any = Churn::default();
        if self.running == Depth::Thorough {
            (self.since_thorough, self.is_behind) = Default::default();
        }
        Some(self.running)
    }

    /// There is garbage that no write has made.
    pub fn fall_behind(&mut self) {
        self.is_behind = true;
    }

    fn due(&self) -> Option<Depth> {
        let exceeds = |churn: Churn, part, least_bytes: u64, least_segments: u64| {
            churn.bytes >= least_bytes.max(self.space.stored / part)
                || churn.segments >= least_segments.max(self.space.segments / part)
        };
        let has_changed = exceeds(self.since_thorough, QUIET_PART, LEAST_QUIET_BYTES, LEAST_TINY as u64);
        let is_worthwhile = self.quiet_for >= self.quiet_time && (has_changed || self.is_behind);
        let is_urgent = self.last.is_disk_full && (self.since_thorough.bytes > 0 || self.is_behind);
        if is_worthwhile || is_urgent {
            return Some(Depth::Thorough);
        }
        let is_filling = self.since_any.bytes > self.last.room / 2;
        (is_filling || exceeds(self.since_any, BUSY_PART, LEAST_BUSY_BYTES, LEAST_BUSY_SEGMENTS))
            .then_some(Depth::Quick)
    }

    pub fn passed(&mut self, space: Space, scan_time: Duration, is_unfinished: bool) {
        self.rest = REST_FACTOR * scan_time;
        self.is_behind |= is_unfinished;
        if is_unfinished && self.running == Depth::Quick {
            // Garbage is still out of bounds, and would stay so if we waited for half of it to change again.
            self.since_any.bytes = space.stored.max(LEAST_BUSY_BYTES);
        }
        self.space = space;
    }

    pub fn failed(&mut self) {
        (self.rest, self.is_behind) = (REST_AFTER_FAILURE, true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    /// The seconds at which passes begin, if a volume of `stored` bytes gets `writes` of 64 KiB in each second.
    fn passes(stored: u64, writes: impl IntoIterator<Item = u64>) -> Vec<(usize, Depth)> {
        let mut now = Reading { room: u64::MAX, ..Reading::default() };
        let mut schedule = Schedule::new(5 * SECOND, now, stored, true);
        let second = |(second, writes): (usize, u64)| {
            (now.records, now.appended) = (now.records + writes, now.appended + (writes << 16));
            let depth = schedule.after_a_second(now)?;
            schedule.passed(Space { stored, live: stored, segments: 0 }, Duration::ZERO, false);
            Some((second, depth))
        };
        (1..).zip(writes).filter_map(second).collect()
    }

    #[test]
    fn a_burst_is_collected_once_and_an_idle_volume_never() {
        assert_eq!(passes(GIB, [1024].into_iter().chain([0; 1000])), [(6, Depth::Thorough)]);
        assert_eq!(passes(GIB, [0; 1000]), []);
    }

    #[test]
    fn a_larger_volume_waits_for_more_change() {
        assert_eq!(passes(GIB, [1024; 16]), [(8, Depth::Quick), (16, Depth::Quick)]);
        assert_eq!(passes(2 * GIB, [1024; 16]), [(16, Depth::Quick)]);
        assert_eq!(passes(GIB, [1; 600]), [(512, Depth::Thorough)]);
    }
}
