//! Conditional writes through Redis, on a store that has none of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::join_all;
use object_store::{Error, ObjectStore, PutMode};
use redis::{Client, Commands, Connection};
use tokio::net::{TcpListener, TcpStream};
use zf_bucket::Bucket;
use zf_test_s3::Method::{Get, Put};
use zf_test_s3::{Action, Endpoint, Hold, Preconditions, S3, Support};

use crate::support::*;

struct Site {
    endpoint: Endpoint,
    prefix: String,
    bucket: Bucket,
}

fn redis_url() -> String {
    std::env::var("TEST_REDIS_URL").expect("TEST_REDIS_URL is set")
}

fn redis() -> Connection {
    Client::open(redis_url()).unwrap().get_connection().unwrap()
}

impl Site {
    fn new() -> Self {
        Self::through(&redis_url())
    }

    fn through(redis_url: &str) -> Self {
        let (endpoint, prefix, support) = (S3::start().endpoint(), unique(), Support::NotImplemented);
        endpoint.set_preconditions(Preconditions { if_none_match: support, if_match: support });
        let settings = format!("{}conditional_put = '{redis_url}'", aws(&endpoint.url()));
        Self { bucket: connect(&format!("s3://bucket/{prefix}"), &settings).unwrap(), endpoint, prefix }
    }

    /// The key that locks the object `a`.
    fn key(&self) -> String {
        format!("{}/a", self.prefix).bytes().fold("s3-lock:".to_owned(), |key, byte| format!("{key}{byte:02x}"))
    }

    fn holder(&self) -> Option<String> {
        redis().get(self.key()).unwrap()
    }

    fn lock_as_rival(&self) {
        redis().set_ex::<_, _, ()>(self.key(), "rival", 60).unwrap();
    }

    fn unlock(&self) {
        redis().del::<_, ()>(self.key()).unwrap();
    }

    fn hold(&self, method: zf_test_s3::Method, action: fn(Hold) -> Action) -> Hold {
        let hold = Hold::new();
        self.endpoint.once(is(method), action(hold.clone()));
        hold
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn redis_stands_in_for_both_conditions() {
    let site = Site::new();
    let first = create(&site.bucket, "a", "").await.unwrap();
    assert_eq!(methods(&site.endpoint), [Get, Put]);
    assert!(matches!(create(&site.bucket, "a", "rival").await, Err(Error::AlreadyExists { .. })));
    update(&site.bucket, "a", "second", &first).await.unwrap();
    assert!(matches!(update(&site.bucket, "a", "stale", &first).await, Err(Error::Precondition { .. })));
    assert_eq!(site.holder(), None);

    site.endpoint.once(is(Put), Action::LoseReply);
    soon(site.bucket.probe("u")).await.unwrap();
    assert!(site.endpoint.requests().iter().all(|request| request.condition.is_none()));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn redis_lets_one_of_many_writers_win() {
    let site = Site::new();
    site.endpoint.always(is(Put), Action::Delay(Duration::from_millis(30)));
    let mut mode = PutMode::Create;
    for round in 0..3 {
        let writers = (0..6).map(|n| {
            let (bucket, mode) = (site.bucket.with_own_connections().unwrap(), mode.clone());
            async move { bucket.put_opts(&"a".into(), format!("{round} {n}").into(), mode.into()).await }
        });
        let winners: Vec<_> = soon(join_all(writers)).await.into_iter().flatten().collect();
        assert_eq!(winners.len(), 1);
        mode = PutMode::Update(winners[0].clone().into());
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn redis_waits_for_a_held_lock_and_says_so() {
    let site = Site::new();
    assert!(logged(&site.prefix).is_empty());
    site.lock_as_rival();
    let (outcome, ()) = tokio::join!(create(&site.bucket, "a", "first"), async {
        until(|| logged(&site.prefix).iter().any(|line| line.contains("another writer has locked"))).await;
        assert!(!methods(&site.endpoint).contains(&Put));
        site.unlock();
    });
    outcome.unwrap();

    site.lock_as_rival();
    assert!(matches!(create(&site.bucket, "a", "second").await, Err(Error::AlreadyExists { .. })));
    assert_eq!(site.holder().unwrap(), "rival");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn redis_keeps_the_lock_while_a_put_might_land() {
    for (fault, is_kept) in [(Action::Disconnect, true), (Action::Refuse(504), true), (Action::Refuse(429), false)] {
        let site = Site::new();
        site.endpoint.once(is(Put), fault);
        create(&site.bucket, "a", "first").await.unwrap();
        assert_eq!(site.holder().is_some(), is_kept);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn redis_unlocks_a_dropped_write_only_before_its_put() {
    for method in [Get, Put] {
        let site = Site::new();
        let hold = site.hold(method, Action::HoldBefore);
        tokio::select! {
            _ = create(&site.bucket, "a", "first") => panic!("it is held"),
            () = hold.reached() => assert!(site.holder().is_some()),
        }
        // A release would be ahead of this write on the connection.
        create(&site.bucket, "b", "first").await.unwrap();
        until(|| site.holder().is_some() == (method == Put)).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn redis_losing_the_lock_stops_the_put() {
    let site = Site::new();
    let hold = site.hold(Get, Action::HoldAfter);
    let (outcome, ()) = tokio::join!(create(&site.bucket, "a", "mine"), async {
        hold.reached().await;
        site.unlock();
        site.endpoint.s3().put(&format!("{}/a", site.prefix), "theirs");
        hold.release();
    });
    assert!(matches!(outcome, Err(Error::AlreadyExists { .. })));
    assert!(!methods(&site.endpoint).contains(&Put));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn redis_renews_its_own_lock_and_releases_no_other() {
    let site = Site::new();
    let hold = site.hold(Put, Action::HoldBefore);
    // Its size gives it a deadline well after the first renewal.
    let (path, large) = ("a".into(), vec![0; 6_000_000]);
    let (outcome, ()) = tokio::join!(site.bucket.put_opts(&path, large.into(), PutMode::Create.into()), async {
        hold.reached().await;
        redis().expire::<_, ()>(site.key(), 40).unwrap();
        until(|| redis().ttl::<_, i64>(site.key()).unwrap() > 50).await;
        site.lock_as_rival();
        hold.release();
    });
    outcome.unwrap();
    assert_eq!((methods(&site.endpoint), site.holder().unwrap().as_str()), (vec![Get, Put], "rival"));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn redis_outages_are_waited_out() {
    let (listener, is_up) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(AtomicBool::new(true)));
    let site = Site::through(&format!("redis://{}", listener.local_addr().unwrap()));
    tokio::spawn(relay(listener, is_up.clone()));
    site.bucket.wait_out_failures();
    create(&site.bucket, "a", "first").await.unwrap();

    is_up.store(false, Ordering::Relaxed);
    let (outcome, ()) = tokio::join!(create(&site.bucket, "b", "first"), async {
        until(|| site.bucket.is_failing()).await;
        is_up.store(true, Ordering::Relaxed);
    });
    outcome.unwrap();
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn redis_denying_access_stops_start_up() {
    let site = Site::through(&redis_url().replace("//", "//nobody:Qz7@"));
    assert_says(soon(site.bucket.probe("u")).await.unwrap_err(), "denies access");
}

/// Passes connections on to Redis, and breaks them while `is_up` is false.
async fn relay(listener: TcpListener, is_up: Arc<AtomicBool>) {
    let address = Client::open(redis_url()).unwrap().get_connection_info().addr().to_string();
    while let Ok((mut client, _)) = listener.accept().await {
        let (mut server, is_up) = (TcpStream::connect(&address).await.unwrap(), is_up.clone());
        tokio::spawn(async move {
            let mut copying = std::pin::pin!(tokio::io::copy_bidirectional(&mut client, &mut server));
            let is_down = || !is_up.load(Ordering::Relaxed);
            std::future::poll_fn(|cx| if is_down() { ().into() } else { copying.as_mut().poll(cx).map(drop) }).await;
        });
    }
}
