//! A directory as a bucket. Two handles share nothing but the files, and `flock` sets them apart as it does processes.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use object_store::{Attribute, Attributes, Error, GetOptions, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use tempfile::{TempDir, tempdir};
use tokio::time::timeout;
use zf_bucket::{Bucket, BucketError};
use zf_config::{Config, Storage};

use crate::support::{assert_says, create, read, soon, until, update};

fn connect(dir: &Path) -> Result<Bucket, BucketError> {
    let text = format!(
        "[servers]\n[cache]\ndir = 'unused'\ndisk_size_gb = 0\n[replication]\nnode_id = 'a'\nrole = 'leader'\n\
         [storage]\nurl = 'file://{}'\nencryption_password = 'long enough'\n",
        dir.display()
    );
    let Storage::Bucket(config) = Config::parse(&text, &|_| None).unwrap().storage else { panic!("not a bucket") };
    Bucket::connect(&config)
}

fn start() -> (TempDir, Bucket) {
    let dir = tempdir().unwrap();
    let bucket = connect(dir.path()).unwrap();
    (dir, bucket)
}

async fn names(bucket: &Bucket, dir: &str, offset: &str) -> Vec<String> {
    let listing = bucket.list_with_offset(Some(&dir.into()), &offset.into());
    soon(listing.map_ok(|meta| meta.location.to_string()).try_collect()).await.unwrap()
}

#[tokio::test]
async fn it_passes_the_probe_and_keeps_plain_files_in_a_subdirectory() {
    let top = tempdir().unwrap();
    let dir = top.path().join("not yet/made é");
    let bucket = connect(&dir).unwrap();
    bucket.probe("unique").await.unwrap();
    let attributes = Attributes::from_iter([(Attribute::Metadata("id".into()), "1")]);
    for body in ["first", "second"] {
        bucket.put_opts(&"volume".into(), body.into(), attributes.clone().into()).await.unwrap();
        assert_eq!(fs::read_to_string(dir.join("bucket/volume")).unwrap(), body);
    }
    assert_eq!(names(&connect(&dir).unwrap(), "", "").await, ["volume"]);
}

#[test]
fn a_standalone_volume_is_refused_and_left_alone() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("volume"), "").unwrap();
    assert_says(connect(dir.path()).unwrap_err(), "holds a standalone volume");
    assert!(!dir.path().join("bucket").exists());
    assert_says(connect(&dir.path().join("volume")).unwrap_err(), "Not a directory");
}

#[tokio::test]
async fn one_of_several_creates_wins() {
    let dir = tempdir().unwrap();
    let writers = ["a", "b", "c", "d"].map(|body| (connect(dir.path()).unwrap(), body));
    for name in (0..10).map(|round| format!("{round}/object")) {
        let outcomes = join_all(writers.iter().map(|(bucket, body)| create(bucket, &name, body))).await;
        assert_eq!(outcomes.iter().filter(|outcome| matches!(outcome, Err(Error::AlreadyExists { .. }))).count(), 3);
        let (bucket, body) = &writers[outcomes.iter().position(Result::is_ok).unwrap()];
        assert_eq!(read(bucket, &name).await.unwrap(), body);
        // As after a lost reply.
        create(bucket, &name, body).await.unwrap();
    }
}

#[tokio::test]
async fn racing_updates_lose_nothing() {
    let (dir, bucket) = start();
    create(&bucket, "marker", "").await.unwrap();
    let append = async |letter: u8| {
        let (bucket, path, mut done) = (connect(dir.path()).unwrap(), "marker".into(), 0);
        while done < 15 {
            let old = bucket.get(&path).await.unwrap();
            let mode = PutMode::Update(UpdateVersion { e_tag: old.meta.e_tag.clone(), version: None });
            let new = [&old.bytes().await.unwrap()[..], &[letter]].concat();
            match bucket.put_opts(&path, new.into(), mode.into()).await {
                Ok(_) => done += 1,
                Err(error) => assert!(matches!(error, Error::Precondition { .. }), "{error}"),
            }
        }
    };
    soon(join_all(b"abcd".map(&append))).await;
    // A writer whose update landed is told so, whatever has replaced it since.
    assert_eq!(read(&bucket, "marker").await.unwrap().len(), 60);
    assert_eq!(fs::read_dir(dir.path().join("bucket")).unwrap().count(), 1);
}

#[tokio::test]
async fn a_version_follows_the_contents_even_if_inode_time_and_size_recur() {
    let (dir, bucket) = start();
    let first = create(&bucket, "marker", "one").await.unwrap();
    let ranged = bucket.get_opts(&"marker".into(), GetOptions::new().with_range(Some(1..2))).await.unwrap();
    assert_eq!(ranged.meta.e_tag, first.e_tag);

    let path = dir.path().join("bucket/marker");
    let time = fs::metadata(&path).unwrap().modified().unwrap();
    fs::write(&path, "two").unwrap();
    File::open(&path).unwrap().set_modified(time).unwrap();
    for name in ["marker", "absent", "no/parent"] {
        assert!(matches!(update(&bucket, name, "new", &first).await, Err(Error::Precondition { .. })));
    }
    assert_eq!(read(&bucket, "marker").await.unwrap(), "two");
}

#[tokio::test]
async fn a_held_lock_delays_only_swaps_of_its_object() {
    let (dir, bucket) = start();
    let (first, other) = (create(&bucket, "marker", "one").await.unwrap(), create(&bucket, "b", "").await.unwrap());
    let held = File::open(dir.path().join("bucket/marker")).unwrap();
    held.lock().unwrap();
    let moment = Duration::from_millis(150);
    assert!(timeout(moment, update(&bucket, "marker", "given up", &first)).await.is_err());
    assert!(timeout(moment, bucket.put(&"marker".into(), "given up".into())).await.is_err());
    update(&bucket, "b", "new", &other).await.unwrap();
    until(|| fs::read_dir(dir.path().join("bucket")).unwrap().count() == 2).await;

    let release = async {
        tokio::time::sleep(moment).await;
        assert_eq!(names(&bucket, "", "").await, ["b", "marker"]);
        drop(held);
    };
    tokio::join!(update(&bucket, "marker", "two", &first), release).0.unwrap();
    assert_eq!(read(&bucket, "marker").await.unwrap(), "two");
}

#[tokio::test]
async fn ranges_and_absence_are_answers() {
    let (_dir, bucket) = start();
    bucket.wait_out_failures();
    for len in [10, 200_000] {
        let (path, body) = ("a".into(), (0..len).map(|n| (n % 251) as u8).collect::<Vec<_>>());
        bucket.put(&path, body.clone().into()).await.unwrap();
        assert!(soon(bucket.get_range(&path, 7..len + 100)).await.unwrap() == body[7..]);
        assert_says(soon(bucket.get_range(&path, len..len + 1)).await.unwrap_err(), "past the end");
        assert_eq!(bucket.head(&path).await.unwrap().size, len);
    }
    let tag = create(&bucket, "dir/empty", "").await.unwrap().e_tag;
    assert_eq!(read(&bucket, "dir/empty").await.unwrap(), "");
    let unchanged = soon(bucket.get_opts(&"dir/empty".into(), GetOptions::new().with_if_none_match(tag))).await;
    assert!(matches!(unchanged, Err(Error::NotModified { .. })));
    for absent in ["absent", "dir"] {
        assert!(matches!(read(&bucket, absent).await, Err(Error::NotFound { .. })));
        assert!(matches!(soon(bucket.head(&absent.into())).await, Err(Error::NotFound { .. })));
    }
    soon(bucket.delete(&"absent".into())).await.unwrap();
}

#[tokio::test]
async fn a_large_object_cannot_be_updated() {
    let (_dir, bucket) = start();
    bucket.wait_out_failures();
    let stored = bucket.put(&"a".into(), vec![0; (64 << 10) + 1].into()).await.unwrap();
    assert_says(update(&bucket, "a", "new", &stored).await.unwrap_err(), "no version");
}

#[tokio::test]
async fn listings_are_in_order() {
    let (_dir, bucket) = start();
    for name in ["log/b/2", "log/a0", "log/a/1", "logs", "log/a-1", "log/b/10", "gone/1", ".marker"] {
        create(&bucket, name, "").await.unwrap();
    }
    bucket.delete(&"gone/1".into()).await.unwrap();
    assert_eq!(names(&bucket, "log", "").await, ["log/a-1", "log/a/1", "log/a0", "log/b/10", "log/b/2"]);
    assert_eq!(names(&bucket, "log", "log/a/1").await, ["log/a0", "log/b/10", "log/b/2"]);
    assert_eq!(names(&bucket, "", "log/b/10").await, ["log/b/2", "logs"]);
    assert!(names(&bucket, "absent", "").await.is_empty());

    let top = bucket.list_with_delimiter(None).await.unwrap();
    assert_eq!(top.common_prefixes, ["log".into()]);
    assert_eq!(top.objects.iter().map(|meta| meta.location.as_ref()).collect::<Vec<_>>(), [".marker", "logs"]);
}

#[tokio::test]
async fn a_directory_that_has_gone_is_an_outage() {
    let (dir, bucket) = start();
    create(&bucket, "a", "kept").await.unwrap();
    let (root, away) = (dir.path().join("bucket"), dir.path().join("away"));
    fs::rename(&root, &away).unwrap();
    assert_says(read(&bucket, "a").await.unwrap_err(), "cannot use the directory: No such file");
    assert_says(create(&bucket, "b", "").await.unwrap_err(), "cannot use the directory");
    assert_says(bucket.list(None).try_next().await.unwrap_err(), "cannot use the directory");

    bucket.wait_out_failures();
    let restore = async {
        until(|| bucket.is_failing()).await;
        fs::rename(&away, &root).unwrap();
    };
    assert_eq!(tokio::join!(read(&bucket, "a"), restore).0.unwrap(), "kept");
}
