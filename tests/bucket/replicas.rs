//! Read replicas follow the log in the bucket.

use std::time::{Duration, Instant};

use zf_harness::{Errno, ROOT, Signal};
use zf_test_s3::Method;
use zf_wire::consts::open;

use crate::kit::{KIB, MIB, Op, Setup};
use crate::support::{COLLECTING, Medium, Running, Volume, assert_says, gets_segment, is, name, until, within};

on_every_bucket!(replicas_follow_through_checkpoints_collection_and_new_writers);

fn replica(volume: &Volume, setup: Setup) -> Running {
    volume.node(setup).without_disk_cache().start_as(&["--read-only"])
}

fn replicas_follow_through_checkpoints_collection_and_new_writers(mut volume: Volume) {
    let mut writer = volume.start(Setup { collect_after_secs: 1, ..Setup::TINY });
    let first = volume.churn(&mut writer, 50, "start");
    let mut replicas = [Setup::TINY, Setup::ROOMY].map(|setup| replica(&volume, setup));
    // It has all that is durable before it serves.
    replicas.iter_mut().for_each(|replica| replica.mount.assert_tree(&first));
    for round in 0..6 {
        writer = match round % 3 {
            0 => writer,
            1 => writer.stop().start(),
            _ => writer.kill().start(),
        };
        let marker = format!("round {round}");
        let now = volume.churn(&mut writer, 80, &marker);
        replicas.iter_mut().for_each(|replica| replica.until_it_shows(&now, &marker));
    }
    for mut replica in replicas {
        assert_eq!(replica.mount.apply(&Op::Create("new".into())), Err(Errno::ROFS));
        replica.stop();
    }
    assert_eq!(volume.medium.list("replicas").len(), 0);
}

#[test]
fn a_replica_shows_only_what_is_durable_and_writes_only_its_pin() {
    let mut volume = Volume::new();
    let mut writer = volume.start(Setup::ROOMY);
    let mut replica = replica(&volume, Setup::ROOMY);
    volume.run(&mut writer, [Op::Create("file".into())]);
    assert!(!within(Duration::from_millis(1500), || replica.mount.client.walk(ROOT, "file").is_ok()));
    writer.node.site.ask(&["flush"]).unwrap();
    replica.until_it_shows(&volume.model, "file");
    let writes = replica.node.take(|request| [Method::Put, Method::Delete].contains(&request.method));
    assert!(!writes.is_empty() && writes.iter().all(|request| name(request).starts_with("replicas/")), "{writes:?}");
}

/// Leaves a replica that has opened `file` but has none of its data, and the segments that hold that.
fn with_cold_file(volume: &mut Volume) -> (Running, Running, Vec<String>) {
    let mut writer = volume.start(COLLECTING);
    volume.add(&mut writer, "file", 2 * MIB);
    let mut replica = replica(volume, Setup::ROOMY);
    replica.mount.client.open(ROOT, "file", open::RDONLY).unwrap();
    (writer, replica, volume.segments_over(MIB))
}

#[test]
fn nothing_is_collected_that_a_slow_replica_can_still_read() {
    let mut volume = Volume::new();
    let (mut writer, mut replica, segments) = with_cold_file(&mut volume);
    let (old, stuck) = (volume.model.clone(), replica.node.hold(|request| is(request, Method::List, "")));
    until("the replica is stuck", || stuck.arrived() > 0);
    writer.node.endpoint().take_requests();
    volume.run(&mut writer, [Op::Unlink("file".into()), Op::Create("gone".into()), Op::Fsync]);
    let asks =
        || writer.node.endpoint().requests().iter().filter(|request| is(request, Method::Get, "replicas/")).count();
    until("the collector waits, or does not", || asks() > 3 || !volume.segments().contains_key(&segments[0]));
    replica.mount.assert_tree(&old);

    replica.node.endpoint().clear_hook();
    stuck.release();
    volume.until_deleted(&segments);
    replica.until_it_shows(&volume.model, "gone");
    assert!(!writer.server.log().contains("giving up"));
}

#[test]
fn a_read_under_way_on_a_replica_keeps_its_segment() {
    let mut volume = Volume::new();
    let (mut writer, mut replica, segments) = with_cold_file(&mut volume);
    let expected = volume.model.contents(&"file".into()).read(0, KIB);
    let slow = replica.node.hold(|request| gets_segment(request) && request.range.is_some());
    std::thread::scope(|scope| {
        let read = scope.spawn(|| replica.mount.read(&"file".into(), 0, KIB));
        until("the read is on its way", || slow.arrived() > 0);
        volume.run(&mut writer, [Op::Unlink("file".into()), Op::Fsync]);
        until("a collection begins", || {
            writer.node.endpoint().requests().iter().any(|request| is(request, Method::Get, "replicas/"))
        });
        within(Duration::from_secs(5), || !volume.segments().contains_key(&segments[0]));
        slow.release();
        assert_eq!(read.join().unwrap(), Ok(expected));
    });
    volume.until_deleted(&segments);
}

#[test]
fn a_replica_whose_log_has_gone_starts_over_under_its_clients() {
    let mut volume = Volume::new();
    let (mut writer, mut replica, _) = with_cold_file(&mut volume);
    let handle = replica.mount.client.open(ROOT, "file", open::RDONLY).unwrap();
    replica.server.signal(Signal::STOP);
    // As the collector does after a minute.
    until("it has no pin", || {
        !within(Duration::from_millis(300), || {
            volume.medium.list("replicas").keys().inspect(|pin| volume.medium.remove(pin)).count() > 0
        })
    });
    let before = volume.segments();
    volume.add(&mut writer, "passing", 2 * MIB);
    let unseen: Vec<_> = volume.segments_over(MIB).into_iter().filter(|name| !before.contains_key(name)).collect();
    volume.run(&mut writer, [Op::Unlink("passing".into())]);
    volume.write(&mut writer, "file", 0, 2 * MIB);
    let now = volume.churn(&mut writer, 0, "last");
    volume.until_deleted(&unseen);

    replica.server.signal(Signal::CONT);
    replica.until_it_shows(&now, "last");
    assert_eq!(replica.mount.client.read(handle, 0, 99).unwrap(), now.contents(&"file".into()).read(0, 99));
    assert!(replica.server.log().contains("starts over"));
}

#[test]
fn a_replica_follows_a_restore() {
    let mut volume = Volume::new();
    let mut writer = volume.start(Setup::ROOMY);
    let then = volume.churn(&mut writer, 50, "first");
    writer.checkpoint("create", "then");
    volume.churn(&mut writer, 50, "second");
    let mut replica = replica(&volume, Setup::ROOMY);
    replica.mount.assert_tree(&volume.model);

    let node = writer.stop();
    node.site.ask(&["checkpoint", "restore", "then"]).unwrap();
    until("the restore shows", || replica.mount.client.walk(ROOT, "second").is_err());
    replica.mount.assert_tree(&then);
    volume.model = then;
    let now = volume.churn(&mut node.start(), 50, "third");
    replica.until_it_shows(&now, "third");
}

#[test]
fn a_replica_needs_a_volume_in_a_bucket() {
    let (empty, directory) = (Volume::new(), Volume::on(Medium::directory()));
    assert_says(empty.node(Setup::ROOMY).site.ask(&["run", "--read-only"]), "there is no volume");
    assert_eq!(empty.medium.list("").len(), 0);
    let writer = directory.start(Setup::ROOMY);
    assert_says(writer.node.site.ask(&["run", "--read-only", "--listen", "127.0.0.1:0"]), "only a bucket has replicas");
}

#[test]
#[ignore = "waits for a minute"]
fn long_a_replica_that_is_cut_off_falls_silent_and_then_holds_nothing_back() {
    let mut volume = Volume::new();
    let (mut writer, mut replica, segments) = with_cold_file(&mut volume);
    let (began, cut) = (Instant::now(), replica.node.hold(|request| !gets_segment(request)));
    until("the replica is stuck", || cut.arrived() > 0);
    volume.run(&mut writer, [Op::Unlink("file".into()), Op::Fsync]);
    volume.until_deleted(&segments);
    assert!(began.elapsed() > Duration::from_secs(60) && writer.server.log().contains("giving up on a replica"));
    until("its pin is removed", || volume.medium.list("replicas").is_empty());

    std::thread::scope(|scope| {
        let lookup = scope.spawn(|| replica.mount.client.walk(ROOT, "file"));
        assert!(!within(Duration::from_secs(2), || lookup.is_finished()), "it answered from what has been collected");
        replica.node.endpoint().clear_hook();
        cut.release();
        assert_eq!(lookup.join().unwrap(), Err(Errno::NOENT));
    });
}
