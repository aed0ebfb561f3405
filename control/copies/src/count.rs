//! A count of the copies, and how one is made from DRBD's state.

use zf_admin::{DrbdPeer, causes};
use zf_drbd::{Connection, Device, Peer, Role};

use crate::{Obstacle, Source, SourceError};

pub trait Counter: Send + 'static {
    /// As things are at a time after this call began. It blocks, possibly for ever.
    fn count(&mut self) -> Count;
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub copies: u8,
    /// What stops writes however many copies there are.
    pub obstacle: Option<Obstacle>,
    /// The copies that there are when all is well. This and the rest are only shown.
    pub disks: u8,
    pub absent_peers: u8,
    pub drbd_peers: Vec<DrbdPeer>,
}

impl Count {
    pub(crate) fn failed(error: &SourceError) -> Self {
        let obstacle = if let SourceError::Late = error { Obstacle::Slow } else { Obstacle::Unknown(causes(error)) };
        Self { obstacle: Some(obstacle), ..Self::default() }
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.obstacle, Some(Obstacle::Slow | Obstacle::Unknown(_)))
    }
}

/// Counts for the data directory on `device`.
pub struct OnDrbd {
    pub source: Box<dyn Source>,
    pub device: Device,
}

impl Counter for OnDrbd {
    fn count(&mut self) -> Count {
        let resource = match self.source.read() {
            Ok(resource) => resource,
            Err(error) => return Count::failed(&error),
        };
        let Some(volume) = resource.volume_on(self.device) else {
            return Count { obstacle: Some(Obstacle::Elsewhere), ..Count::default() };
        };
        let peers = |holds: fn(&&Peer) -> bool| volume.peers.iter().filter(holds).count() as u8;
        Count {
            copies: volume.copies(),
            obstacle: (resource.role != Role::Primary).then_some(Obstacle::NotPrimary),
            disks: peers(|peer| !peer.is_tiebreaker).saturating_add(1),
            absent_peers: peers(|peer| peer.connection != Connection::Connected),
            drbd_peers: volume.peers.iter().map(describe).collect(),
        }
    }
}

fn describe(peer: &Peer) -> DrbdPeer {
    DrbdPeer {
        name: peer.name.clone(),
        role: peer.role.to_string(),
        connection: peer.connection.to_string(),
        replication: peer.replication.to_string(),
        disk: peer.disk.to_string(),
        is_copy: peer.is_copy(),
        is_tiebreaker: peer.is_tiebreaker,
    }
}
