//! The leader of a Connected pair is lost, and nothing else is.

use std::time::Instant;

use zf_harness::{Errno, ROOT};
use zf_test_s3::S3;
use zf_wire::consts::open;
use zf_wire::{Data, Envelope, Reply, Request, Tag};

use crate::bucket::{COLLECTING, Medium};
use crate::kit::{MIB, Model, Mount, Op, Rng, Setup};
use crate::support::{GRACE, InFlight, Load, Pair, fsync_under, until};

fn killed_leaders_are_replaced(medium: Medium) {
    let mut pair = Pair::start_on(medium, Setup::ROOMY);
    let (load, token) = (Load::start(&pair), pair.leader.token());
    for (in_flight, failovers) in [(InFlight::Accepted, 1), (InFlight::Unshipped, 2)] {
        pair.kill_leader_with(in_flight);
        pair.until_takeover();
        assert_eq!((pair.leader.logged("without a grace"), pair.leader.logged("waiting out the grace")), (1, 0));
        assert_eq!((pair.leader.token(), pair.leader.status().failovers), (token, failovers));
        load.until_progress();
        pair.rejoin();
    }
    load.finish(&pair.leader);
    pair.standby.stop();
    pair.stop_and_fsck();
}

#[test]
fn a_killed_leader_is_replaced_without_a_grace_and_no_client_notices() {
    killed_leaders_are_replaced(Medium::InProcess(S3::start()));
}

#[test]
fn a_killed_leader_is_replaced_in_a_directory() {
    killed_leaders_are_replaced(Medium::directory());
}

#[test]
#[ignore = "needs MinIO"]
fn minio_a_killed_leader_is_replaced() {
    killed_leaders_are_replaced(Medium::minio(None));
}

#[test]
fn connected_means_ready_from_the_first_instant() {
    let mut pair = Pair::new(Medium::InProcess(S3::start()), Setup::ROOMY);
    pair.leader.start();
    pair.until_solo();
    let (mut model, token) = (Model::default(), pair.leader.token());
    pair.leader.mount().run(&mut model, [Op::Create("solo".into()), Op::write("solo", 0, Rng(0).noise(MIB))]);
    pair.standby.start();
    until("the leader logs the connection", || pair.leader.logged("standby connected") > 0);
    pair.kill_leader();

    pair.until_takeover();
    pair.leader.mount().assert_holds(&model);
    assert_eq!(fsync_under(&mut pair.leader.client(), token), Ok(()));
}

#[test]
fn a_lost_host_is_replaced_only_after_the_grace() {
    let mut pair = Pair::start();
    let load = Load::start(&pair);
    pair.freeze_leader();
    let lost_at = Instant::now();
    // Its ports refuse connections, which proves nothing.
    pair.leader.kill_with_witness();
    pair.until_takeover();
    assert!(lost_at.elapsed() >= GRACE);
    assert_eq!((pair.leader.logged("without a grace"), pair.leader.logged("waiting out the grace")), (0, 1));
    pair.rejoin();
    load.finish(&pair.leader);
}

#[test]
fn a_restarted_leader_proves_its_own_end_and_leaves_the_tail_to_the_standby() {
    let mut pair = Pair::start();
    let load = Load::start(&pair);
    pair.freeze_leader();
    // However long the start takes, the standby must not come to suspect the silence first.
    pair.standby.freeze();
    pair.leader.kill_with_witness();
    pair.leader.start();
    pair.leader.until_hindered();
    pair.standby.thaw();

    pair.until_takeover();
    assert_eq!(pair.leader.logged("without a grace"), 1);
    pair.until_connected();
    load.finish(&pair.leader);
}

fn a_paused_leader_is_harmless(medium: Medium) {
    let mut pair = Pair::start_on(medium, COLLECTING);
    let (load, mut model, mut rng) = (Load::start(&pair), Model::default(), Rng(0));
    let mut client = pair.leader.client();
    client.mkdir(ROOT, "dir", 0o777).unwrap();
    let ops = [Op::Create("file".into()), Op::write("file", 0, rng.noise(3 * MIB)), Op::Fsync];
    Mount::below(pair.leader.server(), "dir").run(&mut model, ops);
    let fid = client.open(ROOT, "dir/file", open::RDWR).unwrap();
    pair.freeze_leader();
    let frozen_at = Instant::now();

    pair.until_takeover();
    assert!(frozen_at.elapsed() >= GRACE);
    load.finish(&pair.leader);
    let old: Vec<_> = pair.medium.list("log").into_iter().filter(|(_, len)| *len >= MIB).collect();
    let mut mount = Mount::below(pair.leader.server(), "dir");
    mount.run(&mut model, [Op::write("file", 0, rng.noise(3 * MIB)), Op::Fsync]);
    until("the old leader's segments are collected", || {
        let stored = pair.medium.list("log");
        !old.iter().any(|(name, _)| stored.contains_key(name))
    });

    // These wait in its socket, and so race with its first look at the clock.
    let requests = [
        Request::Getlineage {},
        Request::Read { fid, offset: 0, count: 100 },
        Request::Write { fid, offset: 0, data: Data(b"from a zombie") },
        Request::Fsync { fid, datasync: 0 },
    ];
    (1..).zip(requests).for_each(|(tag, request)| client.send(Tag(tag), Envelope::default(), request).unwrap());
    pair.standby.thaw();
    while let Ok((tag, reply)) = client.receive() {
        let sends_away = |ecode| [Errno::NOTCONN, Errno::SHUTDOWN].contains(&Errno::from_raw_os_error(ecode));
        assert!(tag == Tag::NONE || matches!(reply, Reply::Lerror { ecode } if sends_away(ecode as i32)), "{reply:?}");
    }
    pair.standby.assert_deposed();

    mount.run(&mut model, [Op::Create("later".into()), Op::Fsync]);
    mount.assert_tree(&model);
    pair.stop_and_fsck();
}

#[test]
fn a_thawed_leader_answers_nothing_and_harms_nothing() {
    a_paused_leader_is_harmless(Medium::InProcess(S3::start()));
}

#[test]
#[ignore = "needs MinIO"]
fn minio_a_thawed_leader_answers_nothing_and_harms_nothing() {
    a_paused_leader_is_harmless(Medium::minio(None));
}
