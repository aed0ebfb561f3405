//! A second server opens the volume while the first still runs. `pauses` does so at every step; these are by name.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use zf_harness::{Errno, ROOT, Signal};
use zf_test_s3::{Action, Hold, Method, Preconditions, Support};

use crate::kit::{KIB, MIB, Mount, Op, Setup};
use crate::support::{COLLECTING, Volume, is, name, puts_seal, redis_url, side_by_side, until, until_reached, within};

on_every_bucket!(a_paused_leader_stays_fenced_after_its_segments_are_collected, a_busy_leader_is_deposed_mid_request);

fn a_paused_leader_stays_fenced_after_its_segments_are_collected(mut volume: Volume) {
    let mut leader = volume.start(COLLECTING);
    volume.add(&mut leader, "file", MIB);
    leader.server.signal(Signal::STOP);
    // For the second successor, the leader's seal is ancient history.
    for _ in 0..2 {
        let (old, mut successor) = (volume.segments_over(MIB), volume.start(COLLECTING));
        volume.write(&mut successor, "file", 0, MIB);
        volume.until_deleted(&old);
        successor.until_collections_pass(0);
        successor.stop();
    }
    leader.server.signal(Signal::CONT);
    leader.assert_deposed();
    assert!(volume.seals().len() >= 2);
    volume.assert_intact();
}

fn a_busy_leader_is_deposed_mid_request(volume: Volume) {
    let mut leader = volume.start(Setup::ROOMY);
    let synced = [const { AtomicUsize::new(0) }; 4];
    let mut successor = thread::scope(|scope| {
        for (client, synced) in synced.iter().enumerate() {
            let [mut mount, mut bystander] = [(); 2].map(|()| Mount::new(&leader.server));
            scope.spawn(move || {
                let mut add = |number| {
                    mount.apply(&Op::Create(format!("{client}-{number}"))).and_then(|()| mount.apply(&Op::Fsync))
                };
                while add(synced.load(Ordering::SeqCst)).is_ok() {
                    synced.fetch_add(1, Ordering::SeqCst);
                }
                assert_eq!(bystander.client.stat(ROOT).map(drop), Err(Errno::NOTCONN), "it answered after an error");
            });
        }
        until("every client is busy", || synced.iter().all(|count| count.load(Ordering::SeqCst) > 3));
        let successor = volume.start(Setup::ROOMY);
        if !within(Duration::from_secs(60), || leader.server.status().is_some()) {
            leader.server.signal(Signal::KILL);
        }
        successor
    });
    assert_eq!(leader.server.wait().code(), Some(1));
    assert!(leader.server.log().contains("another server"));
    let names = successor.mount.client.list(ROOT).unwrap();
    for (client, synced) in synced.into_iter().enumerate() {
        let lost = (0..synced.into_inner()).find(|number| !names.contains(&format!("{client}-{number}")));
        assert_eq!(lost, None, "client {client} lost a synced file");
    }
}

#[test]
fn a_late_seal_moves_past_what_the_leader_wrote_meanwhile() {
    let mut volume = Volume::new();
    let mut leader = volume.start(COLLECTING);
    volume.add(&mut leader, "before", MIB);
    leader.until_collections_pass(0);

    let (node, hold, index) = (volume.node(Setup::ROOMY), Hold::new(), leader.node.hold_index());
    node.endpoint().once(puts_seal, Action::HoldBefore(hold.clone()));
    let starting = node.site.spawn(node.site.command());
    until_reached(&hold);
    // The seal's name is taken by data that becomes garbage at once, so the leader would like to delete it.
    let collections = leader.collections();
    for _ in 0..3 {
        volume.write(&mut leader, "before", 0, MIB);
        volume.run(&mut leader, [Op::Fsync]);
    }
    index.release();
    until("the leader ends or collects", || leader.server.status().is_some() || leader.collections() > collections);
    hold.release();

    Mount::new(&starting.finish().unwrap()).assert_holds(&volume.model);
    leader.assert_deposed();
}

/// Old manifests are deleted, unlike seals, so this PUT succeeds although another server has long since won its name.
#[test]
fn a_late_manifest_whose_name_was_collected_confers_nothing() {
    side_by_side(&["while starting", "while collecting"], 2, |&when| {
        let mut volume = Volume::new();
        volume.store(&["file"], MIB);
        let late = volume.node(COLLECTING);
        let hold_manifests = || late.hold(|request| is(request, Method::Put, "index/manifest/"));
        let (hold, starting, serving) = if when == "while starting" {
            (hold_manifests(), Some(late.site.spawn(late.site.command())), None)
        } else {
            let (server, hold) = (late.site.start(), hold_manifests());
            Mount::new(&server).run(&mut volume.model, [Op::write("file", 0, volume.rng.noise(MIB)), Op::Fsync]);
            (hold, None, Some(server))
        };
        until_reached(&hold);
        let signal = |signal| {
            starting.iter().for_each(|server| server.signal(signal));
            serving.iter().for_each(|server| server.signal(signal));
        };
        signal(Signal::STOP);
        let manifest = late.take(|request| is(request, Method::Put, "index/manifest/")).pop().unwrap();

        let mut successor = volume.start(COLLECTING);
        volume.add(&mut successor, "the successor's", MIB);
        until("the name is free again", || !volume.medium.list("index/manifest").contains_key(name(&manifest)));
        hold.release();
        until("the manifest lands", || hold.waiting() == 0);
        signal(Signal::CONT);

        // One that was still starting may try again and take over, which is safe if it does so properly.
        let late_server = serving.or_else(|| starting.unwrap().finish().ok());
        let mut mounts: Vec<_> = late_server.iter().flat_map(|server| Mount::try_below(server, "")).collect();
        let ops = [Op::Create("last".into()), Op::Fsync];
        let mounts = mounts.iter_mut().chain([&mut successor.mount]);
        let winners = mounts.filter_map(|mount| ops.iter().try_for_each(|op| mount.apply(op)).ok()).count();
        assert_eq!(winners, 1);
        volume.model.apply(&ops[0]).unwrap();
        volume.assert_intact();
    });
}

/// It finds segments of an epoch that its index does not know, as it would after the index was rolled back.
#[test]
fn a_start_that_is_overtaken_reports_no_damage() {
    let mut volume = Volume::new();
    volume.store(&["file"], KIB);
    let (late, hold, mut is_paused) = (volume.node(Setup::ROOMY), Hold::new(), false);
    let held = hold.clone();
    // The index's polls are still being retried when the listing comes back.
    late.endpoint().set_hook(move |request| match is(request, Method::List, "log") {
        true => {
            is_paused = true;
            Action::HoldBefore(held.clone())
        }
        false if is_paused => Action::Refuse(503),
        false => Action::Serve,
    });
    let starting = late.site.spawn(late.site.command());
    until_reached(&hold);
    late.take(|_| true);
    volume.store(&["the successor's"], KIB);
    within(Duration::from_secs(2), || late.endpoint().requests().len() > 3);
    late.endpoint().clear_hook();
    hold.release();
    let Err(message) = starting.finish() else { panic!("the server started") };
    assert!(!message.contains("damaged"), "{message}");
    volume.assert_intact();
}

#[test]
fn of_two_servers_that_make_a_volume_the_loser_is_told_so() {
    let mut volume = Volume::new();
    let late = volume.node(Setup::ROOMY);
    let hold = late.hold(|request| is(request, Method::Put, "index/manifest/"));
    let starting = late.site.spawn(late.site.command());
    until_reached(&hold);
    let mut winner = volume.start(Setup::ROOMY);
    hold.release();
    let Err(message) = starting.finish() else { panic!("the server started") };
    // On a very slow machine it gives up on the store first.
    assert!(message.contains("another server") || message.contains("no answer"), "{message}");
    volume.add(&mut winner, "file", KIB);
    volume.assert_intact();
}

#[test]
fn a_put_that_arrives_after_the_seal_is_not_acknowledged() {
    let mut volume = Volume::new();
    let mut leader = volume.start(Setup::ROOMY);
    volume.add(&mut leader, "kept", 10 * KIB);
    let (hold, index, mut mount) = (Hold::new(), Hold::new(), Mount::new(&leader.server));
    let holds = (hold.clone(), index.clone());
    // The index would give the successor away before the seal has its turn.
    leader.node.endpoint().set_hook(move |request| {
        Action::HoldBefore(if name(request).starts_with("log") { holds.0.clone() } else { holds.1.clone() })
    });
    mount.apply(&Op::Create("lost".into())).unwrap();
    let fsync = thread::spawn(move || mount.apply(&Op::Fsync));
    until_reached(&hold);
    let mut successor = volume.start(Setup::ROOMY);
    hold.release();
    assert_eq!(fsync.join().unwrap(), Err(Errno::NOTCONN));
    index.release();
    leader.assert_deposed();
    volume.add(&mut successor, "later", 10 * KIB);
    volume.assert_intact();
}

#[test]
fn service_resumes_by_itself_after_the_store_pauses() {
    let outages = ["silence", "503", "403", "closed connections"];
    side_by_side(&outages, outages.len(), |&outage| {
        let mut volume = Volume::new();
        volume.store(&["cold"], MIB);
        let mut running = volume.start(COLLECTING);
        volume.add(&mut running, "file", MIB);
        let (hold, mut syncer, mut reader) = (Hold::new(), Mount::new(&running.server), Mount::new(&running.server));
        let action = match outage {
            "silence" => Action::HoldBefore(hold.clone()),
            status => status.parse().map_or(Action::Disconnect, Action::Refuse),
        };
        running.node.endpoint().always(|_| true, action);

        volume.write(&mut running, "file", 0, 5 * MIB);
        let fsync = thread::spawn(move || syncer.apply(&Op::Fsync));
        let read = thread::spawn(move || reader.read(&"cold".into(), 0, MIB));
        assert!(!within(Duration::from_secs(12), || fsync.is_finished() || read.is_finished()));
        running.node.endpoint().clear_hook();
        hold.release();

        assert_eq!(fsync.join().unwrap(), Ok(()));
        assert!(read.join().unwrap() == Ok(volume.model.contents(&"cold".into()).read(0, MIB)));
        running.until_collections_pass(0);
        running.kill();
        volume.assert_intact();
    });
}

#[test]
#[ignore = "needs Redis"]
fn redis_fences_a_store_that_has_no_conditions() {
    let mut volume = Volume::new();
    let start = |volume: &Volume| {
        let node = volume.node(Setup::ROOMY).with(|site| site.storage.aws.extend([("conditional_put", redis_url())]));
        let none = Support::NotImplemented;
        node.endpoint().set_preconditions(Preconditions { if_none_match: none, if_match: none });
        node.start()
    };
    let mut leader = start(&volume);
    volume.add(&mut leader, "first", MIB);
    let mut successor = start(&volume);
    leader.assert_deposed();
    volume.add(&mut successor, "second", MIB);
    start(&volume).mount.assert_holds(&volume.model);
}
