//! Random operations agree with the model across kills and stops, among checkpoints, collections and faults.

use std::thread;
use std::time::Duration;

use zf_harness::Signal;
use zf_test_s3::{Action, Endpoint};

use crate::kit::{History, MIB, Op, Rng, Setup, for_each_seed};
use crate::support::{Node, Volume, until};

const BUSY: Setup = Setup { collect_after_secs: 1, ..Setup::TINY };

on_every_medium!(collections_and_kills_leave_a_prefix_with_everything_synced);

fn collections_and_kills_leave_a_prefix_with_everything_synced(volume: Volume) {
    survives(&volume, BUSY, |_, _| {});
}

#[test]
fn with_sync_writes_a_kill_loses_nothing_acknowledged() {
    survives(&Volume::new(), Setup { sync_writes: true, memory_gb: 0.25, ..BUSY }, |_, _| {});
}

#[test]
fn a_store_that_fails_in_every_way_changes_nothing() {
    survives(&Volume::new(), Setup { memory_gb: 0.02, ..BUSY }, |node, rng| {
        misbehave(node.endpoint(), Rng(rng.word()))
    });
}

fn misbehave(endpoint: &Endpoint, mut rng: Rng) {
    endpoint.set_page_len(7);
    endpoint.set_hook(move |request| match rng.within(0..100) {
        0 => Action::LoseReply,
        1 => Action::Disconnect,
        2 => Action::CutBody,
        3 => Action::Refuse(500),
        4 => Action::Refuse(503),
        5 => Action::ServeAndRefuse(500),
        6 if request.condition.is_some() => Action::Refuse(409),
        7..20 => Action::Delay(Duration::from_millis(rng.within(0..30) as u64)),
        _ => Action::Serve,
    });
}

/// Two nodes take turns, so each finds its cache out of date.
fn survives(like: &Volume, setup: Setup, prepare: impl Fn(&Node, &mut Rng)) {
    for_each_seed(1, |rng| {
        let (volume, mut history, mut was_stopped) = (Volume::on(like.medium.another()), History::new(setup), false);
        let nodes = [volume.node(setup), volume.node(setup)];
        nodes.iter().for_each(|node| prepare(node, rng));
        for (node, signal) in nodes.iter().cycle().zip([Signal::KILL, Signal::TERM, Signal::KILL]) {
            let mut server = node.site.start();
            let mut mount =
                if was_stopped { history.resume_after_stop(&server) } else { history.resume_after_crash(&server) };
            history.work(&mut mount, rng, 40);
            // The next operations come about when a collection does.
            thread::sleep(Duration::from_millis(rng.within(900..1400) as u64));
            history.work(&mut mount, rng, 20);
            // Enough to make a collection worthwhile, whatever the seed has done.
            let bulk = [Op::Create("bulk".into()), Op::write("bulk", 0, rng.noise(MIB)), Op::Unlink("bulk".into())];
            assert!(bulk.into_iter().all(|op| history.send(&mut mount, op)));
            until("a collection ends", || server.log().contains("collected"));
            let delay = Duration::from_millis(rng.within(0..200) as u64);
            thread::scope(|scope| {
                scope.spawn(|| {
                    thread::sleep(delay);
                    server.signal(signal);
                });
                while history.send_random(&mut mount, rng) {}
            });
            was_stopped = signal == Signal::TERM;
            assert_eq!(server.wait().code(), was_stopped.then_some(0));
        }
        history.resume_after_crash(&volume.node(setup).site.start());
    });
}
