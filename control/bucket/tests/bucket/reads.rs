//! Reads: whole bodies, and which refusals are answers.

use object_store::{Error, GetOptions, ObjectStore, ObjectStoreExt};
use zf_test_s3::Action;
use zf_test_s3::Method::Get;

use crate::mock::{Mock, refusal, reply};
use crate::support::*;

#[tokio::test]
async fn true_answers_come_back_even_when_failures_are_waited_out() {
    let (_endpoint, remote) = start();
    for bucket in [remote, connect("memory:///p", "").unwrap()] {
        bucket.wait_out_failures();
        create(&bucket, "a", "0123456789").await.unwrap();
        create(&bucket, "empty", "").await.unwrap();
        let (a, absent) = ("a".into(), "absent".into());
        let get = |options| soon(bucket.get_opts(&a, options));

        assert_eq!(soon(bucket.get_range(&a, 7..1000)).await.unwrap(), "789");
        assert_says(soon(bucket.get_range(&a, 10..20)).await.unwrap_err(), "past the end");
        assert!(soon(bucket.get_range(&a, 5..5)).await.is_err());
        assert_eq!(read(&bucket, "empty").await.unwrap(), "");
        let meta = bucket.head(&a).await.unwrap();
        assert_eq!((meta.location.as_ref(), meta.size), ("a", 10));

        assert!(matches!(read(&bucket, "absent").await, Err(Error::NotFound { .. })));
        assert!(matches!(soon(bucket.head(&absent)).await, Err(Error::NotFound { .. })));
        assert!(matches!(get(GetOptions::new().with_if_match(Some("\"0f\""))).await, Err(Error::Precondition { .. })));
        assert!(!bucket.is_failing());
    }
}

#[tokio::test]
async fn not_modified_is_an_answer() {
    let mock = Mock::start([reply(304, "", "")]).await;
    let bucket = bucket_at(&mock.url, "");
    bucket.wait_out_failures();
    let outcome = soon(bucket.get_opts(&"a".into(), GetOptions::new().with_if_none_match(Some("\"tag\"")))).await;
    assert!(matches!(outcome, Err(Error::NotModified { .. })));
}

#[tokio::test]
async fn a_body_that_is_cut_is_read_again() {
    let (endpoint, bucket) = start();
    let body: Vec<u8> = (0..300_000u32).map(|n| (n % 251) as u8).collect();
    endpoint.s3().put("p/a", body.clone());
    endpoint.once(is(Get), Action::CutBody);
    assert!(read(&bucket, "a").await.unwrap() == body);
    endpoint.once(is(Get), Action::CutBody);
    assert!(bucket.get_range(&"a".into(), 10..200_000).await.unwrap() == body[10..200_000]);
    assert_eq!(methods(&endpoint), [Get; 4]);
}

#[tokio::test]
async fn a_well_formed_reply_of_the_wrong_length_is_read_again() {
    let partial = |body| reply(206, "Content-Range: bytes 0-3/10\r\n", body);
    let mock = Mock::start(["01", "012345", "0123"].map(partial)).await;
    assert_eq!(bucket_at(&mock.url, "").get_range(&"a".into(), 0..4).await.unwrap(), "0123");
}

#[tokio::test]
async fn only_the_stores_own_word_makes_an_object_absent() {
    let wrong_404s = [refusal(404, "NoSuchBucket"), reply(404, "", "<html>no route</html>"), reply(404, "", "")];
    for wrong in wrong_404s {
        let mock = Mock::start([wrong.clone(), reply(200, "", "body")]).await;
        let bucket = bucket_at(&mock.url, "");
        bucket.wait_out_failures();
        assert_eq!(read(&bucket, "a").await.unwrap(), "body");

        let mock = Mock::start([reply(404, "", ""), wrong, reply(200, "", "")]).await;
        let bucket = bucket_at(&mock.url, "");
        bucket.wait_out_failures();
        soon(bucket.head(&"a".into())).await.unwrap();
    }
}

#[tokio::test]
async fn connections_are_kept_and_are_not_shared_on_request() {
    let mock = Mock::start([reply(200, "", "")]).await;
    let bucket = bucket_at(&mock.url, "");
    for _ in 0..10 {
        read(&bucket.clone(), "a").await.unwrap();
        create(&bucket, "a", "body").await.unwrap();
    }
    assert_eq!(mock.connections(), 1);
    read(&bucket.with_own_connections().unwrap(), "a").await.unwrap();
    assert_eq!(mock.connections(), 2);
}
