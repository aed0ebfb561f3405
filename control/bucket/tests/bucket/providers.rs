//! How each provider's URL and section turn into requests.

use object_store::{Error, ObjectStoreExt};

use crate::mock::{Mock, refusal, reply};
use crate::support::*;

fn gcp(mock: &Mock) -> String {
    format!("[gcp]\nbase_url = '{}'\nallow_http = 'true'\nbearer_token = 'qz7'\n", mock.url)
}

fn azure(mock: &Mock) -> String {
    format!(
        "[azure]\nendpoint = '{}'\nallow_http = 'true'\nstorage_account_name = 'account'\n\
         storage_account_key = 'a2V5'\n",
        mock.url
    )
}

#[track_caller]
fn assert_has(head: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| head.contains(part)), "{head} lacks one of {parts:?}");
}

#[tokio::test]
async fn s3_urls_give_the_bucket_and_prefix() {
    for (url, line, region) in [
        ("s3a://b/caf%C3%A9/x", "put /b/caf%c3%a9/x/a ", "/us-east-1/s3/"),
        ("https://s3.eu-west-1.amazonaws.com/b/p", "put /b/p/a ", "/eu-west-1/s3/"),
        ("https://account.r2.cloudflarestorage.com/b/p", "put /b/p/a ", "/auto/s3/"),
    ] {
        let mock = Mock::start([reply(200, "", "")]).await;
        // This key outranks the endpoint that a URL implies.
        let settings = aws(&mock.url).replace("endpoint", "endpoint_url_s3") + "region = 'us-east-1'";
        create(&connect(url, &settings).unwrap(), "a", "x").await.unwrap();
        assert_has(&mock.heads()[0], &[line, region, "if-none-match: *"]);
    }
}

#[tokio::test]
async fn gcs_matches_generations() {
    let stored = |generation, body| reply(200, &format!("x-goog-generation: {generation}\r\n"), body);
    let refused = refusal(412, "PreconditionFailed");
    let replies = [refused.clone(), stored(7, "mine"), refused, stored(8, "theirs"), refusal(404, "NoSuchKey")];
    let mock = Mock::start(replies).await;
    let bucket = connect("gs://b/p", &format!("storage_class = 'NEARLINE'\n{}", gcp(&mock))).unwrap();

    let ours = create(&bucket, "a", "mine").await.unwrap();
    assert!(matches!(update(&bucket, "a", "next", &ours).await, Err(Error::Precondition { .. })));
    assert!(matches!(read(&bucket, "a").await, Err(Error::NotFound { .. })));
    let heads = mock.heads();
    assert_has(&heads[0], &["put /b/p%2fa ", "bearer qz7", "generation-match: 0", "storage-class: nearline"]);
    assert_has(&heads[2], &["generation-match: 7"]);
}

#[tokio::test]
async fn azure_urls_give_the_container_and_prefix() {
    for url in [
        "azure://c/p",
        "adl://c/p",
        "abfs://c/p",
        "abfss://c@account.dfs.core.windows.net/p",
        "az://c/dropped/p",
        "https://account.blob.core.windows.net/c/p",
    ] {
        let mock = Mock::start([refusal(409, "BlobAlreadyExists"), reply(200, "", "mine")]).await;
        let bucket = connect(url, &format!("storage_class = 'Cool'\n{}", azure(&mock))).unwrap();
        create(&bucket, "a", "mine").await.unwrap();
        assert_has(&mock.heads()[0], &["put /c/p/a ", "sharedkey account:", "if-none-match: *", "access-tier: cool"]);
    }
}

#[tokio::test]
async fn azure_tells_a_missing_blob_from_a_missing_container() {
    let mock = Mock::start([refusal(404, "BlobNotFound"), refusal(404, "ContainerNotFound")]).await;
    let bucket = connect("azure://c/p", &azure(&mock)).unwrap();
    assert!(matches!(read(&bucket, "a").await, Err(Error::NotFound { .. })));
    assert_says(read(&bucket, "a").await.unwrap_err(), "there is no such bucket");
}

#[tokio::test]
async fn redis_is_not_suggested_where_it_cannot_be_used() {
    // Only the plain write that follows each refusal succeeds.
    let mock =
        Mock::start_with(|head| if head.contains("generation-match") { refusal(501, "") } else { reply(200, "", "") })
            .await;
    let error = soon(connect("gs://b", &gcp(&mock)).unwrap().probe("u")).await.unwrap_err();
    assert!(!assert_says(error, "does not support create-if-absent").contains("redis"));
}

#[tokio::test]
async fn memory_is_shared_by_all_handles() {
    let bucket = connect("memory:///", "").unwrap();
    let other = bucket.with_own_connections().unwrap();
    assert!(other.is_in_memory() && other.to_string() == "memory:///");
    create(&bucket, "a", "first").await.unwrap();
    assert!(matches!(create(&other, "a", "second").await, Err(Error::AlreadyExists { .. })));
    other.delete(&"a".into()).await.unwrap();
    assert!(matches!(read(&bucket, "a").await, Err(Error::NotFound { .. })));
}
