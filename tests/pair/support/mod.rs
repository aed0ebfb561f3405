//! What the tests share: a pair, the network between its nodes, and clients that keep it busy.

mod browser;
mod load;
mod member;
mod network;
mod pair;

use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use zf_harness::{Client, Errno, ROOT};
use zf_test_s3::{Method, Request};

pub use browser::{Browser, Tab};
pub use load::Load;
pub use member::Member;
pub use network::{Port, Way};
pub use pair::{InFlight, Pair};

use crate::bucket::name;

/// Every member has it.
pub const ADMIN_TOKEN: &str = "the-admin-token-of-the-tests";
pub const MARKER: &str = ".zerofs_ha_leader";
/// What a claimant waits for a leader that might be alive. Tests state the policy again, so that they notice a change.
pub const GRACE: Duration = Duration::from_secs(9);
/// A leader that is silent for this long is replaced.
pub const SUSPICION: Duration = Duration::from_secs(2);
/// Outlasts the slowest takeover several times.
const PATIENCE: Duration = Duration::from_secs(60);

/// For the proxies, and for asking after a node's status.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(runtime);

fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

/// Polls gently, since a busy machine makes pairs go Solo.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(25));
    }
}

/// For what holds only of a pair that stays Connected, which a busy machine can prevent. `attempt` returns whether the
/// pair did. One that never does is broken.
#[track_caller]
pub fn until_undisturbed(mut attempt: impl FnMut() -> bool) {
    assert!((0..5).any(|_| attempt()), "the pair went Solo in every attempt");
}

pub fn swaps_marker(request: &Request) -> bool {
    request.method == Method::Put && touches_marker(request)
}

pub fn touches_marker(request: &Request) -> bool {
    name(request) == MARKER
}

/// Makes everything durable, for a client whose oldest unsynced write was acknowledged under `token`.
pub fn fsync_under(client: &mut Client, token: u64) -> Result<(), Errno> {
    client.call(zf_wire::Request::Fsyncdur { fid: ROOT, flags: 0, token }).map(drop)
}
