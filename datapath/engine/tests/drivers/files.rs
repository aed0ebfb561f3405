use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{Errno, FdFlags, fcntl_getfd};
use tempfile::TempDir;
use zf_engine::ring::{Done, Driver, FileMode, Op, Ring};
use zf_log::{BLOCK_LEN, aligned_buffer};

use crate::rig::{PATIENCE, Rig, TOKEN, cut, directory, handle, noise, take_turn};

crate::for_every_driver! {
    each_mode_opens_with_its_flags,
    failures_keep_their_number,
    a_read_appends_no_more_than_was_asked,
    a_read_is_short_where_the_file_ends,
    a_write_gathers_its_parts_at_its_offset,
    a_file_without_direct_io_is_written_too,
    a_write_starts_with_the_next_wait,
    a_file_works_on_another_threads_ring,
}

fn file_of(bytes: &[u8]) -> (TempDir, PathBuf) {
    let dir = directory();
    let path = dir.path().join("segment");
    fs::write(&path, bytes).unwrap();
    (dir, path)
}

fn errno<T>(result: io::Result<T>) -> Option<Errno> {
    Errno::from_io_error(&result.err()?)
}

fn each_mode_opens_with_its_flags(driver: Driver) {
    let (mut rig, (_dir, path)) = (Rig::new(driver), file_of(b""));
    let has_direct_io = File::options().read(true).custom_flags(OFlags::DIRECT.bits() as i32).open(&path).is_ok();
    let direct = if has_direct_io { OFlags::DIRECT } else { OFlags::empty() };
    for (mode, flags) in [
        (FileMode::Read, direct),
        (FileMode::BufferedRead, OFlags::empty()),
        (FileMode::DurableWrite, direct | OFlags::WRONLY | OFlags::from_bits_retain(libc::O_DSYNC as u32)),
    ] {
        let file = rig.open(&path, mode).unwrap();
        assert_eq!(fcntl_getfl(&file).unwrap() & (OFlags::ACCMODE | OFlags::DIRECT | OFlags::SYNC), flags, "{mode:?}");
        assert!(fcntl_getfd(&file).unwrap().contains(FdFlags::CLOEXEC));
    }
}

/// The engine tells a shortage from a fault by it.
fn failures_keep_their_number(driver: Driver) {
    let (mut rig, (dir, path)) = (Rig::new(driver), file_of(&noise(BLOCK_LEN)));
    for mode in [FileMode::Read, FileMode::BufferedRead, FileMode::DurableWrite] {
        assert_eq!(errno(rig.open(&dir.path().join("missing"), mode)), Some(Errno::NOENT));
    }
    assert_eq!(errno(rig.open(dir.path(), FileMode::DurableWrite)), Some(Errno::ISDIR));
    let [reader, writer] = [FileMode::Read, FileMode::DurableWrite].map(|mode| rig.open(&path, mode).unwrap());
    assert_eq!(errno(rig.read(&writer, 0, BLOCK_LEN)), Some(Errno::BADF));
    assert_eq!(errno(rig.write(&reader, 0, &[noise(BLOCK_LEN)])), Some(Errno::BADF));
}

fn a_read_appends_no_more_than_was_asked(driver: Driver) {
    let bytes = noise(1 << 20);
    let (mut rig, (_dir, path)) = (Rig::new(driver), file_of(&bytes));
    for (mode, len) in [(FileMode::Read, BLOCK_LEN), (FileMode::Read, 512 << 10), (FileMode::BufferedRead, BLOCK_LEN)] {
        let (file, mut buffer) = (rig.open(&path, mode).unwrap(), aligned_buffer(bytes.len()));
        buffer.extend_from_slice(&bytes[..BLOCK_LEN]);
        let read = Op::Read { file, offset: BLOCK_LEN as u64, len, buffer };
        let Done::Read(result, buffer) = rig.run(read) else { panic!("no read") };
        assert_eq!(result.unwrap(), len);
        assert!(buffer == bytes[..BLOCK_LEN + len]);
    }
}

fn a_read_is_short_where_the_file_ends(driver: Driver) {
    let bytes = noise(2 * BLOCK_LEN + 100);
    let (mut rig, (_dir, path)) = (Rig::new(driver), file_of(&bytes));
    for mode in [FileMode::Read, FileMode::BufferedRead] {
        let file = rig.open(&path, mode).unwrap();
        assert!(rig.read(&file, BLOCK_LEN, 4 * BLOCK_LEN).unwrap() == bytes[BLOCK_LEN..]);
        assert!(rig.read(&file, 3 * BLOCK_LEN, BLOCK_LEN).unwrap().is_empty());
    }
}

fn a_write_gathers_its_parts_at_its_offset(driver: Driver) {
    let (mut rig, (_dir, path)) = (Rig::new(driver), file_of(&[1; 3 * BLOCK_LEN]));
    let (file, bytes) = (rig.open(&path, FileMode::DurableWrite).unwrap(), noise(1024 * BLOCK_LEN));
    assert_eq!(rig.write(&file, 2 * BLOCK_LEN, &cut(&bytes, BLOCK_LEN)).unwrap(), bytes.len());
    assert_eq!(rig.write(&file, 0, &[bytes.slice(..BLOCK_LEN)]).unwrap(), BLOCK_LEN);
    assert!(fs::read(&path).unwrap() == [&bytes[..BLOCK_LEN], &[1; BLOCK_LEN], &bytes].concat());
}

fn a_file_without_direct_io_is_written_too(driver: Driver) {
    let (mut rig, (_dir, path), bytes) = (Rig::new(driver), file_of(b""), noise(2 * BLOCK_LEN));
    let file = handle(File::options().write(true).open(&path).unwrap());
    assert_eq!(rig.write(&file, BLOCK_LEN, &cut(&bytes, BLOCK_LEN)).unwrap(), bytes.len());
    assert!(fs::read(&path).unwrap()[BLOCK_LEN..] == bytes);
}

/// The disk must work while the core does.
fn a_write_starts_with_the_next_wait(driver: Driver) {
    let (mut rig, (_dir, path), bytes) = (Rig::new(driver), file_of(b""), noise(BLOCK_LEN));
    let file = rig.open(&path, FileMode::DurableWrite).unwrap();
    rig.write(&file, 0, std::slice::from_ref(&bytes)).unwrap();
    rig.ring.submit(TOKEN, Op::Write { file: file.clone(), offset: BLOCK_LEN as u64, parts: vec![bytes] });
    let (mut done, started) = (Vec::new(), Instant::now());
    rig.ring.wait(Duration::ZERO, &mut done).unwrap();
    while fs::metadata(&path).unwrap().len() < 2 * BLOCK_LEN as u64 {
        assert!(started.elapsed() < PATIENCE, "the write has not started");
        thread::sleep(Duration::from_millis(1));
    }
    assert!(matches!(done.pop().unwrap_or_else(|| rig.next()), (TOKEN, Done::Written(Ok(BLOCK_LEN), _))));
}

/// Also once the ring that opened it has gone, and the file's name.
fn a_file_works_on_another_threads_ring(driver: Driver) {
    let (mut first, (_dir, path), bytes) = (Rig::new(driver), file_of(b""), noise(2 * BLOCK_LEN));
    let [reader, writer] = [FileMode::Read, FileMode::DurableWrite].map(|mode| first.open(&path, mode).unwrap());
    first.write(&writer, 0, &[bytes.slice(..BLOCK_LEN)]).unwrap();
    drop(first);
    fs::remove_file(&path).unwrap();
    let rest = bytes.slice(BLOCK_LEN..);
    let read = thread::spawn(move || {
        let mut second = Rig::new(driver);
        second.write(&writer, BLOCK_LEN, &[rest]).unwrap();
        second.read(&reader, 0, 2 * BLOCK_LEN).unwrap()
    });
    assert!(read.join().unwrap() == bytes);
}
