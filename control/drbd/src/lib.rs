//! Reads the state of a DRBD resource, and counts its copies.
//!
//! A [`Reader`] asks the kernel over generic [`netlink`], or runs `drbdsetup` where it does not know the kernel's
//! numbers. Either way the answer is a [`Resource`]. Whatever is missing, unknown or in doubt does not count.

mod drbdsetup;
mod error;
mod join;
mod json;
mod name;
pub mod netlink;
mod reader;
mod resource;
mod states;

use std::time::Duration;

pub use self::drbdsetup::drbdsetup_path;
pub use self::error::ReadError;
pub use self::json::MAX_STATUS_BYTES;
pub use self::name::{NameError, check_name};
pub use self::reader::Reader;
pub use self::resource::{Device, Peer, Resource, Suspension, Volume};
pub use self::states::{Connection, Disk, Fencing, Protocol, Replication, Role};

/// How long a netlink reply or a run of `drbdsetup` is waited for.
const PATIENCE: Duration = Duration::from_secs(2);
