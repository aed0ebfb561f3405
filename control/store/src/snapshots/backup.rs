//! Copying a snapshot to another place, where it is a volume of its own.
//!
//! Frames are found by a segment's name and an offset, alike in a directory and in a bucket. So the copy has the same key
//! and the same segments, as far as the snapshot uses them, and an index whose position lies past them all: it never
//! replays anything. Until the last commit its head says to go back to the previous backup, as a restore would.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::sync::Semaphore;
use zf_log::{BLOCK_LEN, Epoch, SEGMENT_LEN, SegmentNo};

use super::finish_restore;
use crate::aside::Aside;
use crate::bucket::{self, SEAL_LEN};
use crate::disk::DiskLock;
use crate::epochs::{EpochStart, Epochs, LEAST_LEAP, LOG_DIR, SegmentName, random_leap};
use crate::error::{Result, StoreError};
use crate::index::{self, Bystander, Caches, Head, Index, SnapshotId};
use crate::opening::Indexed;
use crate::outside::Entropy;
use crate::place::Place;
use crate::segments::{self, Segments};
use crate::volume::VolumeOptions;
use crate::{directory, header};

/// The snapshot in the copy that an unfinished backup goes back to.
const PREVIOUS: &str = "before-backup";
const TRANSFERS: usize = 32;
const TRANSFER_MEMORY: usize = 4 * SEGMENT_LEN as usize;

/// In bytes of segments.
#[derive(Clone, Copy, Debug, Default)]
pub struct Copied {
    pub sent: u64,
    /// What the copy lacked.
    pub to_send: u64,
    /// What it had already.
    pub kept: u64,
}

/// The source's server may go on meanwhile.
pub async fn back_up(
    source: &Aside,
    name: &str,
    place: Place,
    options: &VolumeOptions,
    progress: impl FnMut(Copied),
) -> Result<Copied> {
    let (snapshot, outside) = (source.snapshot(name, options).await?, &source.outside);
    let Indexed { head: Some(head), epochs } = Indexed::read(&snapshot.rows).await? else {
        return Err(snapshot.rows.damaged("it has no head"));
    };
    let needed = needed_lengths(&snapshot, &epochs).await?;

    let copy = Aside { place, master: source.master.clone(), outside: outside.clone() };
    let _lock = prepare(source, &copy, options).await?;
    let index = Index::open(&copy.place, copy.master.clone(), Caches::new(options.index_memory), outside).await?;
    let segments = Segments { objects: copy.place.objects(outside)?, place: copy.place, epochs, cache: None };
    let replace = async {
        let own = begin(&index, &segments, &head, &*outside.entropy).await?;
        let copied =
            send(&*source.place.objects(outside)?, &source.place, &*segments.objects, &needed, progress).await?;
        index.copy_from(&snapshot.rows).await?;
        let first_segment = head.state.position.segment().max(segments.epochs.last().first_segment).next();
        let mut head = Head { is_backup: true, ..head.clone().after_break(own.epoch) };
        head.state.position = first_segment.start();
        index
            .commit_with_epochs(&head, &[&segments.epochs.0[..], &[EpochStart { first_segment, ..own }]].concat())
            .await?;
        forget_previous(&index).await.map(|()| (own.epoch, copied))
    };
    let (epoch, copied) = index.maintained(replace).await?;

    let listed = segments::list(&*segments.objects, None, usize::MAX).await?;
    // The copy may have a server or a later backup by now.
    index.refresh().await?;
    let is_spare = |name: &SegmentName| !needed.contains_key(name) && name.epoch < epoch;
    let spare = listed.iter().filter(|listed| listed.len != SEAL_LEN).map(|listed| listed.name).filter(is_spare);
    segments.delete(&spare.collect::<Vec<_>>()).await?;
    index.close().await.map(|()| copied)
}

/// How far into each segment the snapshot's frames reach. A directory's last one is still being written beyond that.
async fn needed_lengths(snapshot: &Bystander, epochs: &Epochs) -> Result<BTreeMap<SegmentName, u64>> {
    let mut needed = BTreeMap::<SegmentNo, u64>::new();
    let note = |leaf: zf_fs::Leaf<'_>| {
        for (_, frame) in leaf.extents() {
            let len = needed.entry(frame.position().segment()).or_default();
            *len = (*len).max(frame.position().offset() + frame.stored_len() as u64);
        }
    };
    snapshot.rows.scan().await?.visit(note).await?;
    Ok(needed.into_iter().map(|(segment, len)| (epochs.name(segment), len)).collect())
}

/// Makes sure that the place is empty or has an earlier backup of this volume, before anything there is touched.
async fn prepare(source: &Aside, copy: &Aside, options: &VolumeOptions) -> Result<Option<DiskLock>> {
    let (Aside { place, outside, .. }, refusal) = (copy, || StoreError::NoBackup(copy.place.to_string()));
    let (lock, has_header) = match place {
        Place::Directory(path) => {
            outside.disk.create_dir_durably(path)?;
            (
                Some(directory::lock(&*outside.disk, path)?),
                directory::read_header(&*outside.disk, path).map(|it| it.is_some()),
            )
        }
        Place::Bucket(bucket) => (None, bucket::read_header(bucket).await.map(|header| header.is_some())),
    };
    let has_header =
        has_header.map_err(|error| if matches!(error, StoreError::NotAVolume(_)) { refusal() } else { error })?;
    let objects = place.objects(outside)?;
    let read_header = async |objects: &dyn ObjectStore| objects.get(&header::NAME.into()).await?.bytes().await;
    let header = read_header(&*source.place.objects(outside)?).await?;
    // They also differ once the password has been changed, but then our key opens the index.
    let is_same = has_header && read_header(&*objects).await? == header;
    if has_header {
        let has_index = objects.list(Some(&index::DIR.into())).try_next().await?.is_some();
        let read = async |volume: &Aside| Indexed::read_unchecked(&volume.index(None, options).await?.rows).await;
        let ours = read(source).await?.epochs;
        // Volumes that have parted have the same key, but each start has a salt of its own.
        let is_our_past = |theirs: &Epochs| ours.0.iter().any(|start| start.salt == theirs.last().salt);
        match if has_index { read(copy).await.map(|it| it.head.map(|head| (head, it.epochs))) } else { Ok(None) } {
            Ok(Some((head, epochs))) if head.is_backup && is_our_past(&epochs) => {}
            Ok(None) if is_same => {}
            Err(error) if is_same => return Err(error),
            _ => return Err(refusal()),
        }
    }
    if let Place::Bucket(bucket) = place {
        bucket::probe(bucket, outside).await?;
    }
    if !is_same {
        objects.put(&header::NAME.into(), header.into()).await?;
    }
    if let Place::Directory(path) = place {
        [LOG_DIR, index::DIR].iter().try_for_each(|dir| outside.disk.create_dir_durably(&path.join(dir)))?;
    }
    Ok(lock)
}

/// Begins an epoch in the copy, with a head that leads back to the previous backup. It lies far past the source's, which
/// go on, so that the copy can never hand out an inode id that the source has.
async fn begin(index: &Index, segments: &Segments, source_head: &Head, entropy: &dyn Entropy) -> Result<EpochStart> {
    let before = match finish_restore(index).await {
        Err(StoreError::UnfinishedBackup(_)) => Indexed { head: None, ..Indexed::read_unchecked(&index.rows).await? },
        indexed => indexed?,
    };
    if before.head.as_ref().is_some_and(|head| !head.is_backup) {
        return Err(StoreError::NoBackup(segments.place.to_string()));
    }
    forget_previous(index).await?;
    index.delete_superseded().await;

    let last = segments.epochs.last().epoch.0;
    let leap = if before.leap() >= last + LEAST_LEAP { before.leap() } else { last + random_leap(entropy) };
    let epoch = Epoch(index.writer_epoch(&before)?.0 - before.leap() + leap);
    let (head, previous) = match before.head {
        Some(head) => (head, index.create_snapshot(PREVIOUS).await?.id),
        None => (source_head.clone(), SnapshotId::nil()),
    };
    // It seals nothing, so its salt can tell how far the source had come.
    let own = EpochStart { epoch, first_segment: head.state.position.segment(), leap, ..*segments.epochs.last() };
    if matches!(segments.place, Place::Directory(_)) {
        // A directory's log always has the file at its end.
        segments.objects.put(&own.name(own.first_segment).key(), Bytes::new().into()).await?;
    }
    let head = Head { restoring: Some(previous.as_u128()), is_backup: true, ..head.after_break(epoch) };
    index.commit(&head, Some(own), Vec::new()).await.map(|()| own)
}

async fn forget_previous(index: &Index) -> Result<()> {
    match index.snapshots().await?.named(PREVIOUS) {
        Ok(previous) => index.delete_snapshot(previous.id).await,
        Err(_) => Ok(()),
    }
}

/// A segment that is sent again only grows, so the previous backup keeps its bytes.
async fn send(
    source: &dyn ObjectStore,
    source_place: &Place,
    copy: &dyn ObjectStore,
    needed: &BTreeMap<SegmentName, u64>,
    mut progress: impl FnMut(Copied),
) -> Result<Copied> {
    let present = segments::list(copy, None, usize::MAX).await?;
    let is_present = |name: &SegmentName, len: u64| {
        present.binary_search_by_key(name, |listed| listed.name).is_ok_and(|index| present[index].len >= len)
    };
    let missing = || needed.iter().filter(|(name, len)| !is_present(name, **len));
    let to_send = missing().map(|(_, len)| len).sum();
    let mut copied = Copied { sent: 0, to_send, kept: needed.values().sum::<u64>() - to_send };

    let memory = Arc::new(Semaphore::new(TRANSFER_MEMORY));
    let send_one = async |(name, &len): (&SegmentName, &u64)| {
        let _loan = memory.acquire_many(len as u32).await;
        let bytes = source.get_range(&name.key(), 0..len.next_multiple_of(BLOCK_LEN as u64)).await?;
        if (bytes.len() as u64) < len {
            return Err(StoreError::Damaged { object: source_place.locate(name), reason: "it ends early".into() });
        }
        Ok(copy.put(&name.key(), bytes.into()).await.map(|_| len)?)
    };
    let mut sent = stream::iter(missing()).map(send_one).buffer_unordered(TRANSFERS);
    while let Some(len) = sent.try_next().await? {
        copied.sent += len;
        progress(copied);
    }
    Ok(copied)
}
