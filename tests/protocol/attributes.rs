//! Tgetattr, Tsetattr, and the times that other requests move.

use zf_harness::{Errno, ROOT};
use zf_wire::consts::open;
use zf_wire::consts::setattr::{ACCESSED, ATIME, ATIME_SET, CTIME, GID, MODE, MTIME, MTIME_SET, SIZE, UID};
use zf_wire::{Fid, Reply, Request, SetAttr, Stat, Time};

use crate::peer::{Answer, Peer};
use crate::support::{Test, start};

const LONG_AGO: Time = Time { sec: 1_000, nsec: 999_999_999 };
const TIMES: u32 = ATIME | ATIME_SET | MTIME | MTIME_SET;
const BACKDATE: SetAttr = SetAttr { valid: TIMES, mode: 0, uid: 0, gid: 0, size: 0, atime: LONG_AGO, mtime: LONG_AGO };

#[test]
fn setattr_applies_all_of_its_fields_or_none() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    let fid = peer.put(ROOT, "file", b"data")?;
    let all = SetAttr {
        valid: MODE | UID | GID | SIZE | CTIME | TIMES,
        mode: 0o040_600,
        uid: 1,
        gid: 2,
        size: 3,
        ..BACKDATE
    };
    let before = peer.stat(fid)?;
    for (set, errno) in [
        (SetAttr { valid: all.valid | 0x200, ..all }, Errno::INVAL),
        (SetAttr { valid: all.valid & !ATIME, ..all }, Errno::INVAL),
        (SetAttr { valid: all.valid & !MTIME, ..all }, Errno::INVAL),
        (SetAttr { mtime: Time { sec: 0, nsec: 1_000_000_000 }, ..all }, Errno::INVAL),
        (SetAttr { size: 1 << 63, ..all }, Errno::FBIG),
    ] {
        assert_eq!(peer.setattr(fid, set), Err(errno), "{set:?}");
        assert_eq!(peer.stat(fid)?, before);
    }
    assert_eq!(peer.truncate(ROOT, 0), Err(Errno::ISDIR));

    let Reply::Setattrattr { stat } = peer.call(Request::Setattrattr { fid, set: all })? else { panic!("no Stat") };
    assert_eq!((stat.mode, stat.uid, stat.gid, stat.size), (0o100_600, 1, 2, 3));
    assert_eq!((stat.atime, stat.mtime), (LONG_AGO, LONG_AGO));
    assert_eq!(peer.call(Request::Getattr { fid, mask: u64::MAX })?, Reply::Getattr { valid: 0x3FFF, stat });

    // Any reader may say that it has read, which is no change of status.
    let mut reader = Peer::user(&server, 1000);
    let stat = peer.chmod(fid, 0o444)?;
    let opened = reader.open(ROOT, "file", open::RDONLY)?;
    let accessed = reader.setattr(opened, SetAttr { valid: ACCESSED, ..BACKDATE })?;
    assert_ne!(accessed.atime, LONG_AGO);
    assert_eq!(Stat { atime: LONG_AGO, ..accessed }, stat);

    // v9fs can store a time before 1970, which Z clients could not convert.
    let mut plain = Peer::plain(&server);
    let (opened, ancient) = (plain.open(ROOT, "file", open::RDONLY)?, Time { sec: -5, nsec: 0 });
    assert_eq!(plain.setattr(opened, SetAttr { valid: ACCESSED, ..BACKDATE }), Err(Errno::INVAL));
    assert_eq!(plain.setattr(opened, SetAttr { mtime: ancient, ..BACKDATE })?.mtime, ancient);
    assert_eq!(peer.stat(fid)?.mtime.sec, 0);
    Ok(())
}

#[test]
fn mtime_follows_the_contents() -> Test {
    type Change = fn(&mut Peer, Fid) -> Answer;
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    let file = peer.put(ROOT, "file", b"data")?;
    // Each change, and whether it modifies the file and its directory.
    let changes: [(Change, [bool; 2]); 11] = [
        (|peer, file| peer.read(file, 0, 9).map(drop), [false, false]),
        (|peer, file| peer.write(file, 9, b""), [false, false]),
        (|peer, file| peer.chmod(file, 0o600).map(drop), [false, false]),
        (|peer, file| peer.write(file, 0, b"x"), [true, false]),
        (|peer, file| peer.truncate(file, 2).map(drop), [true, false]),
        (|peer, file| peer.fallocate(file, 0, 1, 3), [true, false]),
        (|peer, file| peer.setattr(file, SetAttr { valid: MTIME, ..BACKDATE }).map(drop), [true, false]),
        (|peer, file| peer.link(file, ROOT, "link"), [false, true]),
        (|peer, _| peer.rename(ROOT, "link", ROOT, "renamed"), [false, true]),
        (|peer, _| peer.unlink(ROOT, "renamed"), [false, true]),
        (|peer, _| peer.mkdir(ROOT, "dir", 0o755).map(drop), [false, true]),
    ];
    for (row, (change, expected)) in changes.into_iter().enumerate() {
        peer.setattr(file, BACKDATE).and(peer.setattr(ROOT, BACKDATE))?;
        change(&mut peer, file)?;
        assert_eq!([file, ROOT].map(|fid| peer.stat(fid).unwrap().mtime != LONG_AGO), expected, "row {row}");
    }
    Ok(())
}

#[test]
fn a_mount_may_write_back_the_mtime_of_a_file_that_it_has_removed() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    let opened = peer.put(ROOT, "file", b"data")?;
    let fid = peer.walk(ROOT, "file")?;
    peer.clunk(opened)?;
    peer.unlink(ROOT, "file")?;

    let set = SetAttr { valid: MTIME | MTIME_SET, ..BACKDATE };
    let Reply::Setattrattr { stat } = peer.call(Request::Setattrattr { fid, set })? else { panic!("no Stat") };
    assert_eq!(stat.nlink, 0);
    assert_eq!(peer.chmod(fid, 0o600), Err(Errno::NOENT));
    Ok(())
}
