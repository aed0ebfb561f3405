use std::time::{Duration, Instant};
use std::{fs, io, thread};

use bytes::BytesMut;
use parking_lot::RwLockWriteGuard;
use zf_engine::ring::{Driver, FileMode, Op, Ring};
use zf_log::BLOCK_LEN;

use crate::rig::{PATIENCE, PROCESS, Rig, TOKEN, directory, noise};

crate::for_every_driver! {
    a_handle_closes_with_its_last_clone,
    a_ring_that_is_dropped_leaves_nothing_open,
}

fn take_turn() -> RwLockWriteGuard<'static, ()> {
    PROCESS.write()
}

fn open_count() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// A driver may close in its next turn, or on a thread of its own.
fn assert_returns_to(count: usize, mut pause: impl FnMut()) {
    let started = Instant::now();
    while open_count() > count {
        assert!(started.elapsed() < PATIENCE, "{} descriptors are open, and {count} were", open_count());
        pause();
    }
}

fn use_everything(rig: &mut Rig) {
    let (dir, (socket, client)) = (directory(), rig.connect());
    rig.send(Op::Send { socket: socket.clone(), parts: vec!["one".into()] }).0.unwrap();
    rig.send(Op::SendInPlace { socket, parts: vec!["two".into()] }).0.unwrap();
    // The kernel lets go of a send in place a little later.
    rig.assert_pending();
    assert_eq!(io::read_to_string(client).unwrap(), "onetwo");

    let path = dir.path().join("segment");
    assert!(rig.open(&path, FileMode::Read).is_err());
    fs::write(&path, b"").unwrap();
    let [reader, writer] = [FileMode::Read, FileMode::DurableWrite].map(|mode| rig.open(&path, mode).unwrap());
    rig.write(&writer, 0, &[noise(BLOCK_LEN)]).unwrap();
    assert!(rig.read(&reader, 0, BLOCK_LEN).unwrap() == noise(BLOCK_LEN));
}

fn a_handle_closes_with_its_last_clone(driver: Driver) {
    let mut rig = Rig::new(driver);
    let before = open_count();
    (0..5).for_each(|_| use_everything(&mut rig));
    assert_returns_to(before, || rig.assert_pending());
}

/// A standby makes a ring for each connection.
fn a_ring_that_is_dropped_leaves_nothing_open(driver: Driver) {
    let live = || {
        let mut rig = Rig::new(driver);
        use_everything(&mut rig);
        let (socket, client) = rig.connect();
        rig.ring.submit(TOKEN, Op::Receive { socket, buffer: BytesMut::with_capacity(8) });
        rig.assert_pending();
        drop(rig);
        assert_eq!(io::read_to_string(client).unwrap(), "");
    };
    // A library may open some once for the whole process.
    live();
    let before = open_count();
    (0..5).for_each(|_| live());
    assert_returns_to(before, || thread::sleep(Duration::from_millis(10)));
}
