//! Extended attributes, in the sequences of requests that v9fs sends.

use zf_harness::{Errno, ROOT, Server};
use zf_wire::consts::xattr::{CREATE, REPLACE};
use zf_wire::{Fid, Reply, Request};

use crate::peer::{Answer, Peer, text};
use crate::support::{Test, eventually, noise, restart, start};

/// What v9fs moves at a time with its smallest msize.
const CHUNK: usize = 4072;

fn set(peer: &mut Peer, file: Fid, name: &str, value: &[u8], flags: u32) -> Answer {
    let fid = peer.walk(file, "")?;
    let created = peer.ask(Request::Xattrcreate { fid, name: text(name), size: value.len() as u64, flags });
    let mut chunks = (0..).step_by(CHUNK).zip(value.chunks(CHUNK));
    let written = created.and_then(|()| chunks.try_for_each(|(offset, chunk)| peer.write(fid, offset, chunk)));
    written.and(peer.clunk(fid))
}

fn remove(peer: &mut Peer, file: Fid, name: &str) -> Answer {
    set(peer, file, name, b"", REPLACE)
}

/// The empty name gives the list of names.
fn get(peer: &mut Peer, fid: Fid, name: &str) -> Answer<Vec<u8>> {
    let newfid = peer.new_fid();
    let Reply::Xattrwalk { size } = peer.call(Request::Xattrwalk { fid, newfid, name: text(name) })? else {
        panic!("not Rxattrwalk")
    };
    let mut value = Vec::new();
    for offset in (0..=size).step_by(CHUNK) {
        value.extend(peer.read(newfid, offset, CHUNK as u32)?);
    }
    assert_eq!(value.len() as u64, size);
    peer.clunk(newfid).map(|()| value)
}

#[test]
fn attributes_are_set_listed_kept_and_removed() -> Test {
    let (site, server) = start();
    let mut peer = Peer::plain(&server);
    let (empty, largest) = (peer.usage(), noise(1, 64 << 10));
    let file = peer.put(ROOT, "file", b"data")?;
    assert_eq!(get(&mut peer, file, "")?, b"");
    assert_eq!(get(&mut peer, file, "security.capability"), Err(Errno::NODATA));
    assert_eq!(set(&mut peer, file, "user.a", b"old", REPLACE), Err(Errno::NODATA));
    set(&mut peer, file, "user.a", b"old", CREATE)?;
    assert_eq!(set(&mut peer, file, "user.a", b"other", CREATE), Err(Errno::EXIST));
    set(&mut peer, file, "user.a", b"new", REPLACE)?;
    set(&mut peer, file, "user.empty", b"", 0)?;
    set(&mut peer, file, "user.large", &largest, 0)?;
    assert_eq!(set(&mut peer, file, "user.larger", &noise(1, largest.len() + 1), 0), Err(Errno::TOOBIG));
    assert_eq!(set(&mut peer, file, "system.posix_acl_access", b"x", 0), Err(Errno::OPNOTSUPP));

    // A value that does not arrive whole changes nothing.
    let fid = peer.walk(file, "")?;
    peer.ask(Request::Xattrcreate { fid, name: text("user.a"), size: 4, flags: 0 })?;
    assert_eq!(peer.write(fid, 0, b"too long"), Err(Errno::INVAL));
    peer.write(fid, 0, b"ha")?;
    assert_eq!(peer.clunk(fid), Err(Errno::INVAL));
    assert_eq!(peer.stat(fid), Err(Errno::BADF));
    peer.fsync(file)?;

    let server = restart(&site, server, Server::kill);
    let mut peer = Peer::plain(&server);
    let file = peer.walk(ROOT, "file")?;
    assert_eq!(get(&mut peer, file, "")?, b"user.a\0user.empty\0user.large\0");
    assert_eq!(get(&mut peer, file, "user.a")?, b"new");
    assert_eq!(get(&mut peer, file, "user.empty")?, b"");
    assert!(get(&mut peer, file, "user.large")? == largest);
    assert_eq!(peer.contents(ROOT, "file")?, b"data");
    remove(&mut peer, file, "user.a")?;
    assert_eq!(remove(&mut peer, file, "user.a"), Err(Errno::NODATA));
    assert_eq!(get(&mut peer, file, "user.a"), Err(Errno::NODATA));
    peer.unlink(ROOT, "file")?;
    eventually("the file is gone", || peer.usage() == empty);
    Ok(())
}

#[test]
fn each_namespace_has_its_own_permissions() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::plain(&server);
    let file = peer.create(ROOT, "file", 0o644)?;
    for name in ["security.label", "trusted.secret", "user.note"] {
        set(&mut peer, file, name, b"value", 0)?;
    }
    let user = peer.attach_to("", 1000)?;
    let users = peer.walk(user, "file")?;
    assert_eq!(get(&mut peer, users, "")?, b"security.label\0user.note\0");
    for (name, readable, refusal) in [
        ("security.label", true, Errno::PERM),
        ("trusted.secret", false, Errno::PERM),
        ("user.note", true, Errno::ACCESS),
    ] {
        assert_eq!(get(&mut peer, users, name).is_ok(), readable, "{name}");
        assert_eq!(set(&mut peer, users, name, b"mine", 0), Err(refusal), "{name}");
        assert_eq!(remove(&mut peer, users, name), Err(refusal), "{name}");
    }
    peer.chmod(file, 0o600)?;
    assert_eq!(get(&mut peer, users, "user.note"), Err(Errno::ACCESS));
    let symlink = peer.symlink(ROOT, "symlink", "file")?;
    assert_eq!(set(&mut peer, symlink, "user.note", b"value", 0), Err(Errno::PERM));
    Ok(())
}
