//! Deadlines, the pauses between attempts, and when to give up.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::BucketError;
use crate::failure::{Failure, Kind};

/// A deadline is this long plus the time for its bytes. Both parts double with each timeout of the same request.
const REPLY_WAIT: Duration = Duration::from_secs(3);
const BYTES_PER_SEC: f64 = 2e6;
/// The doubling stops, or a request that hung late in a long outage would delay recovery as long again.
const MAX_REPLY_DOUBLINGS: u32 = 3;
const MAX_TRANSFER_DOUBLINGS: u32 = 7;
/// Smaller transfers say more about latency than about bandwidth.
const MIN_TELLING_BYTES: u64 = 1 << 20;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// During start-up no attempt follows a failure this late. A silent store gets two, of one and two reply waits.
const START_UP_PATIENCE: Duration = REPLY_WAIT.saturating_mul(3);
const START_UP_CONTRADICTIONS: u32 = 3;

const NEW_OUTAGE_WARNING_GAP: Duration = Duration::from_secs(5);
const SAME_OUTAGE_WARNING_GAP: Duration = Duration::from_secs(30);

/// How the store is doing, as all clones of a bucket see it.
#[derive(Default)]
pub(crate) struct Health {
    /// The bucket and its endpoint, for messages.
    name: String,
    is_patient: AtomicBool,
    /// Requests that have failed or timed out, and have not ended.
    troubled: AtomicUsize,
    /// Attempts that have failed so far.
    pub failures: AtomicUsize,
    /// The doublings that the last large transfer called for. On a slow link, the next need not time out to learn it.
    slowness: AtomicU32,
    outage: Mutex<Outage>,
}

#[derive(Default)]
struct Outage {
    /// Set from the warning about an outage until the line about its end.
    since: Option<Instant>,
    warned_at: Option<Instant>,
}

impl Health {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn wait_out_failures(&self) {
        self.is_patient.store(true, Relaxed);
    }

    pub fn is_failing(&self) -> bool {
        self.troubled.load(Relaxed) > 0
    }

    pub fn tries(&self) -> Tries<'_> {
        Tries { health: self, since: Instant::now(), failures: 0, timeouts: 0, contradictions: 0, is_troubled: false }
    }

    pub fn error(&self, failure: &Failure) -> BucketError {
        BucketError::Request(format!("{}: {failure}", self.name))
    }

    fn warn(&self, failure: &Failure) {
        let (mut outage, now) = (self.outage.lock(), Instant::now());
        let gap = if outage.since.is_some() { SAME_OUTAGE_WARNING_GAP } else { NEW_OUTAGE_WARNING_GAP };
        if outage.warned_at.is_some_and(|at| now - at < gap) {
            return;
        }
        outage.warned_at = Some(now);
        match outage.since {
            Some(since) => tracing::warn!("{}: {failure}; still trying after {} s", self.name, (now - since).as_secs()),
            None => tracing::warn!("{}: {failure}; trying again until it works", self.name),
        }
        outage.since.get_or_insert(now);
    }

    fn note_answer(&self) {
        if !self.is_failing()
            && let Some(since) = self.outage.lock().since.take()
        {
            tracing::info!("{} works again after {:.1} s", self.name, since.elapsed().as_secs_f64());
        }
    }
}

/// The attempts at one request.
pub(crate) struct Tries<'a> {
    health: &'a Health,
    since: Instant,
    failures: u32,
    timeouts: u32,
    contradictions: u32,
    is_troubled: bool,
}

impl Tries<'_> {
    /// Gives `step` the time for a reply and for `bytes`.
    pub async fn within<T>(&mut self, bytes: u64, step: impl Future<Output = T>) -> Result<T, Failure> {
        let for_reply = REPLY_WAIT * (1 << self.timeouts.min(MAX_REPLY_DOUBLINGS));
        let for_bytes = transfer_time(bytes, self.timeouts + self.health.slowness.load(Relaxed));
        let limit = for_reply + for_bytes;
        timeout(limit, step).await.map_err(|_| {
            let kind = Kind::TimedOut { is_transfer: bytes >= MIN_TELLING_BYTES };
            Failure::new(kind, format!("no answer within {} s", limit.as_secs()))
        })
    }

    /// Like [`Self::within`] for a step that really moves `bytes`, and so shows how fast the link is.
    pub async fn transfer<T, E>(
        &mut self,
        bytes: u64,
        step: impl Future<Output = Result<T, E>>,
    ) -> Result<Result<T, E>, Failure> {
        let start = Instant::now();
        let outcome = self.within(bytes, step).await?;
        if outcome.is_ok() && bytes >= MIN_TELLING_BYTES {
            let wanted = (2 * start.elapsed()).saturating_sub(REPLY_WAIT);
            let too_few = (0..MAX_TRANSFER_DOUBLINGS).take_while(|&n| transfer_time(bytes, n) < wanted).count();
            self.health.slowness.store(too_few as u32, Relaxed);
        }
        Ok(outcome)
    }

    /// Waits until the next attempt is due, or gives up, which happens only during start-up.
    pub async fn back_off(&mut self, failure: Failure) -> Result<(), Failure> {
        self.health.failures.fetch_add((failure.kind != Kind::Locked).into(), Relaxed);
        self.timeouts += u32::from(matches!(failure.kind, Kind::TimedOut { .. }));
        self.contradictions = self.contradictions.saturating_add(u32::from(failure.kind == Kind::Contradictory));
        if failure.kind == Kind::Locked {
            // Waiting for a lock uses up no patience.
            self.since = Instant::now();
            // Most locks are gone in one round trip, which is not worth a line.
            if self.longest_pause() == MAX_PAUSE {
                self.health.warn(&failure);
            }
        } else if self.health.is_patient.load(Relaxed) {
            self.health.warn(&failure);
        } else if !self.is_worth_delaying_start_up(&failure) {
            return Err(failure);
        }
        self.set_troubled();
        let jitter = f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
        sleep(self.longest_pause().mul_f64(0.5 + jitter / 2.0)).await;
        self.failures = self.failures.saturating_add(1);
        Ok(())
    }

    /// Ends the request with the store's answer.
    pub fn answered<T>(self, answer: T) -> T {
        let health = self.health;
        drop(self);
        health.note_answer();
        answer
    }

    fn is_worth_delaying_start_up(&self, failure: &Failure) -> bool {
        match failure.kind {
            Kind::TimedOut { is_transfer: true } => self.timeouts <= MAX_TRANSFER_DOUBLINGS,
            Kind::Transient | Kind::TimedOut { .. } | Kind::Locked => self.since.elapsed() < START_UP_PATIENCE,
            Kind::Contradictory => self.contradictions < START_UP_CONTRADICTIONS,
            Kind::Absent | Kind::Archived | Kind::PastEnd | Kind::Unsupported | Kind::Lasting => false,
        }
    }

    fn longest_pause(&self) -> Duration {
        FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.failures)).min(MAX_PAUSE)
    }

    fn set_troubled(&mut self) {
        if !std::mem::replace(&mut self.is_troubled, true) {
            self.health.troubled.fetch_add(1, Relaxed);
        }
    }
}

impl Drop for Tries<'_> {
    fn drop(&mut self) {
        if self.is_troubled {
            self.health.troubled.fetch_sub(1, Relaxed);
        }
    }
}

fn transfer_time(bytes: u64, doublings: u32) -> Duration {
    Duration::from_secs_f64(bytes as f64 / BYTES_PER_SEC) * (1 << doublings.min(MAX_TRANSFER_DOUBLINGS))
}
