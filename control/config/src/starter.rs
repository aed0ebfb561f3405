//! The starter file. It uses only keys that ZeroFS knows, because ZeroFS's own tools refuse a file with any other.

use std::fs::File;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;

use zeroize::Zeroizing;

use crate::error::ConfigError;
use crate::site::Site;
use crate::{MAX_SOCKET_PATH_BYTES, storage_url};

/// A commented starter file with a generated password, which keeps its data and its socket in `dir`.
pub fn template(dir: &Path) -> Result<String, ConfigError> {
    let dir = std::path::absolute(or_current(dir)).map_err(|source| cannot_create(dir, source))?;
    let url = quote(&storage_url::from_directory(&dir.join("zerofs-data")));
    let cache = quote(&absolute_if_possible(&dir, "zerofs-cache", usize::MAX));
    let [socket, rpc_socket] =
        ["zerofs.sock", "zerofs.rpc"].map(|name| quote(&absolute_if_possible(&dir, name, MAX_SOCKET_PATH_BYTES)));
    let password = new_password()?;

    Ok(format!(
        r#"# Configuration for zerofs-fast, in the format of ZeroFS.
# Paths, addresses and the password may use environment variables: ${{NAME}} or ${{NAME:-fallback}}.
# Write $$ for a dollar sign.

[storage]
url = {url}
# Keep a copy of this password somewhere else. Without it the data cannot be read.
encryption_password = "{password:032x}"

[servers.ninep]
unix_socket = {socket}
# 9P has no authentication: whoever can connect can read and change every file.
# addresses = ["127.0.0.1:5564"]

[servers.rpc]
# For `flush`, `checkpoint` and `backup`. It has no authentication either.
unix_socket = {rpc_socket}

# The console, /metrics and /health/ready.
# [prometheus]
# addresses = ["127.0.0.1:9091"]

[cache]
# One budget for caches, recent writes and requests in flight, in units of 10^9 bytes.
memory_size_gb = 0.25
# The disk cache, which only a bucket uses. The format requires both keys.
dir = {cache}
disk_size_gb = 1.0

[filesystem]
# "zstd-1" to "zstd-22", or "lz4".
compression = "zstd-1"
# A limit on file data, before compression.
# max_size_gb = 100.0

[lsm]
# How long a write that nobody fsyncs may stay only in memory.
flush_interval_secs = 30
# Make every change durable before replying to it.
# sync_writes = true
"#
    ))
}

/// The same for the volume of `site`, serving on its floating IP. It still lacks `[cluster]` and `[prometheus]`.
pub fn template_for_site(site: &Site, data_dir: &Path) -> Result<String, ConfigError> {
    let (url, password) = (quote(&storage_url::from_directory(data_dir)), new_password()?);
    let address = SocketAddr::new(site.floating_ip, site.port);
    Ok(format!(
        r#"# Configuration for zerofs-fast. It is on the DRBD volume, so every node serves with the same one.

[storage]
url = {url}
# Keep a copy of this password somewhere else. Without it the data cannot be read.
encryption_password = "{password:032x}"

[servers.ninep]
# 9P has no authentication: whoever can connect can read and change every file.
addresses = ["{address}"]

[servers.rpc]
# For `flush`, `checkpoint` and `backup`. The unit makes the directory.
unix_socket = "/run/zerofs-fast/rpc.sock"

[cache]
# One budget for caches, recent writes and requests in flight, in units of 10^9 bytes.
memory_size_gb = 0.25
# Only a bucket has a disk cache, but the format requires both keys.
dir = ""
disk_size_gb = 0
"#
    ))
}

fn new_password() -> Result<u128, ConfigError> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(ConfigError::Random)?;
    Ok(u128::from_le_bytes(random))
}

/// Writes the starter file for `path`'s own directory, with mode 0600. An existing file is never replaced.
///
/// Losing the password loses the data, so the file appears whole or not at all, and is durable when this returns.
pub fn create(path: &Path) -> Result<(), ConfigError> {
    let failed = |source| cannot_create(path, source);
    let dir = or_current(path.parent().unwrap_or(path)).canonicalize().map_err(failed)?;
    let text = Zeroizing::new(template(&dir)?);
    write_new(&dir, path, &text).map_err(failed)
}

fn write_new(dir: &Path, path: &Path, text: &str) -> io::Result<()> {
    // A temporary file has mode 0600 from the start.
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path)?;
    File::open(dir)?.sync_all()
}

fn cannot_create(path: &Path, source: io::Error) -> ConfigError {
    match source.kind() {
        io::ErrorKind::AlreadyExists => ConfigError::AlreadyExists { path: path.to_owned() },
        _ => ConfigError::Create { path: path.to_owned(), source },
    }
}

/// The parent of a bare file name is the empty path, which system calls refuse.
fn or_current(dir: &Path) -> &Path {
    if dir.as_os_str().is_empty() { Path::new(".") } else { dir }
}

/// `dir/name`, or just `name` if that is too long or is not UTF-8, which TOML requires.
fn absolute_if_possible(dir: &Path, name: &str, max_bytes: usize) -> String {
    dir.join(name).to_str().filter(|path| path.len() <= max_bytes).unwrap_or(name).to_owned()
}

/// A TOML string that reads back as `text` after substitution.
pub(crate) fn quote(text: &str) -> String {
    toml::Value::from(text.replace('$', "$$")).to_string()
}
