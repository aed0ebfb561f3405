//! The fair run at the end of every path: faults stop, a supervisor starts whatever has exited, and no operator comes.

use std::time::Duration;

use zf_ha::{Stage, Standby, Unsynced};

use crate::bucket::Request;
use crate::fault::Event;
use crate::process::{Exit, side_of};
use crate::record::{Promise, Sight};
use crate::world::{A, B, Side, World};

/// An abandoned claim and a new grace take 14 s, or 16 s on the slow clock. The rest is for periodic reads.
const RECOVERY: Duration = Duration::from_secs(20);

impl World {
    pub fn recover(&mut self) {
        let has_recovered = self.run_fairly(&[A, B], Self::is_healthy);
        self.record.require(Promise::Recovers, has_recovered || self.lacks_unused_journals());
    }

    /// Whether the marker promises that `side` needs no peer, and is not about to stop doing so.
    pub fn suffices(&self, side: Side) -> bool {
        let Some(term) = self.bucket.marker.as_ref().and_then(|marker| marker.term.as_ref()) else { return false };
        let has_link = |side| self.process(side).is_some_and(|process| process.link != Standby::Absent);
        let is_promised = match term.unsynced {
            _ if let Some(named) = term.journals => self.hosts[side].journal.is_some_and(|own| named.contains(&own.id)),
            Unsynced::OnLeader => side_of(&term.leader) == side,
            Unsynced::Nowhere => true,
            Unsynced::AlsoOn(_) => false,
        };
        let is_swapping = |side| matches!(self.request(side), Some(Request::Swap(_)));
        let is_changing = |side| is_swapping(side) || (term.journals.is_none() && has_link(side));
        is_promised && !is_changing(A) && !is_changing(B)
    }

    pub fn recover_alone(&mut self, side: Side) {
        self.failures = None;
        self.exit(1 - side, Exit::Reboot);
        let has_recovered = self.run_fairly(&[side], |world| world.leads(side));
        self.record.require(Promise::RecoversAlone, has_recovered);
        self.record.note(Sight::ServesAlone, has_recovered);
    }

    fn run_fairly(&mut self, sides: &[Side], is_done: impl Fn(&Self) -> bool) -> bool {
        self.suffer(A, Event::Mend);
        let end = self.now + RECOVERY;
        while self.now < end {
            sides.iter().for_each(|&side| self.supervise(side));
            self.run_for(self.setup.tick);
            if is_done(self) {
                return true;
            }
        }
        false
    }

    fn supervise(&mut self, side: Side) {
        let Some(process) = self.process(side) else { return self.suffer(side, Event::Start) };
        let stage = process.node.stage();
        let is_fenced = stage == Stage::Leading && process.epoch < self.volume.epoch;
        if process.is_paused {
            self.suffer(side, Event::Thaw { is_noticed: false });
        } else if process.is_forced || is_fenced {
            self.suffer(side, Event::Restart(Exit::Witnessed));
        } else if stage == Stage::Leaving {
            self.suffer(side, Event::Flush);
        }
    }

    /// It serves, and nothing has happened that will depose it.
    pub fn leads(&self, side: Side) -> bool {
        let (Some(process), Some(marker)) = (self.running(side), &self.bucket.marker) else { return false };
        self.gate_is_open(side) && marker.owner.incarnation == process.incarnation && process.epoch == self.volume.epoch
    }

    pub fn is_healthy(&self) -> bool {
        let is_connected = |side| {
            self.running(side).is_some_and(|process| {
                matches!(process.link, Standby::Covering(standby) if self.accepts(side, standby))
                    && process.link_silence.is_zero()
                    && process.node.is_connected()
            })
        };
        self.is_mended() && [A, B].into_iter().any(|side| is_connected(side) && self.leads(side))
    }
}
