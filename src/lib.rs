//! Puts the two planes together: a volume on the control plane, and the engine that serves it.
//!
//! This is the inside of the `zerofs-fast` binary. It is a library so that tests can run it over a faulty ring.

mod admin;
mod checkpoint;
mod copies;
mod import;
mod measures;
mod memory;
mod mount;
mod offline;
mod pair;
mod read_only;
mod ring;
mod run;
mod server;

use std::path::PathBuf;

pub use admin::Admin;
pub use checkpoint::{BackupArgs, CheckpointCommand, backup, flush};
pub use copies::{ReplicaArgs, replica};
pub use import::{ImportArgs, import};
pub use mount::{MOUNT_HELPER_NAME, MountArgs, mount};
pub use offline::{change_password, fsck};
pub use run::{RunArgs, init, raise_file_limit, run};
pub use server::{Server, block_on, control_plane, system};
use zf_config::{Config, ConfigError, DEFAULT_PATH};

#[derive(clap::Args)]
pub struct ConfigArg {
    /// The server's configuration file
    #[arg(short = 'c', long = "config", value_name = "FILE", default_value = DEFAULT_PATH)]
    pub path: PathBuf,
}

impl ConfigArg {
    pub fn load(&self) -> Result<Config, ConfigError> {
        Config::load(&self.path)
    }
}
