//! Making, linking, renaming and removing names.

use std::sync::Barrier;
use std::thread;

use zf_harness::{Errno, ROOT};
use zf_wire::consts::open;
use zf_wire::{Reply, Request, Str};

use crate::peer::{Peer, text};
use crate::support::{Test, eventually, start};

#[test]
fn each_kind_of_node_has_its_attributes() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::user(&server, 1000);
    let (dfid, gid) = (ROOT, 7);
    let mknod = |name, mode, major, minor| Request::Mknodattr { dfid, name: text(name), mode, major, minor, gid };
    let symlink = Request::Symlinkattr { dfid, name: text("symlink"), target: text("a/../b"), gid };
    for (name, request, mode_nlink_rdev_size) in [
        ("dir", Request::Mkdirattr { dfid, name: text("dir"), mode: 0o041_777, gid }, (0o041_777, 2, 0, 0)),
        ("symlink", symlink, (0o120_777, 1, 0, 6)),
        ("char", mknod("char", 0o020_666, 1, 3), (0o020_666, 1, 0x0103, 0)),
        ("block", mknod("block", 0o060_600, 0xABC, 0x12345), (0o060_600, 1, 0x123A_BC45, 0)),
        ("fifo", mknod("fifo", 0o010_644, 9, 9), (0o010_644, 1, 0, 0)),
        ("socket", mknod("socket", 0o140_755, 0, 0), (0o140_755, 1, 0, 0)),
        ("file", mknod("file", 0o100_640, 0, 0), (0o100_640, 1, 0, 0)),
    ] {
        let reply = peer.call(request)?;
        let (Reply::Mkdirattr { stat } | Reply::Symlinkattr { stat } | Reply::Mknodattr { stat }) = reply else {
            panic!("{reply:?}")
        };
        assert_eq!((stat.mode, stat.nlink, stat.rdev, stat.size), mode_nlink_rdev_size, "{name}");
        assert_eq!((stat.uid, stat.gid, stat.blksize), (1000, gid, 4096));
        assert_eq!(peer.stat_at(ROOT, name)?, stat);
        assert_eq!(peer.ask(request), Err(Errno::EXIST));
    }
    for mode in [0o040_755, 0o120_777, 0o170_000] {
        assert_eq!(peer.ask(mknod("other", mode, 0, 0)), Err(Errno::INVAL));
    }

    let longest = "t".repeat(4095);
    let fid = peer.symlink(ROOT, "long", &longest)?;
    assert_eq!(peer.call(Request::Readlink { fid })?, Reply::Readlink { target: text(&longest) });
    assert_eq!(peer.symlink(ROOT, "longer", &(longest + "t")), Err(Errno::NAMETOOLONG));
    assert_eq!(peer.ask(Request::Readlink { fid: ROOT }), Err(Errno::INVAL));
    Ok(())
}

#[test]
fn illegal_names_are_refused_everywhere() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    let (fid, dfid, mode, gid) = (peer.create(ROOT, "file", 0o644)?, peer.mkdir(ROOT, "dir", 0o755)?, 0o010_644, 0);
    let (newfid, too_long) = (peer.new_fid(), "x".repeat(256));
    for illegal in ["", ".", "..", "a/b", "/", "a\0b", &too_long] {
        let (name, errno) = (text(illegal), if illegal == too_long { Errno::NAMETOOLONG } else { Errno::INVAL });
        for request in [
            Request::Lcreate { fid: dfid, name, flags: open::RDWR, mode, gid },
            Request::Lcreateattr { dfid, newfid, name, flags: open::RDWR, mode, gid },
            Request::Mkdir { dfid, name, mode, gid },
            Request::Symlink { dfid, name, target: text("target"), gid },
            Request::Mknod { dfid, name, mode, major: 0, minor: 0, gid },
            Request::Link { dfid, fid, name },
            Request::Rename { fid, dfid, name },
            Request::Renameat { old_dfid: ROOT, old_name: text("file"), new_dfid: dfid, new_name: name },
            Request::Renameat { old_dfid: dfid, old_name: name, new_dfid: ROOT, new_name: text("new") },
            Request::Unlinkat { dfid, name, flags: 0x200 },
        ] {
            assert_eq!(peer.ask(request), Err(errno), "{request:?}");
        }
    }
    assert_eq!((peer.list(ROOT)?.len(), peer.list(dfid)?.len()), (2, 0));

    for legal in [&[b'x'; 255][..], b"...", b" ", b"\xff\xfe not UTF-8"] {
        peer.ask(Request::Link { dfid, fid, name: Str(legal) })?;
        peer.ask(Request::Unlinkat { dfid, name: Str(legal), flags: 0 })?;
    }
    Ok(())
}

#[test]
fn an_inode_lives_while_it_has_a_name_or_is_open() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    let empty = peer.usage();
    let dir = peer.mkdir(ROOT, "dir", 0o755)?;
    let file = peer.put(ROOT, "file", b"data")?;
    let reply = peer.call(Request::Linkattr { dfid: dir, fid: file, name: text("link") })?;
    assert!(matches!(reply, Reply::Linkattr { stat } if stat.nlink == 2));
    assert_eq!(peer.link(file, dir, "link"), Err(Errno::EXIST));
    assert_eq!(peer.link(dir, ROOT, "alias"), Err(Errno::PERM));
    assert_eq!(peer.link(file, file, "inside"), Err(Errno::NOTDIR));
    assert_eq!(peer.unlink(ROOT, "dir"), Err(Errno::ISDIR));
    assert_eq!(peer.rmdir(ROOT, "file"), Err(Errno::NOTDIR));
    assert_eq!(peer.rmdir(ROOT, "dir"), Err(Errno::NOTEMPTY));
    assert_eq!(peer.unlink(ROOT, "missing"), Err(Errno::NOENT));
    assert_eq!(peer.ask(Request::Unlinkat { dfid: ROOT, name: text("file"), flags: 1 }), Err(Errno::INVAL));

    peer.unlink(ROOT, "file")?;
    assert_eq!(peer.contents(dir, "link")?, b"data");
    peer.unlink(dir, "link")?;
    peer.write(file, 4, b"base")?;
    assert_eq!(peer.truncate(file, 6).map(|stat| (stat.nlink, stat.size)), Ok((0, 6)));
    peer.link(file, ROOT, "reborn")?;
    peer.clunk(file)?;
    assert_eq!(peer.contents(ROOT, "reborn")?, b"databa");

    let (opened, unopened) = (peer.open(ROOT, "reborn", open::RDONLY)?, peer.walk(ROOT, "reborn")?);
    let opened_dir = peer.open(dir, "", open::RDONLY)?;
    peer.unlink(ROOT, "reborn")?;
    peer.rmdir(ROOT, "dir")?;
    assert_eq!(peer.stat(opened_dir)?.nlink, 0);
    assert_eq!(peer.create(dir, "late", 0o644), Err(Errno::NOENT));
    peer.clunk(opened).and(peer.clunk(opened_dir))?;
    eventually("both inodes are gone", || [unopened, dir].map(|fid| peer.stat(fid)) == [Err(Errno::NOENT); 2]);
    assert_eq!((peer.usage(), peer.stat(ROOT)?.nlink), (empty, 2));
    Ok(())
}

#[test]
fn rename_replaces_its_target_and_keeps_the_tree_a_tree() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    let (a, b) = (peer.mkdir(ROOT, "a", 0o755)?, peer.mkdir(ROOT, "b", 0o755)?);
    let sub = peer.mkdir(a, "sub", 0o755)?;
    peer.mkdir(b, "empty", 0o755)?;
    peer.put(a, "new", b"new")?;
    let old = peer.put(b, "old", b"old")?;
    for (from, to, errno) in [
        ((a, "missing"), (b, "x"), Errno::NOENT),
        ((a, "new"), (b, "empty"), Errno::ISDIR),
        ((a, "sub"), (b, "old"), Errno::NOTDIR),
        ((a, "sub"), (ROOT, "b"), Errno::NOTEMPTY),
        ((a, "sub"), (ROOT, "a"), Errno::NOTEMPTY),
        ((ROOT, "a"), (a, "x"), Errno::INVAL),
        ((ROOT, "a"), (sub, "x"), Errno::INVAL),
        ((a, "new"), (old, "x"), Errno::NOTDIR),
    ] {
        assert_eq!(peer.rename(from.0, from.1, to.0, to.1), Err(errno), "{from:?} to {to:?}");
    }
    peer.rename(a, "new", a, "new")?;
    peer.rename(a, "new", b, "old")?;
    assert_eq!(peer.contents(b, "old")?, b"new");
    assert_eq!((peer.read(old, 0, 9)?, peer.stat(old)?.nlink), (b"old".to_vec(), 0));

    peer.rename(a, "sub", b, "empty")?;
    assert_eq!(peer.stat_at(sub, "..")?, peer.stat(b)?);
    assert_eq!([a, b].map(|dir| peer.stat(dir).unwrap().nlink), [2, 3]);
    peer.rename(ROOT, "b", ROOT, "a")?;
    assert_eq!((peer.list(ROOT)?, peer.stat(ROOT)?.nlink), (vec!["a".into()], 3));
    Ok(())
}

#[test]
fn trename_and_tremove_act_on_the_name_that_was_walked() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::plain(&server);
    let dir = peer.mkdir(ROOT, "dir", 0o755)?;
    let created = peer.put(ROOT, "first", b"data")?;
    peer.link(created, ROOT, "second").and(peer.link(created, ROOT, "third"))?;

    let fid = peer.walk(ROOT, "second")?;
    peer.ask(Request::Rename { fid, dfid: dir, name: text("moved") })?;
    assert_eq!((peer.list(ROOT)?.join(" "), peer.list(dir)?.join(" ")), ("dir first third".into(), "moved".into()));
    assert_eq!(peer.ask(Request::Remove { fid: dir }), Err(Errno::NOTEMPTY));
    assert_eq!(peer.stat(dir), Err(Errno::BADF), "Tremove clunks even when it fails");
    peer.ask(Request::Remove { fid })?;
    peer.ask(Request::Remove { fid: created })?;
    assert_eq!(peer.list(ROOT)?, ["dir", "third"]);

    // A fid follows its file through a rename by someone else, and spares whatever took the old name.
    let (fid, dir) = (peer.walk(ROOT, "third")?, peer.walk(ROOT, "dir")?);
    peer.rename(ROOT, "third", dir, "elsewhere")?;
    peer.put(ROOT, "third", b"innocent")?;
    peer.ask(Request::Remove { fid })?;
    peer.ask(Request::Remove { fid: dir })?;
    assert_eq!(peer.list(ROOT)?, ["third"]);
    Ok(())
}

#[test]
fn of_two_crossing_renames_exactly_one_succeeds() -> Test {
    const ROUNDS: usize = 150;
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    for round in 0..ROUNDS {
        let top = peer.mkdir(ROOT, &round.to_string(), 0o755)?;
        for name in ["a", "b"] {
            let dir = peer.mkdir(top, name, 0o755)?;
            peer.mkdir(dir, "inner", 0o755)?;
        }
    }
    let barrier = Barrier::new(2);
    let race = |moved: &str, under: &str| {
        let mut peer = Peer::root(&server);
        let mut round = |round: usize| {
            let (top, target) =
                (peer.walk(ROOT, &round.to_string()), peer.walk(ROOT, &format!("{round}/{under}/inner")));
            barrier.wait();
            peer.rename(top?, moved, target?, moved)
        };
        (0..ROUNDS).map(&mut round).collect::<Vec<_>>()
    };
    let (of_a, of_b) = thread::scope(|scope| {
        let of_a = scope.spawn(|| race("a", "b"));
        let of_b = race("b", "a");
        (of_a.join().unwrap(), of_b)
    });
    for (round, outcomes) in of_a.into_iter().zip(of_b).enumerate() {
        let path = match outcomes {
            (Ok(()), Err(Errno::INVAL)) => "b/inner/a/inner",
            (Err(Errno::INVAL), Ok(())) => "a/inner/b/inner",
            _ => panic!("round {round} gave {outcomes:?}"),
        };
        peer.walk(ROOT, &format!("{round}/{path}"))?;
    }
    Ok(())
}
