//! What the nodes tell each other. A heartbeat is one report, and its answer is another.

use serde::{Deserialize, Serialize};
use zf_log::{Epoch, JournalId, Position};

use crate::marker::{Incarnation, NodeId};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Report {
    pub node: NodeId,
    pub incarnation: Incarnation,
    pub stance: Stance,
    /// An incarnation that the sender knows will never answer again: itself, or one whose lock it holds.
    pub ended: Option<Incarnation>,
    /// The one that it can write for the leader that it follows.
    pub journal: Option<JournalId>,
    pub old_journal: Option<OldJournal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stance {
    Waiting {
        /// As an answer, this promises to wait a whole grace from now before replacing that leader.
        follows: Option<Leadership>,
        prefers_to_lead: bool,
    },
    Claiming,
    Opening,
    Leading(Epoch),
    /// A leader whose grant has long run out. It is no reason for the standby to hold back.
    Suspended,
    Leaving,
}

/// What an earlier incarnation has left on a node's disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OldJournal {
    pub id: JournalId,
    /// Where its part of the log ends, once it has been read. That matters only while the marker names it.
    pub end: Option<Position>,
}

/// One incarnation's time as the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Leadership {
    pub incarnation: Incarnation,
    pub epoch: Epoch,
}
