//! A volume on a host whose clock is wrong.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use zf_fs::{Clock, FsOptions, SystemClock, Timestamp};
use zf_log::{Commit, Compression, LogOptions};
use zf_store::{Entropy, HostDisk, Outside, Volume, VolumeOptions};

struct YearsAhead(i64);

impl Clock for YearsAhead {
    fn wall(&self) -> Timestamp {
        Timestamp { sec: SystemClock.wall().sec + self.0 * 365 * 86_400, nsec: 0 }
    }

    fn monotonic(&self) -> Duration {
        SystemClock.monotonic()
    }
}

struct Counting(AtomicU8);

impl Entropy for Counting {
    fn fill(&self, bytes: &mut [u8]) {
        bytes.fill(self.0.fetch_add(1, Ordering::Relaxed));
    }
}

fn options() -> VolumeOptions {
    const MEMORY: usize = 1 << 20;
    VolumeOptions {
        log: LogOptions { commit: Commit::Logged, unwritten_limit: MEMORY, window_len: MEMORY },
        has_journals: false,
        fs: FsOptions {
            quota: None,
            compression: Compression::Lz4,
            page_memory: MEMORY,
            backlog_memory: MEMORY,
            filter_memory: 0,
        },
        index_memory: MEMORY,
        flush_interval: Duration::from_secs(30),
        collect_after: Duration::from_secs(5),
    }
}

#[tokio::test]
async fn a_volume_opens_after_the_clock_has_gone_back() {
    let (dir, entropy) = (tempfile::tempdir().unwrap(), Arc::new(Counting(AtomicU8::new(0))));
    for (epoch, years) in (1..).zip([1, 0, -50, 0]) {
        let outside =
            Outside { clock: Arc::new(YearsAhead(years)), entropy: entropy.clone(), disk: Arc::new(HostDisk) };
        let mut volume = Volume::in_directory(dir.path(), "a password", &options(), &outside).await.unwrap();
        assert_eq!((volume.epoch().0, volume.token()), (epoch, 1));
        volume.stop_chores().await;
        volume.close().await.unwrap();
    }
}
