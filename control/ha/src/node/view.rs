//! What a node knows of the marker, and its one request about it.

use std::time::Duration;

use super::Action;
use crate::marker::Marker;
use crate::policy::{Moment, Policy};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct View {
    /// As last read or written. `None` if there is none, or before the first read.
    marker: Option<Marker>,
    /// Whether no request has failed or been refused since.
    is_current: bool,
    /// The marker was like this at both moments, and so in between.
    first_seen: Moment,
    last_seen: Moment,
    request: Option<Request>,
    last_read: Option<Moment>,
    rests_until: Moment,
    /// Whether a swap of this very version has failed or been refused, and so may have landed or yet land.
    is_unsettled: bool,
    last_counter: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Request {
    Read { asked_at: Moment },
    Swap(Box<Marker>),
}

impl View {
    pub fn marker(&self) -> Option<&Marker> {
        self.marker.as_ref()
    }

    pub fn is_current(&self) -> bool {
        self.is_current
    }

    pub fn is_unsettled(&self) -> bool {
        self.is_unsettled
    }

    /// Whether no swap of ours can change the marker from what we know it to be.
    pub fn is_at_rest(&self) -> bool {
        !self.is_unsettled && !matches!(self.request, Some(Request::Swap(_)))
    }

    pub fn can_ask(&self, now: Moment) -> bool {
        self.request.is_none() && now >= self.rests_until
    }

    pub fn last_seen(&self) -> Moment {
        self.last_seen
    }

    pub fn stood_still(&self) -> Duration {
        self.last_seen.since(self.first_seen)
    }

    pub fn was_read_within(&self, time: Duration, now: Moment) -> bool {
        self.last_read.is_some_and(|asked_at| now.since(asked_at) < time)
    }

    pub fn read(&mut self, now: Moment) -> Action {
        (self.request, self.last_read) = (Some(Request::Read { asked_at: now }), Some(now));
        Action::Read
    }

    pub fn swap(&mut self, mut next: Marker) -> Action {
        assert!(self.is_current, "a swap needs the version that it replaces");
        self.last_counter = self.last_counter.max(self.marker().map_or(0, |marker| marker.counter)) + 1;
        next.counter = self.last_counter;
        self.request = Some(Request::Swap(next.clone().into()));
        Action::Swap(next.into())
    }

    /// Returns when the read was asked for.
    pub fn read_returned(&mut self, now: Moment, marker: Option<Marker>) -> Moment {
        let Some(Request::Read { asked_at }) = self.request.take() else { panic!("no read was asked for") };
        if marker == self.marker {
            (self.is_current, self.last_seen) = (true, asked_at);
        } else {
            self.moved_on(now, marker);
        }
        asked_at
    }

    pub fn swap_landed(&mut self, now: Moment) {
        let Some(Request::Swap(marker)) = self.request.take() else { panic!("no swap was asked for") };
        self.moved_on(now, Some(*marker));
    }

    /// The version has changed, so every swap that was left behind has landed or never will.
    fn moved_on(&mut self, now: Moment, marker: Option<Marker>) {
        (self.marker, self.first_seen, self.last_seen) = (marker, now, now);
        (self.is_current, self.is_unsettled) = (true, false);
    }

    /// A client that repeats requests may have been refused because of its own first attempt.
    pub fn swap_refused(&mut self) {
        assert!(matches!(self.request.take(), Some(Request::Swap(_))), "no swap was asked for");
        (self.is_current, self.is_unsettled) = (false, true);
    }

    pub fn request_failed(&mut self, now: Moment, policy: &Policy) {
        self.is_unsettled |= matches!(self.request.take(), Some(Request::Swap(_)));
        (self.is_current, self.rests_until) = (false, now + policy.heartbeat);
    }
}
