//! The settings that this server acts on, with their defaults and limits.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use zeroize::Zeroizing;

use crate::cluster::{self, Cluster};
use crate::document::{Document, Node};
use crate::error::{ConfigError, Location};
use crate::replication::{self, Replication};
use crate::starter::quote;
use crate::storage::{Provider, Storage};
use crate::substitute::{self, Env};
use crate::{MAX_FILE_BYTES, MAX_SOCKET_PATH_BYTES, Secret, provider, schema, storage_url};

const DEFAULT_MEMORY_BYTES: u64 = 250_000_000;
const DEFAULT_FLUSH_INTERVAL_SECS: u64 = 30;
const MIN_FLUSH_INTERVAL_SECS: u64 = 5;
const DEFAULT_COLLECT_AFTER_SECS: u64 = 5;
/// Over a century, yet small enough that adding it to an `Instant` cannot overflow.
const MAX_INTERVAL_SECS: u64 = u32::MAX as u64;
const MIN_PASSWORD_BYTES: usize = 8;
const DEFAULT_METRICS_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9091);

#[derive(Clone, Debug)]
pub struct Config {
    pub storage: Storage,
    pub password: Secret,
    /// One budget for caches, the open log, the ledger and requests in flight.
    pub memory_bytes: u64,
    /// Where the disk cache goes. A relative path starts at the working directory. Empty if `cache_bytes` is 0.
    pub cache_dir: PathBuf,
    /// The size of the disk cache, or 0 for none. Always 0 unless the storage [is remote](Storage::is_remote).
    pub cache_bytes: u64,
    /// The most file data that may be stored, before compression.
    pub quota_bytes: Option<u64>,
    pub compression: Compression,
    /// Whether fsync returns without flushing. Never set together with `sync_writes`.
    pub ignore_fsync: bool,
    /// Whether each mutation is durable before its reply.
    pub sync_writes: bool,
    /// How long a write that nobody fsyncs may stay only in memory.
    pub flush_interval: Duration,
    /// How long the volume must be quiet before a thorough garbage collection.
    pub collect_after: Duration,
    /// TCP addresses for 9P, without repeats, in the order of the file.
    pub addresses: Vec<SocketAddr>,
    /// The Unix socket for 9P. A relative path starts at the working directory.
    pub unix_socket: Option<PathBuf>,
    /// TCP addresses for metrics and the readiness check, without repeats. Empty without `[prometheus]`.
    pub metrics_addresses: Vec<SocketAddr>,
    /// Where the admin gRPC service listens.
    pub rpc_addresses: Vec<SocketAddr>,
    pub rpc_socket: Option<PathBuf>,
    /// `None` for a standalone server.
    pub replication: Option<Replication>,
    /// `None` unless the volume is on DRBD.
    pub cluster: Option<Cluster>,
    /// One line for each section or setting of the file that has no effect here.
    pub notices: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// Zstandard at a level from 1 to 22.
    Zstd(i32),
    Lz4,
}

impl Default for Compression {
    fn default() -> Self {
        Self::Zstd(1)
    }
}

impl Config {
    /// Reads a file, taking variables from the process's environment.
    pub fn load(path: &Path) -> Result<Config, ConfigError> {
        let bytes = read_file(path)?;
        let mut config =
            Self::parse_bytes(&bytes, &|name| std::env::var(name).ok()).map_err(|error| error.in_file(path))?;
        config.storage.note_file(path);
        Ok(config)
    }

    /// The storage that the file would have with `url` as its `storage.url`. That may also be a directory's path.
    pub fn load_storage_at(path: &Path, url: &str) -> Result<Storage, ConfigError> {
        if !url.contains("://") {
            let dir = std::path::absolute(url).map_err(|source| ConfigError::Read { path: url.into(), source })?;
            return Ok(Storage::Directory(dir));
        }
        let (text, other) = (decode(&read_file(path)?)?, format!("URL = {}", quote(url)));
        let (document, other, env) =
            (Document::parse(&text)?, Document::parse(&other)?, |name: &str| std::env::var(name).ok());
        let url = other.root().require("URL")?;
        storage_url::to_storage(&url, &env).map_err(|error| error.in_file("the destination".as_ref()))?;
        let mut storage =
            storage(&document.root(), &url, &env, &mut Vec::new()).map_err(|error| error.in_file(path))?;
        storage.note_file(path);
        Ok(storage)
    }

    /// Reads the text of a file, taking variables from `env`.
    pub fn parse(text: &str, env: &dyn Fn(&str) -> Option<String>) -> Result<Config, ConfigError> {
        Self::parse_bytes(text.as_bytes(), env)
    }

    fn parse_bytes(bytes: &[u8], env: Env) -> Result<Config, ConfigError> {
        let text = decode(bytes)?;
        let document = Document::parse(&text)?;
        let root = document.root();
        let mut notices = schema::check(&root, env)?;

        let ignore_fsync = read(&root, "filesystem.ignore_fsync", Node::boolean)?.unwrap_or(false);
        let sync_writes = read(&root, "lsm.sync_writes", Node::boolean)?.unwrap_or(false);
        if ignore_fsync && sync_writes {
            return Err(root.require("lsm.sync_writes")?.invalid("contradicts filesystem.ignore_fsync; turn one off"));
        }
        let flush_interval_secs = read(&root, "lsm.flush_interval_secs", Node::whole_number)?
            .unwrap_or(DEFAULT_FLUSH_INTERVAL_SECS)
            .clamp(MIN_FLUSH_INTERVAL_SECS, MAX_INTERVAL_SECS);
        let collect_after_secs = read(&root, "gc.idle_interval_secs", Node::whole_number)?
            .unwrap_or(DEFAULT_COLLECT_AFTER_SECS)
            .clamp(1, MAX_INTERVAL_SECS);
        let storage = storage(&root, &root.require("storage.url")?, env, &mut notices)?;
        let replication = replication::read(&root, env, &storage, &mut notices)?;
        let cluster = cluster::read(&root, env, &storage)?;
        let storage = if replication.is_some() { storage.shared() } else { storage };
        let (cache_dir, cache_bytes) = match positive_bytes(&root.require("cache.disk_size_gb")?)? {
            Some(bytes) if storage.is_remote() => (cache_dir(&root.require("cache.dir")?, env)?, bytes),
            _ => (PathBuf::new(), 0),
        };

        Ok(Config {
            storage,
            password: password(&root.require("storage.encryption_password")?, env)?,
            memory_bytes: read(&root, "cache.memory_size_gb", memory_bytes)?.unwrap_or(DEFAULT_MEMORY_BYTES),
            cache_dir,
            cache_bytes,
            quota_bytes: read(&root, "filesystem.max_size_gb", positive_bytes)?.flatten(),
            compression: read(&root, "filesystem.compression", compression)?.unwrap_or_default(),
            ignore_fsync,
            sync_writes,
            flush_interval: Duration::from_secs(flush_interval_secs),
            collect_after: Duration::from_secs(collect_after_secs),
            addresses: read(&root, "servers.ninep.addresses", |node| addresses(node, env))?.unwrap_or_default(),
            unix_socket: read(&root, "servers.ninep.unix_socket", |node| socket_path(node, env))?,
            metrics_addresses: read(&root, "prometheus", |node| metrics_addresses(node, env))?.unwrap_or_default(),
            rpc_addresses: read(&root, "servers.rpc.addresses", |node| addresses(node, env))?.unwrap_or_default(),
            rpc_socket: read(&root, "servers.rpc.unix_socket", |node| socket_path(node, env))?,
            replication,
            cluster,
            notices,
        })
    }
}

pub(crate) fn read_file(path: &Path) -> Result<Zeroizing<Vec<u8>>, ConfigError> {
    // One byte past the limit shows that the file is too large, without reading all of it.
    let mut bytes = Zeroizing::new(Vec::new());
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|source| ConfigError::Read { path: path.to_owned(), source })?;
    Ok(bytes)
}

pub(crate) fn decode(bytes: &[u8]) -> Result<Zeroizing<String>, ConfigError> {
    if bytes.len() > MAX_FILE_BYTES {
        let message = format!("the file is larger than {} MiB, the limit for a configuration", MAX_FILE_BYTES >> 20);
        return Err(ConfigError::Invalid { at: Location::after(""), message });
    }
    let text = str::from_utf8(bytes).map_err(|error| ConfigError::Invalid {
        at: Location::after(&String::from_utf8_lossy(&bytes[..error.valid_up_to()])),
        message: "the file is not UTF-8 text; save it as UTF-8".to_owned(),
    })?;
    // The parser accepts both, but a BOM would shift columns, and CRLF would change a multi-line password.
    Ok(Zeroizing::new(text.trim_start_matches('\u{feff}').replace("\r\n", "\n")))
}

/// Converts the value at `path`, if there is one.
pub(crate) fn read<'a, T>(
    root: &Node<'a>,
    path: &str,
    convert: impl FnOnce(&Node<'a>) -> Result<T, ConfigError>,
) -> Result<Option<T>, ConfigError> {
    root.get(path).as_ref().map(convert).transpose()
}

fn storage(root: &Node, url: &Node, env: Env, notices: &mut Vec<String>) -> Result<Storage, ConfigError> {
    let mut storage = storage_url::to_storage(url, env)?;
    let is_remote = storage.is_remote();
    match &mut storage {
        Storage::Bucket(bucket) if is_remote => {
            bucket.storage_class = read(root, "storage.storage_class", |node| storage_class(node, env))?.flatten();
            provider::read(root, env, bucket, notices)?;
            if bucket.url.starts_with("az:") {
                notices.push("the first path segment of an az:// URL has no effect: azure:// would keep it".to_owned());
            }
        }
        _ if root.get("storage.storage_class").is_some() => {
            notices.push("storage.storage_class has no effect: storage.url names no bucket".to_owned());
        }
        _ => {}
    }
    let used = storage.provider().and_then(Provider::section);
    for name in ["aws", "azure", "gcp"].into_iter().filter(|&name| Some(name) != used && root.get(name).is_some()) {
        notices.push(format!("[{name}] has no effect: storage.url names no bucket of that provider"));
    }
    Ok(storage)
}

/// The name goes into an HTTP header. An empty one, as `${CLASS:-}` gives, asks for the bucket's default.
fn storage_class(node: &Node, env: Env) -> Result<Option<String>, ConfigError> {
    let class = substitute::text(node, env)?;
    if !class.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(node.invalid("must be one word, such as STANDARD_IA"));
    }
    Ok(Some(class).filter(|class| !class.is_empty()))
}

fn cache_dir(node: &Node, env: Env) -> Result<PathBuf, ConfigError> {
    match substitute::text(node, env)? {
        dir if dir.is_empty() => Err(node.invalid("is empty; name a directory, or set cache.disk_size_gb to 0")),
        dir => Ok(dir.into()),
    }
}

fn password(node: &Node, env: Env) -> Result<Secret, ConfigError> {
    let password = Secret::from(substitute::confidential_text(node, env)?);
    check_password(password.expose()).map_err(|fault| node.invalid(&fault))?;
    Ok(password)
}

/// Says what is wrong with a password that no configuration could hold, in words that follow its name.
pub fn check_password(password: &str) -> Result<(), String> {
    match password {
        "CHANGEME" => Err("is still the placeholder; choose a password".into()),
        _ if password.len() < MIN_PASSWORD_BYTES => Err(format!("must be at least {MIN_PASSWORD_BYTES} bytes long")),
        _ => Ok(()),
    }
}

/// A size in units of 10^9 bytes, or `None` if it is zero or less.
fn positive_bytes(node: &Node) -> Result<Option<u64>, ConfigError> {
    let gigabytes = node.number()?;
    Ok((gigabytes > 0.0).then(|| ((gigabytes * 1e9).round() as u64).max(1)))
}

fn memory_bytes(node: &Node) -> Result<u64, ConfigError> {
    positive_bytes(node)?.ok_or_else(|| node.invalid("must be greater than 0"))
}

fn compression(node: &Node) -> Result<Compression, ConfigError> {
    let name = node.string()?;
    match name.strip_prefix("zstd-").map(str::parse) {
        Some(Ok(level @ 1..=22)) => Ok(Compression::Zstd(level)),
        None if name == "lz4" => Ok(Compression::Lz4),
        _ => Err(node.invalid("must be lz4, or zstd-1 to zstd-22")),
    }
}

fn addresses(node: &Node, env: Env) -> Result<Vec<SocketAddr>, ConfigError> {
    let mut addresses = node.items()?.map(|item| substitute::address(&item, env)).collect::<Result<Vec<_>, _>>()?;
    let mut seen = HashSet::new();
    addresses.retain(|address| seen.insert(*address));
    Ok(addresses)
}

fn metrics_addresses(section: &Node, env: Env) -> Result<Vec<SocketAddr>, ConfigError> {
    section.get("addresses").map_or(Ok(vec![DEFAULT_METRICS_ADDRESS]), |node| addresses(&node, env))
}

pub(crate) fn socket_path(node: &Node, env: Env) -> Result<PathBuf, ConfigError> {
    let path = substitute::text(node, env)?;
    if !(1..=MAX_SOCKET_PATH_BYTES).contains(&path.len()) {
        return Err(node.invalid(&format!("must be a path of 1 to {MAX_SOCKET_PATH_BYTES} bytes, not {}", path.len())));
    }
    Ok(path.into())
}
