//! Two hosts, a bucket and a network, and the steps that they take when nothing goes wrong.

use std::time::Duration;

use zf_ha::{Incarnation, Moment, POLICY, Policy};

use crate::bucket::{Access, Bucket};
use crate::journal::Disk;
use crate::network::{Heartbeat, Wire};
use crate::process::Process;
use crate::record::Record;
use crate::volume::Volume;

/// Which of the two hosts.
pub type Side = usize;
pub const A: Side = 0;
pub const B: Side = 1;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub setup: Setup,
    /// True time, which no node can read.
    pub now: Duration,
    pub hosts: [Host; 2],
    pub bucket: Bucket,
    pub volume: Volume,
    pub heartbeats: Vec<Heartbeat>,
    /// Since the pair was last Connected and in good health. `None` if it never was.
    pub failures: Option<u8>,
    /// Whether an operator has given up what the bucket lacks.
    pub was_forced: bool,
    /// One disk may be lost.
    pub was_wiped: bool,
    pub record: Record,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Setup {
    pub policy: &'static Policy,
    pub tick: Duration,
    /// Whose clock is a tenth slower.
    pub slow: Option<Side>,
    pub prefers_to_lead: [bool; 2],
    /// Sabotage: a witness's proof is passed off as one of the marker's present owner.
    pub relabels_proofs: bool,
    /// Whether each node is started with a `journal_dir`.
    pub journals: [bool; 2],
    pub requires_standby: bool,
    /// Sabotage: the leader reports an upload that it has not made, and so enters Solo before it.
    pub skips_upload: bool,
}

impl Default for Setup {
    fn default() -> Self {
        let tick = Duration::from_millis(500);
        let (slow, relabels_proofs, journals, requires_standby, skips_upload) = Default::default();
        Self {
            policy: &POLICY,
            tick,
            slow,
            prefers_to_lead: [true, false],
            relabels_proofs,
            journals,
            requires_standby,
            skips_upload,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Host {
    pub process: Option<Process>,
    pub journal: Option<Disk>,
    pub starts: u8,
    pub boots: u8,
    pub access: Access,
    /// What becomes of the heartbeats that it sends.
    pub wire: Wire,
    /// The last exit that a witness saw here.
    pub witnessed: Option<Incarnation>,
    pub witness_is_due: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A request about the marker takes effect, or is answered.
    Marker(Side),
    /// The opening of the volume goes one step further.
    Open(Side),
    /// The leader's link to the standby does.
    Link(Side),
    /// A journal is begun, or what rested on the journals is uploaded.
    Journal(Side),
    /// The witness on this host tells the other.
    Witness(Side),
    /// Time passes, and heartbeats are exchanged.
    Tick,
}

impl World {
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            now: Duration::ZERO,
            hosts: Default::default(),
            bucket: Bucket::default(),
            volume: Volume::default(),
            heartbeats: Vec::new(),
            failures: None,
            was_forced: false,
            was_wiped: false,
            record: Record::default(),
        }
    }

    pub fn clock(&self, side: Side) -> Moment {
        let ms = self.now.as_millis() as u64;
        Moment(Duration::from_millis(if self.setup.slow == Some(side) { ms * 9 / 10 } else { ms }))
    }

    pub fn true_time(&self, side: Side, moment: Moment) -> Duration {
        if self.setup.slow == Some(side) { moment.0 * 10 / 9 } else { moment.0 }
    }

    pub fn process(&self, side: Side) -> Option<&Process> {
        self.hosts[side].process.as_ref()
    }

    pub fn running(&self, side: Side) -> Option<&Process> {
        self.process(side).filter(|process| !process.is_paused)
    }

    pub fn process_mut(&mut self, side: Side) -> &mut Process {
        self.hosts[side].process.as_mut().expect("only a process takes steps")
    }

    /// The steps that nothing holds up. Time passes only when there is none.
    pub fn due(&self) -> impl Iterator<Item = Step> {
        use Step::*;
        const STEPS: [Step; 10] =
            [Marker(A), Marker(B), Open(A), Open(B), Link(A), Link(B), Journal(A), Journal(B), Witness(A), Witness(B)];
        STEPS.into_iter().filter(|step| match *step {
            Marker(side) => self.request_is_due(side),
            Open(side) => self.opening_is_due(side),
            Link(side) => self.next_link(side).is_some(),
            Journal(side) => self.journal_is_due(side),
            Witness(side) => self.hosts[side].witness_is_due && self.witness_gets_through(side),
            Tick => false,
        })
    }

    pub fn take(&mut self, step: Step) {
        match step {
            Step::Marker(side) => self.advance_request(side),
            Step::Open(side) => self.advance_opening(side),
            Step::Link(side) => self.advance_link(side),
            Step::Journal(side) => self.advance_journal(side),
            Step::Witness(side) => self.tell_of_exit(side),
            Step::Tick => self.tick(),
        }
        self.react();
    }

    /// The nodes decide, and clients use whatever gate is open.
    pub fn react(&mut self) {
        for side in [A, B] {
            self.poll(side);
            self.serve(side);
        }
        if self.failures != Some(0) && self.is_healthy() {
            self.failures = Some(0);
        }
    }

    fn tick(&mut self) {
        for side in [A, B] {
            self.serve_during_tick(side);
        }
        self.now += self.setup.tick;
        self.exchange_heartbeats();
        for side in [A, B] {
            self.time_out_request(side);
        }
    }

    /// Takes the steps that are due, in one fixed order.
    pub fn quiesce(&mut self) {
        for _ in 0..1000 {
            let Some(step) = self.due().next() else { return };
            self.take(step);
        }
        panic!("a node is busy for ever: {self:#?}");
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        self.quiesce();
        while self.now < end {
            self.take(Step::Tick);
            self.quiesce();
        }
    }
}
