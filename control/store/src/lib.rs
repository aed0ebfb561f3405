//! A volume in a directory or a bucket: its key, its segments and its index, recovery at start, and the upkeep while it
//! serves.
//!
//! Everything here runs on tokio. `directory` and `bucket` hold what differs between the two: how segments are written,
//! and how a start makes sure that it is the only writer. The index, checkpoints and garbage collection are shared.

mod aside;
mod bucket;
mod check;
mod collect;
mod desk;
mod directory;
mod disk;
mod epochs;
mod error;
mod header;
mod index;
mod opening;
mod outside;
mod password;
mod place;
mod read_only;
mod segments;
mod snapshots;
mod upkeep;
mod volume;

pub use aside::Aside;
pub use bucket::{
    BucketOptions, CacheOptions, Fenced, Follower, Inheritance, JournalDir, MarkerObject, MarkerVersion, Unlocked,
};
pub use check::{Observer, Totals, Verdict, check};
pub use collect::Collection;
pub use desk::{Desk, NewDirectory, TRASH};
pub use directory::LINEAGE_BREAK;
pub use disk::{Disk, DiskLock, HostDisk, Written};
pub use error::StoreError;
pub use index::{Snapshot, SnapshotId, Snapshots};
pub use outside::{Entropy, Outside};
pub use password::change_password;
pub use place::Place;
pub use read_only::ReadOnly;
pub use snapshots::{Copied, MAX_NAME_BYTES, Restored, back_up, restore};
pub use volume::{Volume, VolumeOptions};
