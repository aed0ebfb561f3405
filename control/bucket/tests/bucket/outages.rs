//! Deadlines and patience, before and after start-up.

use std::time::{Duration, Instant};

use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};
use zf_bucket::Bucket;
use zf_test_s3::{Action, Hold, S3};

use crate::mock::{Mock, refusal, reply};
use crate::support::*;

/// One request of each kind, at once. The object `p/old` must exist.
async fn one_of_each(bucket: &Bucket) {
    let gone = "gone".into();
    let listing = bucket.list(None).try_collect::<Vec<_>>();
    tokio::try_join!(create(bucket, "new", "x"), read(bucket, "old"), soon(listing), soon(bucket.delete(&gone)))
        .unwrap();
}

#[tokio::test]
async fn start_up_retries_what_may_pass_and_nothing_else() {
    let (endpoint, bucket) = start();
    endpoint.s3().put("p/a", "x");
    for status in [429, 500, 502, 503] {
        endpoint.once(|_| true, Action::Refuse(status));
        read(&bucket, "a").await.unwrap();
    }
    for status in [400, 403, 501] {
        endpoint.once(|_| true, Action::Refuse(status));
        assert_says(read(&bucket, "a").await.unwrap_err(), &format!("HTTP {status}"));
    }
    assert_eq!(endpoint.requests().len(), 11, "the client under ours must not retry");
}

#[tokio::test]
async fn an_archived_object_is_not_waited_for() {
    let mock = Mock::start_with(|_| refusal(403, "InvalidObjectState")).await;
    let bucket = bucket_at(&mock.url, "");
    bucket.wait_out_failures();
    assert_says(read(&bucket, "a").await.unwrap_err(), "archived");
}

#[tokio::test]
async fn after_start_up_every_failure_is_waited_out() {
    for status in [400, 403, 409, 416, 501] {
        let (endpoint, bucket) = start();
        let other = bucket.with_own_connections().unwrap();
        bucket.wait_out_failures();
        endpoint.s3().put("p/old", "x");
        endpoint.always(|_| true, Action::Refuse(status));
        tokio::join!(one_of_each(&other), async {
            until(|| endpoint.requests().len() >= 12 && bucket.is_failing()).await;
            endpoint.clear_hook();
        });
        assert!(!bucket.is_failing());
    }
}

#[tokio::test]
async fn a_dropped_request_no_longer_counts_as_failing() {
    let (endpoint, bucket) = start();
    endpoint.always(|_| true, Action::Refuse(503));
    tokio::select! {
        _ = read(&bucket, "a") => panic!("it gave up"),
        () = until(|| bucket.is_failing()) => {}
    }
    assert!(!bucket.is_failing());
}

/// These spend their time waiting, so they wait together.
#[tokio::test]
async fn deadlines_and_long_outages() {
    tokio::join!(
        start_up_gives_up_on_a_closed_port(),
        start_up_gives_up_on_a_silent_store(),
        a_long_outage_is_waited_out_and_logged(),
        hung_requests_are_tried_again(),
        a_stalled_body_is_read_again(),
        a_slow_store_gets_longer_each_time(),
        a_slow_link_is_allowed_for_and_remembered(),
    );
}

async fn start_up_gives_up_on_a_closed_port() {
    // Bound but not listening, so that no other test can get the port.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (url, start) = (format!("http://{}", socket.local_addr().unwrap()), Instant::now());
    let error = read(&bucket_at(&url, ""), "a").await.unwrap_err();
    assert_says(error, &format!("s3://bucket/p at {url}: cannot reach the endpoint: Connection refused"));
    assert!(start.elapsed() >= Duration::from_secs(9));
}

async fn start_up_gives_up_on_a_silent_store() {
    let mock = Mock::start([String::new()]).await;
    assert_says(read(&bucket_at(&mock.url, ""), "a").await.unwrap_err(), "no answer within");
}

async fn a_long_outage_is_waited_out_and_logged() {
    let (endpoint, prefix) = (S3::start().endpoint(), unique());
    let bucket = connect(&format!("s3://bucket/{prefix}"), &aws(&endpoint.url())).unwrap();
    assert!(logged(&prefix).is_empty());
    bucket.wait_out_failures();
    endpoint.s3().put(&format!("{prefix}/old"), "x");
    endpoint.always(|_| true, Action::Refuse(503));
    let ((), ended_at) = tokio::join!(one_of_each(&bucket), async {
        tokio::time::sleep(Duration::from_millis(10_500)).await;
        endpoint.clear_hook();
        Instant::now()
    });
    assert!(ended_at.elapsed() < Duration::from_secs(4));
    assert!(endpoint.requests().len() < 4 * 30, "the pauses must grow");
    let lines = logged(&prefix);
    assert!(lines.len() == 2 && lines[0].contains("HTTP 503") && lines[1].contains("works again"), "{lines:?}");
}

async fn hung_requests_are_tried_again() {
    let ((endpoint, bucket), hold) = (start(), Hold::new());
    endpoint.s3().put("p/old", "x");
    endpoint.always(|_| true, Action::HoldAfter(hold.clone()));
    tokio::join!(one_of_each(&bucket), async {
        until(|| hold.arrived() >= 4).await;
        endpoint.clear_hook();
        until(|| bucket.is_failing()).await;
    });
}

async fn a_stalled_body_is_read_again() {
    let whole = reply(200, "", "body");
    let mock = Mock::start([whole[..whole.len() - 2].to_owned(), whole]).await;
    assert_eq!(read(&bucket_at(&mock.url, ""), "a").await.unwrap(), "body");
}

async fn a_slow_store_gets_longer_each_time() {
    let (endpoint, bucket) = start();
    bucket.wait_out_failures();
    endpoint.s3().put("p/a", "x");
    endpoint.always(|_| true, Action::Delay(Duration::from_millis(3_500)));
    read(&bucket, "a").await.unwrap();
}

/// The first body takes longer than a reply may, and the second longer than its size alone would be given.
async fn a_slow_link_is_allowed_for_and_remembered() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let bucket = bucket_at(&format!("http://{}", listener.local_addr().unwrap()), "");
    let whole = reply(200, "", &"x".repeat(4_000_000));
    let serve = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        for pause_ms in [3_300, 5_300] {
            assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
            stream.write_all(&whole.as_bytes()[..1000]).await.unwrap();
            tokio::time::sleep(Duration::from_millis(pause_ms)).await;
            stream.write_all(&whole.as_bytes()[1000..]).await.expect("the client has not given up");
        }
    };
    tokio::join!(serve, async {
        read(&bucket, "a").await.unwrap();
        read(&bucket, "a").await.unwrap();
    });
}
