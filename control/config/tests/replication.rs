//! `[replication]` and `[prometheus]`.

use std::path::{Path, PathBuf};

use zf_config::{Config, ConfigError, PeerLink, Provider, Replication, Role, Storage};

const SAMPLE: &str = include_str!("samples/replicated.toml");
const LISTEN: &str = r#"replication_listen = "127.0.0.1:9000""#;
const PEERS: &str = r#"peers = ["127.0.0.2:9000"]"#;

/// The sample, with each `(old, new)` replaced.
fn edited(edits: &[(&str, &str)]) -> Result<Config, ConfigError> {
    let text = edits.iter().fold(SAMPLE.to_owned(), |text, (old, new)| {
        assert!(text.contains(old), "the sample lacks {old}");
        text.replace(old, new)
    });
    let variables = [("ZEROFS_PASSWORD", "long enough"), ("POD_NAME", "node-a"), ("PEER", "node-b")];
    Config::parse(&text, &|wanted| variables.iter().find(|(name, _)| *name == wanted).map(|(_, v)| v.to_string()))
}

#[track_caller]
fn replication(edits: &[(&str, &str)]) -> Replication {
    edited(edits).unwrap().replication.unwrap()
}

#[track_caller]
fn assert_fails(edits: &[(&str, &str)], expected: &str) {
    let message = edited(edits).unwrap_err().to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    assert!(!message.contains("Qz7") && !message.contains(char::is_control), "{message:?}");
}

#[test]
fn journals_and_required_copies_are_read_and_checked() {
    let with = |lines: &str| format!("{lines}\npeers");
    let read = replication(&[("peers", &with("journal_dir = '/nvme'\nrequired_copies = 2"))]);
    let journal = read.journal.unwrap();
    assert_eq!(journal.dir, PathBuf::from("/nvme/zerofs-fast-journal-fcc002c26a3839b5"));
    assert_eq!((journal.size_mib, read.required_copies), (128, 2));
    for (lines, complaint) in [
        ("journal_dir = 'nvme'", "must be an absolute path"),
        ("journal_dir = '/nvme'\njournal_size_mb = 3", "must be from 4 to 4096"),
        ("journal_size_mb = 64", "needs journal_dir"),
        ("required_copies = 3", "must be 1 or 2"),
    ] {
        assert_fails(&[("peers", &with(lines))], complaint);
    }
}

#[test]
fn the_sample_loads() {
    let expected = Replication {
        node_id: "node-a".into(),
        role: Role::Leader,
        link: Some(PeerLink { listen: "127.0.0.1:9000".parse().unwrap(), peer: "127.0.0.2:9000".into() }),
        force_recovery: false,
        // From `printf '/srv/zerofs\0node-a' | sha256sum`.
        state_dir: PathBuf::from("/var/cache/zerofs/zerofs-fast-node-fcc002c26a3839b5"),
        journal: None,
        required_copies: 1,
    };
    assert_eq!(replication(&[]), expected);
    assert_eq!(replication(&[("leader", "standby")]).role, Role::Standby);
    assert!(edited(&[]).unwrap().notices.is_empty());
    assert_fails(&[("peers", "pears")], "replication.pears is not a known setting");
    assert_fails(&[("leader", "primary")], "must be one of leader, standby");
}

#[test]
fn node_ids_are_short_plain_text() {
    let longest = "é".repeat(127) + "a";
    for id in ["node a", "../<b>'", &longest] {
        assert_eq!(replication(&[("${POD_NAME}", id)]).node_id, id);
    }
    for (id, fault) in [
        ("${UNSET:-}", "is empty"),
        (" a", "starts or ends with whitespace"),
        ("a\u{a0}", "starts or ends with whitespace"),
        (r"a\u001bb", "contains a control character"),
        (&"é".repeat(128), "must be at most 255 bytes long, not 256"),
    ] {
        assert_fails(&[("${POD_NAME}", id)], &format!("line 13, column 11: replication.node_id {fault}"));
    }
}

#[test]
fn a_peer_becomes_a_host_and_a_port() {
    for (written, peer) in [
        ("${PEER}.zerofs.svc:9000", "node-b.zerofs.svc:9000"),
        ("127.0.0.1:9001", "127.0.0.1:9001"),
        ("[fd00::2]:9000", "[fd00::2]:9000"),
        ("http://[fd00::2]:9000", "[fd00::2]:9000"),
        ("HTTP://Node_B:9000/", "node_b:9000"),
        ("http://node-b:80", "node-b:80"),
    ] {
        assert_eq!(replication(&[("127.0.0.2:9000", written)]).link.unwrap().peer, peer);
    }
    let hosts = ["", "b", ":9000", "b:0", "b:65536", "fd00::2:9000", " b:9000", "a,b:9000", "a:1,b:2"];
    let urls = ["https://b:9000", "http://b:9000/path", "http://u:Qz7@b:9000", "http://b:9000?Qz7", "http://b:9000 "];
    for written in hosts.into_iter().chain(urls) {
        assert_fails(&[("127.0.0.2:9000", written)], "line 16, column 10: replication.peers needs a host and a port");
    }
}

#[test]
fn a_node_is_not_its_own_peer() {
    for (listen, peer) in [
        ("10.0.0.1:9000", "10.0.0.1:9000"),
        ("[fd00::1]:9000", "http://[fd00:0::1]:9000/"),
        ("127.0.0.1:9000", "localhost:9000"),
        ("0.0.0.0:9000", "127.0.0.2:9000"),
    ] {
        assert_fails(&[("127.0.0.1:9000", listen), ("127.0.0.2:9000", peer)], "names this node's own");
    }
    assert!(replication(&[("127.0.0.1:9000", "0.0.0.0:9000"), ("127.0.0.2", "10.0.0.2")]).link.is_some());
}

#[test]
fn a_link_has_both_ends_or_neither() {
    assert_fails(&[(LISTEN, "")], "line 16, column 1: replication.peers needs replication_listen");
    for peers in ["", "peers = []"] {
        assert_fails(&[(PEERS, peers)], "line 15, column 1: replication.replication_listen needs peers");
        assert_eq!(replication(&[(LISTEN, ""), (PEERS, peers)]).link, None);
        assert_fails(&[(LISTEN, ""), (PEERS, peers), ("leader", "standby")], "line 14, column 8: replication.role is");
    }
    assert_fails(&[(PEERS, "peers = ['a:1', 'b:1']")], "line 16, column 17: replication.peers has more than one");
}

#[test]
fn forced_recovery_has_no_peer() {
    assert_fails(&[("false", "true")], "line 16, column 10: replication.peers must be [] with force_recovery");
    for (role, listen, notices) in [("leader", "", 0), ("standby", "", 0), ("standby", LISTEN, 1)] {
        let config = edited(&[("false", "true"), (PEERS, "peers = []"), ("leader", role), (LISTEN, listen)]).unwrap();
        assert_eq!(config.notices.len(), notices);
        assert!(matches!(config.replication, Some(Replication { force_recovery: true, link: None, .. })));
    }
}

#[test]
fn a_directory_becomes_a_bucket_without_a_disk_cache() {
    let config = edited(&[]).unwrap();
    assert!(!config.storage.is_remote() && config.cache_bytes == 0);
    let Storage::Bucket(bucket) = config.storage else { panic!("not a bucket") };
    assert_eq!((bucket.provider, bucket.directory), (Provider::Directory, Some("/srv/zerofs".into())));
    assert_eq!(bucket.url, "file:///srv/zerofs/bucket");
}

#[test]
fn memory_cannot_be_shared() {
    assert_fails(&[("file:///srv/zerofs", "memory:///")], "line 6, column 7: storage.url names memory");
}

#[test]
fn each_node_of_each_volume_has_its_own_state_directory() {
    let dir = |url, id| replication(&[("file:///srv/zerofs", url), ("${POD_NAME}", id), ("10.0", "0")]).state_dir;
    assert_eq!(dir("s3://b/p", "../a").parent(), Some(Path::new("/var/cache/zerofs")));
    assert_eq!(dir("s3://b/p", "a"), dir("s3://b/p/", "a"));
    assert_eq!(dir("file:///a b", "a"), dir("file:///a%20b/", "a"));
    assert_ne!(dir("s3://b/p", "a"), dir("s3://b/p", "b"));
    assert_ne!(dir("s3://b/p", "a"), dir("s3://b/q", "a"));
    assert_ne!(dir("s3://b/p", "qa"), dir("s3://b/pq", "a"));
    assert_fails(&[("/var/cache/zerofs", ""), ("10.0", "0")], "line 2, column 7: cache.dir is empty");
}

#[test]
fn metrics_are_served_only_with_their_section() {
    for (section, expected) in [
        ("", &[][..]),
        ("[prometheus]", &["127.0.0.1:9091"]),
        ("[prometheus]\naddresses = []", &[]),
        ("[prometheus]\naddresses = ['[::]:1', '10.0.0.1:2', '[::]:1']", &["[::]:1", "10.0.0.1:2"]),
    ] {
        let config = edited(&[("[replication]", &format!("{section}\n[replication]"))]).unwrap();
        assert_eq!(config.metrics_addresses.iter().map(ToString::to_string).collect::<Vec<_>>(), expected);
        assert!(config.notices.is_empty());
    }
}
