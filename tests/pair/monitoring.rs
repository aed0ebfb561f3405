//! `status`, `/metrics` and `/health/ready`.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use zf_harness::ROOT;

use crate::kit::Setup;
use crate::support::{Member, Pair, Port, until, until_undisturbed};

/// The status code and the body.
pub fn get(port: &Port, path: &str) -> (u16, String) {
    let (mut socket, mut response) = (TcpStream::connect(port.address()).unwrap(), String::new());
    write!(socket, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    socket.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
}

pub fn readiness(port: &Port) -> (u16, Value) {
    let (code, body) = get(port, "/health/ready");
    (code, serde_json::from_str(&body).unwrap())
}

#[track_caller]
pub fn assert_lines(text: &str, lines: &[&str]) {
    for line in lines {
        assert!(text.lines().any(|found| found.split_whitespace().eq(line.split(' '))), "no {line:?} in:\n{text}");
    }
}

/// All that a node shows.
struct Views {
    text: String,
    json: Value,
    metrics: String,
    readiness: (u16, Value),
}

impl Views {
    fn of(member: &Member) -> Self {
        Self {
            text: member.run("status", &[]).unwrap(),
            json: serde_json::from_str(&member.run("status", &["--json"]).unwrap()).unwrap(),
            metrics: get(&member.metrics, "/metrics").1,
            readiness: readiness(&member.metrics),
        }
    }
}

#[test]
fn both_nodes_show_their_state_and_only_the_serving_one_is_ready() {
    let mut pair = Pair::start();
    let mut views = None;
    until_undisturbed(|| {
        let switches = pair.leader.logged("switching to Solo");
        pair.until_connected();
        pair.leader.client().create(ROOT, &format!("file {switches}"), 0o644).unwrap();
        views = Some([&pair.leader, &pair.standby].map(Views::of));
        pair.leader.logged("switching to Solo") == switches
    });
    let [leader, standby] = views.unwrap();
    assert_lines(&leader.text, &["node a", "role leader", "mode connected", "covered yes", "failovers 0"]);
    assert_lines(&standby.text, &["node b", "role standby", "serving no", "covered yes"]);
    assert_eq!([&leader.json["role"], &leader.json["peer"]["node_id"]], ["leader", "b"]);
    assert_eq!([&standby.json["role"], &standby.json["peer"]["node_id"]], ["standby", "a"]);
    assert_eq!(leader.json["token"], pair.leader.token());
    assert_eq!(leader.json["epoch"], standby.json["epoch"]);
    assert_lines(
        &leader.metrics,
        &[r#"zerofs_replication_mode{mode="connected"} 1"#, "zerofs_serving 1", "zerofs_replication_copies 2"],
    );
    assert_lines(&standby.metrics, &[r#"zerofs_ha_role{role="standby"} 1"#, "zerofs_serving 0"]);
    assert!(leader.metrics.lines().any(|line| line.contains("_seconds_count ") && !line.ends_with(" 0")));
    assert_eq!((leader.readiness.0, &leader.readiness.1["replication"]["copies"]), (200, &json!(2)));
    assert_eq!((standby.readiness.0, &standby.readiness.1["ready"]), (503, &json!(false)));

    pair.kill_leader();
    pair.until_takeover();
    assert!(pair.standby.run("status", &[]).unwrap_err().contains("no server is running"));
    let solo = Views::of(&pair.leader);
    assert_lines(&solo.text, &["node b", "role leader", "mode solo", "covered no", "failovers 1"]);
    assert_lines(&solo.metrics, &["zerofs_failovers_total 1", "zerofs_replication_copies 1"]);
    assert!(solo.json["epoch"].as_u64() > leader.json["epoch"].as_u64());
    assert_eq!(solo.readiness.0, 200);

    let hold = pair.leader.node.hold(|_| true);
    until("a leader without a grant is not ready", || readiness(&pair.leader.metrics).0 == 503);
    pair.leader.until("blames the store", |status| status.hindrance == Some(zf_admin::Hindrance::Store));
    hold.release();
    until("it is ready again", || readiness(&pair.leader.metrics).0 == 200);
}

#[test]
fn a_standby_says_so_when_a_silent_store_keeps_both_nodes_from_serving() {
    let mut pair = Pair::start();
    let _holds = [&pair.leader, &pair.standby].map(|member| member.node.hold(|_| true));
    pair.cut();
    pair.leader.until("has lost its grant", |status| !status.serving);
    pair.standby.until("blames the store", |status| status.store_failing);
    until("the leader is suspended", || pair.leader.logged("serves nobody") > 0);
    pair.heal();
    pair.standby.until("hears it", |status| status.peer.as_ref().is_some_and(|peer| peer.is_present));
    let status = pair.standby.status();
    assert_eq!(status.banners(), [zf_admin::Banner::NotServing]);
    assert!(status.next_step().unwrap().text.contains("access to the bucket"));
    assert_lines(&get(&pair.standby.metrics, "/metrics").1, &["zerofs_store_failing 1"]);
}

#[test]
fn a_standalone_server_has_metrics_and_readiness_too() {
    let (site, port) = (Setup::ROOMY.site(), Port::reserve());
    let _server = site.configure(0.25, &format!("[prometheus]\naddresses = [\"{}\"]", port.address())).start();
    until("it is ready", || readiness(&port).0 == 200);
    assert_lines(&get(&port, "/metrics").1, &[r#"zerofs_ha_role{role="standalone"} 1"#, "zerofs_serving 1"]);
}
