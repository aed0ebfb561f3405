//! The output of `drbdsetup status --json` and `drbdsetup show --json`. Unknown keys are ignored.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::join::{Link, Lists, NodeId, OwnDisk, PeerDisk};
use crate::{Connection, Disk, Fencing, Protocol, ReadError, Replication, Resource, Role, Suspension};

pub const MAX_STATUS_BYTES: usize = 16 << 20;

impl Resource {
    /// Reads saved `drbdsetup status --json`. That shows no protocol, so every peer is given `protocol`. Without a
    /// `name`, the text must hold exactly one resource.
    pub fn from_status(json: &[u8], name: Option<&str>, protocol: Option<Protocol>) -> Result<Self, ReadError> {
        Status::find(json, name)?.into_resource(|_| (protocol, None))
    }

    /// `show` must have been run with `--show-defaults`: a protocol that it leaves out is unknown, and not taken for C.
    pub(crate) fn from_status_and_show(status: &[u8], show: &[u8], name: &str) -> Result<Self, ReadError> {
        let status = Status::find(status, Some(name))?;
        let shown: Vec<Shown> = parse(show, "show")?;
        status.into_resource(|node| {
            let mut all = shown.iter().filter(|shown| shown.resource == name).flat_map(|shown| &shown.connections);
            let net = all.find(|connection| connection.node == node).map(|connection| &connection.net);
            net.map_or((None, None), |net| (Protocol::from_word(&net.protocol), Fencing::from_word(&net.fencing)))
        })
    }
}

fn parse<T: DeserializeOwned>(json: &[u8], command: &'static str) -> Result<T, ReadError> {
    if json.len() > MAX_STATUS_BYTES {
        return Err(ReadError::TooLarge);
    }
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    serde_json::from_slice(json).map_err(|source| ReadError::Json { command, source })
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Status {
    name: String,
    role: String,
    suspended: bool,
    // Older versions of drbdsetup lack these.
    suspended_user: Option<bool>,
    suspended_no_data: Option<bool>,
    suspended_fencing: Option<bool>,
    suspended_quorum: Option<bool>,
    force_io_failures: Option<bool>,
    devices: Vec<DeviceStatus>,
    #[serde(default)]
    connections: Vec<ConnectionStatus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct DeviceStatus {
    volume: u32,
    minor: u32,
    disk_state: String,
    quorum: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct ConnectionStatus {
    peer_node_id: NodeId,
    name: String,
    connection_state: String,
    peer_role: String,
    #[serde(default, rename = "peer_devices")]
    peer_devices: Vec<PeerDeviceStatus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct PeerDeviceStatus {
    volume: u32,
    replication_state: String,
    peer_disk_state: String,
    peer_client: Option<bool>,
}

impl Status {
    fn find(json: &[u8], name: Option<&str>) -> Result<Self, ReadError> {
        let mut all: Vec<Self> = parse(json, "status")?;
        all.retain(|status| name.is_none_or(|name| status.name == name));
        match (all.len(), name) {
            (1, _) => Ok(all.remove(0)),
            (0, Some(name)) => Err(ReadError::Down { resource: name.into() }),
            (0, None) => Err(ReadError::NoResource),
            (_, Some(_)) => Err(ReadError::Duplicate("the resource")),
            (_, None) => Err(ReadError::SeveralResources { names: all.into_iter().map(|one| one.name).collect() }),
        }
    }

    fn suspension(&self) -> Option<Suspension> {
        let reasons = [
            (self.force_io_failures, Suspension::ForcedFailures),
            (self.suspended_quorum, Suspension::Quorum),
            (self.suspended_fencing, Suspension::Fencing),
            (self.suspended_no_data, Suspension::NoData),
            (self.suspended_user, Suspension::User),
            (Some(self.suspended), Suspension::Unknown),
        ];
        reasons.into_iter().find_map(|(flag, reason)| flag?.then_some(reason))
    }

    fn into_resource(
        self,
        settings: impl Fn(NodeId) -> (Option<Protocol>, Option<Fencing>),
    ) -> Result<Resource, ReadError> {
        let disk = |word: &str| Disk::from_word(word).unwrap_or(Disk::Unknown);
        let role = |word: &str| Role::from_word(word).unwrap_or(Role::Unknown);
        let (suspended, mut lists) = (self.suspension(), Lists::default());
        for DeviceStatus { volume, minor, disk_state, quorum } in self.devices {
            lists.own_disks.push(OwnDisk { volume, minor, disk: disk(&disk_state), quorum, fencing: None });
        }
        for peer in self.connections {
            let node = peer.peer_node_id;
            let (protocol, fencing) = settings(node);
            let connection = Connection::from_word(&peer.connection_state).unwrap_or(Connection::Unknown);
            let role = role(&peer.peer_role);
            lists.links.push(Link { node, name: peer.name, role, connection, protocol, fencing });
            lists.peer_disks.extend(peer.peer_devices.iter().map(|device| PeerDisk {
                node,
                volume: device.volume,
                replication: Replication::from_word(&device.replication_state).unwrap_or(Replication::Unknown),
                disk: disk(&device.peer_disk_state),
                is_tiebreaker: device.peer_client == Some(true),
            }));
        }
        Ok(Resource { name: self.name, role: role(&self.role), suspended, volumes: lists.join()? })
    }
}

#[derive(Deserialize)]
struct Shown {
    resource: String,
    #[serde(default)]
    connections: Vec<ShownConnection>,
}

#[derive(Deserialize)]
struct ShownConnection {
    #[serde(rename = "_peer_node_id")]
    node: NodeId,
    #[serde(default)]
    net: ShownNet,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ShownNet {
    protocol: String,
    fencing: String,
}
