//! `zerofs-fast import` into a pair.

use std::fs;
use std::process::{Command, Stdio};

use zf_client::Client;

use crate::kit::{MIB, Rng};
use crate::support::Pair;
use crate::valve::Valve;

#[test]
fn an_import_goes_on_through_a_failover() {
    let source = tempfile::tempdir().unwrap();
    let files: Vec<_> = (0..24).map(|n| (format!("file-{n}"), Rng(n).noise(MIB / 8))).collect();
    for (name, data) in &files {
        fs::write(source.path().join(name), data).unwrap();
    }
    let (mut pair, valve) = (Pair::start(), Valve::new());
    let old_leader = pair.leader.address();
    valve.allow(&old_leader, MIB);
    let mut command = Command::new(env!("CARGO_BIN_EXE_zerofs-fast"));
    command.arg("import").arg(source.path()).arg(format!("{},{}", valve.address, pair.standby.address()));
    let import = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();

    valve.until_shut();
    pair.kill_leader();
    valve.allow(&old_leader, usize::MAX);
    pair.until_takeover();

    let output = import.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let client = Client::connect(&pair.leader.address()).unwrap();
    assert_eq!(client.read_dir("/").unwrap().len(), files.len());
    for (name, data) in &files {
        assert!(client.read(name).unwrap() == *data, "{name} differs");
    }
}
