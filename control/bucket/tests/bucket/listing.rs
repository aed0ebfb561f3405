//! Listings and deletes.

use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, Result};
use zf_bucket::Bucket;
use zf_test_s3::Method::{Delete, List};
use zf_test_s3::{Action, Endpoint};

use crate::mock::{Mock, reply};
use crate::support::*;

async fn names(listing: impl TryStreamExt<Ok = ObjectMeta, Error = object_store::Error>) -> Vec<String> {
    soon(listing.map_ok(|meta| meta.location.to_string()).try_collect()).await.unwrap()
}

fn fill(endpoint: &Endpoint, count: usize) -> Vec<String> {
    let names: Vec<_> = (0..count).map(|n| format!("d/{n:04}")).collect();
    names.iter().for_each(|name| endpoint.s3().put(&format!("p/{name}"), "x"));
    names
}

async fn delete(bucket: &Bucket, names: &[String]) -> Result<Vec<String>> {
    let paths: Vec<_> = names.iter().map(|name| Ok(Path::from(&**name))).collect();
    soon(bucket.delete_stream(stream::iter(paths).boxed()).map_ok(|path| path.to_string()).try_collect()).await
}

/// Every other request meets a fault.
fn be_flaky(endpoint: &Endpoint, faults: Vec<Action>) {
    let mut actions = faults.into_iter().flat_map(|fault| [Action::Serve, fault]).cycle();
    endpoint.set_hook(move |_| actions.next().unwrap());
}

#[tokio::test]
async fn a_listing_names_each_object_once_despite_failures() {
    let (endpoint, bucket) = start();
    let all = fill(&endpoint, 20);
    endpoint.set_page_len(3);
    be_flaky(&endpoint, vec![Action::Disconnect, Action::CutBody, Action::Refuse(503)]);
    assert_eq!(names(bucket.list(None)).await, all);
    assert_eq!(names(bucket.list_with_offset(Some(&"d".into()), &"d/0006".into())).await, all[7..]);
    assert_eq!(bucket.list_with_delimiter(Some(&"d".into())).await.unwrap().objects.len(), 20);
}

#[tokio::test]
async fn pages_are_fetched_as_they_are_wanted() {
    let (endpoint, bucket) = start();
    fill(&endpoint, 20);
    endpoint.set_page_len(3);
    assert_eq!(names(bucket.list(None).take(4)).await.len(), 4);
    assert_eq!(names(bucket.list_with_offset(None, &"d/0017".into())).await.len(), 2);
    assert_eq!(methods(&endpoint), [List; 3]);
}

#[tokio::test]
async fn a_listing_keeps_to_the_prefix() {
    let (endpoint, remote) = start();
    ["p/", "p2/a", "pa"].iter().for_each(|key| endpoint.s3().put(key, ""));
    for bucket in [remote, connect("memory:///p", "").unwrap()] {
        for name in ["a", "d/b", "d2/c"] {
            create(&bucket, name, "x").await.unwrap();
        }
        assert_eq!(names(bucket.list(None)).await, ["a", "d/b", "d2/c"]);
        assert_eq!(names(bucket.list(Some(&"d".into()))).await, ["d/b"]);
        assert_eq!(names(bucket.list_with_offset(None, &"d/b".into())).await, ["d2/c"]);
        let level = bucket.list_with_delimiter(None).await.unwrap();
        assert_eq!((level.objects.len(), level.common_prefixes), (1, vec!["d".into(), "d2".into()]));
    }
}

#[tokio::test]
async fn deletes_go_in_bulk_and_are_retried() {
    let (endpoint, bucket) = start();
    let all = fill(&endpoint, 1001);
    endpoint.s3().remove("p/d/0005");
    endpoint.once(is(Delete), Action::LoseReply);
    assert_eq!(delete(&bucket, &all).await.unwrap(), all);
    assert_eq!(endpoint.requests().iter().map(|request| request.deletes.len()).collect::<Vec<_>>(), [1000, 1000, 1]);
    assert!(endpoint.s3().keys("").is_empty());
}

#[tokio::test]
async fn single_deletes_add_up_across_attempts() {
    let (endpoint, _) = start();
    let all = fill(&endpoint, 8);
    be_flaky(&endpoint, vec![Action::Refuse(503)]);
    delete(&bucket_at(&endpoint.url(), "disable_bulk_delete = 'true'"), &all).await.unwrap();
    assert!(endpoint.s3().keys("").is_empty());
}

#[tokio::test]
async fn a_failed_entry_is_retried_and_a_missing_one_is_done() {
    let entry = |code| {
        let error = format!("<Error><Key>p/a</Key><Code>{code}</Code><Message>m</Message></Error>");
        reply(200, "", &format!("<DeleteResult>{error}</DeleteResult>"))
    };
    let mock = Mock::start(["InternalError", "NoSuchKey"].map(entry)).await;
    soon(bucket_at(&mock.url, "").delete(&"a".into())).await.unwrap();
    assert_eq!(mock.heads().len(), 2);
}
