//! Finding the end of the log in a directory, and replaying it.

use std::path::{Path, PathBuf};

use zf_fs::{Context as FsContext, Filesystem};
use zf_log::{BLOCK_LEN, Position, ScanError, SegmentKind, SegmentNo, SegmentScan};

use super::files::Files;
use crate::disk::Disk;
use crate::epochs::{LOG_DIR, SegmentName};
use crate::error::{Context, Result, StoreError};
use crate::index::{Rows, Tables};
use crate::opening::{self, Unindexed};

/// What the log's directory holds.
pub(crate) struct Stock {
    /// Where a new epoch begins: past every file of the last one, used or not.
    pub first_free: SegmentNo,
    /// The empty files of starts that failed before their first checkpoint.
    pub leftovers: Vec<PathBuf>,
}

impl Stock {
    /// Any other segment of an epoch that the index does not know means that the index is not the log's.
    pub fn find(disk: &dyn Disk, dir: &Path, unindexed: Option<Unindexed>, index: &Rows<impl Tables>) -> Result<Self> {
        let (last, dir) = (unindexed.map(|unindexed| unindexed.epoch), dir.join(LOG_DIR));
        let mut first_free = last.map_or(SegmentNo(0), |last| last.first_segment.next());
        let is_unwritten =
            |path: &Path| disk.read(path, 0, BLOCK_LEN).map(|start| is_blank(&start)).cannot("read", path);
        let mut leftovers = Vec::new();
        for path in disk.list(&dir).cannot("list", &dir)? {
            let Some(name) = path.file_name().and_then(|name| SegmentName::parse(name.to_str()?)) else { continue };
            match last {
                Some(last) if name.epoch < last.epoch => {}
                Some(last) if name.epoch == last.epoch => first_free = first_free.max(last.segment(name).next()),
                _ if name.number == 0 && is_unwritten(&path)? => leftovers.push(path),
                _ => return Err(index.older_than(path.display())),
            }
        }
        Ok(Self { first_free, leftovers })
    }
}

fn is_blank(bytes: &[u8]) -> bool {
    bytes.iter().fold(0, |any, byte| any | byte) == 0
}

/// Applies the intact records that the index lacks, and returns where they end. Their files lie below `limit`.
pub(crate) async fn replay(
    fs: &Filesystem,
    cx: &mut FsContext,
    files: &Files,
    Unindexed { epoch, from }: Unindexed,
    limit: SegmentNo,
) -> Result<Position> {
    let path_of = |segment| files.dir.join(epoch.name(segment).to_string());
    let failed = |segment, source| StoreError::Log { segment: path_of(segment).display().to_string(), source };
    let (mut end, mut segment) = (from, from.segment());
    // A segment exists before anything leads to it, so failing to open one is an error even past `limit`.
    while segment < limit || segment == end.segment() {
        let path = path_of(segment);
        let bytes = files.read_synced(&path)?;
        if (bytes.len() as u64) < end.since(segment.start()) {
            return Err(failed(segment, ScanError::Corrupt { damaged: segment.start() + bytes.len(), synced: end }));
        }
        let mut scan = SegmentScan::new(SegmentKind::File, &bytes, end.max(segment.start()), fs.keys(), epoch.epoch)
            .map_err(|source| failed(segment, source))?;
        if segment == end.segment() {
            opening::replay(fs, cx, &mut scan, Position::default()).await?;
            end = scan.position();
        }
        scan.check_ends_at(end).map_err(|source| failed(end.segment(), source))?;
        if segment == end.segment() && !is_blank(&bytes[end.offset() as usize..]) {
            tracing::warn!("{} ends in an unfinished write at byte {}, which is dropped", path.display(), end.offset());
        }
        segment = segment.next();
    }
    Ok(end)
}
