//! The commands that build and operate a cluster, and the resource agents, on a [`Node`].

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::RwLock;
use std::thread;

use serde_json::json;
use zf_harness::{Client, ROOT};
use zf_wire::Dialect;

use crate::plans::site;
use crate::support::{BINARY, Node, Test, assert_has, assert_refused, eventually, outcome};

const CONFIGURE: [&str; 2] = ["configure", "/srv/site.toml"];
const UNIT: &str = "/etc/systemd/system/zerofs-fast.service";
const AGENTS: &str = "/usr/lib/ocf/resource.d/zerofs-fast";

/// Namespaces do not hide a running server from `userdel`, which then refuses to remove its user.
static SERVERS: RwLock<()> = RwLock::new(());

fn configured() -> Node {
    let node = Node::new(&site(&[]));
    node.write_config();
    node.cluster(&CONFIGURE).unwrap();
    node
}

/// Under Pacemaker, but with no server.
fn managed() -> Node {
    let node = Node::new(&site(&[]));
    node.install_agents();
    node.apply_plan();
    node
}

fn client() -> Client {
    Client::attach("127.0.0.1:5564", Dialect::Z, 0)
}

fn exists(path: &str) -> bool {
    Path::new(path).exists()
}

#[test]
#[ignore = "needs root"]
fn pacemaker_configure_checks_first_and_undoes_itself_on_failure() -> Test {
    let _alone = SERVERS.write();
    let node = Node::new(&site(&[]));
    node.write_config();
    fs::write("/srv/drbd.service", "")?;
    let traces = || {
        let listing = node.run(&["find", "/srv/zerofs", "-type", "f", "-exec", "cksum", "{}", "+", "-o", "-print"]);
        let files = [UNIT, AGENTS, "/etc/zerofs-fast", "/srv/drbd.service"].map(exists);
        (listing, files, node.run(&["getent", "passwd", "zerofs"]), node.run(&["getent", "group", "zerofs"]))
    };
    let before = traces();

    for (state, cause) in [("peer-resyncing", "has 1 full copies"), ("secondary", "not DRBD's Primary")] {
        node.show(state);
        assert_refused(node.cluster(&CONFIGURE), cause);
    }
    node.show("healthy-3");
    fs::write("/srv/systemd is broken", "")?;
    assert_refused(node.cluster(&CONFIGURE), "all changes have been taken back");
    assert_eq!(traces(), before);

    fs::remove_file("/srv/systemd is broken")?;
    node.cluster(&CONFIGURE).unwrap();
    client().mkdir(ROOT, "served", 0o755)?;
    assert!(!exists("/srv/drbd.service"), "only Pacemaker may start DRBD");
    let config = fs::metadata("/srv/zerofs/zerofs.toml")?;
    assert_eq!((config.uid(), config.gid(), config.mode() & 0o777), (0, 564, 0o640));

    assert_has(&node.run(&["/srv/zerofs/current/zerofs-fast", "cluster", "release"]).unwrap(), "Released");
    assert!(!exists("/srv/zerofs/zerofs.toml") && node.run(&["systemctl", "is-active"]).is_err());
    assert_has(&node.calls(), "drbdadm secondary zerofs");
    Ok(())
}

#[test]
#[ignore = "needs root and ocf-tester"]
fn pacemaker_agents_pass_ocf_tester_and_stopped_writes_are_no_failure() -> Test {
    let (_shared, node) = (SERVERS.read(), configured());
    let [server, units] = ["server", "units"].map(|name| format!("{AGENTS}/{name}"));
    let monitor = || node.command(&[&server, "monitor"]).status().unwrap().code();
    node.show("peer-disconnected");
    eventually("writes stop", || node.status().contains("ready; writes are stopped"));
    assert_eq!(monitor(), Some(0));
    node.run(&["ocf-tester", "-n", "server", &server]).unwrap();
    assert_eq!(monitor(), Some(7), "OCF_NOT_RUNNING");
    fs::write("/srv/systemd is broken", "")?;
    assert_refused(node.run(&[&server, "start"]), "the server has ended");

    // Units that change on the volume reach the node that becomes active, and so does their removal.
    let (on_volume, on_node) = ("/srv/zerofs/units/backup.timer", "/etc/systemd/system/backup.timer");
    fs::write(on_volume, "[Timer]\nOnCalendar=daily\n")?;
    node.calls();
    node.run(&["ocf-tester", "-n", "units", "-o", "volume=/srv/zerofs", &units]).unwrap();
    assert_eq!(fs::read(on_node)?, fs::read(on_volume)?);
    assert_eq!(node.calls(), "systemctl daemon-reload\n");
    fs::remove_file(on_volume)?;
    outcome(node.command(&[&units, "start"]).env("OCF_RESKEY_volume", "/srv/zerofs")).unwrap();
    assert!(!exists(on_node) && exists(UNIT));

    // A decision needs none of the server's variables, and holds only on the node where it was made.
    let (config, decision) = ("/srv/zerofs/zerofs.toml", "/srv/zerofs/data/single-copy.json");
    fs::write(config, fs::read_to_string(config)?.replace("the secret password", "${ONLY_THE_UNIT_HAS_THIS}"))?;
    assert_refused(node.cluster(&["single-copy", "--end"]), "is not on the DRBD resource zerofs");
    for (made_by, stays) in [("root@node-a", true), ("root@node-b", false)] {
        fs::write(decision, json!({ "until": u32::MAX, "reason": "", "made_by": made_by, "made_at": 0 }).to_string())?;
        node.cluster(&["adopt", "/srv/zerofs"]).unwrap();
        assert_eq!(exists(decision), stays);
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn pacemaker_a_kit_holds_no_secret_and_prepares_a_node_with_the_same_ids() -> Test {
    let on_the_old_node = thread::spawn(|| -> Test<_> {
        let (_shared, node) = (SERVERS.read(), configured());
        fs::create_dir("/srv/zerofs/units/zerofs-fast.service.d")?;
        fs::write("/srv/zerofs/units/zerofs-fast.service.d/key.conf", "[Service]\nEnvironment=KEY=another secret\n")?;
        assert_has(&node.cluster(&["kit", "/srv/kit"]).unwrap(), "Left out zerofs-fast.service.d/key.conf");
        assert_refused(node.cluster(&["kit", "/srv/kit"]), "exists already");
        assert_eq!(fs::metadata("/srv/kit")?.mode() & 0o777, 0o600);
        Ok((fs::read_to_string("/srv/kit")?, fs::read(UNIT)?))
    });
    let (kit, unit) = on_the_old_node.join().unwrap().unwrap();
    assert!(!kit.contains("secret"), "{kit}");

    let node = Node::new("");
    let prepare = |kit: &str| fs::write("/srv/kit", kit).map(|()| node.cluster(&["node", "--kit", "/srv/kit"]));
    assert_refused(prepare(&kit.replace("node-a", "node-z"))?, "none of the data nodes");
    assert_refused(prepare(&kit.replace("564", "1"))?, "belongs to");
    assert_refused(prepare(&kit.replace("\"zerofs-fast.service\"", "\"../../cron.d/job\""))?, "no unit");
    assert!(!exists(AGENTS));
    prepare(&kit)?.unwrap();
    assert_has(&node.run(&["getent", "passwd", "zerofs"]).unwrap(), ":564:564:");
    assert!(exists(AGENTS) && !node.calls().contains("drbdadm"), "the volume is left alone");
    assert_eq!(fs::read(UNIT)?, unit);
    Ok(())
}

#[test]
#[ignore = "needs root, pcs and Pacemaker's tools"]
fn pacemaker_an_upgrade_hands_back_unless_nothing_serves() -> Test {
    let (_shared, node) = (SERVERS.read(), configured());
    node.apply_plan();
    for command in [&CONFIGURE[..], &["release"], &["node"]] {
        assert_refused(node.cluster(command), "Pacemaker manages the group zerofs");
    }
    client().mkdir(ROOT, "kept", 0o755)?;
    let release = |version: &str, body: &str| {
        let path = format!("/srv/release-{version}");
        let script = format!("#!/bin/sh\n[ \"$1\" = --version ] && echo zerofs-fast {version} && exit\n{body}\n");
        // Through a child, since a script that this process has just written may be busy in one of its forks.
        node.run(&["sh", "-c", r#"printf %s "$1" >"$2""#, "-", &script, &path]).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
        node.cluster(&["upgrade", &path])
    };
    let (current, is_managed) =
        (|| fs::read_link("/srv/zerofs/current").unwrap(), || !node.status().contains("maintenance"));
    let first = current();

    assert_refused(node.cluster(&["upgrade", BINARY]), "in use already");
    assert_refused(node.cluster(&["upgrade", "/bin/true"]), "is no zerofs-fast");
    assert_refused(release("8.0.0", "exit 1"), "serves again");
    assert!(current() == first && is_managed());

    release("9.0.0", &format!("exec /srv/zerofs/{}/zerofs-fast \"$@\"", first.display())).unwrap();
    assert!(current().to_str().unwrap().starts_with("releases/9.0.0-") && is_managed());
    assert_eq!(client().list(ROOT)?, ["kept"]);

    let failure = release("10.0.0", "chmod 0 /srv/zerofs/data; exit 1").unwrap_err();
    assert_has(&failure, "The group stays unmanaged");
    assert_has(&failure, "pcs resource meta zerofs maintenance=");
    assert!(!is_managed());
    Ok(())
}

#[test]
#[ignore = "needs root, pcs and Pacemaker's tools"]
fn pacemaker_check_fails_until_fencing_is_tested_and_no_test_runs_on_an_unsafe_cluster() -> Test {
    let node = managed();
    let in_force = "quorum majority;\non-no-quorum io-error;\nallow-two-primaries no; # default\n\
                    disk-flushes yes; # default\nmd-flushes yes; # default\nc-min-rate 20480k; # bytes/second\n";
    let failures = |arguments: &[&str]| {
        let said = node.cluster(arguments).unwrap_err();
        said.lines().filter_map(|line| line.strip_prefix("FAIL  ")).map(String::from).collect::<Vec<_>>()
    };
    fs::write("/srv/settings", in_force)?;
    let untested = failures(&["check"]);
    assert!(untested.len() == 3 && untested.iter().all(|line| line.contains("cluster fence-test")), "{untested:?}");
    assert_refused(node.cluster(&["fence-test", "node-a"]), "run this on another one");

    // The test would take a copy away, so it runs the other checks first.
    fs::write("/srv/settings", in_force.replace("20480k", "250k").replace("disk-flushes yes", "disk-flushes no"))?;
    fs::write("/srv/votes", "Expected votes:   3\nTotal votes:      2\n")?;
    node.show("three-one-lost");
    node.run(&["crm_attribute", "--name", "stonith-enabled", "--update", "false"]).unwrap();
    let found = failures(&["fence-test", "node-b"]).join("\n");
    for claim in ["three votes", "has a full copy", "flushes", "resyncs at 20", "fencing is on"] {
        assert_has(&found, claim);
    }
    Ok(())
}

#[test]
#[ignore = "needs root, pcs and Pacemaker's tools"]
fn pacemaker_switchover_goes_only_to_a_full_copy_and_leaves_no_preference() -> Test {
    let node = managed();
    node.show("peer-resyncing");
    assert_refused(node.cluster(&["switchover"]), "node-b has no full copy of its own");
    assert_refused(node.cluster(&["switchover", "node-a"]), "active already");
    assert_refused(node.cluster(&["switchover", "node-z"]), "none of the data nodes");

    node.show("healthy-3");
    let is_pinned = || fs::read_to_string("/srv/cib.xml").unwrap().contains("cli-prefer");
    let mut switchover = node.command(&[BINARY, "cluster", "switchover", "node-c"]).spawn()?;
    eventually("it asks for the move", is_pinned);
    node.simulate(&[]);
    assert!(switchover.wait()?.success() && !is_pinned());
    node.simulate(&[]);
    assert_has(&node.status(), "active     node-c");
    Ok(())
}

#[test]
#[ignore = "needs root, pcs and Pacemaker's tools"]
fn pacemaker_force_promote_needs_the_others_off_and_says_what_is_lost() {
    let node = managed();
    fs::write("/srv/settings", "").unwrap();
    let (force, spare_only) = (
        || node.cluster(&["force-promote"]),
        |name: &str| {
            let barrier = format!(
                r##"<rsc_location rsc="zerofs-drbd-clone" id="drbd-fence-by-handler-zerofs">
                <rule role="Promoted" score="-INFINITY" id="rule">
                <expression attribute="#uname" operation="ne" value="{name}" id="unless"/></rule></rsc_location>"##
            );
            node.run(&["cibadmin", "--modify", "--allow-create", "--scope", "constraints", "--xml-text", &barrier])
                .unwrap();
        },
    );
    assert_refused(force(), "a node has the volume");
    spare_only("node-a");
    assert_refused(node.cluster(&["switchover"]), "takes the copy of node-b for outdated");
    assert_refused(node.cluster(&["check"]), "pcs constraint delete drbd-fence-by-handler-zerofs");

    node.run(&["crm_resource", "--resource", "zerofs", "--meta", "-p", "target-role", "-v", "Stopped"]).unwrap();
    node.simulate(&[]);
    node.show("peer-disconnected");
    assert_refused(force(), "this node's copy is current");
    spare_only("node-b");
    assert_refused(force(), "node-b runs and may have the current copy");

    node.simulate(&["--node-down", "node-b", "--node-down", "node-c"]);
    let warning = force().unwrap_err();
    assert_has(&warning, "loses every write that was acknowledged since it fell behind");
    assert_has(&warning, "nothing was changed");
    assert!(!node.calls().contains("primary"));
}
