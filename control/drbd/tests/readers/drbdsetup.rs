//! The route through `drbdsetup`, with `drbdsetup.sh` in its place.

use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use zf_drbd::{Fencing, Protocol, ReadError, Reader, Resource, check_name};

use crate::copies;

fn read(behaviour: &str) -> Result<Resource, ReadError> {
    Reader::with_drbdsetup(behaviour, concat!(env!("CARGO_MANIFEST_DIR"), "/tests/readers/drbdsetup.sh")).read()
}

#[test]
fn a_peer_counts_only_if_show_gives_it_protocol_c() {
    // The status has two healthy peers, of which `show` knows only the first.
    for (behaviour, protocol, expected) in
        [("protocol-c", Some(Protocol::C), 2), ("protocol-a", Some(Protocol::A), 1), ("no-protocol", None, 1)]
    {
        let resource = read(behaviour).unwrap();
        let settings: Vec<_> = resource.volumes[0].peers.iter().map(|peer| (peer.protocol, peer.fencing)).collect();
        assert_eq!(settings, [(protocol, Some(Fencing::None)), (None, None)]);
        assert_eq!(copies(&resource), [expected]);
    }
}

#[test]
fn a_failure_names_its_cause() {
    for (behaviour, cause) in [
        ("exit-10", "resource exit-10 is down"),
        ("exit-20", "exit status: 20: unrecognized option --json"),
        ("fails-late", "drbdsetup status ended with exit status: 1"),
        ("empty", "not the output of `drbdsetup status --json`"),
        ("endless", "more than 16 MiB"),
    ] {
        let message = read(behaviour).unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains('\n'), "{message}");
    }
    let error = Reader::with_drbdsetup("r0", "/absent/drbdsetup").read().unwrap_err();
    assert_eq!(error.to_string(), "cannot run /absent/drbdsetup");
    assert!(matches!(error, ReadError::Run { source, .. } if source.kind() == ErrorKind::NotFound));
}

fn assert_killed(behaviour: &str) {
    let name = format!("{behaviour}.{}", process::id());
    assert!(matches!(read(&name), Err(ReadError::Timeout { .. })));
    let pid_file = env::temp_dir().join(name);
    let process = Path::new("/proc").join(fs::read_to_string(&pid_file).unwrap().trim());
    fs::remove_file(pid_file).unwrap();
    let deadline = Instant::now() + Duration::from_secs(30);
    while process.exists() {
        assert!(Instant::now() < deadline, "{} is still there", process.display());
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn one_that_hangs_is_killed() {
    assert_killed("hangs");
}

#[test]
fn one_that_hangs_after_its_output_is_killed() {
    assert_killed("hangs-closed");
}

#[test]
fn a_bad_name_never_becomes_an_argument() {
    for name in ["", "all", "..", "--statistics", "r 0", "r0\n", "r0\0", "a/b", "é", &"r".repeat(128)] {
        assert!(matches!(read(name), Err(ReadError::Name(_))), "{name:?}");
    }
    for name in ["r0", "0", "Data_1.a+b-c", &"r".repeat(127)] {
        check_name(name).unwrap();
    }
}
