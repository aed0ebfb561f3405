//! Trebind, with which clients make fids from inode ids, and restore them after losing a connection.

use std::net::Shutdown;

use zf_harness::{Errno, ROOT, Server};
use zf_wire::consts::open;
use zf_wire::consts::rebind::{OPENED, REPLAY};
use zf_wire::{Fid, Request};

use crate::peer::{Answer, Peer};
use crate::support::{Test, eventually, noise, restart, start};

const SUPERUSER: (&[u8], u32) = (b"", 0);
const USER: (&[u8], u32) = (b"", 1000);

/// What a client sends for a fid that was open.
fn reopen(peer: &mut Peer, ino: u64, who: (&[u8], u32), flags: u32) -> Answer<Fid> {
    let fid = peer.rebind(ino, 0, REPLAY | OPENED, who)?;
    peer.ask(Request::Lopen { fid, flags }).map(|()| fid)
}

#[test]
fn rebind_reaches_only_what_a_walk_could() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    let (public, private) = (peer.mkdir(ROOT, "public", 0o755)?, peer.mkdir(ROOT, "private", 0o700)?);
    let (visible, hidden) = (peer.create(public, "file", 0o644)?, peer.create(private, "file", 0o644)?);
    let (linked, unlinked) = (peer.create(public, "linked", 0o644)?, peer.create(ROOT, "unlinked", 0o644)?);
    let gone = peer.mkdir(ROOT, "gone", 0o755)?;
    peer.link(linked, ROOT, "second name")?;
    let [public, private, visible, hidden, linked, unlinked, gone] =
        [public, private, visible, hidden, linked, unlinked, gone].map(|fid| peer.ino(fid).unwrap());
    peer.unlink(ROOT, "unlinked")?;
    peer.rmdir(ROOT, "gone")?;

    let denied = (Err(Errno::ACCESS), Err(Errno::STALE));
    let (missing, granted) = ((Err(Errno::NOENT), Err(Errno::NOENT)), (Ok(()), Ok(())));
    for (ino, root, who, expected) in [
        (0, 0, USER, granted),
        (visible, 0, USER, granted),
        (visible, public, USER, granted),
        (public, public, USER, granted),
        (linked, public, USER, granted),
        (hidden, 0, SUPERUSER, granted),
        (hidden, 0, USER, denied),
        (hidden, private, USER, denied),
        (hidden, public, SUPERUSER, denied),
        (0, public, SUPERUSER, denied),
        (unlinked, 0, USER, granted),
        (unlinked, public, SUPERUSER, denied),
        (visible, visible, SUPERUSER, (Err(Errno::NOTDIR), Err(Errno::STALE))),
        (gone, 0, SUPERUSER, missing),
        (visible, gone, SUPERUSER, missing),
        (1, 0, SUPERUSER, missing),
        (u64::MAX, 0, SUPERUSER, missing),
        (0, u64::MAX, SUPERUSER, missing),
    ] {
        let [fresh, replayed] = [0, REPLAY].map(|flags| peer.rebind(ino, root, flags, who).map(drop));
        assert_eq!((fresh, replayed), expected, "inode {ino} under {root} for uid {}", who.1);
    }

    let confined = peer.rebind(public, public, 0, USER)?;
    assert_eq!(peer.stat_at(confined, "..")?.qid.path, public);
    let unopened = peer.rebind(visible, 0, REPLAY | OPENED, USER)?;
    assert_eq!(peer.read(unopened, 0, 1), Err(Errno::BADF), "the flags grant no access");
    for flags in [OPENED, 4, 0xFF] {
        assert_eq!(peer.rebind(0, 0, flags, USER), Err(Errno::INVAL));
    }
    let in_use = Request::Rebind { fid: ROOT, inode: 0, root: 0, flags: 0, uname: Default::default(), n_uname: 0 };
    assert_eq!(peer.ask(in_use), Err(Errno::INVAL));

    let seventeen_groups = [&[0xFF, 1, 0, 0, 0, 0, 17][..], &[0; 17 * 4]].concat();
    let malformed: [&[u8]; 5] = [
        &[0xFF],
        &[0xFF, 2, 0, 0, 0, 0, 0],
        &[0xFF, 1, 0, 0, 0, 0, 1],
        &[0xFF, 1, 0, 0, 0, 0, 0, 9],
        &seventeen_groups,
    ];
    for uname in malformed {
        assert_eq!(peer.rebind(0, 0, 0, (uname, 1000)), Err(Errno::INVAL), "{uname:?}");
    }
    Ok(())
}

#[test]
fn reopening_keeps_the_data_and_never_fails_with_eacces() -> Test {
    let (_site, server) = start();
    let mut owner = Peer::user(&server, 1000);
    let file = owner.put(ROOT, "file", b"data")?;
    let ino = owner.chmod(file, 0o400)?.qid.path;

    let mut peer = Peer::root(&server);
    let again = reopen(&mut peer, ino, USER, open::RDWR | open::TRUNC)?;
    peer.write(again, 4, b"!")?;
    assert_eq!(peer.read(again, 0, 99)?, b"data!");
    assert_eq!(reopen(&mut peer, ino, (b"", 2000), open::RDONLY), Err(Errno::STALE));
    Ok(())
}

#[test]
fn an_unlinked_file_waits_for_its_client_to_come_back() -> Test {
    let (site, mut server) = start();
    let mut peer = Peer::root(&server);
    let (empty, data) = (peer.usage(), noise(1, 100_000));
    let dir = peer.mkdir(ROOT, "dir", 0o777)?;
    let mut file = peer.put(dir, "file", &data)?;
    let ino = peer.ino(file)?;
    peer.unlink(dir, "file")?;
    peer.rmdir(ROOT, "dir")?;

    for end in [None, Some(Server::stop as fn(Server)), Some(Server::kill)] {
        peer.ask(Request::Fsyncdur { fid: ROOT, flags: 0, token: 0 })?;
        match end {
            Some(end) => server = restart(&site, server, end),
            None => peer.socket.shutdown(Shutdown::Both)?,
        }
        peer = Peer::root(&server);
        eventually("a file that nobody has open stops counting", || peer.usage() == empty);
        file = reopen(&mut peer, ino, SUPERUSER, open::RDWR)?;
        assert!(peer.read(file, 0, u32::MAX)? == data);
        assert_eq!(peer.stat(file)?.nlink, 0);
        assert_eq!(peer.usage(), (25, empty.1 + 1));
    }
    peer.clunk(file)?;
    eventually("the file is gone", || peer.rebind(ino, 0, REPLAY | OPENED, SUPERUSER) == Err(Errno::NOENT));
    assert_eq!(peer.usage(), empty);
    Ok(())
}
