//! Putting a volume back to a snapshot.
//!
//! One commit says that the index is being restored, and from then on whoever opens it finishes that first. The log
//! and its epochs go on, so no inode id or token that a client has seen comes to mean something else.

use std::sync::Arc;

use crate::aside::Aside;
use crate::bucket::Unlocked;
use crate::error::{Result, StoreError};
use crate::index::{Head, Index, Snapshot, SnapshotId};
use crate::opening::Indexed;
use crate::place::Place;
use crate::volume::{Volume, VolumeOptions};

pub struct Restored {
    pub to: Snapshot,
    /// The volume as it was.
    pub undo: Snapshot,
}

/// Takes the volume as a start does. `bucket` is the same volume, if it is in one. With `may_fence`, a server that may
/// still be writing there is stopped by that.
pub async fn restore(
    aside: &Aside,
    bucket: Option<Arc<Unlocked>>,
    name: &str,
    may_fence: bool,
    options: &VolumeOptions,
) -> Result<Restored> {
    let latest = aside.index(None, options).await?;
    latest.snapshots().named(name)?;
    let is_closed = latest.rows.head().await?.is_some_and(|head| head.is_closed);
    if let Some(bucket) = &bucket
        && bucket.marker()?.read().await?.0.is_some_and(|marker| marker.journals().is_some())
    {
        return Err(StoreError::InJournals);
    }
    let volume = match (&aside.place, bucket) {
        (Place::Directory(path), _) => {
            Volume::dormant_in_directory(path, aside.master.clone(), options, &aside.outside).await?
        }
        (_, Some(bucket)) if is_closed || may_fence => bucket.take_for_restore().await?,
        (place, _) => return Err(StoreError::MayBeServed(place.to_string())),
    };
    let (index, epoch) = (&volume.upkeep.index, volume.epoch());
    let to = index.snapshots().await?.named(name)?;
    let undo = index.create_snapshot(&format!("before-restore-{epoch}")).await?;
    let head = index.rows.head().await?.ok_or_else(|| index.rows.damaged("it has no head"))?;
    index.commit(&Head { restoring: Some(to.id.as_u128()), ..head.after_break(epoch) }, None, Vec::new()).await?;
    finish_restore(index).await?;
    index.close().await?;
    Ok(Restored { to, undo })
}

/// Reads what the index says of the volume, once no restore is under way.
pub(crate) async fn finish_restore(index: &Index) -> Result<Indexed> {
    let mut indexed = Indexed::read_unchecked(&index.rows).await?;
    let Some(head @ Head { restoring: Some(_), .. }) = &mut indexed.head else { return Ok(indexed) };
    let id = head.restoring.take().map(SnapshotId::from_u128).filter(|id| !id.is_nil());
    let source =
        index.open_snapshot(id.ok_or_else(|| StoreError::UnfinishedBackup(index.rows.location.clone()))?).await?;
    tracing::info!("restoring the index");

    let position = head.state.position;
    head.state = source.rows.head().await?.ok_or_else(|| source.rows.damaged("it has no head"))?.state;
    head.state.position = position;
    let rewrite = async {
        index.copy_from(&source.rows).await?;
        index.commit(head, None, Vec::new()).await
    };
    index.maintained(rewrite).await?;
    Ok(indexed)
}
