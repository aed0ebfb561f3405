//! What our own dialect adds.

use zf_harness::{Client, Errno, ROOT, Server};
use zf_wire::consts::rename::{EXCHANGE, NOREPLACE};
use zf_wire::consts::{fallocate, getattr, lock, open, xattr};
use zf_wire::{Data, Dialect, DirEntry, Envelope, Fid, Lock, Reply, Request};

use crate::peer::{Answer, Peer, text};
use crate::support::{Test, noise, restart, start};

fn user(server: &Server, uid: u32) -> Peer {
    Peer(Client::attach(server.address(), Dialect::F, uid))
}

fn renameat2<'a>(from: (Fid, &'a str), to: (Fid, &'a str), flags: u32) -> Request<'a> {
    Request::Renameat2 { old_dfid: from.0, old_name: text(from.1), new_dfid: to.0, new_name: text(to.1), flags }
}

fn setxattr<'a>(fid: Fid, name: &'a str, flags: u32, value: &'a [u8]) -> Request<'a> {
    Request::Setxattr { fid, name: text(name), flags, value: Data(value) }
}

fn getxattr(peer: &mut Peer, fid: Fid, name: &str) -> Answer<Vec<u8>> {
    let Reply::Getxattr { data } = peer.call(Request::Getxattr { fid, name: text(name) })? else { panic!() };
    Ok(data.0.to_vec())
}

fn seek(peer: &mut Peer, fid: Fid, offset: u64) -> Answer<(u64, u64)> {
    let Reply::Seek { start, end } = peer.call(Request::Seek { fid, offset })? else { panic!("not Rseek") };
    Ok((start, end))
}

#[test]
fn the_other_dialects_refuse_the_additions() {
    let (_site, server) = start();
    for mut peer in [Peer::root(&server), Peer::plain(&server)] {
        let (fid, name) = (ROOT, text("user.a"));
        for request in [
            renameat2((fid, "a"), (fid, "b"), 0),
            Request::Getxattr { fid, name },
            setxattr(fid, "user.a", 0, b""),
            Request::Removexattr { fid, name },
            Request::Seek { fid, offset: 0 },
        ] {
            assert_eq!(peer.ask(request), Err(Errno::OPNOTSUPP));
        }
    }
}

#[test]
fn an_exchange_moves_links_and_parents_and_is_stored() -> Test {
    let (site, server) = start();
    let mut peer = user(&server, 0);
    let [a, b] = ["a", "b"].map(|name| peer.mkdir(ROOT, name, 0o755).unwrap());
    let (dir, _) = (peer.mkdir(a, "x", 0o755)?, peer.put(b, "y", b"file")?);
    peer.mkdir(dir, "inner", 0o755)?;
    for (one, other) in [((ROOT, "a"), (dir, "inner")), ((dir, "inner"), (ROOT, "a")), ((a, "x"), (dir, "inner"))] {
        assert_eq!(peer.ask(renameat2(one, other, EXCHANGE)), Err(Errno::INVAL));
    }
    assert_eq!(peer.ask(renameat2((a, "x"), (b, "absent"), EXCHANGE)), Err(Errno::NOENT));
    assert_eq!(peer.ask(renameat2((a, "x"), (b, "y"), EXCHANGE | NOREPLACE)), Err(Errno::INVAL));
    peer.ask(renameat2((a, "x"), (a, "x"), EXCHANGE))?;
    peer.ask(renameat2((a, "x"), (b, "y"), EXCHANGE))?;
    peer.ask(renameat2((ROOT, "a"), (ROOT, "b"), EXCHANGE))?;
    peer.fsync(ROOT)?;

    let check = |server: &Server| -> Test {
        let mut peer = user(server, 0);
        assert_eq!(peer.contents(ROOT, "b/x")?, b"file");
        assert_eq!(peer.stat_at(ROOT, "a/y/inner/../..")?, peer.stat_at(ROOT, "a")?);
        assert_eq!(["", "a", "b", "a/y"].map(|path| peer.stat_at(ROOT, path).unwrap().nlink), [4, 3, 2, 3]);
        assert_eq!(peer.list(ROOT)?, ["a", "b"]);
        Ok(())
    };
    check(&server)?;
    let server = restart(&site, server, Server::kill);
    check(&server)?;
    server.stop();
    let fsck = site.subcommand("fsck").output()?;
    assert!(fsck.status.success(), "{fsck:?}");
    Ok(())
}

#[test]
fn an_exchange_needs_the_right_to_remove_both_names() -> Test {
    let (_site, server) = start();
    let (mut root, mut peer) = (user(&server, 0), user(&server, 7));
    let [free, sticky, closed] = [("free", 0o777), ("sticky", 0o1777), ("closed", 0o755)].map(|(name, mode)| {
        root.mkdir(ROOT, name, mode).and_then(|dir| root.put(dir, "file", name.as_bytes())).unwrap();
        peer.walk(ROOT, name).unwrap()
    });
    for denied in [sticky, closed] {
        assert_eq!(peer.ask(renameat2((free, "file"), (denied, "file"), EXCHANGE)), Err(Errno::ACCESS));
        assert_eq!(peer.ask(renameat2((denied, "file"), (free, "file"), EXCHANGE)), Err(Errno::ACCESS));
    }
    assert_eq!(peer.contents(free, "file")?, b"free");
    peer.put(sticky, "own", b"own")?;
    peer.ask(renameat2((free, "file"), (sticky, "own"), EXCHANGE))?;
    assert_eq!(peer.contents(free, "file")?, b"own");
    Ok(())
}

#[test]
fn noreplace_refuses_any_name_that_is_taken() -> Test {
    let (_site, server) = start();
    let mut peer = user(&server, 0);
    let file = peer.put(ROOT, "a", b"a")?;
    peer.put(ROOT, "b", b"b")?;
    peer.link(file, ROOT, "link")?;
    for taken in ["a", "b", "link"] {
        assert_eq!(peer.ask(renameat2((ROOT, "a"), (ROOT, taken), NOREPLACE)), Err(Errno::EXIST));
    }
    assert_eq!(peer.ask(renameat2((ROOT, "absent"), (ROOT, "b"), NOREPLACE)), Err(Errno::NOENT));
    peer.ask(renameat2((ROOT, "a"), (ROOT, "c"), NOREPLACE))?;
    assert_eq!(peer.list(ROOT)?, ["b", "link", "c"]);
    Ok(())
}

#[test]
fn the_new_mutations_take_effect_once() -> Test {
    let (site, mut server) = start();
    let mut peer = user(&server, 0);
    ["a", "b", "c"].into_iter().try_for_each(|name| peer.put(ROOT, name, name.as_bytes()).map(drop))?;
    peer.ask(setxattr(ROOT, "user.old", 0, b""))?;
    let mutations = [
        renameat2((ROOT, "a"), (ROOT, "b"), EXCHANGE),
        renameat2((ROOT, "c"), (ROOT, "d"), NOREPLACE),
        setxattr(ROOT, "user.new", xattr::CREATE, b""),
        Request::Removexattr { fid: ROOT, name: text("user.old") },
    ];
    for (flags, crashes) in [(Envelope::FIRST, false), (Envelope::RETRY, true), (Envelope::RETRY, false)] {
        let mut peer = user(&server, 0);
        for (op_id, request) in (1..).zip(mutations) {
            peer.call_as(Envelope { op_id, flags, origin_epoch: 1 }, request)?;
        }
        assert_eq!((peer.contents(ROOT, "a")?, getxattr(&mut peer, ROOT, "")?), (b"b".into(), b"user.new\0".into()));
        if crashes {
            peer.fsync(ROOT)?;
            server = restart(&site, server, Server::kill);
        }
    }
    Ok(())
}

#[test]
fn extended_attributes_keep_their_limits() -> Test {
    let (_site, server) = start();
    let (mut peer, value) = (user(&server, 0), noise(1, (64 << 10) + 1));
    let fid = peer.put(ROOT, "file", b"")?;
    for (request, errno) in [
        (setxattr(fid, "user.a", 0, &value), Errno::TOOBIG),
        (setxattr(fid, "user.a", xattr::REPLACE, b""), Errno::NODATA),
        (setxattr(fid, "user.a", 3, b""), Errno::INVAL),
        (setxattr(fid, &format!("user.{}", "n".repeat(251)), 0, b""), Errno::RANGE),
        (setxattr(fid, "system.posix_acl_access", 0, b""), Errno::OPNOTSUPP),
        (Request::Removexattr { fid, name: text("user.a") }, Errno::NODATA),
    ] {
        assert_eq!(peer.ask(request), Err(errno));
    }
    (0..16).try_for_each(|number| peer.ask(setxattr(fid, &format!("user.{number}"), 0, &value[1..])))?;
    assert_eq!(peer.ask(setxattr(fid, "user.a", 0, b"1")), Err(Errno::NOSPC));
    assert_eq!(peer.ask(setxattr(fid, "user.0", xattr::CREATE, b"")), Err(Errno::EXIST));
    assert!(getxattr(&mut peer, fid, "user.15")? == value[1..]);

    let mut small = Peer(Client::connect(server.address(), Dialect::F));
    small.ask(Request::Version { msize: 4096, version: text("9P2000.L.F") })?;
    let fid = small.attach_to("", 7).and_then(|root| small.walk(root, "file"))?;
    assert_eq!(getxattr(&mut small, fid, "user.0"), Err(Errno::MSGSIZE));
    assert_eq!(small.ask(setxattr(fid, "user.0", 0, b"")), Err(Errno::ACCESS));
    Ok(())
}

#[test]
fn seeking_finds_the_data_of_sparse_and_fragmented_files() -> Test {
    const FAR: u64 = 1 << 60;
    let (_site, server) = start();
    let mut peer = user(&server, 0);
    let fid = peer.create(ROOT, "file", 0o644)?;
    assert_eq!(seek(&mut peer, fid, 0)?, (0, 0));
    let bytes = (0..5000).rev().map(|offset| Request::Write { fid, offset, data: Data(b"x") });
    peer.run_all(&bytes.collect::<Vec<_>>());
    peer.write(fid, FAR, &noise(1, 100_000))?;
    peer.fallocate(fid, FAR + 10, 40_000, fallocate::PUNCH_HOLE)?;
    peer.truncate(fid, FAR + 90_000)?;
    peer.truncate(fid, 2 * FAR)?;

    let (_, middle) = seek(&mut peer, fid, 0)?;
    assert!((1..5000).contains(&middle), "one answer is bounded");
    for (offset, run) in [
        (middle, (middle, 5000)),
        (5000, (FAR, FAR + 10)),
        (FAR + 5, (FAR + 5, FAR + 10)),
        (FAR + 10, (FAR + 40_010, FAR + 90_000)),
        (FAR + 90_000, (2 * FAR, 2 * FAR)),
        (u64::MAX, (2 * FAR, 2 * FAR)),
    ] {
        assert_eq!(seek(&mut peer, fid, offset)?, run);
    }
    // This frees more extents than one record can.
    peer.fallocate(fid, 1, 4998, fallocate::PUNCH_HOLE)?;
    assert_eq!([seek(&mut peer, fid, 0)?, seek(&mut peer, fid, 1)?], [(0, 1), (4999, 5000)]);

    let dir = peer.open(ROOT, "", open::RDONLY)?;
    assert_eq!([seek(&mut peer, ROOT, 0), seek(&mut peer, dir, 0)], [Err(Errno::BADF), Err(Errno::ISDIR)]);
    Ok(())
}

#[test]
fn only_the_last_part_of_a_listing_has_room_and_a_getattr_can_wait_its_turn() -> Test {
    let (site, server) = start();
    let mut peer = user(&server, 0);
    let dfid = peer.mkdir(ROOT, "dir", 0o755)?;
    let names: Vec<String> = (0..900).map(|number| format!("{number:0len$}", len = number % 256)).collect();
    let mkdirs = names.iter().map(|name| Request::Mkdir { dfid, name: text(name), mode: 0o755, gid: 0 });
    peer.run_all(&mkdirs.collect::<Vec<_>>());

    // With a cold cache the mkdir has to wait for a page, and the getattr for none.
    let server = restart(&site, server, Server::stop);
    let mut peer = user(&server, 0);
    let fid = peer.open(ROOT, "dir", open::RDONLY)?;
    let getattr = Request::Getattr { fid, mask: getattr::BASIC | getattr::IN_ORDER };
    peer.pipeline([Request::Mkdir { dfid: fid, name: text("last"), mode: 0o755, gid: 0 }, getattr])?;
    let replies = [(); 2].map(|()| match peer.receive().unwrap().1 {
        Reply::Getattr { valid, stat } => Some((valid, stat.nlink)),
        _ => None,
    });
    assert!(replies.contains(&Some((getattr::BASIC, 903))), "{replies:?}");

    for count in [4000, 256 << 10] {
        let (mut cookie, mut listed, mut has_room) = (0, 0, false);
        while !has_room {
            let entries = peer.entries(Request::Readdirattr { fid, cookie, count })?;
            let len: usize = entries.iter().map(|entry| DirEntry::encoded_len(entry.name.len(), true)).sum();
            has_room = len + DirEntry::encoded_len(255, true) <= count as usize;
            (cookie, listed) = (entries.last().map_or(0, |entry| entry.cookie), listed + entries.len());
        }
        assert_eq!(listed, 903);
    }
    Ok(())
}

#[test]
fn a_lock_is_given_back_only_to_a_holder_that_nobody_has_disturbed() -> Test {
    let (_site, server) = start();
    user(&server, 0).put(ROOT, "file", b"")?;
    let connect = || {
        let mut peer = user(&server, 0);
        let fid = peer.open(ROOT, "file", open::RDWR).unwrap();
        move |client_id: &str, kind, flags, start| {
            let lock = Lock { start, length: 1, proc_id: 1, client_id: text(client_id) };
            peer.ask(Request::Lock { fid, kind, flags, lock })
        }
    };
    let (mut old, mut rival) = (connect(), connect());
    old("a", lock::READ, 0, 0).and(old("a", lock::WRITE, 0, 1))?;
    rival("b", lock::READ, 0, 0).and(rival("b", lock::WRITE, 0, 2))?;
    assert_eq!(connect()("c", lock::WRITE, lock::RECLAIM, 3), Err(Errno::STALE));

    let mut new = connect();
    new("a", lock::READ, lock::RECLAIM, 0).and(new("a", lock::WRITE, lock::RECLAIM, 1))?;
    assert_eq!([old("a", lock::READ, 0, 1), rival("b", lock::READ, 0, 1)], [Err(Errno::AGAIN); 2]);
    drop(new);
    crate::support::eventually("the lock is free", || rival("b", lock::READ, 0, 1).is_ok());
    rival("b", lock::UNLOCK, 0, 1)?;
    assert_eq!(connect()("a", lock::WRITE, lock::RECLAIM, 1), Err(Errno::STALE));
    Ok(())
}
