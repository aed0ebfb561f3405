//! The status socket.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, mpsc};
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;
use tempfile::TempDir;
use zf_harness::Site;

use crate::support::{BINARY, Drbd, PATIENCE, Test, assert_has, captures, eventually};

fn ask(socket: &Path, query: &str) -> BufReader<UnixStream> {
    let mut stream = UnixStream::connect(socket).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).and_then(|()| stream.write_all(query.as_bytes())).unwrap();
    BufReader::new(stream)
}

/// `None` if the other end has hung up.
fn report(stream: &mut BufReader<UnixStream>) -> Option<Value> {
    stream.lines().next()?.ok().map(|line| serde_json::from_str(&line).unwrap())
}

#[test]
fn queries_share_a_reading_but_only_one_that_began_after_they_came() -> Test {
    let dir = TempDir::new()?;
    let drbd = Drbd::start(dir.path());
    let ((release, released), healthy) = (mpsc::channel::<()>(), drbd.state("healthy-2"));
    let released = Mutex::new(released);
    drbd.answer_with(move || {
        let _ = released.lock().unwrap().recv();
        Ok(healthy.clone())
    });
    let mut early = ask(&drbd.socket, "status\n");
    eventually("its reading has begun", || drbd.readings() == 1);

    drbd.show("peer-disconnected");
    let mut late: Vec<_> = (0..20).map(|_| ask(&drbd.socket, "status\n")).collect();
    thread::sleep(Duration::from_millis(500));
    drop(release);
    assert_eq!(report(&mut early).unwrap()["copies"], 2);
    assert!(late.iter_mut().all(|stream| report(stream).unwrap()["copies"] == 1));
    assert!(drbd.readings() < 10, "{} readings", drbd.readings());
    Ok(())
}

#[test]
fn the_command_tells_anyone_the_state_and_takes_no_orders() -> Test {
    let site = Site::new(BINARY);
    let (socket, drbdsetup) = (site.path().join("status.sock"), site.path().join("drbdsetup"));
    fs::copy(captures().join("healthy-2-tiebreaker.json"), site.path().join("status"))?;
    let shown = fs::read_to_string(captures().join("protocol-a.show.json"))?;
    fs::write(site.path().join("show"), shown.replace(r#""protocol": "A""#, r#""protocol": "C""#))?;
    // A link, since a script that this process has just written may be busy in one of its forks.
    std::os::unix::fs::symlink(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cluster/tools/drbdsetup"), drbdsetup)?;
    let mut command = Command::new(BINARY);
    command.args(["replica", "--resource", "r0", "--socket"]).arg(&socket).env("STATE_DIR", site.path());
    command.env("PATH", format!("{}:/usr/bin:/bin", site.path().display()));
    let replica = site.spawn(command).at("");
    eventually("it listens", || UnixStream::connect(&socket).is_ok());
    assert_eq!(fs::metadata(&socket)?.permissions().mode() & 0o777, 0o666);

    let mut stream = ask(&socket, "status\n");
    let told = report(&mut stream).unwrap();
    assert_eq!([&told["copies"], &told["required"], &told["single_copy_until"]], [&2.into(), &2.into(), &Value::Null]);
    assert_eq!(told["resource"]["volumes"][0]["peers"][1]["is_tiebreaker"], true);

    fs::remove_file(site.path().join("status"))?;
    stream.get_mut().write_all(b"status\n")?;
    let told = report(&mut stream).unwrap();
    assert_eq!(told["copies"], 0);
    assert_has(told["error"].as_str().unwrap(), "drbdsetup status ended with");

    for query in ["single-copy\n", &"x".repeat(10_000)] {
        assert_eq!(report(&mut ask(&socket, query)), None);
    }
    replica.stop();
    assert!(!socket.exists());
    Ok(())
}
