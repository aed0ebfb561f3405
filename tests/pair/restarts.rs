//! Faults that can lose acknowledged writes. Whenever they might have, fsync says so.

use std::time::{Duration, Instant};
use std::{mem, thread};

use zerofs_client_04::Client;
use zf_harness::Errno;

use crate::bucket::Medium;
use crate::kit::{History, KIB, Model, Op, Rng, Setup};
use crate::support::{GRACE, Pair, fsync_under, until};

#[test]
fn when_both_nodes_die_neither_leads_until_it_has_heard_the_other() {
    let (mut pair, mut history, mut rng) = (Pair::start(), History::new(Setup::ROOMY), Rng(1));
    let mut mount = history.resume_after_crash(pair.leader.server());
    for leader_is_first in [true, false] {
        history.work(&mut mount, &mut rng, 40);
        pair.kill_both();
        let (first, second) =
            if leader_is_first { (&mut pair.leader, &mut pair.standby) } else { (&mut pair.standby, &mut pair.leader) };
        first.start();
        first.until_hindered();
        second.start();
        pair.leader.until_serving();
        mount = history.resume_after_crash(pair.leader.server());
    }
    pair.until_connected();
}

#[test]
fn with_sync_writes_no_fault_loses_a_write_or_the_token() {
    let setup = Setup { sync_writes: true, ..Setup::ROOMY };
    let (mut pair, mut history, mut rng) = (Pair::start_with(setup), History::new(setup), Rng(2));
    let mut mount = history.resume_after_crash(pair.leader.server());
    history.work(&mut mount, &mut rng, 30);
    pair.kill_leader();
    pair.until_takeover();
    mount = history.resume_after_crash(pair.leader.server());

    pair.rejoin();
    history.work(&mut mount, &mut rng, 30);
    pair.kill_both();
    pair.leader.start();
    pair.standby.start();
    pair.leader.until_serving();
    history.resume_after_crash(pair.leader.server());
}

#[test]
fn after_a_crash_in_solo_fsync_fails_exactly_where_writes_may_be_lost() {
    let (mut pair, runtime) = (Pair::start(), tokio::runtime::Runtime::new().unwrap());
    pair.standby.kill();
    pair.until_solo();
    let (client, synced, unsynced) = runtime.block_on(async {
        let client = Client::connect_multi(&[pair.leader.address(), pair.standby.address()]).await.unwrap();
        let (synced, unsynced) = (client.create("/synced").await.unwrap(), client.create("/unsynced").await.unwrap());
        synced.write_at(0, b"safe").await.unwrap();
        client.sync().await.unwrap();
        unsynced.write_at(0, b"at risk").await.unwrap();
        (client, synced, unsynced)
    });
    pair.leader.kill();
    pair.leader.start();
    pair.leader.until_serving();
    assert_eq!(pair.leader.logged("without a grace"), 1);

    // The loss is remembered through a takeover that loses nothing more.
    pair.rejoin();
    pair.kill_leader();
    pair.until_takeover();
    runtime.block_on(async {
        synced.sync_all().await.unwrap();
        assert_eq!(client.read("/synced").await.unwrap(), "safe");
        assert_eq!(unsynced.sync_all().await.map_err(|error| error.to_errno()), Err(Errno::STALE.raw_os_error()));
        unsynced.write_at(0, b"written again").await.unwrap();
        unsynced.sync_all().await.unwrap();
    });
}

#[test]
fn silence_is_not_permission_but_force_recovery_is() {
    let (mut pair, mut model) = (Pair::start(), Model::default());
    pair.kill_leader();
    pair.until_takeover();
    let token = pair.leader.token();
    pair.leader.mount().run(&mut model, [Op::Create("after the failover".into()), Op::Fsync]);
    pair.leader.kill();

    pair.standby.start();
    pair.standby.until_hindered();
    pair.standby.stop();
    pair.standby.configure_forced();
    let forced_at = Instant::now();
    pair.standby.start();
    pair.until_takeover();
    assert!(forced_at.elapsed() >= GRACE, "nothing proved that the last leader had ended");
    pair.leader.mount().assert_holds(&model);
    assert_eq!(fsync_under(&mut pair.leader.client(), token), Err(Errno::STALE));

    // The place of the lost node is free for one of another name.
    pair.leader.stop();
    pair.leader.configure_paired("leader");
    pair.leader.start();
    pair.leader.until_serving();
    pair.standby.id = "c";
    pair.standby.configure_paired("standby");
    pair.rejoin();
}

#[test]
fn force_recovery_beside_a_busy_leader_deposes_it_and_loses_nothing_synced() {
    let (mut pair, mut history, mut rng) = (Pair::start(), History::new(Setup::ROOMY), Rng(4));
    let mut mount = history.resume_after_crash(pair.leader.server());
    pair.standby.stop();
    pair.standby.configure_forced();
    pair.standby.start();
    until("the leader stops answering", || !history.send_random(&mut mount, &mut rng));
    assert!(!pair.standby.status().serving, "both nodes have served");
    pair.leader.assert_deposed();
    pair.until_takeover();
    history.resume_after_crash(pair.leader.server());
}

#[test]
fn a_standby_that_was_left_behind_does_not_lead_and_its_tail_is_void_later() {
    let (mut pair, mut model, mut rng) = (Pair::start(), Model::default(), Rng(3));
    let mut mount = pair.leader.mount();
    mount.run(&mut model, [Op::Create("file".into()), Op::Fsync]);
    pair.until_connected();
    // This is longer than all that the next term writes, so some of its positions never recur.
    mount.run(&mut model.clone(), [Op::write("file", 0, rng.noise(64 * KIB))]);
    pair.cut();
    pair.until_solo();
    pair.leader.kill();
    pair.standby.until_hindered();

    pair.leader.start();
    pair.leader.until_serving();
    let token = pair.leader.token();
    let emptied = Op::Truncate { target: "file".into(), size: 0 };
    pair.leader.mount().run(&mut model, [emptied, Op::write("file", 0, rng.noise(KIB)), Op::Fsync]);
    pair.leader.stop();

    pair.until_takeover();
    pair.leader.mount().assert_holds(&model);
    assert_eq!(fsync_under(&mut pair.leader.client(), token), Ok(()));
    pair.stop_and_fsck();
}

#[test]
fn the_role_in_the_file_decides_only_the_first_start() {
    let mut pair = Pair::new(Medium::directory(), Setup::ROOMY);
    pair.standby.start();
    pair.standby.until("says why it waits", |status| status.note.is_some());
    assert!(!pair.standby.admits_clients());
    pair.leader.start();
    pair.until_connected();
    assert_eq!(pair.leader.logged("waiting out the grace"), 0);

    pair.standby.stop();
    pair.leader.stop();
    mem::swap(&mut pair.leader, &mut pair.standby);
    pair.leader.start();
    pair.leader.until_serving();
    pair.rejoin();
    thread::sleep(Duration::from_secs(1));
    assert!(pair.leader.admits_clients() && !pair.standby.admits_clients());
}
