//! When a write reaches the bucket, and what that costs.

use std::thread;
use std::time::Duration;

use zf_test_s3::{Action, Condition, Hold, Request};

use crate::kit::{KIB, MIB, Mount, Op, Setup};
use crate::support::{Volume, gets_segment, name, puts_segment, side_by_side, until, until_reached, within};

/// Time for a server to give an answer that it should not.
const GRACE: Duration = Duration::from_millis(500);

#[test]
fn an_fsync_is_one_request() {
    const FSYNCS: usize = 300;
    let mut volume = Volume::new();
    let mut running = volume.start(Setup::ROOMY);
    volume.add(&mut running, "file", KIB);
    // The index may do as it likes meanwhile, but no fsync may need it.
    running.node.hold_index();
    running.node.take(|_| true);
    for number in 0..FSYNCS {
        volume.write(&mut running, "file", number * KIB, 4 * KIB);
        // The second has nothing to store.
        volume.run(&mut running, [Op::Fsync, Op::Fsync]);
    }
    let requests = running.node.take(|request| name(request).starts_with("log"));
    assert_eq!(requests.len(), FSYNCS);
    assert!(requests.iter().all(|request| puts_segment(request) && request.condition == Some(Condition::Absent)));
    running.kill();
    volume.assert_intact();
}

#[test]
fn no_fsync_succeeds_past_a_gap() {
    side_by_side(&["filled", "left open"], 2, |&gap| {
        let mut volume = Volume::new();
        let mut running = volume.start(Setup::ROOMY);
        volume.add(&mut running, "file", KIB);
        let (synced, stored, mut slow) = (volume.model.clone(), volume.segments().len(), None);
        let hold = running.node.hold(move |request| {
            puts_segment(request) && *slow.get_or_insert_with(|| request.key.clone()) == request.key
        });
        volume.write(&mut running, "file", 0, 5 * MIB);
        until_reached(&hold);
        let mut mount = Mount::new(&running.server);
        let fsync = thread::spawn(move || mount.apply(&Op::Fsync));
        until("a later segment overtakes it", || volume.segments().len() > stored);
        assert!(!within(GRACE, || fsync.is_finished()), "the fsync did not wait for the earlier segment");

        if gap == "filled" {
            hold.release();
            assert_eq!(fsync.join().unwrap(), Ok(()));
            running.kill();
        } else {
            let _port_stays_open = running.kill();
            volume.model = synced;
            let mut successor = volume.start(Setup::ROOMY);
            // The dead server's PUT arrives at last, and must not bring the segment beyond it back to life.
            hold.release();
            until("the PUT is over", || hold.waiting() == 0);
            volume.add(&mut successor, "later", 6 * MIB);
        }
        volume.assert_intact();
    });
}

#[test]
fn a_write_that_nobody_syncs_is_stored_after_the_flush_interval() {
    let mut volume = Volume::new();
    let mut running = volume.start(Setup { flush_interval_secs: 5, ..Setup::ROOMY });
    volume.run(&mut running, [Op::Create("file".into())]);
    volume.write(&mut running, "file", 0, 100 * KIB);
    until("the write is stored", || !volume.segments_over(100 * KIB).is_empty());
    running.kill();
    volume.assert_intact();
}

#[test]
fn with_sync_writes_a_write_waits_for_the_store() {
    let mut volume = Volume::new();
    let mut running = volume.start(Setup { sync_writes: true, ..Setup::ROOMY });
    volume.run(&mut running, [Op::Create("file".into())]);
    let (hold, mut mount) = (Hold::new(), Mount::new(&running.server));
    running.node.endpoint().always(puts_segment, Action::HoldBefore(hold.clone()));
    let op = Op::write("file", 0, volume.rng.noise(10 * KIB));
    volume.model.apply(&op).unwrap();
    let write = thread::spawn(move || mount.apply(&op));
    until_reached(&hold);
    assert!(!within(GRACE, || write.is_finished()));
    hold.release();
    assert_eq!(write.join().unwrap(), Ok(()));
    running.kill();
    volume.assert_intact();
}

#[test]
fn with_ignore_fsync_only_a_stop_waits_for_the_store() {
    let mut volume = Volume::new();
    let mut running = volume.start(Setup { ignore_fsync: true, ..Setup::ROOMY });
    let hold = running.node.hold(|_| true);
    volume.add(&mut running, "file", 10 * KIB);
    hold.release();
    running.stop();
    volume.assert_intact();
}

#[test]
fn a_clean_stop_outlasts_a_stall_of_the_store() {
    let mut volume = Volume::new();
    let mut running = volume.start(Setup::ROOMY);
    volume.add(&mut running, "file", MIB);
    let hold = running.node.hold(|request: &Request| request.key.contains("index/compacted/"));
    thread::scope(|scope| {
        scope.spawn(|| {
            until_reached(&hold);
            thread::sleep(Duration::from_secs(8));
            hold.release();
        });
        running.stop();
    });
    let next = volume.start(Setup::ROOMY);
    assert_eq!(next.node.take(gets_segment), [], "the last checkpoint leaves nothing to replay");
}
