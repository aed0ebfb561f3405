//! Locks: between the owners of one client, and for a client that has been away.

use std::net::Shutdown;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use zf_client::{Errno, Error, Lock, LockOwner};
use zf_harness::Server;
use zf_wire::{Dialect, Request};

use super::proxy::Verdict;
use super::rig::{Rig, contents, errno, open};
use crate::support::{Test, eventually};

in_both_dialects!(owners_within_a_client_are_kept_apart, a_lock_that_another_holds_is_lost_with_the_writes_under_it);

fn owners_within_a_client_are_kept_apart(rig: Rig) -> Test {
    let client = rig.client();
    let (first, second, rival) = (open(&client, "file"), open(&client, "file"), open(&rig.other_client(), "file"));
    let is_free = |byte| rival.try_lock(byte..=byte, true).and_then(|got| rival.unlock(byte..=byte).map(|()| got));
    assert!(first.try_lock(0..=9, false)? && second.try_lock(5..=14, false)?);
    assert!(!second.try_lock(9..=9, true)? && second.try_lock(10..=14, true)? && !first.try_lock(14..=20, false)?);
    let wanted = Lock { range: 12..=30, exclusive: false, pid: 1 };
    for node in [first.node(), rival.node()] {
        assert_eq!(node.blocker(LockOwner::unique(), &wanted)?.map(|lock| lock.range), Some(10..=14));
    }
    // The server has all these locks on the handle that is closed here.
    drop(first);
    assert_eq!([is_free(4)?, is_free(5)?, is_free(14)?, is_free(15)?], [true, false, false, true]);

    assert!(second.try_lock(Lock::ALL_BYTES, true)? && rival.try_lock(Lock::FLOCK, true)?);
    let waiting = thread::spawn(move || open(&client, "file").lock(0..=0, true));
    drop(second);
    waiting.join().unwrap()?;
    assert!(is_free(0)? && is_free(5)?);
    Ok(())
}

fn a_lock_that_another_holds_is_lost_with_the_writes_under_it(rig: Rig) -> Test {
    lose_a_lock(&rig, false)
}

#[test]
fn a_lock_that_another_has_taken_and_released_is_lost_too() -> Test {
    lose_a_lock(&Rig::start(Dialect::F), true)
}

fn lose_a_lock(rig: &Rig, releases: bool) -> Test {
    let (client, rival) = (rig.client(), open(&rig.other_client(), "file"));
    let [file, twin, spared] = ["file", "file", "spared"].map(|path| open(&client, path));
    assert!(file.try_lock(0..=9, true)? && spared.try_lock(0..=9, true)?);
    rig.proxy.close();
    let writes = [&file, &twin].map(|file| file.node().write(0, "stale".into()));
    rival.lock(5..=5, true)?;
    rival.node().write_at(0, b"fresh")?;
    if releases {
        rival.unlock(5..=5)?;
    }
    rig.proxy.open();
    writes.into_iter().for_each(|write| assert!(matches!(write.wait(), Err(Error::LockLost))));
    assert_eq!([errno(file.unlock(0..=9)), errno(twin.sync())], [Errno::STALE; 2]);
    assert_eq!(contents(&rival)?, b"fresh");
    spared.node().write_at(0, b"data")?;

    let again = open(&client, "file");
    assert!(again.try_lock(0..=4, true)?);
    drop((file, twin));
    assert!(!rival.try_lock(0..=0, true)?);
    Ok(())
}

#[test]
fn a_client_does_not_wait_for_its_own_dead_connection() -> Test {
    let rig = Rig::start(Dialect::F);
    let (file, rival) = (open(&rig.client(), "file"), open(&rig.other_client(), "file"));
    assert!(file.try_lock(0..=9, true)?);
    let _dead = rig.proxy.close_unnoticed();
    rig.proxy.open();
    file.node().write_at(0, b"data")?;
    assert!(!rival.try_lock(0..=9, true)?);
    file.unlock(0..=9)?;
    assert!(rival.try_lock(0..=9, true)?);
    Ok(())
}

#[test]
fn without_our_dialect_it_waits_for_that_and_keeps_the_lock() -> Test {
    let rig = Rig::start(Dialect::Z);
    let (file, rival) = (open(&rig.client(), "file"), open(&rig.other_client(), "file"));
    assert!(file.try_lock(0..=9, true)?);
    let (dead, mut questions) = (rig.proxy.close_unnoticed(), 0);
    let observer = rig.other_client().open("file")?;
    // The second time, the old lock goes between the refusal and the question of whose it is.
    rig.proxy.judge(move |_, request| {
        questions += usize::from(matches!(request, Request::Getlock { .. }));
        if matches!(request, Request::Getlock { .. }) && questions == 2 {
            dead.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
            let wanted = Lock { range: 0..=0, exclusive: true, pid: 0 };
            eventually("it is free", || observer.node().blocker(LockOwner::unique(), &wanted).unwrap().is_none());
        }
        Verdict::Pass
    });
    rig.proxy.open();
    file.node().write_at(0, b"data")?;
    assert!(!rival.try_lock(0..=9, true)?);
    Ok(())
}

#[test]
fn an_unlock_whose_reply_went_missing_is_no_loss() -> Test {
    let rig = Rig::start(Dialect::F);
    let (file, rival) = (open(&rig.client(), "file"), open(&rig.other_client(), "file"));
    assert!(file.try_lock(0..=9, true)?);
    let mut locks = 0;
    rig.proxy.judge(move |_, request| match request {
        Request::Lock { .. } if locks == 0 => {
            locks += 1;
            Verdict::CutAfter
        }
        Request::Version { .. } => rival.lock(0..=9, true).map(|()| Verdict::Pass).unwrap(),
        _ => Verdict::Pass,
    });
    file.unlock(0..=9)?;
    file.metadata()?;
    Ok(())
}

#[test]
fn a_lock_that_was_restored_and_then_released_is_no_loss() -> Test {
    let rig = Rig::start(Dialect::F);
    let (file, rival) = (open(&rig.client(), "file"), open(&rig.other_client(), "file"));
    assert!(file.try_lock(0..=0, true)? && file.try_lock(5..=5, true)?);
    for _ in 0..2 {
        rig.proxy.close();
        rig.proxy.open();
        file.metadata()?;
        file.unlock(0..=0)?;
        assert!(rival.try_lock(0..=0, true)? && !rival.try_lock(5..=5, true)?);
    }
    Ok(())
}

#[test]
fn the_next_server_knows_whose_lock_the_last_gave_away() -> Test {
    let mut rig = Rig::start(Dialect::F);
    let client = rig.client();
    let (file, rival) = (open(&client, "file"), open(&rig.other_client(), "file"));
    assert!(file.try_lock(0..=9, true)?);
    rig.proxy.close();
    rival.lock(0..=9, true)?;
    assert_eq!(rival.node().xattr_names().wait()?.len(), 0);
    drop(rival);
    rig.restart(Server::kill);
    rig.proxy.open();
    assert!(matches!(file.node().write_at(0, b"stale"), Err(Error::LockLost)));

    let again = open(&client, "file");
    assert!(again.try_lock(0..=9, true)?);
    rig.restart(Server::stop);
    again.node().write_at(0, b"fresh")?;
    Ok(())
}

#[test]
fn a_restart_keeps_a_lock_from_a_rival_that_is_back_first() -> Test {
    let mut rig = Rig::start(Dialect::F);
    let (file, rival) = (open(&rig.client(), "file"), open(&rig.other_client(), "file"));
    assert!(file.try_lock(0..=9, true)?);
    let (go, gate) = mpsc::channel::<()>();
    rig.proxy.judge(move |_, request| {
        if matches!(request, Request::Lock { .. }) {
            let _ = gate.recv();
        }
        Verdict::Pass
    });
    rig.restart(Server::stop);
    rival.metadata()?;
    let trying = thread::spawn(move || rival.try_lock(0..=9, true));
    thread::sleep(Duration::from_millis(20));
    drop(go);
    assert!(!trying.join().unwrap()?);
    file.node().write_at(0, b"data")?;
    Ok(())
}

#[test]
fn a_lock_is_lost_to_a_rival_that_has_restored_it_and_after_a_server_that_we_missed() -> Test {
    let mut rig = Rig::start(Dialect::F);
    let client = rig.client();
    let (taken, rival) = (open(&client, "taken"), open(&rig.other_client(), "taken"));
    assert!(taken.try_lock(0..=9, true)?);
    rig.proxy.close();
    rival.lock(0..=9, true)?;
    rig.restart(Server::stop);
    rival.metadata().and(rival.unlock(0..=9))?;
    rig.proxy.open();
    assert!(matches!(taken.metadata(), Err(Error::LockLost)));

    let (locked, plain) = (open(&client, "locked"), open(&client, "plain"));
    assert!(locked.try_lock(0..=9, true)?);
    rig.proxy.close();
    rig.restart(Server::stop);
    rig.restart(Server::stop);
    rig.proxy.open();
    assert!(matches!(locked.metadata(), Err(Error::LockLost)) && plain.metadata().is_ok());
    Ok(())
}

#[test]
fn two_holders_of_a_shared_flock_can_both_convert_it() -> crate::support::Test {
    let (_site, server) = crate::support::start();
    let create = || zf_client::Client::connect(server.address())?.create("file");
    let (first, second) = (create()?, create()?);
    let lock = |exclusive, waits| zf_client::LockOperation::Lock { exclusive, waits };
    // Asking for what is held already keeps it.
    [&first, &second, &first].into_iter().try_for_each(|file| file.flock(lock(false, false)))?;
    let waiter = std::thread::spawn(move || first.flock(lock(true, true)));
    crate::support::eventually("one of them has the lock", || {
        second.flock(lock(true, false)).is_ok() || waiter.is_finished()
    });
    drop(second);
    Ok(waiter.join().unwrap()?)
}
