//! Reads the description of a DRBD site, from which `zerofs-fast cluster` plans and configures it.
//!
//! Its names and paths end up in DRBD's configuration, in shell scripts and in a unit, so they are held to characters
//! that mean nothing in any of those. Only the options of a fence device are free text.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use crate::cluster::Profile;
use crate::config::{decode, read, read_file};
use crate::document::{Document, Node};
use crate::error::ConfigError;
use crate::fencing::{FenceDevice, read_fence_device};

/// The name of the resource and of the server's user, unless the site says otherwise.
pub const DEFAULT_NAME: &str = "zerofs";
const MAX_NAME_BYTES: usize = 32;
/// What `uname -n` can give.
const MAX_HOST_NAME_BYTES: usize = 64;
const MAX_MINOR: u32 = (1 << 20) - 1;

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "profile", "floating_ip", "disk", "resource", "mount", "filesystem", "user", "drbd", "minor", "port", "drbd_port",
    "health_port", "node", "witness",
];

#[derive(Clone, Debug)]
pub struct Site {
    pub profile: Profile,
    pub resource: String,
    pub mount: PathBuf,
    pub filesystem: String,
    pub user: String,
    pub drbd: DrbdVersion,
    pub minor: u32,
    pub floating_ip: IpAddr,
    pub prefix_len: u8,
    /// For 9P, on the floating IP.
    pub port: u16,
    pub drbd_port: u16,
    /// For `/health/ready`, on loopback.
    pub health_port: u16,
    pub nodes: Vec<DataNode>,
    /// Present exactly in ha-2.
    pub witness: Option<Host>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrbdVersion {
    /// Two nodes, with neither quorum nor a tiebreaker.
    V8_4,
    V9,
}

#[derive(Clone, Debug)]
pub struct Host {
    pub name: String,
    pub address: IpAddr,
}

#[derive(Clone, Debug)]
pub struct DataNode {
    pub host: Host,
    /// On a network of its own for DRBD. All nodes have one, or none does.
    pub replication_address: Option<IpAddr>,
    pub disk: PathBuf,
    pub fence: FenceDevice,
}

impl Site {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(&read_file(path)?).map_err(|error| error.in_file(path))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, ConfigError> {
        let text = decode(bytes)?;
        let document = Document::parse(&text)?;
        let root = document.root();
        root.allow_only(KEYS)?;
        let profile = Profile::read(&root.require("profile")?)?;
        let floating = root.require("floating_ip")?;
        let (floating_ip, prefix_len) = network_address(&floating)?;

        let mut taken = Taken { floating_ip, names: HashSet::new(), addresses: HashSet::new() };
        let mut nodes = Vec::new();
        for node in root.require("node")?.items()? {
            nodes.push(taken.data_node(&node, &root, &nodes)?);
        }
        if nodes.len() != profile.data_nodes() {
            let (wanted, found) = (profile.data_nodes(), nodes.len());
            return Err(root
                .require("node")?
                .invalid_key(&format!("must come {wanted} times in {profile}, not {found}")));
        }
        let witness = match (profile, root.get("witness")) {
            (Profile::Ha2, _) => Some(taken.witness(&root.require("witness")?)?),
            (Profile::Ha3, None) => None,
            (Profile::Ha3, Some(witness)) => return Err(witness.invalid_key("is only for ha-2; three nodes need none")),
        };

        let site = Self {
            profile,
            resource: read(&root, "resource", name)?.unwrap_or(DEFAULT_NAME.into()),
            mount: read(&root, "mount", path)?.unwrap_or("/srv/zerofs".into()),
            filesystem: read(&root, "filesystem", filesystem)?.unwrap_or("ext4".into()),
            user: read(&root, "user", name)?.unwrap_or(DEFAULT_NAME.into()),
            drbd: read(&root, "drbd", |node| drbd_version(node, profile))?.unwrap_or(DrbdVersion::V9),
            minor: read(&root, "minor", |node| number(node, 0, MAX_MINOR))?.unwrap_or(0),
            floating_ip,
            prefix_len,
            port: read(&root, "port", port)?.unwrap_or(5564),
            drbd_port: read(&root, "drbd_port", port)?.unwrap_or(7788),
            health_port: read(&root, "health_port", port)?.unwrap_or(9091),
            nodes,
            witness,
        };
        Ok(site)
    }
}

/// The names and addresses so far.
struct Taken {
    floating_ip: IpAddr,
    names: HashSet<String>,
    addresses: HashSet<IpAddr>,
}

impl Taken {
    fn data_node(&mut self, node: &Node, root: &Node, earlier: &[DataNode]) -> Result<DataNode, ConfigError> {
        node.allow_only(&["name", "address", "replication_address", "disk", "fence"])?;
        let host = self.host(node)?;
        let replication_address = read(node, "replication_address", |node| self.address(node))?;
        if earlier.iter().any(|other| other.replication_address.is_some() != replication_address.is_some()) {
            return Err(node.invalid("differs from those before it: give replication_address to all nodes or to none"));
        }
        let fence_node = node.require("fence")?;
        let fence = read_fence_device(&fence_node)?;
        if earlier.iter().any(|other| other.fence == fence) {
            return Err(fence_node.invalid("is the same as another node's, so it would switch off the wrong machine"));
        }
        let disk = path(&node.get("disk").map_or_else(|| root.require("disk"), Ok)?)?;
        Ok(DataNode { host, replication_address, disk, fence })
    }

    fn witness(&mut self, node: &Node) -> Result<Host, ConfigError> {
        node.allow_only(&["name", "address"])?;
        self.host(node)
    }

    fn host(&mut self, node: &Node) -> Result<Host, ConfigError> {
        let name_node = node.require("name")?;
        let name = name_node.string()?;
        if !is_word(name, MAX_HOST_NAME_BYTES, "-.") || !name.ends_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(
                name_node.invalid("must be what `uname -n` prints: letters, digits, - and ., and a letter first")
            );
        }
        if !self.names.insert(name.to_ascii_lowercase()) {
            return Err(name_node.invalid("is a duplicate: another host has that name"));
        }
        Ok(Host { name: name.into(), address: self.address(&node.require("address")?)? })
    }

    fn address(&mut self, node: &Node) -> Result<IpAddr, ConfigError> {
        match host_address(node, node.string()?)? {
            address if address == self.floating_ip => {
                Err(node.invalid("is the floating IP, which must be no host's own"))
            }
            address if !self.addresses.insert(address) => Err(node.invalid("is a duplicate: that address is taken")),
            address if self.addresses.iter().any(|other| other.is_ipv4() != address.is_ipv4()) => {
                Err(node.invalid("mixes IPv4 and IPv6 with the addresses before it"))
            }
            address => Ok(address),
        }
    }
}

fn host_address(node: &Node, text: &str) -> Result<IpAddr, ConfigError> {
    let address = text.parse().map(|address: IpAddr| address.to_canonical());
    match address {
        Ok(address) if !(address.is_unspecified() || address.is_loopback() || address.is_multicast()) => Ok(address),
        _ => Err(node.invalid("must be an IP address that other hosts can reach")),
    }
}

fn network_address(node: &Node) -> Result<(IpAddr, u8), ConfigError> {
    let malformed = || node.invalid("must be an address and the length of its network's prefix, such as 192.0.2.10/24");
    let (address, prefix_len) = node.string()?.split_once('/').ok_or_else(malformed)?;
    let address = host_address(node, address)?;
    let is_valid = |len: &u8| (1..=if address.is_ipv4() { 32 } else { 128 }).contains(len);
    Ok((address, prefix_len.parse().ok().filter(is_valid).ok_or_else(malformed)?))
}

pub(crate) fn is_word(text: &str, max_bytes: usize, punctuation: &str) -> bool {
    text.len() <= max_bytes
        && text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn name(node: &Node) -> Result<String, ConfigError> {
    match node.string()? {
        // It would stand for every resource to drbdadm.
        "all" => Err(node.invalid("is reserved")),
        name if is_word(name, MAX_NAME_BYTES, "_-") => Ok(name.into()),
        _ => Err(node.invalid(&format!("must be up to {MAX_NAME_BYTES} letters, digits, _ and -, and a letter first"))),
    }
}

fn path(node: &Node) -> Result<PathBuf, ConfigError> {
    let text = node.string()?;
    let is_plain = |part: &str| {
        !["", ".", ".."].contains(&part) && part.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:+".contains(c))
    };
    match text.trim_end_matches('/').strip_prefix('/') {
        Some(rest) if rest.split('/').all(is_plain) => Ok(Path::new("/").join(rest)),
        _ => Err(node.invalid("must be an absolute path of letters, digits and _-.:+")),
    }
}

fn filesystem(node: &Node) -> Result<String, ConfigError> {
    match node.string()? {
        kind @ ("ext4" | "xfs") => Ok(kind.into()),
        _ => Err(node.invalid("must be ext4 or xfs")),
    }
}

fn drbd_version(node: &Node, profile: Profile) -> Result<DrbdVersion, ConfigError> {
    match (node.string()?, profile) {
        ("9", _) => Ok(DrbdVersion::V9),
        ("8.4", Profile::Ha2) => Ok(DrbdVersion::V8_4),
        ("8.4", Profile::Ha3) => Err(node.invalid("must be \"9\" in ha-3, since DRBD 8.4 has only two nodes")),
        _ => Err(node.invalid("must be \"9\" or \"8.4\"")),
    }
}

fn number(node: &Node, least: u32, most: u32) -> Result<u32, ConfigError> {
    let number = u32::try_from(node.whole_number()?).ok().filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| node.invalid(&format!("must be from {least} to {most}")))
}

/// The server is not root, so it cannot have the lower ones.
fn port(node: &Node) -> Result<u16, ConfigError> {
    Ok(number(node, 1024, u16::MAX.into())? as u16)
}
