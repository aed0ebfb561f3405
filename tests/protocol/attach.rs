//! Tattach: who a fid belongs to, and the subtree that it cannot leave.

use zf_harness::{Errno, ROOT};
use zf_wire::consts::{NO_UID, open};
use zf_wire::{Fid, Request};

use crate::peer::{Peer, text};
use crate::support::{Test, start};

#[test]
fn attach_resolves_the_user_and_the_directory() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    for (uname, n_uname, uid) in [("root", NO_UID, 0), ("alice", NO_UID, 65534), ("root", 1000, 1000)] {
        let fid = peer.new_fid();
        peer.ask(Request::Attach { fid, afid: Fid(5), uname: text(uname), aname: text(""), n_uname })?;
        let file = peer.create(fid, &format!("of {uid}"), 0o644)?;
        assert_eq!(peer.stat(file)?.uid, uid);
    }

    let private = peer.mkdir(ROOT, "private", 0o700)?;
    let inner = peer.mkdir(private, "inner", 0o777)?;
    let inner = peer.ino(inner)?;
    peer.symlink(ROOT, "symlink", "private")?;
    for (aname, expected) in [
        ("", Ok(0)),
        ("/", Ok(0)),
        ("/../..", Ok(0)),
        ("private/inner", Ok(inner)),
        ("//private//inner/", Ok(inner)),
        ("private/missing", Err(Errno::NOENT)),
        ("of 0", Err(Errno::NOTDIR)),
        ("symlink", Err(Errno::NOTDIR)),
        ("symlink/inner", Err(Errno::NOTDIR)),
    ] {
        assert_eq!(peer.attach_to(aname, 0).and_then(|fid| peer.ino(fid)), expected, "{aname}");
    }
    assert_eq!(peer.attach_to("private/inner", 1000), Err(Errno::ACCESS));
    let in_use = Request::Attach { fid: ROOT, afid: Fid::NONE, uname: text(""), aname: text(""), n_uname: 0 };
    assert_eq!(peer.ask(in_use), Err(Errno::INVAL));
    Ok(())
}

#[test]
fn nothing_leads_out_of_the_attached_directory() -> Test {
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    peer.put(ROOT, "secret", b"outside")?;
    let tenant = peer.mkdir(ROOT, "tenant", 0o777)?;
    let top_ino = peer.ino(tenant)?;
    let top = peer.attach_to("tenant", 0)?;
    let sub = peer.mkdir(top, "sub", 0o777)?;
    let listed_parent = |peer: &mut Peer, dir| -> Test<[u64; 2]> {
        let (fid, cookie, count) = (peer.open(dir, "", open::RDONLY)?, 0, 4096);
        let plain = peer.entries(Request::Readdir { fid, cookie, count })?;
        let with_stat = peer.entries(Request::Readdirattr { fid, cookie, count })?;
        Ok([plain[1].ino, with_stat[1].stat.unwrap().qid.path])
    };

    for path in ["..", "../..", "sub/../..", "./../sub/.."] {
        assert_eq!(peer.stat_at(top, path)?.qid.path, top_ino, "{path}");
    }
    assert_eq!(peer.walk(sub, "../../secret"), Err(Errno::NOENT));
    assert_eq!(listed_parent(&mut peer, top)?, [top_ino; 2]);
    assert_eq!(listed_parent(&mut peer, tenant)?, [0; 2], "the limit belongs to the fid, not to the directory");
    peer.symlink(top, "up", "..")?;
    assert_eq!(peer.walk(top, "up/secret"), Err(Errno::NOENT));

    // The top's own entry is outside.
    let clone = peer.walk(top, "")?;
    assert_eq!(peer.ask(Request::Rename { fid: clone, dfid: sub, name: text("moved") }), Err(Errno::BUSY));
    assert_eq!(peer.ask(Request::Remove { fid: clone }), Err(Errno::BUSY));

    // Nor does a fid on a directory that somebody else has moved out.
    peer.rename(tenant, "sub", ROOT, "moved out")?;
    assert_eq!(peer.stat_at(sub, "..")?.qid.path, top_ino);
    assert_eq!(listed_parent(&mut peer, sub)?, [top_ino; 2]);
    assert_eq!(peer.ask(Request::Remove { fid: sub }), Err(Errno::NOENT));
    assert_eq!(peer.list(ROOT)?, ["secret", "tenant", "moved out"]);
    Ok(())
}
