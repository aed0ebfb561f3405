//! Puts the two planes together: a volume on the control plane, and the engine that serves it.
//!
//! This is the inside of the `zerofs-fast` binary. It is a library so that tests can run it over a faulty ring.

mod admin;
mod copies;
mod import;
mod memory;
mod mount;
mod offline;
mod pair;
mod server;

pub use admin::Admin;
pub use copies::{ReplicaArgs, replica};
pub use import::{ImportArgs, import};
pub use mount::{MOUNT_HELPER_NAME, MountArgs, mount};
pub use offline::{change_password, fsck};
pub use pair::run_node;
pub use server::{Server, control_plane, system};
