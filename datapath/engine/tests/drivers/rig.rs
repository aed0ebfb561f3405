//! A ring that is driven one completion at a time, and things to use it on.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use parking_lot::{RwLock, RwLockReadGuard};
use tempfile::TempDir;
use zf_engine::ring::{AnyRing, Done, Driver, Fd, FileMode, Op, Ring, Token};
use zf_log::aligned_buffer;

/// Only a ring that hangs takes this long.
pub const PATIENCE: Duration = Duration::from_secs(30);
pub const TOKEN: Token = Token(7);

/// Tests that count the process's descriptors take it alone.
pub static PROCESS: RwLock<()> = RwLock::new(());

pub fn take_turn() -> RwLockReadGuard<'static, ()> {
    PROCESS.read()
}

pub struct Rig {
    pub ring: AnyRing,
    done: Vec<(Token, Done<Fd>)>,
}

impl Rig {
    pub fn new(driver: Driver) -> Self {
        Self { ring: driver.ring().unwrap(), done: Vec::new() }
    }

    pub fn next(&mut self) -> (Token, Done<Fd>) {
        let started = Instant::now();
        while self.done.is_empty() {
            self.ring.wait(PATIENCE, &mut self.done).unwrap();
            assert!(started.elapsed() < PATIENCE, "nothing has woken the ring");
        }
        self.done.remove(0)
    }

    /// Lets what has been submitted start, and checks that none of it completes.
    pub fn assert_pending(&mut self) {
        for timeout in [Duration::ZERO, Duration::from_millis(20)] {
            self.ring.wait(timeout, &mut self.done).unwrap();
        }
        assert_eq!(self.done.len(), 0);
    }

    pub fn run(&mut self, op: Op<Fd>) -> Done<Fd> {
        self.ring.submit(TOKEN, op);
        let (token, done) = self.next();
        assert_eq!(token, TOKEN);
        done
    }

    /// Returns the end that the ring has accepted, and the client's.
    pub fn connect(&mut self) -> (Fd, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        let Done::Accepted(socket) = self.run(Op::Accept { listener: handle(listener) }) else { panic!("no accept") };
        (socket.unwrap(), client)
    }

    pub fn receive(&mut self, socket: &Fd, buffer: BytesMut) -> (io::Result<usize>, BytesMut) {
        let Done::Received(result, buffer) = self.run(Op::Receive { socket: socket.clone(), buffer }) else {
            panic!("no receive")
        };
        (result, buffer)
    }

    pub fn send(&mut self, op: Op<Fd>) -> (io::Result<usize>, Vec<Bytes>) {
        let Done::Sent(result, parts) = self.run(op) else { panic!("no send") };
        (result, parts)
    }

    pub fn open(&mut self, path: &Path, mode: FileMode) -> io::Result<Fd> {
        let Done::Opened(file) = self.run(Op::Open { path: path.into(), mode }) else { panic!("no open") };
        file
    }

    pub fn read(&mut self, file: &Fd, offset: usize, len: usize) -> io::Result<BytesMut> {
        let op = Op::Read { file: file.clone(), offset: offset as u64, len, buffer: aligned_buffer(len) };
        let Done::Read(result, buffer) = self.run(op) else { panic!("no read") };
        assert_eq!(*result.as_ref().unwrap_or(&0), buffer.len());
        result.map(|_| buffer)
    }

    pub fn write(&mut self, file: &Fd, offset: usize, parts: &[Bytes]) -> io::Result<usize> {
        let op = Op::Write { file: file.clone(), offset: offset as u64, parts: parts.to_vec() };
        let Done::Written(result, returned) = self.run(op) else { panic!("no write") };
        assert!(returned == parts, "the parts come back");
        result
    }
}

pub fn handle(fd: impl Into<OwnedFd>) -> Fd {
    Arc::new(fd.into())
}

/// Aligned, and with no stretch like another.
pub fn noise(len: usize) -> Bytes {
    let mut bytes = aligned_buffer(len + 4);
    (0..len.div_ceil(4) as u32).for_each(|n| bytes.extend_from_slice(&n.wrapping_mul(2_654_435_761).to_le_bytes()));
    bytes.freeze().slice(..len)
}

pub fn cut(bytes: &Bytes, part_len: usize) -> Vec<Bytes> {
    bytes.chunks(part_len).map(|part| bytes.slice_ref(part)).collect()
}

/// Not in /tmp, which may lack direct I/O.
pub fn directory() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}
