//! What `zerofs monitor` shows.

use std::time::SystemTime;

use zf_fs::Count;
use zf_store::Desk;

use crate::messages::{SegmentGc, Stats};

pub(crate) fn stats(desk: &Desk) -> Stats {
    let (fs, collection) = (desk.fs(), desk.collection());
    Stats {
        timestamp: Some(SystemTime::now().into()),
        files_created: fs.total(Count::FilesCreated),
        files_deleted: fs.total(Count::FilesDeleted),
        files_renamed: fs.total(Count::FilesRenamed),
        directories_created: fs.total(Count::DirectoriesCreated),
        directories_deleted: fs.total(Count::DirectoriesDeleted),
        directories_renamed: fs.total(Count::DirectoriesRenamed),
        links_created: fs.total(Count::LinksCreated),
        links_deleted: fs.total(Count::LinksDeleted),
        links_renamed: fs.total(Count::LinksRenamed),
        read_operations: fs.total(Count::Reads),
        write_operations: fs.total(Count::Writes),
        bytes_read: fs.total(Count::BytesRead),
        bytes_written: fs.total(Count::BytesWritten),
        gc_runs: collection.passes,
        total_operations: fs.total(Count::Requests),
        used_bytes: fs.usage().bytes,
        used_inodes: fs.usage().inodes,
        max_bytes: fs.quota().unwrap_or(u64::MAX),
        segment_gc: Some(SegmentGc {
            has_run: collection.passes > 0,
            appended_bytes: collection.stored,
            live_bytes: collection.live + collection.held,
            reclaimable_bytes: collection.reclaimable,
        }),
    }
}
