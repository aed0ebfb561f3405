//! Reads `[replication]`, which makes the server one node of a pair.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use sha2::{Digest, Sha256};
use url::{Host, Url};

use crate::document::Node;
use crate::error::ConfigError;
use crate::storage::{Provider, Storage};
use crate::substitute::{self, Env};

const MAX_NODE_ID_BYTES: usize = 255;
const JOURNAL_MIB: u64 = 128;
const JOURNAL_MIB_RANGE: RangeInclusive<u64> = 4..=4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replication {
    /// From 1 to 255 bytes, without control characters or surrounding whitespace.
    pub node_id: String,
    pub role: Role,
    /// `None` for a leader that has no peer, and always with `force_recovery`.
    pub link: Option<PeerLink>,
    pub force_recovery: bool,
    /// For the node's lock and control socket. It is below `cache.dir`, so it may be relative, and may not exist yet.
    pub state_dir: PathBuf,
    pub journal: Option<Journal>,
    /// With 2, writes stop in Solo. Otherwise it is 1.
    pub required_copies: u8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Journal {
    /// This node's own, below `journal_dir`. It is absolute, and may not exist yet.
    pub dir: PathBuf,
    pub size_mib: u64,
}

/// Only a hint for the first start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Leader,
    Standby,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerLink {
    pub listen: SocketAddr,
    /// `host:port`, with an IPv6 address in brackets. A name is left to be resolved at each connection.
    pub peer: String,
}

pub(crate) fn read(
    root: &Node,
    env: Env,
    storage: &Storage,
    notices: &mut Vec<String>,
) -> Result<Option<Replication>, ConfigError> {
    let Some(section) = root.get("replication") else { return Ok(None) };
    if storage.provider() == Some(Provider::Memory) {
        let url = root.require("storage.url")?;
        return Err(url.invalid("names memory, which two nodes cannot share; use a bucket, or remove [replication]"));
    }
    let node_id = node_id(&section.require("node_id")?, env)?;
    let role_node = section.require("role")?;
    let role = if role_node.string()? == "leader" { Role::Leader } else { Role::Standby };
    let force_recovery = section.get("force_recovery").map_or(Ok(false), |node| node.boolean())?;

    let link = match (only_peer(&section)?, section.get("replication_listen")) {
        (Some(peer), _) if force_recovery => {
            return Err(peer.invalid("must be [] with force_recovery = true, which is for a peer that is gone"));
        }
        (None, listen) if force_recovery => {
            notices.extend(listen.map(|node| format!("{} has no effect: force_recovery uses no peer", node.path())));
            None
        }
        (Some(peer), Some(listen)) => Some(link(&listen, &peer, env)?),
        (Some(peer), None) => {
            return Err(peer.invalid_key("needs replication_listen, the address at which the peer reaches this node"));
        }
        (None, Some(listen)) => return Err(listen.invalid_key("needs peers, with the address of the other node")),
        (None, None) if role == Role::Standby => {
            return Err(role_node.invalid("is standby, which needs replication_listen and peers"));
        }
        (None, None) => None,
    };
    let required_copies = section.get("required_copies").map_or(Ok(1), |node| match node.whole_number()? {
        copies @ (1 | 2) => Ok(copies as u8),
        _ => Err(node.invalid("must be 1 or 2, since a pair is two nodes")),
    })?;
    let name = dir_name(storage, &node_id);
    let state_dir = state_parent(&root.require("cache.dir")?, env)?.join(format!("zerofs-fast-node-{name}"));
    let journal = journal(&section, env, &name)?;
    Ok(Some(Replication { node_id, role, link, force_recovery, state_dir, journal, required_copies }))
}

fn journal(section: &Node, env: Env, name: &str) -> Result<Option<Journal>, ConfigError> {
    let size = section.get("journal_size_mb");
    let Some(dir) = section.get("journal_dir") else {
        return size.map_or(Ok(None), |size| Err(size.invalid_key("needs journal_dir")));
    };
    let parent = PathBuf::from(substitute::text(&dir, env)?);
    if !parent.is_absolute() {
        return Err(dir.invalid("must be an absolute path, so that every start finds the same journal"));
    }
    let size_mib = size.as_ref().map_or(Ok(JOURNAL_MIB), Node::whole_number)?;
    if let Some(size) = size.filter(|_| !JOURNAL_MIB_RANGE.contains(&size_mib)) {
        return Err(size.invalid(&format!(
            "must be from {} to {}",
            JOURNAL_MIB_RANGE.start(),
            JOURNAL_MIB_RANGE.end()
        )));
    }
    Ok(Some(Journal { dir: parent.join(format!("zerofs-fast-journal-{name}")), size_mib }))
}

fn node_id(node: &Node, env: Env) -> Result<String, ConfigError> {
    match substitute::text(node, env)? {
        id if id.is_empty() => Err(node.invalid("is empty; give each node a name of its own")),
        id if id.trim() != id => Err(node.invalid("starts or ends with whitespace")),
        id if id.contains(char::is_control) => Err(node.invalid("contains a control character")),
        id if id.len() > MAX_NODE_ID_BYTES => {
            Err(node.invalid(&format!("must be at most {MAX_NODE_ID_BYTES} bytes long, not {}", id.len())))
        }
        id => Ok(id),
    }
}

fn only_peer<'a>(section: &Node<'a>) -> Result<Option<Node<'a>>, ConfigError> {
    let Some(peers) = section.get("peers") else { return Ok(None) };
    let mut items = peers.items()?;
    match (items.next(), items.next()) {
        (_, Some(second)) => {
            Err(second.invalid("has more than one entry; a pair is two nodes, so list only the other"))
        }
        (first, None) => Ok(first),
    }
}

fn link(listen: &Node, peer: &Node, env: Env) -> Result<PeerLink, ConfigError> {
    let listen = substitute::address(listen, env)?;
    let Some((host, port)) = host_and_port(&substitute::text(peer, env)?) else {
        return Err(peer.invalid("needs a host and a port, such as node-b:9000, [fd00::2]:9000 or http://node-b:9000"));
    };
    if port == listen.port() && reaches(&host, listen.ip()) {
        return Err(peer.invalid("names this node's own replication_listen; give the address of the other node"));
    }
    Ok(PeerLink { listen, peer: format!("{host}:{port}") })
}

fn host_and_port(text: &str) -> Option<(Host, u16)> {
    // The URL parser would drop these without a word.
    if text.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return None;
    }
    let (host, port) = if text.contains("://") {
        let url = Url::parse(text).ok()?;
        let is_bare = url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization());
        (url.scheme() == "http" && is_bare).then_some((url.host()?.to_owned(), url.port_or_known_default()?))?
    } else {
        let (host, port) = text.rsplit_once(':')?;
        (Host::parse(host).ok()?, port.parse().ok()?)
    };
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    (port != 0 && !matches!(&host, Host::Domain(name) if !is_name(name))).then_some((host, port))
}

/// Whether `host` is sure to be a listener on `own`, as far as that is known without a resolver.
fn reaches(host: &Host, own: IpAddr) -> bool {
    let host = match host {
        Host::Ipv4(ip) => IpAddr::from(*ip),
        Host::Ipv6(ip) => ip.to_canonical(),
        Host::Domain(name) if name == "localhost" => Ipv4Addr::LOCALHOST.into(),
        Host::Domain(_) => return false,
    };
    host == own.to_canonical() || (own.is_unspecified() && host.is_loopback() && host.is_ipv4() == own.is_ipv4())
}

fn state_parent(cache_dir: &Node, env: Env) -> Result<PathBuf, ConfigError> {
    let parent = PathBuf::from(substitute::text(cache_dir, env)?);
    if parent.as_os_str().is_empty() {
        return Err(cache_dir.invalid("is empty; a node of a pair keeps its lock and its control socket there"));
    }
    Ok(parent)
}

/// It must stay the same from release to release: a restart proves itself by holding the same lock, and finds its journal.
fn dir_name(storage: &Storage, node_id: &str) -> String {
    let volume = match storage {
        Storage::Directory(dir) => dir.components().collect::<PathBuf>().as_os_str().as_bytes().to_vec(),
        Storage::Bucket(bucket) => bucket.url.trim_end_matches('/').into(),
    };
    // Neither part can hold a NUL.
    let hash = Sha256::new().chain_update(volume).chain_update([0]).chain_update(node_id).finalize();
    hash[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}
