//! What may happen to a host, for better or worse.

use zf_ha::{Stage, Standby};

use crate::bucket::{Access, Request};
use crate::network::Wire;
use crate::process::{Exit, side_of};
use crate::record::Sight;
use crate::world::{A, B, Side, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Crash(Exit),
    /// A crash, and at once a start.
    Restart(Exit),
    Start,
    /// A start with `force_recovery`, in place of whatever runs there.
    Force,
    Pause,
    Thaw {
        is_noticed: bool,
    },
    Bucket(Access),
    Network(Wire),
    /// The network is cut both ways.
    Partition,
    /// The network and the bucket work again, for both hosts.
    Mend,
    /// The request about the marker fails, before or after it has taken effect.
    FailRequest,
    /// The bucket's client repeats a swap that has landed, and reports the refusal.
    RepeatSwap,
    /// A swap that failed long ago lands after all.
    LandStray,
    /// The last proof of the host's witness arrives once more.
    RepeatProof,
    Detach,
    Resign,
    Flush,
    /// The host loses power and its journal, and starts again.
    Wipe,
    /// The journal's disk takes no more writes.
    FailJournal,
}

use Event::*;

pub const FAULTS: &[Event] = &[
    Crash(Exit::Witnessed),
    Crash(Exit::Reboot),
    Restart(Exit::Unwitnessed),
    Restart(Exit::Reboot),
    Force,
    Pause,
    Bucket(Access::Hanging),
    Bucket(Access::ReadOnly),
    Network(Wire::Cut),
    Network(Wire::LosesAnswers),
    Network(Wire::DelaysQuestions),
    Network(Wire::DelaysAnswers),
    Partition,
    FailRequest,
    RepeatSwap,
    LandStray,
    RepeatProof,
    Detach,
    Resign,
];
pub const THAWS: &[Event] = &[Thaw { is_noticed: false }, Thaw { is_noticed: true }];
pub const REPAIRS: &[Event] = &[Start, THAWS[0], THAWS[1], Network(Wire::Up), Bucket(Access::Full), Mend, Flush];

impl World {
    pub fn allows(&self, side: Side, event: Event) -> bool {
        let (host, running) = (&self.hosts[side], self.running(side));
        match event {
            Crash(_) | Restart(_) => host.process.is_some(),
            Start => host.process.is_none(),
            Force => true,
            Pause => running.is_some(),
            Thaw { .. } => host.process.is_some() && running.is_none(),
            Bucket(access) => host.access != access,
            Network(wire) => host.wire != wire,
            // These are the same from either side.
            Partition => side == A && self.hosts.iter().any(|host| host.wire != Wire::Cut),
            Mend => side == A && !self.is_mended(),
            FailRequest => running.is_some_and(|process| process.request.is_some()),
            RepeatSwap => matches!(self.request(side), Some(Request::Landed(_))),
            LandStray => self.stray_of(side).is_some(),
            RepeatProof => host.witnessed.is_some() && self.witness_gets_through(side),
            Detach => running.is_some_and(|process| process.link != Standby::Absent),
            Resign => running.is_some_and(|process| process.node.stage() == Stage::Leading),
            Flush => self.can_flush(side),
            Wipe => !self.was_wiped && host.journal.is_some(),
            FailJournal => running.is_some_and(|process| process.journaling.is_writable),
        }
    }

    pub fn suffer(&mut self, side: Side, event: Event) {
        if !REPAIRS.contains(&event) {
            self.failures = self.failures.map(|count| (count + 1).min(2));
        }
        let now = self.clock(side);
        match event {
            Crash(exit) => self.exit(side, exit),
            Restart(exit) => {
                self.exit(side, exit);
                self.start(side, false);
            }
            Start => self.start(side, false),
            Force => {
                self.exit(side, Exit::Unwitnessed);
                self.start(side, true);
                // The operator accepts the loss of whatever the other node holds.
                (self.failures, self.was_forced) = (None, true);
            }
            Pause => self.process_mut(side).is_paused = true,
            Thaw { is_noticed } => {
                let process = self.process_mut(side);
                process.is_paused = false;
                if is_noticed {
                    process.node.thawed(now);
                }
            }
            Bucket(access) => self.hosts[side].access = access,
            Network(wire) => self.hosts[side].wire = wire,
            Partition => self.hosts.iter_mut().for_each(|host| host.wire = Wire::Cut),
            Mend => self.hosts.iter_mut().for_each(|host| (host.wire, host.access) = (Wire::Up, Access::Full)),
            FailRequest => self.fail_request(side),
            RepeatSwap => self.process_mut(side).request.as_mut().expect("it has landed").0 = Request::Refused,
            LandStray => {
                let stray = self.bucket.strays[self.stray_of(side).expect("there is one")].clone();
                self.record.note(Sight::LateSwap, true);
                self.land(stray);
            }
            RepeatProof => self.tell_of_exit(side),
            Detach => self.set_link(side, Standby::Absent),
            Resign => {
                self.process_mut(side).node.resign();
                self.allow_proof(side);
            }
            Flush => self.flush(side),
            Wipe => {
                self.exit(side, Exit::Reboot);
                (self.hosts[side].journal, self.was_wiped) = (None, true);
                self.start(side, false);
            }
            FailJournal => {
                let process = self.process_mut(side);
                process.journaling.is_writable = false;
                process.node.journal_failed();
            }
        }
        self.react();
    }

    pub fn is_mended(&self) -> bool {
        [A, B].iter().all(|&side| (self.hosts[side].wire, self.hosts[side].access) == (Wire::Up, Access::Full))
    }

    /// The oldest.
    fn stray_of(&self, side: Side) -> Option<usize> {
        self.bucket.strays.iter().position(|marker| side_of(&marker.owner.node) == side)
    }
}
