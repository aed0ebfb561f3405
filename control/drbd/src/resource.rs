//! One reading of one resource, and what counts as a copy.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::{Connection, Disk, Fencing, Protocol, Replication, Role};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    pub name: String,
    pub role: Role,
    pub suspended: Option<Suspension>,
    pub volumes: Vec<Volume>,
}

impl Resource {
    pub fn volume_on(&self, device: Device) -> Option<&Volume> {
        self.volumes.iter().find(|volume| volume.device == device)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    /// Its number within the resource, which is not its minor.
    pub number: u32,
    pub device: Device,
    pub disk: Disk,
    /// DRBD 8.4 has none. It says nothing about copies: a tiebreaker is enough to keep it.
    pub quorum: Option<bool>,
    pub peers: Vec<Peer>,
}

impl Volume {
    /// A Secondary has copies too, so whoever acknowledges a write must also look at [`Resource::role`].
    pub fn copies(&self) -> u8 {
        let peers = self.peers.iter().filter(|peer| peer.is_copy()).count();
        u8::try_from(usize::from(self.disk == Disk::UpToDate) + peers).unwrap_or(u8::MAX)
    }
}

/// Another node, as one volume sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub name: String,
    pub role: Role,
    pub connection: Connection,
    pub protocol: Option<Protocol>,
    pub fencing: Option<Fencing>,
    pub replication: Replication,
    pub disk: Disk,
    /// Whether it is diskless on purpose.
    pub is_tiebreaker: bool,
}

impl Peer {
    /// Whether its disk has every write that has completed here.
    ///
    /// Established implies Connected, but the two are read at different times. The protocol is read with the
    /// connection, and one that was not yet connected may since have been set up anew with another.
    pub fn is_copy(&self) -> bool {
        self.connection == Connection::Connected
            && self.protocol == Some(Protocol::C)
            && self.replication == Replication::Established
            && self.disk == Disk::UpToDate
    }
}

/// A block device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub major: u32,
    pub minor: u32,
}

impl Device {
    pub const DRBD_MAJOR: u32 = 147;

    pub const fn drbd(minor: u32) -> Self {
        Self { major: Self::DRBD_MAJOR, minor }
    }

    /// The device of the filesystem that `path` is on.
    pub fn holding(path: &Path) -> io::Result<Self> {
        let device = path.metadata()?.dev();
        Ok(Self { major: rustix::fs::major(device), minor: rustix::fs::minor(device) })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.major {
            Self::DRBD_MAJOR => write!(f, "/dev/drbd{}", self.minor),
            major => write!(f, "device {major}:{}", self.minor),
        }
    }
}

/// Why DRBD holds I/O back, or fails it. Of several reasons, a reading gives the first in this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Suspension {
    ForcedFailures,
    Quorum,
    Fencing,
    NoData,
    User,
    /// `drbdsetup` gave no reason that we know.
    Unknown,
}

impl fmt::Display for Suspension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ForcedFailures => "I/O is forced to fail",
            Self::Quorum => "no quorum",
            Self::Fencing => "waiting for a peer to be fenced",
            Self::NoData => "no up-to-date data",
            Self::User => "on an operator's request",
            Self::Unknown => "for an unknown reason",
        })
    }
}
