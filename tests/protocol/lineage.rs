//! The lineage token: fsync succeeds only if nothing that was acknowledged can have been lost.

use std::thread;

use zf_harness::{Errno, ROOT, Server};
use zf_wire::consts::fsync;
use zf_wire::{Fid, Request};

use crate::peer::{Answer, Peer, UNKNOWN};
use crate::support::{Test, eventually, noise, restart, start, start_with};

fn sync(peer: &mut Peer, fid: Fid, flags: u32, token: u64) -> Answer {
    peer.ask(Request::Fsyncdur { fid, flags, token })
}

#[test]
fn the_token_outlives_a_clean_restart_and_grows_with_a_crash() -> Test {
    let (site, server) = start();
    let mut peer = Peer::root(&server);
    let original = peer.token();
    assert_ne!(original, 0);
    assert_eq!(Peer::root(&server).token(), original);
    peer.put(ROOT, "unsynced", b"kept by a clean stop")?;

    let mut server = restart(&site, server, Server::stop);
    let mut peer = Peer::root(&server);
    assert_eq!(peer.token(), original);
    assert_eq!(peer.contents(ROOT, "unsynced")?, b"kept by a clean stop");

    let (mut old_tokens, mut old_inos) = (Vec::new(), Vec::new());
    for name in ["first", "second"] {
        old_tokens.push(peer.token());
        let file = peer.put(ROOT, name, b"may be lost")?;
        assert!(!old_inos.contains(&peer.ino(file)?), "not even the id of a lost inode is used again");
        old_inos.push(peer.ino(file)?);
        server = restart(&site, server, Server::kill);
        peer = Peer::root(&server);
        let token = peer.token();
        for flags in [0, fsync::DATA_ONLY, fsync::INODE, fsync::INODE | fsync::DATA_ONLY] {
            for &old in &old_tokens {
                assert!(token > old);
                assert_eq!(sync(&mut peer, ROOT, flags, old), Err(Errno::STALE));
            }
            assert_eq!(sync(&mut peer, ROOT, flags, token).and(sync(&mut peer, ROOT, flags, 0)), Ok(()));
        }
    }
    assert_eq!(sync(&mut peer, ROOT, 4, 0), Err(Errno::INVAL));
    assert_eq!(sync(&mut peer, UNKNOWN, fsync::INODE, 0), Err(Errno::BADF));

    let server = restart(&site, server, Server::stop);
    assert_eq!(sync(&mut Peer::root(&server), ROOT, 0, original), Err(Errno::STALE), "a clean stop hides no loss");
    Ok(())
}

#[test]
fn every_form_of_fsync_covers_writes_through_other_handles() -> Test {
    let (site, mut server) = start();
    let forms: [fn(&mut Peer, Fid) -> Answer; 4] = [
        |peer, fid| peer.fsync(fid),
        |peer, fid| sync(peer, fid, fsync::INODE, 0),
        |peer, _| sync(peer, ROOT, 0, 0),
        // A refusal speaks of the past. What the server has now is flushed all the same.
        |peer, fid| {
            assert_eq!(sync(peer, fid, fsync::INODE, u64::MAX), Err(Errno::STALE));
            Ok(())
        },
    ];
    for (seed, form) in (0..).zip(forms) {
        let (name, data) = (seed.to_string(), noise(seed, 5000));
        Peer::root(&server).put(ROOT, &name, &data)?;
        let mut other = Peer::root(&server);
        let unopened = other.walk(ROOT, &name)?;
        form(&mut other, unopened)?;
        server = restart(&site, server, Server::kill);
        assert_eq!(Peer::root(&server).contents(ROOT, &name)?, data);
    }
    Ok(())
}

#[test]
fn stopping_under_load_keeps_every_acknowledged_write() -> Test {
    const LEN: usize = 20_000;
    let (site, server) = start();
    let (mut writer, mut watcher) = (Peer::root(&server), Peer::root(&server));
    let file = writer.create(ROOT, "log", 0o644)?;
    let writing = thread::spawn(move || {
        (0..).take_while(|&number| writer.write(file, number * LEN as u64, &noise(number, LEN)).is_ok()).count()
    });
    eventually("writes are flowing", || watcher.stat_at(ROOT, "log").unwrap().size > 20 * LEN as u64);
    let server = restart(&site, server, Server::stop);

    let mut peer = Peer::root(&server);
    let file = peer.open(ROOT, "log", 0)?;
    for number in 0..writing.join().unwrap() as u64 {
        assert!(peer.read(file, number * LEN as u64, LEN as u32)? == noise(number, LEN), "write {number}");
    }
    Ok(())
}

#[test]
fn ignore_fsync_skips_the_check() -> Test {
    let (_site, server) = start_with(0.25, "[filesystem]\nignore_fsync = true");
    Ok(sync(&mut Peer::root(&server), ROOT, 0, u64::MAX)?)
}

#[test]
fn sync_writes_needs_no_fsync() -> Test {
    let (site, server) = start_with(0.25, "[lsm]\nsync_writes = true");
    let mut peer = Peer::root(&server);
    let token = peer.token();
    peer.put(ROOT, "file", b"acknowledged")?;
    let server = restart(&site, server, Server::kill);
    let mut peer = Peer::root(&server);
    assert_eq!(peer.contents(ROOT, "file")?, b"acknowledged");
    Ok(sync(&mut peer, ROOT, 0, token)?)
}
