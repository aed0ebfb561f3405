//! `fsck` and `change-password`.

use std::io::Write;
use std::process::{Output, Stdio};

use crate::kit::{KIB, MIB, Op, Setup};
use crate::support::{Medium, Node, Volume};

const FILE_LEN: usize = 256 * KIB;

on_every_medium!(
    fsck_passes_a_sound_volume_and_changes_nothing,
    fsck_names_the_files_of_damaged_and_lost_segments,
    fsck_fails_on_a_damaged_index,
    a_changed_password_replaces_the_old_one,
);

/// The lines that name damage, or `None` if it found the volume sound.
fn fsck(node: &Node, flags: &[&str]) -> Option<Vec<String>> {
    let Output { status, stdout, stderr } = node.site.subcommand("fsck").args(flags).output().unwrap();
    let lines: Vec<_> = String::from_utf8(stdout).unwrap().lines().map(String::from).collect();
    eprintln!("fsck {flags:?}: {status}\n{lines:#?}\n{}", String::from_utf8_lossy(&stderr));
    assert!(status.code().is_some() && !stderr.is_empty(), "it crashed, or showed no progress");
    (!status.success()).then_some(lines)
}

#[track_caller]
fn assert_names(lines: Option<Vec<String>>, paths: &[&str]) {
    let lines = lines.expect("fsck fails");
    assert!(lines.len() == paths.len() && paths.iter().all(|path| lines.iter().any(|line| line.contains(path))));
}

fn fsck_passes_a_sound_volume_and_changes_nothing(mut volume: Volume) {
    let mut running = volume.start(Setup::ROOMY);
    for _ in 0..200 {
        let op = Op::random(&mut volume.rng, &volume.model);
        running.mount.mirror(&mut volume.model, &op);
    }
    running.stop();
    volume.model.disconnect();
    // Some of the volume is now only in the log, and a file is open but unlinked.
    let mut running = volume.start(Setup::ROOMY);
    volume.add(&mut running, "orphan", MIB);
    volume.run(&mut running, [Op::Hold("orphan".into()), Op::Unlink("orphan".into()), Op::Fsync]);
    let node = running.kill();

    let before = volume.medium.fingerprint();
    assert_eq!((fsck(&node, &[]), fsck(&node, &["--data"])), (None, None));
    assert_eq!(volume.medium.fingerprint(), before);
}

fn fsck_names_the_files_of_damaged_and_lost_segments(mut volume: Volume) {
    let mut running = volume.start(Setup::ROOMY);
    volume.run(&mut running, [Op::Mkdir("dir".into())]);
    volume.add(&mut running, "dir/flipped", FILE_LEN);
    // This node's cache has the right bytes, which say nothing about the store's.
    let node = running.stop();
    volume.store(&["lost"], FILE_LEN);
    volume.store(&["intact"], FILE_LEN);
    let segments = volume.segments_over(FILE_LEN);

    volume.medium.flip(&segments[0], FILE_LEN / 2);
    assert_eq!(fsck(&node, &[]), None);
    assert_names(fsck(&node, &["--data"]), &["dir/flipped"]);
    volume.medium.remove(&segments[1]);
    assert_names(fsck(&node, &[]), &["lost"]);
    assert_names(fsck(&node, &["--data"]), &["dir/flipped", "lost"]);
}

fn fsck_fails_on_a_damaged_index(mut volume: Volume) {
    volume.store(&["file"], FILE_LEN);
    let (table, _) = volume.medium.list("index/compacted").pop_last().unwrap();
    volume.medium.flip(&table, 40);
    assert!(fsck(&volume.node(Setup::ROOMY), &[]).is_some());
}

#[test]
fn fsck_does_not_depose_a_running_server() {
    let mut volume = Volume::new();
    let mut running = volume.start(Setup::ROOMY);
    volume.add(&mut running, "before", MIB);
    assert_eq!(fsck(&volume.node(Setup::ROOMY), &["--data"]), None);
    volume.add(&mut running, "after", MIB);
    running.stop();
}

#[test]
fn neither_command_makes_a_volume_where_there_is_none() {
    for volume in [Volume::new(), Volume::on(Medium::directory())] {
        let node = volume.node(Setup::ROOMY);
        assert!(fsck(&node, &[]).is_some() && !change_password(&node, "new\n"));
        assert_eq!(volume.medium.fingerprint(), []);
    }
}

fn change_password(node: &Node, input: &str) -> bool {
    let mut command = node.site.subcommand("change-password");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // It may give up before it reads.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let Output { status, stdout, stderr } = child.wait_with_output().unwrap();
    let said = String::from_utf8([stdout, stderr].concat()).unwrap();
    eprintln!("change-password: {status}\n{said}");
    assert!(status.code().is_some() && !said.contains("Xq7"));
    status.success()
}

fn a_changed_password_replaces_the_old_one(mut volume: Volume) {
    const NEW: &str = "Xq7 new $password";
    volume.store(&["file"], FILE_LEN);
    let (old, before) = (volume.node(Setup::ROOMY), volume.medium.fingerprint());
    let new = volume.node(Setup::ROOMY).with(|site| {
        site.storage.settings.insert("encryption_password", "${NEW_PASSWORD}".into());
    });
    let wrong =
        volume.node(Setup::ROOMY).with(|site| site.storage.settings.extend([("encryption_password", "guess".into())]));
    assert!(!change_password(&wrong, NEW) && !change_password(&old, "\n"));
    assert_eq!(volume.medium.fingerprint(), before);

    assert!(change_password(&old, &format!("{NEW}\n")));
    let changed = volume.medium.fingerprint().into_iter().filter(|object| !before.contains(object));
    assert_eq!(changed.map(|(name, _)| name).collect::<Vec<_>>(), ["volume"]);
    old.assert_refused(&["password"]);
    let mut command = new.site.command();
    command.env("NEW_PASSWORD", NEW);
    new.start_with(command).mount.assert_holds(&volume.model);
}
