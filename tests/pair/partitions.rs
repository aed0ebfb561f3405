//! Nodes that run, and cannot reach each other or the store.

use std::thread;
use std::time::{Duration, Instant};

use zf_admin::{Mode, Role};
use zf_harness::{Errno, ROOT};
use zf_test_s3::Action;

use crate::bucket::within;
use crate::support::{GRACE, Load, Pair, SUSPICION, until, until_undisturbed};

#[test]
fn of_two_nodes_that_lose_each_other_the_leader_goes_on() {
    let mut pair = Pair::start();
    let load = Load::start(&pair);
    pair.cut();
    pair.until_solo();
    load.until_progress();
    pair.standby.until_hindered();
    pair.heal();
    pair.until_connected();

    // Now only the leader's own connections fail.
    pair.leader.proxy.cut();
    pair.until_solo();
    load.until_progress();
    pair.reset();
    pair.until_connected();
    assert_eq!(pair.leader.status().failovers, 0);

    pair.kill_leader();
    pair.until_takeover();
    load.finish(&pair.leader);
}

#[test]
fn an_isolated_leader_falls_silent_before_its_successor_speaks() {
    let mut pair = Pair::start();
    let (load, mut reader) = (Load::start(&pair), pair.leader.client());
    pair.freeze_leader();
    pair.cut();
    let hold = pair.leader.node.hold(|_| true);
    let cut_at = Instant::now();
    pair.leader.thaw();

    // Its grant lets it answer reads for a while.
    let refusal = loop {
        match reader.stat(ROOT) {
            Ok(_) => assert!(!pair.standby.status().serving, "both nodes serve"),
            Err(errno) => break errno,
        }
        thread::sleep(Duration::from_millis(50));
    };
    assert!([Errno::NOTCONN, Errno::SHUTDOWN].contains(&refusal), "{refusal}");
    pair.until_takeover();
    assert!(cut_at.elapsed() >= GRACE);
    assert!(!pair.standby.status().serving && !pair.standby.admits_clients());
    load.until_progress();

    // All that it had sent to the store and to its peer arrives now.
    hold.release();
    pair.heal();
    pair.standby.assert_deposed();
    load.finish(&pair.leader);
    pair.stop_and_fsck();
}

#[test]
fn a_connected_pair_acknowledges_writes_while_the_store_is_paused() {
    let mut pair = Pair::start();
    let load = Load::start(&pair);
    until_undisturbed(|| {
        pair.until_connected();
        let holds = [&pair.leader, &pair.standby].map(|member| member.node.hold(|_| true));
        // Long enough for any grant from the marker to run out, and for connections to be closed.
        let is_disturbed = within(Duration::from_secs(7), || {
            thread::sleep(Duration::from_millis(100));
            pair.leader.status().mode != Some(Mode::Connected)
        });
        if !is_disturbed {
            assert!(pair.leader.status().serving);
            load.until_unsynced_progress();
        }
        holds.iter().for_each(|hold| hold.release());
        !is_disturbed
    });
    load.finish(&pair.leader);
    assert_eq!(pair.leader.status().failovers, 0);
}

#[test]
fn a_solo_leader_keeps_its_unflushed_log_through_a_pause_of_the_store() {
    let mut pair = Pair::start();
    let (load, token) = (Load::start(&pair), pair.leader.token());
    pair.standby.stop();
    pair.until_solo();
    let (mut client, hold, paused_at) = (pair.leader.client(), pair.leader.node.hold(|_| true), Instant::now());
    until("clients are sent away", || client.stat(ROOT).is_err());
    assert!(!pair.leader.status().serving && !pair.leader.admits_clients());
    thread::sleep(Duration::from_secs(10).saturating_sub(paused_at.elapsed()));

    hold.release();
    pair.leader.until_serving();
    assert_eq!(pair.leader.token(), token);
    load.finish(&pair.leader);
}

#[test]
fn a_standby_without_the_store_takes_over_only_when_it_has_it_back() {
    let mut pair = Pair::start();
    let load = Load::start(&pair);
    pair.standby.node.endpoint().always(|_| true, Action::Disconnect);
    load.until_progress();
    pair.kill_leader();
    thread::sleep(SUSPICION);
    assert!(pair.standby.status().role == Role::Standby && !pair.standby.admits_clients());

    pair.standby.node.endpoint().clear_hook();
    pair.until_takeover();
    load.finish(&pair.leader);
}
