//! Several connections at once, in so little memory that they evict each other's pages.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use zf_harness::{Errno, Server};

use crate::kit::{KIB, Model, Mount, Op, Rng, Setup, for_each_seed};

const WORKERS: usize = 4;
const ROUNDS: usize = 100;
/// Workers take turns along the shared file in stripes of this length, so their writes cut each other's neighbours.
const STRIPE_LEN: usize = 3001;

/// Works in a subtree of its own and in the shared one. Returns the first's model, and what it did to the second.
fn work(server: &Server, worker: usize, rng: &mut Rng) -> (Model, Vec<Op>) {
    let (mut own, mut shared) = (Mount::below(server, &format!("own{worker}")), Mount::below(server, "shared"));
    let (mut model, mut shared_ops) = (Model::default(), Vec::new());
    for round in 0..ROUNDS {
        let op = Op::random(rng, &model);
        own.mirror(&mut model, &op);

        // No two workers touch the same name or byte, so every interleaving has the same result.
        let [here, there] = [worker % 2, 1 - worker % 2].map(|dir| format!("{dir}/{worker}-{round}"));
        let stripe = rng.within(0..50) * WORKERS + worker;
        let ops = [
            if rng.one_in(2) {
                Op::Create(here.clone())
            } else {
                Op::Link { target: "file".into(), path: here.clone() }
            },
            if rng.one_in(3) { Op::Unlink(here) } else { Op::Rename { from: here, to: there } },
            Op::write("file", stripe * STRIPE_LEN, rng.noise(STRIPE_LEN)),
        ];
        ops.iter().for_each(|op| assert_eq!(shared.apply(op), Ok(()), "{op:?}"));
        shared_ops.extend(ops);
    }
    own.assert_tree(&model);
    model.disconnect();
    (model, shared_ops)
}

#[test]
fn workers_share_directories_and_a_file() {
    for_each_seed(1, |rng| {
        let site = Setup::TINY.site();
        let server = site.start();
        let (mut root, mut shared) = (Mount::new(&server), Model::default());
        for dir in (0..WORKERS).map(|worker| format!("own{worker}")).chain(["shared".into()]) {
            root.apply(&Op::Mkdir(dir)).unwrap();
        }
        let start = [Op::Mkdir("0".into()), Op::Mkdir("1".into()), Op::Create("file".into())];
        Mount::below(&server, "shared").run(&mut shared, start);

        let (models, ops): (Vec<Model>, Vec<Vec<Op>>) = thread::scope(|scope| {
            let spawn = |worker| {
                let (server, mut rng) = (&server, Rng(rng.word()));
                scope.spawn(move || work(server, worker, &mut rng))
            };
            (0..WORKERS).map(spawn).collect::<Vec<_>>().into_iter().map(|worker| worker.join().unwrap()).unzip()
        });
        ops.iter().flatten().for_each(|op| shared.apply(op).unwrap());
        let check = |server: &Server| {
            Mount::below(server, "shared").assert_tree(&shared);
            for (worker, model) in models.iter().enumerate() {
                Mount::below(server, &format!("own{worker}")).assert_tree(model);
            }
        };
        check(&server);
        root.apply(&Op::Fsync).unwrap();
        server.kill();
        check(&site.start());
    });
}

#[test]
fn a_reader_that_follows_an_appender_sees_a_prefix() {
    for_each_seed(1, |rng| {
        let site = Setup::TINY.site();
        let server = site.start();
        let (mut writer, mut reader) = (Mount::new(&server), Mount::new(&server));
        writer.apply(&Op::Create("log".into())).unwrap();
        let (whole, acknowledged) = (rng.text(6000 * KIB), AtomicUsize::new(0));

        let seen = thread::scope(|scope| {
            let follower = scope.spawn(|| {
                let mut seen = 0;
                loop {
                    let least = acknowledged.load(Ordering::SeqCst);
                    let bytes = match reader.read(&"log".into(), seen as u64, whole.len()) {
                        Err(Errno::NOTCONN) => return seen,
                        result => result.unwrap(),
                    };
                    assert!(whole[seen..].starts_with(&bytes), "wrong data after offset {seen}");
                    seen += bytes.len();
                    assert!(seen >= least, "a read missed an acknowledged write");
                }
            });
            let mut end = 0;
            while end < whole.len() {
                let start = end;
                end = whole.len().min(start + if rng.one_in(50) { 200 * KIB } else { rng.within(1..4 * KIB) });
                writer.apply(&Op::write("log", start, whole.slice(start..end))).unwrap();
                acknowledged.store(end, Ordering::SeqCst);
            }
            server.kill();
            follower.join().unwrap()
        });
        assert!(seen > 0, "the reader never ran");
        let kept = Mount::new(&site.start()).read(&"log".into(), 0, whole.len()).unwrap();
        assert!(whole.starts_with(&kept), "the crash left more than a prefix");
    });
}
