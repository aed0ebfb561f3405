//! Runs the checks that the gate waits for.
//!
//! One thread does nothing but count the copies, so a check never queues behind indexing, and the batches that become
//! durable during one check share the next. That thread can hang in the kernel. A task on the control plane therefore
//! ends checks that are overdue, and another follows the decision on the volume, whose disk can hang too.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Wake;
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;
use zf_admin::{Checks, Decided, DrbdDetails, causes, utc};
use zf_fs::Clock;
use zf_log::{Check, Finding, Latencies, Log};

use crate::{CHECK_LIMIT, Count, Counter, Decision, Obstacle, Rule, SNAPSHOT_LIFE, SourceError, Standing};

/// Without writes the state is read this often, so that the next one finds a snapshot that is young enough.
const PERIOD: Duration = Duration::from_millis(250);
const _: () = assert!(3 * PERIOD.as_millis() < SNAPSHOT_LIFE.as_millis());

/// Checks until it is dropped.
pub struct Checker {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

struct Shared {
    log: Arc<Log>,
    clock: Arc<dyn Clock>,
    data_dir: PathBuf,
    /// Checks end under this lock, so the gate learns of them in order.
    state: Mutex<State>,
    times: Latencies,
    is_dropped: AtomicBool,
}

struct State {
    rule: Rule,
    /// When the reading under way began.
    reading_since: Option<Duration>,
    standing: Option<Standing>,
    /// The last count and the last decision that was found, which only `status` looks at.
    count: Count,
    decided: Option<Decided>,
    failed_checks: u64,
    /// What was last logged of a decision that could not be read or removed.
    decision_fault: Option<String>,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Checker {
    /// Call it on the control plane. It returns once the first check has ended, either way.
    pub async fn start(
        log: Arc<Log>,
        clock: Arc<dyn Clock>,
        counter: impl Counter,
        data_dir: PathBuf,
    ) -> io::Result<Self> {
        let (rule, reading_since, standing, count, decided, decision_fault) = Default::default();
        let state = State { rule, reading_since, standing, count, decided, failed_checks: 0, decision_fault };
        let (times, is_dropped) = Default::default();
        let shared = Arc::new(Shared { log, clock, data_dir, state: Mutex::new(state), times, is_dropped });
        shared.clone().follow_decision().await;

        let [for_thread, for_watch, for_decision] = [(); 3].map(|()| shared.clone());
        thread::Builder::new().name("checker".into()).spawn(move || for_thread.run_checks(counter))?;
        let mut tasks = JoinSet::new();
        tasks.spawn(async move { for_watch.end_overdue_checks().await });
        tasks.spawn(async move {
            loop {
                sleep(PERIOD).await;
                for_decision.clone().follow_decision().await;
            }
        });
        let checker = Self { shared, _tasks: tasks };
        checker.shared.log.progress.until(|| checker.shared.state.lock().standing.is_some()).await;
        Ok(checker)
    }

    /// As of the last check.
    pub fn status(&self) -> (zf_admin::Copies, Checks) {
        let (state, denials) = (self.shared.state.lock(), self.shared.log.denials());
        let Standing { copies, obstacle } = state.standing.as_ref().expect("`start` has waited for it");
        let (writes_stopped, error) = match obstacle {
            // The cause may name a path.
            Some(Obstacle::Unknown(cause)) => (Some(Obstacle::Unknown("see the log".into())), Some(cause.clone())),
            _ => (obstacle.clone(), None),
        };
        let checks = Checks {
            writes_stopped: writes_stopped.as_ref().map(Obstacle::to_string),
            failed_checks: state.failed_checks,
            refused_writes: denials.refused,
            unconfirmed_writes: denials.unconfirmed,
            disks: state.count.disks,
            absent_peers: state.count.absent_peers,
            details: DrbdDetails {
                error,
                peers: state.count.drbd_peers.clone(),
                decision: copies.single_copy_until.and(state.decided.clone()),
            },
        };
        (*copies, checks)
    }

    /// How long readings have taken.
    pub fn times(&self) -> &Latencies {
        &self.shared.times
    }
}

impl Drop for Checker {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, Relaxed);
    }
}

impl Shared {
    fn run_checks(&self, mut counter: impl Counter) {
        self.log.set_checker(Arc::new(Unpark(thread::current())).into());
        while !self.is_dropped.load(Relaxed) {
            let began = self.clock.boot_time();
            self.state.lock().reading_since = Some(began);
            let check = self.log.begin_check();
            let count = counter.count();

            let mut state = self.state.lock();
            let took = self.clock.boot_time() - began;
            state.reading_since = None;
            self.end(
                &mut state,
                check,
                began,
                if took > CHECK_LIMIT { Count::failed(&SourceError::Late) } else { count },
            );
            drop(state);
            self.times.record(took);
            if !self.log.is_check_due() {
                thread::park_timeout(PERIOD);
            }
        }
    }

    /// While a reading is overdue, every check fails without one.
    async fn end_overdue_checks(&self) {
        loop {
            let pause = {
                let (mut state, now) = (self.state.lock(), self.clock.boot_time());
                let left = CHECK_LIMIT.saturating_sub(now - state.reading_since.unwrap_or(now));
                if left.is_zero() {
                    self.end(&mut state, self.log.begin_check(), now, Count::failed(&SourceError::Late));
                }
                if left.is_zero() { PERIOD } else { left }
            };
            sleep(pause).await;
        }
    }

    fn end(&self, state: &mut State, check: Check, began: Duration, count: Count) {
        let (now, wall) = (self.clock.boot_time(), self.clock.wall());
        let wall = Duration::new(wall.sec.try_into().unwrap_or(0), wall.nsec);
        let mut standing = state.rule.judge(&count, began, wall);
        let finding = standing.finding(began, now, wall);
        self.log.end_check(check, finding);

        if finding == Finding::EnoughEarlier {
            standing.obstacle = Some(Obstacle::Slow);
        }
        state.failed_checks += u64::from(count.has_failed());
        state.count = count;
        if state.standing.as_ref() != Some(&standing) {
            let (copies, required) = (standing.copies.copies, standing.copies.required);
            match &standing.obstacle {
                Some(obstacle) => tracing::warn!("writes are stopped, with {copies} of {required} copies: {obstacle}"),
                None => tracing::info!("writes are accepted, with {copies} of {required} copies"),
            }
            state.standing = Some(standing);
        }
    }

    /// Picks up a new decision, and removes one that has ended. A file that cannot be read counts as none.
    async fn follow_decision(self: Arc<Self>) {
        let follow = move || {
            let loaded = Decision::load(&self.data_dir);
            let decision = loaded.as_ref().ok().cloned().flatten();
            let mut state = self.state.lock();
            // The rule must not forget that a decision is spent while its file may still be there.
            let is_spent = state.rule.spent().is_some();
            if !(loaded.is_err() && is_spent)
                && state.rule.found(decision.clone(), self.clock.boot_time())
                && let Some(Decision { until, reason, made_by, .. }) = &decision
            {
                tracing::warn!("{made_by:?} has allowed writes to a single copy until {}: {reason:?}", utc(*until));
                state.decided = Some(Decided { made_by: made_by.clone(), reason: reason.clone() });
            }
            let has_ended = decision.is_some() && state.rule.spent().is_some();
            drop(state);

            let removed =
                || Decision::remove(&self.data_dir).map(|()| tracing::info!("the single-copy decision has ended"));
            let fault =
                loaded.and_then(|_| if has_ended { removed() } else { Ok(()) }).err().map(|error| causes(&error));
            if std::mem::replace(&mut self.state.lock().decision_fault, fault.clone()) != fault {
                fault.into_iter().for_each(|fault| tracing::error!("{fault}"));
            }
        };
        // It fails only when the runtime is shutting down.
        let _ = spawn_blocking(follow).await;
    }
}
