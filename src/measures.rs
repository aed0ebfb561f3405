//! The counters and gauges of a volume and its store. Those that ZeroFS has too keep its names.

use zf_admin::Measure;
use zf_bucket::Bucket;
use zf_fs::{Count, Filesystem};
use zf_store::Collection;

#[rustfmt::skip]
const COUNTS: [(Count, &str, &str); 16] = [
    (Count::FilesCreated, "files_created_total", "Files created."),
    (Count::FilesDeleted, "files_deleted_total", "Names of files removed."),
    (Count::FilesRenamed, "files_renamed_total", "Files renamed."),
    (Count::DirectoriesCreated, "directories_created_total", "Directories created."),
    (Count::DirectoriesDeleted, "directories_deleted_total", "Directories removed."),
    (Count::DirectoriesRenamed, "directories_renamed_total", "Directories renamed."),
    (Count::LinksCreated, "links_created_total", "Symbolic and hard links created."),
    (Count::LinksDeleted, "links_deleted_total", "Symbolic links removed."),
    (Count::LinksRenamed, "links_renamed_total", "Symbolic links renamed."),
    (Count::Reads, "read_operations_total", "Reads of file data."),
    (Count::Writes, "write_operations_total", "Writes of file data."),
    (Count::BytesRead, "bytes_read_total", "File data read by clients."),
    (Count::BytesWritten, "bytes_written_total", "File data written by clients."),
    (Count::Requests, "total_operations", "9P requests of any kind."),
    (Count::FrameHits, "cache_hits_total", "Pieces of reads that were found in memory, decrypted."),
    (Count::FrameMisses, "cache_misses_total", "Pieces of reads that had to be fetched or decrypted."),
];

pub(crate) fn of_filesystem(fs: &Filesystem) -> impl Iterator<Item = Measure> {
    let gauges = [
        Measure::gauge("used_bytes", "File data, before compression.", fs.usage().bytes),
        Measure::gauge("used_inodes", "Files, directories and links.", fs.usage().inodes),
    ];
    let quota = fs.quota().map(|quota| Measure::gauge("max_bytes", "The limit on file data.", quota));
    COUNTS
        .map(|(count, name, help)| Measure::counter(name, help, fs.total(count)))
        .into_iter()
        .chain(gauges)
        .chain(quota)
}

pub(crate) fn of_collection(collection: Collection) -> impl Iterator<Item = Measure> {
    let Collection { passes, deleted, repacked, stored, live, reclaimable, held } = collection;
    let counters = [
        Measure::counter("collection_passes_total", "Passes of garbage collection.", passes),
        Measure::counter("collection_deleted_bytes_total", "Segments deleted.", deleted),
        Measure::counter("collection_repacked_bytes_total", "Live data written again.", repacked),
    ];
    let gauges = [
        Measure::gauge("log_stored_bytes", "The log's size after the last pass: the sum of the next three.", stored),
        Measure::gauge("log_live_bytes", "What files refer to, outside the segments that checkpoints hold.", live),
        Measure::gauge("log_reclaimable_bytes", "Garbage that was not worth moving yet.", reclaimable),
        Measure::gauge("log_held_bytes", "Segments that checkpoints refer to.", held),
    ];
    counters.into_iter().chain(gauges.into_iter().filter(move |_| passes > 0))
}

pub(crate) fn of_bucket(bucket: &Bucket, is_failing: bool) -> [Measure; 2] {
    [
        Measure::counter("store_errors_total", "Requests to the bucket that failed or timed out.", bucket.failures()),
        Measure::gauge("store_failing", "1 while some request is being retried.", is_failing.into()),
    ]
}
