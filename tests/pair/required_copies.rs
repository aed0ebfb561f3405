//! A pair that prefers stopping to Solo.

use std::process::Command;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use rustix::process::geteuid;
use zf_admin::{Banner, Writes, utc};
use zf_harness::{Client, Errno, ROOT, skip};
use zf_test_s3::S3;
use zf_wire::{Envelope, Request, Str};

use crate::bucket::{Medium, assert_says, puts_segment, within};
use crate::kit::{Op, Setup};
use crate::monitoring::{assert_lines, get, readiness};
use crate::support::{Member, Pair, swaps_marker, until, until_undisturbed};

fn start() -> Pair {
    start_with(None)
}

fn start_with(journal_mib: Option<u32>) -> Pair {
    let mut pair = Pair::new(Medium::InProcess(S3::start()), Setup::ROOMY);
    for (member, role) in [(&mut pair.leader, "leader"), (&mut pair.standby, "standby")] {
        (member.required_copies, member.journal_mib) = (2, journal_mib);
        member.configure_paired(role);
        member.start();
    }
    pair.until_connected();
    until_writes(&mut pair.leader, Writes::Accepted);
    pair
}

#[track_caller]
fn until_writes(member: &mut Member, writes: Writes) {
    member.until(&format!("has its writes {writes:?}"), |status| status.checks.is_some() && status.writes() == writes);
}

fn mkdir(member: &Member, op_id: u128, flags: u8) -> Result<(), Errno> {
    mkdir_through(&mut member.client(), member, op_id, flags)
}

fn mkdir_through(client: &mut Client, member: &Member, op_id: u128, flags: u8) -> Result<(), Errno> {
    let name = format!("dir {op_id}");
    let request = Request::Mkdir { dfid: ROOT, name: Str(name.as_bytes()), mode: 0o755, gid: 0 };
    let origin_epoch = member.status().epoch.unwrap().into();
    client.call_as(Envelope { op_id, flags, origin_epoch }, request).map(drop)
}

/// Returns its id. A busy machine can cost the pair its standby for a moment, and the ledger remembers a refusal.
fn until_it_takes_a_write(member: &Member, mut op_id: u128) -> u128 {
    until("a write succeeds", || {
        op_id += 1;
        mkdir(member, op_id, Envelope::FIRST).is_ok()
    });
    op_id
}

#[test]
fn without_the_standby_nothing_changes_and_reads_go_on_until_it_is_back() {
    let mut pair = start();
    let done = until_it_takes_a_write(&pair.leader, 0);
    pair.standby.kill();
    until_writes(&mut pair.leader, Writes::Stopped);
    pair.leader.until("has uploaded its log", |status| status.positions.durable >= status.positions.head);
    let mut mount = pair.leader.mount();
    assert_eq!([Op::Create("file".into()), Op::Fsync].map(|op| mount.apply(&op)), [Err(Errno::ROFS); 2]);
    assert_eq!(mkdir(&pair.leader, done, Envelope::RETRY), Ok(()), "the ledger is asked first");
    pair.leader.client().walk(ROOT, &format!("dir {done}")).unwrap();

    pair.leader.until("has given up on it", |status| status.peer.as_ref().is_some_and(|peer| !peer.is_present));
    let status = pair.leader.status();
    assert_eq!(status.banners(), [Banner::WritesStopped, Banner::Solo]);
    assert!(status.next_step().unwrap().text.contains("Bring the other node back"));
    let (code, health) = readiness(&pair.leader.metrics);
    assert_eq!((code, &health["writes"], &health["replication"]["required"]), (200, &"stopped".into(), &2.into()));
    assert_lines(&get(&pair.leader.metrics, "/metrics").1, &["zerofs_replication_writes_stopped 1"]);

    pair.rejoin();
    until_it_takes_a_write(&pair.leader, done);
}

#[test]
fn a_write_under_which_the_standby_is_lost_gets_eio_and_a_retry_confirms_it_later() {
    let (mut pair, mut op_id) = (start(), 0);
    // The bucket would be a second copy too.
    let _hold = pair.leader.node.hold(puts_segment);
    until_undisturbed(|| {
        pair.until_connected();
        until_writes(&mut pair.leader, Writes::Accepted);
        // Once the root has changed, an attach would wait for the upload.
        let mut client = pair.leader.client();
        pair.standby.freeze();
        op_id += 1;
        let answer = mkdir_through(&mut client, &pair.leader, op_id, Envelope::FIRST);
        if answer == Err(Errno::ROFS) {
            pair.standby.thaw();
            return false;
        }
        assert_eq!([answer, mkdir_through(&mut client, &pair.leader, op_id, Envelope::RETRY)], [Err(Errno::IO); 2]);
        true
    });
    pair.standby.thaw();
    until_writes(&mut pair.leader, Writes::Accepted);
    assert_eq!(mkdir(&pair.leader, op_id, Envelope::RETRY), Ok(()));
}

#[test]
fn the_marker_names_a_lost_standby_until_the_bucket_has_what_was_acknowledged() {
    let mut pair = start();
    let (token, _hold) = (pair.leader.token(), pair.leader.node.hold(puts_segment));
    let done = until_it_takes_a_write(&pair.leader, 0);
    pair.leader.node.endpoint().take_requests();
    pair.standby.freeze();
    until_writes(&mut pair.leader, Writes::Stopped);
    let has_swapped = || pair.leader.node.endpoint().requests().iter().any(swaps_marker);
    assert!(!within(Duration::from_secs(1), has_swapped), "the standby's copy is void, and the bucket has none");

    pair.leader.kill();
    pair.standby.thaw();
    pair.until_takeover();
    assert_eq!(pair.leader.token(), token);
    pair.leader.client().walk(ROOT, &format!("dir {done}")).unwrap();
}

#[test]
fn a_swap_that_only_drops_the_journals_refuses_no_write() {
    until_undisturbed(|| {
        let mut pair = start_with(Some(4));
        pair.leader.until("relies on the journals", |status| status.journals == Some(true));
        let (swap, mut mount) = (pair.leader.node.hold(swaps_marker), pair.leader.mount());
        // Its first write opens it.
        fs::remove_dir_all(pair.standby.journal_dir()).unwrap();
        let mut answers = Vec::from([Op::Create("file".into()), Op::Fsync].map(|op| mount.apply(&op)));
        until("the marker is being changed", || swap.arrived() > 0);
        // Longer than the time between two checks.
        thread::sleep(Duration::from_millis(600));
        answers.push(mkdir(&pair.leader, 1, Envelope::FIRST));
        let was_connected = pair.leader.logged("standby is lost") == 0;
        assert!(!was_connected || answers.iter().all(Result::is_ok), "{answers:?}");
        was_connected
    });
}

#[test]
fn a_switchover_refuses_no_write_but_a_lone_successor_does() {
    let mut pair = start();
    until_undisturbed(|| {
        pair.switch_over();
        let answer = mkdir(&pair.leader, pair.leader.status().epoch.unwrap().into(), Envelope::FIRST);
        answer.inspect_err(|errno| assert!([Errno::ROFS, Errno::IO].contains(errno))).is_ok()
    });
    pair.kill_leader();
    pair.until_takeover();
    assert_eq!(mkdir(&pair.leader, 1000, Envelope::FIRST), Err(Errno::ROFS));
}

#[test]
fn a_single_copy_decision_ends_at_its_deadline_or_when_the_standby_returns() {
    if !geteuid().is_root() {
        return skip("it needs root".into());
    }
    let decide = |member: &Member, seconds| {
        let until = utc(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + seconds).to_string();
        let mut command = Command::new(env!("CARGO_BIN_EXE_zerofs-fast"));
        command.args(["cluster", "single-copy", "--until", &until, "--reason", "the host is on order", "-c"]);
        let output = command.arg(member.node.site.config_file()).output().unwrap();
        if output.status.success() { Ok(String::new()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
    };
    let mut pair = start();
    assert_says(decide(&pair.standby, 3600), "a pair's leader");
    pair.standby.kill();
    until_writes(&mut pair.leader, Writes::Stopped);
    decide(&pair.leader, 3600).unwrap();
    until_writes(&mut pair.leader, Writes::Accepted);
    assert_eq!(mkdir(&pair.leader, 1, Envelope::FIRST), Ok(()));
    assert!(pair.leader.status().banners().contains(&Banner::SingleCopy));

    pair.rejoin();
    pair.leader.until("has ended the decision", |status| status.replication.single_copy_until.is_none());
    pair.standby.kill();
    until_writes(&mut pair.leader, Writes::Stopped);
    until("the spent decision is gone", || pair.leader.logged("decision has ended") == 1);
    decide(&pair.leader, 5).unwrap();
    until_writes(&mut pair.leader, Writes::Accepted);
    thread::sleep(Duration::from_secs(5));
    assert_eq!(mkdir(&pair.leader, 2, Envelope::FIRST), Err(Errno::ROFS));
}
