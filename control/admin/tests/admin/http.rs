//! The console's files and state, `/metrics` and `/health/ready`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use zf_admin::{AdminToken, Decided, DrbdDetails, DrbdPeer, Latency, Status, TokenError, serve_http};

use crate::support::{Node, active, leader};

const TOKEN: &str = "0123456789abcdef";

async fn start(node: Arc<Node>) -> SocketAddr {
    start_with(node, TOKEN).await
}

async fn start_with(node: Arc<Node>, token: &str) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(serve_http(listener, node, AdminToken::new(token.as_ref()).unwrap()));
    address
}

/// The head and the body of the response.
async fn send(address: SocketAddr, request: &str) -> (String, String) {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = Vec::new();
    // A request that is not read to its end is answered and then reset.
    let _ = stream.read_to_end(&mut response).await;
    let (head, body) = str::from_utf8(&response).unwrap().split_once("\r\n\r\n").unwrap();
    (head.into(), body.into())
}

async fn get(node: Arc<Node>, path: &str) -> (String, String) {
    send(start(node).await, &format!("GET {path} HTTP/1.1\r\nHost: node\r\n\r\n")).await
}

async fn get_as(address: SocketAddr, path: &str, authorization: &str) -> (String, String) {
    send(address, &format!("GET {path} HTTP/1.1\r\nAuthorization: {authorization}\r\n\r\n")).await
}

#[track_caller]
fn assert_has(page: &str, samples: &[&str]) {
    for sample in samples {
        assert!(page.lines().any(|line| line.strip_prefix("zerofs_") == Some(sample)), "no {sample} in\n{page}");
    }
}

#[tokio::test]
async fn metrics_show_the_status() {
    let (head, page) = get(Node::with(leader()), "/metrics?from=test").await;
    assert!(head.starts_with("HTTP/1.1 200") && head.contains("text/plain; version=0.0.4"), "{head}");
    let samples = [
        r#"ha_role{role="leader"} 1"#,
        r#"ha_role{role="standby"} 0"#,
        r#"replication_mode{mode="connected"} 1"#,
        r#"replication_mode{mode="solo"} 0"#,
        r#"log_position{kind="accepted"} 1100"#,
        r#"log_position{kind="indexed"} 0"#,
        "writer_epoch 7",
        "lineage_token 18446744073709551615",
        "replication_covered 1",
        "serving 1",
        "authority_seconds 2.9",
        "failovers_total 3",
        "replication_copies 2",
        "replication_required_copies 1",
        "peer_silence_seconds 0.1",
    ];
    assert_has(&page, &samples);
    assert!(!page.contains("applied"));

    let (_, page) = get(Arc::default(), "/metrics").await;
    assert_has(&page, &[r#"ha_role{role="starting"} 1"#, r#"replication_mode{mode="solo"} 0"#, "serving 0"]);
    assert!(!page.contains("\nzerofs_writer_epoch"));
}

#[tokio::test]
async fn histograms_are_cumulative_and_in_seconds() {
    let empty = Histogram::new(3).unwrap();
    let mut micros = empty.clone();
    for value in [0, 25, 26, 1_000, 1_000] {
        micros.record(value).unwrap();
    }
    let mut slow = empty.clone();
    slow.record(30_000_000).unwrap();
    slow.record(40_000_000).unwrap();
    let latencies = [("a", micros), ("b", slow), ("c", empty)].map(|(name, micros)| Latency { name, help: "", micros });
    let (_, page) = get(Arc::new(Node { latencies: latencies.into(), ..Node::default() }), "/metrics").await;
    assert!(page.contains("# TYPE zerofs_a_seconds histogram\n"));
    let samples = [
        r#"a_seconds_bucket{le="0.000025"} 2"#,
        r#"a_seconds_bucket{le="0.0005"} 3"#,
        r#"a_seconds_bucket{le="0.001"} 5"#,
        r#"a_seconds_bucket{le="30"} 5"#,
        "a_seconds_sum 0.002051",
        "a_seconds_count 5",
        r#"b_seconds_bucket{le="10"} 0"#,
        r#"b_seconds_bucket{le="30"} 1"#,
        r#"b_seconds_bucket{le="+Inf"} 2"#,
        "c_seconds_sum 0",
    ];
    assert_has(&page, &samples);
}

#[tokio::test]
async fn a_node_id_stays_text() {
    let status = Status { node_id: Some("<b>\"} 2\n\\".into()), ..leader() };
    let (head, page) = get_as(start(Node::with(status)).await, "/metrics", &format!("Bearer {TOKEN}")).await;
    assert!(head.contains("x-content-type-options: nosniff"), "{head}");
    assert_has(&page, &[r#"node_info{node_id="<b>\"} 2\n\\"} 1"#]);
}

#[tokio::test]
async fn only_a_serving_node_is_ready() {
    for (serving, code) in [(true, 200), (false, 503)] {
        let (head, body) = get(Node::with(Status { serving, ..leader() }), "/health/ready").await;
        assert!(head.starts_with(&format!("HTTP/1.1 {code}")) && head.contains("application/json"), "{head}");
        let replication = json!({ "copies": 2, "required": 1, "single_copy_until": null });
        let expected = json!({ "ready": serving, "role": "leader", "mode": "connected", "replication": replication });
        assert_eq!(serde_json::from_str::<Value>(&body).unwrap(), expected);
    }
}

/// Every text that may name a node, a path or a person.
fn secretive() -> Status {
    let secret = |what| format!("secret {what}");
    let mut status =
        Status { node_id: Some(secret("name")), note: Some(secret("note")), peer: leader().peer, ..active() };
    status.peer.as_mut().unwrap().node_id = secret("peer");
    status.checks.as_mut().unwrap().details = DrbdDetails {
        error: Some(secret("path")),
        peers: vec![DrbdPeer { name: secret("host"), disk: secret("state"), ..DrbdPeer::default() }],
        decision: Some(Decided { made_by: secret("author"), reason: secret("reason") }),
    };
    status
}

#[tokio::test]
async fn details_need_the_whole_token() {
    let address = start(Node::with(secretive())).await;
    let near_misses =
        [&TOKEN[..15], &format!("{TOKEN}0"), &TOKEN.to_uppercase(), ""].map(|token| format!("Bearer {token}"));
    for (path, secrets) in [("/console/state", 8), ("/health/ready", 8), ("/metrics", 1)] {
        for scheme in ["Bearer", "bearer"] {
            let (_, body) = get_as(address, path, &format!("{scheme} {TOKEN}")).await;
            assert_eq!(body.matches("secret").count(), secrets, "{body}");
        }
        for shown in near_misses.iter().chain(&[format!("Basic {TOKEN}"), TOKEN.into(), "Bearer é".into()]) {
            let (head, body) = get_as(address, &format!("{path}?token={TOKEN}"), shown).await;
            assert!(head.starts_with("HTTP/1.1 200") && !body.contains("secret"), "{shown}: {head}\n{body}");
        }
        assert!(!get(Node::with(secretive()), path).await.1.contains("secret"));
    }
}

#[tokio::test]
async fn without_a_token_nobody_gets_details() {
    let address = start_with(Node::with(secretive()), "").await;
    for shown in ["Bearer ", &format!("Bearer {TOKEN}")] {
        let (_, body) = get_as(address, "/console/state", shown).await;
        assert!(body.contains(r#""access":"disabled""#) && !body.contains("secret"), "{body}");
    }
}

#[test]
fn a_token_is_long_and_fits_a_header() {
    let refusal = |token: &str| AdminToken::new(token.as_ref()).err();
    assert_eq!(refusal(&TOKEN[..15]), Some(TokenError::Short(15)));
    for end in ["\n", " x", "é"] {
        assert_eq!(refusal(&format!("{TOKEN}{end}")), Some(TokenError::Unsendable));
    }
}

#[tokio::test]
async fn the_console_may_reach_only_its_server() {
    let (head, page) = get(Arc::default(), "/").await;
    assert!(head.contains("text/html") && head.contains("content-security-policy: default-src 'none';"), "{head}");
    assert!(!head.contains("unsafe") && page.contains("console/main.js") && !page.contains("//"), "{head}\n{page}");
}

#[tokio::test]
async fn the_console_gets_few_and_close_latencies() {
    let mut micros = Histogram::new(3).unwrap();
    (0..100_000).for_each(|value| micros.record(value).unwrap());
    let latencies = vec![Latency { name: "a", help: "", micros }];
    let (_, body) = get(Arc::new(Node { latencies, ..Node::default() }), "/console/state").await;
    let state: Value = serde_json::from_str(&body).unwrap();
    let counts: BTreeMap<u64, u64> = serde_json::from_value(state["latencies"]["a"].clone()).unwrap();
    assert!(counts.len() < 250, "{counts:?}");
    let values = counts.iter().flat_map(|(&value, &count)| (0..count).map(move |_| value));
    assert_eq!(values.zip(0..).filter(|&(rounded, exact)| rounded.abs_diff(exact) <= exact / 32).count(), 100_000);
}

#[tokio::test]
async fn other_requests() {
    let address = start(Node::with(leader())).await;
    let oversized = format!("GET /metrics HTTP/1.1\r\nCookie: {}\r\n\r\n", "a".repeat(40_000));
    for (request, code) in [
        ("GET /console/../Cargo.toml HTTP/1.1\r\n\r\n", " 404 "),
        ("POST / HTTP/1.1\r\n\r\n", " 405 "),
        ("POST /metrics HTTP/1.1\r\n\r\n", " 405 "),
        ("not http at all\r\n\r\n", " 400 "),
        (&oversized, " 431 "),
        ("HEAD /health/ready HTTP/1.0\r\n\r\n", " 200 "),
    ] {
        let (head, _) = send(address, request).await;
        assert!(head.contains(code), "{head}");
    }
}

#[tokio::test]
async fn idle_connections_are_bounded_and_dropped() {
    let address = start(Node::with(leader())).await;
    let mut idle = Vec::new();
    for _ in 0..64 {
        idle.push(TcpStream::connect(address).await.unwrap());
    }
    let mut waiting = tokio::spawn(send(address, "GET /health/ready HTTP/1.1\r\n\r\n"));
    assert!(timeout(Duration::from_millis(200), &mut waiting).await.is_err());

    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(5)).await;
    tokio::time::resume();
    assert!(timeout(Duration::from_secs(20), waiting).await.unwrap().unwrap().0.starts_with("HTTP/1.1 200"));
    assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);
}
