//! Puts a resource's volumes together from DRBD's separate lists of devices, connections and peer devices.
//!
//! The lists are not one snapshot, so they may disagree. Entries are matched by node id and volume number, never by
//! position, and a peer counts only if every list vouches for it.

use crate::{Connection, Device, Disk, Fencing, Peer, Protocol, ReadError, Replication, Role, Volume};

/// DRBD's own limit on nodes.
const MAX_PEERS: usize = 32;
/// Far more than any real resource has. It keeps the searches below short, whatever the input.
const MAX_DISKS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, serde::Deserialize)]
pub struct NodeId(pub u32);

pub struct OwnDisk {
    pub volume: u32,
    pub minor: u32,
    pub disk: Disk,
    pub quorum: Option<bool>,
    /// DRBD 8.4 keeps this with the disk, and 9 with the connection.
    pub fencing: Option<Fencing>,
}

pub struct Link {
    pub node: NodeId,
    pub name: String,
    pub role: Role,
    pub connection: Connection,
    pub protocol: Option<Protocol>,
    pub fencing: Option<Fencing>,
}

pub struct PeerDisk {
    pub node: NodeId,
    pub volume: u32,
    pub replication: Replication,
    pub disk: Disk,
    pub is_tiebreaker: bool,
}

#[derive(Default)]
pub struct Lists {
    pub own_disks: Vec<OwnDisk>,
    pub links: Vec<Link>,
    pub peer_disks: Vec<PeerDisk>,
}

impl Lists {
    pub fn clear(&mut self) {
        self.own_disks.clear();
        self.links.clear();
        self.peer_disks.clear();
    }

    pub fn join(&self) -> Result<Vec<Volume>, ReadError> {
        if self.links.len() > MAX_PEERS || self.own_disks.len() + self.peer_disks.len() > MAX_DISKS {
            return Err(ReadError::TooManyEntries);
        }
        ensure_distinct(&self.own_disks, "a volume", |a, b| a.volume == b.volume || a.minor == b.minor)?;
        ensure_distinct(&self.links, "a peer", |a, b| a.node == b.node)?;
        ensure_distinct(&self.peer_disks, "a peer's volume", |a, b| (a.node, a.volume) == (b.node, b.volume))?;
        let volume = |own: &OwnDisk| Volume {
            number: own.volume,
            device: Device::drbd(own.minor),
            disk: own.disk,
            quorum: own.quorum,
            peers: self.links.iter().map(|link| self.peer(own, link)).collect(),
        };
        Ok(self.own_disks.iter().map(volume).collect())
    }

    fn peer(&self, own: &OwnDisk, link: &Link) -> Peer {
        let theirs = self.peer_disks.iter().find(|theirs| (theirs.node, theirs.volume) == (link.node, own.volume));
        Peer {
            name: link.name.clone(),
            role: link.role,
            connection: link.connection,
            protocol: link.protocol,
            fencing: link.fencing.or(own.fencing),
            replication: theirs.map_or(Replication::Off, |theirs| theirs.replication),
            disk: theirs.map_or(Disk::Unknown, |theirs| theirs.disk),
            is_tiebreaker: theirs.is_some_and(|theirs| theirs.is_tiebreaker),
        }
    }
}

/// A disk that is listed twice must not count twice. The lists are too short to be worth a set.
fn ensure_distinct<T>(list: &[T], what: &'static str, same: impl Fn(&T, &T) -> bool) -> Result<(), ReadError> {
    let repeats = list.iter().enumerate().any(|(index, a)| list[..index].iter().any(|b| same(a, b)));
    if repeats { Err(ReadError::Duplicate(what)) } else { Ok(()) }
}
