//! What cores share. A lock's time is that of all the work under it, and its inverse is the most that any number of cores can do.

use std::sync::{Arc, Barrier};
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{pin, thread};

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion};
use zf_fs::{
    BoxFuture, Cause, Context, Credentials, Error, Filesystem, FsOptions, Index, IndexKey, IndexedState, InodeId, Kind,
    NewNode, OpId, Operation, Outcome, SystemClock,
};
use zf_log::{Commit, Compression, Effect, Payload, Refusal, Sealer};

use crate::{METADATA, NullDisk, keys, noise};

/// Few enough that no checkpoint falls due.
const WRITES_PER_FILE: u64 = 50_000;

/// Splits `count` operations among the threads. Each makes its worker before the clock starts.
fn on_threads<W: FnMut()>(threads: u64, count: u64, worker: impl Fn(u64) -> W + Sync) -> Duration {
    let (start, worker) = (&Barrier::new(threads as usize), &worker);
    let run = move |number| {
        let mut work = worker(number);
        start.wait();
        let began = Instant::now();
        (0..count.div_ceil(threads)).for_each(|_| work());
        began.elapsed()
    };
    thread::scope(|scope| {
        let all = Vec::from_iter((0..threads).map(|number| scope.spawn(move || run(number))));
        all.into_iter().map(|thread| thread.join().expect("it does not panic")).max().expect("there is a thread")
    })
}

fn thread_counts() -> impl Iterator<Item = u64> {
    let cores = thread::available_parallelism().expect("the kernel tells").get() as u64;
    (0..=cores.ilog2()).map(|power| 1 << power)
}

/// The threads do nothing but take the log's lock, so the time includes handing it over.
pub fn log_lock(c: &mut Criterion) {
    let keys = keys();
    for threads in thread_counts() {
        let disk = NullDisk::new(&keys, Commit::Logged);
        let mut sealer = Sealer::new(&keys, Compression::Lz4);
        let record = sealer.seal_record(&METADATA, Payload::EMPTY);
        let append = || {
            while let Err(Refusal::Busy) = disk.0.append(&record, Effect::Grows) {
                disk.drain();
            }
            disk.drain();
        };
        c.bench_function(&format!("cores/log lock/{threads}"), |b| {
            b.iter_custom(|count| on_threads(threads, count, |_| append));
        });
    }
}

/// It is never asked for a page, since all stay in memory.
struct NoIndex;

impl Index for NoIndex {
    fn get(&self, _: IndexKey) -> BoxFuture<Result<Option<Bytes>, Cause>> {
        Box::pin(async { Ok(None) })
    }

    fn spawn(&self, task: BoxFuture<()>) {
        at_once(task);
    }
}

fn at_once<T>(future: impl Future<Output = T>) -> T {
    match pin::pin!(future).poll(&mut std::task::Context::from_waker(Waker::noop())) {
        std::task::Poll::Ready(value) => value,
        std::task::Poll::Pending => unreachable!("nothing here waits"),
    }
}

struct Volume {
    fs: Filesystem,
    disk: NullDisk,
}

impl Volume {
    fn new(quota: Option<u64>) -> Self {
        let (keys, memory) = (keys(), 1 << 40);
        let disk = NullDisk::new(&keys, Commit::Logged);
        let compression = Compression::Zstd(1);
        let options =
            FsOptions { quota, compression, page_memory: memory, backlog_memory: memory, filter_memory: memory };
        let (index, clock) = (Arc::new(NoIndex), Arc::new(SystemClock));
        let fs = Filesystem::new(&IndexedState::default(), disk.0.clone(), keys, index, clock, options);
        at_once(fs.format(&mut fs.context())).expect("it is empty");
        Self { fs, disk }
    }

    fn new_file(&self, cx: &mut Context, who: &Credentials, name: &str) -> InodeId {
        let node = NewNode::new(Kind::File, 0o644, 0);
        let create =
            |txn: &mut zf_fs::Txn<'_>| txn.create(who, InodeId::ROOT, name.as_bytes(), node).map(Outcome::Inode);
        match self.fs.mutate(cx, None, Payload::EMPTY, create) {
            Ok(Outcome::Inode(file)) => file.ino,
            _ => unreachable!("the name is new"),
        }
    }

    /// Appends 100 bytes at each call, to a file of its own and with a receipt.
    fn appender(&self, number: u64) -> impl FnMut() {
        let (mut cx, who) = (self.fs.context(), Credentials::with_unknown_groups(0));
        let file = self.new_file(&mut cx, &who, &number.to_string());
        let (data, mut payload, mut offset) = (noise(100), Payload::default(), 0);
        move || {
            let id = OpId((u128::from(number) << 64 | u128::from(offset)).to_le_bytes());
            let operation = Some(Operation { id, kind: 0, is_retry: false });
            cx.sealer.seal_inline(offset, &data, &mut payload);
            let write =
                |txn: &mut zf_fs::Txn<'_>| txn.write(&who, file, offset, payload.frames()).map(Outcome::Written);
            while let Err(error) = self.fs.mutate(&mut cx, operation, &payload, write) {
                assert_eq!(error, Error::Stall);
                self.disk.drain();
            }
            self.disk.drain();
            offset += data.len() as u64;
        }
    }
}

/// Runs `count` operations in rounds, each on a new volume. `round` returns the time that counts.
fn in_rounds(count: u64, quota: Option<u64>, round: impl Fn(&Volume, u64) -> Duration) -> Duration {
    let starts = (0..count).step_by(WRITES_PER_FILE as usize);
    starts.map(|start| round(&Volume::new(quota), WRITES_PER_FILE.min(count - start))).sum()
}

/// With one thread, this is also an upper bound on the time under the locks of the ledger's shard and the file's.
pub fn mutations(c: &mut Criterion) {
    let mut group = c.benchmark_group("cores");
    for (name, quota) in [("append", None), ("append under a quota", Some(u64::MAX))] {
        for threads in thread_counts() {
            let round = |volume: &Volume, count| on_threads(threads, count, |number| volume.appender(number));
            group.bench_function(BenchmarkId::new(name, threads), |b| {
                b.iter_custom(|count| in_rounds(count, quota, round));
            });
        }
    }
    // One thread does this for all cores.
    let checkpoint = |volume: &Volume, count| {
        on_threads(1, count, |number| volume.appender(number));
        let began = Instant::now();
        volume.fs.finish_checkpoint(&volume.fs.begin_checkpoint().state);
        began.elapsed()
    };
    group.bench_function("an append's share of a checkpoint", |b| {
        b.iter_custom(|count| in_rounds(count, None, checkpoint))
    });
}
