//! The disk cache: for each segment or table, a sparse file with the parts of it that have passed through here.
//!
//! The files hold the bucket's own ciphertext at its own offsets, and nothing else is stored. So there is nothing to
//! keep safe or to repair: whoever reads a part authenticates it, and goes to the bucket if that fails. One thread does all
//! the writing and evicting, and no client ever waits for it.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use zf_log::BLOCK_LEN;

use crate::disk::{Disk, DiskLock};
use crate::error::{Context, Result};

/// Servers that share `cache.dir` each take the first subdirectory that nobody has locked.
const MOST_SHARERS: usize = 64;
/// The memory that keeping track of one file takes.
const ENTRY_MEMORY: usize = 160;
const LEAST_QUEUE_MEMORY: usize = 10 << 20;
const POLL: Duration = Duration::from_millis(2);
const WARNING_PERIOD: Duration = Duration::from_secs(60);
/// Copying into the cache gives way to serving.
const NICENESS: i32 = 5;

#[derive(Clone)]
pub struct CacheOptions {
    pub dir: PathBuf,
    /// The most disk space to use.
    pub len: u64,
    /// For what waits to be written, and as much again for keeping track of the files.
    pub memory: usize,
    /// Sync each write. Left to itself the kernel writes 100 MB at a time, and a journal on the same disk waits behind that.
    pub trickles: bool,
}

/// Names one immutable object among those of all volumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileId(pub u128);

pub(crate) struct DiskCache {
    files: Arc<Files>,
    queue: mpsc::Sender<Task>,
    queue_memory: usize,
}

struct Files {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    parts: Mutex<LruCache<FileId, Parts>>,
    queued: AtomicUsize,
    /// What can be added without evicting. It is 0 while the disk gives trouble.
    room: AtomicU64,
}

/// In order, and apart from each other.
#[derive(Default)]
struct Parts(Vec<Range<u64>>);

enum Task {
    Store { id: FileId, offset: u64, blocks: Vec<Bytes>, len: usize },
    Forget(FileId),
}

impl DiskCache {
    /// A cache that cannot be had is no reason not to serve.
    pub fn open(options: CacheOptions, disk: Arc<dyn Disk>) -> Option<Arc<Self>> {
        let warn = |error: &_| tracing::warn!(error = error as &dyn std::error::Error, "running without a disk cache");
        Self::try_open(options, disk).inspect_err(warn).ok()
    }

    fn try_open(options: CacheOptions, disk: Arc<dyn Disk>) -> Result<Arc<Self>> {
        let (dir, lock) = claim_dir(&options, &*disk)?;
        let files = Arc::new(Files {
            disk,
            dir,
            parts: Mutex::new(LruCache::unbounded()),
            queued: AtomicUsize::new(0),
            room: AtomicU64::new(0),
        });
        let memory = options.memory.max(LEAST_QUEUE_MEMORY);
        let (capacity, most_files) = (options.len, memory / ENTRY_MEMORY);
        let keeper = Keeper {
            files: files.clone(),
            used: 0,
            capacity,
            most_files,
            trickles: options.trickles,
            stuck: VecDeque::new(),
            warned: None,
            _lock: lock,
        };
        let (queue, tasks) = mpsc::channel();
        thread::Builder::new()
            .name("cache".into())
            .spawn(|| keeper.run(tasks))
            .cannot("start a thread for", &files.dir)?;
        Ok(Arc::new(Self { files, queue, queue_memory: memory }))
    }

    pub fn path(&self, id: FileId) -> PathBuf {
        self.files.path(id)
    }

    /// Counts as a use.
    pub fn has(&self, id: FileId, range: Range<u64>) -> bool {
        self.files.parts.lock().get(&id).is_some_and(|parts| parts.cover(&range))
    }

    /// For the control plane. The data path reads the files through its ring.
    pub async fn read(&self, id: FileId, offset: u64, len: usize) -> Option<Bytes> {
        let files = self.files.clone();
        let read = tokio::task::spawn_blocking(move || files.disk.read(&files.path(id), offset, len));
        read.await.ok()?.ok().map(Bytes::from)
    }

    pub fn has_room(&self, len: u64) -> bool {
        self.files.room.load(Relaxed) >= len
    }

    /// Waits until it is likely that what is stored next will be kept.
    pub async fn caught_up(&self) {
        while self.files.queued.load(Relaxed) > self.queue_memory / 2 {
            tokio::time::sleep(POLL).await;
        }
    }

    /// Does nothing if the disk is too far behind.
    pub fn store(&self, id: FileId, offset: u64, blocks: Vec<Bytes>) {
        let len = blocks.iter().map(Bytes::len).sum();
        let has_room = |queued| (queued < self.queue_memory).then_some(queued + len);
        if self.files.queued.try_update(Relaxed, Relaxed, has_room).is_ok() {
            self.send(Task::Store { id, offset, blocks, len });
        }
    }

    pub fn forget(&self, id: FileId) {
        if self.files.parts.lock().contains(&id) {
            self.send(Task::Forget(id));
        }
    }

    fn send(&self, task: Task) {
        self.queue.send(task).expect("the thread runs until the queue is dropped");
    }
}

fn claim_dir(options: &CacheOptions, disk: &(dyn Disk + 'static)) -> Result<(PathBuf, DiskLock)> {
    for dir in (0..MOST_SHARERS).map(|number| options.dir.join(format!("zerofs-fast-{number}"))) {
        disk.create_dir_durably(&dir)?;
        if let Some(lock) = disk.lock(&dir).cannot("lock", &dir)? {
            return Ok((dir, lock));
        }
    }
    Err(io::Error::from(ErrorKind::ResourceBusy)).cannot("find a free subdirectory of", &options.dir)
}

impl Files {
    fn path(&self, id: FileId) -> PathBuf {
        self.dir.join(format!("{:032x}", id.0))
    }
}

impl Parts {
    fn cover(&self, range: &Range<u64>) -> bool {
        let index = self.0.partition_point(|part| part.end < range.end);
        self.0.get(index).is_some_and(|part| part.start <= range.start)
    }

    fn add(&mut self, new: Range<u64>) {
        let touched =
            self.0.partition_point(|part| part.end < new.start)..self.0.partition_point(|part| part.start <= new.end);
        let joined =
            self.0[touched.clone()].iter().fold(new, |all, part| all.start.min(part.start)..all.end.max(part.end));
        self.0.splice(touched, [joined]);
    }

    /// The disk space that the file takes, with a block for its inode and entry.
    fn cost(&self) -> u64 {
        let block = BLOCK_LEN as u64;
        block + self.0.iter().map(|part| (part.end - part.start).next_multiple_of(block)).sum::<u64>()
    }
}

/// The state of the cache's thread.
struct Keeper {
    files: Arc<Files>,
    used: u64,
    capacity: u64,
    most_files: usize,
    trickles: bool,
    /// Files that could not be removed, and the space that they still take.
    stuck: VecDeque<(FileId, u64)>,
    warned: Option<Instant>,
    _lock: DiskLock,
}

impl Keeper {
    fn run(mut self, tasks: mpsc::Receiver<Task>) {
        self.take_stock().unwrap_or_else(|error| self.warn(&error));
        // It fails only if the thread is nicer already.
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        self.publish_room();
        for task in tasks {
            match task {
                Task::Store { id, offset, blocks, len } => {
                    self.store(id, offset..offset + len as u64, &blocks);
                    self.files.queued.fetch_sub(len, Relaxed);
                }
                Task::Forget(id) => self.remove(id, 0),
            }
            self.publish_room();
        }
    }

    fn publish_room(&self) {
        let is_troubled = self.warned.is_some_and(|warned| warned.elapsed() < WARNING_PERIOD);
        // Eviction goes by whole files, so a full cache is seldom full to the brim.
        let room = (self.capacity / 8 * 7).saturating_sub(self.used);
        let has_entries = self.files.parts.lock().len() < self.most_files / 8 * 7;
        self.files.room.store(if has_entries && !is_troubled { room } else { 0 }, Relaxed);
    }

    /// Learns what earlier runs have left from the holes in their files.
    fn take_stock(&mut self) -> io::Result<()> {
        let mut found = Vec::new();
        for path in self.files.disk.list(&self.files.dir)? {
            let id = path.file_name().and_then(|name| u128::from_str_radix(name.to_str()?, 16).ok()).map(FileId);
            let Some(id) = id.filter(|&id| self.files.path(id) == path) else { continue };
            match self.files.disk.written(&path) {
                Ok(written) => found.push((written.modified, id, Parts(written.parts))),
                Err(_) => self.remove(id, 0),
            }
        }
        found.sort_unstable_by_key(|(modified, ..)| *modified);
        for (_, id, parts) in found {
            self.used += parts.cost();
            self.files.parts.lock().put(id, parts);
        }
        self.shrink_to(self.capacity);
        Ok(())
    }

    fn store(&mut self, id: FileId, range: Range<u64>, blocks: &[Bytes]) {
        let Some(others) = self.capacity.checked_sub(Parts(vec![range.clone()]).cost()) else { return };
        if let Some((id, cost)) = self.stuck.pop_front() {
            self.used -= cost;
            self.remove(id, cost);
        }
        self.shrink_to(others);
        if self.used > others {
            return;
        }
        let (disk, path) = (&self.files.disk, self.files.path(id));
        let written = disk.write_at(&path, range.start, blocks);
        if let Err(error) = written.and_then(|()| if self.trickles { disk.sync(&path) } else { Ok(()) }) {
            self.warn(&error);
            // Nobody knows what the file holds now.
            self.remove(id, range.end - range.start);
            if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) {
                self.shrink_to(self.used / 8 * 7);
            }
            return;
        }
        let mut all = self.files.parts.lock();
        self.used -= all.peek(&id).map_or(0, Parts::cost);
        let parts = all.get_or_insert_mut(id, Parts::default);
        parts.add(range);
        self.used += parts.cost();
    }

    fn shrink_to(&mut self, len: u64) {
        loop {
            let all = self.files.parts.lock();
            let is_over = self.used > len || all.len() >= self.most_files;
            let Some((&oldest, _)) = all.peek_lru().filter(|_| is_over) else { return };
            drop(all);
            self.remove(oldest, 0);
        }
    }

    /// The file takes `uncounted` bytes besides its known parts.
    fn remove(&mut self, id: FileId, uncounted: u64) {
        let cost = self.files.parts.lock().pop(&id).map_or(0, |parts| parts.cost());
        match self.files.disk.remove(&self.files.path(id)) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                self.used += uncounted;
                self.stuck.push_back((id, cost + uncounted));
            }
            _ => self.used -= cost,
        }
    }

    fn warn(&mut self, error: &io::Error) {
        if self.warned.is_none_or(|warned| warned.elapsed() >= WARNING_PERIOD) {
            tracing::warn!("the disk cache in {} keeps less than it could: {error}", self.files.dir.display());
            self.warned = Some(Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_that_touch_are_joined() {
        let mut parts = Parts::default();
        [10..20, 40..50, 0..5, 20..25].into_iter().for_each(|part| parts.add(part));
        assert_eq!(parts.0, [0..5, 10..25, 40..50]);
        assert!(parts.cover(&(10..25)) && parts.cover(&(41..42)));
        assert!(!parts.cover(&(4..11)) && !parts.cover(&(25..26)) && !parts.cover(&(49..51)));
        parts.add(3..45);
        assert!(parts.0.len() == 1 && parts.cover(&(0..50)));
    }
}
