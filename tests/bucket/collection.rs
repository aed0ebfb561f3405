//! Space comes back, and what is left is laid out well.

use std::time::Duration;

use zf_harness::ROOT;
use zf_test_s3::{Method, Request};

use crate::kit::{KIB, MIB, Op, Setup, Target, eventually};
use crate::support::{COLLECTING, Medium, Volume, gets_segment, is, until, within};

/// The open segment and the spare ones, which a directory allocates ahead whatever it holds.
const DIRECTORY_RESERVE: usize = 96 * MIB;

on_every_medium!(space_comes_back, a_file_that_is_open_but_unlinked_is_not_garbage);

#[track_caller]
fn until_stored_approaches(volume: &Volume, live: usize) {
    let reserve = if matches!(volume.medium, Medium::Directory(_)) { DIRECTORY_RESERVE } else { 0 };
    let most = reserve + live * 13 / 10 + MIB;
    eventually(|| {
        let stored: usize = ["log", "index"].into_iter().flat_map(|dir| volume.medium.list(dir).into_values()).sum();
        if stored <= most { Ok(()) } else { Err(format!("{stored} bytes are stored for {live}")) }
    });
}

fn space_comes_back(volume: Volume) {
    // Less would hide in a directory's reserve.
    let len = if matches!(volume.medium, Medium::Directory(_)) { 64 * MIB } else { 16 * MIB };
    overwrite_punch_and_delete(volume, len, 1);
}

#[test]
fn ten_overwrites_leave_little_more_than_one() {
    overwrite_punch_and_delete(Volume::new(), 5 * MIB, 10);
}

#[test]
fn overwriting_with_what_compresses_to_nothing_is_collected() {
    let mut volume = Volume::new();
    let mut running = volume.start(COLLECTING);
    let collections = running.collections();
    volume.add(&mut running, "file", 8 * MIB);
    running.until_collections_pass(collections);
    volume.run(&mut running, (0..8).map(|at| Op::write("file", at * MIB, vec![0; MIB].into())));
    until_stored_approaches(&volume, 0);
    running.stop();
    volume.assert_intact();
}

#[test]
#[ignore = "moves gigabytes"]
fn long_space_comes_back_from_two_gigabytes() {
    overwrite_punch_and_delete(Volume::new(), 1024 * MIB, 1);
    overwrite_punch_and_delete(Volume::on(Medium::directory()), 1024 * MIB, 1);
}

fn overwrite_punch_and_delete(mut volume: Volume, file_len: usize, overwrites: usize) {
    let mut running = volume.start(COLLECTING);
    volume.add(&mut running, "kept", file_len);
    volume.add(&mut running, "deleted", file_len);
    (0..overwrites).for_each(|_| volume.write(&mut running, "kept", 0, file_len));
    volume.run(&mut running, [Op::Fsync]);
    until_stored_approaches(&volume, 2 * file_len);

    // Every segment keeps some of its data, so only repacking can free it.
    let holes = (0..file_len as u64).step_by(MIB);
    let punch = |offset| Op::Zero { target: "kept".into(), offset, len: 768 << 10, keep_size: true };
    volume.run(&mut running, holes.map(punch).chain([Op::Unlink("deleted".into())]));
    until_stored_approaches(&volume, file_len / 4);
    running.until_collections_pass(0);
    let log = running.server.log();
    let report = log.lines().rfind(|line| line.contains("collected")).unwrap();
    assert!(["stored", "live", "reclaimable"].iter().all(|word| report.contains(word)), "{report}");
    running.mount.assert_holds(&volume.model);
    running.kill();
    volume.assert_intact();
}

fn a_file_that_is_open_but_unlinked_is_not_garbage(mut volume: Volume) {
    volume.store(&["file"], 2 * MIB);
    let (old, mut running) = (volume.segments_over(2 * MIB), volume.start(COLLECTING));
    let collections = running.collections();
    volume.run(&mut running, [Op::Hold("file".into()), Op::Unlink("file".into())]);
    volume.add(&mut running, "other", MIB);
    running.until_collections_pass(collections);
    let held = Target::Held(0);
    assert!(running.mount.read(&held, 0, 2 * MIB) == Ok(volume.model.contents(&held).read(0, 2 * MIB)));
    volume.run(&mut running, [Op::Release(0)]);
    volume.until_deleted(&old);
}

#[test]
#[ignore = "takes minutes"]
fn long_an_unlinked_file_goes_after_a_crash_once_its_client_cannot_return() {
    let mut volume = Volume::new();
    let mut running = volume.start(COLLECTING);
    volume.add(&mut running, "file", 2 * MIB);
    volume.run(&mut running, [Op::Hold("file".into()), Op::Unlink("file".into()), Op::Fsync]);
    running.kill();
    let _successor = volume.start(COLLECTING);
    assert!(within(Duration::from_secs(240), || volume.segments_over(MIB).is_empty()));
}

#[test]
fn a_server_that_is_never_quiet_collects_too() {
    let mut volume = Volume::new();
    let mut running = volume.start(Setup::ROOMY);
    volume.add(&mut running, "file", 8 * MIB);
    let old = volume.segments_over(MIB);
    (0..40).for_each(|_| volume.write(&mut running, "file", 0, 8 * MIB));
    volume.until_deleted(&old);
    running.stop();
    volume.assert_intact();
}

#[test]
fn the_tiny_segments_of_many_fsyncs_are_merged() {
    let mut volume = Volume::new();
    let mut running = volume.start(COLLECTING);
    (0..150).for_each(|number| volume.add(&mut running, &format!("file{number}"), 7 * KIB));
    until("few segments are left", || volume.segments().len() < 64);
    running.kill();
    volume.assert_intact();
}

#[test]
fn a_fragmented_file_is_put_in_order() {
    const LEN: usize = 8 * MIB;
    let mut volume = Volume::new();
    let mut running = volume.start(Setup::ROOMY);
    let mut offsets: Vec<_> = (0..LEN).step_by(4 * KIB).collect();
    volume.rng.shuffle(&mut offsets);
    volume.run(&mut running, [Op::Create("file".into())]);
    offsets.into_iter().for_each(|offset| volume.write(&mut running, "file", offset, 4 * KIB));
    running.stop();

    let running = volume.start(COLLECTING);
    running.until_collections_pass(0);
    running.stop();
    let mut cold = volume.node(Setup::ROOMY).without_disk_cache().start();
    cold.node.take(|_| true);
    cold.mount.assert_holds(&volume.model);
    let gets = cold.node.take(gets_segment).len();
    assert!(gets <= LEN / (128 * KIB), "{gets} GETs");
}

#[test]
fn deleting_a_huge_file_waits_for_nothing() {
    const EXTENTS: usize = 12_000;
    let mut volume = Volume::new();
    let mut running = volume.start(Setup::ROOMY);
    let (fid, block) = (running.mount.client.create(ROOT, "huge", 0o644).unwrap(), volume.rng.noise(512));
    (0..EXTENTS).for_each(|number| running.mount.client.write(fid, (number * 100 * MIB) as u64, &block).unwrap());
    running.stop();

    let (old, mut running) = (volume.segments_over(MIB), volume.start(Setup { collect_after_secs: 3, ..COLLECTING }));
    running.mount.client.walk(ROOT, "huge").and_then(|fid| running.mount.client.clunk(fid)).unwrap();
    // It may look up the file's first pages, but neither all of them nor any data.
    let mut lookups = 0;
    let hold = running.node.hold(move |request: &Request| {
        lookups += 1;
        lookups > 40 || !is(request, Method::Get, "index/")
    });
    running.mount.apply(&Op::Unlink("huge".into())).unwrap();
    hold.release();
    volume.until_deleted(&old);
    running.mount.assert_holds(&volume.model);
}
