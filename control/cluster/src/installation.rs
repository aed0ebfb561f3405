//! What every node must agree on, and where things are on the volume. `configure` records it there, and each prepared
//! node has a copy, since only the active one can read the volume.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use zf_config::{Cluster, Config, Profile};
use zf_copies::source_for;
use zf_drbd::{Device, Disk, Peer, Reader, Resource, Volume};

use crate::files;
use crate::tool::host_name;

pub const BINARY_NAME: &str = "zerofs-fast";
/// This node's copy.
pub const NODE_RECORD: &str = "/etc/zerofs-fast/cluster.json";
/// It exists from before `force-promote` makes a copy current until the volume itself says that writes were lost.
pub const FORCED_MARK: &str = "/var/lib/zerofs-fast/promoted-by-force";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Installation {
    pub profile: Profile,
    pub resource: String,
    pub minor: u32,
    pub mount: PathBuf,
    /// The data directory of the configuration, as `configure` found it.
    pub data_dir: PathBuf,
    pub nodes: Vec<String>,
    pub has_tiebreaker: bool,
    pub user: String,
    pub uid: u32,
    pub gid: u32,
    pub health_port: u16,
}

/// The volume's files, wherever it is mounted.
#[derive(Clone, Copy)]
pub struct Layout<'a>(pub &'a Path);

impl Layout<'_> {
    pub fn record(self) -> PathBuf {
        self.0.join("cluster.json")
    }

    pub fn config(self) -> PathBuf {
        self.0.join("zerofs.toml")
    }

    pub fn units(self) -> PathBuf {
        self.0.join("units")
    }

    /// A link to the directory of the release in use.
    pub fn current(self) -> PathBuf {
        self.0.join("current")
    }
}

impl Installation {
    pub fn of_this_node() -> anyhow::Result<Self> {
        Self::load(Path::new(NODE_RECORD))?
            .context("this node is not prepared; run `zerofs-fast cluster configure` or `zerofs-fast cluster node`")
    }

    pub fn load(path: &Path) -> anyhow::Result<Option<Self>> {
        let parsed = files::read(path)?.map(|bytes| serde_json::from_slice(&bytes)).transpose();
        parsed.with_context(|| format!("cannot understand {}", path.display()))
    }

    pub fn to_json(&self) -> Vec<u8> {
        (serde_json::to_string_pretty(self).expect("its paths are UTF-8") + "\n").into()
    }

    pub fn layout(&self) -> Layout<'_> {
        Layout(&self.mount)
    }

    pub fn is_mounted(&self) -> bool {
        self.layout().record().exists()
    }

    pub fn require_node(&self, name: &str) -> anyhow::Result<()> {
        ensure!(
            self.nodes.iter().any(|node| node == name),
            "{name:?} is none of the data nodes ({})",
            self.nodes.join(", ")
        );
        Ok(())
    }

    /// DRBD's state now, and the volume that is ours.
    pub fn read_drbd(&self) -> anyhow::Result<(Resource, Volume)> {
        let resource = Reader::new(&self.resource).read()?;
        let volume = resource.volumes.iter().find(|volume| volume.device.minor == self.minor).cloned();
        let volume = volume.with_context(|| format!("{} has no volume on /dev/drbd{}", self.resource, self.minor))?;
        Ok((resource, volume))
    }

    pub fn has_copy(&self, volume: &Volume, node: &str) -> bool {
        if node == host_name() {
            volume.disk == Disk::UpToDate
        } else {
            self.peer(volume, node).is_some_and(Peer::is_copy)
        }
    }

    /// The server's `[cluster]`. It may have changed since it was recorded, but the file may need variables that only
    /// the unit has.
    pub fn settings(&self, layout: Layout<'_>) -> Cluster {
        let Self { profile, resource, data_dir, .. } = self.clone();
        let configured = Config::load(&layout.config()).ok().and_then(|config| config.cluster);
        configured.unwrap_or(Cluster { profile, resource, status_socket: None, data_dir })
    }

    /// What DRBD says of another data node. In 8.4 the only peer has no name.
    pub fn peer<'a>(&self, volume: &'a Volume, node: &str) -> Option<&'a Peer> {
        match &volume.peers[..] {
            [only] if self.nodes.len() == 2 && !only.is_tiebreaker => Some(only),
            peers => peers.iter().find(|peer| peer.name == node),
        }
    }
}

/// DRBD's state as the server sees it, and the volume that holds `path`.
pub fn read_as_server(cluster: &Cluster, path: &Path) -> anyhow::Result<(Resource, Volume)> {
    let resource = source_for(&cluster.resource, cluster.status_socket.as_deref()).read()?;
    let volume = Device::holding(path).ok().and_then(|device| resource.volume_on(device)).cloned();
    let elsewhere =
        || format!("{} is not on the DRBD resource {}; is its volume mounted here?", path.display(), resource.name);
    let volume = volume.with_context(elsewhere)?;
    Ok((resource, volume))
}

pub fn health_url(port: u16) -> String {
    format!("http://127.0.0.1:{port}/health/ready")
}
