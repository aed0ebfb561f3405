//! Recovery: the index, plus a replay of the log from the index's position.
//!
//! Every start ends with a checkpoint at the beginning of its own epoch, so a replay reads only the last epoch.

use std::path::Path;

use zf_fs::{Context as FsContext, Filesystem};
use zf_log::{BLOCK_LEN, Position, REMOVAL_SPACE, ScanError, SegmentNo, SegmentScan};

use crate::disk::Disk;
use crate::error::{Context, Result, StoreError};
use crate::index::{EpochStart, Index};
use crate::segments::{SegmentName, Segments};
use crate::upkeep::Upkeep;

/// Brings the filesystem up to date and begins the epoch `start`. `previous` is the last epoch and the index's position
/// in it, or `None` for a new volume.
pub(crate) async fn recover(
    upkeep: &Upkeep,
    cx: &mut FsContext,
    previous: Option<(EpochStart, Position)>,
    start: EpochStart,
) -> Result<()> {
    let Upkeep { fs, segments, .. } = upkeep;
    let mut empty_segment = None;
    if let Some((epoch, indexed)) = previous {
        let end = replay(fs, cx, segments, &epoch, indexed, start.first_segment).await?;
        segments.trim_epoch(end, start.first_segment)?;
        empty_segment = (end.offset() == 0).then_some(end.segment());
    } else {
        fs.format(cx).await?;
    }
    fs.resume_chores(cx).await?;
    segments.create(start.first_segment, 0)?;
    // This is what ends the previous epoch: no later start looks at its tail again.
    upkeep.checkpoint(Some(start), false).await?;
    empty_segment.map_or(Ok(()), |segment| segments.remove(segment))?;
    // Without even this much room the volume is still worth serving, for reads.
    if segments.create(start.first_segment, REMOVAL_SPACE).is_ok() {
        fs.log().provisioned_for_removals();
    }
    Ok(())
}

/// The segment at which a new epoch begins: past every file of the last one, used or not.
///
/// Also removes the empty file of a start that failed before its first checkpoint. Any other segment of an epoch that
/// the index does not know means that the index is not the log's, and then nothing may be touched.
pub(crate) fn first_free_segment(
    disk: &dyn Disk,
    dir: &Path,
    last: Option<&EpochStart>,
    index: &Index,
) -> Result<SegmentNo> {
    let mut free = last.map_or(SegmentNo(0), |last| last.first_segment.next());
    let is_unwritten = |path: &Path| disk.read(path, BLOCK_LEN).map(|start| is_blank(&start)).cannot("read", path);
    let mut leftovers = Vec::new();
    for name in SegmentName::list(disk, dir)? {
        let path = name.path(dir);
        match last {
            Some(last) if name.epoch < last.epoch => {}
            Some(last) if name.epoch == last.epoch => free = SegmentNo(last.first_segment.0 + name.number).next(),
            _ if name.number == 0 && is_unwritten(&path)? => leftovers.push(path),
            _ => return Err(index.damaged(format_args!("it is older than the log, which has {}", path.display()))),
        }
    }
    leftovers.iter().try_for_each(|path| disk.remove(path).cannot("remove", path))?;
    Ok(free)
}

fn is_blank(bytes: &[u8]) -> bool {
    bytes.iter().fold(0, |any, byte| any | byte) == 0
}

/// Applies the intact records of `epoch` from `from` on, and returns where they end. Its files lie below `limit`.
async fn replay(
    fs: &Filesystem,
    cx: &mut FsContext,
    segments: &Segments,
    epoch: &EpochStart,
    from: Position,
    limit: SegmentNo,
) -> Result<Position> {
    let mut end = from;
    let mut segment = from.segment();
    // A segment exists before anything leads to it, so failing to open one is an error even past `limit`.
    while segment < limit || segment == end.segment() {
        let path = segments.path_in(epoch, segment);
        let failed = |source: ScanError| StoreError::Log { path: path.clone(), source };
        let bytes = segments.read_synced(&path)?;
        if (bytes.len() as u64) < end.since(segment.start()) {
            return Err(failed(ScanError::Corrupt { damaged: segment.start() + bytes.len(), synced: end }));
        }
        let mut scan = SegmentScan::new(&bytes, end.max(segment.start()), fs.keys(), epoch.epoch).map_err(failed)?;
        if segment == end.segment() {
            while let Some(batch) = scan.next_batch() {
                for record in batch {
                    fs.replay(cx, record).await?;
                }
            }
            end = scan.position();
        }
        scan.check_ends_at(end)
            .map_err(|source| StoreError::Log { path: segments.path_in(epoch, end.segment()), source })?;
        if segment == end.segment() && !is_blank(&bytes[end.offset() as usize..]) {
            tracing::warn!("{} ends in an unfinished write at byte {}, which is dropped", path.display(), end.offset());
        }
        segment = segment.next();
    }
    Ok(end)
}
