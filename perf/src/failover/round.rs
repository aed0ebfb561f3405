//! One fault on a Connected pair: what its clients see, and the repair afterwards.

use std::iter;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;

use super::writer::{Pace, Progress, Writer};
use crate::client::Client;
use crate::daemon::{Frozen, wait_for};
use crate::server::{Cache, Owned};

/// How long clients write before a fault, and again once the successor serves them.
const MARGIN: Duration = Duration::from_millis(500);
/// Added at random before a fault, so that it does not always fall at one point between two heartbeats.
const MAX_JITTER_MS: u64 = 100;
const WAIT_LIMIT: Duration = Duration::from_secs(60);

/// Positions among a pair's nodes, and among its clients' targets, when a round begins.
const LEADER: usize = 0;
const STANDBY: usize = 1;

#[derive(Clone, Copy)]
pub enum Fault {
    Signal(Signal),
    Switchover,
    HostLost,
    StandbyFrozen(Duration),
}

/// The pauses are those of the timed client. The rest covers all clients.
pub struct Round {
    pub longest_pause: Duration,
    pub pauses: u64,
    pub errors: Vec<String>,
    pub files: u64,
    pub lost: u64,
}

impl Fault {
    /// Strikes while one timed client and `load` others write. The pair then needs [`Fault::repair`].
    pub fn run(self, pair: &mut Owned, load: usize) -> Result<Round> {
        let targets: Vec<_> = pair.nodes.iter().map(|node| node.address.clone()).collect();
        let paces = iter::once(Pace::TIMED).chain(iter::repeat_n(Pace::LOAD, load));
        let mut writers = paces.map(|pace| Writer::new(targets.clone(), pace)).collect::<Result<Vec<_>>>()?;
        let progress: Vec<_> = writers.iter().map(|_| Progress::default()).collect();
        thread::scope(|scope| {
            let threads: Vec<_> =
                writers.iter_mut().zip(&progress).map(|(writer, own)| scope.spawn(|| writer.run(own))).collect();
            sleep(MARGIN + Duration::from_millis(fastrand::u64(..MAX_JITTER_MS)));
            let struck = self.strike(pair, &progress);
            progress.iter().for_each(|progress| progress.stop.store(true, Relaxed));
            struck.and(threads.into_iter().try_for_each(|thread| thread.join().expect("a writer does not panic")))
        })?;

        let (longest_pause, pauses) = (writers[0].longest_call, writers[0].pauses);
        let mut round = Round { longest_pause, pauses, errors: Vec::new(), files: 0, lost: 0 };
        for mut writer in writers {
            writer.sync()?;
            let (files, lost) = writer.audit(&Client::connect(&pair.nodes[writer.target()].endpoint(), 1)?)?;
            round.errors.append(&mut writer.errors);
            round.files += files;
            round.lost += lost;
        }
        Ok(round)
    }

    /// Returns when the clients have seen all that is to be measured.
    fn strike(self, pair: &mut Owned, progress: &[Progress]) -> Result<()> {
        let await_takeover = || {
            let all_moved = || Ok(progress.iter().all(|own| own.files[STANDBY].load(Relaxed) > 0).then_some(()));
            wait_for("the standby to serve every client", WAIT_LIMIT, all_moved).map(|()| sleep(MARGIN))
        };
        // Load may have driven the leader Solo, and it then promises nothing.
        wait_for("the pair to be Connected", WAIT_LIMIT, || Ok(pair.is_connected()?.then_some(())))?;
        match self {
            Self::Signal(signal) => pair.nodes[LEADER].daemon.stop(signal).and_then(|()| await_takeover()),
            Self::Switchover => pair.nodes[LEADER].switch_over().and_then(|()| await_takeover()),
            Self::HostLost => {
                let _frozen = Frozen::new(&pair.nodes[LEADER].daemon)?;
                await_takeover()?;
                pair.nodes[LEADER].daemon.stop(Signal::KILL)
            }
            // It is not thawed, because ZeroFS's standby would then depose its leader.
            Self::StandbyFrozen(duration) => {
                let _frozen = Frozen::new(&pair.nodes[STANDBY].daemon)?;
                sleep(duration);
                pair.nodes[STANDBY].daemon.stop(Signal::KILL)
            }
        }
    }

    /// Makes the pair Connected again.
    pub fn repair(self, pair: &mut Owned) -> Result<()> {
        let stopped = match self {
            Self::Signal(_) | Self::HostLost => Some(LEADER),
            Self::StandbyFrozen(_) => Some(STANDBY),
            Self::Switchover => None,
        };
        stopped.map(|node| pair.nodes[node].respawn(Cache::Kept)).transpose()?;
        pair.await_connected()
    }
}
