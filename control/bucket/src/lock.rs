//! Locks in Redis, which stand in for conditional writes on a store that has none.
//!
//! Two conditional writes to one object exclude each other as long as Redis keeps its keys and every PUT takes effect,
//! if at all, before its lock expires. The store cannot enforce the second part, so we keep a wide margin: a PUT starts
//! only with [`MIN_LEFT_TO_START`] in hand, is dropped at [`MIN_LEFT_TO_GO_ON`], and leaves its lock to expire if its
//! outcome is unknown.

use std::sync::Arc;
use std::time::Duration;

use object_store::path::Path;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, ErrorKind, IntoConnectionInfo, RedisError};
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use zf_config::Setting;

use crate::failure::{Failure, Kind};
use crate::{BucketError, backend};

const EXPIRY: Duration = Duration::from_secs(60);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const MIN_LEFT_TO_START: Duration = Duration::from_secs(50);
const MIN_LEFT_TO_GO_ON: Duration = Duration::from_secs(30);
const CHECK_EVERY: Duration = Duration::from_millis(250);
/// For connecting, and again for a reply.
const REDIS_WAIT: Duration = Duration::from_millis(2_500);

// Each script may be repeated after a lost reply, and returns whether the lock is, or was, ours.
const TAKE: &str = "local holder = redis.call('GET', KEYS[1]) \
                    if holder and holder ~= ARGV[1] then return 0 end \
                    redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) return 1";
const RENEW: &str = "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end \
                     return redis.call('PEXPIRE', KEYS[1], ARGV[2])";
const RELEASE: &str = "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end return redis.call('DEL', KEYS[1])";

/// The Redis server, and a connection that is opened when needed.
pub(crate) struct Locks {
    client: Client,
    connection: Mutex<Option<MultiplexedConnection>>,
}

impl Locks {
    pub fn new(url: &Setting) -> Result<Self, BucketError> {
        // The Redis client uses the process's default, and rustls picks none if it was built with two.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let client = (url.value.expose().into_connection_info())
            .and_then(|info| Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true))))
            .map_err(|_| backend::invalid(url, "is not a Redis URL, such as redis://:password@host:6379/0"))?;
        Ok(Self { client, connection: Mutex::default() })
    }

    async fn connection(&self) -> Result<MultiplexedConnection, RedisError> {
        if let Some(connection) = self.connection.lock().clone() {
            return Ok(connection);
        }
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(REDIS_WAIT))
            .set_response_timeout(Some(REDIS_WAIT));
        let connection = self.client.get_multiplexed_async_connection_with_config(&config).await?;
        Ok(self.connection.lock().get_or_insert(connection).clone())
    }

    fn failure(&self, error: &RedisError) -> Failure {
        // After a failover, even a connection that works may lead to a replica.
        *self.connection.lock() = None;
        let is_denied = matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "NOPERM"));
        let address = self.client.get_connection_info().addr();
        if is_denied || error.kind() == ErrorKind::AuthenticationFailed {
            return Failure::new(Kind::Lasting, format!("Redis at {address} denies access; check conditional_put"));
        }
        let reason = error.to_string();
        let reason = reason.lines().next().unwrap_or_default();
        Failure::new(Kind::Transient, format!("cannot use Redis at {address}: {reason}"))
    }
}

/// One write's lock on one object, from before its first attempt until after its last.
///
/// Dropping it releases the lock in the background, unless a PUT might still land.
pub(crate) struct Lock {
    claim: Arc<Claim>,
    /// Runs from the time that the lock was first taken.
    renewal: Option<JoinHandle<()>>,
    /// Whether Redis may hold our token.
    may_be_held: bool,
    /// Whether a PUT was sent whose outcome is unknown.
    is_in_doubt: bool,
    is_disposable: bool,
}

struct Claim {
    locks: Arc<Locks>,
    key: String,
    token: String,
    /// The [`uptime`] before which Redis will not expire the lock. Zero if it is not ours.
    until: Mutex<Duration>,
}

impl Lock {
    /// A disposable object is unlocked even if a PUT might still land.
    pub fn new(locks: &Arc<Locks>, path: &Path, is_disposable: bool) -> Result<Self, Failure> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|error| Failure::new(Kind::Lasting, format!("no randomness: {error}")))?;
        let (key, token) = (format!("s3-lock:{}", hex(path.as_ref().as_bytes())), hex(&random));
        let claim = Arc::new(Claim { locks: locks.clone(), key, token, until: Mutex::default() });
        Ok(Self { claim, renewal: None, may_be_held: false, is_in_doubt: false, is_disposable })
    }

    /// Takes or keeps the lock, or returns false if it is another's. Whatever was seen before must be read again.
    pub async fn take(&mut self) -> Result<bool, Failure> {
        self.may_be_held = true;
        self.may_be_held = self.claim.extend(TAKE).await?;
        if self.may_be_held && self.renewal.is_none() {
            let claim = self.claim.clone();
            self.renewal = Some(tokio::spawn(async move {
                loop {
                    sleep(RENEW_EVERY).await;
                    // If this keeps failing, the time left runs out and `guard` notices.
                    let _ = claim.extend(RENEW).await;
                }
            }));
        }
        Ok(self.may_be_held)
    }

    /// Proves that the lock has been ours since [`Self::take`], and starts its term afresh.
    pub async fn confirm(&self) -> Result<(), Failure> {
        if self.claim.extend(RENEW).await? { Ok(()) } else { Err(lost()) }
    }

    /// Runs a PUT for as long as the lock has time to spare.
    pub async fn guard<T>(&mut self, put: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        if self.claim.time_left() < MIN_LEFT_TO_START {
            return Err(lost());
        }
        let was_in_doubt = std::mem::replace(&mut self.is_in_doubt, true);
        let running_out = async {
            while self.claim.time_left() >= MIN_LEFT_TO_GO_ON {
                sleep(CHECK_EVERY).await;
            }
        };
        let outcome = tokio::select! {
            biased;
            () = running_out => Err(lost()),
            outcome = put => outcome,
        };
        self.is_in_doubt = was_in_doubt || outcome.as_ref().is_err_and(|failure| !failure.is_void);
        outcome
    }

    /// Waits for one attempt, so that a process that exits next leaves no lock behind.
    pub async fn release(mut self) {
        if self.should_release() && self.claim.run(RELEASE).await.is_ok() {
            self.may_be_held = false;
        }
    }

    fn should_release(&self) -> bool {
        self.may_be_held && (self.is_disposable || !self.is_in_doubt)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some(renewal) = &self.renewal {
            renewal.abort();
        }
        if self.should_release()
            && let Ok(runtime) = Handle::try_current()
        {
            let (claim, expired_at) = (self.claim.clone(), uptime() + EXPIRY);
            runtime.spawn(async move {
                while claim.run(RELEASE).await.is_err() && uptime() < expired_at {
                    sleep(CHECK_EVERY).await;
                }
            });
        }
    }
}

impl Claim {
    async fn run(&self, script: &str) -> Result<bool, Failure> {
        let mut command = redis::cmd("EVAL");
        command.arg(script).arg(1).arg(&self.key).arg(&self.token).arg(EXPIRY.as_millis() as u64);
        let reply = async { command.query_async(&mut self.locks.connection().await?).await };
        reply.await.map_err(|error| self.locks.failure(&error))
    }

    /// The term counts from the request: a slow reply must never lengthen it.
    async fn extend(&self, script: &str) -> Result<bool, Failure> {
        let asked_at = uptime();
        let is_ours = self.run(script).await?;
        *self.until.lock() = if is_ours { asked_at + EXPIRY } else { Duration::ZERO };
        Ok(is_ours)
    }

    fn time_left(&self) -> Duration {
        self.until.lock().saturating_sub(uptime())
    }
}

fn lost() -> Failure {
    Failure::new(Kind::Transient, "a lock in Redis was lost or could not be renewed")
}

/// Unlike `Instant`, this goes on while the machine is suspended, as Redis's clock does.
fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().expect("time since boot is not negative")
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its Redis is never reached.
    fn lock_with(time_left: Duration) -> Lock {
        let locks = Locks { client: Client::open("redis://127.0.0.1:1").unwrap(), connection: Mutex::default() };
        let lock = Lock::new(&Arc::new(locks), &Path::from("a"), false).unwrap();
        *lock.claim.until.lock() = uptime() + time_left;
        lock
    }

    #[tokio::test]
    async fn no_put_starts_after_a_pause() {
        let mut lock = lock_with(MIN_LEFT_TO_START - Duration::from_secs(1));
        assert!(lock.guard(async { Ok(()) }).await.is_err() && !lock.is_in_doubt);
    }

    #[tokio::test]
    async fn a_put_is_dropped_well_before_its_lock_expires() {
        let mut lock = lock_with(EXPIRY);
        let claim = lock.claim.clone();
        let put = async {
            *claim.until.lock() = uptime() + MIN_LEFT_TO_GO_ON;
            sleep(4 * CHECK_EVERY).await;
            Ok(())
        };
        assert!(lock.guard(put).await.is_err() && lock.is_in_doubt);
    }
}
