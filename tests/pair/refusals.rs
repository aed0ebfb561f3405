//! Whoever does not belong to a pair is turned away, and the pair goes on.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;

use zf_test_s3::S3;

use crate::bucket::{Medium, Node};
use crate::kit::{KIB, Rng, Setup};
use crate::support::{Load, Member, Pair, Port, until};

const MAGIC: &[u8] = b"ZFASTPAIR";

/// A further node, which dials `peer`.
fn intruder(medium: &Medium, id: &'static str, peer: &Member) -> Member {
    let mut member = Member::new(medium, Setup::ROOMY, id, "standby", Port::reserve(), peer.replication.address());
    member.start();
    member
}

#[test]
fn nodes_that_do_not_belong_are_refused_and_disturb_nobody() {
    let mut pair = Pair::start();
    let load = Load::start(&pair);
    intruder(&pair.medium, "a", &pair.leader).assert_fails(&["two nodes have the node_id"]);
    intruder(&pair.medium, "b", &pair.leader).assert_fails(&["two nodes have the node_id"]);
    intruder(&pair.medium, "c", &pair.leader).assert_fails(&["third participant"]);
    Node::new(&pair.medium, Setup::ROOMY).assert_refused(&["belongs to a pair"]);
    let mut twin =
        Member::new(&pair.medium, Setup::ROOMY, "b", "standby", Port::reserve(), pair.leader.replication.address());
    symlink(pair.standby.node.site.cache_dir(), twin.node.site.cache_dir()).unwrap();
    twin.start();
    twin.assert_fails(&["already running"]);
    let other = Medium::InProcess(S3::start());
    Node::new(&other, Setup::ROOMY).start().stop();
    intruder(&other, "b", &pair.leader).assert_fails(&["another volume"]);

    pair.until_connected();
    assert_eq!(pair.leader.status().failovers, 0);
    load.finish(&pair.leader);
    pair.standby.stop();
    pair.leader.stop();
    Node::new(&pair.medium, Setup::ROOMY).assert_refused(&["belongs to a pair"]);
}

#[test]
fn a_peer_of_another_release_is_refused() {
    const RELEASE: &str = "0.0.0-other";
    let mut pair = Pair::new(Medium::InProcess(S3::start()), Setup::ROOMY);
    let peer = TcpListener::bind(pair.standby.replication.address()).unwrap();
    peer.set_nonblocking(true).unwrap();
    pair.leader.start();
    let mut connections = Vec::new();
    until("the node ends", || {
        if let Ok((mut connection, _)) = peer.accept() {
            // The node may have given up on this one.
            let _ = connection.write_all(&[MAGIC, &[RELEASE.len() as u8], RELEASE.as_bytes()].concat());
            connections.push(connection);
        }
        pair.leader.has_exited()
    });
    assert!(pair.leader.logged(RELEASE) > 0);
    pair.leader.assert_fails(&["another release"]);
}

#[test]
fn garbage_on_the_replication_port_does_no_harm() {
    let (mut pair, mut rng) = (Pair::start(), Rng(0));
    let (load, mut idle) = (Load::start(&pair), Vec::new());
    let release = env!("CARGO_PKG_VERSION");
    let greeting = [MAGIC, &[release.len() as u8], release.as_bytes()].concat();
    for member in [&pair.leader, &pair.standby] {
        let dial = || TcpStream::connect(member.replication.address()).unwrap();
        drop(dial());
        idle.push(dial());
        for start in [&b"GET / HTTP/1.1\r\n\r\n"[..], MAGIC, &greeting] {
            for rest in [&[][..], &[0; KIB], &[0xFF; KIB], &rng.noise(64 * KIB)] {
                let mut connection = dial();
                // The node may hang up at any point.
                let _ = connection.write_all(&[start, rest].concat());
                let _ = connection.shutdown(Shutdown::Write);
                let _ = connection.read_to_end(&mut Vec::new());
            }
        }
    }
    pair.kill_leader();
    pair.until_takeover();
    load.finish(&pair.leader);
}

#[test]
fn a_standby_refuses_clients_on_every_socket() {
    let pair = Pair::start();
    assert!(TcpStream::connect(pair.standby.address()).is_err());
    assert!(UnixStream::connect(pair.standby.node.site.socket()).is_err());
    assert!(UnixStream::connect(pair.leader.node.site.socket()).is_ok());
}
