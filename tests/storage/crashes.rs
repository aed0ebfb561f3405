//! Signals at random moments. [`History`] checks what is left: a prefix with everything promised, and the token.

use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use zf_harness::{Server, Signal, Site};

use crate::kit::{History, MIB, Mount, Op, Rng, Setup, for_each_seed, segments};

const ROUNDS: usize = 5;

/// Sends `signal` while operations are under way, and works on until the server has gone.
fn interrupt(server: &Server, signal: Signal, history: &mut History, mount: &mut Mount, rng: &mut Rng) {
    let (count, delay) = (rng.within(10..120), Duration::from_micros(rng.within(0..20_000) as u64));
    history.work(mount, rng, count);
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(delay);
            server.signal(signal);
        });
        while history.send_random(mount, rng) {}
    });
}

fn survives_kills(setup: Setup) {
    for_each_seed(1, |rng| {
        let (site, mut history) = (setup.site(), History::new(setup));
        for _ in 0..ROUNDS {
            let server = site.start();
            let mut mount = history.resume_after_crash(&server);
            interrupt(&server, Signal::KILL, &mut history, &mut mount, rng);
        }
        history.resume_after_crash(&site.start());
    });
}

#[test]
fn a_kill_leaves_a_prefix_with_everything_synced() {
    survives_kills(Setup::ROOMY);
}

#[test]
fn a_kill_among_checkpoints_leaves_a_prefix_with_everything_synced() {
    survives_kills(Setup::TINY);
}

#[test]
fn with_sync_writes_a_kill_loses_nothing_acknowledged() {
    survives_kills(Setup { sync_writes: true, ..Setup::TINY });
}

#[test]
fn sigterm_under_load_loses_nothing_acknowledged() {
    for_each_seed(1, |rng| {
        let (site, mut history) = (Setup::ROOMY.site(), History::new(Setup::ROOMY));
        for setup in [Setup::ROOMY, Setup::TINY, Setup::ROOMY] {
            setup.apply_to(&site);
            let mut server = site.start();
            let mut mount = history.resume_after_stop(&server);
            interrupt(&server, Signal::TERM, &mut history, &mut mount, rng);
            assert!(server.wait().success());
        }
        history.resume_after_stop(&site.start());
    });
}

/// Kills a server at some moment of a start that takes about `usual`.
fn kill_while_starting(site: &Site, usual: Duration, rng: &mut Rng) {
    let mut child = site.command().stdout(Stdio::null()).spawn().unwrap();
    thread::sleep(usual * rng.within(50..130) as u32 / 100);
    assert_eq!(child.try_wait().unwrap(), None, "the server refused to start");
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn kills_during_recovery_do_no_harm() {
    for_each_seed(1, |rng| {
        let (site, mut history) = (Setup::ROOMY.site(), History::new(Setup::ROOMY));
        let began = Instant::now();
        let other_volume = Setup::ROOMY.site();
        other_volume.start().kill();
        let mut usual = began.elapsed();
        for _ in 0..3 {
            // In the first round these interrupt the making of the volume.
            (0..4).for_each(|_| kill_while_starting(&site, usual, rng));
            let began = Instant::now();
            let server = site.start();
            usual = began.elapsed();
            let mut mount = history.resume_after_crash(&server);
            interrupt(&server, Signal::KILL, &mut history, &mut mount, rng);
        }
        history.resume_after_crash(&site.start());
    });
}

#[test]
fn recovery_crosses_segments() {
    for_each_seed(1, |rng| {
        let (site, mut history) = (Setup::ROOMY.site(), History::new(Setup::ROOMY));
        // The kills come around the end of an epoch's first segment, and well into its third.
        for mebibytes in [31, 33, 70] {
            let server = site.start();
            let (mut mount, path) = (history.resume_after_crash(&server), format!("bulk{mebibytes}"));
            assert!(history.send(&mut mount, Op::Create(path.clone())));
            for written in 0..mebibytes {
                assert!(history.send(&mut mount, Op::write(&path, rng.within(0..8 * MIB), rng.noise(MIB))));
                if mebibytes - written == 4 {
                    assert!(history.send(&mut mount, Op::Fsync));
                }
            }
            server.kill();
        }
        history.resume_after_crash(&site.start());
        let stored: u64 = segments(&site).iter().map(|path| path.metadata().unwrap().len()).sum();
        assert!(stored > 120 * MIB as u64, "the data was compressed, so no segment was crossed");
    });
}
