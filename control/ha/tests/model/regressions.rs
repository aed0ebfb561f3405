//! Single paths that once went wrong.

use std::time::Duration;

use crate::fault::Event::*;
use crate::process::Exit;
use crate::scenario::{TAKEOVER_S, connected};
use crate::volume::Opening;
use crate::world::{A, B, Setup, Step};

#[test]
fn a_replaced_claimant_whose_recovery_fails_does_not_fence_its_successor() {
    let mut world = connected(Setup::default());
    world.suffer(A, Crash(Exit::Witnessed));
    while !matches!(world.process_mut(B).opening, Some(Opening::Commit { .. })) {
        let step = world.due().next().expect("a takeover on proof waits for nothing");
        world.take(step);
    }
    world.suffer(B, Pause);
    world.suffer(A, Force);
    world.run_for(Duration::from_secs(TAKEOVER_S));
    assert!(world.leads(A));

    world.suffer(B, Thaw { is_noticed: true });
    while world.opening_is_due(B) {
        world.take(Step::Open(B));
    }
    world.quiesce();
    assert!(world.process(B).is_none() && world.leads(A));
}

#[test]
fn a_leader_is_not_connected_while_a_refused_swap_may_have_said_solo() {
    let mut world = connected(Setup::default());
    world.suffer(A, Detach);
    for step in [Step::Link(A), Step::Link(A), Step::Marker(A)] {
        world.take(step);
    }
    world.suffer(A, RepeatSwap);
    world.take(Step::Marker(A));
    assert!(!world.process_mut(A).node.is_connected());
    world.quiesce();
    assert!(world.is_healthy());
}
