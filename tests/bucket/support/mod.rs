//! What the tests share: a volume on any medium, the nodes that serve it, and the names of its objects.

mod medium;
mod node;
mod volume;

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use zf_test_s3::{Hold, Method, Request};

pub use medium::{Medium, PREFIX, redis_url};
pub use node::{Node, Running};
pub use volume::Volume;

use crate::kit::{Setup, eventually};

/// Garbage is collected as soon as it can be.
pub const COLLECTING: Setup = Setup { collect_after_secs: 1, ..Setup::ROOMY };
/// Anything shorter under a segment's name is a seal.
pub const LEAST_SEGMENT_LEN: usize = 4096;

/// Makes a module of tests from each function that takes a [`Volume`], with one test for each kind of bucket.
macro_rules! on_every_bucket {
    ($($test:ident),+ $(,)?) => { $(on_every_bucket!($test {});)+ };
    ($test:ident { $($more:item)* }) => {
        mod $test {
            use crate::support::{Medium, Volume};

            #[test]
            fn in_process() {
                super::$test(Volume::new());
            }

            #[test]
            #[ignore = "needs MinIO"]
            fn minio_bucket() {
                super::$test(Volume::on(Medium::minio(None)));
            }

            #[test]
            #[ignore = "needs MinIO and Redis"]
            fn redis_adapter() {
                super::$test(Volume::on(Medium::minio(Some(crate::support::redis_url()))));
            }

            $($more)*
        }
    };
}

/// The same, and one more test for a directory.
macro_rules! on_every_medium {
    ($($test:ident),+ $(,)?) => {
        $(on_every_bucket!($test {
            #[test]
            fn in_a_directory() {
                super::$test(Volume::on(Medium::directory()));
            }
        });)+
    };
}

/// Whether `request` has `method`, and a name within the volume that starts with `start`.
pub fn is(request: &Request, method: Method, start: &str) -> bool {
    request.method == method && name(request).starts_with(start)
}

pub fn name(request: &Request) -> &str {
    request.key.strip_prefix(PREFIX).expect("every request stays within the prefix").trim_start_matches('/')
}

pub fn puts_segment(request: &Request) -> bool {
    is(request, Method::Put, "log/") && request.len >= LEAST_SEGMENT_LEN
}

pub fn puts_seal(request: &Request) -> bool {
    is(request, Method::Put, "log/") && request.len < LEAST_SEGMENT_LEN
}

pub fn gets_segment(request: &Request) -> bool {
    is(request, Method::Get, "log/")
}

/// Matches each request that `matches`, but not its retries.
pub fn first_attempts(matches: fn(&Request) -> bool) -> impl FnMut(&Request) -> bool + Send + 'static {
    let mut seen = HashSet::new();
    move |request| matches(request) && seen.insert((request.key.clone(), request.range.clone()))
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(|| holds().then_some(()).ok_or(what));
}

#[track_caller]
pub fn until_reached(hold: &Hold) {
    until("a request is held", || hold.arrived() > 0);
}

/// Gives a broken server `time` to make `happens` true. A slow machine can only hide a fault here, not invent one.
pub fn within(time: Duration, mut happens: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !happens() && began.elapsed() < time {
        thread::sleep(Duration::from_millis(10));
    }
    happens()
}

/// Runs cases that mostly wait, `at_once` at a time. A failure names its case.
pub fn side_by_side<T: std::fmt::Debug + Sync>(cases: &[T], at_once: usize, test: impl Fn(&T) + Sync) {
    let next = AtomicUsize::new(0);
    thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(|| {
                while let Some(case) = cases.get(next.fetch_add(1, Ordering::Relaxed)) {
                    let thread = thread::Builder::new().name(format!("{case:?}"));
                    thread.spawn_scoped(scope, || test(case)).unwrap().join().expect("the case passes");
                }
            });
        }
    });
}

#[track_caller]
pub fn assert_says(result: Result<String, String>, words: &str) {
    assert!(
        result.as_ref().is_err_and(|complaint| complaint.contains(words)),
        "not refused with {words:?}: {result:?}"
    );
}
