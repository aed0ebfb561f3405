//! Programs on a FUSE mount notice nothing of a failover but the pause.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use zf_harness::{Mounted, may_mount};

use crate::support::{InFlight, Pair, until};

/// Each round appends, with the write behind, and makes changes that would fail if they were applied twice.
fn work(mount: &Mounted, rounds: &AtomicUsize, must_stop: &AtomicBool) -> io::Result<()> {
    // A process that another test starts would inherit our files, and wait out our outage to close them.
    // SAFETY: it gives this thread an empty table of its own, and the thread uses only what it opens from here on.
    assert_eq!(unsafe { libc::close_range(3, u32::MAX, libc::CLOSE_RANGE_UNSHARE as i32) }, 0);
    let mut log = File::options().append(true).create(true).open(mount.join("log"))?;
    while !must_stop.load(SeqCst) {
        let round = rounds.load(SeqCst);
        log.write_all(format!("{round}\n").as_bytes())?;
        File::create_new(mount.join("new"))?.write_all(round.to_string().as_bytes())?;
        fs::rename(mount.join("new"), mount.join("latest"))?;
        fs::create_dir(mount.join("dir")).and_then(|()| fs::remove_dir(mount.join("dir")))?;
        rounds.fetch_add(1, SeqCst);
        thread::sleep(Duration::from_millis(10));
    }
    log.sync_all()
}

#[test]
fn open_files_and_locks_outlast_a_kill_and_a_switchover() {
    if !may_mount() {
        return;
    }
    let mut pair = Pair::start();
    let targets = format!("{},{}", pair.standby.address(), pair.leader.address());
    let [mount, other] = [(); 2].map(|()| Mounted::start(env!("CARGO_BIN_EXE_zerofs-fast"), &targets, &[]));
    fs::write(mount.join("locked"), "contents").unwrap();
    let [holder, rival] = [&mount, &other].map(|mount| File::open(mount.join("locked")).unwrap());
    holder.lock().unwrap();

    let (rounds, must_stop) = (AtomicUsize::new(0), AtomicBool::new(false));
    let faults: [fn(&mut Pair); 3] = [
        |_| {},
        |pair| {
            pair.kill_leader_with(InFlight::Accepted);
            pair.until_takeover();
            pair.rejoin();
        },
        Pair::switch_over,
    ];
    thread::scope(|scope| {
        scope.spawn(|| work(&mount, &rounds, &must_stop).unwrap());
        let driver = scope.spawn(|| {
            for fault in faults {
                fault(&mut pair);
                let goal = rounds.load(SeqCst) + 5;
                until("the work goes on", || rounds.load(SeqCst) >= goal);
                assert!(rival.try_lock().is_err(), "the lock was lost");
            }
        });
        let outcome = driver.join();
        must_stop.store(true, SeqCst);
        outcome.unwrap();
    });

    let (rounds, mut contents) = (rounds.into_inner(), [0; 8]);
    let log: String = (0..rounds).map(|round| format!("{round}\n")).collect();
    assert_eq!(fs::read_to_string(other.join("log")).unwrap(), log);
    assert_eq!(fs::read_to_string(other.join("latest")).unwrap(), (rounds - 1).to_string());
    holder.read_exact_at(&mut contents, 0).and_then(|()| holder.unlock()).unwrap();
    assert_eq!(&contents, b"contents");
    rival.try_lock().unwrap();
}
