//! The leader's gate and its link to the standby. Clients write whenever that puts something new at stake.

use std::time::Duration;

use zf_ha::{Incarnation, Leadership, Stage, Standby};

use crate::network::Wire;
use crate::record::{Promise, Sight};
use crate::world::{Side, World};

impl World {
    /// A paused process counts: it may go on at any moment.
    pub fn gate_is_open(&self, side: Side) -> bool {
        self.process(side).and_then(|it| it.node.authority()).is_some_and(|until| self.clock(side) < until)
    }

    /// Whether `standby` would accept log bytes from the leader on `side`.
    pub fn accepts(&self, side: Side, standby: Incarnation) -> bool {
        let (Some(leader), Some(peer)) = (self.running(side), self.running(1 - side)) else { return false };
        self.hosts[side].wire == Wire::Up
            && peer.incarnation == standby
            && peer.node.follows() == Some(Leadership { incarnation: leader.incarnation, epoch: leader.epoch })
    }

    pub fn next_link(&self, side: Side) -> Option<Standby> {
        let process = self.running(side)?;
        match process.link {
            Standby::Absent => process.node.candidate().filter(|&it| self.accepts(side, it)).map(Standby::Joining),
            Standby::Joining(standby) if self.accepts(side, standby) => Some(Standby::Covering(standby)),
            _ => (process.link_silence >= self.setup.policy.patience).then_some(Standby::Absent),
        }
    }

    pub fn advance_link(&mut self, side: Side) {
        let link = self.next_link(side).expect("it is due");
        if let Standby::Covering(_) = link {
            self.ship(side);
        }
        self.set_link(side, link);
    }

    pub fn set_link(&mut self, side: Side, link: Standby) {
        let process = self.process_mut(side);
        (process.link, process.link_silence) = (link, Duration::ZERO);
        process.node.standby_is(link);
    }

    fn ship(&mut self, side: Side) {
        let epoch = self.process_mut(side).epoch;
        let writer = self.volume.writer(epoch).expect("it leads");
        writer.shipped = writer.written;
        self.hosts[1 - side].process.as_mut().and_then(|it| it.tail.as_mut()).expect("it follows").1 = writer.shipped;
    }

    pub fn serve(&mut self, side: Side) {
        let Some(process) = self.process(side).filter(|it| it.node.stage() == Stage::Leading) else { return };
        let (epoch, is_solo) = (process.epoch, process.node.is_solo());
        let is_shipping = matches!(process.link, Standby::Covering(standby) if self.accepts(side, standby));
        self.note_mode(side);
        if !self.gate_is_open(side) {
            return;
        }
        self.check_service(side);
        let writer = self.volume.writer(epoch).expect("it leads");
        writer.has_served = true;
        writer.drains_until = writer.drains_until.max(self.now + self.setup.policy.drain);
        // One write is enough that only the leader has.
        if writer.written == writer.durable || !is_shipping && writer.written == writer.shipped {
            writer.written += 1;
        }
        let safe = if is_solo || is_shipping { writer.written } else { writer.durable };
        writer.acknowledged = writer.acknowledged.max(safe);
        if is_shipping {
            self.ship(side);
            self.fsync_to_journals(side);
        }
    }

    /// The gate stays open until the very end of the grant, though that falls between two ticks.
    pub fn serve_during_tick(&mut self, side: Side) {
        let Some(process) = self.process(side) else { return };
        let (epoch, link, tick) = (process.epoch, process.link, self.setup.tick);
        if let Some(until) = process.node.authority().filter(|_| self.gate_is_open(side)) {
            let last_reply = self.true_time(side, until).min(self.now + tick);
            self.volume.writer(epoch).expect("it leads").drains_until = last_reply + self.setup.policy.drain;
        }
        if let Standby::Joining(standby) | Standby::Covering(standby) = link {
            let is_silent = !self.accepts(side, standby);
            let silence = &mut self.process_mut(side).link_silence;
            *silence = if is_silent { *silence + tick } else { Duration::ZERO };
        }
    }

    /// The process has exited or resigned, in a way that can be proven.
    pub fn allow_proof(&mut self, side: Side) {
        if let Some(writer) = self.process(side).map(|it| it.epoch).and_then(|epoch| self.volume.writer(epoch)) {
            writer.has_provably_ended = true;
        }
    }

    /// A claimant skips the grace. Unless it can have had proof, the last leader's replies still count against it.
    pub fn waive_drain(&mut self) {
        if let Some(writer) = self.volume.writer(self.volume.activated).filter(|writer| writer.has_provably_ended) {
            writer.drains_until = Duration::ZERO;
        }
    }

    fn check_service(&mut self, side: Side) {
        let epoch = self.process_mut(side).epoch;
        let ours = *self.volume.writer(epoch).expect("it leads");
        let record = &mut self.record;
        record.require(Promise::DurableIsKept, ours.recovered == self.volume.durable_before(epoch));
        for other in self.volume.writers.iter().filter(|other| other.has_served && other.epoch != epoch) {
            let has_lost = other.acknowledged > other.durable;
            record.require(Promise::OneServes, other.drains_until <= self.now);
            record.require(Promise::FsyncedIsKept, other.fsynced <= other.durable || self.was_forced);
            record.require(Promise::TokensNeverShrink, other.token <= ours.token);
            record.require(Promise::NoFalseFsync, !has_lost || other.token != ours.token);
        }
        if !ours.has_served
            && let Some(last) = self.volume.writers.iter().rfind(|other| other.has_served)
        {
            let has_lost = last.acknowledged > last.durable;
            record.note(Sight::LostWrite, has_lost);
            record.require(Promise::SurvivesOneFailure, !has_lost || self.failures.is_none_or(|count| count > 1));
        }
    }

    fn note_mode(&mut self, side: Side) {
        let (now, is_open) = (self.clock(side), self.gate_is_open(side));
        let process = self.hosts[side].process.as_mut().expect("it leads");
        let (node, past) = (&process.node, &mut process.past);
        let is_connected = node.is_connected();
        past.was_suspended |= node.is_suspended(now);
        past.was_connected |= is_connected;
        past.fell_back_to_solo |= past.was_connected && node.is_solo();
        self.record.note(Sight::Suspension, past.was_suspended);
        self.record.note(Sight::Revival, past.was_suspended && is_open);
        self.record.note(Sight::Reconnection, past.fell_back_to_solo && is_connected);
    }
}
