//! Negotiation, size limits, and frames written out byte by byte, so that the codec is not only tested against itself.

use std::io::{Read, Write};

use zf_harness::{Client, Errno, ROOT};
use zf_wire::consts::open;
use zf_wire::{Dialect, Fid, Reply, Request, Tag};

use crate::peer::{Peer, text};
use crate::support::{Test, noise, start};

/// Sends `request` and compares the reply. Both are in hexadecimal without the leading size, and `..` is any byte.
#[track_caller]
fn exchange(client: &mut Client, request: &str, expected: &str) {
    let parse = |hex: &str| -> Vec<Option<u8>> {
        let digits: String = hex.split_whitespace().collect();
        let byte = |pair| (pair != "..").then(|| u8::from_str_radix(pair, 16).unwrap());
        (0..digits.len()).step_by(2).map(|at| byte(&digits[at..at + 2])).collect()
    };
    let request: Vec<u8> = parse(request).into_iter().flatten().collect();
    client.socket.write_all(&[&(request.len() as u32 + 4).to_le_bytes()[..], &request].concat()).unwrap();

    let mut size = [0; 4];
    client.socket.read_exact(&mut size).unwrap();
    let mut reply = vec![0; u32::from_le_bytes(size) as usize - 4];
    client.socket.read_exact(&mut reply).unwrap();
    let expected = parse(expected);
    let agrees = reply.iter().zip(&expected).all(|(byte, wanted)| wanted.is_none_or(|wanted| wanted == *byte));
    assert!(agrees && reply.len() == expected.len(), "the reply was {reply:02x?}");
}

const ROOT_QID: &str = "80 ........ 0000000000000000";
const FILE_QID: &str = "00 ........ ................";

#[test]
fn plain_frames_have_the_documented_bytes() {
    let (_site, server) = start();
    let client = &mut Client::dial(server.address());
    // Tversion, then Tattach of fid 0 as "root" without a number.
    exchange(client, "64 ffff 00200000 0800 3950323030302e4c", "65 ffff 00200000 0800 3950323030302e4c");
    exchange(client, "68 0000 00000000 ffffffff 0400 726f6f74 0000 ffffffff", &format!("69 0000 {ROOT_QID}"));
    // Twalk clones it to fid 1, and Tlcreate turns that into the file "f".
    exchange(client, "6e 0100 00000000 01000000 0000", "6f 0100 0000");
    exchange(client, "0e 0200 01000000 0100 66 02000000 a4010000 07000000", &format!("0f 0200 {FILE_QID} 00000000"));
    // Twrite at 2, and Tread from 1.
    exchange(client, "76 0300 01000000 0200000000000000 02000000 6869", "77 0300 02000000");
    exchange(client, "74 0400 01000000 0100000000000000 10000000", "75 0400 03000000 006869");
    // Treaddir through fid 0, after the cookie of "..".
    exchange(client, "0c 0500 00000000 00000000", &format!("0d 0500 {ROOT_QID} 00000000"));
    let entry = format!("{FILE_QID} ................ 08 0100 66");
    exchange(client, "28 0600 00000000 0200000000000000 00100000", &format!("29 0600 19000000 {entry}"));
    // Tlock of bytes 1 and 2, then Tgetlock, which sees no conflict.
    exchange(client, "34 0700 01000000 01 00000000 0100000000000000 0200000000000000 09000000 0100 63", "35 0700 00");
    let range = "0100000000000000 0200000000000000";
    exchange(
        client,
        &format!("36 0800 01000000 01 {range} 09000000 0100 63"),
        &format!("37 0800 02 {range} 00000000 0000"),
    );
    // Tgetlineage is EOPNOTSUPP here, and an unknown type is ENOSYS.
    exchange(client, "e9 0900", "07 0900 5f000000");
    exchange(client, "02 0a00", "07 0a00 26000000");
    exchange(client, "78 0b00 01000000", "79 0b00");
}

#[test]
fn z_frames_have_the_documented_bytes() {
    let (_site, server) = start();
    let client = &mut Client::dial(server.address());
    let envelope = |id: u8| format!("{id:02x}0102030405060708090a0b0c0d0e0f 00 0100000000000000");
    let times = "..".repeat(4 * 16);
    let stat = |size: &str, blocks: &str| {
        let (owner, nlink, zero) = ("e8030000 07000000", "0100000000000000", "0000000000000000");
        format!("{FILE_QID} a0810000 {owner} {nlink} {zero} {size} 0010000000000000 {blocks} {times} {zero} {zero}")
    };

    exchange(client, "64 ffff ffffffff 0a00 3950323030302e4c2e5a", "65 ffff 0000a000 0a00 3950323030302e4c2e5a");
    exchange(client, "e9 0100", "ea 0100 ................ ................");
    // Trebind of inode 0 for uid 1000, with the binary uname that a mount sends.
    let rebind = "fa 0200 00000000 0000000000000000 0000000000000000 00 0700 ff01 07000000 80 e8030000";
    exchange(client, rebind, &format!("fb 0200 {ROOT_QID}"));
    // Tlcreateattr, whose reply has the iounit first.
    let create = format!("ee 0300 {} 00000000 01000000 0100 66 02000000 a0010000 07000000", envelope(1));
    exchange(client, &create, &format!("ef 0300 00000000 {}", stat("0000000000000000", "0000000000000000")));
    exchange(client, &format!("76 0400 {} 01000000 0000000000000000 02000000 6869", envelope(2)), "77 0400 02000000");
    // Tfallocate to 3 bytes, Twalkgetattr, and Tlopenatread.
    exchange(
        client,
        &format!("e4 0500 {} 01000000 0000000000000000 0300000000000000 00000000", envelope(3)),
        "e5 0500",
    );
    let found = format!("fd 0600 0100 {FILE_QID} {}", stat("0300000000000000", "0100000000000000"));
    exchange(client, "fc 0600 00000000 02000000 0100 0100 66", &found);
    let whole = format!("e7 0700 {FILE_QID} 00000000 01 03000000 686900");
    exchange(client, "e6 0700 02000000 03000000 00000000 00100000", &whole);
    // Tfsyncdur is answered with an ordinary Rfsync.
    exchange(client, "e8 0800 01000000 02000000 0000000000000000", "33 0800");
}

#[test]
fn only_the_two_exact_tokens_are_served() -> Test {
    let (_site, server) = start();
    let mut peer = Peer(Client::dial(server.address()));
    assert_eq!(peer.attach_to("", 0), Err(Errno::PROTO), "nothing is served before Tversion");
    for token in ["9P2000", "9P2000.u", "9P2000.L.zerofs", "9P2000.L.zerofs2", "9P2000.L.Z2", "9p2000.l", ""] {
        let reply = peer.call(Request::Version { msize: 8192, version: text(token) })?;
        assert_eq!(reply, Reply::Version { msize: 8192, version: text("unknown") }, "{token}");
        assert_eq!(peer.attach_to("", 0), Err(Errno::PROTO));
    }
    assert_eq!(peer.ask(Request::Version { msize: 16, version: text("9P2000.L") }), Err(Errno::INVAL));
    assert_eq!(peer.call(Request::Flush { oldtag: Tag(7) }), Ok(Reply::Flush {}), "Tflush never fails");

    for msize in [4096, 64 << 10, 10 << 20] {
        peer.start_over(msize);
    }
    let file = peer.create(ROOT, "file", 0o644)?;
    peer.start_over(8192);
    assert_eq!(peer.stat(file), Err(Errno::BADF), "Tversion drops every fid");
    let auth = Request::Auth { afid: Fid(9), uname: text("root"), aname: text(""), n_uname: 0 };
    assert_eq!(peer.ask(auth), Err(Errno::NOSYS));

    let mut plain = Peer::plain(&server);
    assert_eq!(plain.msize, 10_485_760);
    assert_eq!(plain.fallocate(ROOT, 0, 1, 0), Err(Errno::OPNOTSUPP));
    assert_eq!(plain.rebind(0, 0, 0, (b"", 0)), Err(Errno::OPNOTSUPP));
    Ok(())
}

#[test]
fn payloads_fill_the_msize_and_never_exceed_it() -> Test {
    let (_site, server) = start();
    let data = noise(1, 10 << 20);
    for (dialect, write_overhead) in [(Dialect::Plain, 23), (Dialect::Z, 48)] {
        let mut peer = Peer(Client::attach(server.address(), dialect, 0));
        let (head, tail) = data.split_at(data.len() - write_overhead);
        let file = peer.put(ROOT, &format!("{dialect:?}"), head)?;
        peer.write(file, head.len() as u64, tail)?;
        assert!(peer.read(file, 0, u32::MAX)? == data[..data.len() - 11]);
    }

    let mut peer = Peer::root(&server);
    peer.start_over(4096);
    assert_eq!(peer.contents(ROOT, "Z")?, data[..4096 - 11]);
    let file = peer.put(ROOT, "small", &data[..4096 - 48])?;
    for (size, is_whole) in [(4096 - 29, true), (4096 - 28, false)] {
        peer.truncate(file, size)?;
        let newfid = peer.new_fid();
        let reply = peer.call(Request::Lopenatread { fid: file, newfid, flags: open::RDONLY, count: u32::MAX })?;
        let Reply::Lopenatread { eof, data, .. } = reply else { panic!("{reply:?}") };
        assert_eq!((eof == 1, data.0.len() as u64 == size), (is_whole, is_whole));
    }
    for number in 0..40 {
        peer.mkdir(ROOT, &format!("{number:0200}"), 0o755)?;
    }
    let fid = peer.open(ROOT, "", open::RDONLY)?;
    let (cookie, count) = (0, u32::MAX);
    for request in [Request::Readdir { fid, cookie, count }, Request::Readdirattr { fid, cookie, count }] {
        let (Reply::Readdir { data } | Reply::Readdirattr { data }) = peer.call(request)? else { panic!("no listing") };
        assert!((3000..=4096 - 11).contains(&data.0.len()));
    }
    Ok(())
}
