//! Snapshots, which users call checkpoints. Each is a version of the index whose tables SlateDB keeps.

use std::time::SystemTime;

use slatedb::admin::Admin;
use slatedb::config::{CheckpointOptions, CheckpointScope};
pub use uuid::Uuid as SnapshotId;

use super::store::Role;
use super::{Bystander, Caches, DIR, Index};
use crate::error::{Result, StoreError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub id: SnapshotId,
    pub name: String,
    pub created: SystemTime,
}

/// Oldest first.
pub struct Snapshots(pub Vec<Snapshot>);

impl Snapshots {
    /// Those without a name are the compactor's.
    pub(super) fn among(all: &[slatedb::Checkpoint]) -> Self {
        let named = |it: &slatedb::Checkpoint| {
            Some(Snapshot { id: it.id, name: it.name.clone()?, created: it.create_time.into() })
        };
        Self(all.iter().filter_map(named).collect())
    }

    pub fn named(self, name: &str) -> Result<Snapshot> {
        self.0.into_iter().find(|snapshot| snapshot.name == name).ok_or_else(|| StoreError::NoSnapshot(name.into()))
    }
}

impl Index {
    /// As storage has them now.
    pub async fn snapshots(&self) -> Result<Snapshots> {
        Ok(Snapshots::among(&self.admin().list_checkpoints(None).await?))
    }

    /// Of the last commit. It is one write of the manifest, whatever the index holds.
    pub async fn create_snapshot(&self, name: &str) -> Result<Snapshot> {
        let options = CheckpointOptions { name: Some(name.into()), ..CheckpointOptions::default() };
        self.rows.db.create_checkpoint(CheckpointScope::Durable, &options).await?;
        self.snapshots().await?.named(name)
    }

    pub async fn delete_snapshot(&self, id: SnapshotId) -> Result<()> {
        self.admin().delete_checkpoint(id).await?;
        self.refresh().await
    }

    pub async fn open_snapshot(&self, id: SnapshotId) -> Result<Bystander> {
        let (store, location) = (self.store.acting_as(Role::Reader), self.rows.location.clone());
        Bystander::over(store, self.cipher.clone(), Caches::new(0), location, Some(id)).await
    }

    fn admin(&self) -> Admin {
        Admin::builder(DIR, self.store.acting_as(Role::Reader)).with_system_clock(self.clock.clone()).build()
    }
}
