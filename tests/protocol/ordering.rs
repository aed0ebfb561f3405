//! Requests in flight together. A large write or an fsync takes a while, so the requests behind one could overtake it.

use std::io::Write;
use std::net::Shutdown;

use bytes::BytesMut;
use zf_harness::{ROOT, Server};
use zf_wire::consts::open;
use zf_wire::{Data, Dialect, Envelope, Fid, List, Reply, Request, Str, Tag};

use crate::peer::{Peer, text};
use crate::support::{Test, eventually, noise, restart, start};

#[test]
fn rflush_follows_the_reply_that_it_waited_for() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::plain(&server);
    let (fid, data) = (peer.create(ROOT, "file", 0o644)?, noise(1, 200_000));
    let flush = |tag| Request::Flush { oldtag: Tag(tag) };
    for slow in [Request::Write { fid, offset: 0, data: Data(&data) }, Request::Fsync { fid, datasync: 0 }] {
        for _ in 0..10 {
            peer.write(fid, 0, b"unsynced")?;
            peer.pipeline([slow, flush(0), flush(0), flush(2)])?;
            assert_eq!(peer.successes(4), [0, 1, 2, 3]);
        }
    }
    assert_eq!(peer.stat(fid)?.size, data.len() as u64, "a flush cancels nothing");
    peer.pipeline([flush(0), flush(999)])?;
    assert_eq!(peer.successes(2), [0, 1]);
    Ok(())
}

#[test]
fn requests_on_one_fid_take_effect_in_order() -> Test {
    let (site, server) = start();
    let mut peer = Peer::plain(&server);
    let (fid, large) = (Fid(100), noise(1, 200_000));
    let names: Vec<_> = (0..10).map(|number| format!("file {number}")).collect();
    // Each file reuses the fid of the one before, without waiting for anything.
    let life = |name| {
        [
            Request::Walk { fid: ROOT, newfid: fid, names: List::EMPTY },
            Request::Lcreate { fid, name, flags: open::RDWR, mode: 0o644, gid: 0 },
            Request::Write { fid, offset: 0, data: Data(&large) },
            Request::Write { fid, offset: 0, data: Data(name.0) },
            Request::Fsync { fid, datasync: 0 },
            Request::Clunk { fid },
        ]
    };
    peer.pipeline(names.iter().flat_map(|name| life(text(name))))?;
    assert_eq!(peer.successes(60), (0..60).collect::<Vec<_>>());

    // After a restart nothing is in memory, so now it is the walks and reads that wait.
    let server = restart(&site, server, Server::kill);
    let (mut peer, mut scratch) = (Peer::plain(&server), BytesMut::new());
    for name in &names {
        peer.pipeline([
            Request::Walk { fid: ROOT, newfid: fid, names: List::new([text(name)], &mut scratch) },
            Request::Lopen { fid, flags: open::RDONLY },
            Request::Read { fid, offset: 0, count: u32::MAX },
            Request::Clunk { fid },
        ])?;
        assert_eq!(peer.successes(2), [0, 1]);
        let expected = [name.as_bytes(), &large[name.len()..]].concat();
        assert!(peer.receive()? == (Tag(2), Reply::Read { data: Data(&expected) }));
        assert_eq!(peer.successes(1), [3]);
    }
    Ok(())
}

#[test]
fn tversion_and_disconnects_let_earlier_requests_finish() -> Test {
    let (_site, server) = start();
    let (mut watcher, data) = (Peer::root(&server), noise(1, 1 << 20));
    let begin = |name: &str, last: Request<'_>| -> Test<Peer> {
        let mut peer = Peer::root(&server);
        let fid = peer.create(ROOT, name, 0o644)?;
        peer.pipeline([
            Request::Write { fid, offset: 0, data: Data(&data) },
            Request::Fsync { fid, datasync: 0 },
            last,
        ])?;
        Ok(peer)
    };

    let mut peer = begin("version", Request::Version { msize: 8192, version: Str(Dialect::Z.token()) })?;
    assert_eq!(peer.successes(3), [0, 1, 2]);

    let mut peer = begin("half closed", Request::Flush { oldtag: Tag(1) })?;
    peer.socket.shutdown(Shutdown::Write)?;
    assert_eq!(peer.successes(3), [0, 1, 2]);

    drop(begin("closed", Request::Flush { oldtag: Tag(1) })?);
    for name in ["version", "half closed", "closed"] {
        eventually("the write has been made", || watcher.contents(ROOT, name).unwrap() == data);
    }
    Ok(())
}

#[test]
fn reusing_a_tag_in_flight_ends_the_connection() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    let fid = peer.put(ROOT, "file", b"unsynced")?;
    // One small write arrives in one piece, so the second request is read before the first can be answered.
    let mut frames = BytesMut::new();
    for request in
        [Request::Fsync { fid, datasync: 0 }, Request::Mkdir { dfid: ROOT, name: text("dir"), mode: 0, gid: 0 }]
    {
        request.encode(Tag(5), Dialect::Z, Envelope::default(), &mut frames);
    }
    peer.socket.write_all(&frames)?;
    assert_eq!(peer.receive()?, (Tag(5), Reply::Fsync {}));
    peer.assert_closed();
    assert_eq!(Peer::root(&server).list(ROOT)?, ["file"]);
    Ok(())
}
