//! What users call checkpoints: named moments of a volume. Here they are *snapshots*, since a checkpoint is the index's
//! routine step.
//!
//! A snapshot keeps a version of the index (`index/named.rs`), and the collector keeps every segment that this version
//! refers to (`collect/held.rs`). Nothing is copied until it is restored or backed up.

mod backup;
mod restore;

use std::sync::atomic::Ordering::Relaxed;

pub use self::backup::{Copied, back_up};
pub(crate) use self::restore::finish_restore;
pub use self::restore::{Restored, restore};
use crate::error::{Result, StoreError};
use crate::index::Snapshot;
use crate::upkeep::Upkeep;

/// Every write of the index's manifest lists them all, and after a start the collector reads each one's metadata.
pub const MOST_SNAPSHOTS: usize = 1000;
pub const MAX_NAME_BYTES: usize = 255;

impl Upkeep {
    /// It has all that was acknowledged before the call.
    pub async fn create_snapshot(&self, name: &str) -> Result<Snapshot> {
        if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            return Err(StoreError::BadSnapshotName);
        }
        let ((), existing) = tokio::join!(self.index_all(), self.index.snapshots());
        match existing?.0 {
            existing if existing.iter().any(|other| other.name == name) => Err(StoreError::SnapshotExists(name.into())),
            existing if existing.len() >= MOST_SNAPSHOTS => Err(StoreError::TooManySnapshots),
            _ => {
                let _unlisted = self.naming.lock().await;
                self.index.create_snapshot(name).await
            }
        }
    }

    pub async fn delete_snapshot(&self, name: &str) -> Result<()> {
        self.index.delete_snapshot(self.index.snapshots().await?.named(name)?.id).await?;
        self.has_lost_snapshot.store(true, Relaxed);
        Ok(())
    }
}
