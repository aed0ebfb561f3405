//! Writes: lost replies, rivals and conflicts.

use bytes::Bytes;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use zf_test_s3::Method::{Get, Put};
use zf_test_s3::{Action, S3};

use crate::mock::{Mock, reply};
use crate::support::*;

#[tokio::test]
async fn a_write_is_one_request_below_the_prefix() {
    let (endpoint, bucket) = start();
    let chunks: PutPayload = (0..14).map(|n| Bytes::from(vec![n; 100_000])).collect();
    let first = bucket.put_opts(&"a/b".into(), chunks.clone(), PutMode::Create.into()).await.unwrap();
    assert_eq!(endpoint.s3().get("p/a/b").unwrap().body, Bytes::from(chunks));
    update(&bucket, "a/b", "second", &first).await.unwrap();
    assert_eq!(methods(&endpoint), [Put, Put]);
}

#[tokio::test]
async fn a_lost_reply_is_recognised() {
    for action in [Action::LoseReply, Action::ServeAndRefuse(500), Action::ServeAndRefuse(412)] {
        let (endpoint, bucket) = start();
        endpoint.once(is(Put), action.clone());
        let chunks: PutPayload = ["fi", "", "rst"].map(Bytes::from).into_iter().collect();
        let first = bucket.put_opts(&"a".into(), chunks, PutMode::Create.into()).await.unwrap();
        endpoint.once(is(Put), action);
        let second = update(&bucket, "a", "second", &first).await.unwrap();
        update(&bucket, "a", "third", &second).await.expect("the version is the stored one");
    }
}

#[tokio::test]
async fn a_rivals_object_is_not_taken_for_ours() {
    for rival in ["mind", "min", "mine too", ""] {
        let (endpoint, bucket) = start();
        let first = create(&bucket, "a", "first").await.unwrap();
        endpoint.s3().put("p/a", rival);
        endpoint.once(is(Put), Action::Disconnect);
        assert!(matches!(create(&bucket, "a", "mine").await, Err(Error::AlreadyExists { .. })));
        assert!(matches!(update(&bucket, "a", "mine", &first).await, Err(Error::Precondition { .. })));
        assert_eq!(endpoint.s3().get("p/a").unwrap().body, rival);

        endpoint.s3().remove("p/a");
        assert!(matches!(update(&bucket, "a", "mine", &first).await, Err(Error::Precondition { .. })));
    }
}

#[tokio::test]
async fn a_refusal_that_the_object_does_not_bear_out_is_retried() {
    for status in [409, 412] {
        let (endpoint, bucket) = start();
        endpoint.once(is(Put), Action::Refuse(status));
        let first = create(&bucket, "a", "first").await.unwrap();
        endpoint.once(is(Put), Action::Refuse(status));
        update(&bucket, "a", "second", &first).await.unwrap();
        assert_eq!(methods(&endpoint), [Put, Get, Put, Put, Get, Put]);
        assert_eq!(endpoint.s3().get("p/a").unwrap().body, "second");
    }
}

#[tokio::test]
async fn a_failed_read_after_a_refusal_decides_nothing() {
    let (endpoint, bucket) = start();
    let mut faults = vec![Action::CutBody, Action::Serve, Action::Refuse(503), Action::Serve, Action::LoseReply];
    endpoint.set_hook(move |_| faults.pop().unwrap_or(Action::Serve));
    create(&bucket, "a", "first").await.unwrap();
}

#[tokio::test]
async fn every_kind_of_write_has_the_storage_class() {
    let endpoint = S3::start().endpoint();
    let bucket = connect("s3://bucket", &format!("storage_class = 'STANDARD_IA'\n{}", aws(&endpoint.url()))).unwrap();
    let mut upload = bucket.put_multipart(&"parts".into()).await.unwrap();
    let (first, second) = (upload.put_part("one ".into()), upload.put_part("two".into()));
    second.await.and(first.await).unwrap();
    upload.complete().await.unwrap();
    assert!(upload.complete().await.is_err());
    assert_eq!(methods(&endpoint), [Put]);

    create(&bucket, "created", "one two").await.unwrap();
    bucket.copy_if_not_exists(&"parts".into(), &"copied".into()).await.unwrap();
    for name in ["parts", "created", "copied"] {
        let object = endpoint.s3().get(name).unwrap();
        assert_eq!((&*object.body, object.storage_class.as_deref()), (&b"one two"[..], Some("STANDARD_IA")));
    }
}

#[tokio::test]
async fn payloads_are_signed_unless_told_otherwise() {
    for (extra, is_unsigned) in [("", false), ("unsigned_payload = 'true'", true)] {
        let mock = Mock::start([reply(200, "", "")]).await;
        create(&bucket_at(&mock.url, extra), "a", "body").await.unwrap();
        assert_eq!(mock.heads()[0].contains("x-amz-content-sha256: unsigned-payload"), is_unsigned);
    }
}
