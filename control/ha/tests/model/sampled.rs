//! Seeded random runs, far deeper than any that can be tried in full.

use std::time::Duration;

use stateright::Chooser;

use crate::fault::{Event, FAULTS, REPAIRS};
use crate::record::Sight::*;
use crate::scenario::{Move, Scenario, State, TAKEOVER_S, conclude, connected, drifting, new_pair};
use crate::world::{A, B, Setup, Step};

const TURNS: usize = 16;

/// A uniform choice would spend all turns at once, and mostly while nothing is going on.
#[derive(Clone)]
struct Patient;

/// SplitMix64, so that a seed outlives any release of `rand`.
struct Dice(u64);

impl Dice {
    fn roll(&mut self, sides: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % sides as u64) as usize
    }
}

fn weight(next: &Move) -> usize {
    match next {
        Move::Step(Step::Tick | Step::Marker(_)) => 400,
        Move::Step(_) => 120,
        Move::Event(_, event) if REPAIRS.contains(event) => 6,
        // Few states allow these.
        Move::Event(_, Event::FailRequest | Event::LandStray) => 12,
        _ => 1,
    }
}

impl Chooser<Scenario> for Patient {
    type State = Dice;

    fn new_state(&self, seed: u64) -> Dice {
        Dice(seed)
    }

    fn choose_initial_state(&self, dice: &mut Dice, states: &[State]) -> usize {
        dice.roll(states.len())
    }

    fn choose_action(&self, dice: &mut Dice, _: &State, moves: &[Move]) -> usize {
        let roll = dice.roll(moves.iter().map(weight).sum());
        let mut sum = 0;
        let reaches_roll = |next| {
            sum += weight(next);
            sum > roll
        };
        moves.iter().position(reaches_roll).expect("the roll is below the total")
    }
}

fn sample(seed: u64, states: usize, journals: [bool; 2]) {
    let ticks = [100, 500].map(|ms| Setup { tick: Duration::from_millis(ms), journals, ..Setup::default() });
    let starts = ticks.into_iter().flat_map(drifting).flat_map(|setup| [new_pair(setup), connected(setup)]);
    let menu = [FAULTS, REPAIRS, &[Event::Wipe, Event::FailJournal]].concat();
    let scenario = (0..TURNS)
        .fold(Scenario::new(starts), |scenario, _| scenario.then(2 * TAKEOVER_S, &[A, B], &menu))
        .reaching(&[HandoverProof, WitnessProof, RestartProof, AbandonedClaim, Revival, Reconnection, LateSwap]);
    conclude(scenario.builder().target_state_count(states).spawn_simulation(seed, Patient));
}

#[test]
fn random_faults() {
    sample(1, 1_000_000, [false; 2]);
}

#[test]
fn random_faults_with_journals() {
    sample(3, 1_000_000, [true; 2]);
}

#[test]
#[ignore = "takes minutes"]
fn long_random_faults() {
    sample(2, 10_000_000, [false; 2]);
    sample(4, 10_000_000, [true; 2]);
}
