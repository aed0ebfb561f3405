//! A node's state at one moment. The field names are those of `status --json`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub node_id: Option<String>,
    pub role: Role,
    pub mode: Option<Mode>,
    /// Whether the node holds serving authority right now.
    pub serving: bool,
    /// What is left of the grant.
    pub authority_ms: Option<u64>,
    pub epoch: Option<u32>,
    /// The lineage token.
    pub token: Option<u64>,
    pub positions: Positions,
    /// Whether the standby has all that was acknowledged, and may take over.
    pub covered: bool,
    /// Whether fsync waits for the two journals, and not for the bucket. `None` without `journal_dir`.
    pub journals: Option<bool>,
    pub replication: Copies,
    /// Present where writes need two copies.
    pub checks: Option<Checks>,
    /// How often the volume has changed leader.
    pub failovers: u64,
    pub peer: Option<Peer>,
    pub hindrance: Option<Hindrance>,
    /// Whether some request to the bucket is being retried.
    #[serde(default)]
    pub store_failing: bool,
    /// Why the node waits or what is wrong, and the way out. It may name nodes and addresses.
    pub note: Option<String>,
}

/// What keeps a pair's node from serving, and does not pass with time alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hindrance {
    /// The volume has never had a leader, and this node is not meant to be the first.
    NeverLed,
    /// It may have acknowledged writes that this one lacks.
    OtherNode,
    /// The leader cannot read the marker.
    Store,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    Starting,
    Standalone,
    /// The node of a DRBD cluster that Pacemaker has chosen.
    Active,
    /// It serves a checkpoint, or follows the log, and takes no writes.
    Replica,
    Standby,
    Claiming,
    Opening,
    Leader,
    Stopping,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Solo,
    Connected,
}

/// Positions in the log: the segment's number times 32 MiB, plus the offset. Most segments are shorter than that, so
/// the difference of two positions is no count of bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Positions {
    pub head: Option<u64>,
    /// By the standby.
    pub accepted: Option<u64>,
    /// To the standby's cache.
    pub applied: Option<u64>,
    pub durable: Option<u64>,
    pub indexed: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copies {
    pub copies: u8,
    pub required: u8,
    /// When an operator's decision to run on one copy ends, in Unix seconds.
    pub single_copy_until: Option<u64>,
}

/// What the two-copies rule has done.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checks {
    /// Why, if they are, in words that anyone may read.
    pub writes_stopped: Option<String>,
    /// Those that got no reading in time.
    pub failed_checks: u64,
    /// Answered with EROFS.
    pub refused_writes: u64,
    /// Answered with EIO.
    pub unconfirmed_writes: u64,
    /// How many copies there would be if all were well, or 0 without a reading.
    pub disks: u8,
    /// Those that are not connected, tiebreakers included.
    pub absent_peers: u8,
    pub details: DrbdDetails,
}

/// What only the admin may know of a DRBD cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrbdDetails {
    /// Why the last check got no reading. It may name paths.
    pub error: Option<String>,
    pub peers: Vec<DrbdPeer>,
    /// The single-copy decision, while it stands.
    pub decision: Option<Decided>,
}

/// The states are in DRBD's own words.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrbdPeer {
    pub name: String,
    pub role: String,
    pub connection: String,
    pub replication: String,
    pub disk: String,
    pub is_copy: bool,
    pub is_tiebreaker: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decided {
    pub made_by: String,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub node_id: String,
    pub role: Role,
    pub silent_ms: u64,
    /// Whether that silence is too short to raise suspicion.
    #[serde(default)]
    pub is_present: bool,
}

impl Status {
    pub(crate) fn is_paired(&self) -> bool {
        self.node_id.is_some() || self.mode.is_some() || self.peer.is_some()
    }
}

impl Role {
    pub(crate) const ALL: [Self; 9] = [
        Self::Starting,
        Self::Standalone,
        Self::Active,
        Self::Replica,
        Self::Standby,
        Self::Claiming,
        Self::Opening,
        Self::Leader,
        Self::Stopping,
    ];

    /// The word in JSON, metrics and text.
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Standalone => "standalone",
            Self::Active => "active",
            Self::Replica => "replica",
            Self::Standby => "standby",
            Self::Claiming => "claiming",
            Self::Opening => "opening",
            Self::Leader => "leader",
            Self::Stopping => "stopping",
        }
    }
}

impl Mode {
    pub(crate) const ALL: [Self; 2] = [Self::Solo, Self::Connected];

    /// The word in JSON, metrics and text.
    pub fn name(self) -> &'static str {
        match self {
            Self::Solo => "solo",
            Self::Connected => "connected",
        }
    }
}

impl Positions {
    /// Those that are known, by name.
    pub(crate) fn known(self) -> impl Iterator<Item = (&'static str, u64)> {
        let Self { head, accepted, applied, durable, indexed } = self;
        [("head", head), ("accepted", accepted), ("applied", applied), ("durable", durable), ("indexed", indexed)]
            .into_iter()
            .filter_map(|(name, position)| Some((name, position?)))
    }
}
