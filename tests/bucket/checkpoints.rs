//! Named checkpoints: they outlast every change, can be served, and can be gone back to.

use std::collections::BTreeSet;

use zf_client::{Access, Client, OpenOptions};
use zf_harness::{Errno, ROOT};
use zf_test_s3::{Action, Method};
use zf_wire::consts::open;
use zf_wire::{Request, Str};

use crate::kit::{KIB, MIB, Op, Setup};
use crate::support::{COLLECTING, Medium, Volume, assert_says, is, until};

on_every_medium!(a_checkpoint_outlasts_overwrites_and_collection_and_is_restored_exactly);

fn a_checkpoint_outlasts_overwrites_and_collection_and_is_restored_exactly(mut volume: Volume) {
    // More than a directory's segment, so that some hold nothing else.
    let len = if matches!(volume.medium, Medium::Directory(_)) { 66 * MIB } else { 4 * MIB };
    let mut running = volume.start(COLLECTING);
    volume.churn(&mut running, 150, "first");
    volume.add(&mut running, "big", len);
    volume.run(&mut running, [Op::Create("never synced".into())]);
    running.checkpoint("create", "then");
    let (then, held) = (volume.model.clone(), volume.segments_over(MIB));

    // A start with no memory of the checkpoint must honour it too.
    let mut running = running.kill().start();
    volume.add(&mut running, "garbage", len);
    let garbage: Vec<_> =
        volume.segments_over(MIB).into_iter().filter(|name| name > held.last().unwrap()).take(1).collect();
    volume.run(&mut running, [Op::Unlink("big".into()), Op::Unlink("garbage".into())]);
    let now = volume.churn(&mut running, 150, "second");
    volume.until_deleted(&garbage);
    volume.node(Setup::TINY).start_as(&["--checkpoint", "then"]).mount.assert_tree(&then);

    assert_says(running.node.site.ask(&["checkpoint", "restore", "then"]), "the server is running");
    let node = running.stop();
    let said = node.site.ask(&["checkpoint", "restore", "then"]).unwrap();
    let mut running = node.start();
    running.mount.assert_holds(&then);

    let node = running.stop();
    node.site.ask(&["checkpoint", "restore", said.split('"').nth(1).unwrap()]).unwrap();
    node.site.ask(&["fsck", "--data"]).unwrap();
    let mut running = node.start();
    running.mount.assert_holds(&now);

    running.until_collections_pass(0);
    let stored = || volume.segments().values().sum::<usize>();
    let before = stored();
    for line in running.node.site.ask(&["checkpoint", "list"]).unwrap().lines() {
        running.checkpoint("delete", line.split_once("  ").unwrap().1);
    }
    until("its space comes back", || stored() + len / 3 < before);
    running.stop();
    volume.assert_intact();
}

#[test]
fn a_checkpoint_keeps_its_tables_when_the_index_is_compacted() {
    let mut volume = Volume::new();
    let mut running = volume.start(Setup::TINY);
    let then = volume.churn(&mut running, 100, "first");
    running.checkpoint("create", "then");
    let tables = |volume: &Volume| volume.medium.list("index/compacted").into_keys().collect::<BTreeSet<_>>();
    let old = tables(&volume);
    for round in 0..8 {
        volume.churn(&mut running, 20, &format!("round {round}"));
        running.checkpoint("create", "passing");
        running.checkpoint("delete", "passing");
    }
    let later = &tables(&volume) - &old;
    until("later tables have been compacted and deleted", || !later.is_subset(&tables(&volume)));
    volume.node(Setup::TINY).start_as(&["--checkpoint", "then"]).mount.assert_tree(&then);
}

#[test]
fn clients_of_a_restored_volume_get_estale_and_never_another_file() {
    let volume = Volume::on(Medium::directory());
    let mut running = volume.start(Setup { sync_writes: true, ..Setup::ROOMY });
    let client = Client::connect(&format!("unix:{}", running.node.site.socket().display())).unwrap();
    let create =
        |path| client.open_with(path, OpenOptions { access: Access::ReadWrite, create: true, ..Default::default() });
    let older = create("older").unwrap();
    running.checkpoint("create", "then");
    let newer = create("newer").unwrap();
    [&older, &newer].into_iter().for_each(|file| file.node().write_at(0, b"undone").unwrap());
    let lost =
        running.mount.client.walk(ROOT, "newer").and_then(|fid| running.mount.client.stat(fid)).unwrap().qid.path;

    let node = running.stop();
    node.site.ask(&["checkpoint", "restore", "then"]).unwrap();
    let mut running = node.start();
    (0..100).for_each(|number| running.mount.apply(&Op::Create(number.to_string())).unwrap());
    assert!(running.mount.created.iter().all(|ino| *ino > lost));
    let rebind = Request::Rebind {
        fid: running.mount.client.new_fid(),
        inode: lost,
        root: 0,
        flags: 0,
        uname: Str(b""),
        n_uname: 0,
    };
    assert!(running.mount.client.call(rebind).is_err());
    assert_eq!(newer.node().read(0, 9).wait().unwrap_err().errno(), Errno::STALE);
    assert_eq!(older.sync().unwrap_err().errno(), Errno::STALE);
    assert_eq!(older.node().read(0, 9).wait().unwrap(), "");
}

#[test]
fn a_restore_that_is_cut_off_at_any_write_has_happened_wholly_or_not_at_all() {
    let mut original = Volume::new();
    let mut running = original.start(Setup::ROOMY);
    let then = original.churn(&mut running, 60, "first");
    running.checkpoint("create", "then");
    let now = original.churn(&mut running, 60, "second");
    running.stop();

    let mut outcomes = Vec::new();
    for writes in 1.. {
        let volume = Volume::new();
        original.medium.list("").into_keys().for_each(|name| volume.medium.put(&name, original.medium.get(&name)));
        let (node, mut seen) = (volume.node(Setup::ROOMY), 0);
        let hold = node.hold(move |request| {
            seen += usize::from(is(request, Method::Put, "index/manifest"));
            seen > writes
        });
        let mut restore = node.site.spawn(node.site.command_of(&["checkpoint", "restore", "then"])).at("");
        until("it is held or done", || hold.arrived() > 0 || restore.status().is_some());
        let is_done = restore.status().is_some_and(|status| status.success());
        drop(restore);

        let mut server = volume.start(Setup::ROOMY);
        outcomes.push(server.mount.client.walk(ROOT, "second").is_err());
        server.mount.assert_holds(if outcomes[writes - 1] { &then } else { &now });
        if is_done {
            break;
        }
    }
    assert!(outcomes.is_sorted() && !outcomes[0] && outcomes.ends_with(&[true; 3]), "{outcomes:?}");
}

#[test]
fn a_restore_that_has_the_volume_waits_out_the_failures_of_the_store() {
    let mut volume = Volume::new();
    let mut running = volume.start(Setup::ROOMY);
    let then = volume.churn(&mut running, 20, "first");
    running.checkpoint("create", "then");
    volume.churn(&mut running, 20, "second");
    running.stop();

    // A server's start would give up on such a refusal.
    let node = volume.node(Setup::ROOMY);
    node.endpoint().once(|request| is(request, Method::Put, "index/compacted"), Action::Refuse(403));
    node.site.ask(&["checkpoint", "restore", "then"]).unwrap();
    assert!(node.endpoint().requests().iter().filter(|it| is(it, Method::Put, "index/compacted")).count() > 1);
    volume.start(Setup::ROOMY).mount.assert_holds(&then);
}

#[test]
fn a_bucket_whose_server_may_be_running_is_restored_only_by_force() {
    let mut volume = Volume::new();
    let mut running = volume.start(Setup::ROOMY);
    let then = volume.churn(&mut running, 10, "first");
    running.checkpoint("create", "then");
    volume.add(&mut running, "later", KIB);

    let elsewhere = volume.node(Setup::ROOMY);
    assert_says(elsewhere.site.ask(&["checkpoint", "restore", "then"]), "--force");
    assert_says(elsewhere.site.ask(&["checkpoint", "restore", "other", "--force"]), "no checkpoint named \"other\"");
    volume.add(&mut running, "undisturbed", KIB);
    elsewhere.site.ask(&["checkpoint", "restore", "then", "--force"]).unwrap();
    running.assert_deposed();
    elsewhere.start().mount.assert_holds(&then);
}

#[test]
fn a_served_checkpoint_changes_nothing_and_ends_with_it() {
    let mut volume = Volume::new();
    let mut running = volume.start(Setup::ROOMY);
    volume.add(&mut running, "file", KIB);
    running.checkpoint("create", "then");

    let mut reader = volume.node(Setup::ROOMY).start_as(&["--checkpoint", "then"]);
    let client = &mut reader.mount.client;
    assert_eq!(
        (client.mkdir(ROOT, "new", 0o755), client.open(ROOT, "file", open::RDWR)),
        (Err(Errno::ROFS), Err(Errno::ROFS))
    );
    let file = client.open(ROOT, "file", open::RDONLY).unwrap();
    assert_eq!((client.read(file, 0, 9999).unwrap().len(), client.fsync(file)), (KIB, Ok(())));
    assert_eq!(reader.node.take(|request| [Method::Put, Method::Delete].contains(&request.method)), []);

    running.checkpoint("delete", "then");
    until("it ends", || reader.server.status().is_some());
    assert!(reader.server.log().contains("no checkpoint named \"then\""));
}

#[test]
fn names_are_checked_and_stay_text() {
    let volume = Volume::on(Medium::directory());
    let running = volume.start(Setup::ROOMY);
    let (site, odd) = (&running.node.site, "../a \"näme\" $(x)");
    running.checkpoint("create", odd);
    running.checkpoint("create", "second");
    assert_says(site.ask(&["checkpoint", "create", odd]), "exists already");
    for name in ["", " ", "two\nlines", &"x".repeat(256)] {
        assert_says(site.ask(&["checkpoint", "create", name]), "1 to 255 bytes");
    }
    for verb in ["info", "delete"] {
        assert_says(site.ask(&["checkpoint", verb, "other"]), "no checkpoint named \"other\"");
    }
    assert_says(site.ask(&["run", "--listen", "127.0.0.1:0", "--checkpoint", "other"]), "no checkpoint named");

    let node = running.stop();
    assert_says(node.site.ask(&["checkpoint", "create", "third"]), "is the server running?");
    let listed: serde_json::Value =
        serde_json::from_str(&node.site.ask(&["checkpoint", "list", "--json"]).unwrap()).unwrap();
    assert_eq!([&listed[0]["name"], &listed[1]["name"]], [odd, "second"]);
    assert!(node.site.ask(&["checkpoint", "info", odd]).unwrap().contains(listed[0]["id"].as_str().unwrap()));
    assert!(
        volume.medium.list("").keys().all(|name| !String::from_utf8_lossy(&volume.medium.get(name)).contains("second"))
    );
}

#[test]
fn a_fenced_writer_does_not_collect_what_a_restore_has_brought_back() {
    let mut volume = Volume::new();
    let mut old = volume.start(COLLECTING);
    volume.add(&mut old, "file", 2 * MIB);
    old.checkpoint("create", "then");
    let then = volume.model.clone();
    old.until_collections_pass(0);
    // Its census has seen the file dead, and has yet to ask for the checkpoints.
    let census = old.node.hold(|request| is(request, Method::List, "log"));
    volume.run(&mut old, [Op::Unlink("file".into()), Op::Fsync]);
    until("a census begins", || census.arrived() > 0);

    let node = volume.node(Setup::ROOMY);
    node.site.ask(&["checkpoint", "restore", "then", "--force"]).unwrap();
    let mut new = node.start();
    new.checkpoint("delete", "then");
    let passes = old.collections();
    old.node.endpoint().clear_hook();
    census.release();
    until("it ends or collects", || old.server.status().is_some() || old.collections() > passes);
    new.mount.assert_holds(&then);
}
