//! The store gives answers that are easy to misread, and charges for every question.

use std::thread;
use std::time::{Duration, Instant};

use zf_test_s3::{Action, Method, Preconditions, Request, Support};

use crate::kit::{KIB, MIB, Op, Setup};
use crate::support::{COLLECTING, Running, Volume, first_attempts, is, puts_segment, side_by_side, until, within};

/// The documented budget.
const MOST_IDLE_REQUESTS_A_MINUTE: usize = 5;

/// Two whole lives of a server, in which `action` befalls the first attempt at each request that `matches`.
fn survives(matches: fn(&Request) -> bool, action: Action) {
    let mut volume = Volume::new();
    for path in ["first", "second"] {
        let node = volume.node(COLLECTING);
        node.endpoint().always(first_attempts(matches), action.clone());
        let mut running = node.start();
        running.mount.assert_holds(&volume.model);
        volume.add(&mut running, path, MIB);
        let old = volume.segments_over(MIB).pop().unwrap();
        volume.write(&mut running, path, 0, 5 * MIB);
        volume.until_deleted(&[old]);
        volume.add(&mut running, &format!("{path} again"), KIB);
        assert!(running.node.endpoint().requests().iter().any(matches));
        if path == "first" {
            running.kill()
        } else {
            running.stop()
        };
    }
    volume.assert_intact();
}

#[test]
fn a_server_recognises_its_own_write_after_a_lost_reply() {
    side_by_side(&[Action::LoseReply, Action::ServeAndRefuse(500)], 2, |action| {
        survives(|request| matches!(request.method, Method::Put | Method::Delete), action.clone());
    });
}

#[test]
fn a_conflict_is_neither_a_success_nor_a_rival() {
    survives(|request| request.condition.is_some(), Action::Refuse(409));
}

#[test]
fn throttling_is_waited_out() {
    survives(|_| true, Action::Refuse(503));
}

#[test]
fn a_short_body_is_never_taken_for_the_whole() {
    survives(|request| matches!(request.method, Method::Get | Method::List), Action::CutBody);
}

#[test]
fn a_lost_reply_does_not_make_a_rivals_object_ours() {
    let mut volume = Volume::new();
    let mut leader = volume.start(Setup::ROOMY);
    volume.add(&mut leader, "file", KIB);
    let successor = volume.start(Setup::ROOMY);
    leader.node.endpoint().once(puts_segment, Action::LoseReply);
    leader.assert_deposed();
    successor.kill();
    volume.assert_intact();
}

#[test]
fn a_store_without_working_conditions_is_refused() {
    let cases = [Support::NotImplemented, Support::Ignored, Support::AlwaysFails]
        .map(|broken| [(broken, broken), (broken, Support::Honoured), (Support::Honoured, broken)]);
    side_by_side(cases.as_flattened(), 3, |&(if_none_match, if_match)| {
        let volume = Volume::new();
        let node = volume.node(Setup::ROOMY);
        node.endpoint().set_preconditions(Preconditions { if_none_match, if_match });
        let missing = if if_none_match == Support::Honoured { "If-Match" } else { "If-None-Match" };
        node.assert_refused(&[missing, "conditional_put"]);
        assert_eq!(volume.s3().keys(""), [""; 0]);
    });
}

/// Leaves garbage in the log and in the index, and waits until the server has dealt with both and fallen silent.
fn settle(volume: &mut Volume) -> Running {
    let mut running = volume.start(Setup { flush_interval_secs: 5, ..COLLECTING });
    volume.add(&mut running, "file", MIB);
    volume.write(&mut running, "file", 0, MIB);
    running.until_collections_pass(0);
    until("old manifests are deleted", || {
        !running.node.take(|request| is(request, Method::Delete, "index/")).is_empty()
    });
    let began = Instant::now();
    while within(Duration::from_secs(12), || running.node.endpoint().requests().len() > 1) {
        assert!(began.elapsed() < Duration::from_secs(180), "never quiet: {:?}", running.node.take(|_| true));
        running.node.take(|_| true);
    }
    running
}

#[test]
fn an_idle_server_falls_silent_and_wakes_again() {
    let mut volume = Volume::new();
    let mut running = settle(&mut volume);
    let old = volume.segments_over(MIB);
    volume.run(&mut running, [Op::Unlink("file".into())]);
    volume.until_deleted(&old);
    running.stop();
}

#[test]
#[ignore = "takes ten minutes"]
fn long_an_idle_server_keeps_to_its_budget() {
    const MINUTES: usize = 10;
    let mut volume = Volume::new();
    let running = settle(&mut volume);
    running.node.take(|_| true);
    thread::sleep(Duration::from_secs(60 * MINUTES as u64));
    let requests = running.node.take(|_| true);
    eprintln!("{} requests in {MINUTES} minutes", requests.len());
    assert!(requests.len() < MINUTES * MOST_IDLE_REQUESTS_A_MINUTE, "{requests:#?}");
    running.stop();
}
