//! A pair whose fsync waits for a journal on each node, and not for the bucket.

use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, mem, thread};

use rustix::fs::{CWD, OFlags, mkfifoat, open};
use zf_admin::Mode;
use zf_test_s3::{Hold, Method, Request, S3};

use crate::bucket::{Medium, assert_says, puts_segment, within};
use crate::kit::{Disk, History, MIB, Model, Mount, Op, Rng, Setup, files_below};
use crate::support::{Load, Member, Pair, fsync_under, swaps_marker, until, until_undisturbed};

/// Several times what the bucket takes to follow the journals.
const A_WHILE: Duration = Duration::from_secs(1);

fn start(setup: Setup, mib: u32) -> Pair {
    start_new(Pair::new(Medium::InProcess(S3::start()), setup), mib)
}

fn start_new(mut pair: Pair, mib: u32) -> Pair {
    for (member, role) in [(&mut pair.leader, "leader"), (&mut pair.standby, "standby")] {
        member.journal_mib = Some(mib);
        member.configure_paired(role);
        member.start();
    }
    until_journaled(&mut pair);
    pair
}

fn until_journaled(pair: &mut Pair) {
    pair.until_connected();
    pair.leader.until("relies on the journals", |status| status.journals == Some(true));
}

fn journal(member: &Member) -> PathBuf {
    let [file] = files_below(&member.journal_dir()).try_into().unwrap();
    file
}

fn is_put(request: &Request) -> bool {
    request.method == Method::Put
}

/// Does `work` while the leader's requests that match have no effect, which goes on until the hold is released.
///
/// If a busy machine loses the standby meanwhile, fsync needs the bucket. Then it gets it, and `work` is done again.
fn without_store(pair: &mut Pair, matches: fn(&Request) -> bool, mut work: impl FnMut(&Pair)) -> Hold {
    let mut kept = None;
    until_undisturbed(|| {
        until_journaled(pair);
        let (endings, is_over) = (pair.leader.logged("waits for the bucket"), AtomicBool::new(false));
        let (hold, pair) = (pair.leader.node.hold(matches), &*pair);
        let (log, endpoint) = (pair.leader.server(), pair.leader.node.endpoint());
        let is_disturbed = || log.log().matches("waits for the bucket").count() > endings;
        let was_disturbed = thread::scope(|scope| {
            let watch = scope.spawn(|| {
                let has_ended = within(60 * A_WHILE, || is_over.load(Relaxed) || is_disturbed());
                let must_release = !has_ended || is_disturbed();
                if must_release {
                    endpoint.clear_hook();
                    hold.release();
                }
                assert!(has_ended, "the work has waited for the store");
                must_release
            });
            work(pair);
            is_over.store(true, Relaxed);
            watch.join().unwrap()
        });
        kept = Some(hold);
        !was_disturbed
    });
    kept.unwrap()
}

/// Both nodes die with fsyncs that the bucket lacks, and with some writes that nobody has synced.
struct Outage {
    pair: Pair,
    history: History,
    _lost_uploads: Hold,
}

impl Outage {
    fn new(seed: u64) -> Self {
        Self::of(start(Setup::ROOMY, 64), seed)
    }

    fn of(mut pair: Pair, seed: u64) -> Self {
        let (mut history, mut rng) = (History::new(Setup::ROOMY), Rng(seed));
        let mut mount = history.resume_after_crash(pair.leader.server());
        history.work(&mut mount, &mut rng, 10);
        pair.leader.run("checkpoint", &["create", "before"]).unwrap();
        let _lost_uploads = without_store(&mut pair, is_put, |_| {
            for _ in 0..3 {
                history.work(&mut mount, &mut rng, 6);
                let file = format!("synced {}", rng.word());
                assert!([Op::Create(file), Op::Fsync].into_iter().all(|op| history.send(&mut mount, op)));
            }
            history.work(&mut mount, &mut rng, 3);
        });
        pair.kill_both();
        pair.leader.node.endpoint().clear_hook();
        Self { pair, history, _lost_uploads }
    }

    /// The tree is a prefix of history with every fsync in it, and fsync under the old token gives ESTALE.
    fn assert_recovered_by_leader(mut self) -> Pair {
        self.pair.leader.until_serving();
        assert_eq!(self.pair.leader.logged("recovering from this node's journal"), 1);
        self.history.resume_after_crash(self.pair.leader.server());
        self.pair.leader.kill();
        self.pair.leader.run("fsck", &["--data"]).unwrap();
        self.pair
    }

    fn change_places(&mut self) {
        mem::swap(&mut self.pair.leader, &mut self.pair.standby);
    }
}

#[test]
fn fsync_goes_on_while_the_store_is_paused_and_the_bucket_then_follows_by_itself() {
    let mut pair = start(Setup::ROOMY, 8);
    let (mut mount, mut model) = (pair.leader.mount(), Model::default());
    mount.run(&mut model, [Op::Create("file".into()), Op::write("file", 0, "first".into())]);
    let hold = without_store(
        &mut pair,
        |_| true,
        |_| {
            for round in 0..200 {
                mount.run(&mut model, [Op::write("file", round * 100, format!("{round:100}").into()), Op::Fsync]);
            }
        },
    );
    let positions = pair.leader.status().positions;
    assert!(positions.durable < positions.head);

    for member in [&pair.leader, &pair.standby] {
        let (process, journal) = (format!("/proc/{}", member.server().pid()), journal(member));
        let mut files = fs::read_dir(format!("{process}/fd")).unwrap().flatten();
        let fd = files.find(|fd| fs::read_link(fd.path()).is_ok_and(|file| file == journal)).unwrap().file_name();
        let info = fs::read_to_string(format!("{process}/fdinfo/{}", fd.display())).unwrap();
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:")).unwrap().trim();
        assert_ne!(
            u32::from_str_radix(flags, 8).unwrap() & OFlags::DSYNC.bits(),
            0,
            "a write is not durable by itself"
        );
    }
    pair.leader.node.endpoint().clear_hook();
    hold.release();
    let is_stored = |status: &zf_admin::Status| status.positions.durable >= positions.head;
    assert!(within(10 * A_WHILE, || is_stored(&pair.leader.status())), "only the background flush has stored it");
}

#[test]
fn after_both_die_the_leader_recovers_alone() {
    let mut outage = Outage::new(1);
    outage.pair.leader.start();
    outage.assert_recovered_by_leader();
}

#[test]
fn after_both_die_the_standby_recovers_alone() {
    let mut outage = Outage::new(2);
    outage.change_places();
    outage.pair.leader.start();
    outage.assert_recovered_by_leader();
}

#[test]
fn either_node_recovers_after_both_disks_have_forgotten_what_was_not_synced() {
    for leader_is_first in [true, false] {
        let pair = Pair::new(Medium::InProcess(S3::start()), Setup::ROOMY);
        let [Some(one), Some(other)] = [&pair.leader, &pair.standby].map(|it| Disk::ext4(it.journal_dir())) else {
            return;
        };
        let (mut outage, mut disks) = (Outage::of(start_new(pair, 64), 7), [one, other]);
        disks.iter().for_each(Disk::cut_power);
        disks.iter_mut().for_each(Disk::remount);
        if !leader_is_first {
            outage.change_places();
        }
        outage.pair.leader.start();
        let _outlives_the_disks = outage.assert_recovered_by_leader();
        drop(disks);
    }
}

#[test]
fn a_node_whose_journal_is_wiped_or_turned_off_waits_for_the_other() {
    let mut outage = Outage::new(3);
    let (old, dir) = (&mut outage.pair.leader, outage.pair.standby.journal_dir());
    fs::remove_dir_all(old.journal_dir()).unwrap();
    old.start();
    old.until_hindered();

    let other = &mut outage.pair.standby;
    let mib = other.journal_mib.take();
    other.configure_paired("standby");
    other.start();
    other.until_hindered();
    other.kill();
    assert_eq!(files_below(&dir).len(), 1);
    other.journal_mib = mib;
    other.configure_paired("standby");
    other.start();
    outage.change_places();
    until_journaled(&mut outage.pair);
    outage.pair.standby.kill();
    outage.assert_recovered_by_leader();
}

/// The entries are counted from the last.
fn damage(journal: &Path, which: Range<usize>) {
    let mut bytes = fs::read(journal).unwrap();
    let id = bytes[4096..][..16].to_vec();
    let entries = Vec::from_iter((4096..bytes.len()).step_by(4096).filter(|at| bytes[*at..].starts_with(&id)).rev());
    entries[which].iter().for_each(|at| bytes[at + 50] ^= 1);
    fs::write(journal, bytes).unwrap();
}

#[test]
fn a_journal_that_has_lost_its_end_gives_way_to_the_longer_one() {
    let mut outage = Outage::new(8);
    damage(&journal(&outage.pair.leader), 0..2);
    // The node with the longer journal is heard, but is slower to claim.
    let slow = outage.pair.standby.node.hold(swaps_marker);
    outage.pair.standby.start();
    outage.pair.leader.start();
    outage.pair.leader.until_hindered();
    outage.change_places();
    outage.pair.leader.node.endpoint().clear_hook();
    slow.release();
    outage.pair.leader.until_serving();
    outage.pair.standby.kill();
    outage.assert_recovered_by_leader();
}

#[test]
fn a_damaged_journal_gives_way_to_the_other() {
    let mut outage = Outage::new(4);
    let (path, damaged) = (journal(&outage.pair.leader), &mut outage.pair.leader);
    damage(&path, 1..2);
    damaged.start();
    damaged.assert_fails(&["journal is damaged"]);
    damaged.start();
    outage.change_places();
    outage.pair.leader.start();
    outage.pair.leader.until_serving();
    outage.pair.standby.kill();
    outage.assert_recovered_by_leader();
}

#[test]
fn forced_recovery_uses_the_journal_if_there_is_one_and_otherwise_says_estale() {
    let mut outage = Outage::new(5);
    assert_says(outage.pair.leader.run("checkpoint", &["restore", "before", "--force"]), "only in the pair's journals");
    outage.pair.leader.configure_forced();
    outage.pair.leader.start();
    outage.assert_recovered_by_leader();

    let mut pair = start(Setup::ROOMY, 4);
    let (mut mount, token) = (pair.leader.mount(), pair.leader.token());
    let _lost = without_store(&mut pair, is_put, |_| {
        let _exists = mount.apply(&Op::Create("file".into()));
        mount.apply(&Op::Fsync).unwrap();
    });
    pair.kill_both();
    pair.leader.node.endpoint().clear_hook();
    fs::remove_dir_all(pair.leader.journal_dir()).unwrap();
    pair.leader.configure_forced();
    pair.leader.start();
    pair.leader.until_serving();
    assert_eq!(fsync_under(&mut pair.leader.client(), token), Err(zf_harness::Errno::STALE));
}

#[test]
fn a_longer_journal_adds_nothing_to_the_tail_of_a_claimant_with_a_shorter_one() {
    let mut pair = start(Setup::ROOMY, 32);
    let (mut mount, mut model, mut shorter) = (pair.leader.mount(), Model::default(), None);
    mount.run(&mut model, [Op::Create("large".into())]);
    let _lost = without_store(&mut pair, is_put, |pair| {
        let mut sync = |model: &mut Model| {
            let name = format!("file {}", pair.leader.status().positions.head.unwrap());
            mount.run(model, [Op::Create(name), Op::Fsync]);
        };
        // With enough uploads under way, a segment ends only when it is full.
        let segment = || pair.leader.status().positions.head.unwrap() / zf_log::SEGMENT_LEN;
        while (0..2).map(|_| (sync(&mut model), thread::sleep(A_WHILE / 2), segment()).2).reduce(|a, b| b - a)
            != Some(0)
        {}
        shorter = Some((fs::read(journal(&pair.leader)).unwrap(), model.clone()));
        let cut = segment();
        while segment() == cut {
            mount.run(&mut model, [Op::write("large", 0, Rng(cut).noise(MIB))]);
        }
        mount.run(&mut model, [Op::Create(format!("after {cut}")), Op::Fsync]);
    });
    pair.kill_both();
    let (bytes, model) = shorter.unwrap();
    fs::write(journal(&pair.leader), bytes).unwrap();

    // It stores its tail, and dies before it is active.
    let mut has_uploaded = false;
    pair.leader.node.endpoint().clear_hook();
    let activation = pair.leader.node.hold(move |request| {
        has_uploaded |= puts_segment(request);
        has_uploaded && swaps_marker(request)
    });
    pair.leader.start();
    until("it has stored its tail", || activation.arrived() > 0);
    thread::sleep(A_WHILE);
    pair.leader.kill_with_witness();

    pair.standby.start();
    pair.until_takeover();
    pair.leader.mount().assert_holds(&model);
    pair.stop_and_fsck();
}

/// With uploads held, an fsync that the journals cannot serve does not return.
fn assert_fsync_needs_the_bucket(pair: &Pair, mount: &mut Mount, hold: Hold) {
    thread::scope(|scope| {
        let fsync = scope.spawn(|| mount.apply(&Op::Fsync));
        let has_returned = within(A_WHILE, || fsync.is_finished());
        pair.leader.node.endpoint().clear_hook();
        hold.release();
        assert!(!has_returned, "an fsync has rested on less than two journals");
        assert_eq!(fsync.join().unwrap(), Ok(()));
    });
}

#[test]
fn when_either_disk_fails_fsync_goes_to_the_bucket() {
    for leader_fails in [true, false] {
        let mut pair = start(Setup::ROOMY, 4);
        let (mut mount, hold) = (pair.leader.mount(), pair.leader.node.hold(puts_segment));
        let failing = if leader_fails { &pair.leader } else { &pair.standby };
        // Its first write opens it.
        fs::remove_file(journal(failing)).unwrap();
        mount.apply(&Op::Create("file".into())).unwrap();
        assert_fsync_needs_the_bucket(&pair, &mut mount, hold);
        // If a busy machine had just made the pair Solo, that fsync has not touched the journal.
        until("it says so", || {
            [Op::write("file", 0, "again".into()), Op::Fsync].iter().for_each(|op| mount.apply(op).unwrap());
            failing.logged("this node has no journal") == 1
        });
        pair.leader.until("goes on without", |status| status.covered && status.journals == Some(false));
        assert!(pair.leader.status().next_step().unwrap().text.contains("journal_dir"));
    }
}

#[test]
fn a_disk_that_hangs_is_given_up_and_keeps_nobody_from_handing_over() {
    for leader_hangs in [true, false] {
        let mut pair = start(Setup::ROOMY, 4);
        let hanging = if leader_hangs { &pair.leader } else { &pair.standby };
        // A write to a full pipe hangs.
        let path = journal(hanging);
        fs::remove_file(&path).unwrap();
        mkfifoat(CWD, &path, rustix::fs::Mode::RWXU).unwrap();
        let mut pipe = fs::File::from(open(&path, OFlags::RDWR | OFlags::NONBLOCK, rustix::fs::Mode::empty()).unwrap());
        while pipe.write(&[0; 4096]).is_ok() {}
        let (mut mount, mut model) = (pair.leader.mount(), Model::default());
        mount.run(&mut model, [Op::Create("file".into())]);
        until("it is given up", || {
            mount.run(&mut model, [Op::write("file", 0, "again".into()), Op::Fsync]);
            hanging.logged("timed out") == 1
        });
        pair.leader.server().signal(zf_harness::Signal::TERM);
        pair.until_takeover();
        pair.leader.mount().assert_holds(&model);
    }
}

#[test]
fn when_a_journal_is_full_fsync_goes_to_the_bucket_until_there_is_room() {
    let mut pair = start(Setup::ROOMY, 4);
    let (mut mount, hold) = (pair.leader.mount(), pair.leader.node.hold(puts_segment));
    mount.apply(&Op::Create("file".into())).unwrap();
    (0..5).for_each(|n| mount.apply(&Op::write("file", n * MIB, Rng(n as u64).noise(MIB))).unwrap());
    assert_fsync_needs_the_bucket(&pair, &mut mount, hold);
    without_store(&mut pair, is_put, |_| {
        [Op::write("file", 0, "more".into()), Op::Fsync].iter().for_each(|op| mount.apply(op).unwrap());
    });
}

#[test]
fn solo_begins_only_after_the_upload_and_then_needs_no_journal() {
    let (mut pair, mut history, mut rng) = (start(Setup::ROOMY, 32), History::new(Setup::ROOMY), Rng(6));
    let mut mount = history.resume_after_crash(pair.leader.server());
    let hold = without_store(&mut pair, puts_segment, |_| {
        let file = format!("synced {}", rng.word());
        assert!([Op::Create(file), Op::Fsync].into_iter().all(|op| history.send(&mut mount, op)));
    });
    pair.leader.node.endpoint().take_requests();
    pair.standby.kill();
    pair.leader.until("has lost its standby", |status| status.mode == Some(Mode::Solo));
    let has_swapped = || pair.leader.node.endpoint().requests().iter().any(swaps_marker);
    assert!(!within(A_WHILE, has_swapped), "the marker has changed before the upload");
    pair.leader.node.endpoint().clear_hook();
    hold.release();
    history.send(&mut mount, Op::Create("on the way to Solo".into()));

    let hold = pair.leader.node.hold(puts_segment);
    history.send(&mut mount, Op::Create("in Solo".into()));
    assert_fsync_needs_the_bucket(&pair, &mut mount, hold);
    history.send(&mut mount, Op::Fsync);
    pair.leader.kill();
    fs::remove_dir_all(pair.leader.journal_dir()).unwrap();
    fs::write(pair.leader.journal_dir(), "no directory can be made here").unwrap();
    pair.leader.start();
    pair.leader.until_serving();
    history.resume_after_crash(pair.leader.server());
}

#[test]
fn clients_notice_neither_takeovers_nor_journals_being_turned_off_and_on() {
    let mut pair = start(Setup::ROOMY, 4);
    let (load, token) = (Load::start(&pair), pair.leader.token());
    pair.kill_leader();
    pair.until_takeover();
    pair.rejoin();
    for mib in [None, Some(4)] {
        for _ in 0..2 {
            pair.standby.stop();
            pair.standby.journal_mib = mib;
            pair.standby.configure_paired("standby");
            pair.rejoin();
            load.until_progress();
            pair.switch_over();
            pair.until_connected();
        }
        pair.leader.until("does as it is told", |status| status.journals == mib.map(|_| true));
    }
    assert_eq!(pair.leader.token(), token);
    load.finish(&pair.leader);
}

#[test]
fn with_sync_writes_every_answer_rests_on_the_journals() {
    let setup = Setup { sync_writes: true, ..Setup::ROOMY };
    let mut pair = start(setup, 4);
    let (mut mount, mut model) = (pair.leader.mount(), Model::default());
    let _lost = without_store(&mut pair, is_put, |pair| {
        mount.run(&mut model, [Op::Create(format!("file {:?}", pair.leader.status().positions.head))]);
    });
    pair.kill_both();
    pair.leader.node.endpoint().clear_hook();
    pair.leader.start();
    pair.leader.until_serving();
    pair.leader.mount().assert_holds(&model);
}
