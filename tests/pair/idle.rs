//! What a pair costs while nobody uses it.

use std::thread;
use std::time::Duration;

use zf_test_s3::Request;

use crate::support::{Pair, touches_marker, until_undisturbed};

const MOST_IDLE_REQUESTS_A_MINUTE: usize = 10;

/// What both nodes ask of the store during `time`.
fn requests_during(pair: &mut Pair, time: Duration) -> Vec<Request> {
    pair.until_connected();
    let take = || [&pair.leader, &pair.standby].map(|member| member.node.take(|_| true)).concat();
    take();
    thread::sleep(time);
    take()
}

#[test]
fn heartbeats_replace_reads_of_the_marker() {
    let mut pair = Pair::start();
    // One late heartbeat costs one read. Polling would cost five.
    until_undisturbed(|| {
        requests_during(&mut pair, Duration::from_secs(5)).iter().filter(|request| touches_marker(request)).count() <= 1
    });
}

#[test]
#[ignore = "takes ten minutes"]
fn long_an_idle_pair_keeps_to_its_budget() {
    const MINUTES: usize = 10;
    let requests = requests_during(&mut Pair::start(), Duration::from_secs(60 * MINUTES as u64));
    eprintln!("{} requests in {MINUTES} minutes", requests.len());
    assert!(requests.len() < MINUTES * MOST_IDLE_REQUESTS_A_MINUTE, "{requests:#?}");
}
