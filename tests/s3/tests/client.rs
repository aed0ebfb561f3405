//! The server as a real client sees it. A fault that did not happen would let other tests pass for nothing.

use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, PutResult, RetryConfig};
use zf_test_s3::{ACCESS_KEY, Action, BUCKET, Endpoint, Hold, Preconditions, REGION, S3, SECRET_KEY, Support};

fn builder(endpoint: &Endpoint) -> AmazonS3Builder {
    AmazonS3Builder::new()
        .with_endpoint(endpoint.url())
        .with_allow_http(true)
        .with_bucket_name(BUCKET)
        .with_region(REGION)
        .with_access_key_id(ACCESS_KEY)
        .with_secret_access_key(SECRET_KEY)
        .with_retry(RetryConfig { max_retries: 0, ..Default::default() })
}

fn start() -> (S3, Endpoint, AmazonS3) {
    let s3 = S3::start();
    let endpoint = s3.endpoint();
    let client = builder(&endpoint).build().unwrap();
    (s3, endpoint, client)
}

async fn put(client: &AmazonS3, key: &str, body: &'static str, mode: PutMode) -> Result<PutResult, Error> {
    client.put_opts(&key.into(), body.into(), mode.into()).await
}

#[tokio::test]
async fn conditions_hold_unless_switched_off() {
    let (_, endpoint, client) = start();
    let first = PutMode::Update(put(&client, "a", "one", PutMode::Create).await.unwrap().into());
    assert!(matches!(put(&client, "a", "two", PutMode::Create).await, Err(Error::AlreadyExists { .. })));
    put(&client, "a", "two", first.clone()).await.unwrap();
    assert!(matches!(put(&client, "a", "three", first).await, Err(Error::Precondition { .. })));
    endpoint.set_preconditions(Preconditions { if_none_match: Support::Ignored, ..Default::default() });
    put(&client, "a", "four", PutMode::Create).await.unwrap();
    assert_eq!(client.get_range(&"a".into(), 1..9).await.unwrap(), "our");
    assert_eq!(client.head(&"a".into()).await.unwrap().size, 4);
}

#[tokio::test]
async fn listings_come_in_pages() {
    let (s3, endpoint, client) = start();
    ["a", "d/1", "d/2", "d/3", "e/1", "e/2", "f"].into_iter().for_each(|key| s3.put(key, "x"));
    endpoint.set_page_len(2);
    let top = client.list_with_delimiter(None).await.unwrap();
    assert_eq!((top.objects.len(), top.common_prefixes), (2, vec![Path::from("d"), Path::from("e")]));
    let rest: Vec<_> = client.list_with_offset(None, &"d/1".into()).try_collect().await.unwrap();
    let rest = stream::iter(rest).map(|object| Ok(object.location)).boxed();
    assert_eq!(client.delete_stream(rest).try_collect::<Vec<_>>().await.unwrap().len(), 5);
    assert_eq!(s3.keys(""), ["a", "d/1"]);
}

#[tokio::test]
async fn parts_make_one_object() {
    let (s3, _endpoint, client) = start();
    let mut upload = client.put_multipart(&"a".into()).await.unwrap();
    upload.put_part("one ".into()).await.unwrap();
    upload.put_part("two".into()).await.unwrap();
    upload.complete().await.unwrap();
    assert_eq!(s3.get("a").unwrap().body, "one two");
}

#[tokio::test]
async fn wrong_secrets_and_buckets_are_refused() {
    let (_, endpoint, _) = start();
    for (builder, code) in [
        (builder(&endpoint).with_secret_access_key("wrong"), "SignatureDoesNotMatch"),
        (builder(&endpoint).with_bucket_name("other"), "NoSuchBucket"),
    ] {
        let error = put(&builder.build().unwrap(), "a", "x", PutMode::Create).await.unwrap_err();
        assert!(error.to_string().contains(code), "{error}");
    }
}

#[tokio::test]
async fn faults_take_effect_or_not_as_they_say() {
    let (s3, endpoint, client) = start();
    for (action, stored) in [
        (Action::Refuse(409), false),
        (Action::Disconnect, false),
        (Action::ServeAndRefuse(500), true),
        (Action::LoseReply, true),
    ] {
        endpoint.once(|_| true, action);
        put(&client, "a", "x", PutMode::Create).await.unwrap_err();
        assert_eq!(s3.remove("a").is_some(), stored);
    }
    s3.put("a", "a whole body");
    endpoint.once(|_| true, Action::CutBody);
    client.get(&"a".into()).await.unwrap().bytes().await.unwrap_err();
}

#[tokio::test]
async fn a_held_put_lands_after_its_client_has_gone() {
    let ((s3, endpoint, client), hold) = (start(), Hold::new());
    endpoint.once(|_| true, Action::HoldBefore(hold.clone()));
    tokio::select! {
        outcome = put(&client, "a", "late", PutMode::Create) => panic!("it was not held: {outcome:?}"),
        () = hold.reached() => {}
    }
    assert!(matches!(client.head(&"a".into()).await, Err(Error::NotFound { .. })));
    hold.release();
    while hold.waiting() > 0 {
        tokio::task::yield_now().await;
    }
    assert_eq!(s3.get("a").unwrap().body, "late");
}
