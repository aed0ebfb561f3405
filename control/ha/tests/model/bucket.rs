//! The marker object, and the requests about it.

use std::sync::Arc;

use zf_ha::{Marker, Phase, Stage, Stance};

use crate::process::side_of;
use crate::record::Sight;
use crate::world::{Side, World};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Bucket {
    /// Versions are told apart only by their contents, as with an ETag.
    pub marker: Option<Arc<Marker>>,
    /// Swaps of the present version that nobody waits for any more, and that may still land.
    pub strays: Vec<Arc<Marker>>,
}

/// What a host gets from the bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Access {
    #[default]
    Full,
    /// Writes fail at once.
    ReadOnly,
    /// Requests and answers hang until this ends, or they time out.
    Hanging,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    Read,
    Swap(Arc<Marker>),
    // These have taken effect, and their answer is on its way.
    Found(Option<Arc<Marker>>),
    Landed(Arc<Marker>),
    Refused,
}

impl World {
    pub fn request(&self, side: Side) -> Option<&Request> {
        self.process(side)?.request.as_ref().map(|(request, _)| request)
    }

    /// A pause holds up even a request that has yet to take effect: it may not have been sent.
    pub fn request_is_due(&self, side: Side) -> bool {
        self.hosts[side].access != Access::Hanging && self.running(side).is_some_and(|it| it.request.is_some())
    }

    pub fn advance_request(&mut self, side: Side) {
        let (now, access, present) = (self.clock(side), self.hosts[side].access, self.bucket.marker.clone());
        let process = self.process_mut(side);
        let was_waiting = process.node.stage() == Stage::Waiting;
        let (request, asked_at) = process.request.take().expect("it is due");
        match request {
            Request::Read => process.request = Some((Request::Found(present), asked_at)),
            Request::Swap(_) if access == Access::ReadOnly => process.node.request_failed(now),
            Request::Swap(_) if process.version != present => process.request = Some((Request::Refused, asked_at)),
            Request::Swap(marker) => {
                process.request = Some((Request::Landed(marker.clone()), asked_at));
                self.land(marker);
            }
            Request::Found(marker) => {
                process.node.read_returned(now, marker.as_deref().cloned());
                process.version = marker;
            }
            Request::Landed(marker) => {
                process.node.swap_landed(now);
                process.version = Some(marker);
            }
            Request::Refused => process.node.swap_refused(),
        }
        let process = self.process_mut(side);
        match (was_waiting, process.node.stage()) {
            (true, Stage::Claiming { until }) if until > now => self.record.note(Sight::FullGrace, true),
            (true, Stage::Claiming { .. }) => {
                process.past.shortcut.into_iter().for_each(|sight| self.record.note(sight, true));
                self.waive_drain();
            }
            _ => {}
        }
    }

    pub fn land(&mut self, marker: Arc<Marker>) {
        self.bucket.strays.clear();
        if let (Phase::Active, Some(term)) = (marker.phase, &marker.term) {
            self.volume.activated = self.volume.activated.max(term.epoch);
        }
        if let Some(replaced) = self.bucket.marker.replace(marker.clone())
            && replaced.owner != marker.owner
        {
            self.note_claim(side_of(&marker.owner.node), &replaced);
        }
    }

    fn note_claim(&mut self, side: Side, replaced: &Marker) {
        let Some(process) = &mut self.hosts[side].process else { return };
        let is_leaving = process.node.peer().is_some_and(|(report, _)| report.stance == Stance::Leaving);
        process.past.shortcut = match replaced.phase {
            Phase::Stopped => Some(Sight::CleanStop),
            Phase::Active if is_leaving => Some(Sight::HandoverProof),
            Phase::Active if process.past.was_witness_told => Some(Sight::WitnessProof),
            Phase::Active => Some(Sight::RestartProof),
            Phase::Claiming | Phase::Opening => {
                return self.record.note(Sight::AbandonedClaim, !process.is_forced);
            }
        };
    }

    pub fn time_out_request(&mut self, side: Side) {
        let asked_at = self.running(side).and_then(|process| Some(process.request.as_ref()?.1));
        if asked_at.is_some_and(|asked_at| self.now - asked_at >= self.setup.policy.marker_timeout) {
            self.fail_request(side);
        }
    }

    pub fn fail_request(&mut self, side: Side) {
        self.abandon_request(side);
        let now = self.clock(side);
        self.process_mut(side).node.request_failed(now);
    }

    pub fn abandon_request(&mut self, side: Side) {
        if let Some(process) = &mut self.hosts[side].process
            && let Some((Request::Swap(marker), _)) = process.request.take()
            && process.version == self.bucket.marker
        {
            self.bucket.strays.push(marker);
        }
    }
}
