//! The threads that take requests from the kernel. Each serves one at a time, and a crew hires another when all are busy.

mod device;
mod ring;

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{io, thread};

use parking_lot::{Condvar, Mutex};
use rustix::thread::{CpuSet, sched_setaffinity};

pub(crate) use self::device::Device;
use self::device::HEADROOM;
use self::ring::Slot;
use crate::abi::{self, InitIn, InitOut, OutHeader, feature, op};
use crate::error::MountError;
use crate::fs::Filesystem;
use crate::message::{Reply, Request};
use crate::settings::Settings;

pub(crate) const MOST_IN_CREW: usize = 512;
/// Reading ahead, direct I/O and closing go on in the background.
const MOST_IN_BACKGROUND: u16 = 64;

const UNSTICK_AFTER: Duration = Duration::from_millis(20);

const FEATURES: u64 = feature::ASYNC_READ
    | feature::ASYNC_DIO
    | feature::BIG_WRITES
    | feature::MAX_PAGES
    | feature::PARALLEL_DIROPS
    | feature::DO_READDIRPLUS
    | feature::CACHE_SYMLINKS
    | feature::POSIX_LOCKS
    | feature::FLOCK_LOCKS
    | feature::AUTO_INVAL_DATA
    | feature::HAS_SYNCFS
    | feature::INIT_EXT
    // Without it, the kernel asks for an extended attribute before every write.
    | feature::HANDLE_KILLPRIV_V2;

pub(crate) struct Workers {
    device: Arc<Device>,
    fs: Arc<Filesystem>,
    mountpoint: PathBuf,
    /// With rings it gets only interrupts and forgets.
    device_crew: Crew,
    /// By queue.
    ring_crews: Vec<Crew>,
    outcome: Mutex<Option<io::Result<()>>>,
    has_ended: Condvar,
}

#[derive(Default)]
#[repr(align(128))]
struct Crew {
    size: AtomicUsize,
    busy: AtomicUsize,
}

impl Workers {
    pub fn start(device: Arc<Device>, fs: Arc<Filesystem>, settings: &Settings) -> Result<Arc<Self>, MountError> {
        let slots = negotiate(&device, fs.max_transfer(), settings.io_uring)?;
        let ring_crews = slots.iter().map(|_| Crew::default()).collect();
        let (mountpoint, (device_crew, outcome, has_ended)) = (settings.mountpoint.clone(), Default::default());
        let workers = Arc::new(Self { device, fs, mountpoint, device_crew, ring_crews, outcome, has_ended });
        workers.hire(None)?;
        slots.into_iter().try_for_each(|slot| workers.hire(Some(slot)))?;
        Ok(workers)
    }

    pub fn use_rings(&self) -> bool {
        !self.ring_crews.is_empty()
    }

    pub fn wait(&self) -> io::Result<()> {
        let mut outcome = self.outcome.lock();
        self.has_ended.wait_while(&mut outcome, |outcome| outcome.is_none());
        outcome.replace(Ok(())).expect("it has ended")
    }

    fn crew(&self, queue: Option<u16>) -> &Crew {
        queue.map_or(&self.device_crew, |queue| &self.ring_crews[usize::from(queue)])
    }

    fn hire(self: &Arc<Self>, slot: Option<Slot>) -> io::Result<()> {
        let (workers, crew) = (self.clone(), self.crew(slot.as_ref().map(Slot::queue)));
        let is_first = crew.size.fetch_add(1, Relaxed) == 0;
        let work = move || match slot {
            None => workers.end(workers.work_on_device()),
            // If the kernel refuses a slot, it sends its requests to the device instead.
            Some(slot) => {
                drop(workers.work_on_ring(slot, is_first).inspect_err(|error| tracing::warn!("io_uring: {error}")))
            }
        };
        thread::Builder::new().name("zerofs-fuse".into()).spawn(work).map(drop).inspect_err(|_| {
            crew.size.fetch_sub(1, Relaxed);
        })
    }

    fn end(&self, outcome: io::Result<()>) {
        self.outcome.lock().get_or_insert(outcome);
        self.has_ended.notify_all();
    }

    fn work_on_device(self: &Arc<Self>) -> io::Result<()> {
        let (mut buffer, mut reply) = (vec![0; self.fs.max_transfer() + HEADROOM], Reply::default());
        while let Some(request) = self.device.receive(&mut buffer)? {
            if let Some(header) = self.serve(None, request, &mut reply) {
                self.device.send(header, &reply);
            }
            reply.clear();
        }
        Ok(())
    }

    fn work_on_ring(self: &Arc<Self>, mut slot: Slot, is_first: bool) -> io::Result<()> {
        let (queue, mut cpus, mut reply) = (slot.queue(), CpuSet::new(), Reply::default());
        if usize::from(queue) < CpuSet::MAX_CPU {
            cpus.set(queue.into());
            // A CPU that is offline or not ours is served from another.
            let _ = sched_setaffinity(None, &cpus);
        }
        slot.register()?;
        if !is_first {
            let workers = self.clone();
            // Without the thread, the next request on this CPU does the same.
            drop(thread::Builder::new().spawn(move || workers.unstick(queue)));
        }
        while let Some(request) = slot.receive()? {
            let header = self.serve(Some(queue), request, &mut reply).unwrap_or_default();
            slot.send(header, &reply)?;
            reply.clear();
        }
        Ok(())
    }

    /// A new slot is not given requests that were queued before it, until it has served a later one. If all older slots wait for
    /// locks, that might be never, so we make one from the queue's CPU. It takes another process: a thread of ours that waited
    /// for our own answer would survive even SIGKILL.
    fn unstick(&self, queue: u16) {
        loop {
            thread::sleep(UNSTICK_AFTER);
            if self.crew(Some(queue)).busy.load(Relaxed) == 0 {
                return;
            }
            if self.fs.has_lock_waiters() {
                return drop(Command::new("stat").arg("-f").arg(&self.mountpoint).output());
            }
        }
    }

    /// `None` for a request that has no reply.
    fn serve(self: &Arc<Self>, queue: Option<u16>, request: Request<'_>, reply: &mut Reply) -> Option<OutHeader> {
        let crew = self.crew(queue);
        let (busy, size) = (crew.busy.fetch_add(1, Relaxed) + 1, crew.size.load(Relaxed));
        if busy >= size && size < MOST_IN_CREW {
            let slot = queue.map(|queue| Slot::new(self.device.raw(), queue, self.fs.max_transfer() + HEADROOM));
            if let Err(error) = slot.transpose().and_then(|slot| self.hire(slot)) {
                tracing::warn!("requests will wait, since another thread cannot be started: {error}");
            }
        }
        let unique = request.header.unique;
        let result = self.fs.serve(request, reply);
        crew.busy.fetch_sub(1, Relaxed);
        result.map(|result| reply.header(unique, result))
    }
}

/// Answers the kernel's first request. Returns a slot for each of its queues, if it is to use them.
fn negotiate(device: &Device, max_transfer: usize, wants_rings: bool) -> Result<Vec<Slot>, MountError> {
    let mut buffer = vec![0; HEADROOM];
    let request = device.receive(&mut buffer)?.filter(|request| request.header.opcode == op::INIT);
    let mut request = request.ok_or(io::Error::from(io::ErrorKind::InvalidData))?;
    let InitIn { major, minor, flags, .. } = request.take()?;
    if major != abi::MAJOR || minor < abi::LEAST_MINOR {
        return Err(MountError::OldKernel(minor));
    }
    let offered = u64::from(flags) | u64::from(request.take::<u32>().unwrap_or(0)) << 32;

    let mut slots = Vec::new();
    if wants_rings && offered & feature::OVER_IO_URING != 0 {
        let slot = |queue| Slot::new(device.raw(), queue, max_transfer + HEADROOM);
        match ring::queue_count().and_then(|count| (0..count).map(slot).collect()) {
            Ok(all) => slots = all,
            Err(error) => tracing::info!("reading /dev/fuse, since io_uring is not available: {error}"),
        }
    }
    let features = offered & (FEATURES | if slots.is_empty() { 0 } else { feature::OVER_IO_URING });
    let mut reply = Reply::default();
    reply.put(&InitOut {
        major: abi::MAJOR,
        minor: abi::MINOR,
        max_readahead: u32::MAX,
        flags: features as u32,
        flags2: (features >> 32) as u32,
        max_background: MOST_IN_BACKGROUND,
        congestion_threshold: MOST_IN_BACKGROUND,
        max_write: max_transfer as u32,
        max_pages: (max_transfer / rustix::param::page_size()) as u16,
        time_gran: 1,
        ..Default::default()
    });
    device.send(reply.header(request.header.unique, Ok(())), &reply);
    Ok(slots)
}
