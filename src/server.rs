//! A standalone server, and the parts that a pair's node shares with it.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::{io, thread};

use tokio::runtime::{self, Handle, Runtime};
use zf_bucket::Bucket;
use zf_config::{Config, Storage};
use zf_copies::{Checker, OnDrbd};
use zf_drbd::Device;
use zf_engine::ring::Ring;
use zf_engine::{Engine, EngineOptions, Farewell, Lineage, Listener, Served};
use zf_fs::{FsOptions, SystemClock};
use zf_log::{Commit, Compression, LogOptions};
use zf_store::{
    BucketOptions, CacheOptions, Entropy, HostDisk, Outside, Place, StoreError, Unlocked, Volume, VolumeOptions,
};

use crate::admin::{Admin, Standalone};
use crate::copies;
use crate::memory::Shares;

const CONTROL_NICENESS: i32 = 5;
const MOST_TRANSFER_THREADS: usize = 8;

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

/// Runs a command on a control plane of its own.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = control_plane()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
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
    /// It owns the checker, which replies wait for.
    _subject: Arc<Standalone>,
    _transfers: Option<Threads>,
}

/// A runtime for work that clients wait for, which therefore gives way to nobody.
pub(crate) struct Threads(Option<Runtime>);

impl Threads {
    pub fn start(name: &str, count: usize) -> io::Result<(Self, Handle)> {
        let runtime =
            runtime::Builder::new_multi_thread().thread_name(name).worker_threads(count).enable_all().build()?;
        let handle = runtime.handle().clone();
        Ok((Self(Some(runtime)), handle))
    }
}

impl Drop for Threads {
    /// Dropping a runtime would block, which a task must not.
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Server {
    /// Recovers the volume, and only then lets clients in.
    pub async fn start<R: Ring<Handle = Arc<OwnedFd>>>(
        config: &Config,
        listeners: &[Listener],
        admin: &Admin,
        outside: &Outside,
        new_ring: impl Fn() -> io::Result<R> + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let source = match &config.cluster {
            Some(cluster) => Some((copies::locate(cluster).await?, cluster.data_dir.clone())),
            None => None,
        };
        let (volume, transfers) = match place(&config.storage)? {
            Place::Directory(path) => {
                let options = volume_options(config, &Shares::of(config));
                (Volume::in_directory(&path, config.password.expose(), &options, outside).await?, None)
            }
            Place::Bucket(bucket) => {
                let (volume, transfers) = unlock(config, bucket, admin, outside).await?;
                (volume.take().await?, Some(transfers))
            }
        };
        let (served, log) = (served(&volume), volume.fs().log().clone());
        let checker = match source {
            Some((source, dir)) => {
                let counter = OnDrbd { source, device: Device::holding(&dir)? };
                Some(Checker::start(log.clone(), outside.clock.clone(), counter, dir).await?)
            }
            None => None,
        };
        let subject = Arc::new(Standalone { log, indexed: volume.indexed(), lineage: served.lineage, checker });
        let engine = start_engine(config, served, listeners, admin, new_ring)?;
        admin.open_desk(volume.desk());
        admin.show(subject.clone());
        Ok(Self { engine, volume, _subject: subject, _transfers: transfers })
    }

    /// Returns if the server cannot go on. It should then be stopped.
    pub async fn failure(&mut self) -> StoreError {
        self.volume.failure().await
    }

    /// Makes everything that was acknowledged durable, so that the next start keeps the lineage token. During an outage
    /// that waits. If another server has taken the volume it fails at once, and the process must end.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        self.volume.stop_chores().await;
        tokio::select! {
            biased;
            deposed = self.volume.deposed() => return Err(deposed.into()),
            stopped = tokio::task::spawn_blocking(|| self.engine.stop(Farewell::Thorough)) => stopped?,
        }
        Ok(self.volume.close().await?)
    }
}

pub(crate) fn place(storage: &Storage) -> anyhow::Result<Place> {
    Ok(match storage {
        Storage::Directory(path) => Place::Directory(path.clone()),
        Storage::Bucket(bucket) => Place::Bucket(Bucket::connect(bucket)?),
    })
}

/// Also returns the threads that move the volume's data.
pub(crate) async fn unlock(
    config: &Config,
    bucket: Bucket,
    admin: &Admin,
    outside: &Outside,
) -> anyhow::Result<(Arc<Unlocked>, Threads)> {
    admin.watch_bucket(&bucket);
    let (options, (bucket_options, threads)) =
        (volume_options(config, &Shares::of(config)), bucket_options(config, admin)?);
    Ok((Unlocked::open(bucket, config.password.expose(), options, bucket_options, outside.clone()).await?, threads))
}

pub(crate) fn bucket_options(config: &Config, admin: &Admin) -> anyhow::Result<(BucketOptions, Threads)> {
    let count = thread::available_parallelism()?.get().clamp(2, MOST_TRANSFER_THREADS);
    let (memory, (threads, transfers)) = (Shares::of(config), Threads::start("transfer", count)?);
    let cache = CacheOptions {
        dir: config.cache_dir.clone(),
        len: config.cache_bytes,
        memory: memory.disk_cache / 2,
        trickles: has_journals(config),
    };
    let bucket_options = BucketOptions {
        transfers,
        download_memory: memory.downloads,
        table_memory: memory.tables,
        cache: Some(cache).filter(|cache| cache.len > 0),
        upload_times: admin.upload_times.clone(),
    };
    Ok((bucket_options, threads))
}

fn has_journals(config: &Config) -> bool {
    config.replication.as_ref().is_some_and(|pair| pair.journal.is_some())
}

pub(crate) fn served<H>(volume: &Volume) -> Served<H> {
    Served {
        fs: volume.fs().clone(),
        storage: volume.storage(),
        readers: volume.readers(),
        lineage: Lineage { token: volume.token(), epoch: volume.epoch() },
        is_new: volume.is_new(),
        pairing: None,
    }
}

pub(crate) fn start_engine<R: Ring<Handle = Arc<OwnedFd>>>(
    config: &Config,
    served: Served<R::Handle>,
    listeners: &[Listener],
    admin: &Admin,
    new_ring: impl Fn() -> io::Result<R> + Send + Sync + 'static,
) -> anyhow::Result<Engine> {
    admin.watch_filesystem(&served.fs);
    let (memory, cores) = (Shares::of(config), thread::available_parallelism()?.get());
    let options = EngineOptions {
        cores,
        ignore_fsync: config.ignore_fsync,
        data_memory: memory.data,
        request_memory: memory.requests,
        times: admin.request_times.clone(),
    };
    let listeners = listeners.iter().map(Listener::listen).collect::<Result<_, _>>()?;
    Ok(Engine::start(served, listeners, &options, new_ring)?)
}

pub(crate) fn volume_options(config: &Config, memory: &Shares) -> VolumeOptions {
    let compression = match config.compression {
        zf_config::Compression::Zstd(level) => Compression::Zstd(level),
        zf_config::Compression::Lz4 => Compression::Lz4,
    };
    let commit = match config.cluster {
        Some(_) => Commit::Checked,
        None if config.sync_writes => Commit::Durable,
        None => Commit::Logged,
    };
    VolumeOptions {
        log: LogOptions { commit, unwritten_limit: memory.unwritten, window_len: memory.log },
        has_journals: has_journals(config),
        fs: FsOptions {
            quota: config.quota_bytes,
            compression,
            page_memory: memory.pages,
            backlog_memory: memory.backlog,
            filter_memory: memory.filters,
        },
        index_memory: memory.index,
        flush_interval: config.flush_interval,
        collect_after: config.collect_after,
    }
}
