//! Swaps of the marker whose outcome their author does not learn.

use zf_admin::Role;
use zf_test_s3::{Action, Hold, Request, S3};

use crate::bucket::Medium;
use crate::kit::Setup;
use crate::support::{Load, Pair, swaps_marker, until};

#[test]
fn a_node_recognises_its_own_swap_when_the_reply_is_lost() {
    let mut pair = Pair::new(Medium::InProcess(S3::start()), Setup::ROOMY);
    for (member, fault) in [(&pair.leader, Action::LoseReply), (&pair.standby, Action::ServeAndRefuse(500))] {
        // Retries name the same version, and are answered.
        let mut seen = Vec::new();
        let is_first_attempt = move |request: &Request| {
            let is_first = swaps_marker(request) && !seen.contains(&request.condition);
            seen.extend(is_first.then(|| request.condition.clone()));
            is_first
        };
        member.node.endpoint().always(is_first_attempt, fault);
    }
    pair.leader.start();
    pair.rejoin();
    let load = Load::start(&pair);
    pair.kill_leader();
    pair.until_takeover();
    pair.rejoin();
    pair.standby.kill();
    pair.until_solo();
    load.until_progress();
    pair.leader.stop();
    pair.standby.start();
    pair.until_takeover();
    load.finish(&pair.leader);
}

#[test]
fn a_swap_to_solo_that_arrives_late_changes_nothing() {
    let mut pair = Pair::start();
    let (load, hold) = (Load::start(&pair), Hold::new());
    pair.leader.node.endpoint().once(swaps_marker, Action::HoldBefore(hold.clone()));
    pair.standby.kill();
    pair.until_solo();
    load.until_progress();
    pair.rejoin();

    pair.freeze_leader();
    hold.release();
    until("the swap arrives", || hold.waiting() == 0);
    pair.leader.kill();
    pair.until_takeover();
    load.finish(&pair.leader);
}

/// The leader's swap to Solo and the standby's claim are both on their way, and the nodes hear each other again.
fn race() -> (Pair, Load, Hold, Hold) {
    let mut pair = Pair::start();
    let load = Load::start(&pair);
    pair.freeze_leader();
    let (solo, claim) = (pair.leader.node.hold(swaps_marker), pair.standby.node.hold(swaps_marker));
    pair.cut();
    pair.leader.thaw();
    until("both nodes swap", || solo.arrived() > 0 && claim.arrived() > 0);
    pair.heal();
    (pair, load, solo, claim)
}

#[test]
fn a_claim_that_arrives_after_the_swap_to_solo_deposes_nobody() {
    let (mut pair, load, solo, claim) = race();
    solo.release();
    load.until_progress();
    claim.release();
    pair.until_connected();
    assert_eq!((pair.leader.status().failovers, pair.standby.status().role), (0, Role::Standby));
    load.finish(&pair.leader);
}

#[test]
fn a_claim_that_lands_long_after_it_was_given_up_is_seen_through() {
    let (mut pair, load, solo, claim) = race();
    until("the first claim has timed out", || claim.arrived() > 1);
    claim.release();
    until("the claims arrive", || claim.waiting() == 0);
    solo.release();
    pair.leader.assert_deposed();
    pair.until_takeover();
    load.finish(&pair.leader);
}
