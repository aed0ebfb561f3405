//! `cluster plan`: what it refuses, and what the real tools make of what it writes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Node, assert_has, assert_refused, cluster, outcome};

/// The example, with each `(old, new)` replaced.
pub fn site(edits: &[(&str, &str)]) -> String {
    edits.iter().fold(cluster(&["plan", "--example"]).unwrap(), |text, (old, new)| {
        assert_has(&text, old);
        text.replace(old, new)
    })
}

/// The example without its third node.
pub fn two_nodes(edits: &[(&str, &str)]) -> String {
    let three = site(&[&[(r#"profile = "ha-3""#, r#"profile = "ha-2""#)], edits].concat());
    format!("{}[witness]\nname = 'witness'\naddress = '192.0.2.3'\n", &three[..three.rfind("[[node]]").unwrap()])
}

/// Returns the directory that the plan is in.
fn plan(site: &str) -> Result<TempDir, String> {
    let dir = TempDir::new().unwrap();
    let (file, out) = (dir.path().join("site.toml"), dir.path().to_str().unwrap());
    fs::write(&file, site).unwrap();
    let planned = cluster(&["plan", file.to_str().unwrap(), "--out", out]);
    assert_eq!(fs::read_dir(out).unwrap().count(), if planned.is_ok() { 4 } else { 1 });
    planned.map(|_| dir)
}

#[test]
fn a_site_that_would_not_be_safe_is_refused_with_the_cause() {
    for (old, new, cause) in [
        ("192.0.2.2", "192.0.2.1", "is a duplicate: that address is taken"),
        ("192.0.2.2", "::ffff:192.0.2.1", "is a duplicate: that address is taken"),
        ("192.0.2.10/24", "192.0.2.2/24", "is the floating IP"),
        ("192.0.2.10/24", "192.0.2.10", "the length of its network's prefix"),
        ("192.0.2.2", "127.0.0.1", "that other hosts can reach"),
        ("node-b", "NODE-A", "another host has that name"),
        ("node-b", "b; reboot", "what `uname -n` prints"),
        ("node-b", "--force", "what `uname -n` prints"),
        ("# resource = \"zerofs\"", "resource = 'r0 {'", "letters, digits"),
        ("# resource = \"zerofs\"", "resource = 'all'", "is reserved"),
        ("# mount = \"/srv/zerofs\"", "mount = '/srv/$(id)'", "absolute path"),
        ("# drbd = \"9\"", "drbd = '8.4'", "only two nodes"),
        ("fence_ipmilan", "fence_ssh", "SSH is not fencing"),
        ("fence_ipmilan", "fence_kdump", "must cut the power"),
        ("198.51.100.2", "198.51.100.1", "would switch off the wrong machine"),
        ("profile = \"ha-3\"", "profile = 'ha-2'", "must come 2 times in ha-2, not 3"),
        ("# replication_address", "replication_address", "to all nodes or to none"),
        ("floating_ip", "floating_id", "not a known setting"),
    ] {
        assert_refused(plan(&site(&[(old, new)])).map(|_| new.into()), cause);
    }
    let alone = two_nodes(&[]);
    assert_refused(plan(&alone[..alone.rfind("[witness]").unwrap()]).map(|_| String::new()), "witness");
}

#[test]
fn a_description_is_read_as_people_save_it() {
    let dirs = [site(&[]), format!("\u{feff}{}", site(&[]).replace('\n', "\r\n"))].map(|text| plan(&text).unwrap());
    for name in ["zerofs.res", "cluster.sh", "resources.sh"] {
        let [clean, saved] = dirs.each_ref().map(|dir| fs::read_to_string(dir.path().join(name)).unwrap());
        assert_eq!(clean, saved);
    }
    let mode = fs::metadata(dirs[0].path().join("resources.sh")).unwrap().permissions().mode();
    assert_eq!(mode & 0o077, 0, "it may hold passwords");
}

#[test]
#[ignore = "needs drbd-utils"]
fn pacemaker_drbdadm_accepts_every_plan_on_every_host() {
    let two_networks = site(&[("# replication_address", "replication_address")])
        .replace("\"192.0.2.2\"", "\"192.0.2.2\"\nreplication_address = '203.0.113.2'")
        .replacen("\"192.0.2.3\"", "\"192.0.2.3\"\nreplication_address = '203.0.113.3'", 1);
    let (three, two) = (["node-a", "node-b", "node-c"], ["node-a", "node-b", "witness"]);
    for (site, drbdadm, hosts) in [
        (site(&[]), "drbdadm", &three[..]),
        (site(&[("192.0.2.", "2001:db8::")]), "drbdadm", &three),
        (two_networks, "drbdadm", &three),
        (two_nodes(&[]), "drbdadm", &two),
        (two_nodes(&[("# drbd = \"9\"", "drbd = '8.4'")]), "/usr/lib/drbd/drbdadm-84", &two[..2]),
    ] {
        let dir = plan(&site).unwrap();
        let file = dir.path().join("zerofs.res");
        let dump = |host| {
            outcome(Command::new(drbdadm).env("__DRBD_NODE__", host).arg("-c").arg(&file).args(["--dry-run", "dump"]))
        };
        for host in hosts {
            let words = dump(host).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
            for setting in ["protocol C;", "fencing resource-and-stonith;", "c-min-rate 20M;", "sh --timeout 20\";"] {
                assert_has(&words, setting);
            }
            assert_eq!(words.contains("quorum majority;"), drbdadm == "drbdadm");
        }
        fs::write(&file, fs::read_to_string(&file).unwrap().replace("ping-int", "ping-ant")).unwrap();
        assert!(dump(&hosts[0]).is_err(), "drbdadm does read the file");
    }
}

#[test]
#[ignore = "needs root, pcs and Pacemaker's tools"]
fn pacemaker_fences_a_lost_node_then_starts_all_in_order_and_never_fails_back() {
    let node = Node::new(&site(&[]));
    node.install_agents();
    node.apply_plan();
    node.run(&["crm_verify", "--live-check"]).unwrap();
    assert_has(&node.status(), "active     node-a");

    let failover = node.simulate(&["--node-fail", "node-a"]);
    let steps = ["Fencing node-a", "zerofs-drbd promote", "volume start", "units start", "server start", "ip start"];
    let places = steps.map(|step| failover.find(step).unwrap_or_else(|| panic!("no {step:?} in {failover}")));
    assert!(places.is_sorted(), "{failover}");
    assert_has(&node.status(), "active     node-b");
    node.simulate(&["--node-up", "node-a"]);
    assert_has(&node.status(), "active     node-b");
}

#[test]
#[ignore = "needs root, pcs and Pacemaker's tools"]
fn pacemaker_accepts_the_plan_for_two_nodes_and_pcs_would_notice_a_wrong_parameter() {
    let password = r#"it's $(touch /srv/run) `a` \"b\""#;
    let (script, given) =
        (r#"password_script = "/etc/zerofs-fast/ipmi-password""#, format!("password = \"{password}\""));
    let node = Node::new(&two_nodes(&[(script, &given)]));
    node.install_agents();
    node.apply_plan();
    node.run(&["crm_verify", "--live-check"]).unwrap();
    let stored = node.run(&["crm_resource", "--resource", "fence-node-b", "--get-parameter", "password"]).unwrap();
    assert_eq!(stored.trim(), password.replace('\\', ""));
    node.run(&["sh", "-n", "/srv/plan/cluster.sh"]).unwrap();
    assert_has(&fs::read_to_string("/srv/plan/cluster.sh").unwrap(), "model net host=192.0.2.3");

    fs::write("/srv/site.toml", two_nodes(&[("lanplus", "lanminus")])).unwrap();
    assert_refused(node.run_plan(), "lanminus");
}
