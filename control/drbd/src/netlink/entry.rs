//! One entry of one of DRBD's dumps, and what its numbers mean.

use super::Version;
use super::message::{Attributes, required, u32_at};
use crate::join::{Link, NodeId, OwnDisk, PeerDisk};
use crate::{Connection, Disk, Fencing, Protocol, ReadError, Replication, Role, Suspension};

/// Says which object an entry or a request is about.
pub const CONTEXT: u16 = 2;
const CONTEXT_VOLUME: u16 = 1;
pub const CONTEXT_RESOURCE: u16 = 2;
const CONTEXT_PEER_NAME: u16 = 5;
const CONTEXT_PEER_NODE: u16 = 6;

const DISK_CONF: u16 = 3;
const DISK_CONF_FENCING_84: u16 = 7;

const NET_CONF: u16 = 5;
const NET_CONF_PROTOCOL: u16 = 6;
const NET_CONF_FENCING_9: u16 = 30;

const RESOURCE: u16 = 15;
const RESOURCE_ROLE: u16 = 1;
const RESOURCE_SUSPENSIONS: [(u16, Suspension); 5] = [
    (6, Suspension::ForcedFailures),
    (5, Suspension::Quorum),
    (4, Suspension::Fencing),
    (3, Suspension::NoData),
    (2, Suspension::User),
];

const DEVICE: u16 = 16;
const DEVICE_DISK: u16 = 1;
const DEVICE_QUORUM: u16 = 3;

const CONNECTION: u16 = 17;
const CONNECTION_STATE: u16 = 1;
const CONNECTION_PEER_ROLE: u16 = 2;

const PEER_DEVICE: u16 = 18;
const PEER_DEVICE_REPLICATION: u16 = 1;
const PEER_DEVICE_DISK: u16 = 2;
const PEER_DEVICE_DISKLESS_ON_PURPOSE: u16 = 6;

/// Replication states carry on from the last connection state, on 8.4 as on 9.
const REPLICATION_OFF: u32 = 9;
const PROTOCOL_A: u32 = 1;

pub struct Entry<'a> {
    version: Version,
    /// Only that of a device is a minor. That of a peer device is a volume number on DRBD 9.
    minor: u32,
    pub code: u32,
    context: Attributes<'a>,
    nests: Attributes<'a>,
}

impl<'a> Entry<'a> {
    pub fn decode(version: Version, payload: &'a [u8]) -> Result<Self, ReadError> {
        let (minor, code) = (u32_at(payload, 0)?, u32_at(payload, 4)?);
        let nests = Attributes(&payload[8..]);
        Ok(Self { version, minor, code, context: nests.nest(CONTEXT)?, nests })
    }

    pub fn is_about(&self, resource: &str) -> Result<bool, ReadError> {
        Ok(required(self.context.text(CONTEXT_RESOURCE))? == resource.as_bytes())
    }

    pub fn role_and_suspension(&self) -> Result<(Role, Option<Suspension>), ReadError> {
        let info = self.nests.nest(RESOURCE)?;
        let role = role(required(info.u32(RESOURCE_ROLE))?);
        for (flag, reason) in RESOURCE_SUSPENSIONS {
            if info.flag(flag)? == Some(true) {
                return Ok((role, Some(reason)));
            }
        }
        Ok((role, None))
    }

    pub fn own_disk(&self) -> Result<OwnDisk, ReadError> {
        let info = self.nests.nest(DEVICE)?;
        Ok(OwnDisk {
            volume: required(self.context.u32(CONTEXT_VOLUME))?,
            minor: self.minor,
            disk: self.disk(required(info.u32(DEVICE_DISK))?),
            quorum: info.flag(DEVICE_QUORUM)?,
            fencing: self.fencing(Version::Drbd84, DISK_CONF, DISK_CONF_FENCING_84)?,
        })
    }

    pub fn link(&self) -> Result<Link, ReadError> {
        let info = self.nests.nest(CONNECTION)?;
        let protocol = self.nests.nest(NET_CONF)?.u32(NET_CONF_PROTOCOL)?;
        Ok(Link {
            node: self.node()?,
            // 8.4 has no name for its only peer. This is what `drbdsetup` calls it.
            name: String::from_utf8_lossy(self.context.text(CONTEXT_PEER_NAME)?.unwrap_or(b"peer")).into(),
            role: role(required(info.u32(CONNECTION_PEER_ROLE))?),
            connection: Connection::nth(required(info.u32(CONNECTION_STATE))?).unwrap_or(Connection::Unknown),
            protocol: protocol.and_then(|number| Protocol::nth(number.checked_sub(PROTOCOL_A)?)),
            fencing: self.fencing(Version::Drbd9, NET_CONF, NET_CONF_FENCING_9)?,
        })
    }

    pub fn peer_disk(&self) -> Result<PeerDisk, ReadError> {
        let info = self.nests.nest(PEER_DEVICE)?;
        let replication = required(info.u32(PEER_DEVICE_REPLICATION))?.checked_sub(REPLICATION_OFF);
        Ok(PeerDisk {
            node: self.node()?,
            volume: required(self.context.u32(CONTEXT_VOLUME))?,
            replication: replication.and_then(Replication::nth).unwrap_or(Replication::Unknown),
            disk: self.disk(required(info.u32(PEER_DEVICE_DISK))?),
            is_tiebreaker: info.flag(PEER_DEVICE_DISKLESS_ON_PURPOSE)? == Some(true),
        })
    }

    fn node(&self) -> Result<NodeId, ReadError> {
        match self.version {
            Version::Drbd84 => Ok(NodeId(0)),
            Version::Drbd9 => required(self.context.u32(CONTEXT_PEER_NODE)).map(NodeId),
        }
    }

    fn disk(&self, number: u32) -> Disk {
        // DRBD 9 inserted Detaching as number 2.
        let shift = u32::from(self.version == Version::Drbd84 && number >= 2);
        Disk::nth(number.saturating_add(shift)).unwrap_or(Disk::Unknown)
    }

    fn fencing(&self, version: Version, nest: u16, attribute: u16) -> Result<Option<Fencing>, ReadError> {
        let number = if self.version == version { self.nests.nest(nest)?.u32(attribute)? } else { None };
        Ok(number.and_then(Fencing::nth))
    }
}

fn role(number: u32) -> Role {
    Role::nth(number).unwrap_or(Role::Unknown)
}
