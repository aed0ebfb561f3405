//! A node's life: it waits, takes over, serves, and leaves.

use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::Arc;
use std::task::ready;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use zf_admin::Subject;
use zf_engine::ring::Ring;
use zf_engine::{Engine, Pairing, Shipper, receive_log};
use zf_fs::Cause;
use zf_ha::{Action, Leadership, Lineage, Marker, Moment, Node, POLICY, Stage, Unsynced};
use zf_log::{Bell, Position};
use zf_store::{Fenced, Inheritance, Outside, StoreError, Unlocked, Volume};

use crate::decide::decide;
use crate::error::PairError;
use crate::heartbeat::{introduce, keep_beating};
use crate::journal::complain;
use crate::link::Linker;
use crate::listener::{Receive, listen, listen_on};
use crate::seat::Seat;
use crate::state::{Leading, Shared, State, Verdict};
use crate::witness::Witness;

/// A client gives its probe this long. One that has connected within this time of a takeover is let in at once.
const PROBE_PATIENCE: Duration = Duration::from_secs(3);

pub type Socket = Arc<OwnedFd>;

/// The server's side towards its clients.
pub trait Host {
    /// From here on connections wait in the kernel's queue, instead of being refused.
    fn open_doors(&self) -> Result<(), Cause>;

    fn serve(&self, volume: &Volume, pairing: Pairing<Socket>) -> Result<Engine, Cause>;
}

pub struct PairOptions {
    /// For the marker and the peer. Nothing else may run there.
    pub lease: Handle,
    /// For the part of the leader's log that is durable, but that the standby has yet to apply.
    pub mirror_memory: usize,
}

/// What the process is to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    End,
    /// It has handed over, and is to be the standby.
    StartAgain,
}

pub struct Pair {
    shared: Arc<Shared>,
    peer: Option<String>,
    lease: Handle,
    tasks: JoinSet<()>,
    duties: mpsc::UnboundedReceiver<Action>,
    switchovers: mpsc::Receiver<Verdict>,
    witness: Option<Witness>,
}

impl Pair {
    /// Call it on the runtime that is to do the bulk work. It fails if the peer or the marker rule this node out.
    pub async fn join<R: Ring<Handle = Socket>>(
        Seat { settings, peer, wants_journal, journal_dir, dir, required_copies }: Seat,
        volume: Arc<Unlocked>,
        PairOptions { lease, mirror_memory }: PairOptions,
        outside: Outside,
        new_ring: impl Fn() -> std::io::Result<R> + Send + Sync + 'static,
    ) -> Result<Self, PairError> {
        // While failures are still reported, and not waited out.
        let (marker, _) = volume.marker()?.read().await?;
        volume.wait_out_failures();
        let (old_journal, is_forced) = (settings.old_journal, settings.force_recovery);

        let ((switchovers_in, switchovers), (duties_in, duties)) = (mpsc::channel(1), mpsc::unbounded_channel());
        let shared = Arc::new(Shared {
            me: settings.me.clone(),
            state: Mutex::new(State::new(Node::new(settings, &POLICY, Moment(outside.clock.boot_time())))),
            changed: Bell::default(),
            switchovers: switchovers_in,
            marker_times: Default::default(),
            round_trips: Default::default(),
            bulk: Handle::current(),
            mirror_memory,
            required_copies,
            dir,
            wants_journal,
            journal_dir: journal_dir.map(Arc::new),
            volume,
            outside,
        });
        let (mut tasks, mut witness) = (JoinSet::new(), None);
        if let Some((port, peer)) = &peer {
            let clock = shared.outside.clock.clone();
            let receive: Receive = Arc::new(move |wire, recipient| {
                new_ring().map_or_else(Into::into, |ring| receive_log(ring, wire, recipient, &*clock))
            });
            tasks.spawn_on(listen(shared.clone(), listen_on(port, &lease)?, receive), &lease);
            introduce(&shared, peer).await.map_err(|source| PairError::Mismatch { peer: peer.clone(), source })?;
            witness =
                Some(Witness::summon(peer, shared.volume.master(), shared.me.incarnation).map_err(PairError::Witness)?);
            tasks.spawn_on(keep_beating(shared.clone(), peer.clone()), &lease);
        }
        // Reading it takes a while, in which the peer should hear that this node is there.
        match old_journal.map(|old| shared.clone().measure_old_journal(old.id, marker)) {
            Some(measuring) if is_forced => measuring.await?,
            Some(measuring) => {
                drop(tasks.spawn(async { measuring.await.unwrap_or_else(|error| complain(&zf_admin::causes(&error))) }))
            }
            None => {}
        }
        if shared.journal_dir.is_some() {
            tasks.spawn_on(shared.clone().follow_journals(), &lease);
        }
        tasks.spawn_on(decide(shared.clone(), shared.volume.marker()?, duties_in), &lease);
        Ok(Self { shared, peer: peer.map(|(_, peer)| peer), lease, tasks, duties, switchovers, witness })
    }

    pub fn subject(&self) -> Arc<dyn Subject> {
        self.shared.clone()
    }

    /// `stop` returns once the operator has asked for the end, and at once from then on.
    pub async fn run(mut self, host: &impl Host, stop: impl AsyncFn()) -> Result<Exit, PairError> {
        let shared = self.shared.clone();
        let mut volume = tokio::select! {
            volume = self.take_over(host) => volume?,
            reason = shared.retired() => return Err(reason.into()),
            () = async { stop().await; shared.step_aside().await } => return Ok(Exit::End),
        };
        let engine = self.serve(host, &mut volume)?;

        let (mut failure, mut switchover) = (None, None);
        tokio::select! {
            biased;
            _ = shared.retired() => {}
            error = volume.failure() => failure = Some(error),
            () = stop() => {}
            verdict = self.switchovers.recv() => switchover = verdict,
        }
        tracing::info!("stopping");
        let (epoch, leave) = (volume.epoch(), shared.leave(volume, engine));
        let Some(verdict) = switchover else {
            return leave.await.and(failure.map_or(Ok(Exit::End), |failure| Err(failure.into())));
        };
        tokio::try_join!(leave, async {
            shared.report_switchover(verdict, epoch).await;
            Ok(())
        })?;
        self.witness.into_iter().for_each(Witness::dismiss);
        Ok(Exit::StartAgain)
    }

    /// Returns once this node is active, and has seen that in the marker.
    async fn take_over(&mut self, host: &impl Host) -> Result<Volume, PairError> {
        let shared = &*self.shared;
        let is_imminent = |state: &State, now: Moment| match state.node.stage() {
            Stage::Claiming { until } => until.since(now) < PROBE_PATIENCE,
            stage => stage == Stage::Opening,
        };
        shared.until(|state, now| is_imminent(state, now).then_some(())).await;
        // Serving will fail for the same reason, but only once the tail is stored.
        host.open_doors().unwrap_or_else(|error| tracing::warn!("{error}"));

        let (mut fenced, mut volume, mut started, has_tail) =
            (None, None, None, shared.look(|state, _| shared.is_heir(state)));
        loop {
            let done = match self.duties.recv().await.expect("the node decides for as long as it lives") {
                Action::Fence => {
                    started.get_or_insert_with(Instant::now);
                    shared.fence().await.map(|done| fenced = Some(done))
                }
                Action::Recover(lineage) => shared
                    .recover(fenced.take().expect("fencing comes first"), lineage)
                    .await
                    .map(|done| volume = Some(done)),
                Action::Serve => break,
                action => unreachable!("{action:?} is not passed on"),
            };
            match done {
                Err(StoreError::Deposed) => shared.tell(|state, _| state.node.opening_was_fenced()),
                // To exit would be to lose what only this node has.
                Err(error) if has_tail => {
                    tracing::error!(
                        error = &error as &dyn std::error::Error,
                        "cannot take over, but will go on trying"
                    );
                    sleep(POLICY.abandoned).await;
                    shared.tell(|state, _| state.node.opening_was_fenced());
                }
                Err(StoreError::BrokenTail) if shared.journal_is_named() => return Err(shared.disown_journal()),
                done => done?,
            }
        }
        let (volume, started) = volume.zip(started).expect("recovery comes first");
        tracing::info!(
            "leading in epoch {} with token {}, after {:.1?}",
            volume.epoch(),
            volume.token(),
            started.elapsed()
        );
        Ok(volume)
    }

    fn serve(&mut self, host: &impl Host, volume: &mut Volume) -> Result<Engine, PairError> {
        let (shared, log) = (self.shared.clone(), volume.fs().log().clone());
        // This gives the gate its deadline, before any client can get to it.
        let followed = shared.tell(|state, _| {
            state.leading = Some(Leading { log: log.clone(), indexed: volume.indexed(), exposed: Position::default() });
            state.following.take()
        });
        if shared.required_copies > 1 {
            log.require_standby();
            self.tasks.spawn(shared.clone().check_copies(log.clone()));
        }
        let shipper = Arc::new(Shipper::new(log.clone(), shared.round_trips.clone()));
        let locks = followed.as_ref().map(|followed| followed.locks.clone()).unwrap_or_default();
        let (lock_grace, inherited_locks) = (POLICY.lock_grace, (!volume.is_new()).then_some(locks));
        let engine = host.serve(volume, Pairing { shipper: shipper.clone(), lock_grace, inherited_locks })?;
        drop(followed);
        volume.start_upkeep();
        if let Some(peer) = self.peer.clone() {
            let leadership = Leadership { incarnation: shared.me.incarnation, epoch: volume.epoch() };
            self.tasks.spawn_on(Linker { shared, peer, leadership, log, shipper }.run(), &self.lease);
        }
        Ok(engine)
    }
}

impl Shared {
    fn is_heir(&self, state: &State) -> bool {
        state.node.marker().and_then(Marker::unsynced) == Some(Unsynced::AlsoOn(self.me.incarnation))
    }

    /// Opening the index goes on until it has outbid whoever has it. So it runs only while our claim is too fresh to have
    /// been replaced, or a claimant that was frozen would wake up and depose the rightful leader.
    async fn fence(&self) -> Result<Fenced, StoreError> {
        let is_fresh = |state: &State, now: Moment| {
            state.node.stage() == Stage::Opening && now.since(state.marker_asked_at) < POLICY.claim_grace
        };
        let mut opening = pin!(self.volume.clone().fence());
        let fenced = poll_fn(|cx| {
            loop {
                let seen = self.changed.rings();
                if self.look(is_fresh) {
                    return opening.as_mut().poll(cx);
                }
                ready!(self.changed.listen(seen, cx.waker()));
            }
        })
        .await?;
        self.tell(|state, _| state.node.fenced());
        Ok(fenced)
    }

    async fn recover(&self, fenced: Fenced, lineage: Lineage) -> Result<Volume, StoreError> {
        let following =
            |state: &mut State, _| state.following.as_mut().map(|it| (it.mirror.clone(), it.follower.take()));
        let (mut mirror, follower) = self.step(following).unzip();
        if let Lineage::Journaled { epoch, .. } = lineage {
            mirror = Some(self.read_journal(epoch).await?);
        }
        let volume = fenced.take_over(Inheritance { lineage, mirror, follower: follower.flatten() }).await?;
        self.tell(|state, _| state.node.recovered(volume.epoch(), volume.token()));
        Ok(volume)
    }
}
