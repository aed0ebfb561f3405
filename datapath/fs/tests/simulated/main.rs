//! What a real server cannot be made to do on cue: let minutes pass, and lose a race. Time and the index are simulated.

mod standby;

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::task::{Poll, Waker};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use zf_fs::{
    BoxFuture, Cause, Clock, Context, Credentials, Errno, Expect, Filesystem, FsOptions, Index, IndexKey, IndexedState,
    InodeId, Kind, NewNode, OpId, Operation, Outcome, Release, SetAttrs, Timestamp, Txn,
};
use zf_log::{Commit, Compression, Epoch, KeyRing, Log, LogOptions, MasterKey, Payload, Salt, SegmentKind, SegmentNo};

#[derive(Default)]
struct World {
    rows: Mutex<HashMap<[u8; 17], Bytes>>,
    time: Mutex<Duration>,
}

impl World {
    fn checkpoint(&self, fs: &Filesystem) -> IndexedState {
        let (checkpoint, mut rows) = (fs.begin_checkpoint(), self.rows.lock());
        for (key, value) in checkpoint.writes {
            rows.remove(&key.0);
            rows.extend(value.map(|value| (key.0, value)));
        }
        fs.finish_checkpoint(&checkpoint.state);
        checkpoint.state
    }

    fn copy(&self) -> Arc<Self> {
        Arc::new(Self { rows: Mutex::new(self.rows.lock().clone()), ..Self::default() })
    }
}

/// It writes in the last of its epochs, and keeps no page that it can do without.
fn filesystem(
    state: &IndexedState,
    world: &Arc<World>,
    kind: SegmentKind,
    epochs: u8,
    filter_memory: usize,
    quota: Option<u64>,
) -> Filesystem {
    let salts = (1..=epochs).map(|epoch| (Epoch(epoch.into()), Salt([epoch; 16])));
    let keys = Arc::new(KeyRing::new(MasterKey([1; 32].into()), salts));
    let options = LogOptions { commit: Commit::Logged, unwritten_limit: 16 << 20, window_len: 1 << 20 };
    let log = Arc::new(Log::new(kind, SegmentNo(0), &keys, options));
    let options =
        FsOptions { quota, compression: Compression::Lz4, page_memory: 0, backlog_memory: 16 << 20, filter_memory };
    Filesystem::new(state, log, keys, world.clone(), world.clone(), options)
}

impl Index for World {
    fn get(&self, key: IndexKey) -> BoxFuture<Result<Option<Bytes>, Cause>> {
        Box::pin(std::future::ready(Ok(self.rows.lock().get(&key.0).cloned())))
    }

    fn spawn(&self, task: BoxFuture<()>) {
        finish(task);
    }
}

impl Clock for World {
    fn wall(&self) -> Timestamp {
        Timestamp::default()
    }

    fn monotonic(&self) -> Duration {
        *self.time.lock()
    }
}

/// The simulated index answers at once, so nothing ever has to wait.
fn finish<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut std::task::Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => panic!("the operation waits"),
    }
}

struct Rig {
    world: Arc<World>,
    fs: Filesystem,
    cx: Context,
}

impl Rig {
    fn new(filter_memory: usize) -> Self {
        Self::with_quota(filter_memory, None)
    }

    fn with_quota(filter_memory: usize, quota: Option<u64>) -> Self {
        let world = Arc::new(World::default());
        let fs = filesystem(&IndexedState::default(), &world, SegmentKind::File, 1, filter_memory, quota);
        fs.log().provisioned(SegmentNo(2));
        let mut cx = fs.context();
        finish(fs.format(&mut cx)).unwrap();
        Self { world, fs, cx }
    }

    fn mutate(
        &mut self,
        id: Option<u8>,
        mut work: impl FnMut(&mut Txn<'_>) -> zf_fs::Result<Outcome>,
    ) -> Result<Outcome, Errno> {
        let operation = id.map(|id| Operation { id: OpId([id; 16]), kind: 0, is_retry: true });
        finish(self.fs.persist(&mut self.cx, |cx| self.fs.mutate(cx, operation, Payload::EMPTY, &mut work)))
    }

    fn mkdir(&mut self, id: u8, name: &[u8]) -> Result<Outcome, Errno> {
        let node = NewNode::new(Kind::Directory, 0o755, 0);
        self.mutate(Some(id), |txn| txn.create(&root(), InodeId::ROOT, name, node).map(Outcome::Inode))
    }

    fn exists(&mut self, ino: InodeId) -> bool {
        finish(self.fs.persist(&mut self.cx, |cx| self.fs.view(cx, |txn| txn.stat(ino)))).is_ok()
    }

    /// Does the control plane's work for so many seconds.
    fn pass(&mut self, seconds: u64, requests_wait: bool) {
        for _ in 0..seconds {
            *self.world.time.lock() += Duration::from_secs(1);
            if requests_wait {
                self.fs.hold_receipts();
            }
            self.fs.age_receipts();
            finish(self.fs.do_chores(&mut self.cx));
            if self.fs.has_unindexed_changes() {
                self.world.checkpoint(&self.fs);
            }
        }
    }

    fn rows_of_receipts(&self) -> usize {
        self.world.rows.lock().keys().filter(|key| key[0] == b'R').count()
    }
}

fn root() -> Credentials {
    Credentials::with_unknown_groups(0)
}

#[test]
fn a_receipt_lasts_150_seconds_of_service_with_or_without_its_filter() {
    for filter_memory in [1 << 20, 0] {
        let mut rig = Rig::new(filter_memory);
        let made = rig.mkdir(1, b"dir");
        assert!(made.is_ok());

        rig.pass(150, false);
        assert_eq!(rig.mkdir(1, b"dir"), made);
        rig.pass(1000, true);
        assert_eq!(rig.mkdir(1, b"dir"), made, "a retry may have been waiting unread all that time");
        assert_eq!(rig.rows_of_receipts(), 1);

        rig.pass(2, false);
        assert_eq!(rig.rows_of_receipts(), 0);
        assert_eq!(rig.mkdir(1, b"dir"), Err(Errno::EXIST));
    }
}

#[test]
fn an_unlinked_file_outlasts_its_connection_by_120_seconds_and_its_close_by_none() {
    for (why, kept_seconds) in [(Release::Disconnected, 120), (Release::Closed, 0)] {
        let mut rig = Rig::new(0);
        let created = rig.mutate(None, |txn| {
            let file = txn.create(&root(), InodeId::ROOT, b"file", NewNode::new(Kind::File, 0o644, 0))?;
            txn.hold_open(&file);
            Ok(Outcome::Inode(file))
        });
        let Ok(Outcome::Inode(file)) = created else { panic!("{created:?}") };
        rig.mutate(None, |txn| txn.unlink(&root(), InodeId::ROOT, b"file", Expect::Either).map(|()| Outcome::Done))
            .unwrap();
        rig.pass(500, false);
        let rows_with_file = rig.world.rows.lock().len();

        rig.fs.release(file.ino, why);
        assert_eq!(rig.fs.usage().inodes, 1, "only the root counts");
        for _ in 0..kept_seconds {
            assert!(rig.exists(file.ino));
            rig.pass(1, false);
        }
        assert!(!rig.exists(file.ino));
        rig.pass(1, false);
        assert_eq!(rig.world.rows.lock().len(), rows_with_file - 1);
    }
}

#[test]
fn an_operation_that_carries_on_after_losing_a_lock_starts_over_with_it() {
    let mut rig = Rig::new(0);
    let dirs: Vec<_> = (1..=20).map(|id| rig.mkdir(id, &[b'a' + id])).collect();
    let Some(Ok(Outcome::Inode(dir))) = dirs.last().copied() else { panic!("{dirs:?}") };
    let (fs, step) = (Arc::new(rig.fs), Arc::new(Barrier::new(2)));

    let (listing_fs, listing_step, (report, reported)) = (fs.clone(), step.clone(), mpsc::channel());
    thread::spawn(move || {
        let mut attempts = 0;
        listing_step.wait();
        let result = listing_fs.view(&mut listing_fs.context(), |txn| {
            attempts += 1;
            txn.stat(dir.ino)?;
            // The root's lock comes before the directory's, so it is only tried.
            let first = txn.stat(InodeId::ROOT);
            if attempts == 1 {
                listing_step.wait();
                listing_step.wait();
            }
            first.and(txn.stat(InodeId::ROOT))
        });
        report.send((result.map(|root| root.ino), attempts)).unwrap();
    });
    let held = fs.view(&mut rig.cx, |txn| txn.stat(InodeId::ROOT).map(|_| [step.wait(), step.wait()]));
    held.unwrap();
    step.wait();
    assert_eq!(reported.recv_timeout(Duration::from_secs(20)), Ok((Ok(InodeId::ROOT), 2)));
}

#[test]
fn of_two_cores_that_race_for_the_last_room_exactly_one_gets_it() {
    const ROUNDS: usize = 2000;
    let mut rig = Rig::with_quota(0, Some(1));
    // An inode's page decides its lock, and each context has pages of its own.
    let files = [b"a", b"b"].map(|name| {
        rig.cx = rig.fs.context();
        let node = NewNode::new(Kind::File, 0o644, 0);
        match rig.mutate(None, |txn| txn.create(&root(), InodeId::ROOT, name, node).map(Outcome::Inode)) {
            Ok(Outcome::Inode(file)) => file.ino,
            other => panic!("{other:?}"),
        }
    });
    let (fs, arrivals) = (&rig.fs, AtomicUsize::new(0));
    // A barrier that sleeps would let them go too far apart.
    let meet = || {
        let both = (arrivals.fetch_add(1, SeqCst) / 2 + 1) * 2;
        while arrivals.load(SeqCst) < both {
            thread::yield_now();
        }
    };
    let race = |file| {
        let (mut cx, mut payload) = (fs.context(), Payload::default());
        cx.sealer.seal_inline(0, b"x", &mut payload);
        let write = |txn: &mut Txn<'_>| txn.write(&root(), file, 0, payload.frames()).map(Outcome::Written);
        let empty = SetAttrs { size: Some(0), ..SetAttrs::default() };
        let truncate = |txn: &mut Txn<'_>| txn.setattr(&root(), file, empty, None).map(Outcome::Inode);
        let round = |_| {
            meet();
            let has_won = fs.mutate(&mut cx, None, &payload, write).is_ok();
            meet();
            (has_won, fs.mutate(&mut cx, None, Payload::EMPTY, truncate).is_ok())
        };
        Vec::from_iter((0..ROUNDS).map(round))
    };
    let [a, b] = thread::scope(|scope| files.map(|file| scope.spawn(move || race(file))).map(|it| it.join().unwrap()));
    assert_eq!(a.into_iter().zip(b).position(|(a, b)| a.0 == b.0 || !a.1 || !b.1), None);
}
