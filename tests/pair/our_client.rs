//! Our own client follows the leader, with its open files and its locks.

#[path = "../protocol/our_client/load.rs"]
mod load;

use std::sync::Arc;
use std::time::{Duration, Instant};

use zf_client::{Access, Client, File, Identity, Lock, OpenOptions, Options};

use self::load::Load;
use crate::support::Pair;

/// Its calls fail instead of hanging for good.
fn connect(pair: &Pair) -> Client {
    let began = Instant::now();
    let is_interrupted = Arc::new(move || began.elapsed() > Duration::from_secs(180));
    let options = Options { identity: Identity::new(0, 0), is_interrupted: Some(is_interrupted), ..Options::default() };
    Client::connect_multi([pair.standby.address(), pair.leader.address()], options).unwrap()
}

fn open(client: &Client, path: &str) -> File {
    client.open_with(path, OpenOptions { access: Access::ReadWrite, create: true, ..Default::default() }).unwrap()
}

/// A file that is locked, unlinked and never synced.
struct Held {
    file: File,
    rival: File,
}

impl Held {
    fn new(pair: &Pair, client: &Client) -> Self {
        let (file, rival) = (open(client, "held"), open(&connect(pair), "held"));
        assert!(file.try_lock(Lock::ALL_BYTES, true).unwrap());
        file.node().write_at(0, b"data").unwrap();
        client.remove_file("held").unwrap();
        Self { file, rival }
    }

    #[track_caller]
    fn assert_intact(&self) {
        assert_eq!(self.file.node().read(0, 9).wait().unwrap(), "data");
        assert!(!self.rival.try_lock(0..=0, false).unwrap());
    }
}

#[test]
fn changes_handles_and_locks_survive_a_kill_a_switchover_and_a_stop() {
    let mut pair = Pair::start();
    let client = connect(&pair);
    let (held, load) = (Held::new(&pair, &client), Load::start(&client));
    let kill = |pair: &mut Pair| {
        pair.kill_leader();
        pair.until_takeover();
        pair.rejoin();
    };
    let stop = |pair: &mut Pair| {
        pair.until_connected();
        pair.leader.stop();
        pair.until_takeover();
    };
    for failover in [kill, Pair::switch_over, stop] {
        load.until_progress();
        failover(&mut pair);
        held.assert_intact();
    }
    load.finish();
    held.file.sync().and(client.sync()).unwrap();
}

#[test]
fn a_frozen_leader_is_left_as_soon_as_its_successor_serves() {
    let mut pair = Pair::start();
    let client = connect(&pair);
    let (held, idle) = (Held::new(&pair, &client), open(&client, "idle"));
    assert!(idle.try_lock(Lock::FLOCK, true).unwrap());
    pair.freeze_leader();
    pair.until_takeover();
    // The holder makes no call. Had it not moved by itself within the grace, a newcomer would get the lock.
    assert!(!open(&connect(&pair), "idle").try_lock(Lock::FLOCK, true).unwrap());
    held.assert_intact();
    held.file.sync().unwrap();
}
