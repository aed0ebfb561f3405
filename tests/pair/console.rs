//! The console in a real browser, and the admin token of a real server.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use zf_admin::{
    AdminToken, Checks, Copies, Decided, DrbdDetails, DrbdPeer, Latency, Role, Status, Subject, TOKEN_VARIABLE,
};
use zf_log::Latencies;
use zf_test_s3::S3;

use crate::bucket::Medium;
use crate::kit::Setup;
use crate::support::{ADMIN_TOKEN, Browser, Load, Member, Pair, Port, Tab};

const FIRST: &str = "<b id=injected>first</b>";
const SECOND: &str = "<img id=injected src=x> &amp; second";

#[track_caller]
fn assert_no_markup(tab: &Tab) {
    assert_eq!(tab.eval("document.querySelectorAll('#injected').length"), 0);
}

/// Not even in a hidden element.
#[track_caller]
fn assert_no_details(tab: &Tab) {
    let page = tab.eval("document.documentElement.outerHTML");
    assert!(!["injected", "127.0.0.1"].iter().any(|word| page.as_str().unwrap().contains(word)), "{page}");
}

/// Every value in the legend is known, and the chart has a line.
#[track_caller]
fn until_charted(tab: &Tab, chart: &str) {
    tab.until(&format!("#{chart}-legend"), "figures", |text| !text.is_empty() && !text.contains('–'));
    let line = format!("document.querySelector('#{chart} path.series-0').getAttribute('d').startsWith('M')");
    assert_eq!(tab.eval(&line), true);
}

#[test]
#[ignore = "needs Chromium"]
fn browser_follows_a_pair_through_a_failover() {
    let (browser, medium) = (Browser::start(), Medium::InProcess(S3::start()));
    let (a, b) = (Port::reserve(), Port::reserve());
    let (to_a, to_b) = (a.address(), b.address());
    let leader = Member::new(&medium, Setup::ROOMY, FIRST, "leader", a, to_b);
    let mut pair = Pair { leader, standby: Member::new(&medium, Setup::ROOMY, SECOND, "standby", b, to_a), medium };
    pair.leader.start();
    pair.rejoin();
    let load = Load::start(&pair);

    let [first, second] = [&pair.leader, &pair.standby].map(|member| browser.open(member.metrics.address()));
    first.until_says("body", &["Healthy", "SERVING This node", "Accepted", "2 of 2", "Connected", "Nothing to do"]);
    second.until_says("body", &["Healthy", "SERVING The other node", "At the leader", "Ready to take over"]);
    until_charted(&first, "latency");
    first.until("#throughput-legend", "written bytes", |text| text.ends_with("B/s") && !text.ends_with(" 0 B/s"));
    first.submit("#token", "not the token, though long");
    first.until_says("#access", &["not this node's admin token"]);
    [&first, &second].into_iter().for_each(assert_no_details);

    first.submit("#token", ADMIN_TOKEN);
    first.until_says("#nodes", &[&format!("{FIRST} Leader"), &format!("{SECOND} Standby")]);
    assert_no_markup(&first);
    assert!(first.text("header").ends_with("Hide details") && !first.text("header").contains("Show"));
    assert_eq!(first.eval("location.pathname + location.search + location.hash + localStorage.length"), "/0");

    // A frozen node takes connections, so only the page's own deadline can notice it.
    pair.freeze_leader();
    first.until_says("body", &["This node does not answer", "WRITES Unknown", "systemctl status"]);
    let page = ["header", "#tiles", "#nodes", "#throughput-legend"].map(|part| first.text(part)).concat();
    assert!(!["Healthy", "Accepted", "Connected", "Leader", "B/s"].iter().any(|word| page.contains(word)), "{page}");
    pair.leader.kill();
    pair.until_takeover();

    second.until_says("#banners", &["Solo"]);
    second.until_says("body", &["SERVING This node", "1 failover", "Accepted", "1 of 2"]);
    second.until_says("#step", &["Bring the other node back", "systemctl start zerofs-fast@NAME"]);
    assert_no_details(&second);
    assert!(pair.leader.run("status", &[]).unwrap().contains(&second.text("#step p")));
    second.submit("#token", ADMIN_TOKEN);
    second.until_says("body", &[&format!("SERVING {SECOND}"), &format!("{FIRST} Silent"), "other node at 127.0.0.1"]);
    assert_no_markup(&second);
    until_charted(&second, "latency");

    pair.rejoin();
    first.until_says("body", &["Healthy", &format!("SERVING {SECOND}"), &format!("{FIRST} Standby")]);
    second.until("#banners", "nothing", str::is_empty);
    second.eval("document.querySelector('#lock').click()");
    second.until_says("#access", &["need the admin token"]);
    assert_no_details(&second);
    load.finish(&pair.leader);
}

/// A DRBD node that says what it is told to. The cluster's tests show that a real one says the same.
#[derive(Default)]
struct Scripted {
    status: Mutex<Status>,
    writes: Latencies,
}

impl Subject for Scripted {
    fn status(&self) -> Status {
        self.status.lock().unwrap().clone()
    }

    fn latencies(&self) -> Vec<Latency> {
        vec![Latency { name: "request_write", help: "", micros: self.writes.micros() }]
    }

    fn switchover(&self) -> Pin<Box<dyn Future<Output = Result<String, String>> + Send>> {
        unreachable!("HTTP only reports")
    }
}

#[test]
#[ignore = "needs Chromium"]
fn browser_shows_stopped_writes_a_single_copy_and_recent_latency() {
    let (browser, runtime, node) = (Browser::start(), Runtime::new().unwrap(), Arc::new(Scripted::default()));
    let tell = |required, writes_stopped: Option<&str>, decision: Option<Decided>| {
        let peers = vec![DrbdPeer { name: FIRST.into(), connection: "Connecting".into(), ..DrbdPeer::default() }];
        let replication = Copies { copies: 1, required, single_copy_until: decision.as_ref().map(|_| 1_910_000_000) };
        let (details, writes_stopped) = (DrbdDetails { error: None, peers, decision }, writes_stopped.map(Into::into));
        let checks = Some(Checks { writes_stopped, disks: 2, absent_peers: 1, details, ..Checks::default() });
        *node.status.lock().unwrap() =
            Status { role: Role::Active, serving: true, replication, checks, ..Status::default() };
    };
    tell(2, Some("there are too few up-to-date copies"), None);
    (0..10_000).for_each(|_| node.writes.record(Duration::from_secs(1)));
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(zf_admin::serve_http(listener, node.clone(), AdminToken::new(ADMIN_TOKEN.as_ref()).unwrap()));

    let tab = browser.open(address);
    tab.until_says("#banners", &["Writes are stopped", "too few up-to-date copies"]);
    tab.until_says("body", &["WRITES Stopped", "COPIES 1 of 2 Writes need 2", "zerofs-fast cluster status"]);
    tab.until("#latency-legend", "only recent writes", |text| {
        (0..10).for_each(|n| node.writes.record(Duration::from_micros(if n == 0 { 30 } else { 7 })));
        text == "p50 7 µs p99 30 µs"
    });
    tab.until_says("#latency-legend", &["p50 – p99 –"]);

    let reason = format!("</span><script id=injected>alert(1)</script>{}", "x".repeat(900));
    tell(1, None, Some(Decided { made_by: SECOND.into(), reason: reason.clone() }));
    tab.until_says("body", &["Running on a single copy", "2030", "WRITES Accepted"]);
    assert_no_details(&tab);
    tab.submit("#token", ADMIN_TOKEN);
    tab.until_says("body", &[&format!("{SECOND}: {reason}"), &format!("{FIRST} Not connected")]);
    assert_no_markup(&tab);
    tab.resize(320);
    assert_eq!(tab.eval("innerWidth == 320 && document.documentElement.scrollWidth <= 320"), true);

    drop(runtime);
    tab.until_says("#banners", &["This node does not answer"]);
}

#[test]
fn a_server_with_a_short_token_does_not_start() {
    let site = Setup::ROOMY.site();
    let mut command = site.command();
    command.env(TOKEN_VARIABLE, "fifteen-letters");
    let log = site.try_start(command).err().unwrap();
    assert!(
        log.contains("ZEROFS_ADMIN_TOKEN has 15 bytes, and needs at least 16") && !log.contains("fifteen"),
        "{log}"
    );
}
