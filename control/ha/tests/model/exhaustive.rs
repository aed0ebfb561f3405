//! Scenarios in which every path is tried.

use crate::bucket::Access;
use crate::fault::Event::{self, *};
use crate::fault::{FAULTS, REPAIRS, THAWS};
use crate::network::Wire;
use crate::process::Exit;
use crate::record::Sight::*;
use crate::scenario::{Scenario, TAKEOVER_S, connected, drifting, new_pair, solo};
use crate::world::{A, B, Setup, Side, World};

const EITHER: &[Side] = &[A, B];

fn anything() -> Vec<Event> {
    [FAULTS, REPAIRS].concat()
}

fn from(start: fn(Setup) -> World) -> Scenario {
    Scenario::new(drifting(Setup::default()).map(start))
}

#[test]
fn any_two_events_befall_a_connected_pair() {
    from(connected)
        .then(0, EITHER, FAULTS)
        .then(TAKEOVER_S, EITHER, &anything())
        .reaching(&[HandoverProof, WitnessProof, RestartProof, FullGrace, AbandonedClaim, CleanStop, InheritedTail])
        .verify();
}

#[test]
fn any_two_events_befall_a_solo_leader() {
    from(solo)
        .then(0, EITHER, &anything())
        .then(4, EITHER, &anything())
        .reaching(&[RestartProof, LostWrite, ForcedRecovery, ServesAlone])
        .verify();
}

#[test]
fn any_fault_befalls_a_first_start_whatever_the_roles() {
    let roles = [[true, false], [false, true], [true, true], [false, false]];
    Scenario::new(roles.map(|prefers_to_lead| new_pair(Setup { prefers_to_lead, ..Setup::default() })))
        .then(2, EITHER, FAULTS)
        .reaching(&[AbandonedClaim])
        .verify();
}

#[test]
fn a_handover_is_cut_short() {
    from(connected)
        .then(0, &[A], &[Resign])
        .then(1, &[A], &[Flush])
        .then(1, EITHER, FAULTS)
        .reaching(&[HandoverProof, CleanStop, ServesAlone])
        .verify();
}

#[test]
fn a_swap_between_solo_and_connected_lands_late() {
    from(connected)
        .then(0, &[A], &[Detach])
        .then(0, &[A], &[FailRequest])
        .then(1, &[A], &[LandStray, Partition, Restart(Exit::Unwitnessed)])
        .then(1, &[A], &[LandStray, Crash(Exit::Witnessed)])
        .reaching(&[LateSwap, Reconnection])
        .verify();
}

#[test]
fn a_swap_lands_late_that_names_a_standby_which_has_gone() {
    from(solo)
        .then(0, &[B], &[Start])
        .then(2, &[A], &[Partition])
        .then(0, &[A], &[FailRequest])
        .then(0, &[A], &[Detach])
        .then(1, &[A], &[LandStray])
        .then(0, &[A], &[Crash(Exit::Witnessed)])
        .reaching(&[LateSwap, InheritedTail])
        .verify();
}

#[test]
fn a_leader_without_the_bucket_loses_and_regains_its_standby() {
    from(connected)
        .then(0, &[A], &[Bucket(Access::Hanging)])
        .then(1, &[A], &[Partition])
        .then(TAKEOVER_S, &[A], &[Network(Wire::Up)])
        .reaching(&[FullGrace, Suspension, InheritedTail])
        .verify();
}

#[test]
fn a_claim_lands_late() {
    from(connected)
        .then(0, &[A], &[Pause])
        .then(3, &[B], &[FailRequest])
        .then(1, &[A], THAWS)
        .then(1, &[B], &[LandStray])
        .reaching(&[LateSwap, FullGrace])
        .verify();
}

#[test]
fn a_leader_outlasts_an_outage_of_the_bucket() {
    from(solo)
        .then(1, &[A], &[Bucket(Access::Hanging)])
        .then(8, &[A], &[Mend])
        .then(1, &[B], &[Start])
        .reaching(&[Suspension, Revival])
        .verify();
}

#[test]
fn a_paused_claimant_is_replaced_and_wakes() {
    from(connected)
        .then(0, &[A], &[Crash(Exit::Witnessed)])
        .then(0, &[B], &[Pause])
        .then(0, &[A], &[Force])
        .then(TAKEOVER_S, &[B], THAWS)
        .reaching(&[ForcedRecovery, FencedOpening])
        .verify();
}

#[test]
#[ignore = "takes most of a minute"]
fn long_any_three_events_in_quick_succession() {
    from(connected).then(0, EITHER, FAULTS).then(1, EITHER, &anything()).then(1, EITHER, &anything()).verify();
}
