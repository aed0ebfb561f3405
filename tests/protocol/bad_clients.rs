//! A broken client costs at most its own connection.

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use bytes::BytesMut;
use zf_harness::{Client, Errno, ROOT, Server};
use zf_wire::consts::open;
use zf_wire::{Data, Dialect, Envelope, Fid, Header, List, Lock, Reply, Request, Tag};

use crate::peer::{Answer, Peer, resize, text};
use crate::support::{Random, TINY_MEMORY_GB, Test, noise, restart, start, start_with};

/// Checks that a client that was there all along can still do real work.
fn assert_unharmed(bystander: &mut Peer) -> Test {
    let data = noise(1, 300_000);
    let file = bystander.put(ROOT, "bystander", &data)?;
    bystander.fsync(file)?;
    assert!(bystander.read(file, 0, u32::MAX)? == data);
    Ok(bystander.unlink(ROOT, "bystander").and(bystander.fsync(ROOT))?)
}

/// Sends any bytes as a frame, with the right length in front.
fn send_framed(peer: &mut Peer, frame: &mut [u8]) -> Answer {
    let len = frame.len() as u32;
    frame[..4].copy_from_slice(&len.to_le_bytes());
    peer.socket.write_all(frame).unwrap();
    match peer.receive().unwrap().1 {
        Reply::Lerror { ecode } => Err(Errno::from_raw_os_error(ecode as i32)),
        _ => Ok(()),
    }
}

const FILE: Fid = Fid(1);
const DIR: Fid = Fid(2);

/// A connection with [`FILE`] and [`DIR`] open, in a directory of its own.
fn prepare(server: &Server, dialect: Dialect, name: &str) -> Test<Peer> {
    Peer::root(server).mkdir(ROOT, name, 0o777)?;
    let mut peer = Peer(Client::connect(server.address(), dialect));
    peer.ask(Request::Attach { fid: ROOT, afid: Fid::NONE, uname: text(""), aname: text(name), n_uname: 0 })?;
    assert_eq!((peer.put(ROOT, "file", b"data")?, peer.open(ROOT, "", open::RDONLY)?), (FILE, DIR));
    Ok(peer)
}

/// Valid frames of every shape, to be damaged.
fn specimens(dialect: Dialect) -> Vec<Vec<u8>> {
    let (fid, dfid, newfid, name, other, mut scratch) = (FILE, DIR, Fid(3), text("a"), text("b"), BytesMut::new());
    let (names, lock) = (List::new([name, text("..")], &mut scratch), Lock { length: 9, ..Lock::default() });
    let requests = [
        Request::Attach { fid: newfid, afid: Fid::NONE, uname: name, aname: text("/"), n_uname: 0 },
        Request::Rebind { fid: newfid, inode: 0, root: 0, flags: 3, uname: name, n_uname: 0 },
        Request::Walk { fid: dfid, newfid, names },
        Request::Walkgetattr { fid, newfid, names: List::EMPTY },
        Request::Lopen { fid: newfid, flags: open::RDWR },
        Request::Lopenatread { fid, newfid, flags: 0, count: 99 },
        Request::Lcreateattr { dfid, newfid, name, flags: open::RDWR, mode: 0o644, gid: 0 },
        Request::Mkdir { dfid, name, mode: 0o755, gid: 0 },
        Request::Mknod { dfid, name: other, mode: 0o020_644, major: 1, minor: 3, gid: 0 },
        Request::Symlink { dfid, name, target: other, gid: 0 },
        Request::Link { dfid, fid, name },
        Request::Rename { fid: newfid, dfid, name: other },
        Request::Renameat { old_dfid: dfid, old_name: name, new_dfid: dfid, new_name: other },
        Request::Unlinkat { dfid, name, flags: 0 },
        Request::Read { fid, offset: 0, count: 99 },
        Request::Write { fid, offset: 2, data: Data(b"some data") },
        Request::Setattr { fid, set: resize(5) },
        Request::Fallocate { fid, offset: 1, length: 9, mode: 3 },
        Request::Readdir { fid: dfid, cookie: 0, count: 999 },
        Request::Readdirattr { fid: dfid, cookie: 2, count: 999 },
        Request::Lock { fid, kind: 1, flags: 0, lock },
        Request::Getlock { fid, kind: 1, lock },
        Request::Xattrwalk { fid, newfid, name: text("") },
        Request::Xattrcreate { fid: newfid, name: text("user.a"), size: 0, flags: 0 },
        Request::Remove { fid: newfid },
        Request::Clunk { fid: newfid },
    ];
    let encode = |request: Request<'_>| {
        let mut frame = BytesMut::new();
        request.encode(Tag(1), dialect, Envelope::default(), &mut frame);
        frame.to_vec()
    };
    requests.into_iter().filter(|request| dialect.allows(request.kind())).map(encode).collect()
}

#[test]
fn a_malformed_body_fails_only_its_request() -> Test {
    let (_site, server) = start();
    for dialect in [Dialect::Plain, Dialect::Z] {
        let mut peer = prepare(&server, dialect, &format!("{dialect:?}"))?;
        for mut frame in specimens(dialect) {
            let whole = frame.len();
            frame.push(0);
            for len in (7..whole).chain([whole + 1]) {
                assert_eq!(send_framed(&mut peer, &mut frame[..len]), Err(Errno::INVAL), "{len} of {frame:?}");
            }
        }
        for kind in [0, 6, 7, 9, 101, 106, 112, 124, 227] {
            assert_eq!(send_framed(&mut peer, &mut [0, 0, 0, 0, kind, 1, 0]), Err(Errno::NOSYS));
        }
        assert_eq!((peer.list(ROOT)?.len(), peer.read(FILE, 0, 99)?), (1, b"data".to_vec()));
    }
    Ok(())
}

#[test]
fn an_impossible_length_or_a_hang_up_ends_only_that_connection() -> Test {
    let (site, server) = start();
    let mut bystander = Peer::root(&server);
    for (msize, len) in [(8192, 0), (8192, 6), (8192, 8193), (10 << 20, (10 << 20) + 1), (10 << 20, u32::MAX)] {
        let mut peer = Peer::root(&server);
        peer.start_over(msize);
        peer.socket.write_all(&u32::to_le_bytes(len))?;
        peer.assert_closed();
    }
    let mut browser = Peer(Client::dial(server.address()));
    browser.socket.write_all(b"GET / HTTP/1.1\r\n\r\n")?;
    browser.assert_closed();

    let (data, mut frame) = (noise(1, 1 << 20), BytesMut::new());
    Request::Write { fid: FILE, offset: 0, data: Data(&data) }.encode(
        Tag(1),
        Dialect::Z,
        Envelope::default(),
        &mut frame,
    );
    for sent in [1, 4, 7, 48, 500_000, frame.len() - 1] {
        let mut peer = prepare(&server, Dialect::Z, &sent.to_string())?;
        peer.socket.write_all(&frame[..sent])?;
        assert_unharmed(&mut bystander)?;
        peer.socket.shutdown(Shutdown::Write)?;
        peer.assert_closed();
        assert_eq!(bystander.contents(ROOT, &format!("{sent}/file"))?, b"data", "part of a write is no write");
    }

    // Health checks connect and say nothing.
    let connect = |_| (Client::dial(server.address()), UnixStream::connect(site.socket()).unwrap());
    (0..100).map(connect).for_each(drop);
    let _silent: Vec<_> = (0..100).map(connect).collect();
    assert_unharmed(&mut bystander)?;
    assert_unharmed(&mut Peer::over_unix(&server, &site.socket()))?;
    server.stop();
    Ok(())
}

#[test]
fn randomly_damaged_frames_are_all_answered() -> Test {
    let (site, server) = start();
    let mut bystander = Peer::root(&server);
    for (seed, dialect) in (0..12).zip([Dialect::Z, Dialect::Plain].into_iter().cycle()) {
        println!("seed {seed}");
        let (mut random, specimens) = (Random(seed), specimens(dialect));
        let mut peer = prepare(&server, dialect, &seed.to_string())?;
        for _ in 0..600 {
            let mut frame = specimens[random.below(specimens.len())].clone();
            for _ in 0..random.below(3) {
                // Runs of equal bytes make the extreme values that break arithmetic.
                let (at, byte) =
                    (7 + random.below(frame.len() - 7), [0, 1, 0x7F, 0xFF, random.word() as u8][random.below(5)]);
                frame[at..].iter_mut().take(1 << random.below(4)).for_each(|old| *old = byte);
            }
            if random.below(20) == 0 {
                frame[4] = random.word() as u8;
            }
            // Whether it succeeds is of no interest, only that there is a well-formed reply.
            let _ = send_framed(&mut peer, &mut frame);
        }
        let mut babbler = Peer::root(&server);
        babbler.socket.write_all(&noise(seed, 1000))?;
        babbler.assert_closed();
    }
    assert_unharmed(&mut bystander)?;
    // Whatever those frames did must also be fit to recover from.
    let server = restart(&site, server, Server::kill);
    assert_unharmed(&mut Peer::root(&server))
}

#[test]
fn a_client_that_never_reads_harms_no_other() -> Test {
    for memory_gb in [0.25, TINY_MEMORY_GB] {
        let (_site, server) = start_with(memory_gb, "");
        let mut bystander = Peer::root(&server);
        bystander.put(ROOT, "file", &noise(1, 1 << 20))?;
        let deaf: Test<Vec<Peer>> = (0..8)
            .map(|_| {
                let mut peer = Peer::root(&server);
                let fid = peer.open(ROOT, "file", open::RDONLY)?;
                peer.pipeline([Request::Read { fid, offset: 0, count: 1 << 20 }; 1000])?;
                peer.socket.peek(&mut [0])?;
                Ok(peer)
            })
            .collect();
        assert_unharmed(&mut bystander)?;
        assert_unharmed(&mut Peer::root(&server))?;

        // They were held back, not dropped, which shows that the others did not have to wait for their end.
        let mut deaf = deaf?;
        deaf[0].successes(50);
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid()))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        assert!(peak.trim_end_matches("kB").trim().parse::<u64>()? < 400_000, "8 GB of replies took {peak}");
        server.stop();
    }
    Ok(())
}

#[test]
fn frames_that_are_announced_and_never_sent_harm_no_other() -> Test {
    let (_site, server) = start();
    let mut silent: Vec<Peer> = (0..12).map(|_| Peer::root(&server)).collect();
    let mut frame = BytesMut::new();
    let data = vec![7; 10_000_000];
    for (number, peer) in silent.iter_mut().enumerate() {
        let fid = peer.create(ROOT, &format!("file{number}"), 0o644)?;
        frame.clear();
        Request::Write { fid, offset: 0, data: Data(&data) }.encode(
            Tag(1),
            Dialect::Z,
            Envelope::default(),
            &mut frame,
        );
        peer.socket.write_all(&frame[..100])?;
    }
    assert_unharmed(&mut Peer::root(&server))?;

    // The first is still there, so the others did not have to wait for its end.
    silent[0].socket.write_all(&frame[100..])?;
    while silent[0].receive()?.0 == Tag::NONE {}
    assert_eq!(silent[0].stat_at(ROOT, "file0")?.size, data.len() as u64);
    Ok(())
}

#[test]
fn a_client_that_is_kept_waiting_for_memory_gets_signs_of_life() -> Test {
    let (_site, server) = start_with(TINY_MEMORY_GB, "");
    let mut owner = Peer::root(&server);
    let fid = owner.create(ROOT, "hole", 0o644)?;
    owner.truncate(fid, 1 << 30)?;

    // Each of these that is served leaves 10 MiB unread, until the memory is spent and one has to wait.
    let mut deaf = Vec::new();
    let mut waiting = loop {
        assert!(deaf.len() < 50, "the memory is never spent");
        let mut peer = Peer::root(&server);
        let fid = peer.open(ROOT, "hole", open::RDONLY)?;
        peer.pipeline([Request::Read { fid, offset: 0, count: u32::MAX }; 8])?;
        let mut header = [0; 7];
        while peer.socket.peek(&mut header)? < header.len() {}
        if Header::decode(&header)?.tag == Tag::NONE {
            break peer;
        }
        deaf.push(peer);
    };
    assert_eq!(owner.stat(fid)?.size, 1 << 30, "small requests go on");
    drop(deaf);
    while waiting.receive()?.0 == Tag::NONE {}
    assert!(matches!(waiting.receive()?, (_, Reply::Read { .. })));
    Ok(())
}
