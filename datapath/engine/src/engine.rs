//! Starting and stopping the cores, and what they share.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, process};

use parking_lot::Mutex;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use zf_fs::{Filesystem, InheritedLocks, LockTable};
use zf_log::{Epoch, Log, Readers, Storage};

use crate::balance::CoreState;
use crate::budget::Budget;
use crate::core::{Arrivals, Core};
use crate::jobs::Jobs;
use crate::lock_grace::{LockGrace, RESTART_GRACE};
use crate::reads::{AheadBudget, Frames};
use crate::replication::Shipper;
use crate::ring::Ring;
use crate::timing::RequestTimes;

/// What the engine serves.
pub struct Served<H> {
    pub fs: Arc<Filesystem>,
    pub storage: Arc<dyn Storage>,
    pub readers: Arc<Readers>,
    pub lineage: Lineage,
    /// Whether it has never had a client.
    pub is_new: bool,
    pub pairing: Option<Pairing<H>>,
}

/// What a pair's leader adds.
pub struct Pairing<H> {
    pub shipper: Arc<Shipper<H>>,
    /// How long locks are kept for the clients that come back for them.
    pub lock_grace: Duration,
    /// `None` on a new volume, which has had no clients.
    pub inherited_locks: Option<Arc<InheritedLocks>>,
}

/// How the engine stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Farewell {
    /// It answers what has been read, closes all connections and makes the log durable.
    Thorough,
    /// It closes all connections at once and ships the rest of the log, for clients that will retry at the standby.
    Brief,
}

/// The answer to Tgetlineage.
#[derive(Clone, Copy, Debug)]
pub struct Lineage {
    /// Names an unbroken history of acknowledged mutations. It grows whenever one may have been lost.
    pub token: u64,
    pub epoch: Epoch,
}

pub struct EngineOptions {
    pub cores: usize,
    pub ignore_fsync: bool,
    /// Memory for decoded file data.
    pub data_memory: usize,
    /// Memory for requests and replies in flight.
    pub request_memory: usize,
    pub times: Arc<RequestTimes>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot start core {core}")]
pub struct StartError {
    core: usize,
    source: io::Error,
}

/// The state that requests on any core use.
pub(crate) struct Shared {
    pub fs: Arc<Filesystem>,
    pub log: Arc<Log>,
    pub lineage: Lineage,
    pub ignore_fsync: bool,
    pub storage: Arc<dyn Storage>,
    pub readers: Arc<Readers>,
    pub locks: Arc<LockTable>,
    pub lock_grace: LockGrace,
    pub frames: Frames,
    pub ahead: AheadBudget,
    pub budget: Budget,
    pub jobs: Jobs,
    pub times: Arc<RequestTimes>,
    pub cores: Box<[CoreState]>,
    pub next_connection: AtomicU64,
    pub farewell: OnceLock<Farewell>,
}

pub struct Engine {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Engine {
    /// Serves `volume` to the clients of `listeners`. Each core makes its ring with `new_ring`, on its own thread.
    ///
    /// A core that panics, or that cannot make the log durable, ends the process: the others must not serve on.
    pub fn start<R: Ring>(
        volume: Served<R::Handle>,
        mut listeners: Vec<R::Handle>,
        options: &EngineOptions,
        new_ring: impl Fn() -> io::Result<R> + Send + Sync + 'static,
    ) -> Result<Self, StartError> {
        let (shipper, lock_grace, inherited_locks) = match volume.pairing {
            Some(Pairing { shipper, lock_grace, inherited_locks }) => (Some(shipper), lock_grace, inherited_locks),
            None => (None, RESTART_GRACE, (!volume.is_new).then(Arc::default)),
        };
        let shared = Arc::new(Shared {
            frames: Frames::new(options.data_memory, volume.fs.log().clone()),
            ahead: AheadBudget::new(options.data_memory, volume.storage.remote().is_some()),
            lock_grace: LockGrace::new(lock_grace, inherited_locks, volume.fs.clock().monotonic()),
            log: volume.fs.log().clone(),
            ignore_fsync: options.ignore_fsync || volume.fs.is_read_only(),
            fs: volume.fs,
            lineage: volume.lineage,
            storage: volume.storage,
            readers: volume.readers,
            locks: shipper.as_ref().map(|shipper| shipper.locks.clone()).unwrap_or_default(),
            budget: Budget::new(options.request_memory),
            jobs: Jobs::default(),
            times: options.times.clone(),
            cores: (0..options.cores).map(|_| CoreState::default()).collect(),
            next_connection: AtomicU64::new(0),
            farewell: OnceLock::new(),
        });
        let arrivals: Arrivals<R::Handle> = (0..options.cores).map(|_| Mutex::default()).collect();
        let new_ring = Arc::new(new_ring);
        let mut engine = Self { shared: shared.clone(), threads: Vec::new() };

        // Core 0 accepts for all, so it starts last.
        for number in (0..options.cores).rev() {
            let (shared, arrivals, new_ring) = (shared.clone(), arrivals.clone(), new_ring.clone());
            let listeners = if number == 0 { std::mem::take(&mut listeners) } else { Vec::new() };
            let shipper = shipper.clone();
            let (report, started) = mpsc::channel();
            let run = move || {
                let core = pin_to_cpu(number).and_then(|()| new_ring());
                let core = core.map(|ring| Core::new(number, ring, shared, arrivals, listeners, shipper));
                let (core, outcome) = core.map_or_else(|error| (None, Err(error)), |core| (Some(core), Ok(())));
                report.send(outcome).expect("`start` waits for the report");
                if let Some(Err(error)) = core.map(Core::run) {
                    tracing::error!("stopping, because {error}");
                    process::exit(1);
                }
            };
            let thread = thread::Builder::new()
                .name(format!("core-{number}"))
                .spawn(|| panic::catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| process::abort()));
            let started = thread
                .map(|thread| engine.threads.push(thread))
                .and_then(|()| started.recv().expect("a core reports or aborts"));
            if let Err(source) = started {
                engine.stop(Farewell::Thorough);
                return Err(StartError { core: number, source });
            }
        }
        Ok(engine)
    }

    pub fn stop(self, farewell: Farewell) {
        self.shared.locks.end_news();
        self.shared.farewell.get_or_init(|| farewell);
        self.shared.cores.iter().for_each(CoreState::wake);
        self.threads.into_iter().for_each(|thread| thread.join().expect("a core that panics aborts"));
    }
}

/// Pins the calling thread to the `number`th of the CPUs that the process may use.
fn pin_to_cpu(number: usize) -> io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let cpu = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).cycle().nth(number);
    let mut only = CpuSet::new();
    only.set(cpu.expect("a running thread has a CPU"));
    Ok(sched_setaffinity(None, &only)?)
}
