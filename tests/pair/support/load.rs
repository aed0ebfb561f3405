//! Unchanged clients of both releases, which know both nodes and never expect an error.
//!
//! Each works in a directory of its own. Nearly every operation fails if it runs twice, or if the one before it is lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::{Member, Pair, runtime, until};
use crate::kit::{Model, Mount, Op, Target};

const PAUSE: Duration = Duration::from_millis(40);
const RECORD_LEN: usize = 16;
/// Stays open throughout.
const JOURNAL: &str = "journal";

pub struct Load {
    workers: Vec<Worker>,
    /// Dropping it ends the clients, which would otherwise dial for ever.
    runtime: Runtime,
}

struct Worker {
    job: Arc<Job>,
    task: JoinHandle<Model>,
}

struct Job {
    targets: [String; 2],
    dir: String,
    /// Whether it calls fsync on the way. All do at the end.
    syncs: bool,
    done: AtomicUsize,
    is_over: AtomicBool,
}

impl Load {
    /// Returns once all are at work.
    #[track_caller]
    pub fn start(pair: &Pair) -> Self {
        let runtime = runtime();
        let workers = [(3, false), (3, true), (4, false), (4, true)].map(|(release, syncs)| {
            let job = Arc::new(Job {
                targets: [pair.leader.address(), pair.standby.address()],
                dir: format!("0.{release} {}", if syncs { "syncing" } else { "careless" }),
                syncs,
                done: AtomicUsize::new(0),
                is_over: AtomicBool::new(false),
            });
            let task =
                if release == 3 { runtime.spawn(work_03(job.clone())) } else { runtime.spawn(work_04(job.clone())) };
            Worker { job, task }
        });
        let load = Self { workers: workers.into(), runtime };
        load.until_progress();
        load
    }

    /// Waits until every client has done a whole round more.
    #[track_caller]
    pub fn until_progress(&self) {
        self.until_progress_of(|_| true);
    }

    /// The same for the clients that never wait for the store.
    #[track_caller]
    pub fn until_unsynced_progress(&self) {
        self.until_progress_of(|job| !job.syncs);
    }

    #[track_caller]
    fn until_progress_of(&self, is_chosen: fn(&Job) -> bool) {
        let chosen = self.workers.iter().filter(|worker| is_chosen(&worker.job));
        let goals: Vec<_> = chosen.map(|worker| (worker, worker.done() + round(0).len())).collect();
        until("the clients make progress", || {
            assert!(!self.workers.iter().any(|worker| worker.task.is_finished()), "a client has failed");
            goals.iter().all(|(worker, goal)| worker.done() >= *goal)
        });
    }

    /// The clients still work, their last fsync succeeds, and `leader` holds exactly what they were told.
    #[track_caller]
    pub fn finish(self, leader: &Member) {
        self.until_progress();
        self.workers.iter().for_each(|worker| worker.job.is_over.store(true, Ordering::Relaxed));
        until("the clients end", || self.workers.iter().all(|worker| worker.task.is_finished()));
        for Worker { job, task } in self.workers {
            let model = self.runtime.block_on(task).expect("no client fails");
            Mount::below(leader.server(), &job.dir).assert_tree(&model);
        }
    }
}

impl Worker {
    fn done(&self) -> usize {
        self.job.done.load(Ordering::Relaxed)
    }
}

/// It leaves one file and two records of the journal behind.
fn round(number: usize) -> [Op; 10] {
    let record = |index: usize| Op::write(JOURNAL, index * RECORD_LEN, format!("{index:015}\n").into());
    let rename = |from: &str, to: &str| Op::Rename { from: from.into(), to: to.into() };
    [
        Op::Mkdir("dir".into()),
        Op::Create("dir/new".into()),
        Op::write("dir/new", 0, format!("round {number}").into()),
        record(2 * number),
        rename("dir/new", "dir/moved"),
        Op::Link { target: "dir/moved".into(), path: "linked".into() },
        rename("linked", &format!("kept {number}")),
        Op::Unlink("dir/moved".into()),
        record(2 * number + 1),
        Op::Rmdir("dir".into()),
    ]
}

/// Both releases have the same interface.
macro_rules! work {
    ($name:ident, $library:ident) => {
        async fn $name(job: Arc<Job>) -> Model {
            let client = $library::Client::connect_multi(&job.targets).await.unwrap();
            let (at, new) =
                (|path: &str| format!("/{}/{path}", job.dir), $library::OpenOptions::read_write().create_new(true));
            client.create_dir(format!("/{}", job.dir), 0o777).await.unwrap();
            let journal = client.open(at(JOURNAL), new).await.unwrap();
            let (inode, mut model) = (journal.metadata().await.unwrap().ino, Model::default());
            model.apply(&Op::Create(JOURNAL.into())).unwrap();

            let fsync = |number: usize| (job.syncs && number % 3 == 2).then_some(Op::Fsync);
            for op in (0..).flat_map(|number| round(number).into_iter().chain(fsync(number))) {
                if job.is_over.load(Ordering::Relaxed) {
                    break;
                }
                let outcome = match &op {
                    Op::Mkdir(path) => client.create_dir(at(path), 0o777).await.map(drop),
                    Op::Create(path) => client.open(at(path), new).await.map(drop),
                    Op::Write { target: Target::Path(path), offset, data } if path == JOURNAL => {
                        let found = journal.metadata().await.unwrap();
                        assert_eq!((found.ino, found.size), (inode, *offset), "the journal of {}", job.dir);
                        journal.write_at(*offset, &data.0).await
                    }
                    Op::Write { target: Target::Path(path), data, .. } => {
                        client.append(at(path), &data.0).await.map(drop)
                    }
                    Op::Link { target: Target::Path(old), path } => client.hard_link(at(old), at(path)).await.map(drop),
                    Op::Rename { from, to } => client.rename(at(from), at(to)).await,
                    Op::Unlink(path) => client.remove_file(at(path)).await,
                    Op::Rmdir(path) => client.remove_dir(at(path)).await,
                    Op::Fsync => journal.sync_all().await,
                    _ => unreachable!("no round has {op:?}"),
                };
                outcome.unwrap_or_else(|error| panic!("{op:?} in {}: {error}", job.dir));
                model.apply(&op).unwrap();
                job.done.fetch_add(1, Ordering::Relaxed);
                tokio::time::sleep(PAUSE).await;
            }
            client.sync().await.unwrap();
            model
        }
    };
}

work!(work_03, zerofs_client_03);
work!(work_04, zerofs_client_04);
