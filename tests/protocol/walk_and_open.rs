//! The life of a fid: walking, opening, creating and clunking.

use bytes::BytesMut;
use zf_harness::{Errno, ROOT};
use zf_wire::consts::{open, qid};
use zf_wire::{Fid, List, Reply, Request};

use crate::peer::{Peer, UNKNOWN, text};
use crate::support::{Test, start};

#[test]
fn a_walk_makes_a_fid_only_if_it_gets_all_the_way() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    let dir = peer.mkdir(ROOT, "dir", 0o755)?;
    let file = peer.put(dir, "file", b"data")?;
    peer.symlink(dir, "symlink", ".")?;
    let (newfid, mut scratch) = (peer.new_fid(), BytesMut::new());

    for (path, kinds, errno) in [
        ("dir/missing", &[qid::DIR][..], Errno::NOENT),
        ("dir/file/more", &[qid::DIR, qid::FILE], Errno::NOTDIR),
        ("dir/symlink/file", &[qid::DIR, qid::SYMLINK], Errno::NOTDIR),
    ] {
        let names = List::new(path.split('/').map(text), &mut scratch);
        let Reply::Walk { qids } = peer.call(Request::Walk { fid: ROOT, newfid, names })? else { panic!("not Rwalk") };
        assert_eq!(qids.iter().map(|qid| qid.kind).collect::<Vec<_>>(), kinds);
        assert_eq!(peer.ask(Request::Walkgetattr { fid: ROOT, newfid, names }), Err(errno));
        assert_eq!(peer.stat(newfid), Err(Errno::BADF));
    }
    assert_eq!(peer.walk(file, "first"), Err(Errno::NOTDIR));
    assert_eq!(peer.walk(ROOT, &"x".repeat(256)), Err(Errno::NAMETOOLONG));
    assert_eq!(peer.walk(UNKNOWN, ""), Err(Errno::BADF));
    for newfid in [dir, Fid::NONE] {
        assert_eq!(peer.ask(Request::Walk { fid: ROOT, newfid, names: List::EMPTY }), Err(Errno::INVAL));
    }

    let stat = peer.stat(file)?;
    let clone = peer.call(Request::Walkgetattr { fid: file, newfid, names: List::EMPTY })?;
    assert_eq!(clone, Reply::Walkgetattr { qids: List::EMPTY, stat });
    assert_eq!(peer.read(newfid, 0, 1), Err(Errno::BADF), "the clone of an open fid is not open");

    let opened_dir = peer.open(ROOT, "dir", open::RDONLY | open::DIRECTORY)?;
    assert_eq!(peer.stat_at(opened_dir, &("../dir/".repeat(7) + "./file"))?, stat);
    peer.ask(Request::Walk { fid: dir, newfid: dir, names: List::new([text("file")], &mut scratch) })?;
    assert_eq!(peer.stat(dir)?, stat);

    assert_eq!(peer.clunk(dir).and(peer.clunk(dir)), Ok(()), "an unknown fid may be clunked");
    assert_eq!(peer.stat(dir), Err(Errno::BADF));
    Ok(())
}

#[test]
fn a_fid_allows_what_it_was_opened_for() -> Test {
    const APPEND: u32 = 0o2000;
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    let created = peer.put(ROOT, "file", b"data")?;
    for (flags, may_read, may_write) in [
        (open::RDONLY, true, false),
        (open::WRONLY, false, true),
        (open::RDWR | open::TRUNC, true, true),
        (open::RDWR | APPEND, true, true),
        (open::RDWR | open::PATH, false, false),
    ] {
        let allowed = |may: bool| if may { Ok(()) } else { Err(Errno::BADF) };
        let fid = peer.open(ROOT, "file", flags)?;
        assert_eq!(peer.read(fid, 0, 9).map(drop), allowed(may_read));
        assert_eq!(peer.write(fid, 0, b"d"), allowed(may_write));
        assert_eq!(peer.fallocate(fid, 0, 4, 0), allowed(may_write));
        assert_eq!(peer.read(created, 0, 9)?, b"data", "opening never truncates, and writes never append");
        assert_eq!(peer.truncate(fid, 4).map(drop), allowed(may_write));
        assert_eq!(peer.ask(Request::Lopen { fid, flags }), Err(Errno::BUSY));
    }
    assert_eq!(peer.open(ROOT, "file", 3), Err(Errno::INVAL));
    assert_eq!(peer.open(ROOT, "file", open::DIRECTORY), Err(Errno::NOTDIR));
    assert_eq!(peer.open(ROOT, "", open::RDWR), Err(Errno::ISDIR));
    assert_eq!(peer.contents(ROOT, ""), Err(Errno::ISDIR));
    assert_eq!(peer.read(UNKNOWN, 0, 1), Err(Errno::BADF));
    assert_eq!(peer.write(UNKNOWN, 0, b"x"), Err(Errno::BADF));
    assert_eq!(peer.create(ROOT, "file", 0o644), Err(Errno::EXIST), "creation is always exclusive");
    Ok(())
}

#[test]
fn the_compound_opens_leave_their_source_alone() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    let (writer, reader) = (peer.new_fid(), peer.new_fid());
    let create =
        |newfid, name| Request::Lcreateattr { dfid: ROOT, newfid, name, flags: open::WRONLY, mode: 0o600, gid: 0 };
    peer.ask(create(writer, text("file")))?;
    peer.write(writer, 0, b"data")?;
    assert_eq!(peer.ask(create(writer, text("other"))), Err(Errno::INVAL));
    assert_eq!(peer.list(ROOT)?, ["file"]);

    let open_on = |fid, newfid| Request::Lopenat { fid, newfid, flags: open::RDONLY };
    peer.ask(open_on(writer, reader))?;
    assert_eq!(peer.read(reader, 0, 9)?, b"data");
    assert_eq!(peer.read(writer, 0, 9), Err(Errno::BADF));
    assert_eq!(peer.ask(open_on(writer, reader)), Err(Errno::INVAL));
    let unopened = peer.walk(ROOT, "file")?;
    peer.ask(open_on(unopened, unopened))?;
    assert_eq!(peer.read(unopened, 0, 9)?, b"data");

    for (fid, flags, count, whole) in [
        (writer, open::RDONLY, 4, Some(&b"data"[..])),
        (writer, open::RDONLY, 3, None),
        (writer, open::WRONLY, 9, None),
        (ROOT, open::RDONLY, 9, None),
    ] {
        let newfid = peer.new_fid();
        let reply = peer.call(Request::Lopenatread { fid, newfid, flags, count })?;
        let Reply::Lopenatread { eof, data, .. } = reply else { panic!("{reply:?}") };
        assert_eq!((eof, data.0), (whole.is_some().into(), whole.unwrap_or_default()));
        assert_eq!(peer.ask(Request::Lopen { fid: newfid, flags }), Err(Errno::BUSY), "it is open either way");
    }
    Ok(())
}
