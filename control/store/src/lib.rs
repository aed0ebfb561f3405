//! A volume in a directory: its key, its segments and its index, recovery at start, and the upkeep while it serves.
//!
//! Everything here runs on the control plane's tokio runtime. The data path reads and writes the segment files itself;
//! this crate only makes and trims them.

mod ballast;
mod cipher;
mod directory;
mod error;
mod header;
mod index;
mod recovery;
mod segments;
mod upkeep;
mod volume;

pub use error::StoreError;
pub use volume::{Entropy, Outside, Volume, VolumeOptions};
