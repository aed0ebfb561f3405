//! Buckets made from the text of a configuration, and shorthand for requests.

use std::io;
use std::sync::Once;
use std::time::Duration;

use bytes::Bytes;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutResult, Result};
use parking_lot::Mutex;
use zf_bucket::{Bucket, BucketError};
use zf_config::{Config, Storage};
use zf_test_s3::{ACCESS_KEY, Endpoint, Method, Request, S3, SECRET_KEY};

/// Only a test that is failing waits this long.
const LIMIT: Duration = Duration::from_secs(20);

/// `rest` continues the file from line 8, in `[storage]`.
pub fn connect(url: &str, rest: &str) -> Result<Bucket, BucketError> {
    let text = format!(
        "[servers]\n[cache]\ndir = ''\ndisk_size_gb = 0\n\
         [storage]\nurl = '{url}'\nencryption_password = 'long enough'\n{rest}"
    );
    let Storage::Bucket(config) = Config::parse(&text, &|_| None).unwrap().storage else { panic!("not a bucket") };
    Bucket::connect(&config)
}

pub fn aws(endpoint: &str) -> String {
    format!(
        "[aws]\nendpoint = '{endpoint}'\nallow_http = 'true'\n\
         access_key_id = '{ACCESS_KEY}'\nsecret_access_key = '{SECRET_KEY}'\n"
    )
}

/// The prefix `p` at `endpoint`, with `extra` lines in `[aws]`.
pub fn bucket_at(endpoint: &str, extra: &str) -> Bucket {
    connect("s3://bucket/p", &(aws(endpoint) + extra)).unwrap()
}

pub fn start() -> (Endpoint, Bucket) {
    let endpoint = S3::start().endpoint();
    let bucket = bucket_at(&endpoint.url(), "");
    (endpoint, bucket)
}

/// A name that no other test or run uses.
pub fn unique() -> String {
    format!("{:016x}", getrandom::u64().unwrap())
}

pub async fn create(bucket: &Bucket, name: &str, body: &'static str) -> Result<PutResult> {
    soon(bucket.put_opts(&name.into(), body.into(), PutMode::Create.into())).await
}

pub async fn update(bucket: &Bucket, name: &str, body: &'static str, from: &PutResult) -> Result<PutResult> {
    soon(bucket.put_opts(&name.into(), body.into(), PutMode::Update(from.clone().into()).into())).await
}

pub async fn read(bucket: &Bucket, name: &str) -> Result<Bytes> {
    soon(bucket.get(&name.into())).await?.bytes().await
}

pub fn is(method: Method) -> impl FnMut(&Request) -> bool + Send + 'static {
    move |request| request.method == method
}

/// Empties the endpoint's log.
pub fn methods(endpoint: &Endpoint) -> Vec<Method> {
    endpoint.take_requests().iter().map(|request| request.method).collect()
}

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(LIMIT, work).await.expect("it ends in time")
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

#[track_caller]
pub fn assert_says(error: impl Into<BucketError>, expected: &str) -> String {
    let error = error.into();
    let message = error.to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    assert!(message.len() < 320 && !message.contains(['\n', '<']), "{message:?} is not one plain line");
    assert!(!["Qz7", ACCESS_KEY, SECRET_KEY].iter().any(|secret| format!("{error:?}").contains(secret)), "{error:?}");
    message
}

/// The lines that have `word` in them, of those logged since the first call.
pub fn logged(word: &str) -> Vec<String> {
    static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    static START: Once = Once::new();
    struct Writer;

    impl io::Write for Writer {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            LOG.lock().write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    START.call_once(|| tracing_subscriber::fmt().with_writer(|| Writer).init());
    String::from_utf8_lossy(&LOG.lock()).lines().filter(|line| line.contains(word)).map(str::to_owned).collect()
}
