//! Reads `[cluster]`, which says that the volume is on DRBD and that writes need two copies.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::socket_path;
use crate::document::Node;
use crate::error::ConfigError;
use crate::storage::Storage;
use crate::substitute::{self, Env};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    pub profile: Profile,
    /// The name of the DRBD resource.
    pub resource: String,
    /// Where `zerofs-fast replica` tells DRBD's state, for a server that cannot ask the kernel.
    pub status_socket: Option<PathBuf>,
    /// The directory of `storage.url`.
    pub data_dir: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Profile {
    /// Two data nodes and a witness.
    #[serde(rename = "ha-2")]
    Ha2,
    /// Three data nodes.
    #[serde(rename = "ha-3")]
    Ha3,
}

impl Profile {
    pub(crate) fn read(node: &Node) -> Result<Self, ConfigError> {
        match node.string()? {
            "ha-2" => Ok(Self::Ha2),
            "ha-3" => Ok(Self::Ha3),
            _ => Err(node.invalid("must be ha-2 or ha-3")),
        }
    }

    pub fn data_nodes(self) -> usize {
        match self {
            Self::Ha2 => 2,
            Self::Ha3 => 3,
        }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ha-{}", self.data_nodes())
    }
}

pub(crate) fn read(root: &Node, env: Env, storage: &Storage) -> Result<Option<Cluster>, ConfigError> {
    let Some(section) = root.get("cluster") else { return Ok(None) };
    if let Some(replication) = root.get("replication") {
        return Err(replication.invalid_key("cannot go with [cluster]: Pacemaker chooses the active node; remove one"));
    }
    let Storage::Directory(data_dir) = storage else {
        return Err(root
            .require("storage.url")?
            .invalid("must be a file:// directory on DRBD, since [cluster] is set"));
    };
    if let Some(ignore_fsync) = root.get("filesystem.ignore_fsync")
        && ignore_fsync.boolean()?
    {
        return Err(ignore_fsync.invalid("contradicts [cluster], under which every write is synced; remove it"));
    }
    let resource = section.require("resource")?;
    Ok(Some(Cluster {
        profile: Profile::read(&section.require("profile")?)?,
        resource: resource_name(&resource, substitute::text(&resource, env)?)?,
        status_socket: section.get("status_socket").map(|node| socket_path(&node, env)).transpose()?,
        data_dir: data_dir.clone(),
    }))
}

fn resource_name(node: &Node, name: String) -> Result<String, ConfigError> {
    match zf_drbd::check_name(&name) {
        Ok(()) => Ok(name),
        Err(_) => Err(node.invalid("is no name of a DRBD resource; use letters, digits, _ and -, and a letter first")),
    }
}
