//! The disk cache saves requests, and nothing that happens to it can do more than cost them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::kit::{KIB, MIB, Op, Setup, files_below};
use crate::support::{COLLECTING, Node, Running, Volume, gets_segment, until};

const LEN: usize = 10 * MIB;

fn cache_files(node: &Node) -> Vec<PathBuf> {
    Some(node.site.cache_dir()).filter(|dir| dir.exists()).map(|dir| files_below(&dir)).unwrap_or_default()
}

/// The files are sparse, and may be evicted while we look.
fn cached_len(node: &Node) -> usize {
    cache_files(node).iter().flat_map(fs::metadata).map(|file| file.blocks() as usize * 512).sum()
}

fn stop_when_cached(running: Running) -> Node {
    until("the file is cached", || cached_len(&running.node) >= LEN);
    running.stop()
}

/// A node that has uploaded `file`.
fn warm(volume: &mut Volume) -> Node {
    let mut running = volume.start(Setup::ROOMY);
    volume.add(&mut running, "file", LEN);
    stop_when_cached(running)
}

/// Starts the node and reads everything. Returns how many GETs the reading took.
fn read_all(volume: &Volume, node: Node) -> (Running, usize) {
    let mut running = node.start();
    running.node.take(|_| true);
    running.mount.assert_holds(&volume.model);
    let gets = running.node.take(gets_segment).len();
    (running, gets)
}

#[test]
fn uploads_and_downloads_are_still_cached_after_a_restart() {
    let mut volume = Volume::new();
    let writer = warm(&mut volume);
    assert_eq!(read_all(&volume, writer).1, 0);

    let (reader, gets) = read_all(&volume, volume.node(Setup::ROOMY));
    assert!(gets > 0);
    assert_eq!(read_all(&volume, stop_when_cached(reader)).1, 0);
}

#[test]
fn a_damaged_cache_falls_back_on_the_bucket() {
    let mut volume = Volume::new();
    let mut node = warm(&mut volume);
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.iter_mut().step_by(100 * KIB).for_each(|byte| *byte ^= 1),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.fill(0),
        |bytes| bytes.rotate_left(4 * KIB),
    ];
    let originals: Vec<_> = cache_files(&node).into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
    for damage in damages {
        for (mut bytes, path) in originals.iter().filter(|(bytes, _)| bytes.len() > MIB).cloned() {
            damage(&mut bytes);
            fs::write(path, bytes).unwrap();
        }
        let (running, gets) = read_all(&volume, node);
        assert!(gets > 0, "the damage was not to anything that is read");
        node = running.stop();
    }
}

#[test]
fn a_cache_that_is_emptied_under_the_server_is_not_missed() {
    let mut volume = Volume::new();
    let mut running = warm(&mut volume).start();
    fs::remove_dir_all(running.node.site.cache_dir()).unwrap();
    volume.add(&mut running, "more", MIB);
    running.mount.assert_holds(&volume.model);
    running.stop();
}

/// Its segments have the same names and the same layout.
#[test]
fn a_cache_of_another_volume_is_not_believed() {
    let (node, mut other) = (warm(&mut Volume::new()), Volume::new());
    other.rng.word();
    other.store(&["file"], LEN);
    let (storage, _port) = other.medium.connect();
    node.with(|site| site.storage = storage).start().mount.assert_holds(&other.model);
}

#[test]
fn the_cache_keeps_to_its_size() {
    const SIZE: usize = 20_000_000;
    let mut volume = Volume::new();
    let node = volume.node(Setup { memory_gb: 0.02, ..Setup::ROOMY });
    let mut running = node.with(|site| site.disk_cache_gb = SIZE as f64 / 1e9).start();
    volume.add(&mut running, "file", 3 * SIZE);
    running.mount.assert_holds(&volume.model);
    let node = running.stop();
    assert!((SIZE / 4..=SIZE).contains(&cached_len(&node)), "{} bytes are cached", cached_len(&node));

    let running = node.with(|site| site.disk_cache_gb /= 4.0).start();
    until("the cache has shrunk to its new size", || cached_len(&running.node) <= SIZE / 4);
}

#[test]
fn a_size_of_zero_disables_the_cache() {
    let mut volume = Volume::new();
    let mut running = volume.node(Setup::TINY).without_disk_cache().start();
    volume.add(&mut running, "file", 2 * MIB);
    running.mount.assert_holds(&volume.model);
    assert_eq!(cached_len(&running.stop()), 0);
}

#[test]
fn collected_segments_leave_the_cache() {
    let mut volume = Volume::new();
    let mut running = volume.start(COLLECTING);
    volume.add(&mut running, "file", LEN);
    until("the file is cached", || cached_len(&running.node) >= LEN);
    volume.run(&mut running, [Op::Unlink("file".into())]);
    until("the cache has let go of it", || cached_len(&running.node) < MIB);
}
