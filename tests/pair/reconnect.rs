//! What a client finds on the new leader: its receipts, its handles and its locks.

use std::thread;
use std::time::{Duration, Instant};

use zf_harness::{Client, Errno, ROOT};
use zf_test_s3::Action;
use zf_wire::consts::{lock, open, rebind, unlink};
use zf_wire::{Data, Dialect, Envelope, Fid, Lock, Reply, Request, Str};

use crate::kit::Setup;
use crate::support::{Pair, touches_marker, until};

fn first(op_id: u128) -> Envelope {
    Envelope { op_id, flags: Envelope::FIRST, origin_epoch: 1 }
}

fn retry(op_id: u128) -> Envelope {
    Envelope { flags: Envelope::RETRY, ..first(op_id) }
}

/// Returns the directory's inode id.
fn mkdir(client: &mut Client, envelope: Envelope, name: &str) -> Result<u64, Errno> {
    match client.call_as(envelope, Request::Mkdir { dfid: ROOT, name: Str(name.as_bytes()), mode: 0o755, gid: 0 })? {
        Reply::Mkdir { qid } => Ok(qid.path),
        other => panic!("not Rmkdir: {other:?}"),
    }
}

/// The first step of a reconnecting client, for each fid that it had.
fn replay(client: &mut Client, inode: u64, flags: u8) -> Fid {
    let (fid, flags) = (client.new_fid(), rebind::REPLAY | flags);
    client.call(Request::Rebind { fid, inode, root: 0, flags, uname: Str(b""), n_uname: 0 }).unwrap();
    fid
}

fn reopen(client: &mut Client, inode: u64) -> Fid {
    let fid = replay(client, inode, rebind::OPENED);
    client.call(Request::Lopen { fid, flags: open::RDWR }).unwrap();
    fid
}

fn retries_are_exact(setup: Setup, interlude: fn(&Pair, &mut Client)) {
    let mut pair = Pair::start_with(setup);
    let mut client = pair.leader.client();
    let made = mkdir(&mut client, first(1), "made");
    client.call(Request::Unlinkat { dfid: ROOT, name: Str(b"made"), flags: unlink::REMOVE_DIR }).unwrap();
    let fid = client.create(ROOT, "file", 0o644).unwrap();
    client.call_as(first(2), Request::Write { fid, offset: 0, data: Data(b"early") }).unwrap();
    client.write(fid, 0, b"later").unwrap();
    interlude(&pair, &mut client);
    let last = mkdir(&mut client, first(3), "last");

    // The second successor was not even running when the receipts were made.
    for unseen in [4, 5] {
        pair.kill_leader();
        pair.until_takeover();
        let mut client = pair.leader.client();
        assert_eq!(mkdir(&mut client, retry(1), "made"), made);
        assert_eq!(client.walk(ROOT, "made"), Err(Errno::NOENT));
        let fid = client.open(ROOT, "file", open::RDWR).unwrap();
        client.call_as(retry(2), Request::Write { fid, offset: 0, data: Data(b"early") }).unwrap();
        assert_eq!(client.read(fid, 0, 9).unwrap(), b"later");
        assert_eq!(mkdir(&mut client, retry(3), "last"), last);

        let name = format!("unseen {unseen}");
        let executed = mkdir(&mut client, retry(unseen), &name).expect("an unseen retry is executed");
        assert_eq!(mkdir(&mut client, first(unseen), &name), Ok(executed));
        pair.rejoin();
    }
}

#[test]
fn retries_are_exact_across_takeovers() {
    retries_are_exact(Setup::ROOMY, |_, _| {});
}

#[test]
fn retries_are_exact_when_the_receipts_have_moved_to_the_index() {
    retries_are_exact(Setup::TINY, |pair, client| {
        let (head, mut numbers) = (pair.leader.status().positions.head, 1000..);
        until("a checkpoint has the receipts", || {
            for number in numbers.by_ref().take(400) {
                mkdir(client, first(number), &format!("{number:0200}")).unwrap();
            }
            pair.leader.status().positions.indexed >= head
        });
    });
}

#[test]
fn handles_are_replayed_without_a_round_trip_to_the_store_for_each() {
    const HANDLES: usize = 1000;
    let mut pair = Pair::start_with(Setup { flush_interval_secs: 1, ..Setup::ROOMY });
    let mut client = pair.leader.client();
    let inodes: Vec<_> =
        (0..HANDLES).map(|n| mkdir(&mut client, Envelope::default(), &n.to_string()).unwrap()).collect();
    let orphan = client.create(ROOT, "orphan", 0o644).unwrap();
    client.write(orphan, 0, b"open but unlinked").unwrap();
    client.call(Request::Unlinkat { dfid: ROOT, name: Str(b"orphan"), flags: 0 }).unwrap();
    let orphan = client.stat(orphan).unwrap().qid.path;
    client.fsync(ROOT).unwrap();
    pair.kill_leader();
    pair.until_takeover();

    let mut client = pair.leader.client();
    let orphan = reopen(&mut client, orphan);
    assert_eq!(client.read(orphan, 0, 99).unwrap(), b"open but unlinked");
    pair.leader.node.take(|_| true);
    for inode in inodes {
        replay(&mut client, inode, 0);
    }
    let requests = pair.leader.node.take(|request| !touches_marker(request));
    assert!(requests.len() < HANDLES / 20, "{requests:#?}");
}

fn lock_all(client: &mut Client, fid: Fid) -> Result<(), Errno> {
    let reply = client.call(Request::Lock { fid, kind: lock::WRITE, flags: 0, lock: Lock::default() })?;
    assert_eq!(reply, Reply::Lock { status: lock::GRANTED });
    Ok(())
}

#[test]
fn a_lock_is_kept_for_the_client_that_held_it() {
    let mut pair = Pair::start();
    let mut holder = pair.leader.client();
    let fid = holder.create(ROOT, "held", 0o644).unwrap();
    let inode = holder.stat(fid).unwrap().qid.path;
    lock_all(&mut holder, fid).unwrap();
    holder.create(ROOT, "free", 0o644).unwrap();
    pair.freeze_leader();
    let killed_at = Instant::now();
    pair.leader.kill();
    pair.until_takeover();

    let (mut rival, mut holder) = (pair.leader.client(), Client::connect(&pair.leader.address(), Dialect::Z));
    let [held, free] = ["held", "free"].map(|name| rival.open(ROOT, name, open::RDWR).unwrap());
    thread::scope(|scope| {
        let asks_first = scope.spawn(|| (lock_all(&mut rival, held), killed_at.elapsed()));
        thread::sleep(Duration::from_millis(200));
        let fid = reopen(&mut holder, inode);
        assert_eq!(lock_all(&mut holder, fid), Ok(()));
        let (answer, waited) = asks_first.join().unwrap();
        assert!(answer == Err(Errno::AGAIN) && waited.as_secs() >= 2, "{answer:?} after {waited:?}");
    });
    assert_eq!(lock_all(&mut rival, free), Ok(()));
}

#[test]
fn a_client_that_was_polling_for_a_lock_does_not_pass_for_its_holder() {
    let lock_as = |client: &mut Client, fid, proc_id| {
        client
            .call(Request::Lock { fid, kind: lock::WRITE, flags: 0, lock: Lock { proc_id, ..Lock::default() } })
            .map(drop)
    };
    for hands_over in [false, true] {
        let mut pair = Pair::start();
        let mut creator = pair.leader.client();
        let fid = creator.create(ROOT, "contended", 0o644).unwrap();
        let file = creator.stat(fid).unwrap().qid.path;
        let connect = |pair: &Pair| Client::connect(&pair.leader.address(), Dialect::Z);
        let mut holder = connect(&pair);
        let fid = reopen(&mut holder, file);
        lock_as(&mut holder, fid, 1).unwrap();
        if hands_over {
            pair.switch_over();
        } else {
            pair.kill_leader();
            pair.until_takeover();
        }

        // Both replay the same fid, and then ask for the lock. The rival is first.
        let (mut rival, mut holder) = (connect(&pair), connect(&pair));
        let (rivals_fid, fid) = (reopen(&mut rival, file), reopen(&mut holder, file));
        thread::scope(|scope| {
            let asks_first = scope.spawn(|| lock_as(&mut rival, rivals_fid, 2));
            thread::sleep(Duration::from_millis(100));
            assert_eq!(lock_as(&mut holder, fid, 1), Ok(()));
            assert_eq!(asks_first.join().unwrap(), Err(Errno::AGAIN));
        });
    }
}

#[test]
fn locks_are_kept_for_as_long_as_a_replay_takes() {
    let mut pair = Pair::start();
    let mut holder = pair.leader.client();
    let fid = holder.create(ROOT, "held", 0o644).unwrap();
    let inode = holder.stat(fid).unwrap().qid.path;
    lock_all(&mut holder, fid).unwrap();
    pair.kill_leader();
    pair.until_takeover();

    let (mut rival, mut holder) = (pair.leader.client(), Client::connect(&pair.leader.address(), Dialect::Z));
    let (held, began) = (rival.open(ROOT, "held", open::RDWR).unwrap(), Instant::now());
    thread::scope(|scope| {
        let asks_first = scope.spawn(|| lock_all(&mut rival, held));
        assert_eq!(reopen(&mut holder, inode), fid, "a client replays a fid under its old number");
        while began.elapsed() < Duration::from_secs(4) {
            replay(&mut holder, inode, 0);
            thread::sleep(Duration::from_millis(10));
        }
        assert_eq!(lock_all(&mut holder, fid), Ok(()));
        assert_eq!(asks_first.join().unwrap(), Err(Errno::AGAIN));
    });
}

#[test]
#[ignore = "takes minutes"]
fn long_a_huge_replay_on_a_cold_server_asks_a_slow_store_little() {
    const HANDLES: usize = 150_000;
    let mut pair = Pair::start();
    pair.standby.stop();
    let mut client = pair.leader.client();
    let mut inodes: Vec<_> =
        (0..HANDLES).map(|n| mkdir(&mut client, Envelope::default(), &n.to_string()).unwrap()).collect();
    // A mount replays in the order of its hash table.
    inodes.sort_by_key(|inode| inode.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    pair.leader.stop();
    pair.standby.node.endpoint().always(|_| true, Action::Delay(Duration::from_millis(20)));
    pair.standby.start();
    pair.until_takeover();

    let (mut client, began) = (pair.leader.client(), Instant::now());
    pair.leader.node.take(|_| true);
    for inode in inodes {
        replay(&mut client, inode, 0);
    }
    let requests = pair.leader.node.take(|request| !touches_marker(request)).len();
    eprintln!("{HANDLES} handles took {:?} and {requests} requests", began.elapsed());
    assert!(requests < HANDLES / 100);
}
