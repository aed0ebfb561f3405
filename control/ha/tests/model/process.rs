//! One run of the server: the real node, and what its driver keeps beside it.

use std::sync::Arc;
use std::time::Duration;

use zf_ha::{Action, Identity, Incarnation, Leadership, LockId, Marker, Node, NodeId, OldJournal, Settings, Standby};
use zf_log::{Epoch, Position};

use crate::bucket::Request;
use crate::journal::Journaling;
use crate::record::Sight;
use crate::volume::Opening;
use crate::world::{Side, World};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Process {
    pub node: Node,
    pub incarnation: Incarnation,
    pub is_paused: bool,
    /// It has `force_recovery`, and so no peers.
    pub is_forced: bool,
    /// The version of the marker that it last read or wrote.
    pub version: Option<Arc<Marker>>,
    /// With the true time at which it was made.
    pub request: Option<(Request, Duration)>,
    pub opening: Option<Opening>,
    /// Of its last fence.
    pub epoch: Epoch,
    pub link: Standby,
    /// How long the attached standby has accepted nothing.
    pub link_silence: Duration,
    /// Whose log it holds as a standby, and how many writes of it.
    pub tail: Option<(Leadership, u8)>,
    pub journaling: Journaling,
    pub past: Past,
}

/// Only for telling which sights have been seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Past {
    /// What its claim amounts to, if it turns out to need no grace.
    pub shortcut: Option<Sight>,
    pub was_witness_told: bool,
    pub was_suspended: bool,
    pub was_connected: bool,
    pub fell_back_to_solo: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Witnessed,
    /// The witness dies too, or its message is lost.
    Unwitnessed,
    /// The next incarnation holds another lock.
    Reboot,
}

pub fn side_of(node: &NodeId) -> Side {
    usize::from(node.0 == "b")
}

impl World {
    pub fn start(&mut self, side: Side, force_recovery: bool) {
        let now = self.clock(side);
        let host = &mut self.hosts[side];
        host.starts += 1;
        let incarnation = Incarnation(u128::from(host.starts) * 10 + side as u128);
        // Both hosts have the same lock, as clones of one virtual machine might.
        let lock = LockId { boot: host.boots.into(), device: 1, inode: 1 };
        let me = Identity { node: NodeId(["a", "b"][side].into()), incarnation, lock };
        let (has_dir, prefers_to_lead) = (self.setup.journals[side], self.setup.prefers_to_lead[side]);
        let old_journal = host
            .journal
            .filter(|_| has_dir)
            .map(|disk| OldJournal { id: disk.id, end: Some(Position(disk.writes.into())) });
        let settings = Settings {
            me,
            prefers_to_lead,
            force_recovery,
            writes_journal: has_dir && !force_recovery,
            old_journal,
            requires_standby: self.setup.requires_standby,
        };
        host.process = Some(Process {
            node: Node::new(settings, self.setup.policy, now),
            incarnation,
            is_paused: false,
            is_forced: force_recovery,
            version: None,
            request: None,
            opening: None,
            epoch: Epoch(0),
            link: Standby::Absent,
            link_silence: Duration::ZERO,
            tail: None,
            journaling: Journaling::default(),
            past: Past::default(),
        });
    }

    pub fn exit(&mut self, side: Side, exit: Exit) {
        self.abandon_request(side);
        if exit != Exit::Reboot {
            self.allow_proof(side);
        }
        let host = &mut self.hosts[side];
        let Some(process) = host.process.take() else { return };
        match exit {
            Exit::Witnessed => (host.witnessed, host.witness_is_due) = (Some(process.incarnation), true),
            Exit::Unwitnessed => {}
            Exit::Reboot => host.boots += 1,
        }
        self.heartbeats.retain(|heartbeat| heartbeat.receiver() != process.incarnation);
    }

    pub fn poll(&mut self, side: Side) {
        let (now, true_now) = (self.clock(side), self.now);
        let Some(process) = self.hosts[side].process.as_mut().filter(|process| !process.is_paused) else { return };
        while let Some(action) = process.node.poll(now) {
            match action {
                Action::Read => process.ask(Request::Read, true_now),
                Action::Swap(marker) => process.ask(Request::Swap(marker.into()), true_now),
                Action::Fence => process.opening = Some(Opening::Fence),
                Action::Recover(lineage) => process.opening = Some(Opening::Seal(lineage)),
                Action::Serve => {}
                Action::BeginJournal(epoch) => process.journaling.begins = Some(epoch),
                Action::RelyOnJournals => process.journaling.relies = true,
                Action::Upload => (process.journaling.relies, process.journaling.uploads) = (false, true),
                Action::Retire(_) => return self.exit(side, Exit::Witnessed),
            }
        }
        if let Some(leader) = process.node.follows()
            && process.tail.is_none_or(|(earlier, _)| earlier != leader)
        {
            process.tail = Some((leader, 0));
        }
    }
}

impl Process {
    fn ask(&mut self, request: Request, now: Duration) {
        assert!(self.request.replace((request, now)).is_none(), "a node has one request at a time");
    }
}
