//! A volume in a directory: its key, its segments and its index, recovery at start, and the upkeep while it serves.
//!
//! Everything here runs on the control plane's tokio runtime. The data path reads and writes the segment files itself;
//! this crate only makes and trims them.

mod ballast;
mod cipher;
mod disk;
mod error;
mod header;
mod index;
mod index_clock;
mod index_store;
mod outside;
mod recovery;
mod segments;
mod upkeep;
mod volume;

pub use disk::{Disk, DiskLock, HostDisk};
pub use error::StoreError;
pub use outside::{Entropy, Outside};
pub use volume::{Volume, VolumeOptions};
