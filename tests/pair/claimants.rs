//! A second fault, which strikes the standby in the middle of its takeover.

use std::time::{Duration, Instant};

use zf_admin::Role;
use zf_harness::Errno;
use zf_test_s3::{Action, Hold, Method};

use crate::bucket::{is, name, puts_segment, side_by_side, within};
use crate::kit::{History, KIB, Model, Op, Rng, Setup};
use crate::support::{GRACE, Load, Member, Pair, fsync_under, swaps_marker, touches_marker, until};

/// The request of a claimant that is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Claim,
    OpenIndex,
    UploadTail,
    Activate,
}

const STEPS: [Step; 4] = [Step::Claim, Step::OpenIndex, Step::UploadTail, Step::Activate];

/// From `step` on, nothing that `claimant` writes takes effect until the release.
fn hold_at(claimant: &Member, step: Step) -> Hold {
    let (mut has_opened, mut is_reached) = (false, false);
    claimant.node.hold(move |request| {
        let (opens, activates) = (is(request, Method::Put, "index"), has_opened && swaps_marker(request));
        is_reached |= match step {
            Step::Claim => swaps_marker(request),
            Step::OpenIndex => opens,
            // There is no tail if an fsync came last.
            Step::UploadTail => puts_segment(request) || activates,
            Step::Activate => activates,
        };
        has_opened |= opens;
        is_reached && request.method == Method::Put
    })
}

#[track_caller]
fn until_held(hold: &Hold) {
    until("the claimant is held", || hold.arrived() > 0);
}

fn land(hold: &Hold) {
    hold.release();
    until("the held requests land", || hold.waiting() == 0);
}

#[test]
fn a_killed_claimant_needs_no_operator_and_the_token_grows() {
    side_by_side(&STEPS, STEPS.len(), |&step| {
        let (mut pair, mut history) = (Pair::start(), History::new(Setup::ROOMY));
        let mut mount = history.resume_after_crash(pair.leader.server());
        history.work(&mut mount, &mut Rng(step as u64), 20);
        history.send(&mut mount, Op::Create("in the tail".into()));
        let hold = hold_at(&pair.standby, step);
        pair.kill_leader();
        until_held(&hold);
        pair.standby.kill();
        land(&hold);

        pair.leader.start();
        pair.standby.start();
        // The last owner leads. That is the claimant if its last swap has landed.
        until("a node serves", || pair.leader.admits_clients() || pair.standby.admits_clients());
        if pair.standby.admits_clients() {
            pair.until_takeover();
        }
        history.resume_after_crash(pair.leader.server());
        pair.until_connected();
    });
}

#[test]
fn a_frozen_claimant_is_waited_for_since_only_it_has_the_tail() {
    let mut pair = Pair::start();
    let load = Load::start(&pair);
    let hold = hold_at(&pair.standby, Step::UploadTail);
    pair.kill_leader();
    until_held(&hold);
    pair.standby.freeze();
    pair.leader.start();
    pair.leader.until_hindered();

    hold.release();
    pair.standby.thaw();
    pair.until_takeover();
    pair.until_connected();
    load.finish(&pair.leader);
}

#[test]
fn a_replaced_claimant_cannot_bring_its_tail_back() {
    side_by_side(&STEPS, STEPS.len(), |&step| {
        let (mut pair, mut model, mut rng) = (Pair::start(), Model::default(), Rng(0));
        let (mut mount, token) = (pair.leader.mount(), pair.leader.token());
        mount.run(&mut model, [Op::Create("file".into()), Op::Fsync]);
        pair.until_connected();
        mount.run(&mut model, [Op::write("file", 0, rng.noise(64 * KIB))]);
        let hold = hold_at(&pair.standby, step);
        pair.kill_leader();
        until_held(&hold);
        pair.standby.freeze();

        pair.leader.configure_forced();
        pair.leader.start();
        pair.leader.until_serving();
        mount = pair.leader.mount();
        assert_eq!(fsync_under(&mut mount.client, token), Err(Errno::STALE));
        let emptied = Op::Truncate { target: "file".into(), size: 0 };
        mount.run(&mut model, [emptied, Op::write("file", 0, rng.noise(KIB)), Op::Fsync]);

        land(&hold);
        pair.standby.thaw();
        if step == Step::Claim {
            pair.standby.until_hindered();
            pair.standby.stop();
        } else {
            pair.standby.assert_deposed();
        }
        mount.run(&mut model, [Op::Create("later".into()), Op::Fsync]);
        pair.stop_and_fsck();
        pair.leader.start();
        pair.leader.until_serving();
        pair.leader.mount().assert_holds(&model);
    });
}

#[test]
fn an_abandoned_claim_is_replaced_after_a_whole_grace_and_loses_nothing() {
    let mut pair = Pair::start();
    let load = Load::start(&pair);
    pair.standby.stop();
    pair.until_solo();
    pair.leader.stop();
    let hold = hold_at(&pair.standby, Step::Activate);
    pair.standby.start();
    until_held(&hold);
    assert_eq!(pair.standby.status().role, Role::Opening);
    pair.standby.freeze();

    let started_at = Instant::now();
    pair.leader.start();
    pair.leader.until_serving();
    assert!(started_at.elapsed() >= GRACE);
    land(&hold);
    pair.standby.thaw();
    pair.standby.assert_deposed();
    load.finish(&pair.leader);
}

#[test]
fn a_claimant_that_may_have_been_replaced_does_not_fence_its_successor() {
    let mut pair = Pair::start();
    let load = Load::start(&pair);
    pair.standby.stop();
    pair.until_solo();
    pair.leader.stop();
    // The claimant stalls on its way to the index, and cannot learn that it is being replaced.
    let (index, marker) = (Hold::new(), Hold::new());
    let holds = [&index, &marker].map(Hold::clone);
    pair.standby.node.endpoint().set_hook(move |request| match &holds {
        [index, _] if name(request).starts_with("index") => Action::HoldBefore(index.clone()),
        [index, marker] if index.arrived() > 0 && touches_marker(request) => Action::HoldBefore(marker.clone()),
        _ => Action::Serve,
    });
    pair.standby.start();
    until_held(&index);
    pair.leader.start();
    pair.leader.until_serving();
    load.until_progress();

    index.release();
    let fences = || !pair.standby.node.take(|request| is(request, Method::Put, "index")).is_empty();
    assert!(!within(Duration::from_secs(2), fences), "it has opened the index");
    marker.release();
    pair.standby.assert_deposed();
    load.until_progress();
    pair.leader.stop();
    pair.leader.start();
    pair.leader.until_serving();
    load.finish(&pair.leader);
}

#[test]
fn a_claimant_whose_swap_is_never_answered_finds_that_it_landed() {
    let mut pair = Pair::start();
    let (load, hold) = (Load::start(&pair), Hold::new());
    pair.standby.node.endpoint().once(swaps_marker, Action::HoldAfter(hold.clone()));
    pair.kill_leader();
    pair.until_takeover();
    assert_eq!(hold.waiting(), 1);
    hold.release();
    load.finish(&pair.leader);
}

#[test]
fn a_claimant_with_the_only_copy_tries_again_after_an_error() {
    const STRAY: &str = "log/00000099-000000000000";
    let mut pair = Pair::start();
    let load = Load::start(&pair);
    pair.medium.put(STRAY, vec![0; 4096]);
    pair.kill_leader();
    until("the takeover fails", || pair.standby.logged("cannot take over") > 0);
    pair.medium.remove(STRAY);
    pair.until_takeover();
    load.until_progress();
    load.finish(&pair.leader);
}

#[test]
fn a_successor_serves_only_once_its_tail_is_in_the_bucket() {
    let (mut pair, mut model) = (Pair::start(), Model::default());
    pair.leader.mount().run(&mut model, [Op::Create("file".into()), Op::write("file", 0, Rng(0).noise(KIB))]);
    let upload = pair.standby.node.hold(puts_segment);
    pair.kill_leader();
    // A pair that was Solo for a moment has stored everything.
    until("it uploads or serves", || upload.arrived() > 0 || pair.standby.status().serving);
    assert!(!within(Duration::from_secs(1), || upload.arrived() > 0 && pair.standby.status().role == Role::Leader));
    upload.release();
    pair.until_takeover();
    pair.leader.kill();
    pair.leader.start();
    pair.leader.until_serving();
    pair.leader.mount().assert_holds(&model);
}
