//! File contents: holes, huge offsets, many extents, and the quota.

use zf_harness::{Errno, ROOT, Server};
use zf_wire::consts::fallocate::{ALLOCATE, PUNCH_HOLE, ZERO_RANGE, ZERO_RANGE_KEEP_SIZE};
use zf_wire::consts::open;
use zf_wire::{Data, Fid, Request, StatFs};

use crate::peer::{Peer, resize};
use crate::support::{TINY_MEMORY_GB, Test, eventually, noise, restart, start, start_with};

const MAX_SIZE: u64 = i64::MAX as u64;

#[test]
fn fallocate_grows_and_zeroes_and_holes_take_no_blocks() -> Test {
    const LEN: usize = 100 << 10;
    let (_site, server) = start();
    let mut peer = Peer::root(&server);
    let (start, end) = (90 << 10, 120 << 10);
    for (mode, zeroes, grows) in [
        (ALLOCATE, false, true),
        (PUNCH_HOLE, true, false),
        (ZERO_RANGE, true, true),
        (ZERO_RANGE_KEEP_SIZE, true, false),
    ] {
        let mut expected = noise(1, LEN);
        let file = peer.put(ROOT, &mode.to_string(), &expected)?;
        peer.fallocate(file, start as u64, (end - start) as u64, mode)?;
        expected.truncate(if zeroes { start } else { LEN });
        assert_eq!(peer.stat(file)?.blocks, expected.len() as u64 / 512);
        expected.resize(if grows { end } else { LEN }, 0);
        assert!(peer.read(file, 0, u32::MAX)? == expected, "mode {mode}");
        assert_eq!(peer.fallocate(file, 0, 0, mode), Err(Errno::INVAL));
    }

    let file = peer.put(ROOT, "sparse", &[1; 4096])?;
    for mode in [0x01, 0x02, 0x08, 0x13, 0x20] {
        assert_eq!(peer.fallocate(file, 0, 1, mode), Err(Errno::OPNOTSUPP));
    }
    peer.write(file, 1 << 30, &[2; 4096]).and(peer.write(file, 0, &[3; 4096]))?;
    assert_eq!(peer.stat(file).map(|stat| (stat.size, stat.blocks)), Ok(((1 << 30) + 4096, 16)));
    assert_eq!(peer.read(file, (1 << 30) - 2, 4)?, [0, 0, 2, 2]);
    peer.truncate(file, 2)?;
    assert_eq!(peer.truncate(file, 4096)?.blocks, 1);
    assert_eq!(peer.read(file, 0, 4)?, [3, 3, 0, 0], "what was cut off does not come back");
    assert_eq!(peer.read(file, 4096, 1)?, []);
    Ok(())
}

#[test]
fn offsets_reach_the_largest_size_and_no_further() -> Test {
    const LEN: usize = 100_000;
    let (site, server) = start();
    let mut peer = Peer::root(&server);
    let file = peer.create(ROOT, "huge", 0o644)?;
    peer.truncate(file, 1 << 40)?;
    let offsets = [(4 << 30) - 50_000, (128 << 30) - 1, (1 << 40) - 7, MAX_SIZE - LEN as u64];
    for offset in offsets {
        peer.write(file, offset, &noise(offset, LEN))?;
    }
    let before = peer.stat(file)?;
    assert_eq!((before.size, before.blocks), (MAX_SIZE, (4 * LEN as u64).div_ceil(512)));

    for len in [2, LEN] {
        for (offset, errno) in [(MAX_SIZE - 1, Errno::FBIG), (1 << 63, Errno::FBIG), (u64::MAX, Errno::INVAL)] {
            assert_eq!(peer.write(file, offset, &noise(0, len)), Err(errno));
            assert_eq!(peer.fallocate(file, offset, len as u64, ALLOCATE), Err(errno));
        }
    }
    assert_eq!(peer.fallocate(file, 2, u64::MAX, PUNCH_HOLE), Err(Errno::INVAL));
    for offset in [MAX_SIZE, u64::MAX - 1, u64::MAX] {
        assert_eq!(peer.read(file, offset, u32::MAX)?, []);
    }

    let server = restart(&site, server, Server::stop);
    let mut peer = Peer::root(&server);
    let file = peer.open(ROOT, "huge", open::RDWR)?;
    assert_eq!(peer.stat(file)?, before);
    for offset in offsets {
        assert!(peer.read(file, offset, LEN as u32)? == noise(offset, LEN));
    }
    peer.fallocate(file, 1, MAX_SIZE - 1, PUNCH_HOLE)?;
    assert_eq!(peer.stat(file).map(|stat| (stat.size, stat.blocks)), Ok((MAX_SIZE, 0)));
    Ok(())
}

/// More extents than one record can remove, so that the rest is swept in the background.
const EXTENTS: usize = 3_000;
const EXTENT_LEN: usize = 512;
const STRIDE: usize = 2 * EXTENT_LEN;

/// A file in which data and holes alternate, and its contents.
fn fragmented(peer: &mut Peer, name: &str) -> Test<(Fid, Vec<u8>)> {
    let (fid, mut contents) = (peer.create(ROOT, name, 0o644)?, noise(1, EXTENTS * STRIDE));
    contents.chunks_mut(STRIDE).for_each(|stride| stride[..EXTENT_LEN].fill(0));
    let write = |at: usize| Request::Write { fid, offset: at as u64, data: Data(&contents[at..at + EXTENT_LEN]) };
    peer.run_all(&(EXTENT_LEN..contents.len()).step_by(STRIDE).map(write).collect::<Vec<_>>());
    Ok((fid, contents))
}

#[test]
fn thousands_of_extents_go_at_once() -> Test {
    let (site, server) = start_with(TINY_MEMORY_GB, "");
    let mut peer = Peer::root(&server);
    let empty = peer.usage();

    let (file, mut punched) = fragmented(&mut peer, "punched")?;
    let hole = 10 * STRIDE..(EXTENTS - 10) * STRIDE;
    peer.fallocate(file, hole.start as u64, hole.len() as u64, PUNCH_HOLE)?;
    punched[hole].fill(0);
    assert!(peer.read(file, 0, u32::MAX)? == punched);
    // A write into the hole must not be swept away with it.
    let middle = 2_500 * STRIDE;
    peer.write(file, middle as u64, &[7; STRIDE])?;
    punched[middle..][..STRIDE].fill(7);
    assert_eq!(peer.stat(file)?.blocks, 22);

    let (file, _) = fragmented(&mut peer, "unlinked")?;
    peer.clunk(file).and(peer.unlink(ROOT, "unlinked"))?;

    // The crash is likely to interrupt this sweep, which the next run must finish.
    let (fid, mut truncated) = fragmented(&mut peer, "truncated")?;
    let cut = Request::Setattr { fid, set: resize(STRIDE as u64) };
    peer.run_all(&[cut, Request::Fsyncdur { fid, flags: 0, token: 0 }]);
    let server = restart(&site, server, Server::kill);
    let mut peer = Peer::root(&server);
    let file = peer.open(ROOT, "truncated", open::RDWR)?;
    assert_eq!(peer.stat(file).map(|stat| (stat.size, stat.blocks)), Ok((STRIDE as u64, 1)));
    assert_eq!(peer.truncate(file, truncated.len() as u64)?.blocks, 1);
    truncated[STRIDE..].fill(0);
    assert!(peer.read(file, 0, u32::MAX)? == truncated);
    assert!(peer.contents(ROOT, "punched")? == punched);

    peer.clunk(file).and(peer.unlink(ROOT, "truncated")).and(peer.unlink(ROOT, "punched"))?;
    eventually("all space is free", || peer.usage() == empty);
    Ok(())
}

#[test]
fn the_quota_counts_allocated_bytes() -> Test {
    const QUOTA: u64 = 1_000_000;
    let (site, server) = start();
    let unlimited = Peer::root(&server).statfs();
    assert_eq!((unlimited.blocks, unlimited.bfree), (1 << 52, 1 << 52));
    site.configure(0.25, "[filesystem]\nmax_size_gb = 0.001");
    let server = restart(&site, server, Server::stop);
    let mut peer = Peer::root(&server);
    let (blocks, files) = (QUOTA.div_ceil(4096), 1 << 48);
    let empty = StatFs {
        kind: 0x5A45_524F,
        bsize: 4096,
        blocks,
        bfree: blocks,
        bavail: blocks,
        files,
        ffree: files - 1,
        fsid: 0,
        namelen: 255,
    };
    assert_eq!(peer.statfs(), empty);

    let file = peer.put(ROOT, "file", &noise(1, QUOTA as usize - 1))?;
    assert_eq!(peer.write(file, QUOTA - 1, b"xy"), Err(Errno::NOSPC));
    assert_eq!(peer.fallocate(file, QUOTA, 2, ALLOCATE), Err(Errno::NOSPC));
    assert_eq!(peer.stat(file)?.size, QUOTA - 1);
    peer.write(file, QUOTA - 1, b"x")?;
    let full = StatFs { bfree: 0, bavail: 0, ffree: files - 2, ..empty };
    assert_eq!(peer.statfs(), full);
    // Neither overwriting nor a hole needs room.
    peer.write(file, 5, &noise(2, 200_000)).and(peer.truncate(file, 1 << 40)).and(peer.fsync(file))?;

    let server = restart(&site, server, Server::kill);
    let mut peer = Peer::root(&server);
    assert_eq!(peer.statfs(), full);
    let (file, other) = (peer.open(ROOT, "file", open::RDWR)?, peer.create(ROOT, "other", 0o644)?);
    peer.fallocate(file, 0, 100, PUNCH_HOLE).and(peer.write(other, 0, &[1; 100]))?;
    peer.unlink(ROOT, "file")?;
    assert_eq!(peer.write(other, 100, b"x"), Err(Errno::NOSPC), "an unlinked file counts while it is open");
    peer.clunk(file)?;
    Ok(peer.write(other, 0, &noise(3, QUOTA as usize))?)
}

#[test]
fn one_read_returns_tens_of_thousands_of_tiny_extents() -> Test {
    let (site, server) = start_with(TINY_MEMORY_GB, "");
    let mut peer = Peer::root(&server);
    let (fid, mut expected) = (peer.create(ROOT, "file", 0o644)?, noise(1, 30_000));
    expected.iter_mut().step_by(3).for_each(|hole| *hole = 0);
    let bytes = (0..).zip(expected.chunks(1)).filter(|(offset, _)| offset % 3 != 0);
    peer.run_all(&bytes.map(|(offset, byte)| Request::Write { fid, offset, data: Data(byte) }).collect::<Vec<_>>());
    assert!(peer.read(fid, 0, u32::MAX)? == expected);
    assert!(peer.read(fid, 7, 20_000)? == expected[7..20_007]);

    let server = restart(&site, server, Server::stop);
    assert!(Peer::root(&server).contents(ROOT, "file")? == expected);
    Ok(())
}
