//! `cluster status --from`, on saved output of `drbdsetup`.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::support::{BINARY, Test, assert_has, assert_refused, captures, cluster, outcome};

fn status(state: &str, more: &[&str]) -> Result<String, String> {
    cluster(&[&["status", "--from", captures().join(format!("{state}.json")).to_str().unwrap()], more].concat())
}

fn json(state: &str, more: &[&str]) -> Value {
    serde_json::from_str(&status(state, &[&["--json"], more].concat()).unwrap()).unwrap()
}

#[test]
fn each_state_has_its_copies_and_its_next_step() {
    for (state, copies, step) in [
        ("healthy-2", 2, ""),
        ("healthy-2-tiebreaker", 2, ""),
        ("healthy-3", 3, ""),
        ("secondary", 2, ""),
        ("on-tiebreaker", 2, "has no disk"),
        ("two-volumes", 2, ""),
        ("tiebreaker-disconnected", 2, "back, or its network"),
        ("three-one-lost", 2, "back, or its network"),
        ("peer-disconnected", 1, "cluster single-copy"),
        ("peer-lost-tiebreaker-up", 1, "cluster single-copy"),
        ("alone-with-quorum", 1, "cluster single-copy"),
        ("peer-outdated", 1, "back, or its network"),
        ("standalone", 1, "drbdadm connect r0"),
        ("peer-resyncing", 1, "wait until the resync"),
        ("two-volumes-one-resyncing", 1, "wait until the resync"),
        ("peer-diskless", 1, "has lost its disk"),
        ("local-diskless", 1, "this node has no disk"),
        ("online-verify", 1, "online verify"),
        ("quorum-lost-io-error", 1, "no quorum"),
        ("quorum-lost-suspended", 1, "no quorum"),
        ("fencing-suspended", 1, "until the lost peer is fenced"),
        ("secondary-resyncing", 0, "wait until the resync"),
        ("secondary-outdated", 0, "force-promote"),
        ("never-synced", 0, "incomplete"),
        ("resource-down", 0, "DRBD is not up"),
    ] {
        let told = json(state, &["--resource", "r0"]);
        assert_eq!((&told["copies"], &told["required"]), (&copies.into(), &2.into()), "{state}");
        let next = told["next_step"].as_str().unwrap_or_default();
        assert!(next.contains(step) && next.is_empty() == step.is_empty(), "{state}: {next}");
    }
}

#[test]
fn it_admits_that_the_protocol_is_not_shown() {
    assert_has(&status("protocol-a", &[]).unwrap(), "the count holds only if that is C");
}

#[test]
fn a_resource_and_a_volume_can_be_chosen() {
    assert_refused(status("two-resources", &[]), "(other, r0), so name one");
    assert_eq!(["other", "r0"].map(|name| json("two-resources", &["--resource", name])["copies"].clone()), [2, 1]);
    let of_volume = |number| json("two-volumes-one-resyncing", &["--volume", number])["copies"].clone();
    assert_eq!(["0", "1"].map(of_volume), [2, 1]);
    assert_refused(status("healthy-2", &["--volume", "5"]), "no such volume");
}

#[test]
fn a_file_is_read_as_people_save_it_and_its_names_stay_text() -> Test {
    let (saved, clean) = (NamedTempFile::new()?, fs::read_to_string(captures().join("healthy-2.json"))?);
    let from = |text: &str| {
        fs::write(&saved, text).unwrap();
        outcome(Command::new(BINARY).args(["cluster", "status", "--from", "-"]).stdin(saved.reopen().unwrap()))
    };
    assert_eq!(from(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))), status("healthy-2", &[]));
    let hostile = from(&clean.replace(r#""r0""#, r#""r0\u001b[2J\ncopies 9""#)).unwrap();
    assert!(!hostile.contains('\u{1b}') && !hostile.contains("\ncopies 9"), "{hostile}");
    for text in ["", "r0 role:Primary", &clean[..clean.len() / 2], &"[".repeat(100_000)] {
        assert_refused(from(text), "not the output of `drbdsetup status --json`");
    }
    assert_refused(cluster(&["status", "--from", "/dev/zero"]), "more than 16 MiB");
    Ok(())
}
