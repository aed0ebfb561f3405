//! What each state means for writes, which banners it raises, and what it tells the operator to do.

use zf_admin::Banner::{NotServing, SingleCopy, Solo, WritesStopped};
use zf_admin::{Banner, Checks, Copies, Hindrance, Mode, Role, Status, Writes};

use crate::support::{active, leader};

const LOG: &str = "journalctl -u 'zerofs-fast*' -e";
const START: &str = "systemctl start zerofs-fast@NAME";
const CLUSTER: &str = "zerofs-fast cluster status";

/// `step` is some words of the text, and the command.
#[track_caller]
fn assert_means(status: &Status, writes: Writes, banners: &[Banner], step: Option<(&str, &str)>) {
    assert_eq!((status.writes(), &status.banners()[..]), (writes, banners));
    let given = status.next_step();
    assert_eq!(given.map(|step| step.command), step.map(|(_, command)| command));
    assert!(given.zip(step).is_none_or(|(given, (words, _))| given.text.contains(words)), "{given:?}");
}

fn standby() -> Status {
    Status { role: Role::Standby, serving: false, ..leader() }
}

#[test]
fn a_healthy_node_needs_nothing() {
    let alone = |role| Status { role, serving: true, ..Status::default() };
    assert_means(&leader(), Writes::Accepted, &[], None);
    assert_means(&standby(), Writes::AtLeader, &[], None);
    assert_means(&active(), Writes::Accepted, &[], None);
    assert_means(&alone(Role::Standalone), Writes::Accepted, &[], None);
    assert_means(&alone(Role::Replica), Writes::ReadOnly, &[], None);
}

#[test]
fn solo_waits_for_a_standby_that_is_heard_and_starts_one_that_is_not() {
    let mut solo = Status { mode: Some(Mode::Solo), ..leader() };
    assert_means(&solo, Writes::Accepted, &[Solo], Some(("catching up", LOG)));
    assert_means(&Status { mode: solo.mode, ..standby() }, Writes::AtLeader, &[Solo], Some(("catching up", LOG)));
    solo.peer.as_mut().unwrap().is_present = false;
    assert_means(&solo, Writes::Accepted, &[Solo], Some(("other node back", START)));
    assert_means(&Status { peer: None, ..solo }, Writes::Accepted, &[Solo], Some(("other node back", START)));
}

#[test]
fn the_bucket_comes_before_what_follows_from_it() {
    let failing = Status { store_failing: true, ..leader() };
    assert_means(&failing, Writes::Accepted, &[], Some(("bucket", LOG)));
    let suspended = Status { serving: false, mode: Some(Mode::Solo), hindrance: Some(Hindrance::Store), ..leader() };
    assert_means(&suspended, Writes::Stopped, &[NotServing, Solo], Some(("bucket", LOG)));
}

#[test]
fn a_node_that_does_not_serve_says_what_it_waits_for() {
    for (role, hindrance, step) in [
        (Role::Standby, Some(Hindrance::NeverLed), ("never had a leader", START)),
        (Role::Standby, Some(Hindrance::OtherNode), ("force_recovery", START)),
        (Role::Standby, None, ("takeover", LOG)),
        (Role::Claiming, None, ("taking over", LOG)),
        (Role::Opening, None, ("taking over", LOG)),
        (Role::Starting, None, ("starting", LOG)),
        (Role::Stopping, None, ("stopping", LOG)),
        (Role::Standalone, None, ("stopping", LOG)),
    ] {
        assert_means(&Status { role, hindrance, ..Status::default() }, Writes::Stopped, &[NotServing], Some(step));
    }
    let behind = Status { role: Role::Replica, ..Status::default() };
    assert_means(&behind, Writes::ReadOnly, &[NotServing], Some(("catching up", LOG)));
}

#[test]
fn every_shortfall_on_drbd_leads_to_the_cluster_command() {
    let with = |checks, replication| Status { checks: Some(checks), replication, ..active() };
    let (well, two) = (|| active().checks.unwrap(), active().replication);
    let stopped = || Checks { writes_stopped: Some("too few".into()), ..well() };
    let (one, allowed) = (Copies { copies: 1, ..two }, Copies { copies: 1, required: 1, single_copy_until: Some(9) });
    for (status, writes, banners, words) in [
        (with(stopped(), one), Writes::Stopped, &[WritesStopped][..], "resume"),
        (with(well(), allowed), Writes::Accepted, &[SingleCopy], "before the decision ends"),
        (with(stopped(), allowed), Writes::Stopped, &[WritesStopped, SingleCopy], "resume"),
        (with(Checks { disks: 3, ..well() }, two), Writes::Accepted, &[], "copy is missing"),
        (with(Checks { absent_peers: 1, ..well() }, two), Writes::Accepted, &[], "quorum"),
    ] {
        assert_means(&status, writes, banners, Some((words, CLUSTER)));
    }
}
