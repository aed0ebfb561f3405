//! The same promises from a real store.

use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::{Error, ObjectStore, ObjectStoreExt};
use zf_test_s3::{ACCESS_KEY, SECRET_KEY};

use crate::support::*;

const ADMIN: &str = "minioadmin";

fn url() -> String {
    std::env::var("TEST_MINIO_URL").expect("TEST_MINIO_URL is set")
}

fn settings(key: &str, secret: &str) -> String {
    aws(&url()).replace(ACCESS_KEY, key).replace(SECRET_KEY, secret)
}

/// Creates a bucket, and returns a URL in it.
async fn new_bucket() -> String {
    let builder = AmazonS3Builder::new().with_endpoint(url()).with_allow_http(true).with_bucket_name("unused");
    let top = builder.with_access_key_id(ADMIN).with_secret_access_key(ADMIN).with_virtual_hosted_style_request(true);
    // With no bucket in its path this PUT creates one. The reply has no ETag, which the client calls an error.
    let name = unique();
    let _ = top.build().unwrap().put(&name.as_str().into(), "".into()).await;
    format!("s3://{name}/p")
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn minio_passes_the_probe_and_gives_true_answers() {
    let bucket = connect(&new_bucket().await, &settings(ADMIN, ADMIN)).unwrap();
    bucket.probe("u").await.unwrap();
    assert!(bucket.list(None).try_collect::<Vec<_>>().await.unwrap().is_empty());

    bucket.wait_out_failures();
    let (first, a) = (create(&bucket, "a", "first").await.unwrap(), "a".into());
    assert_eq!(create(&bucket, "a", "first").await.unwrap().e_tag, first.e_tag);
    assert_says(soon(bucket.get_range(&a, 5..9)).await.unwrap_err(), "past the end");
    update(&bucket, "a", "second", &first).await.unwrap();
    assert!(matches!(update(&bucket, "a", "stale", &first).await, Err(Error::Precondition { .. })));
    bucket.delete(&a).await.and(bucket.delete(&a).await).unwrap();
    assert!(matches!(soon(bucket.head(&a)).await, Err(Error::NotFound { .. })));
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn minio_refusals_are_explained() {
    let (url, good) = (new_bucket().await, settings(ADMIN, ADMIN));
    for (url, settings, expected) in [
        (&*url, settings(ADMIN, "Qz7"), "the secret key is wrong"),
        (&url, settings("Qz7", ADMIN), "does not know the access key"),
        (&url, format!("storage_class = 'TEPID'\n{good}"), "storage.storage_class"),
        ("s3://absent", good, "there is no such bucket"),
    ] {
        assert_says(soon(connect(url, &settings).unwrap().probe("u")).await.unwrap_err(), expected);
    }
}
