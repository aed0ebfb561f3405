//! An operator's decision to write to one copy. Only root can make one, so other users run only the first test.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::SystemTime;

use rustix::process::geteuid;
use zf_admin::utc;
use zf_copies::Decision;
use zf_harness::{Errno, ROOT, skip};

use crate::support::{Active, BINARY, Test, assert_has, assert_refused, cluster, eventually, outcome};

const NOBODY: u32 = 65534;

fn in_seconds(seconds: u64) -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + seconds
}

fn single_copy(active: &Active, arguments: &[&str]) -> Result<String, String> {
    cluster(&[&["single-copy", "-c", active.site.config_file().to_str().unwrap()], arguments].concat())
}

fn decide(active: &Active, until: u64) -> Result<String, String> {
    single_copy(active, &["--until", &utc(until).to_string(), "--reason", "the disk is on order\nforged line"])
}

fn degraded() -> Option<Active> {
    if !geteuid().is_root() {
        skip("it needs root".into());
        return None;
    }
    let active = Active::start();
    active.enter("peer-lost-tiebreaker-up", "stopped");
    Some(active)
}

#[test]
fn it_needs_root_and_a_time_with_a_zone() {
    // By its descriptor, since the path to the binary may be closed to others.
    let mut command = Command::new("/dev/stdin");
    command.stdin(fs::File::open(BINARY).unwrap());
    if geteuid().is_root() {
        command.uid(NOBODY);
    }
    let arguments = |until| ["single-copy", "--reason", "why", "--until", until];
    assert_refused(outcome(command.arg("cluster").args(arguments("2099-01-01T00:00Z"))), "only root");
    for time in ["2099-01-01T00:00", "2099-01-01T00:00:00", "2099-01-01", "tomorrow"] {
        assert_refused(cluster(&arguments(time)), "a date, a time and a zone");
    }
}

#[test]
fn it_is_refused_in_advance_for_too_long_and_without_a_reason() {
    let Some(active) = degraded() else { return };
    assert_refused(decide(&active, in_seconds(0) - 1), "has passed");
    assert_refused(decide(&active, in_seconds(8 * 86_400)), "more than 7 days");
    let hour = utc(in_seconds(3600)).to_string();
    assert_refused(single_copy(&active, &["--until", &hour, "--reason", " "]), "give a reason");
    assert_refused(single_copy(&active, &["--end"]), "no single-copy decision stands");
    active.drbd.show("healthy-2");
    assert_refused(decide(&active, in_seconds(3600)), "cannot be done in advance");
    active.drbd.show("secondary-outdated");
    assert_refused(decide(&active, in_seconds(3600)), "not DRBD's Primary");
    assert!(!Decision::path(&active.site.data_dir()).exists());
}

#[test]
fn it_outlives_the_server_and_ends_when_the_copy_returns() -> Test {
    let Some(active) = degraded() else { return Ok(()) };
    let until = in_seconds(3600);
    decide(&active, until).unwrap();
    active.await_writes("accepted");
    active.peer().put(ROOT, "alone", b"in one copy")?;
    let metrics = ["copies", "required_copies", "single_copy_until_seconds"];
    assert_eq!(metrics.map(|name| active.http.metric(&format!("replication_{name}"))), [1, 1, until]);
    for log in [active.server.log(), fs::read_to_string(active.site.data_dir().join("decisions.log"))?] {
        assert_has(&log, r#""the disk is on order\nforged line""#);
    }

    let (details, console) = (active.http.details(), active.http.console());
    assert_eq!(details["decision"]["reason"], "the disk is on order\nforged line");
    let peers = details["peers"].as_array().unwrap();
    let kinds: Vec<_> =
        peers.iter().map(|peer| (peer["connection"] == "Connected", peer["is_tiebreaker"] == true)).collect();
    assert_eq!(kinds, [(false, false), (true, true)]);
    assert!(console["banners"][0] == "single-copy" && console["checks"]["disks"] == 2, "{console}");
    assert!(!format!("{console}{}", active.http.health()).contains("on order"));

    let active = active.fail_over("peer-resyncing");
    let mut peer = active.peer();
    peer.mkdir(ROOT, "still alone", 0o755)?;
    active.enter("secondary", "stopped");
    active.enter("healthy-2", "accepted");
    assert!(active.http.details()["decision"].is_null() && active.http.console()["next_step"].is_null());
    active.enter("peer-disconnected", "stopped");
    assert_eq!(peer.mkdir(ROOT, "refused", 0o755), Err(Errno::ROFS), "the next loss stops writes again");
    eventually("the decision is removed", || !Decision::path(&active.site.data_dir()).exists());
    Ok(())
}

#[test]
fn it_ends_at_its_deadline_or_on_request() -> Test {
    let Some(active) = degraded() else { return Ok(()) };
    let (mut peer, until) = (active.peer(), in_seconds(6));
    let file = {
        decide(&active, until).unwrap();
        active.await_writes("accepted");
        peer.create(ROOT, "file", 0o644)?
    };
    eventually("writes stop", || {
        let began = in_seconds(0);
        let written = peer.write(file, 0, b"x");
        assert!(written.is_err() || began < until, "a write was accepted after the deadline");
        written == Err(Errno::ROFS)
    });
    eventually("the decision is removed", || !Decision::path(&active.site.data_dir()).exists());

    decide(&active, in_seconds(3600)).unwrap();
    active.await_writes("accepted");
    single_copy(&active, &["--end"]).unwrap();
    active.await_writes("stopped");
    assert_eq!(peer.write(file, 0, b"x"), Err(Errno::ROFS));
    Ok(())
}

#[test]
fn a_file_that_root_has_not_written_is_no_decision() -> Test {
    let Some(active) = degraded() else { return Ok(()) };
    let forged = Decision { until: in_seconds(3600), reason: "why".into(), made_by: "root".into(), made_at: 0 };
    let (draft, path) = (active.site.path().join("draft"), Decision::path(&active.site.data_dir()));
    for (bytes, uid, complaint) in [
        (serde_json::to_vec(&forged)?, NOBODY, "others than root can have written it"),
        (b"{".into(), 0, "is no single-copy decision"),
    ] {
        fs::write(&draft, bytes)
            .and_then(|()| chown(&draft, Some(uid), None))
            .and_then(|()| fs::rename(&draft, &path))?;
        eventually(complaint, || active.server.log().contains(complaint));
        active.await_writes("stopped");
        assert_eq!(active.peer().mkdir(ROOT, "refused", 0o755), Err(Errno::ROFS));
    }
    Ok(())
}
