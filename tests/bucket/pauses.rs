//! Servers are paused at each of their requests in turn, while others open the volume, write and collect.
//!
//! A paused start may still take over when it resumes, so no test can say which server should win. But there must be
//! one history: whatever any of them acknowledged with an fsync is there in the end.

use std::cmp::Ordering::{Equal, Greater, Less};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread::{self, Scope, ScopedJoinHandle};

use bytes::Bytes;
use zf_harness::{Errno, ROOT, Server, Signal};
use zf_test_s3::{Action, Hold};

use crate::kit::{KIB, Mount, Op, Rng, Setup, for_each_seed};
use crate::support::{COLLECTING, Node, Volume, side_by_side, until};

/// Enough that one write makes a collection worthwhile.
const FILE_LEN: usize = 300 * KIB;
const CASES_AT_ONCE: usize = 6;

/// What becomes of the request at which a server is paused. Those after it wait too, unless it is `Alone`.
#[derive(Clone, Copy, Debug)]
enum Moment {
    Before,
    After,
    /// It takes effect, and its retry arrives when others may have deleted the object.
    ReplyLost,
    /// It is late, and the server works on.
    Alone,
}

const MOMENTS: [Moment; 4] = [Moment::Before, Moment::After, Moment::ReplyLost, Moment::Alone];

#[derive(Clone, Copy, Debug)]
struct Pause {
    request: usize,
    moment: Moment,
}

impl Pause {
    fn arrange(self, node: &Node) -> Hold {
        let (hold, mut numbers) = (Hold::new(), 0..);
        let held = hold.clone();
        node.endpoint().set_hook(move |_| match (numbers.next().unwrap().cmp(&self.request), self.moment) {
            (Less, _) | (Greater, Moment::Alone) => Action::Serve,
            (Equal, Moment::After) => Action::HoldAfter(held.clone()),
            (Equal, Moment::ReplyLost) => Action::LoseReply,
            _ => Action::HoldBefore(held.clone()),
        });
        hold
    }
}

/// The last version of each file that an fsync covered.
#[derive(Default)]
struct Promises(Mutex<BTreeMap<String, u64>>);

/// A version of a file says which it is, and is like no other.
fn contents(path: &str, version: u64) -> Bytes {
    let seed = u64::from(crc32c::crc32c(path.as_bytes())) << 8 | version;
    [&version.to_le_bytes()[..], &Rng(seed).noise(FILE_LEN - 8)].concat().into()
}

/// `None` if the file was created but not written.
fn read_version(mount: &mut Mount, path: &str) -> Result<Option<u64>, Errno> {
    let bytes = mount.read(&path.into(), 0, 2 * FILE_LEN)?;
    let version = bytes.first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
    assert!(version.is_none_or(|version| contents(path, version) == bytes), "{path} holds what nobody wrote");
    Ok(version)
}

impl Promises {
    /// Writes a file twice, and so leaves garbage.
    fn add(&self, mount: &mut Mount, path: &str) -> Result<(), Errno> {
        mount.apply(&Op::Create(path.into()))?;
        (0..2).try_for_each(|version| {
            mount.apply(&Op::write(path, 0, contents(path, version)))?;
            mount.apply(&Op::Fsync)?;
            self.0.lock().unwrap().insert(path.into(), version);
            Ok(())
        })
    }

    /// Writes the same bytes over every other file, adds some, and waits for a collection. The files that it leaves
    /// alone keep some segments of earlier servers alive, and the rest are deleted.
    fn work(&self, server: &mut Server, mount: &mut Mount, name: &str) -> Result<(), Errno> {
        for path in mount.client.list(ROOT)?.iter().step_by(2) {
            if let Some(version) = read_version(mount, path)? {
                mount.apply(&Op::write(path, 0, contents(path, version)))?;
            }
        }
        self.add(mount, &format!("{name}-first"))?;
        let collections = |server: &Server| server.log().matches("collected").count();
        let before = collections(server);
        self.add(mount, &format!("{name}-second"))?;
        until("it collects or ends", || collections(server) > before || server.status().is_some());
        self.add(mount, &format!("{name}-last"))
    }

    /// A server's whole life.
    fn live(&self, node: &Node, name: &str) {
        let mut server = match node.site.try_start(node.site.command()) {
            Ok(server) => server,
            Err(message) => return assert_is_excused(&message),
        };
        let outcome = Mount::try_below(&server, "").and_then(|mut mount| self.work(&mut server, &mut mount, name));
        if outcome.is_ok() && server.status().is_none() {
            server.signal(Signal::TERM);
        }
        assert_ends_well(server, outcome);
    }

    fn assert_kept(self, volume: &Volume) {
        let mut last = volume.start(Setup::ROOMY);
        let mut promised = self.0.into_inner().unwrap();
        for path in last.mount.client.list(ROOT).unwrap() {
            let version = read_version(&mut last.mount, &path).unwrap_or_else(|errno| panic!("{path}: {errno}"));
            assert!(version >= promised.remove(&path), "{path} went back to version {version:?}");
        }
        assert!(promised.is_empty(), "synced files are missing: {promised:?}");
    }
}

/// A start gives up on a store that keeps it waiting. It must not report damage.
fn assert_is_excused(message: &str) {
    eprintln!("a start failed: {message}");
    assert!(["another server", "no answer"].iter().any(|excuse| message.contains(excuse)), "{message}");
}

/// The only excuse for a failure is another server, and the only failure that clients see is a closed connection.
/// Returns whether the server stopped without one.
fn assert_ends_well(mut server: Server, outcome: Result<(), Errno>) -> bool {
    assert!(matches!(outcome, Ok(()) | Err(Errno::NOTCONN)), "a client got {outcome:?}");
    until("the server ends", || server.status().is_some());
    let status = server.wait();
    assert!(status.success() || status.code() == Some(1) && server.log().contains("another server"), "{status}");
    status.success()
}

/// A server on its own thread. Dropping this resumes it, so that a failed test ends.
struct Paused<'scope> {
    hold: Hold,
    life: ScopedJoinHandle<'scope, ()>,
}

impl<'scope> Paused<'scope> {
    fn start(scope: &'scope Scope<'scope, '_>, node: &'scope Node, promises: &'scope Promises, pause: Pause) -> Self {
        let (hold, name) = (pause.arrange(node), format!("paused{}", getrandom::u32().unwrap()));
        let thread = thread::Builder::new().name(format!("{} {pause:?}", thread::current().name().unwrap()));
        let life = thread.spawn_scoped(scope, move || promises.live(node, &name)).unwrap();
        until("it is paused or done", || hold.arrived() > 0 || life.is_finished());
        eprintln!("{pause:?} is at {:?}", node.endpoint().requests().get(pause.request));
        Self { hold, life }
    }

    fn resume(self) {
        self.hold.release();
        until("its life ends", || self.life.is_finished() && self.hold.waiting() == 0);
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        self.hold.release();
    }
}

/// If `with_leader`, a server is at work before the paused ones start, and goes on for as long as they let it.
/// Returns how many requests the first of those made.
fn run(with_leader: bool, pauses: &[Pause]) -> usize {
    let (volume, promises) = (Volume::new(), Promises::default());
    let mut leader = with_leader.then(|| volume.start(COLLECTING));
    leader.iter_mut().for_each(|leader| promises.add(&mut leader.mount, "leader").unwrap());
    let nodes: Vec<_> = pauses.iter().map(|_| volume.node(COLLECTING)).collect();
    thread::scope(|scope| {
        let mut paused = Vec::new();
        for (index, (node, &pause)) in nodes.iter().zip(pauses).enumerate() {
            paused.push(Paused::start(scope, node, &promises, pause));
            if let Some(mut running) = leader.take() {
                match promises.work(&mut running.server, &mut running.mount, &format!("leader{index}")) {
                    Ok(()) => leader = Some(running),
                    outcome => assert!(!assert_ends_well(running.server, outcome)),
                }
            }
        }

        let is_frozen = pauses.iter().all(|pause| !matches!(pause.moment, Moment::Alone));
        // With a leader about, half of the cases leave the paused servers to contend with it and with each other.
        let contend = with_leader && (pauses[0].request + pauses[0].moment as usize) % 2 == 1;
        let node = volume.node(COLLECTING);
        let mut successor = (!contend).then(|| node.site.try_start(node.site.command())).and_then(|started| {
            started.inspect_err(|message| assert!(!is_frozen, "the successor did not start: {message}")).ok()
        });
        let mut mount = successor.as_ref().and_then(|server| Mount::try_below(server, "").ok());
        if let (Some(server), Some(mount)) = (&mut successor, &mut mount) {
            let outcome = promises.work(server, mount, "successor");
            assert!(outcome.is_ok() || !is_frozen, "the successor gave {outcome:?}");
        }

        if pauses[0].request % 4 < 2 {
            paused.reverse();
        }
        paused.into_iter().for_each(Paused::resume);
        let mounts = mount.iter_mut().chain(leader.iter_mut().map(|leader| &mut leader.mount));
        let writers = mounts.enumerate().filter_map(|(index, mount)| promises.add(mount, &format!("end{index}")).ok());
        assert!(writers.count() <= 1, "two servers write at once");
    });
    drop(leader);
    promises.assert_kept(&volume);
    nodes[0].endpoint().requests().len()
}

/// Each moment of each request of a server that is never held.
fn every_pause(with_leader: bool) -> Vec<Pause> {
    let requests = run(with_leader, &[Pause { request: usize::MAX, moment: Moment::Before }]);
    (0..requests).flat_map(|request| MOMENTS.map(|moment| Pause { request, moment })).collect()
}

/// One from each of `count` equal stretches, so that every part of a server's life has its turn.
fn sample(pauses: &[Pause], count: usize, rng: &mut Rng) -> Vec<Pause> {
    pauses.chunks(pauses.len().div_ceil(count)).filter_map(|stretch| rng.pick(stretch)).collect()
}

fn run_each(with_leader: bool, pauses: &[Pause]) {
    side_by_side(pauses, CASES_AT_ONCE, |&pause| _ = run(with_leader, &[pause]));
}

fn run_pairs(count: usize) {
    let pauses = every_pause(true);
    for_each_seed(1, |rng| {
        let (firsts, mut seconds) = (sample(&pauses, count, rng), sample(&pauses, count, rng));
        rng.shuffle(&mut seconds);
        let pairs: Vec<[Pause; 2]> = firsts.into_iter().zip(seconds).map(Into::into).collect();
        side_by_side(&pairs, CASES_AT_ONCE, |pair| _ = run(true, pair));
    });
}

#[test]
fn the_first_writer_is_paused() {
    let pauses = every_pause(false);
    for_each_seed(1, |rng| run_each(false, &sample(&pauses, 12, rng)));
}

#[test]
fn a_successor_is_paused() {
    let pauses = every_pause(true);
    for_each_seed(1, |rng| run_each(true, &sample(&pauses, 12, rng)));
}

#[test]
fn two_successors_are_paused() {
    run_pairs(6);
}

#[test]
#[ignore = "takes minutes"]
fn long_the_first_writer_is_paused_at_every_request() {
    run_each(false, &every_pause(false));
}

#[test]
#[ignore = "takes minutes"]
fn long_a_successor_is_paused_at_every_request() {
    run_each(true, &every_pause(true));
}

/// Each request of each takes part, but not in every combination.
#[test]
#[ignore = "takes minutes"]
fn long_two_successors_are_paused_at_every_request() {
    run_pairs(every_pause(true).len() / MOMENTS.len());
}
