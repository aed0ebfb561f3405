//! Recovery: the index, plus a replay of the log from the index's position.
//!
//! Every start ends with a checkpoint at the beginning of its own epoch, so a replay reads only the last epoch.

use std::fs;
use std::path::Path;

use zf_fs::{Context as FsContext, Filesystem};
use zf_log::{Position, ScanError, SegmentNo, SegmentScan};

use crate::error::{Context, Result, StoreError};
use crate::index::{EpochStart, Index};
use crate::segments::{self, SegmentName, Segments};

/// The segment at which a new epoch begins: past every file of the last one, used or not.
///
/// Also removes the empty file of a start that failed before its first checkpoint. Any other segment of an epoch that
/// the index does not know means that the index is not the log's, and then nothing may be touched.
pub(crate) fn first_free_segment(dir: &Path, last: Option<&EpochStart>, index: &Index) -> Result<SegmentNo> {
    let mut free = last.map_or(SegmentNo(0), |last| last.first_segment.next());
    let mut leftovers = Vec::new();
    for name in SegmentName::list(dir)? {
        let path = name.path(dir);
        match last {
            Some(last) if name.epoch < last.epoch => {}
            Some(last) if name.epoch == last.epoch => free = SegmentNo(last.first_segment.0 + name.number).next(),
            _ if name.number == 0 && segments::is_unwritten(&path)? => leftovers.push(path),
            _ => return Err(index.damaged(format_args!("it is older than the log, which has {}", path.display()))),
        }
    }
    leftovers.iter().try_for_each(|path| fs::remove_file(path).cannot("remove", path))?;
    Ok(free)
}

/// Applies the intact records of `epoch` from `from` on, and returns where they end. Its files lie below `limit`.
pub(crate) async fn replay(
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
        let bytes = segments::read_synced(&path)?;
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
        segment = segment.next();
    }
    Ok(end)
}
