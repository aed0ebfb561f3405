//! Byte-range locks, which conflict only between connections.

use zf_harness::{Errno, ROOT};
use zf_wire::consts::lock::{BLOCKED, BLOCKING, GRANTED, READ, UNLOCK, WRITE};
use zf_wire::consts::open;
use zf_wire::{Fid, Lock, Reply, Request};

use crate::peer::{Answer, Peer, UNKNOWN, text};
use crate::support::{Test, eventually, start};

fn range(start: u64, length: u64) -> Lock<'static> {
    Lock { start, length, proc_id: 42, client_id: text("host") }
}

fn lock(peer: &mut Peer, fid: Fid, kind: u8, lock: Lock<'_>) -> Answer {
    peer.call(Request::Lock { fid, kind, flags: 0, lock })
        .map(|reply| assert_eq!(reply, Reply::Lock { status: GRANTED }))
}

/// The type, start and length of a lock that keeps this connection from writing the byte at `offset`.
fn blocker(peer: &mut Peer, fid: Fid, offset: u64) -> Option<(u8, u64, u64)> {
    let reply = peer.call(Request::Getlock { fid, kind: WRITE, lock: range(offset, 1) });
    let Ok(Reply::Getlock { kind, lock }) = reply else { panic!("{reply:?}") };
    (kind != UNLOCK).then_some((kind, lock.start, lock.length))
}

#[test]
fn locks_conflict_split_and_change_type_across_listeners() -> Test {
    let (site, server) = start();
    let (mut holder, mut rival) = (Peer::root(&server), Peer::over_unix(&server, &site.socket()));
    let (held, fid) = (holder.create(ROOT, "file", 0o644)?, rival.open(ROOT, "file", open::RDWR)?);
    lock(&mut holder, held, WRITE, range(0, 100))?;
    assert_eq!(lock(&mut rival, fid, READ, range(99, 5)), Err(Errno::AGAIN));
    let blocking = rival.call(Request::Lock { fid, kind: WRITE, flags: BLOCKING, lock: range(0, 0) })?;
    assert_eq!(blocking, Reply::Lock { status: BLOCKED });
    let ask = |start| Request::Getlock {
        fid,
        kind: READ,
        lock: Lock { start, length: 3, proc_id: 1, client_id: text("me") },
    };
    assert_eq!(rival.call(ask(50))?, Reply::Getlock { kind: WRITE, lock: range(0, 100) });
    let free = Lock { start: 100, length: 3, ..Lock::default() };
    assert_eq!(rival.call(ask(100))?, Reply::Getlock { kind: UNLOCK, lock: free });
    rival.write(fid, 0, b"locks are advisory")?;
    lock(&mut rival, fid, UNLOCK, range(0, 0))?;

    lock(&mut holder, held, UNLOCK, range(40, 20))?;
    lock(&mut holder, held, READ, range(90, 0))?;
    assert_eq!(
        [39, 40, 59, 60, 90, u64::MAX].map(|offset| blocker(&mut rival, fid, offset)),
        [Some((WRITE, 0, 40)), None, None, Some((WRITE, 60, 30)), Some((READ, 90, 0)), Some((READ, 90, 0))]
    );
    lock(&mut rival, fid, WRITE, range(40, 20))?;
    lock(&mut rival, fid, READ, range(u64::MAX - 1, u64::MAX))?;
    assert_eq!(lock(&mut holder, held, WRITE, range(0, 0)), Err(Errno::AGAIN));
    assert_eq!(blocker(&mut rival, fid, 90), Some((READ, 90, 0)), "a refused upgrade keeps what was held");

    // A client arbitrates among its own processes, and each fid's locks are its own.
    let second = holder.open(ROOT, "file", open::RDWR)?;
    lock(&mut holder, second, WRITE, range(0, 40))?;
    holder.clunk(second)?;
    assert_eq!(blocker(&mut rival, fid, 0), Some((WRITE, 0, 40)));
    let unrelated = rival.create(ROOT, "unrelated", 0o644)?;
    lock(&mut rival, unrelated, WRITE, range(0, 0))?;
    assert_eq!(lock(&mut rival, fid, 3, range(0, 0)), Err(Errno::INVAL));
    assert_eq!(lock(&mut rival, UNKNOWN, WRITE, range(0, 0)), Err(Errno::BADF));
    Ok(())
}

#[test]
fn locks_go_with_their_fid_or_connection() -> Test {
    let (_site, server) = start();
    let mut rival = Peer::root(&server);
    let fid = rival.create(ROOT, "file", 0o644)?;
    let mut holder = Peer::root(&server);
    let take = |holder: &mut Peer, rival: &mut Peer| -> Test<Fid> {
        let held = holder.open(ROOT, "file", open::RDWR)?;
        lock(holder, held, WRITE, range(0, 0))?;
        assert_eq!(blocker(rival, fid, 0), Some((WRITE, 0, 0)));
        Ok(held)
    };

    let held = take(&mut holder, &mut rival)?;
    holder.clunk(held)?;
    assert_eq!(blocker(&mut rival, fid, 0), None);

    take(&mut holder, &mut rival)?;
    holder.start_over(8192);
    assert_eq!(blocker(&mut rival, fid, 0), None);

    take(&mut holder, &mut rival)?;
    drop(holder);
    eventually("the lock is free", || lock(&mut rival, fid, WRITE, range(0, 0)).is_ok());
    Ok(())
}
