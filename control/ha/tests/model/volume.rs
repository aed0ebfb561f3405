//! The index's epoch and the log. Each epoch's writes are numbered, so any prefix of them is one count.

use std::time::Duration;

use zf_ha::{Lineage, Stage};
use zf_log::Epoch;

use crate::bucket::Access;
use crate::process::Exit;
use crate::record::{Promise, Sight};
use crate::world::{Side, World};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Volume {
    /// The index's.
    pub epoch: Epoch,
    /// Earlier epochs can make nothing more durable.
    pub sealed_below: Epoch,
    /// The latest that the marker has ever called active.
    pub activated: Epoch,
    /// One for each recovery that has committed, oldest first.
    pub writers: Vec<Writer>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Writer {
    pub epoch: Epoch,
    pub token: u64,
    /// How many writes of earlier epochs it has recovered.
    pub recovered: u32,
    pub written: u8,
    pub shipped: u8,
    pub acknowledged: u8,
    /// On the strength of the journals.
    pub fsynced: u8,
    pub durable: u8,
    pub has_served: bool,
    pub has_provably_ended: bool,
    /// The true time until which one of its replies may reach a client.
    pub drains_until: Duration,
}

/// The next step of opening the volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Opening {
    Fence,
    Seal(Lineage),
    /// The first `writes` of `epoch` are stored.
    Inherit {
        epoch: Epoch,
        writes: Option<u8>,
        kept_token: Option<u64>,
    },
    Commit {
        kept_token: Option<u64>,
    },
}

impl Volume {
    pub fn writer(&mut self, epoch: Epoch) -> Option<&mut Writer> {
        self.writers.iter_mut().rfind(|writer| writer.epoch == epoch)
    }

    pub fn durable_before(&self, epoch: Epoch) -> u32 {
        self.writers.iter().filter(|writer| writer.epoch < epoch).map(|writer| u32::from(writer.durable)).sum()
    }
}

impl World {
    pub fn opening_is_due(&self, side: Side) -> bool {
        self.hosts[side].access == Access::Full && self.running(side).is_some_and(|it| it.opening.is_some())
    }

    /// Only the commit notices a later fence, so a replaced claimant does all the harm that seals allow.
    pub fn advance_opening(&mut self, side: Side) {
        let Self { hosts, volume, record, .. } = self;
        let (journal, process) = (hosts[side].journal, hosts[side].process.as_mut().expect("it is due"));
        match process.opening.take().expect("it is due") {
            Opening::Fence => {
                volume.epoch.0 += 1;
                process.epoch = volume.epoch;
                process.node.fenced();
            }
            Opening::Seal(lineage) => {
                volume.sealed_below = volume.sealed_below.max(process.epoch);
                record.note(Sight::ForcedRecovery, lineage == Lineage::Broken);
                process.opening = Some(match lineage {
                    Lineage::Inherited { epoch, token } => {
                        let tail = process.tail.filter(|(leader, _)| leader.epoch == epoch);
                        Opening::Inherit { epoch, writes: tail.map(|(_, writes)| writes), kept_token: Some(token) }
                    }
                    Lineage::Journaled { epoch, .. } => {
                        record.note(Sight::JournalRecovery, true);
                        let journal = journal.filter(|journal| journal.epoch == epoch).expect("the marker names it");
                        Opening::Inherit { epoch, writes: Some(journal.writes), kept_token: None }
                    }
                    Lineage::Stored { token } => Opening::Commit { kept_token: Some(token) },
                    Lineage::Doubtful | Lineage::Broken => Opening::Commit { kept_token: None },
                });
            }
            Opening::Inherit { epoch, writes, kept_token } => {
                if let Some(writes) = writes
                    && process.epoch >= volume.sealed_below
                {
                    record.require(Promise::NoVoidTail, volume.activated <= epoch);
                    let writer = volume.writer(epoch).expect("it has led");
                    record.note(Sight::InheritedTail, writes > writer.durable);
                    writer.durable = writer.durable.max(writes);
                }
                process.opening = Some(Opening::Commit { kept_token });
            }
            Opening::Commit { .. } if volume.epoch > process.epoch => {
                record.note(Sight::FencedOpening, true);
                process.node.opening_was_fenced();
            }
            Opening::Commit { kept_token } => {
                let (epoch, token) = (process.epoch, kept_token.unwrap_or(process.epoch.0.into()));
                let recovered = volume.durable_before(epoch);
                volume.writers.push(Writer { epoch, token, recovered, ..Writer::default() });
                process.node.recovered(epoch, token);
            }
        }
    }

    pub fn can_flush(&self, side: Side) -> bool {
        let has_led = |stage| matches!(stage, Stage::Leading | Stage::Leaving);
        self.hosts[side].access == Access::Full && self.running(side).is_some_and(|it| has_led(it.node.stage()))
    }

    /// An fsync, or the last flush of a leader that has resigned.
    pub fn flush(&mut self, side: Side) {
        let epoch = self.process_mut(side).epoch;
        if epoch < self.volume.sealed_below {
            return self.exit(side, Exit::Witnessed);
        }
        let writer = self.volume.writer(epoch).expect("it has led");
        writer.durable = writer.written;
        let node = &mut self.process_mut(side).node;
        if node.stage() == Stage::Leaving {
            node.stored_everything();
        }
    }
}
