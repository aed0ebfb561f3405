//! Starts that must work, and starts that must fail with the cause and do no harm.

use std::net::TcpListener;

use zf_harness::{PASSWORD, Storage};
use zf_test_s3::{Action, BUCKET, Method, SECRET_KEY};

use crate::kit::{KIB, MIB, Op, Setup};
use crate::support::{COLLECTING, Node, PREFIX, Volume, is, name, side_by_side};

on_every_bucket!(
    a_prefix_that_holds_something_else_is_left_untouched,
    a_start_that_fails_does_not_depose_the_running_server,
    a_wrong_secret_or_bucket_is_named_in_a_line_or_two,
);

#[track_caller]
fn assert_refused_briefly(node: &Node, words: &[&str]) -> String {
    let message = node.assert_refused(words);
    assert!(message.lines().count() <= 2, "{message}");
    assert!(!message.contains(SECRET_KEY) && !message.contains(PASSWORD), "{message}");
    message
}

fn a_prefix_that_holds_something_else_is_left_untouched(volume: Volume) {
    // The first is ZeroFS's, and the others have names that a volume could have.
    for foreign in ["manifest/00000000000000000001.manifest", "log/monday.txt", "index/index.html"] {
        volume.medium.put(foreign, b"somebody's data".into());
        let before = volume.medium.fingerprint();
        assert_refused_briefly(&volume.node(Setup::ROOMY), &["holds no zerofs-fast volume"]);
        assert_eq!(volume.medium.fingerprint(), before);
        volume.medium.remove(foreign);
    }
}

fn a_start_that_fails_does_not_depose_the_running_server(mut volume: Volume) {
    let mut running = volume.start(Setup::ROOMY);
    let stranger =
        volume.node(Setup::ROOMY).with(|site| site.storage.settings.extend([("encryption_password", "guess".into())]));
    assert_refused_briefly(&stranger, &["password"]);

    let (taken, node) = (TcpListener::bind("127.0.0.1:0").unwrap(), volume.node(Setup::ROOMY));
    let (address, mut command) = (taken.local_addr().unwrap().to_string(), node.site.command());
    command.args(["--listen", &address]);
    assert!(node.site.try_start(command).is_err_and(|message| message.contains(&address)));

    volume.add(&mut running, "file", KIB);
    running.stop();
}

fn a_wrong_secret_or_bucket_is_named_in_a_line_or_two(volume: Volume) {
    let node =
        volume.node(Setup::ROOMY).with(|site| site.storage.aws.extend([("secret_access_key", "Xq7-wrong".into())]));
    assert!(!assert_refused_briefly(&node, &["secret"]).contains("Xq7"));
    let node =
        volume.node(Setup::ROOMY).with(|site| site.storage.settings.extend([("url", "s3://absent/prefix".into())]));
    assert_refused_briefly(&node, &["absent", "bucket"]);
}

#[test]
fn a_typo_under_aws_is_named() {
    let volume = Volume::new();
    let node = volume.node(Setup::ROOMY).with(|site| {
        let value = site.storage.aws.remove("allow_http").unwrap();
        site.storage.aws.insert("alow_http", value);
    });
    assert_refused_briefly(&node, &["alow_http", "allow_http"]);
    assert_eq!(node.endpoint().requests(), []);
}

#[test]
fn a_store_that_is_down_fails_the_start_instead_of_hanging_it() {
    side_by_side(&["silent", "closing", "failing"], 3, |&store| {
        let volume = Volume::new();
        let node = volume.node(Setup::ROOMY);
        match store {
            "silent" => drop(node.hold(|_| true)),
            "closing" => node.endpoint().always(|_| true, Action::Disconnect),
            _ => node.endpoint().always(|_| true, Action::Refuse(500)),
        }
        assert!(!node.assert_refused(&[BUCKET]).contains("conditional_put"), "an outage was taken for a lack");
    });
}

#[test]
fn one_dropped_request_of_the_probe_is_retried() {
    let volume = Volume::new();
    let steps = volume.start(Setup::ROOMY).kill().take(|request| name(request).starts_with("probe")).len();
    assert!(steps > 0 && volume.medium.list("probe").is_empty());
    side_by_side(&(0..steps).collect::<Vec<_>>(), 2, |&step| {
        let (volume, mut numbers) = (Volume::new(), 0..);
        let node = volume.node(Setup::ROOMY);
        let action = if step % 2 == 0 { Action::Disconnect } else { Action::LoseReply };
        node.endpoint().once(move |request| name(request).starts_with("probe") && numbers.next() == Some(step), action);
        node.start().stop();
    });
}

#[test]
fn volumes_whose_prefixes_begin_alike_leave_each_other_alone() {
    let mut volume = Volume::new();
    volume.store(&["file"], MIB);
    let before = volume.medium.fingerprint();
    for prefix in [format!("{PREFIX}2"), PREFIX[..PREFIX.len() - 1].into()] {
        let url = format!("s3://{BUCKET}/{prefix}");
        let mut running = volume.node(COLLECTING).with(|site| site.storage.settings.extend([("url", url)])).start();
        running
            .mount
            .run(&mut Default::default(), [Op::Create("file".into()), Op::write("file", 0, volume.rng.noise(MIB))]);
        running.until_collections_pass(0);
        running.stop();
    }
    assert_eq!(volume.medium.fingerprint(), before);
}

#[test]
fn a_volume_in_memory_works_and_is_gone_with_its_server() {
    let mut volume = Volume::new();
    let mut node = volume.node(Setup { memory_gb: 0.01, ..COLLECTING }).with(|site| site.storage = Storage::memory());
    for _ in 0..2 {
        let mut running = node.start();
        volume.model = Default::default();
        volume.add(&mut running, "file", 12 * MIB);
        volume.write(&mut running, "file", MIB, 8 * MIB);
        running.until_collections_pass(0);
        running.mount.assert_holds(&volume.model);
        node = running.stop();
    }
}

#[test]
fn objects_get_the_storage_class() {
    let mut volume = Volume::new();
    let class = || ("storage_class", "STANDARD_IA".to_owned());
    let mut running = volume.node(Setup::ROOMY).with(|site| site.storage.settings.extend([class()])).start();
    volume.add(&mut running, "file", MIB);
    assert!(!running.stop().take(|request| is(request, Method::Put, "index/compacted")).is_empty());
    for (key, object) in volume.s3().objects("") {
        assert_eq!(object.storage_class, Some(class().1), "{key}");
    }
}
