//! The standby's cache, which must be exact however far it has been behind the leader's checkpoints and collections.

use crate::bucket::COLLECTING;
use crate::kit::{MIB, Model, Mount, Op, Rng, Setup, for_each_seed};
use crate::support::{Pair, Way, until};

#[derive(Clone, Copy, Debug)]
enum Lag {
    /// It accepts the log, but can neither read a page nor follow a checkpoint.
    WithoutStore,
    /// The same, until after the leader's death.
    WithoutStoreToTheEnd,
    /// It has to read from the bucket what it has missed.
    WithoutLog,
    /// What it has missed is collected meanwhile.
    Frozen,
}

struct Run<'a> {
    pair: Pair,
    model: Model,
    rng: &'a mut Rng,
    /// The operations in each stretch of work.
    count: usize,
}

impl<'a> Run<'a> {
    fn start(rng: &'a mut Rng, count: usize) -> Self {
        let pair = Pair::start_with(Setup { memory_gb: Setup::TINY.memory_gb, ..COLLECTING });
        Self { pair, model: Model::default(), rng, count }
    }

    fn work(&mut self, mount: &mut Mount) {
        for _ in 0..self.count {
            let op = Op::random(self.rng, &self.model);
            if !matches!(op, Op::Hold(_)) {
                mount.mirror(&mut self.model, &op);
            }
        }
    }

    fn work_past_a_checkpoint(&mut self, mount: &mut Mount) {
        let head = self.pair.leader.status().positions.head;
        until("the leader has made a checkpoint", || {
            self.work(mount);
            self.pair.leader.status().positions.indexed > head
        });
    }

    fn collect(&mut self, mount: &mut Mount) {
        let (collections, path) = (self.pair.leader.logged("collected"), "garbage");
        let garbage = [Op::Create(path.into()), Op::write(path, 0, self.rng.noise(3 * MIB)), Op::Fsync];
        mount.run(&mut self.model, garbage.into_iter().chain([Op::Unlink(path.into()), Op::Fsync]));
        until("garbage is collected", || self.pair.leader.logged("collected") > collections);
    }

    fn take_over_after(&mut self, lag: Lag) {
        eprintln!("{lag:?}");
        let mount = &mut self.pair.leader.mount();
        self.work(mount);
        let hold = self.pair.standby.node.hold(move |_| matches!(lag, Lag::WithoutStore | Lag::WithoutStoreToTheEnd));
        match lag {
            Lag::WithoutStore | Lag::WithoutStoreToTheEnd => {}
            Lag::WithoutLog => self.pair.leader.proxy.stall(Way::Out),
            Lag::Frozen => self.pair.standby.freeze(),
        }
        self.work_past_a_checkpoint(mount);
        match lag {
            Lag::WithoutStoreToTheEnd => {}
            Lag::WithoutStore => hold.release(),
            Lag::WithoutLog => self.pair.heal(),
            Lag::Frozen => {
                self.collect(mount);
                self.pair.standby.thaw();
            }
        }
        self.work(mount);

        self.pair.kill_leader();
        hold.release();
        self.pair.until_takeover();
        self.pair.leader.mount().assert_holds(&self.model);
        self.pair.rejoin();
    }

    /// What the successors have stored is right too.
    fn finish(mut self) {
        self.pair.standby.stop();
        self.pair.stop_and_fsck();
        self.pair.leader.start();
        self.pair.leader.until_serving();
        self.pair.leader.mount().assert_holds(&self.model);
    }
}

const LAGS: [Lag; 4] = [Lag::WithoutStore, Lag::WithoutLog, Lag::WithoutStoreToTheEnd, Lag::Frozen];

#[test]
fn a_standby_that_has_lagged_takes_over_with_an_exact_cache() {
    let mut rng = Rng(0);
    let mut run = Run::start(&mut rng, 15);
    LAGS.into_iter().for_each(|lag| run.take_over_after(lag));
    run.finish();
}

#[test]
#[ignore = "takes minutes"]
fn long_lags_in_any_order_leave_an_exact_cache() {
    for_each_seed(4, |rng| {
        let mut lags = LAGS;
        rng.shuffle(&mut lags);
        let mut run = Run::start(rng, 50);
        lags.into_iter().for_each(|lag| run.take_over_after(lag));
        run.finish();
    });
}
