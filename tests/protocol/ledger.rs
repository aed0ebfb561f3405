//! The mutation envelope: however often and wherever an operation is sent, it takes effect once.

use std::thread;

use bytes::BytesMut;
use zf_harness::{Errno, ROOT, Server};
use zf_wire::consts::{fallocate, open, setattr};
use zf_wire::{Data, Envelope, Fid, Reply, Request, SetAttr, Tag};

use crate::peer::{Answer, Peer, resize, text};
use crate::support::{TINY_MEMORY_GB, Test, noise, restart, start, start_with};

fn first(op_id: u128) -> Envelope {
    Envelope { op_id, flags: Envelope::FIRST, origin_epoch: 1 }
}

fn retry(op_id: u128) -> Envelope {
    Envelope { flags: Envelope::RETRY, ..first(op_id) }
}

/// The reply's bytes, for comparing with those of another connection.
fn outcome(peer: &mut Peer, envelope: Envelope, request: Request<'_>) -> Answer<BytesMut> {
    let mut frame = BytesMut::new();
    peer.call_as(envelope, request)?.encode(Tag(0), &mut frame);
    Ok(frame)
}

/// Fids that each connection binds under the same numbers, as a client does when it reconnects.
const FILE: Fid = Fid(1);
const DIR: Fid = Fid(2);
const RENAMED: Fid = Fid(3);
const BECOMES_FILE: Fid = Fid(4);
const CREATED: Fid = Fid(100);

fn connect(server: &Server) -> Test<Peer> {
    let mut peer = Peer::root(server);
    assert_eq!(peer.open(ROOT, "file", open::RDWR)?, FILE);
    assert_eq!(peer.walk(ROOT, "dir")?, DIR);
    assert_eq!(peer.walk(ROOT, "renamed")?, RENAMED);
    assert_eq!(peer.walk(DIR, "")?, BECOMES_FILE);
    Ok(peer)
}

/// One of each of the 17 requests with an envelope. Run a second time, each would fail or leave a trace.
fn every_mutation() -> [Request<'static>; 17] {
    let (dfid, fid, flags, mode, gid, fifo) = (DIR, FILE, open::RDWR, 0o700, 5, 0o010_600);
    [
        Request::Lcreate { fid: BECOMES_FILE, name: text("a"), flags, mode, gid },
        Request::Lcreateattr { dfid, newfid: CREATED, name: text("b"), flags, mode, gid },
        Request::Mkdir { dfid, name: text("c"), mode, gid },
        Request::Mkdirattr { dfid, name: text("d"), mode, gid },
        Request::Symlink { dfid, name: text("e"), target: text("a"), gid },
        Request::Symlinkattr { dfid, name: text("f"), target: text("a"), gid },
        Request::Mknod { dfid, name: text("g"), mode: fifo, major: 0, minor: 0, gid },
        Request::Mknodattr { dfid, name: text("h"), mode: fifo, major: 0, minor: 0, gid },
        Request::Link { dfid, fid, name: text("i") },
        Request::Linkattr { dfid, fid, name: text("j") },
        Request::Rename { fid: RENAMED, dfid, name: text("k") },
        Request::Renameat { old_dfid: dfid, old_name: text("g"), new_dfid: dfid, new_name: text("l") },
        Request::Unlinkat { dfid, name: text("i"), flags: 0 },
        Request::Write { fid, offset: 0, data: Data(b"earlier") },
        Request::Fallocate { fid, offset: 1, length: 2, mode: fallocate::PUNCH_HOLE },
        Request::Setattr { fid, set: resize(3) },
        Request::Setattrattr { fid, set: SetAttr { valid: setattr::MODE, mode: 0o400, ..SetAttr::default() } },
    ]
}

/// Makes enough changes for a server with tiny memory to have moved all earlier receipts to its index.
fn push_receipts_out(peer: &mut Peer, round: u128) -> Test {
    let dfid = peer.mkdir(ROOT, &format!("filler {round}"), 0o755)?;
    for number in 0..400 {
        let name = format!("{number:0200}");
        peer.call_as(first(round << 64 | number), Request::Mkdir { dfid, name: text(&name), mode: 0o755, gid: 0 })?;
    }
    Ok(())
}

fn replays_change_nothing(memory_gb: f64, interlude: impl FnOnce(&mut Peer) -> Test) -> Test {
    let (site, mut server) = start_with(memory_gb, "");
    let mut setup = Peer::root(&server);
    setup.create(ROOT, "file", 0o644)?;
    setup.create(ROOT, "renamed", 0o644)?;
    setup.mkdir(ROOT, "dir", 0o755)?;

    let mut peer = connect(&server)?;
    let mut originals = Vec::new();
    for (id, request) in (1..).zip(every_mutation()) {
        originals.push(outcome(&mut peer, first(id), request)?);
    }
    peer.write(FILE, 0, b"a later write")?;
    peer.chmod(FILE, 0o666)?;
    peer.rename(DIR, "k", ROOT, "renamed")?;
    // A replayed create neither looks its name up nor checks the mode.
    for (fid, name) in [(BECOMES_FILE, "a"), (CREATED, "b")] {
        peer.write(fid, 0, name.as_bytes())?;
        peer.rename(DIR, name, ROOT, name)?;
    }
    interlude(&mut peer)?;
    peer.ask(Request::Fsyncdur { fid: ROOT, flags: 0, token: 0 })?;
    let state = |peer: &mut Peer| (peer.stat(FILE), peer.read(FILE, 0, 99), peer.stat(DIR), peer.list(DIR));
    let before = state(&mut peer);

    for end in [None, Some(Server::kill as fn(Server)), Some(Server::stop)] {
        if let Some(end) = end {
            server = restart(&site, server, end);
        }
        // Once an id has been retried, an original that was merely slow is recognised too.
        for envelope in [retry, first] {
            let mut peer = connect(&server)?;
            for ((id, request), original) in (1..).zip(every_mutation()).zip(&originals) {
                assert_eq!(outcome(&mut peer, envelope(id), request).as_ref(), Ok(original), "{request:?}");
            }
            assert_eq!(state(&mut peer), before);
            assert_eq!(peer.read(BECOMES_FILE, 0, 9)?, b"a");
            assert_eq!(peer.read(CREATED, 0, 9)?, b"b");
            peer.write(CREATED, 0, b"b")?;
        }
    }
    Ok(())
}

#[test]
fn a_replay_returns_the_original_outcome_even_after_restarts() -> Test {
    replays_change_nothing(0.25, |_| Ok(()))
}

#[test]
fn a_replay_finds_its_receipt_in_the_index() -> Test {
    replays_change_nothing(TINY_MEMORY_GB, |peer| push_receipts_out(peer, 1))
}

#[test]
fn an_original_that_arrives_after_its_retry_does_nothing() -> Test {
    let (_site, server) = start_with(TINY_MEMORY_GB, "");
    let mut peer = Peer::root(&server);
    let fid = peer.create(ROOT, "file", 0o644)?;
    // Small and large writes take different paths through the server.
    for (id, len) in [(1, 10), (2, 300_000)] {
        let (earlier, later) = (noise(1, len), noise(2, len));
        let write = Request::Write { fid, offset: 0, data: Data(&earlier) };
        peer.call_as(retry(id), write)?;
        assert!(peer.read(fid, 0, u32::MAX)? == earlier, "an unseen retry is executed");
        peer.write(fid, 0, &later)?;
        for _ in 0..2 {
            assert_eq!(peer.call_as(first(id), write)?, Reply::Write { count: len as u32 });
            assert!(peer.read(fid, 0, u32::MAX)? == later);
            let round = peer.new_fid().0.into();
            push_receipts_out(&mut peer, round)?;
        }
    }
    Ok(())
}

#[test]
fn an_original_racing_its_retry_takes_effect_once() {
    let (_site, server) = start_with(TINY_MEMORY_GB, "");
    let run = |envelope: fn(u128) -> Envelope| {
        let mut peer = Peer::root(&server);
        let mkdir = |id: u128| {
            let name = id.to_string();
            outcome(&mut peer, envelope(id), Request::Mkdirattr { dfid: ROOT, name: text(&name), mode: 0o755, gid: 0 })
        };
        (1..=500).map(mkdir).collect::<Answer<Vec<_>>>().unwrap()
    };
    thread::scope(|scope| {
        let retries = scope.spawn(|| run(retry));
        assert!(run(first) == retries.join().unwrap());
    });
}

#[test]
fn refusals_are_recorded_and_bad_envelopes_do_nothing() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    let mkdir = Request::Mkdir { dfid: ROOT, name: text("dir"), mode: 0o755, gid: 0 };
    for envelope in [retry(0), Envelope { flags: 2, ..first(1) }, Envelope { flags: 0x81, ..first(1) }] {
        assert_eq!(peer.call_as(envelope, mkdir), Err(Errno::STALE));
    }
    assert_eq!(peer.call_as(first(0), mkdir).map(drop), Ok(()));
    assert_eq!(peer.call_as(first(0), mkdir), Err(Errno::EXIST), "the zero id asks for no deduplication");

    assert_eq!(peer.call_as(first(1), mkdir), Err(Errno::EXIST));
    peer.rmdir(ROOT, "dir")?;
    assert_eq!(peer.call_as(retry(1), mkdir), Err(Errno::EXIST));
    assert_eq!(peer.list(ROOT)?, [""; 0]);

    let original = outcome(&mut peer, first(2), mkdir)?;
    assert_eq!(outcome(&mut peer, first(2), mkdir)?, original);
    let another_kind = Request::Unlinkat { dfid: ROOT, name: text("dir"), flags: 0x200 };
    assert_eq!(peer.call_as(retry(2), another_kind), Err(Errno::INVAL));
    assert_eq!(peer.list(ROOT)?, ["dir"]);

    // A rename between two links to one file succeeds without effect, and that is an outcome too.
    let file = peer.create(ROOT, "a", 0o644)?;
    peer.link(file, ROOT, "b")?;
    let rename = Request::Renameat { old_dfid: ROOT, old_name: text("a"), new_dfid: ROOT, new_name: text("b") };
    peer.call_as(first(3), rename)?;
    peer.unlink(ROOT, "b")?;
    peer.call_as(retry(3), rename)?;
    assert_eq!(peer.list(ROOT)?, ["dir", "a"]);
    Ok(())
}

#[test]
fn a_success_that_a_crash_undid_is_not_replayed() -> Test {
    let (site, server) = start();
    let mkdir = Request::Mkdir { dfid: ROOT, name: text("dir"), mode: 0o755, gid: 0 };
    Peer::root(&server).call_as(first(1), mkdir)?;
    let server = restart(&site, server, Server::kill);

    let mut peer = Peer::root(&server);
    let Reply::Mkdir { qid } = peer.call_as(retry(1), mkdir)? else { panic!("not Rmkdir") };
    assert_eq!(peer.stat_at(ROOT, "dir")?.qid.path, qid.path);
    Ok(())
}
