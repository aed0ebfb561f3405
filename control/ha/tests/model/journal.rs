//! The journals on the hosts' disks, and the scenarios that are about them.

use std::time::Duration;

use zf_log::{Epoch, JournalId};

use crate::bucket::Access;
use crate::fault::Event::*;
use crate::fault::{FAULTS, REPAIRS};
use crate::process::Exit;
use crate::record::Sight::{self, *};
use crate::scenario::{Scenario, TAKEOVER_S, connected};
use crate::world::{A, B, Setup, Side, World};

/// It outlives processes and reboots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Disk {
    pub id: JournalId,
    pub epoch: Epoch,
    pub writes: u8,
}

/// What a process has been told to do about journals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Journaling {
    pub begins: Option<Epoch>,
    pub is_writable: bool,
    pub relies: bool,
    pub uploads: bool,
}

impl World {
    pub fn journal_is_due(&self, side: Side) -> bool {
        let may_upload = |epoch| self.hosts[side].access == Access::Full && epoch >= self.volume.sealed_below;
        self.running(side)
            .is_some_and(|it| it.journaling.begins.is_some() || (it.journaling.uploads && may_upload(it.epoch)))
    }

    pub fn advance_journal(&mut self, side: Side) {
        let Self { hosts, volume, setup, .. } = self;
        let process = hosts[side].process.as_mut().expect("it is due");
        if let Some(epoch) = process.journaling.begins.take() {
            let id = JournalId(process.incarnation.0 << 32 | u128::from(epoch.0));
            process.journaling.is_writable = true;
            process.node.journal_begun(Some(id));
            hosts[side].journal = Some(Disk { id, epoch, writes: 0 });
            return;
        }
        let writer = volume.writer(process.epoch).expect("it has led");
        if !setup.skips_upload {
            writer.durable = writer.durable.max(writer.fsynced);
        }
        process.journaling.uploads = false;
        process.node.uploaded();
    }

    /// A swap that lands late can name a journal which has been discarded. No fsync has rested on it, but if the other is
    /// wiped too, no node can tell that from the loss of both, and it takes an operator.
    pub fn lacks_unused_journals(&self) -> bool {
        let named = self.bucket.marker.as_ref().and_then(|marker| marker.journals());
        let is_held = |id| self.hosts.iter().any(|host| host.journal.is_some_and(|disk| disk.id == id));
        self.was_wiped
            && named.is_some_and(|named| !named.into_iter().any(is_held))
            && self.volume.writers.last().is_some_and(|writer| writer.fsynced <= writer.durable)
    }

    /// The standby has accepted everything.
    pub fn fsync_to_journals(&mut self, side: Side) {
        let is_writable = |side| self.process(side).is_some_and(|it| it.journaling.is_writable);
        let Some(leader) = self.running(side).filter(|it| it.journaling.relies && is_writable(A) && is_writable(B))
        else {
            return;
        };
        let epoch = leader.epoch;
        let writer = self.volume.writer(epoch).expect("it leads");
        writer.fsynced = writer.written;
        for disk in self.hosts.iter_mut().map(|host| host.journal.as_mut().expect("it is writable")) {
            assert_eq!(disk.epoch, epoch, "the leader relies on a journal of another epoch");
            disk.writes = writer.written;
        }
        self.record.note(Sight::JournaledFsync, true);
    }
}

/// A leads, and an fsync rests on the journals.
fn journaled(setup: Setup) -> Scenario {
    let mut world = connected(Setup { journals: [true; 2], ..setup });
    world.run_for(Duration::from_secs(1));
    assert!(world.volume.writers.iter().any(|writer| writer.fsynced > writer.durable));
    Scenario::new([world])
}

#[test]
fn any_two_events_befall_a_pair_with_journals() {
    let faults = [FAULTS, &[Wipe, FailJournal]].concat();
    journaled(Setup::default())
        .then(0, &[A, B], &faults)
        .then(TAKEOVER_S, &[A, B], &[&faults, REPAIRS].concat())
        .reaching(&[JournalRecovery, JournaledFsync, InheritedTail, CleanStop, ServesAlone])
        .verify();
}

#[test]
fn both_lose_power_and_then_a_claimant_fails() {
    let losses = [Crash(Exit::Reboot), Restart(Exit::Reboot), Restart(Exit::Unwitnessed), Wipe];
    journaled(Setup::default())
        .then(0, &[B], &losses)
        .then(0, &[A], &losses)
        .then(TAKEOVER_S, &[A, B], &[Wipe, Pause, Crash(Exit::Reboot), FailRequest])
        .reaching(&[JournalRecovery, AbandonedClaim, ServesAlone])
        .verify();
}

#[test]
fn a_restarted_standby_keeps_its_journal_until_the_upload() {
    journaled(Setup::default())
        .then(0, &[A], &[Bucket(Access::ReadOnly)])
        .then(0, &[B], &[Restart(Exit::Reboot)])
        .then(4, &[A], &[Wipe])
        .reaching(&[JournalRecovery])
        .verify();
}

#[test]
fn entering_solo_before_the_upload_loses_an_fsync() {
    let standby_then_leader = |skips_upload| {
        journaled(Setup { skips_upload, ..Setup::default() }).then(0, &[B], &[Crash(Exit::Reboot)]).then(
            2,
            &[A],
            &[Crash(Exit::Reboot)],
        )
    };
    standby_then_leader(false).verify();
    standby_then_leader(true).assert_breaks("FsyncedIsKept");
}

#[test]
fn any_two_events_befall_a_pair_that_requires_its_standby() {
    let faults = [Crash(Exit::Reboot), Restart(Exit::Unwitnessed), Pause, Detach, FailRequest, FailJournal, Resign];
    journaled(Setup { requires_standby: true, ..Setup::default() })
        .then(0, &[A, B], &faults)
        .then(2, &[A, B], &[&faults, REPAIRS].concat())
        .reaching(&[JournaledFsync, InheritedTail, CleanStop])
        .verify();
}

#[test]
fn a_journal_that_cannot_be_read_is_kept() {
    let mut world = connected(Setup { journals: [true; 2], ..Setup::default() });
    world.run_for(Duration::from_secs(1));
    let journal = world.hosts[B].journal;
    world.suffer(A, Crash(Exit::Reboot));
    world.suffer(B, Restart(Exit::Reboot));
    world.process_mut(B).node.old_journal_ends(None);
    world.run_for(Duration::from_secs(2 * TAKEOVER_S));
    assert!(journal.is_some() && world.hosts[B].journal == journal && !world.leads(B));
}

#[test]
fn a_journal_on_one_node_alone_is_never_relied_on() {
    for journals in [[true, false], [false, true]] {
        let mut world = connected(Setup { journals, ..Setup::default() });
        world.run_for(Duration::from_secs(3));
        assert!(world.is_healthy() && world.bucket.marker.as_ref().is_some_and(|marker| marker.journals().is_none()));
        assert!(!world.record.has_seen(JournaledFsync));
    }
}
