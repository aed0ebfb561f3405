//! The server enforces permissions, because the library checks none.

use zf_harness::{Errno, ROOT};
use zf_wire::consts::{open, setattr};
use zf_wire::{Fid, Request, SetAttr};

use crate::peer::{Answer, Peer, text};
use crate::support::{Test, start};

const OWNER: u32 = 1000;
const OTHER: u32 = 2000;
const GROUP: u32 = 50;

/// The root directory, for a user in `groups`, of which the first is the primary one.
fn log_in(peer: &mut Peer, uid: u32, groups: &[u32], is_complete: bool) -> Answer<Fid> {
    let mut uname = vec![0xFF, 1];
    uname.extend(groups.iter().flat_map(|gid| gid.to_le_bytes()));
    uname.insert(6, (groups.len() as u8 - 1) | if is_complete { 0 } else { 0x80 });
    peer.rebind(0, 0, 0, (&uname, uid))
}

fn permissions(peer: &mut Peer, fid: Fid) -> u32 {
    peer.stat(fid).unwrap().mode & 0o7777
}

#[test]
fn each_user_gets_the_right_mode_bits() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    let file = peer.create(ROOT, "file", 0)?;
    peer.chown(file, Some(OWNER), Some(GROUP))?;
    for (who, fid, granting_bits) in [
        ("owner", log_in(&mut peer, OWNER, &[GROUP], true)?, 0o700),
        ("primary group", log_in(&mut peer, OTHER, &[GROUP], true)?, 0o070),
        ("supplementary group", log_in(&mut peer, OTHER, &[1, 2, GROUP], false)?, 0o070),
        ("stranger", log_in(&mut peer, OTHER, &[1, 2], true)?, 0o007),
        ("incomplete groups", log_in(&mut peer, OTHER, &[1], false)?, 0o077),
        ("unknown groups", peer.attach_to("", OTHER)?, 0o077),
    ] {
        for mode in [0, 0o400, 0o200, 0o040, 0o020, 0o004, 0o002, 0o666] {
            peer.chmod(file, mode)?;
            let expected = |bits: u32| if mode & bits & granting_bits == 0 { Err(Errno::ACCESS) } else { Ok(()) };
            assert_eq!(peer.open(fid, "file", open::RDONLY).map(drop), expected(0o444), "{who}, {mode:o}");
            assert_eq!(peer.open(fid, "file", open::WRONLY).map(drop), expected(0o222), "{who}, {mode:o}");
            let truncating = peer.open(fid, "file", open::RDONLY | open::TRUNC).map(drop);
            assert_eq!(truncating, expected(0o444).and(expected(0o222)), "{who}, {mode:o}");
            let unopened = peer.walk(fid, "file")?;
            assert_eq!(peer.truncate(unopened, 0).map(drop), expected(0o222), "{who}, {mode:o}");
            peer.open(fid, "file", open::PATH).and(peer.open(ROOT, "file", open::RDWR))?;
        }
    }

    // Only the open is checked, and the creating one not against the new mode.
    let user = peer.attach_to("", OTHER)?;
    let (opened, created) = (peer.open(user, "file", open::RDWR)?, peer.create(user, "created", 0)?);
    peer.chmod(file, 0)?;
    for fid in [opened, created] {
        peer.write(fid, 0, b"data").and(peer.fallocate(fid, 0, 9, 0)).and(peer.truncate(fid, 2))?;
        assert_eq!(peer.read(fid, 0, 9)?, b"da");
    }
    Ok(())
}

#[test]
fn directories_guard_their_entries() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    let [owner, other, third] = [OWNER, OTHER, 3000].map(|uid| peer.attach_to("", uid).unwrap());
    let dir = peer.mkdir(owner, "dir", 0o755)?;
    let (others_dir, others_file) = (peer.walk(other, "dir")?, peer.create(other, "mine", 0o644)?);
    peer.create(dir, "file", 0o666)?;
    let removals = |peer: &mut Peer| {
        let fid = peer.walk(others_dir, "file").unwrap();
        [
            peer.unlink(others_dir, "file"),
            peer.rename(others_dir, "file", other, "taken"),
            peer.rename(other, "mine", others_dir, "file"),
            peer.ask(Request::Rename { fid, dfid: other, name: text("taken") }),
            peer.ask(Request::Remove { fid }),
        ]
    };
    assert_eq!(removals(&mut peer), [Err(Errno::ACCESS); 5]);
    assert_eq!(peer.create(others_dir, "new", 0o644), Err(Errno::ACCESS));
    assert_eq!(peer.mkdir(others_dir, "new", 0o755), Err(Errno::ACCESS));
    assert_eq!(peer.link(others_file, others_dir, "new"), Err(Errno::ACCESS));
    assert_eq!(peer.rename(other, "mine", others_dir, "new"), Err(Errno::ACCESS));

    peer.chmod(dir, 0o711)?;
    assert_eq!(peer.list(others_dir), Err(Errno::ACCESS));
    peer.walk(others_dir, "file")?;
    peer.chmod(dir, 0o766)?;
    assert_eq!(peer.list(others_dir)?, ["file"]);
    assert_eq!(peer.walk(others_dir, "file"), Err(Errno::ACCESS));
    assert_eq!(peer.create(others_dir, "new", 0o644), Err(Errno::ACCESS));

    // In a sticky directory it takes the owner of the entry or of the directory, or the superuser.
    peer.chmod(dir, 0o1777)?;
    assert_eq!(removals(&mut peer), [Err(Errno::ACCESS); 5]);
    for (remover, expected) in [(other, Ok(())), (owner, Ok(())), (ROOT, Ok(())), (third, Err(Errno::ACCESS))] {
        peer.create(others_dir, "shared", 0o666)?;
        let dir = peer.walk(remover, "dir")?;
        assert_eq!(peer.unlink(dir, "shared"), expected);
    }
    Ok(())
}

#[test]
fn a_setgid_directory_passes_on_its_group() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    let dir = peer.mkdir(ROOT, "shared", 0o2777)?;
    peer.chown(dir, None, Some(GROUP))?;
    let stranger = log_in(&mut peer, OTHER, &[1], true)?;
    let dir = peer.walk(stranger, "shared")?;
    let made = [peer.mkdir(dir, "sub", 0o755)?, peer.create(dir, "file", 0o2755)?, peer.symlink(dir, "link", "x")?];
    assert_eq!(made.map(|fid| peer.stat(fid).unwrap().gid), [GROUP; 3]);
    assert_eq!(made.map(|fid| permissions(&mut peer, fid)), [0o2755, 0o755, 0o777]);
    Ok(())
}

#[test]
fn attributes_belong_to_the_owner_and_privileges_do_not_change_hands() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    let file = peer.create(ROOT, "file", 0o6777)?;
    assert_eq!(peer.chown(file, Some(OWNER), Some(GROUP))?.mode & 0o7777, 0o6777, "the superuser clears nothing");
    let (owner, other) = (log_in(&mut peer, OWNER, &[1, 2], true)?, peer.attach_to("", OTHER)?);
    let (owners, others) = (peer.open(owner, "file", open::RDWR)?, peer.open(other, "file", open::RDWR)?);

    assert_eq!(peer.chmod(others, 0o700), Err(Errno::PERM));
    assert_eq!(peer.chown(others, Some(OTHER), None), Err(Errno::PERM));
    assert_eq!(peer.chown(others, None, Some(1)), Err(Errno::PERM));
    assert_eq!(peer.chown(owners, Some(OTHER), None), Err(Errno::PERM));
    assert_eq!(peer.chown(owners, None, Some(3)), Err(Errno::PERM));

    type Change = fn(&mut Peer, Fid) -> Answer;
    let write: Change = |peer, fid| peer.write(fid, 0, b"x");
    let changes: [(Fid, Change, u32); 9] = [
        (file, write, 0o6777),
        (owners, write, 0o6777),
        (others, write, 0o777),
        (others, |peer, fid| peer.fallocate(fid, 0, 9, 0), 0o777),
        (others, |peer, fid| peer.truncate(fid, 1).map(drop), 0o777),
        // A mount's kernel does this in the writer's name before a write.
        (others, |peer, fid| peer.chmod(fid, 0o777).map(drop), 0o777),
        (owners, |peer, fid| peer.chmod(fid, 0o6755).map(drop), 0o4755),
        (owners, |peer, fid| peer.chown(fid, Some(OWNER), None).map(drop), 0o2777),
        (owners, |peer, fid| peer.chown(fid, None, Some(2)).map(drop), 0o777),
    ];
    for (row, (fid, change, expected)) in changes.into_iter().enumerate() {
        peer.chmod(file, 0o6777)?;
        change(&mut peer, fid)?;
        assert_eq!(permissions(&mut peer, file), expected, "row {row}");
    }

    let now = SetAttr { valid: setattr::ATIME | setattr::MTIME, ..SetAttr::default() };
    let explicit = SetAttr { valid: setattr::MTIME | setattr::MTIME_SET, ..now };
    let unopened = peer.walk(other, "file")?;
    peer.setattr(unopened, now).and(peer.setattr(owners, explicit))?;
    assert_eq!(peer.setattr(unopened, explicit), Err(Errno::PERM));
    peer.chmod(file, 0o644)?;
    assert_eq!(peer.setattr(unopened, now), Err(Errno::ACCESS));
    Ok(())
}
