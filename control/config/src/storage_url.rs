//! Converts between `file://` URLs and directories.
//!
//! A general URL parser repairs what it is given: `file:data` becomes `/data`, and `file:///disk#2` becomes `/disk`.
//! Here that would open an empty filesystem in the wrong place, so a URL with two readings is refused.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::document::Node;
use crate::error::ConfigError;
use crate::substitute::{self, Env};

const BUCKET_SCHEMES: &[&str] = &["s3", "s3a", "gs", "azure", "az", "abfs", "abfss", "adl", "https"];
const USE_A_DIRECTORY: &str = "this release stores in a directory only, written as file:///var/lib/zerofs";
const NOT_ABSOLUTE: &str =
    "must hold an absolute path, as in file:///var/lib/zerofs, or file://${PWD}/data or file://${HOME}/data";

/// Includes `$`, so an encoded path is also safe from substitution.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

pub(crate) fn from_directory(absolute: &Path) -> String {
    format!("file://{}", percent_encode(absolute.as_os_str().as_bytes(), ENCODED))
}

pub(crate) fn to_directory(node: &Node, env: Env) -> Result<PathBuf, ConfigError> {
    // Any other kind of URL can carry credentials.
    let is_local = node.string()?.starts_with("file:") && !node.string()?.contains('@');
    let url = if is_local { substitute::text(node, env) } else { substitute::confidential_text(node, env) }?;
    let (scheme, rest) = url.split_once(':').unwrap_or_default();
    match scheme.to_ascii_lowercase().as_str() {
        "file" => decode_path(rest).map_err(|predicate| node.invalid(predicate)),
        "memory" => Err(node.unsupported(&format!("asks for storage in memory, but {USE_A_DIRECTORY}"))),
        scheme if BUCKET_SCHEMES.contains(&scheme) => {
            Err(node.unsupported(&format!("names a bucket, but {USE_A_DIRECTORY}")))
        }
        _ => Err(node.invalid(&format!("does not start with a known scheme; {USE_A_DIRECTORY}"))),
    }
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
        return Err("ends in a space or contains a control character; remove it, or write a final space as %20");
    }
    Ok(OsString::from_vec(percent_decode_str(path).collect()).into())
}
