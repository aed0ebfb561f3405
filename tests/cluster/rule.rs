//! Whatever a client is told has succeeded is in two copies.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::Value;
use zf_copies::{CHECK_LIMIT, SourceError};
use zf_drbd::{Device, ReadError};
use zf_harness::{Errno, ROOT, Server};
use zf_store::LINEAGE_BREAK;
use zf_wire::consts::{lock, open};
use zf_wire::{Envelope, Lock, Reply, Request};

use crate::peer::{Answer, Peer, text};
use crate::support::{Active, Test, assert_has, eventually};

fn mkdir(peer: &mut Peer, name: &str, op_id: u128, flags: u8) -> Answer {
    let envelope = Envelope { op_id, flags, origin_epoch: 1 };
    peer.call_as(envelope, Request::Mkdir { dfid: ROOT, name: text(name), mode: 0o755, gid: 0 }).map(drop)
}

/// From the moment that the next record is on disk, DRBD shows one copy. Until then it shows two.
fn lose_the_peer_under_the_next_write(active: &Active) {
    let (http, before) = (active.http.clone(), active.http.durable());
    let [healthy, lost] = ["healthy-2", "peer-disconnected"].map(|state| active.drbd.state(state));
    active.drbd.answer_with(move || Ok(if http.durable() > before { lost.clone() } else { healthy.clone() }));
}

#[test]
fn only_a_primary_with_two_full_copies_on_protocol_c_acknowledges() -> Test {
    let active = Active::start();
    let mut peer = active.peer();
    let good = ["healthy-2-tiebreaker", "healthy-3", "tiebreaker-disconnected", "three-one-lost", "two-volumes"];
    #[rustfmt::skip]
    let bad = [
        "peer-disconnected", "standalone", "peer-lost-tiebreaker-up", "alone-with-quorum", "peer-resyncing",
        "peer-outdated", "peer-diskless", "local-diskless", "online-verify", "quorum-lost-io-error",
        "quorum-lost-suspended", "fencing-suspended", "protocol-a", "secondary", "on-tiebreaker", "never-synced",
    ];
    for state in bad {
        active.enter(state, "stopped");
        assert_eq!(peer.mkdir(ROOT, state, 0o755), Err(Errno::ROFS), "{state}");
    }
    for state in good {
        active.enter(state, "accepted");
        peer.mkdir(ROOT, state, 0o755)?;
    }
    assert_eq!(peer.list(ROOT)?, good);
    Ok(())
}

#[test]
fn with_one_copy_nothing_changes_and_reads_go_on_until_writes_resume_by_themselves() -> Test {
    let active = Active::start();
    let mut peer = active.peer();
    let file = peer.put(ROOT, "file", b"before")?;
    mkdir(&mut peer, "done", 1, Envelope::FIRST)?;
    let (before, token) = (peer.stat(file)?, peer.token());

    active.enter("peer-disconnected", "stopped");
    let refusals = [
        peer.write(file, 0, b"after"),
        peer.create(ROOT, "new", 0o644).map(drop),
        peer.chmod(file, 0o600).map(drop),
        peer.truncate(file, 1).map(drop),
        peer.fallocate(file, 0, 99, 0),
        peer.rename(ROOT, "file", ROOT, "other"),
        peer.unlink(ROOT, "file"),
        peer.fsync(file),
        peer.ask(Request::Fsyncdur { fid: ROOT, flags: 0, token }),
    ];
    assert_eq!(refusals, [Err(Errno::ROFS); 9]);
    assert_eq!(peer.ask(Request::Fsyncdur { fid: ROOT, flags: 0, token: token + 1 }), Err(Errno::STALE));
    assert_eq!(mkdir(&mut peer, "done", 1, Envelope::RETRY), Ok(()), "the ledger is asked first");

    let mut reader = active.peer();
    let fid = reader.open(ROOT, "file", open::RDWR)?;
    assert_eq!((reader.read(fid, 0, 99)?, reader.stat(fid)?), (b"before".into(), before));
    assert_eq!(reader.list(ROOT)?, ["file", "done"]);
    let whole = Request::Lock { fid, kind: lock::WRITE, flags: 0, lock: Lock::default() };
    assert_eq!(reader.call(whole)?, Reply::Lock { status: lock::GRANTED });
    reader.rebind(before.qid.path, 0, 0, (b"", 0))?;
    reader.clunk(fid)?;

    let health = active.http.health();
    assert_eq!((&health["ready"], &health["replication"]["copies"]), (&true.into(), &1.into()));
    assert_eq!(health["reason"], "there are too few up-to-date copies");
    let metrics = ["copies", "required_copies", "writes_stopped", "refused_writes_total", "failed_checks_total"];
    assert_eq!(metrics.map(|name| active.http.metric(&format!("replication_{name}"))), [1, 2, 1, 9, 0]);

    active.enter("healthy-2", "accepted");
    peer.write(file, 0, b"after!")?;
    peer.fsync(file)?;
    assert_eq!(reader.contents(ROOT, "file")?, b"after!");
    Ok(())
}

#[test]
fn a_copy_lost_between_fdatasync_and_the_reply_gives_eio_and_a_retry_confirms_it_later() -> Test {
    let active = Active::start();
    let mut peer = active.peer();
    let token = peer.token();
    lose_the_peer_under_the_next_write(&active);
    assert_eq!(mkdir(&mut peer, "doubtful", 7, Envelope::FIRST), Err(Errno::IO));
    assert_eq!(mkdir(&mut peer, "doubtful", 7, Envelope::RETRY), Err(Errno::IO));
    assert_eq!(peer.list(ROOT)?, ["doubtful"], "once a check has ended, reads need only the local disk");
    assert_eq!(active.http.metric("replication_unconfirmed_writes_total"), 2);

    // A successor finds the receipt, but no check of its own has spoken for it.
    let active = active.fail_over("peer-disconnected");
    let mut peer = active.peer();
    assert_eq!(peer.token(), token, "nothing that was acknowledged is lost");
    assert_eq!(mkdir(&mut peer, "doubtful", 7, Envelope::RETRY), Err(Errno::IO));

    active.enter("healthy-2", "accepted");
    assert_eq!(mkdir(&mut peer, "doubtful", 7, Envelope::RETRY), Ok(()));
    assert_eq!(mkdir(&mut peer, "doubtful", 8, Envelope::FIRST), Err(Errno::EXIST));
    Ok(())
}

#[test]
fn a_create_that_gets_eio_leaves_its_fid_as_it_was() -> Test {
    let active = Active::start();
    let mut peer = active.peer();
    let (fid, root) = (peer.walk(ROOT, "")?, peer.ino(ROOT)?);
    lose_the_peer_under_the_next_write(&active);
    let create = Request::Lcreate { fid, name: text("file"), flags: open::RDWR, mode: 0o644, gid: 0 };
    assert_eq!(peer.ask(create), Err(Errno::IO));
    assert_eq!(peer.ino(fid)?, root);
    peer.walk(fid, "file")?;
    Ok(())
}

#[test]
fn a_reading_that_began_before_the_fdatasync_acknowledges_nothing() {
    let active = Active::start();
    let mut peer = active.peer();
    let [healthy, lost] = ["healthy-2", "peer-disconnected"].map(|state| active.drbd.state(state));
    let (http, before, (begins, begun)) = (active.http.clone(), active.http.durable(), mpsc::channel());
    let was_overtaken = Arc::new(AtomicBool::new(false));
    let overtaken = was_overtaken.clone();
    active.drbd.answer_with(move || {
        if http.durable() > before {
            return Ok(lost.clone());
        }
        // It has seen two copies, and its answer is on its way while the write reaches the disk.
        let (_, began) = (begins.send(()), Instant::now());
        while http.durable() == before && began.elapsed() < CHECK_LIMIT {}
        overtaken.store(true, SeqCst);
        Ok(healthy.clone())
    });
    begun.recv().unwrap();
    assert_eq!(mkdir(&mut peer, "doubtful", 1, Envelope::FIRST), Err(Errno::IO));
    assert!(was_overtaken.load(SeqCst));
}

#[test]
fn a_reading_that_hangs_acknowledges_nothing_and_neither_does_its_late_answer() -> Test {
    let active = Active::start();
    let mut peer = active.peer();
    let (http, before, healthy) = (active.http.clone(), active.http.durable(), active.drbd.state("healthy-2"));
    active.drbd.answer_with(move || {
        if http.durable() > before {
            thread::sleep(CHECK_LIMIT + Duration::from_millis(300));
        }
        Ok(healthy.clone())
    });
    assert_eq!(mkdir(&mut peer, "doubtful", 1, Envelope::FIRST), Err(Errno::IO));
    assert_eq!(peer.mkdir(ROOT, "refused", 0o755), Err(Errno::ROFS));
    assert_eq!(mkdir(&mut peer, "doubtful", 1, Envelope::RETRY), Err(Errno::IO));
    assert_eq!(active.http.health()["reason"], "reading DRBD's state takes too long");
    assert_ne!(active.http.metric("replication_failed_checks_total"), 0);

    active.enter("healthy-2", "accepted");
    mkdir(&mut peer, "doubtful", 1, Envelope::RETRY)?;
    assert_eq!(peer.list(ROOT)?, ["doubtful"]);
    Ok(())
}

#[test]
fn no_change_begins_on_a_snapshot_that_is_more_than_a_second_old() -> Test {
    let active = Active::start();
    let mut peer = active.peer();
    let ((begins, begun), lost) = (mpsc::channel(), active.drbd.state("peer-disconnected"));
    active.drbd.answer_with(move || {
        let _ = begins.send(());
        thread::sleep(Duration::from_millis(1500));
        Ok(lost.clone())
    });
    begun.recv()?;
    thread::sleep(Duration::from_secs(1));
    assert_eq!(peer.mkdir(ROOT, "refused", 0o755), Err(Errno::ROFS));
    assert_eq!(peer.list(ROOT)?, [""; 0]);
    Ok(())
}

#[test]
fn a_reading_that_fails_or_tells_of_something_else_acknowledges_nothing() -> Test {
    let mut active = Active::start();
    let mut peer = active.peer();
    let mut assert_stopped = |active: &Active, reason: &str| {
        let says = |said: &Value| said.as_str().is_some_and(|said| said.contains(reason));
        eventually(reason, || says(&active.http.health()["reason"]) || says(&active.http.details()["error"]));
        let public = active.http.health().to_string();
        assert!(public.contains("stopped") && !public.contains('/'), "only the admin learns of paths: {public}");
        assert_eq!(peer.mkdir(ROOT, "refused", 0o755), Err(Errno::ROFS), "{reason}");
    };
    active.drbd.answer_with(|| Err(SourceError::Kernel(ReadError::Down { resource: "r0".into() })));
    assert_stopped(&active, "r0 is down");

    let [mut renamed, mut moved] = ["healthy-2"; 2].map(|state| active.drbd.state(state));
    (renamed.name, moved.volumes[0].device) = ("other".into(), Device::drbd(9));
    active.drbd.show_state(renamed);
    assert_stopped(&active, "tells of the resource \"other\"");
    active.drbd.show_state(moved);
    assert_stopped(&active, "not on the DRBD resource");

    active.enter("healthy-2", "accepted");
    active.drbd.vanish();
    assert_stopped(&active, "is `zerofs-fast replica` running?");
    active.drbd.listen();
    active.await_writes("accepted");
    active.peer().mkdir(ROOT, "accepted", 0o755)?;
    Ok(())
}

#[test]
fn writers_that_wait_together_share_a_check() {
    const WRITERS: usize = 64;
    const ROUNDS: usize = 10;
    let active = Active::start();
    let (healthy, start) = (active.drbd.state("healthy-2"), Barrier::new(WRITERS));
    let peers: Vec<_> = (0..WRITERS).map(|_| active.peer()).collect();
    active.drbd.answer_with(move || {
        thread::sleep(Duration::from_millis(50));
        Ok(healthy.clone())
    });
    let before = active.drbd.readings();
    thread::scope(|scope| {
        for (number, mut peer) in peers.into_iter().enumerate() {
            let start = &start;
            scope.spawn(move || {
                start.wait();
                let file = peer.create(ROOT, &number.to_string(), 0o644).unwrap();
                (1..ROUNDS).for_each(|round| peer.write(file, round as u64, b"x").unwrap());
            });
        }
    });
    let readings = active.drbd.readings() - before;
    assert!((ROUNDS..WRITERS * ROUNDS / 5).contains(&readings), "{readings} readings");
}

#[test]
fn every_acknowledged_write_and_the_token_reach_the_next_active_node() -> Test {
    let active = Active::start();
    let mut peer = active.peer();
    let token = peer.token();
    peer.put(ROOT, "never synced", b"contents")?;
    let active = active.fail_over("three-one-lost");
    let mut peer = active.peer();
    assert_eq!((peer.contents(ROOT, "never synced")?, peer.token()), (b"contents".into(), token));
    Ok(())
}

#[test]
fn a_copy_that_was_promoted_by_force_reuses_no_token_and_no_inode_of_the_lost_future() -> Test {
    let Active { server, site, drbd, .. } = Active::start();
    let (data, outdated) = (site.data_dir(), site.path().join("outdated"));
    let token = Peer::root(&server).token();
    server.stop();
    assert!(std::process::Command::new("cp").arg("-a").args([&data, &outdated]).status()?.success());

    let new_inode = |server: &Server, name: &str| {
        let mut peer = Peer::root(server);
        peer.create(ROOT, name, 0o644).and_then(|file| peer.ino(file))
    };
    let lost = ["first", "second", "third"].map(|name| new_inode(&site.start(), name).unwrap());
    fs::remove_dir_all(&data)?;
    fs::rename(&outdated, &data)?;
    fs::write(data.join(LINEAGE_BREAK), "")?;

    let active = Active::start_in(site, drbd);
    let (mut peer, new) = (active.peer(), new_inode(&active.server, "new")?);
    let grown = peer.token();
    assert!(grown > token + 3 && lost.iter().all(|ino| *ino < new));
    assert_eq!(peer.ask(Request::Fsyncdur { fid: ROOT, flags: 0, token }), Err(Errno::STALE));

    let active = active.fail_over("healthy-2");
    assert_eq!(active.peer().token(), grown, "it grows only once");
    assert!(new_inode(&active.server, "newer")? > new);
    Ok(())
}

#[test]
fn a_server_whose_volume_is_not_mounted_creates_nothing() {
    let (site, mut drbd) = Active::prepare();
    let mut elsewhere = drbd.state("healthy-2");
    elsewhere.volumes[0].device = Device::drbd(0);
    drbd.show_state(elsewhere);
    assert_has(
        &site.try_start(site.command()).err().unwrap(),
        "is not on the DRBD resource r0; is its volume mounted?",
    );
    drbd.vanish();
    assert_has(&site.try_start(site.command()).err().unwrap(), "cannot tell whether");
    assert!(!site.data_dir().exists());
}

#[test]
fn without_cluster_no_check_runs() -> Test {
    let (site, drbd) = Active::prepare();
    drbd.show("peer-disconnected");
    site.configure(0.25, "[prometheus]\naddresses = ['127.0.0.1:0']");
    let active = Active::start_in(site, drbd);
    let mut peer = active.peer();
    let file = peer.put(ROOT, "file", b"contents")?;
    peer.fsync(file)?;
    let threads = fs::read_dir(format!("/proc/{}/task", active.server.pid()))?;
    assert!(threads.flatten().all(|task| fs::read(task.path().join("comm")).unwrap_or_default() != b"checker\n"));
    assert_eq!((active.drbd.readings(), active.http.health().get("writes")), (0, None));
    Ok(())
}

#[test]
fn metrics_may_be_on_a_floating_ip_that_is_not_up_yet() {
    let (site, _drbd) = Active::prepare();
    let config = std::fs::read_to_string(site.config_file()).unwrap();
    std::fs::write(site.config_file(), config.replace("['127.0.0.1:0']", "['192.0.2.10:9091']")).unwrap();
    assert!(site.start().log().contains("serving metrics on 192.0.2.10:9091"));
}
