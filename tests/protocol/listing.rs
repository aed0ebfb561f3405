//! Treaddir and Treaddirattr, and the cookies that resume them.

use zf_harness::{Errno, ROOT, Server};
use zf_wire::consts::open;
use zf_wire::{Data, Request};

use crate::peer::{Entry, Peer, text};
use crate::support::{TINY_MEMORY_GB, Test, restart, start, start_with};

#[test]
fn both_listings_give_the_same_whole_entries() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    let dir = peer.mkdir(ROOT, "dir", 0o755)?;
    let file = peer.put(dir, "file", b"data")?;
    peer.mkdir(dir, "sub", 0o755).and(peer.symlink(dir, "symlink", "file"))?;
    peer.ask(Request::Mknod { dfid: dir, name: text("fifo"), mode: 0o010_644, major: 0, minor: 0, gid: 0 })?;
    let (fid, count) = (peer.open(dir, "", open::RDONLY)?, 4096);

    let entries = peer.entries(Request::Readdir { fid, cookie: 0, count })?;
    let types: Vec<_> = entries.iter().map(|entry| (&entry.name[..], entry.dtype)).collect();
    assert_eq!(types, [(".", 4), ("..", 4), ("file", 8), ("sub", 4), ("symlink", 10), ("fifo", 1)]);
    let with_stats = peer.entries(Request::Readdirattr { fid, cookie: 0, count })?;
    for (at, entry) in entries.iter().enumerate() {
        let stat = peer.stat_at(dir, &entry.name)?;
        assert_eq!(with_stats[at], Entry { ino: stat.qid.path, stat: Some(stat), ..entry.clone() });
        assert!((1..1 << 63).contains(&entry.cookie));
        assert_eq!(peer.entries(Request::Readdir { fid, cookie: entry.cookie, count })?, entries[at + 1..]);
    }

    // "." takes 25 bytes and ".." 26. An empty reply would be taken for the end.
    assert_eq!(peer.entries(Request::Readdir { fid, cookie: 0, count: 50 })?, entries[..1]);
    assert_eq!(peer.entries(Request::Readdir { fid, cookie: 0, count: 24 }), Err(Errno::INVAL));
    assert_eq!(peer.entries(Request::Readdir { fid, cookie: u64::MAX, count })?, []);
    assert_eq!(peer.entries(Request::Readdir { fid: dir, cookie: 0, count }), Err(Errno::BADF));
    assert_eq!(peer.entries(Request::Readdir { fid: file, cookie: 0, count }), Err(Errno::NOTDIR));
    Ok(())
}

#[test]
fn a_listing_sees_each_lasting_entry_once_despite_changes_and_restarts() -> Test {
    let (site, mut server) = start_with(TINY_MEMORY_GB, "");
    let mut peer = Peer::root(&server);
    let names: Vec<_> = (0..1500).map(|number| format!("lasting {}", number * 7919 % 1500)).collect();
    let mknod = |name| Request::Mknod { dfid: ROOT, name, mode: 0o100_644, major: 0, minor: 0, gid: 0 };
    peer.run_all(&names.iter().map(|name| mknod(text(name))).collect::<Vec<_>>());

    let (mut seen, mut cookie) = (Vec::new(), 0);
    for round in 0.. {
        let (fid, count) = (peer.open(ROOT, "", open::RDONLY)?, 8192);
        let either = [Request::Readdir { fid, cookie, count }, Request::Readdirattr { fid, cookie, count }];
        let entries = peer.entries(either[round % 2])?;
        let Some(last) = entries.last() else { break };
        cookie = last.cookie;
        seen.extend(entries.iter().map(|entry| entry.name.clone()).filter(|name| name.starts_with("lasting")));

        // The entry that the cookie came from goes, and others are replaced, as an editor saves a file.
        peer.unlink(ROOT, &last.name)?;
        for name in [&names[round], &names[names.len() - 1 - round]] {
            if peer.walk(ROOT, name).is_ok() {
                peer.create(ROOT, "temporary", 0o644).and(peer.rename(ROOT, "temporary", ROOT, name))?;
            }
        }
        if let 2 | 5 = round {
            peer.fsync(ROOT)?;
            server = restart(&site, server, if round == 2 { Server::stop } else { Server::kill });
            peer = Peer::root(&server);
            peer.create(ROOT, &format!("new {round}"), 0o644)?;
        }
    }
    let mut names = names;
    names.sort();
    seen.sort();
    assert_eq!(seen, names);
    Ok(())
}

/// A listing with attributes locks its entries' shards out of order, and so keeps running into the writer's.
#[test]
fn listings_with_attributes_run_beside_a_writer_of_the_listed_files() -> Test {
    let (_site, server) = start();
    let (mut lister, mut writer) = (Peer::root(&server), Peer::root(&server));
    let names: Vec<String> = (0..64).map(|number| format!("file{number}")).collect();
    let files: Vec<_> = names.iter().map(|name| writer.create(ROOT, name, 0o644).unwrap()).collect();
    writer.mkdir(ROOT, "younger", 0o755)?;
    let dir = writer.walk(ROOT, "younger")?;
    names.iter().try_for_each(|name| writer.rename(ROOT, name, dir, name))?;

    let fid = lister.open(ROOT, "younger", open::RDONLY)?;
    let writes = files.iter().map(|&fid| Request::Write { fid, offset: 0, data: Data(b"data") });
    let writes: Vec<_> = writes.cycle().take(20_000).collect();
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| writer.run_all(&writes));
        while !writing.is_finished() {
            assert_eq!(lister.entries(Request::Readdirattr { fid, cookie: 0, count: 64 << 10 }).unwrap().len(), 66);
        }
    });
    Ok(())
}
