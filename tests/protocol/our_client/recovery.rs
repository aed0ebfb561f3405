//! Calls, handles and unsynced changes across restarts and broken connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use zf_client::{Access, Changes, Client, Errno, Error, File, Identity, Lock, Options};
use zf_harness::{Server, Site};
use zf_wire::{Dialect, Reply, Request};

use super::load::Load;
use super::proxy::Verdict;
use super::rig::{Rig, contents, errno, open, options};
use crate::support::{BINARY, Test, eventually, restart};

in_both_dialects!(
    calls_block_through_an_outage,
    changes_take_effect_once_over_connections_that_break,
    fsync_fails_for_just_what_a_crash_may_have_lost,
    handles_and_locks_outlive_restarts,
    a_replay_that_is_cut_publishes_nothing,
    a_handle_that_cannot_be_restored_is_stale,
);

fn calls_block_through_an_outage(mut rig: Rig) -> Test {
    let client = rig.client();
    let file = open(&client, "file");
    rig.proxy.close();
    let write = file.node().write(0, "data".into());
    let creating = thread::spawn(move || client.create_dir("dir", 0o755));
    rig.restart(Server::stop);
    thread::sleep(Duration::from_millis(100));
    assert!(!write.is_ready() && !creating.is_finished());
    rig.proxy.open();
    write.wait().and(creating.join().unwrap())?;
    assert_eq!(contents(&file)?, b"data");
    Ok(())
}

fn changes_take_effect_once_over_connections_that_break(rig: Rig) -> Test {
    let (client, mutations) = (rig.client(), Arc::new(AtomicUsize::new(0)));
    let counted = mutations.clone();
    rig.proxy.judge(move |tag, request| {
        match Dialect::F.has_envelope(request.kind()).then(|| counted.fetch_add(1, SeqCst) % 37) {
            Some(5 | 23) => Verdict::CutAfter,
            Some(14) => Verdict::CutBefore,
            Some(30) => Verdict::reply(tag, Reply::Lerror { ecode: 107 }),
            _ => Verdict::Pass,
        }
    });
    let load = Load::start(&client);
    eventually("many connections have broken", || mutations.load(SeqCst) > 400 || load.has_failed());
    load.finish();
    Ok(())
}

#[test]
fn changes_take_effect_once_across_crashes() -> Test {
    let site = Site::new(BINARY);
    let mut server = site.configure(0.25, "[lsm]\nsync_writes = true").start();
    let client = Client::connect_with(site.socket().to_str().unwrap(), options())?;
    let load = Load::start(&client);
    for _ in 0..3 {
        load.until_progress();
        server = restart(&site, server, Server::kill);
    }
    load.finish();
    client.sync()?;
    Ok(())
}

fn fsync_fails_for_just_what_a_crash_may_have_lost(mut rig: Rig) -> Test {
    let client = rig.client();
    let names = ["added", "moved from", "moved to", "quiet"];
    names.into_iter().try_for_each(|dir| client.create_dir(dir, 0o755))?;
    let [added, from, to, quiet] = names.map(|dir| client.open(dir).unwrap());
    let [written, twin, synced, moved] =
        ["quiet/written", "quiet/written", "quiet/synced", "moved from/file"].map(|path| open(&client, path));
    written.node().write_at(0, b"kept")?;
    rig.restart(Server::stop);
    written.sync().and(added.sync()).and(client.sync())?;

    synced.node().write_at(0, b"safe")?;
    synced.sync()?;
    written.node().write_at(0, b"lost")?;
    client.create_dir("added/dir", 0o755)?;
    client.rename("moved from/file", "moved to/file")?;
    rig.restart(Server::kill);

    let is_lost = |file: &File| file.sync().inspect_err(|error| assert!(matches!(error, Error::WritesLost))).is_err();
    assert_eq!([&synced, &moved, &quiet].map(is_lost), [false; 3]);
    assert_eq!(errno(client.sync()), Errno::STALE);
    client.sync()?;
    // A write does not hide a loss, but ends one that has been reported. Other handles still hear of it, once.
    written.node().write_at(0, b"anew")?;
    assert_eq!([&written, &written, &added, &from, &to].map(is_lost), [true; 5]);
    written.node().write_at(0, b"anew")?;
    assert_eq!([&written, &twin, &twin].map(is_lost), [false, true, false]);
    Ok(())
}

fn handles_and_locks_outlive_restarts(mut rig: Rig) -> Test {
    let client = rig.client();
    let [locked, unlinked] = ["locked", "unlinked"].map(|path| open(&client, path));
    // More than one window of the replay.
    let opening: Vec<_> = (0..1100).map(|_| locked.node().open(Access::Read)).collect();
    let many: Vec<_> = opening.into_iter().map(|(node, opened)| opened.wait().map(|()| node).unwrap()).collect();
    assert!(locked.try_lock(0..=9, true)? && locked.try_lock(Lock::FLOCK, false)?);
    unlinked.node().write_at(0, b"data")?;
    client.remove_file("unlinked")?;
    for end in [Server::stop, Server::kill, Server::stop] {
        client.sync()?;
        rig.restart(end);
        assert_eq!(contents(&unlinked)?, b"data");
        many.iter().step_by(50).try_for_each(|node| node.read(0, 1).wait().map(drop))?;
    }
    let rival = open(&rig.other_client(), "locked");
    assert!(!rival.try_lock(9..=9, false)? && !rival.try_lock(Lock::FLOCK, true)?);
    assert!(rival.try_lock(10..=10, true)? && rival.try_lock(Lock::FLOCK, false)?);
    Ok(())
}

fn a_replay_that_is_cut_publishes_nothing(rig: Rig) -> Test {
    let client = rig.client();
    let files = ["a", "b", "c"].map(|path| open(&client, path));
    files.iter().try_for_each(|file| file.lock(0..=9, true))?;
    rig.proxy.close();
    let writes = files.each_ref().map(|file| file.node().write(0, "data".into()));

    // Attempts end at their second rebind, open and lock in turn, each after being told that the first file is gone.
    let (is_early, mut attempt, mut seen) = (Arc::new(AtomicBool::new(false)), 0, [0; 3]);
    let early = is_early.clone();
    rig.proxy.judge(move |tag, request| {
        let step = match request {
            Request::Version { .. } => {
                seen = [0; 3];
                return Verdict::Pass;
            }
            Request::Rebind { .. } => 0,
            Request::Lopen { .. } => 1,
            Request::Lock { .. } => 2,
            _ => {
                early.fetch_or(matches!(request, Request::Write { .. }) && attempt < 3, SeqCst);
                return Verdict::Pass;
            }
        };
        seen[step] += 1;
        match (step, seen[step]) {
            (0, 1) if attempt < 3 => Verdict::reply(tag, Reply::Lerror { ecode: 2 }),
            (_, 2) if step == attempt => {
                attempt += 1;
                if step == 1 { Verdict::reply(tag, Reply::Lerror { ecode: 108 }) } else { Verdict::CutBefore }
            }
            _ => Verdict::Pass,
        }
    });
    rig.proxy.open();
    writes.into_iter().try_for_each(|write| write.wait())?;
    assert!(!is_early.load(SeqCst));
    let other = rig.other_client();
    assert!(["a", "b", "c"].iter().all(|path| !open(&other, path).try_lock(0..=0, false).unwrap()));
    Ok(())
}

fn a_handle_that_cannot_be_restored_is_stale(rig: Rig) -> Test {
    let root = rig.other_client();
    ["denied", "allowed", "removed"].into_iter().try_for_each(|path| root.write(path, "data"))?;
    let client = rig.client_with(Options { identity: Identity::new(7, 7), ..options() });
    let (denied, allowed, (removed, _)) =
        (client.open("denied")?, client.open("allowed")?, client.resolve("removed", true)?);
    rig.proxy.close();
    root.change("denied", &Changes { permissions: Some(0o600), ..Default::default() })?;
    root.remove_file("removed")?;
    rig.proxy.open();
    assert!(matches!(contents(&denied), Err(Error::HandleLost)));
    assert_eq!([errno(denied.sync()), errno(removed.metadata().wait().map(drop))], [Errno::STALE; 2]);
    assert_eq!(contents(&allowed)?, b"data");
    Ok(())
}
