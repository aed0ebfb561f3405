//! The checker finds the bugs that it is there to find. Each scenario passes without its sabotage.

use std::time::Duration;

use zf_ha::{POLICY, Policy};

use crate::bucket::Access;
use crate::fault::Event::*;
use crate::process::Exit;
use crate::scenario::{Scenario, connected, solo};
use crate::world::{A, Setup, Side};

/// The leader can read the marker until the standby claims it, but cannot go Solo, and then hears nothing more.
fn leader_is_cut_off(grace: Duration, slow: Option<Side>) -> Scenario {
    let policy = Box::leak(Box::new(Policy { claim_grace: grace, ..POLICY }));
    Scenario::new([connected(Setup { policy, slow, ..Setup::default() })])
        .then(0, &[A], &[Bucket(Access::ReadOnly)])
        .then(1, &[A], &[Partition])
        .then(3, &[A], &[Bucket(Access::Hanging)])
}

#[test]
fn a_shortened_grace_lets_two_serve() {
    leader_is_cut_off(POLICY.claim_grace, Some(A)).verify();
    leader_is_cut_off(POLICY.grant, None).assert_breaks("OneServes");
}

#[test]
fn a_grace_that_ignores_drift_lets_two_serve() {
    leader_is_cut_off(POLICY.grant + POLICY.drain, None).verify();
    leader_is_cut_off(POLICY.grant + POLICY.drain, Some(A)).assert_breaks("OneServes");
}

/// The leader is its node's second incarnation, and the proof that the first has ended arrives late.
fn an_old_proof_arrives(relabels_proofs: bool) -> Scenario {
    let mut world = solo(Setup::default());
    world.suffer(A, Restart(Exit::Witnessed));
    world.recover();
    assert!(world.leads(A) && world.is_healthy());
    world.setup.relabels_proofs = relabels_proofs;
    // The standby gets suspicious too, and so looks at the marker with that proof in hand.
    Scenario::new([world]).then(1, &[A], &[RepeatProof]).then(0, &[A], &[Bucket(Access::ReadOnly)]).then(
        0,
        &[A],
        &[Partition],
    )
}

#[test]
fn a_proof_for_the_wrong_incarnation_lets_two_serve() {
    an_old_proof_arrives(false).verify();
    an_old_proof_arrives(true).assert_breaks("OneServes");
}
