//! A backup is a volume of its own, which a later backup brings up to date in one step.

use std::collections::HashSet;

use zf_harness::{Errno, ROOT};
use zf_test_s3::Method;
use zf_wire::Request;

use crate::kit::{KIB, MIB, Model, Op, Setup};
use crate::support::{COLLECTING, Medium, Node, Running, Volume, assert_says, is, puts_segment, until};

fn back_up(from: &Running, to: &Node, more: &[&str]) -> Result<String, String> {
    from.node.site.ask(&[&["backup", "--dest-config", to.site.config_file().to_str().unwrap()], more].concat())
}

/// Leaves it a backup.
#[track_caller]
fn assert_has(copy: &Volume, model: &Model) {
    let mut reader = copy.node(Setup::TINY).start_as(&["--read-only"]);
    reader.mount.assert_tree(model);
    reader.stop().site.ask(&["fsck", "--data"]).unwrap();
}

fn copies_match_their_checkpoints(mut volume: Volume, mut copy: Volume) {
    let (mut running, dest) = (volume.start(COLLECTING), copy.node(Setup::ROOMY));
    volume.churn(&mut running, 100, "first");
    volume.add(&mut running, "kept", 3 * MIB);
    let mut running = running.stop().start();
    volume.add(&mut running, "dropped", 3 * MIB);
    let (mut running, then) = (running.stop().start(), volume.model.clone());
    running.checkpoint("create", "then");
    let passes = running.collections();
    volume.run(&mut running, [Op::Unlink("dropped".into())]);
    volume.churn(&mut running, 20, "second");
    running.until_collections_pass(passes);

    assert!(back_up(&running, &dest, &["--checkpoint", "then"]).unwrap().contains("0 B there already"));
    assert_has(&copy, &then);
    let first = copy.segments();
    assert!(!back_up(&running, &dest, &[]).unwrap().contains(" 0 B there already"));
    assert_has(&copy, &volume.model);
    assert!(first.keys().any(|name| !copy.segments().contains_key(name)), "what it no longer needs is deleted");
    assert_eq!(
        running.node.site.ask(&["checkpoint", "list"]).unwrap().lines().count(),
        1,
        "its own checkpoint is deleted"
    );

    // The original goes on, and neither may be taken for the other.
    let (token, mut taken) = (running.mount.client.token(), HashSet::new());
    copy.model = volume.model.clone();
    let mut running = running.stop().start();
    let mut successor = dest.start();
    for (volume, running) in [(&mut volume, &mut running), (&mut copy, &mut successor)] {
        volume.churn(running, 50, "third");
        assert!(running.mount.created.iter().all(|ino| taken.insert(*ino)));
    }
    assert_eq!(successor.mount.client.call(Request::Fsyncdur { fid: ROOT, flags: 0, token }), Err(Errno::STALE));
    let third = Volume::on(Medium::directory());
    back_up(&successor, &third.node(Setup::ROOMY), &[]).unwrap();
    assert_says(back_up(&running, &third.node(Setup::ROOMY), &[]), "left untouched");
    assert_has(&third, &copy.model);
    let dest = successor.kill();
    assert_says(back_up(&running, &dest, &[]), "a volume of its own");
    copy.assert_intact();
}

#[test]
fn from_a_directory_to_a_bucket() {
    copies_match_their_checkpoints(Volume::on(Medium::directory()), Volume::new());
}

#[test]
fn from_a_bucket_to_a_directory() {
    copies_match_their_checkpoints(Volume::new(), Volume::on(Medium::directory()));
}

#[test]
#[ignore = "needs MinIO"]
fn minio_from_one_bucket_to_another() {
    copies_match_their_checkpoints(Volume::on(Medium::minio(None)), Volume::on(Medium::minio(None)));
}

#[test]
fn a_backup_that_is_cut_off_at_any_write_leaves_the_previous_one_or_the_new() {
    let (mut volume, first) = (Volume::on(Medium::directory()), Volume::new());
    let mut running = volume.start(Setup::ROOMY);
    let then = volume.churn(&mut running, 40, "first");
    back_up(&running, &first.node(Setup::ROOMY), &[]).unwrap();
    let now = volume.churn(&mut running, 40, "second");
    running.checkpoint("create", "now");

    let mut outcomes = Vec::new();
    for writes in 1.. {
        let (copy, mut seen) = (Volume::new(), 0);
        first.medium.list("").into_keys().for_each(|name| copy.medium.put(&name, first.medium.get(&name)));
        let dest = copy.node(Setup::ROOMY);
        let hold = dest.hold(move |request| {
            seen += usize::from(is(request, Method::Put, "index/manifest") || puts_segment(request));
            seen > writes
        });
        let (site, config) = (&running.node.site, dest.site.config_file());
        let mut backup = site
            .spawn(site.command_of(&["backup", "--checkpoint", "now", "--dest-config", config.to_str().unwrap()]))
            .at("");
        until("it is held or done", || hold.arrived() > 0 || backup.status().is_some());
        let is_done = backup.status().is_some_and(|status| status.success());
        drop(backup);

        // Every other time, the next backup comes before anybody needs this one.
        if writes % 2 == 0 {
            back_up(&running, &copy.node(Setup::ROOMY), &["--checkpoint", "now"]).unwrap();
            copy.start(Setup::ROOMY).mount.assert_holds(&now);
        } else {
            let mut server = copy.start(Setup::ROOMY);
            outcomes.push(server.mount.client.walk(ROOT, "second").is_ok());
            server.mount.assert_holds(if outcomes.ends_with(&[true]) { &now } else { &then });
        }
        if is_done {
            break;
        }
    }
    assert!(outcomes.is_sorted() && outcomes.starts_with(&[false; 3]), "{outcomes:?}");
}

#[test]
fn a_first_backup_that_has_not_finished_does_not_pass_for_a_volume() {
    let (mut volume, copy) = (Volume::on(Medium::directory()), Volume::new());
    let (mut running, dest) = (volume.start(Setup::ROOMY), copy.node(Setup::ROOMY));
    volume.add(&mut running, "file", MIB);
    let (hold, site) = (dest.hold(puts_segment), &running.node.site);
    let backup =
        site.spawn(site.command_of(&["backup", "--dest-config", dest.site.config_file().to_str().unwrap()])).at("");
    until("it sends", || hold.arrived() > 0);
    backup.kill();
    copy.node(Setup::ROOMY).assert_refused(&["a first backup that has not finished"]);

    back_up(&running, &copy.node(Setup::ROOMY), &[]).unwrap();
    assert_eq!(site.ask(&["checkpoint", "list"]).unwrap(), "", "the one that was left behind is gone too");
    assert_has(&copy, &volume.model);
}

#[test]
fn a_destination_is_a_url_or_a_path_and_nothing_else_there_is_overwritten() {
    let (mut volume, mut other) = (Volume::new(), Volume::new());
    let (mut running, mut stranger) = (volume.start(Setup::ROOMY), other.start(Setup::ROOMY));
    volume.add(&mut running, "ours", KIB);
    other.add(&mut stranger, "theirs", KIB);
    let site = &running.node.site;
    let (url, beside) = (&site.storage.settings["url"], format!("s3://{}/beside", zf_test_s3::BUCKET));
    site.ask(&["backup", &beside]).unwrap();
    assert!(volume.s3().get("beside/volume").is_some());

    site.ask(&["backup", "my copy"]).unwrap();
    assert_says(stranger.node.site.ask(&["backup", site.path().join("my copy").to_str().unwrap()]), "left untouched");
    for (dest, cause) in [
        (&**url, "left untouched"),
        (".", "left untouched"),
        ("memory:///", "would be lost"),
        ("s3://", "must name a bucket"),
    ] {
        assert_says(site.ask(&["backup", dest]), cause);
    }
    assert_says(back_up(&running, &stranger.node, &[]), "left untouched");
    volume.add(&mut running, "undisturbed", KIB);
    other.add(&mut stranger, "undisturbed", KIB);
}

#[test]
fn backups_go_on_past_the_number_of_tables_that_the_index_takes_without_compacting() {
    let (mut volume, copy) = (Volume::on(Medium::directory()), Volume::on(Medium::directory()));
    let (mut running, dest) = (volume.start(Setup::ROOMY), copy.node(Setup::ROOMY));
    for round in 0..24 {
        volume.add(&mut running, &round.to_string(), KIB);
        let (site, config) = (&running.node.site, dest.site.config_file());
        let mut backup = site.spawn(site.command_of(&["backup", "--dest-config", config.to_str().unwrap()])).at("");
        until("the backup ends", || backup.status().is_some());
        assert!(backup.wait().success());
    }
    assert_has(&copy, &volume.model);
}
