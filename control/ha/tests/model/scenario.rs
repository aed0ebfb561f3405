//! A prepared pair and a script of faults, as a model for `stateright`.

use std::time::{Duration, Instant};

use stateright::{Checker, CheckerBuilder, HasDiscoveries, Model, Property};

use crate::fault::Event;
use crate::record::{Promise, Sight};
use crate::world::{A, B, Setup, Side, Step, World};

/// Long enough for suspicion and a whole grace on the slow clock.
pub const TAKEOVER_S: u64 = 13;

pub struct Scenario {
    starts: Vec<World>,
    script: Vec<Turn>,
    sights: Vec<Sight>,
}

struct Turn {
    menu: Vec<(Side, Event)>,
    /// From the turn before.
    within: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct State {
    world: World,
    turn: usize,
    waited: Duration,
    is_over: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Step(Step),
    Event(Side, Event),
    /// The faults last this much longer.
    Recover {
        after_s: u64,
    },
    RecoverAlone(Side),
}

/// Each clock in turn is the slow one.
pub fn drifting(setup: Setup) -> [Setup; 2] {
    [A, B].map(|side| Setup { slow: Some(side), ..setup })
}

/// Both nodes have just started on a new volume.
pub fn new_pair(setup: Setup) -> World {
    let mut world = World::new(setup);
    [A, B].into_iter().for_each(|side| world.suffer(side, Event::Start));
    world
}

/// A leads, and B has never run.
pub fn solo(setup: Setup) -> World {
    let mut world = World::new(setup);
    world.suffer(A, Event::Start);
    world.run_for(Duration::from_secs(1));
    assert!(world.leads(A));
    world
}

/// A leads.
pub fn connected(setup: Setup) -> World {
    let mut world = solo(setup);
    world.recover();
    assert!(world.leads(A) && world.is_healthy());
    world
}

impl Scenario {
    pub fn new(starts: impl IntoIterator<Item = World>) -> Self {
        let mut starts = Vec::from_iter(starts);
        starts.iter_mut().for_each(|world| world.record.forget_sights());
        Self { starts, script: Vec::new(), sights: Vec::new() }
    }

    /// Adds a turn: one of `events` on one of `sides`.
    pub fn then(mut self, within_s: u64, sides: &[Side], events: &[Event]) -> Self {
        let menu = sides.iter().flat_map(|&side| events.iter().map(move |&event| (side, event))).collect();
        self.script.push(Turn { menu, within: Duration::from_secs(within_s) });
        self
    }

    pub fn reaching(self, sights: &[Sight]) -> Self {
        Self { sights: sights.to_vec(), ..self }
    }

    pub fn builder(self) -> CheckerBuilder<Self> {
        self.checker().threads(1).finish_when(HasDiscoveries::AnyFailures)
    }

    /// Tries every path.
    pub fn verify(self) {
        conclude(self.builder().spawn_dfs());
    }

    pub fn assert_breaks(self, promise: &'static str) {
        let checker = self.checker().threads(1).finish_when(HasDiscoveries::AnyOf([promise].into())).spawn_dfs().join();
        assert!(checker.discovery(promise).is_some(), "the sabotage went unnoticed");
    }
}

pub fn conclude(checker: impl Checker<Scenario>) {
    let began = Instant::now();
    let checker = checker.join();
    println!("{} states in {:.1?}", checker.unique_state_count(), began.elapsed());
    for promise in promises() {
        if let Some(path) = checker.discovery(promise.name) {
            let (start, end) = (path.clone().into_states()[0].world.setup, path.last_state().world.clone());
            panic!("{} is broken by {:?}\nfrom {start:?}\nto {end:?}", promise.name, path.into_actions());
        }
    }
    checker.assert_properties();
}

// A property is a plain function, which cannot capture what it is about.
macro_rules! properties {
    ($kind:ident, $test:ident, $of:ident: $($name:ident)*) => {
        [$(($of::$name, Property::<Scenario>::$kind(stringify!($name), |_, it| it.world.record.$test($of::$name)))),*]
    };
}

fn promises() -> impl Iterator<Item = Property<Scenario>> {
    let all = properties!(always, keeps, Promise:
        OneServes NoFalseFsync TokensNeverShrink FsyncedIsKept DurableIsKept NoVoidTail SurvivesOneFailure
        Recovers RecoversAlone);
    all.into_iter().map(|(_, property)| property)
}

impl Model for Scenario {
    type State = State;
    type Action = Move;

    fn init_states(&self) -> Vec<State> {
        let begin = |world| State { world, turn: 0, waited: Duration::ZERO, is_over: false };
        self.starts.iter().cloned().map(begin).collect()
    }

    fn actions(&self, state: &State, moves: &mut Vec<Move>) {
        let world = &state.world;
        if state.is_over {
            return;
        }
        moves.extend(world.due().map(Move::Step));
        if let Some(turn) = self.script.get(state.turn) {
            if moves.is_empty() && state.waited < turn.within {
                moves.push(Move::Step(Step::Tick));
            }
            let possible = turn.menu.iter().filter(|&&(side, event)| world.allows(side, event));
            moves.extend(possible.map(|&(side, event)| Move::Event(side, event)));
        }
        if moves.is_empty() {
            moves.extend([0, TAKEOVER_S].map(|after_s| Move::Recover { after_s }));
            moves.extend([A, B].into_iter().filter(|&side| world.suffices(side)).map(Move::RecoverAlone));
        }
    }

    fn next_state(&self, state: &State, next: Move) -> Option<State> {
        let State { mut world, mut turn, mut waited, .. } = state.clone();
        match next {
            Move::Step(step) => world.take(step),
            Move::Event(side, event) => world.suffer(side, event),
            Move::Recover { after_s } => {
                if after_s > 0 {
                    world.run_for(Duration::from_secs(after_s));
                }
                world.recover();
            }
            Move::RecoverAlone(side) => world.recover_alone(side),
        }
        match next {
            Move::Event(..) => (turn, waited) = (turn + 1, Duration::ZERO),
            _ => waited += world.now - state.world.now,
        }
        Some(State { world, turn, waited, is_over: !matches!(next, Move::Step(_) | Move::Event(..)) })
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let sights = properties!(sometimes, has_seen, Sight:
            HandoverProof WitnessProof RestartProof FullGrace AbandonedClaim CleanStop Suspension Revival Reconnection
            LateSwap FencedOpening InheritedTail LostWrite ForcedRecovery ServesAlone JournaledFsync JournalRecovery);
        let wanted = sights.into_iter().filter(|(sight, _)| self.sights.contains(sight));
        promises().chain(wanted.map(|(_, property)| property)).collect()
    }
}
