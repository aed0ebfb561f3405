//! The collector is held at a chosen request while clients do what it must not overlook.

use std::thread;
use std::time::Duration;

use zf_test_s3::{Action, Hold, Method, Request};

use crate::kit::{KIB, MIB, Mount, Op, Rng, Setup};
use crate::support::{
    COLLECTING, Volume, gets_segment, is, name, puts_segment, side_by_side, until, until_reached, within,
};

/// Longer than any age after which the index deletes a file, with the period of its collector added.
const BEYOND_EVERY_AGE: Duration = Duration::from_secs(35);
/// Time for a collector to delete what it should not.
const GRACE: Duration = Duration::from_secs(3);

fn lists_log(request: &Request) -> bool {
    is(request, Method::List, "log")
}

#[test]
fn a_stalled_compaction_keeps_its_inputs_and_outputs() {
    let stalls = [
        (Method::Get, "log/"),
        (Method::Put, "index/compacted/"),
        (Method::Put, "index/compactions/"),
        (Method::Put, "index/manifest/"),
    ];
    side_by_side(&stalls, stalls.len(), |&(method, start)| {
        let mut volume = Volume::new();
        let sparse = volume.store_small_among_padding();
        let mut running = volume.node(COLLECTING).without_disk_cache().start();
        let hold = Hold::new();
        // A table is stored but not yet named by anything. The others are what would name it.
        let stall = if start == "index/compacted/" { Action::HoldAfter } else { Action::HoldBefore };
        running.node.endpoint().always(move |request| is(request, method, start), stall(hold.clone()));
        volume.run(&mut running, [Op::Unlink("padding".into())]);
        // Each collection makes tables, and a few of those make a compaction.
        for number in 0.. {
            let collections = running.collections();
            volume.add(&mut running, &format!("file{number}"), 300 * KIB);
            until("it stalls or collects", || hold.arrived() > 0 || running.collections() > collections);
            if hold.arrived() > 0 {
                break;
            }
            assert!(number < 30, "nothing is ever compacted");
        }
        thread::sleep(BEYOND_EVERY_AGE);
        hold.release();

        volume.until_deleted(&[sparse]);
        volume.add(&mut running, "last", KIB);
        running.stop();
        volume.assert_intact();
    });
}

#[test]
fn data_that_is_stored_but_not_yet_indexed_is_not_garbage() {
    let mut volume = Volume::new();
    let mut running = volume.node(COLLECTING).without_disk_cache().start();
    let hold = running.node.hold(lists_log);
    volume.add(&mut running, "early", MIB);
    until_reached(&hold);
    // The listing will have these segments, and the checkpoint before it knows nothing of them.
    volume.add(&mut running, "late", 9 * MIB);
    let collections = running.collections();
    hold.release();
    running.until_collections_pass(collections);
    running.kill();
    volume.assert_intact();
}

#[test]
fn an_overwrite_that_is_not_yet_durable_frees_nothing() {
    side_by_side(&["before the collection", "during it"], 2, |&when| {
        let mut volume = Volume::new();
        volume.store(&["file"], MIB);
        let mut running = volume.start(COLLECTING);
        if when == "during it" {
            let listing = running.node.hold(lists_log);
            volume.add(&mut running, "other", 300 * KIB);
            until_reached(&listing);
            running.node.hold(puts_segment);
            running.mount.apply(&Op::write("file", 0, volume.rng.noise(MIB))).unwrap();
            listing.release();
        } else {
            running.node.hold(puts_segment);
            running.mount.apply(&Op::write("file", 0, volume.rng.noise(MIB))).unwrap();
        }
        within(GRACE, || volume.segments_over(MIB).is_empty());
        running.kill();
        volume.assert_intact();
    });
}

#[test]
fn a_change_wins_against_a_move() {
    let noise = Rng(1).noise(256 * KIB);
    let changes = [
        vec![Op::write("small", 0, noise.clone())],
        vec![
            Op::write("small", 50 * KIB + 1, noise.slice(..100)),
            Op::write("small", 90 * KIB, noise.slice(..70 * KIB)),
        ],
        vec![
            Op::Truncate { target: "small".into(), size: 40_000 },
            Op::Truncate { target: "small".into(), size: 1 << 20 },
        ],
        vec![Op::Zero { target: "small".into(), offset: 10_000, len: 100_000, keep_size: true }],
        vec![Op::Unlink("small".into()), Op::Create("small".into())],
    ];
    side_by_side(&changes, changes.len(), |change| {
        let mut volume = Volume::new();
        let sparse = volume.store_small_among_padding();
        let mut running = volume.node(COLLECTING).without_disk_cache().start();
        let hold = running.node.hold(gets_segment);
        volume.run(&mut running, [Op::Unlink("padding".into())]);
        until_reached(&hold);
        // Without an fsync, the change and the move come to share a segment.
        volume.run(&mut running, change.clone());
        hold.release();
        volume.until_deleted(&[sparse]);
        running.mount.assert_holds(&volume.model);
        running.kill();
        volume.assert_intact();
    });
}

#[test]
fn a_read_in_flight_gets_its_bytes_although_they_move() {
    side_by_side(&["repacked", "overwritten"], 2, |&fate| {
        let mut volume = Volume::new();
        let segment = volume.store_small_among_padding();
        let mut running = volume.node(COLLECTING).without_disk_cache().start();
        let (mut reader, mut first) = (Mount::new(&running.server), None);
        // Only the reader's GET and its retries. The collector asks for more than this one frame.
        let hold = running.node.hold(move |request| {
            gets_segment(request) && *first.get_or_insert_with(|| request.range.clone()) == request.range
        });
        let expected = volume.model.contents(&"small".into()).read(100_000, 1000);
        let read = thread::spawn(move || reader.read(&"small".into(), 100_000, 1000));
        until_reached(&hold);
        assert_eq!(name(&running.node.take(gets_segment).pop().unwrap()), segment);

        if fate == "overwritten" {
            let same = volume.model.contents(&"small".into()).read(0, 256 * KIB);
            volume.run(&mut running, [Op::write("small", 0, same.into())]);
        }
        volume.run(&mut running, [Op::Unlink("padding".into())]);
        until("the collector is at work", || !running.node.take(lists_log).is_empty());
        within(GRACE, || !volume.segments().contains_key(&segment));
        hold.release();
        assert!(read.join().unwrap() == Ok(expected));
        volume.until_deleted(&[segment]);
    });
}

on_every_medium!(reads_and_writes_go_on_during_a_repack);

/// A directory's collector cannot be held, so this gives it enough to move that clients get in its way.
fn reads_and_writes_go_on_during_a_repack(mut volume: Volume) {
    const LEN: usize = 24 * MIB;
    let mut running = volume.start(Setup::ROOMY);
    volume.add(&mut running, "file", LEN);
    let punch = |offset| Op::Zero { target: "file".into(), offset, len: 400 << 10, keep_size: true };
    volume.run(&mut running, (0..LEN as u64).step_by(MIB).map(punch));
    running.stop();

    let mut running = volume.node(Setup { memory_gb: 0.02, ..COLLECTING }).without_disk_cache().start();
    until("a collection begins", || running.server.log().contains("collecting"));
    until("it ends", || {
        for _ in 0..10 {
            let [written, read] = [(); 2].map(|()| volume.rng.within(0..LEN));
            volume.write(&mut running, "file", written, 3000);
            let expected = volume.model.contents(&"file".into()).read(read as u64, 40 * KIB);
            assert!(running.mount.read(&"file".into(), read as u64, 40 * KIB) == Ok(expected));
        }
        running.collections() > 0
    });
    assert!(!running.server.log().contains("repacked 0 "));
    volume.run(&mut running, [Op::Fsync]);
    running.kill();
    volume.assert_intact();
}
