//! SIGTERM and `switchover`.

use std::thread;
use std::time::Duration;

use zf_admin::Role;
use zf_harness::Signal;
use zf_test_s3::{Action, Method};

use crate::bucket::{Medium, redis_url, until_reached};
use crate::kit::{MIB, Model, Op, Rng, Setup};
use crate::support::{Load, Pair, fsync_under, touches_marker};

#[test]
fn a_rolling_restart_goes_unnoticed() {
    let mut pair = Pair::start();
    let (load, token) = (Load::start(&pair), pair.leader.token());
    pair.standby.stop();
    pair.until_solo();
    load.until_progress();
    for _ in 0..2 {
        pair.rejoin();
        pair.leader.stop();
        pair.until_takeover();
        assert_eq!((pair.leader.logged("waiting out the grace"), pair.leader.token()), (0, token));
        load.until_progress();
    }
    load.finish(&pair.leader);
}

#[test]
fn a_switchover_makes_the_same_process_the_standby() {
    let mut pair = Pair::start();
    let load = Load::start(&pair);
    pair.standby.run("switchover", &[]).expect_err("a standby has nothing to hand over");
    for failovers in 1..=2 {
        pair.switch_over();
        pair.until_connected();
        assert!(!pair.standby.has_exited() && !pair.standby.admits_clients());
        assert_eq!((pair.leader.logged("waiting out the grace"), pair.leader.status().failovers), (0, failovers));
        load.until_progress();
    }
    // The first leader leads again, and has a witness again.
    pair.kill_leader();
    pair.until_takeover();
    assert_eq!(pair.leader.logged("waiting out the grace"), 0);

    pair.leader.run("switchover", &[]).expect_err("in Solo there is nobody to hand over to");
    assert_eq!(pair.leader.status().role, Role::Leader);
    load.finish(&pair.leader);
}

#[test]
fn after_a_clean_stop_either_node_leads_alone_and_keeps_the_token() {
    let mut pair = Pair::start();
    let load = Load::start(&pair);
    pair.standby.stop();
    pair.until_solo();
    load.until_progress();
    pair.leader.stop();

    pair.standby.start();
    pair.until_takeover();
    assert_eq!(pair.leader.logged("waiting out the grace"), 0);
    load.until_progress();
    pair.leader.stop();
    pair.leader.start();
    pair.leader.until_serving();
    assert_eq!(pair.leader.logged("waiting out the grace"), 0);
    load.finish(&pair.leader);
}

#[test]
fn a_leader_whose_standby_cannot_take_over_stores_everything_itself() {
    let mut pair = Pair::start();
    let (mut model, token) = (Model::default(), pair.leader.token());
    pair.leader.mount().run(&mut model, [Op::Create("file".into()), Op::write("file", 0, Rng(0).noise(MIB))]);
    pair.until_connected();
    pair.standby.freeze();
    pair.leader.stop();
    pair.standby.kill();

    pair.leader.start();
    pair.leader.until_serving();
    pair.leader.mount().assert_holds(&model);
    assert_eq!(fsync_under(&mut pair.leader.client(), token), Ok(()));
}

#[test]
fn stopping_both_nodes_at_once_loses_nothing() {
    let mut pair = Pair::start();
    let load = Load::start(&pair);
    pair.standby.server().signal(Signal::TERM);
    pair.leader.stop();
    pair.standby.stop();

    pair.leader.start();
    pair.standby.start();
    load.until_progress();
    load.finish(if pair.leader.admits_clients() { &pair.leader } else { &pair.standby });
}

#[test]
fn a_standby_that_has_the_only_copy_stores_it_before_it_stops() {
    let mut pair = Pair::start();
    let (mut model, token) = (Model::default(), pair.leader.token());
    pair.leader.mount().run(&mut model, [Op::Create("file".into()), Op::write("file", 0, Rng(0).noise(1000))]);
    // What it knows of the marker stays outdated for as long as can be.
    pair.standby.node.endpoint().always(touches_marker, Action::Delay(Duration::from_millis(300)));
    pair.freeze_leader();
    pair.leader.kill_with_witness();
    thread::sleep(Duration::from_millis(500));
    pair.standby.server().signal(Signal::TERM);
    let (code, log) = pair.standby.until_exit();
    assert!(code == Some(0) && !log.contains("force_recovery"), "{log}");

    pair.leader.start();
    pair.leader.until_serving();
    pair.leader.mount().assert_holds(&model);
    assert_eq!(fsync_under(&mut pair.leader.client(), token), Ok(()));
}

#[test]
#[ignore = "needs MinIO and Redis"]
fn redis_a_pair_changes_places_through_the_adapter() {
    let mut pair = Pair::start_on(Medium::minio(Some(redis_url())), Setup::ROOMY);
    let load = Load::start(&pair);
    pair.switch_over();
    load.until_progress();
    load.finish(&pair.leader);
}

#[test]
fn a_leader_that_lacks_the_store_can_hand_over() {
    for sync_writes in [false, true] {
        let mut pair = Pair::start_with(Setup { sync_writes, ..Setup::ROOMY });
        let load = Load::start(&pair);
        load.until_progress();
        pair.until_connected();
        let outage = pair.leader.node.hold(|request| !touches_marker(request) || request.method == Method::Get);
        until_reached(&outage);
        pair.switch_over();
        load.until_progress();
        outage.release();
        load.finish(&pair.leader);
    }
}
