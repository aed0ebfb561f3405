//! Reads configuration files in ZeroFS's format, and writes starter ones. Also reads the [`Site`] of a DRBD cluster.
//!
//! A file is checked against the whole ZeroFS schema first, so that a typo is an error even in a section that has no
//! effect here. The settings that do apply then become a [`Config`].
//!
//! Errors and notices end up in logs, and any line of the file may hold a password or a cloud key. They therefore give
//! a position and a key, and never a value.

mod cluster;
mod config;
mod document;
mod error;
mod fencing;
mod provider;
mod replication;
mod schema;
mod secret;
mod site;
mod starter;
mod storage;
mod storage_url;
mod substitute;

pub use cluster::{Cluster, Profile};
pub use config::{Compression, Config, check_password};
pub use error::{ConfigError, Location};
pub use fencing::{FenceDevice, cuts_power};
pub use replication::{Journal, PeerLink, Replication, Role};
pub use secret::Secret;
pub use site::{DEFAULT_NAME, DataNode, DrbdVersion, Host, Site};
pub use starter::{create, template, template_for_site};
pub use storage::{BUCKET_SUBDIRECTORY, BucketConfig, Provider, Setting, Storage};

/// The file that is used when none is named.
pub const DEFAULT_PATH: &str = "zerofs.toml";

/// The largest file that is accepted. Real ones are a few kilobytes.
pub const MAX_FILE_BYTES: usize = 1 << 20;

/// Linux's `sun_path` holds 108 bytes, including the final NUL.
const MAX_SOCKET_PATH_BYTES: usize = 107;
