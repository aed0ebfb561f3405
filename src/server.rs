//! A running server.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::{io, thread};

use tokio::runtime::{self, Runtime};
use zf_config::{Config, Storage};
use zf_engine::ring::Ring;
use zf_engine::{Engine, EngineOptions, Lineage, Listener};
use zf_fs::{FsOptions, SystemClock};
use zf_log::{Compression, LogOptions};
use zf_store::{Entropy, HostDisk, Outside, StoreError, Volume, VolumeOptions};

use crate::memory::Shares;

const CONTROL_NICENESS: i32 = 5;

/// The runtime on which a [`Server`] is started and stopped. With two threads, a checkpoint holds up no cache miss.
pub fn control_plane() -> io::Result<Runtime> {
    runtime::Builder::new_multi_thread()
        .thread_name("control")
        .worker_threads(2)
        .max_blocking_threads(16)
        .on_thread_start(give_way_to_cores)
        .enable_all()
        .build()
}

/// Indexing comes in long bursts, which must not keep a pinned core off its CPU. Linux sets niceness by thread.
fn give_way_to_cores() {
    // It fails only if the thread is nicer already.
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), CONTROL_NICENESS);
}

/// The real clock and disk, and the kernel's randomness.
pub fn system() -> Outside {
    struct SystemEntropy;

    impl Entropy for SystemEntropy {
        fn fill(&self, bytes: &mut [u8]) {
            getrandom::fill(bytes).expect("the kernel supplies random bytes");
        }
    }

    Outside { clock: Arc::new(SystemClock), entropy: Arc::new(SystemEntropy), disk: Arc::new(HostDisk) }
}

pub struct Server {
    volume: Volume,
    engine: Engine,
}

impl Server {
    /// Recovers the volume, and only then lets clients in.
    pub async fn start<R: Ring<Handle = Arc<OwnedFd>>>(
        config: &Config,
        listeners: &[Listener],
        outside: &Outside,
        new_ring: impl Fn() -> io::Result<R> + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let Storage::Directory(dir) = &config.storage else { anyhow::bail!("buckets are not supported yet") };
        let memory = Shares::of(config.memory_bytes);
        let volume = Volume::open(dir, config.password.expose(), volume_options(config, &memory), outside).await?;
        let served = zf_engine::Served {
            fs: volume.fs().clone(),
            segment_paths: Arc::new(volume.segment_paths()),
            lineage: Lineage { token: volume.token(), epoch: volume.epoch() },
        };
        let options = EngineOptions {
            cores: thread::available_parallelism()?.get(),
            ignore_fsync: config.ignore_fsync,
            data_memory: memory.data,
            request_memory: memory.requests,
        };
        let listeners = listeners.iter().map(Listener::listen).collect::<Result<_, _>>()?;
        Ok(Self { engine: Engine::start(served, listeners, &options, new_ring)?, volume })
    }

    /// Returns if the server cannot go on. It should then be stopped, which loses nothing.
    pub async fn failure(&mut self) -> StoreError {
        self.volume.failure().await
    }

    /// Makes everything that was acknowledged durable, so that the next start keeps the lineage token.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        self.volume.stop_chores().await;
        tokio::task::spawn_blocking(|| self.engine.stop()).await?;
        Ok(self.volume.close().await?)
    }
}

fn volume_options(config: &Config, memory: &Shares) -> VolumeOptions {
    let compression = match config.compression {
        zf_config::Compression::Zstd(level) => Compression::Zstd(level),
        zf_config::Compression::Lz4 => Compression::Lz4,
    };
    VolumeOptions {
        log: LogOptions { sync_writes: config.sync_writes, unwritten_limit: memory.log / 2, window_len: memory.log },
        fs: FsOptions {
            quota: config.quota_bytes,
            compression,
            page_memory: memory.pages,
            backlog_memory: memory.backlog,
            filter_memory: memory.filters,
        },
        index_memory: memory.index,
        flush_interval: config.flush_interval,
    }
}
