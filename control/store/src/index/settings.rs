//! Where we depart from SlateDB's defaults.

use std::time::Duration;

use slatedb::config::{
    CompactionWorkerOptions, CompactorOptions, DbReaderOptions, GarbageCollectorDirectoryOptions,
    GarbageCollectorOptions,
};
use slatedb::{Settings, SstBlockSize};

pub(super) const BLOCK_SIZE: SstBlockSize = SstBlockSize::Block16Kib;
/// How long superseded files are kept. Safety does not rest on it: SlateDB's watermarks and boundaries protect files
/// that are being written, scans hold their tables, and a lookup that loses its own starts over.
pub(super) const RETENTION: Duration = Duration::from_secs(10);
/// It applies only shortly after a write: see `clock.rs`.
const POLL: Duration = Duration::from_millis(500);

pub(super) fn writer() -> Settings {
    Settings {
        wal_enabled: false,
        flush_interval: None,
        manifest_poll_interval: POLL,
        // Each checkpoint is one level-0 table. The default of 8 would stall writers until the next compaction.
        l0_max_ssts: 64,
        l0_max_ssts_per_key: 64,
        min_filter_keys: 0,
        compactor_options: None,
        garbage_collector_options: None,
        ..Settings::default()
    }
}

pub(super) fn bystander() -> DbReaderOptions {
    const NEVER: Duration = Duration::from_secs(u32::MAX as u64);
    DbReaderOptions { manifest_poll_interval: NEVER, skip_wal_replay: true, ..Default::default() }
}

pub(super) fn compactor() -> CompactorOptions {
    CompactorOptions {
        poll_interval: POLL,
        commit_compacted_interval: POLL,
        max_concurrent_compactions: 2,
        checkpoint_lifetime: RETENTION,
        // The defaults buffer hundreds of megabytes, which the memory budget has no room for.
        worker: Some(CompactionWorkerOptions {
            max_concurrent_compactions: 2,
            compactions_poll_interval: POLL,
            max_sst_size: 8 << 20,
            max_fetch_tasks: 1,
            bytes_to_fetch: 512 << 10,
            max_subcompactions: 1,
            min_filter_keys: 0,
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub(super) fn collector() -> GarbageCollectorOptions {
    let collect = Some(GarbageCollectorDirectoryOptions { interval: None, min_age: RETENTION, dry_run: false });
    GarbageCollectorOptions {
        manifest_options: collect,
        compacted_options: collect,
        compactions_options: collect,
        wal_options: None,
        wal_fence_options: None,
        detach_options: None,
        ..Default::default()
    }
}
