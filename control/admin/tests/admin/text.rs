//! The text and the JSON of `status`.

use zf_admin::{Role, Status};

use crate::support::leader;

#[test]
fn a_leader() {
    let expected = "\
node       node-a
role       leader
mode       connected
serving    yes, with 2.9 s of authority left
peer       node-b (standby), last heard 0.1 s ago
covered    yes
copies     2 (1 required)
failovers  3
epoch      7
token      18446744073709551615
head       1200
accepted   1100
durable      90
indexed       0
next step  none
";
    assert_eq!(leader().to_string(), expected);
}

#[test]
fn what_is_not_known_is_left_out() {
    let expected = "\
role       starting
serving    no
copies     0 (0 required)
next step  Wait: this node is starting. If that lasts, read its log: `journalctl -u 'zerofs-fast*' -e`
";
    assert_eq!(Status::default().to_string(), expected);
}

#[test]
fn control_characters_are_escaped() {
    let mut status = Status { node_id: Some("é \"a\"\x1b[2J".into()), note: Some("one\ntwo".into()), ..leader() };
    status.peer.as_mut().unwrap().node_id = "b\r\u{9b}".into();
    let text = status.to_string();
    for expected in [r#"node       é "a"\u{1b}[2J"#, r"b\r\u{9b} (standby)", r"note       one\ntwo"] {
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn the_end_of_a_single_copy_decision_is_a_date() {
    for (secs, date) in [(1_000_000_000, "2001-09-09T01:46:40Z"), (u64::MAX, "9999-12-31T23:59:59Z")] {
        let mut status = leader();
        status.replication.single_copy_until = Some(secs);
        assert!(status.to_string().contains(&format!("a single copy is allowed until {date})")));
    }
}

#[test]
fn json_has_the_same_words_for_roles() {
    use Role::*;
    for role in [Starting, Standalone, Standby, Claiming, Opening, Leader, Stopping] {
        assert_eq!(serde_json::to_value(role).unwrap(), role.name());
    }
}
