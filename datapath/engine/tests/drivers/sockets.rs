use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;

use bytes::{Bytes, BytesMut};
use rustix::io::{FdFlags, fcntl_getfd};
use rustix::net::sockopt::set_socket_send_buffer_size;
use zf_engine::ring::{Done, Driver, Fd, Op, Ring, Token};

use crate::rig::{Rig, TOKEN, cut, handle, noise, take_turn};

crate::for_every_driver! {
    an_accept_waits_for_a_client,
    a_unix_socket_works_too,
    a_receive_appends_within_capacity,
    a_send_gathers_its_parts,
    sends_to_a_slow_reader_are_partial_and_lose_nothing,
    sends_in_place_lose_nothing,
    a_peer_that_has_gone_ends_receives_and_fails_sends,
    shutting_down_ends_what_is_pending,
    shutting_down_ends_an_accept_on_a_unix_socket,
    a_socket_works_on_another_threads_ring,
    more_operations_than_the_queues_hold_each_complete_once,
}

fn an_accept_waits_for_a_client(driver: Driver) {
    let (mut rig, listener) = (Rig::new(driver), TcpListener::bind("127.0.0.1:0").unwrap());
    let (address, listener) = (listener.local_addr().unwrap(), handle(listener));
    for _ in 0..2 {
        rig.ring.submit(TOKEN, Op::Accept { listener: listener.clone() });
        rig.assert_pending();
        let client = TcpStream::connect(address).unwrap();
        let (TOKEN, Done::Accepted(Ok(socket))) = rig.next() else { panic!("no accept") };
        assert_eq!(rustix::net::getpeername(&socket).unwrap(), Some(client.local_addr().unwrap().into()));
        assert!(fcntl_getfd(&socket).unwrap().contains(FdFlags::CLOEXEC));
    }
}

fn a_unix_socket_works_too(driver: Driver) {
    let (mut rig, dir) = (Rig::new(driver), tempfile::tempdir().unwrap());
    let listener = handle(UnixListener::bind(dir.path().join("socket")).unwrap());
    let mut client = UnixStream::connect(dir.path().join("socket")).unwrap();
    let Done::Accepted(Ok(socket)) = rig.run(Op::Accept { listener }) else { panic!("no accept") };
    client.write_all(b"ping").unwrap();
    assert_eq!(rig.receive(&socket, BytesMut::with_capacity(16)).1, "ping");
    assert_eq!(rig.send(Op::Send { socket, parts: vec!["pong".into()] }).0.unwrap(), 4);
    assert_eq!(io::read_to_string(client).unwrap(), "pong");
}

fn a_receive_appends_within_capacity(driver: Driver) {
    let mut rig = Rig::new(driver);
    let (socket, mut client) = rig.connect();
    let mut buffer = BytesMut::with_capacity(8);
    buffer.extend_from_slice(b"old");
    rig.ring.submit(TOKEN, Op::Receive { socket: socket.clone(), buffer });
    rig.assert_pending();
    client.write_all(b"0123456789").unwrap();
    let (TOKEN, Done::Received(Ok(5), buffer)) = rig.next() else { panic!("no receive of five bytes") };
    assert_eq!(buffer, "old01234");
    assert_eq!(rig.receive(&socket, BytesMut::with_capacity(64)).1, "56789");
}

fn a_send_gathers_its_parts(driver: Driver) {
    let mut rig = Rig::new(driver);
    let ((socket, mut client), bytes) = (rig.connect(), noise(3 * 1024));
    let (result, parts) = rig.send(Op::Send { socket, parts: cut(&bytes, 3) });
    assert_eq!((result.unwrap(), parts), (bytes.len(), cut(&bytes, 3)));
    let mut received = Vec::new();
    client.read_to_end(&mut received).unwrap();
    assert!(received == bytes);
}

/// Returns how many sends were partial.
fn send_much(driver: Driver, op: fn(Fd, Vec<Bytes>) -> Op<Fd>) -> usize {
    let mut rig = Rig::new(driver);
    let ((socket, mut client), bytes) = (rig.connect(), noise(4 << 20));
    set_socket_send_buffer_size(&socket, 64 << 10).unwrap();
    let reader = thread::spawn(move || {
        let mut received = Vec::new();
        client.read_to_end(&mut received).map(|_| received)
    });
    let (mut sent, mut partial) = (0, 0);
    while sent < bytes.len() {
        // A send in place counts against the limit on locked memory.
        let piece = bytes.slice(sent..bytes.len().min(sent + (1 << 20)));
        let (result, parts) = rig.send(op(socket.clone(), cut(&piece, 10_000)));
        assert!(parts == cut(&piece, 10_000), "the parts come back whole");
        let len = result.unwrap();
        assert!(len > 0);
        (sent, partial) = (sent + len, partial + usize::from(len < piece.len()));
    }
    rig.ring.shut_down(&socket);
    assert!(reader.join().unwrap().unwrap() == bytes);
    rig.assert_pending();
    partial
}

fn sends_to_a_slow_reader_are_partial_and_lose_nothing(driver: Driver) {
    assert!(send_much(driver, |socket, parts| Op::Send { socket, parts }) > 0);
}

fn sends_in_place_lose_nothing(driver: Driver) {
    assert!(send_much(driver, |socket, parts| Op::SendInPlace { socket, parts }) > 0);
}

fn a_peer_that_has_gone_ends_receives_and_fails_sends(driver: Driver) {
    let mut rig = Rig::new(driver);
    let (socket, _) = rig.connect();
    assert_eq!(rig.receive(&socket, BytesMut::with_capacity(8)).0.unwrap(), 0);
    let mut send = || rig.send(Op::Send { socket: socket.clone(), parts: vec!["lost".into()] });
    let (result, parts) = (0..10_000).map(|_| send()).find(|(result, _)| result.is_err()).expect("a send fails");
    assert_eq!((result.unwrap_err().kind(), parts), (io::ErrorKind::BrokenPipe, vec!["lost".into()]));
}

fn shutting_down_ends_what_is_pending(driver: Driver) {
    let mut rig = Rig::new(driver);
    // A Unix socket, once full, stays full.
    let (socket, _peer) = UnixStream::pair().unwrap();
    socket.set_nonblocking(true).unwrap();
    while (&socket).write(&[0; 4096]).is_ok() {}
    let (socket, listener) = (handle(socket), handle(TcpListener::bind("127.0.0.1:0").unwrap()));
    // The engine gives a connection's send and its receive the same token.
    rig.ring.submit(TOKEN, Op::Send { socket: socket.clone(), parts: vec![noise(4096)] });
    rig.ring.submit(TOKEN, Op::Receive { socket: socket.clone(), buffer: BytesMut::with_capacity(8) });
    rig.ring.submit(TOKEN, Op::Accept { listener: listener.clone() });
    rig.assert_pending();

    rig.ring.shut_down(&socket);
    rig.ring.shut_down(&listener);
    let mut ends = [(); 3].map(|()| match rig.next() {
        (TOKEN, Done::Accepted(Err(_))) => "accept",
        (TOKEN, Done::Received(Ok(0), _)) => "receive",
        (TOKEN, Done::Sent(Err(_), _)) => "send",
        _ => "something else",
    });
    ends.sort();
    assert_eq!(ends, ["accept", "receive", "send"]);
    rig.assert_pending();
}

/// Such a listener is then always readable, and yet has nothing to accept.
fn shutting_down_ends_an_accept_on_a_unix_socket(driver: Driver) {
    let (mut rig, dir) = (Rig::new(driver), tempfile::tempdir().unwrap());
    let listener = handle(UnixListener::bind(dir.path().join("socket")).unwrap());
    rig.ring.submit(TOKEN, Op::Accept { listener: listener.clone() });
    rig.assert_pending();
    rig.ring.shut_down(&listener);
    assert!(matches!(rig.next(), (TOKEN, Done::Accepted(Err(_)))));
}

fn a_socket_works_on_another_threads_ring(driver: Driver) {
    let mut first = Rig::new(driver);
    let (socket, mut client) = first.connect();
    client.write_all(b"onetwo").unwrap();
    assert_eq!(first.receive(&socket, BytesMut::with_capacity(3)).1, "one");
    let echo = thread::spawn(move || {
        let mut second = Rig::new(driver);
        let parts = vec![second.receive(&socket, BytesMut::with_capacity(3)).1.freeze()];
        second.send(Op::Send { socket, parts }).0.unwrap()
    });
    assert_eq!(io::read_to_string(client).unwrap(), "two");
    assert_eq!(echo.join().unwrap(), 3);
}

/// As when thousands of clients speak at once. One socket stands for them, to stay within the usual limit on files.
fn more_operations_than_the_queues_hold_each_complete_once(driver: Driver) {
    const COUNT: usize = 5000;
    let mut rig = Rig::new(driver);
    let (socket, _client) = rig.connect();
    for token in (0..COUNT).map(Token) {
        rig.ring.submit(token, Op::Receive { socket: socket.clone(), buffer: BytesMut::with_capacity(1) });
    }
    rig.assert_pending();
    rig.ring.shut_down(&socket);
    assert_eq!((0..COUNT).map(|_| rig.next().0.0).collect::<HashSet<_>>(), (0..COUNT).collect());
    rig.assert_pending();
}
