//! Two nodes over one volume, and the faults that involve both.

use std::time::Duration;
use std::{mem, thread};

use zf_admin::{Mode, Role};
use zf_config::BUCKET_SUBDIRECTORY;
use zf_test_s3::S3;

use super::{MARKER, Member, Port, Way, until, until_undisturbed};
use crate::bucket::Medium;
use crate::kit::Setup;

/// The nodes change places when [`Pair::until_takeover`] sees them do so.
pub struct Pair {
    pub leader: Member,
    pub standby: Member,
    pub medium: Medium,
}

/// How far the mutations have come that a dying leader has executed and not answered.
#[derive(Clone, Copy, Debug)]
pub enum InFlight {
    /// Their retries must be executed.
    Unshipped,
    /// Their retries must not be.
    Accepted,
}

impl Pair {
    /// Connected, over the in-process store.
    pub fn start() -> Self {
        Self::start_with(Setup::ROOMY)
    }

    pub fn start_with(setup: Setup) -> Self {
        Self::start_on(Medium::InProcess(S3::start()), setup)
    }

    pub fn start_on(medium: Medium, setup: Setup) -> Self {
        let mut pair = Self::new(medium, setup);
        pair.leader.start();
        pair.standby.start();
        pair.until_connected();
        pair
    }

    /// Neither node runs yet.
    pub fn new(medium: Medium, setup: Setup) -> Self {
        let (a, b) = (Port::reserve(), Port::reserve());
        let (to_a, to_b) = (a.address(), b.address());
        let leader = Member::new(&medium, setup, "a", "leader", a, to_b);
        Self { leader, standby: Member::new(&medium, setup, "b", "standby", b, to_a), medium }
    }

    #[track_caller]
    pub fn until_connected(&mut self) {
        // The leader's word alone could be about an earlier incarnation of the standby.
        self.standby.until("is covered", |status| status.role == Role::Standby && status.covered);
        self.leader.until("is Connected", |status| status.serving && status.mode == Some(Mode::Connected));
    }

    #[track_caller]
    pub fn until_solo(&mut self) {
        self.leader.until("is Solo", |status| status.serving && status.mode == Some(Mode::Solo));
    }

    #[track_caller]
    pub fn until_takeover(&mut self) {
        self.standby.until_serving();
        mem::swap(&mut self.leader, &mut self.standby);
    }

    /// Starts the node that does not lead.
    #[track_caller]
    pub fn rejoin(&mut self) {
        self.standby.start();
        self.until_connected();
    }

    /// Makes sure that the pair is Connected when the leader stops running.
    #[track_caller]
    pub fn freeze_leader(&mut self) {
        self.freeze_leader_after(|_| {});
    }

    #[track_caller]
    fn freeze_leader_after(&mut self, prelude: impl Fn(&Self)) {
        until("the leader is frozen while Connected", || {
            self.until_connected();
            let marker = self.marker();
            prelude(self);
            let was_connected = self.leader.status().mode == Some(Mode::Connected);
            self.leader.freeze();
            // A swap to Solo may be on its way.
            thread::sleep(Duration::from_millis(50));
            let is_connected = was_connected && self.marker() == marker;
            if !is_connected {
                self.leader.proxy.heal();
                self.leader.thaw();
            }
            is_connected
        });
    }

    fn marker(&self) -> Vec<u8> {
        match self.medium {
            Medium::Directory(_) => self.medium.get(&format!("{BUCKET_SUBDIRECTORY}/{MARKER}")),
            _ => self.medium.get(MARKER),
        }
    }

    /// While Connected. Its witness lives.
    #[track_caller]
    pub fn kill_leader(&mut self) {
        self.freeze_leader();
        self.leader.kill();
    }

    /// The same, once busy clients have had time to send a mutation each.
    #[track_caller]
    pub fn kill_leader_with(&mut self, in_flight: InFlight) {
        self.freeze_leader_after(|pair| {
            pair.leader.proxy.stall(match in_flight {
                InFlight::Unshipped => Way::Out,
                InFlight::Accepted => Way::Back,
            });
            thread::sleep(Duration::from_millis(150));
        });
        self.leader.proxy.reset();
        self.leader.kill();
    }

    /// While Connected, and so that neither learns of the other's end.
    #[track_caller]
    pub fn kill_both(&mut self) {
        self.freeze_leader();
        self.standby.kill();
        self.leader.kill_with_witness();
    }

    /// Orders one, again if a busy machine has just made the pair Solo.
    #[track_caller]
    pub fn switch_over(&mut self) {
        until_undisturbed(|| {
            self.until_connected();
            self.leader.run("switchover", &[]).inspect_err(|refusal| eprintln!("{refusal}")).is_ok()
        });
        assert!(self.standby.status().serving, "switchover returned before the other node served");
        self.until_takeover();
    }

    /// The nodes hear nothing of each other.
    pub fn cut(&self) {
        self.leader.proxy.cut();
        self.standby.proxy.cut();
    }

    pub fn heal(&self) {
        self.leader.proxy.heal();
        self.standby.proxy.heal();
    }

    /// Ends a cut with the loss of all that it held up.
    pub fn reset(&self) {
        self.leader.proxy.reset();
        self.standby.proxy.reset();
    }

    /// Stops the leader, which must be the only node that runs, and verifies all that is stored.
    #[track_caller]
    pub fn stop_and_fsck(&mut self) {
        self.leader.stop();
        self.leader.run("fsck", &["--data"]).unwrap();
    }
}
