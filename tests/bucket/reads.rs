//! What cold reads cost, in requests and in bytes.

use std::thread;
use std::time::Duration;

use zf_harness::ROOT;
use zf_test_s3::Request;
use zf_wire::consts::open;

use crate::kit::{KIB, MIB, Mount, Setup};
use crate::support::{Running, Volume, gets_segment, until, until_reached, within};

/// A server that has none of `file`, and has asked the store for nothing yet.
fn cold(len: usize, disk_cache_gb: f64) -> (Volume, Running) {
    let mut volume = Volume::new();
    volume.store(&["file"], len);
    let running = volume.node(Setup::ROOMY).with(|site| site.disk_cache_gb = disk_cache_gb).start();
    running.node.take(|_| true);
    (volume, running)
}

#[track_caller]
fn read(volume: &Volume, mount: &mut Mount, offset: usize, len: usize) {
    let expected = volume.model.contents(&"file".into()).read(offset as u64, len);
    assert!(mount.read(&"file".into(), offset as u64, len) == Ok(expected));
}

fn bytes(gets: &[Request]) -> usize {
    gets.iter().map(|get| get.range.clone().expect("every GET has a range").count()).sum()
}

#[test]
fn the_frames_of_one_read_share_a_request() {
    let (volume, mut running) = cold(2 * MIB, 0.0);
    read(&volume, &mut running.mount, MIB, MIB);
    let gets = running.node.take(gets_segment);
    assert!(gets.len() == 1 && bytes(&gets) < MIB + 64 * KIB, "{gets:?}");
    read(&volume, &mut running.mount, MIB, MIB);
    assert_eq!(running.node.take(gets_segment), []);
}

#[test]
fn random_reads_fetch_only_their_frames() {
    let (volume, mut running) = cold(16 * MIB, 0.0);
    let offsets = [9, 3, 14, 6, 1, 12].map(|mebibytes| mebibytes * MIB + 40 * KIB);
    offsets.iter().for_each(|&offset| read(&volume, &mut running.mount, offset, 4 * KIB));
    let gets = running.node.take(gets_segment);
    assert!(gets.len() == offsets.len() && bytes(&gets) <= offsets.len() * 40 * KIB, "{gets:?}");
}

#[test]
fn with_a_disk_cache_a_small_read_brings_its_neighbours() {
    let (volume, mut running) = cold(2 * MIB, 1.0);
    read(&volume, &mut running.mount, MIB + 100 * KIB, 4 * KIB);
    let gets = running.node.take(gets_segment);
    assert!(gets.len() == 1 && (200 * KIB..600 * KIB).contains(&bytes(&gets)), "{gets:?}");
}

#[test]
fn small_reads_warm_a_disk_cache_that_has_room_with_each_segment_once() {
    let (volume, mut running) = cold(3 * MIB, 1.0);
    (0..6).for_each(|number| read(&volume, &mut running.mount, number * 512 * KIB + 300 * KIB, 4 * KIB));
    let is_whole = |get: &&Request| get.range.as_ref().is_some_and(|range| range.start == 0 && range.end > MIB as u64);
    let mut gets = Vec::new();
    until("the segment is fetched whole", || {
        gets.extend(running.node.take(gets_segment));
        gets.iter().any(|get| is_whole(&get))
    });
    (0..6).for_each(|number| read(&volume, &mut running.mount, number * 512 * KIB + 40 * KIB, 4 * KIB));
    gets.extend(running.node.take(gets_segment));
    assert_eq!(gets.iter().filter(is_whole).count(), 1, "{gets:?}");
}

#[test]
fn readers_of_the_same_bytes_share_a_miss() {
    let (volume, running) = cold(2 * MIB, 0.0);
    let hold = running.node.hold(gets_segment);
    thread::scope(|scope| {
        for mut mount in [(); 8].map(|()| Mount::new(&running.server)) {
            let volume = &volume;
            scope.spawn(move || read(volume, &mut mount, MIB + 100 * KIB, 4 * KIB));
        }
        until_reached(&hold);
        within(Duration::from_millis(500), || hold.arrived() > 1);
        hold.release();
    });
    assert_eq!(running.node.take(gets_segment).len(), 1);
}

#[test]
fn a_sequential_reader_finds_its_data_fetched_ahead() {
    const LEN: usize = 32 * MIB;
    const STEP: usize = 128 * KIB;
    let (volume, mut running) = cold(LEN, 0.0);
    let fid = running.mount.client.open(ROOT, "file", open::RDONLY).unwrap();
    let (mut gets, mut longest_lead) = (Vec::new(), 0);
    for offset in (0..LEN).step_by(STEP) {
        let expected = volume.model.contents(&"file".into()).read(offset as u64, STEP);
        assert!(running.mount.client.read(fid, offset as u64, STEP as u32) == Ok(expected));
        gets.extend(running.node.take(gets_segment));
        longest_lead = bytes(&gets).saturating_sub(offset).max(longest_lead);
    }
    assert!(longest_lead > 2 * MIB, "it was never more than {longest_lead} bytes ahead");
    assert!(gets.len() <= LEN / STEP / 4, "{} GETs", gets.len());
    assert!(bytes(&gets) < LEN * 11 / 10, "{} bytes were fetched", bytes(&gets));
}
