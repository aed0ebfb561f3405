//! Reads `storage.url`, and writes it for a directory.
//!
//! A general URL parser repairs what it is given: `file:data` becomes `/data`, and `file:///disk#2` becomes `/disk`.
//! Here that would open an empty filesystem in the wrong place, so a URL with two readings is refused.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use object_store::path::Path as ObjectPath;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use url::Url;

use crate::document::Node;
use crate::error::ConfigError;
use crate::storage::{BucketConfig, Provider, Storage};
use crate::substitute::{self, Env};

const BUCKET_SCHEMES: &[&str] = &["s3", "s3a", "gs", "azure", "az", "abfs", "abfss", "adl", "http", "https", "memory"];
const AZURE_DOMAINS: &[&str] =
    &[".blob.core.windows.net", ".dfs.core.windows.net", ".blob.fabric.microsoft.com", ".dfs.fabric.microsoft.com"];

const NO_BUCKET: &str = "must name a bucket, as in s3://bucket/prefix";
const OWN_ENDPOINT: &str =
    "names a server, not a bucket; write s3://bucket/prefix, and give the server's URL as endpoint in [aws]";
const BAD_PREFIX: &str = "has a prefix with an empty part, a . or .. part, or bytes that are not text";
const STRAY_SPACE: &str = "ends in a space or contains a control character; remove it, or write a final space as %20";
const NOT_ABSOLUTE: &str =
    "must hold an absolute path, as in file:///var/lib/zerofs, or file://${PWD}/data or file://${HOME}/data";

/// Includes `$`, so an encoded path is also safe from substitution.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

pub(crate) fn from_directory(absolute: &Path) -> String {
    format!("file://{}", percent_encode(absolute.as_os_str().as_bytes(), ENCODED))
}

pub(crate) fn to_storage(node: &Node, env: Env) -> Result<Storage, ConfigError> {
    // These characters set credentials apart in a URL.
    let may_hold_secret = node.string()?.contains(['@', '?']);
    let url = if may_hold_secret { substitute::confidential_text(node, env) } else { substitute::text(node, env) }?;
    let (scheme, rest) = url.split_once(':').unwrap_or_default();
    match scheme.to_ascii_lowercase().as_str() {
        "file" => decode_path(rest).map(Storage::Directory),
        scheme if BUCKET_SCHEMES.contains(&scheme) => decode_bucket(&url).map(Storage::Bucket),
        _ => Err("does not start with a known scheme, such as file://, s3://, gs://, azure:// or memory://"),
    }
    .map_err(|predicate| node.invalid(predicate))
}

fn decode_bucket(text: &str) -> Result<BucketConfig, &'static str> {
    if text.contains(['#', '?', '\\']) {
        return Err("contains #, ? or \\; in a prefix, write %23, %3F or %5C, and keep tokens out of the URL");
    }
    if text.ends_with(char::is_whitespace) || text.contains(char::is_control) {
        return Err(STRAY_SPACE);
    }
    let url = Url::parse(text).map_err(|_| NO_BUCKET)?;
    // Hadoop's form is `abfs://container@account.dfs.core.windows.net`.
    let user_is_container = matches!(url.scheme(), "az" | "abfs" | "abfss");
    if url.password().is_some() || !(url.username().is_empty() || user_is_container) {
        return Err("holds credentials, which belong in [aws], [azure] or [gcp]");
    }
    if url.port().is_some() {
        return Err(OWN_ENDPOINT);
    }

    let host = url.host_str().unwrap_or_default();
    let within = |domains: &[&str]| domains.iter().any(|domain| host.ends_with(domain));
    let (provider, skipped_segments) = match url.scheme() {
        "memory" => (Provider::Memory, 0),
        "s3" | "s3a" => (Provider::S3, 0),
        "gs" => (Provider::Gcs, 0),
        "azure" | "abfs" | "abfss" | "adl" => (Provider::Azure, 0),
        "az" => (Provider::Azure, 1),
        "https" if within(&[".amazonaws.com"]) => (Provider::S3, usize::from(host.starts_with("s3."))),
        "https" if within(&[".r2.cloudflarestorage.com"]) => (Provider::S3, 1),
        "https" if within(AZURE_DOMAINS) => (Provider::Azure, 1),
        _ => return Err(OWN_ENDPOINT),
    };
    // The parser has resolved dots by now, so they are looked for in the text.
    let has_dots =
        text.split('/').any(|segment| matches!(&percent_decode_str(segment).collect::<Vec<_>>()[..], b"." | b".."));
    let path = ObjectPath::from_url_path(url.path()).ok().filter(|_| !has_dots).ok_or(BAD_PREFIX)?;
    let segments: Vec<_> = path.as_ref().split_terminator('/').collect();
    let bucket_is_in_path = url.scheme() == "https" && skipped_segments == 1;
    if (host.is_empty() && provider != Provider::Memory) || (bucket_is_in_path && segments.is_empty()) {
        return Err(NO_BUCKET);
    }
    let prefix = segments.get(skipped_segments..).unwrap_or_default().join("/");
    Ok(BucketConfig {
        provider,
        url: url.into(),
        prefix,
        settings: Vec::new(),
        redis: None,
        storage_class: None,
        directory: None,
    })
}

/// Reads what follows `file:`.
fn decode_path(rest: &str) -> Result<PathBuf, &'static str> {
    let path = rest.strip_prefix("//localhost").or_else(|| rest.strip_prefix("//")).unwrap_or(rest);
    if !path.starts_with('/') {
        return Err(NOT_ABSOLUTE);
    }
    match path.split('/').find(|segment| !segment.is_empty()) {
        // A relative path with a slash put in front of it.
        Some("." | ".." | "~") => return Err(NOT_ABSOLUTE),
        // What `file:///${DIR}` becomes when the variable is empty.
        None => return Err("names no directory below /"),
        Some(_) => {}
    }
    if path.contains(['#', '?', '\\']) {
        return Err("contains #, ? or \\, which are special in a URL; in a directory name, write %23, %3F or %5C");
    }
    if path.ends_with(char::is_whitespace) || path.contains(char::is_control) || path.contains("%00") {
        return Err(STRAY_SPACE);
    }
    Ok(OsString::from_vec(percent_decode_str(path).collect()).into())
}
