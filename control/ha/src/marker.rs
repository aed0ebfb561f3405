//! The marker: the one object in the bucket that says who leads, and where the writes are that the bucket lacks.

use std::fmt;

use serde::{Deserialize, Serialize};
use zf_log::{Epoch, JournalId};

/// The operator's name for a node. It stays the same across restarts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub String);

impl fmt::Display for NodeId {
    /// Quoted, since it may hold anything.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

/// One run of the server process. It is random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Incarnation(pub u128);

/// A lock that an incarnation holds for life. Whoever holds the very same one knows that all earlier holders have ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LockId {
    pub boot: u128,
    pub device: u64,
    pub inode: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub node: NodeId,
    pub incarnation: Incarnation,
    pub lock: LockId,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Marker {
    /// Grows with every write, so that no two versions look alike.
    pub counter: u64,
    pub owner: Identity,
    pub phase: Phase,
    /// Of the last owner that became active. A claim leaves it as it is, for whoever may have to replace that claim.
    pub term: Option<Term>,
    /// The nodes that have taken part: two at most.
    pub members: Vec<NodeId>,
    /// How often the leader has become another node.
    pub failovers: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Phase {
    /// The owner waits for its predecessor's grant to run out.
    Claiming,
    /// The owner fences the volume and recovers it.
    Opening,
    Active,
    /// The owner will never answer again, and everything is in the bucket.
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Term {
    pub leader: NodeId,
    pub epoch: Epoch,
    pub token: u64,
    pub unsynced: Unsynced,
    /// The leader's and the standby's. Each has all that was fsynced and may not be in the bucket.
    pub journals: Option<[JournalId; 2]>,
}

/// Where a term's writes are that have been acknowledged, but may not be in the bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Unsynced {
    /// Solo.
    OnLeader,
    /// Connected: this incarnation of the standby has them too.
    AlsoOn(Incarnation),
    Nowhere,
}

impl Marker {
    /// Whether `node` is one of the pair, or may become one.
    pub fn has_room_for(&self, node: &NodeId) -> bool {
        self.members.len() < 2 || self.members.contains(node)
    }

    pub(crate) fn with_member(mut self, node: &NodeId) -> Self {
        if !self.members.contains(node) {
            self.members.push(node.clone());
        }
        self
    }

    pub fn unsynced(&self) -> Option<Unsynced> {
        self.term.as_ref().map(|term| term.unsynced)
    }

    pub fn journals(&self) -> Option<[JournalId; 2]> {
        self.term.as_ref()?.journals
    }
}
