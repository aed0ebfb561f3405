//! The places that can hold a volume, and a test's own access to them.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::prefix::PrefixStore;
use object_store::signer::{Method, Signer};
use object_store::{ObjectStore, ObjectStoreExt};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use zf_harness::Storage;
use zf_test_s3::{ACCESS_KEY, BUCKET, Endpoint, REGION, S3, SECRET_KEY};

use crate::kit::eventually;

/// The volume's place in a bucket.
pub const PREFIX: &str = "some/prefix";
const MINIO_KEY: &str = "minioadmin";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub enum Medium {
    Directory(TempDir),
    InProcess(S3),
    Minio { client: PrefixStore<AmazonS3>, storage: Storage },
}

pub fn redis_url() -> String {
    env::var("TEST_REDIS_URL").expect("TEST_REDIS_URL names a Redis server")
}

fn key(name: &str) -> String {
    format!("{PREFIX}/{name}")
}

impl Medium {
    pub fn directory() -> Self {
        Self::Directory(TempDir::new().unwrap())
    }

    /// A new bucket.
    pub fn minio(redis_url: Option<String>) -> Self {
        let url = env::var("TEST_MINIO_URL").expect("TEST_MINIO_URL names a MinIO server");
        let bucket = format!("test-{}", getrandom::u64().unwrap());
        let builder = AmazonS3Builder::new().with_endpoint(&url).with_allow_http(true).with_region(REGION);
        let builder = builder.with_access_key_id(MINIO_KEY).with_secret_access_key(MINIO_KEY);
        let client = builder.with_bucket_name(&bucket).build().unwrap();
        create_bucket(&client);
        // A lock in Redis names a path but no bucket, so a killed server would hold up other tests with its prefix.
        let mut storage = Storage::s3(&url, MINIO_KEY, MINIO_KEY, &format!("{bucket}/{bucket}/{PREFIX}"));
        storage.aws.extend(redis_url.map(|url| ("conditional_put", url)));
        Self::Minio { client: PrefixStore::new(client, bucket), storage }
    }

    /// An empty one of the same kind.
    pub fn another(&self) -> Self {
        match self {
            Self::Directory(_) => Self::directory(),
            Self::InProcess(_) => Self::InProcess(S3::start()),
            Self::Minio { storage, .. } => Self::minio(storage.aws.get("conditional_put").cloned()),
        }
    }

    /// The settings for one more node, and its own port if the store is in this process.
    pub fn connect(&self) -> (Storage, Option<Endpoint>) {
        match self {
            Self::Directory(dir) => (Storage::directory(dir.path()), None),
            Self::InProcess(s3) => {
                let endpoint = s3.endpoint();
                (Storage::s3(&endpoint.url(), ACCESS_KEY, SECRET_KEY, &format!("{BUCKET}/{PREFIX}")), Some(endpoint))
            }
            Self::Minio { storage, .. } => (storage.clone(), None),
        }
    }

    /// The length of each object below `dir`, by its name within the volume.
    pub fn list(&self, dir: &str) -> BTreeMap<String, usize> {
        let entry = |full: &str, len| (full[key("").len()..].to_owned(), len);
        match self {
            // A file may be deleted between the listing and the question about its length.
            Self::Directory(root) => eventually(|| {
                let (mut found, mut pending) = (BTreeMap::new(), vec![PathBuf::from(dir)]);
                while let Some(name) = pending.pop() {
                    let path = root.path().join(&name);
                    if path.is_dir() {
                        for entry in fs::read_dir(path)? {
                            pending.push(name.join(entry?.file_name()));
                        }
                    } else {
                        found.insert(name.display().to_string(), path.metadata()?.len() as usize);
                    }
                }
                std::io::Result::Ok(found)
            }),
            Self::InProcess(s3) => {
                s3.objects(&key(dir)).iter().map(|(key, object)| entry(key, object.body.len())).collect()
            }
            Self::Minio { client, .. } => {
                let objects: Vec<_> = RUNTIME.block_on(client.list(Some(&key(dir).into())).try_collect()).unwrap();
                objects.iter().map(|object| entry(object.location.as_ref(), object.size as usize)).collect()
            }
        }
    }

    pub fn get(&self, name: &str) -> Vec<u8> {
        match self {
            Self::Directory(dir) => fs::read(dir.path().join(name)).unwrap(),
            Self::InProcess(s3) => s3.get(&key(name)).unwrap().body.into(),
            Self::Minio { client, .. } => {
                RUNTIME.block_on(async { client.get(&key(name).into()).await?.bytes().await }).unwrap().into()
            }
        }
    }

    pub fn put(&self, name: &str, body: Vec<u8>) {
        match self {
            Self::Directory(dir) => fs::write(dir.path().join(name), body).unwrap(),
            Self::InProcess(s3) => s3.put(&key(name), body),
            Self::Minio { client, .. } => drop(RUNTIME.block_on(client.put(&key(name).into(), body.into())).unwrap()),
        }
    }

    pub fn remove(&self, name: &str) {
        match self {
            Self::Directory(dir) => fs::remove_file(dir.path().join(name)).unwrap(),
            Self::InProcess(s3) => drop(s3.remove(&key(name)).unwrap()),
            Self::Minio { client, .. } => RUNTIME.block_on(client.delete(&key(name).into())).unwrap(),
        }
    }

    /// Doing it again undoes it.
    pub fn flip(&self, name: &str, offset: usize) {
        let mut body = self.get(name);
        body[offset] ^= 0x40;
        self.put(name, body);
    }

    /// Every object's name and a checksum of its bytes.
    pub fn fingerprint(&self) -> Vec<(String, u32)> {
        self.list("").into_keys().map(|name| (name.clone(), crc32c::crc32c(&self.get(&name)))).collect()
    }
}

/// `object_store` has no call for this, but it can sign one.
fn create_bucket(client: &AmazonS3) {
    let (method, root) = (Method::PUT, Default::default());
    let url = RUNTIME.block_on(client.signed_url(method, &root, Duration::from_secs(600))).unwrap();
    let (host, path, query) = (url.authority(), url.path(), url.query().unwrap());
    let (mut socket, mut status) = (TcpStream::connect(host).unwrap(), String::new());
    write!(socket, "PUT {path}?{query} HTTP/1.1\r\nHost: {host}\r\nContent-Length: 0\r\n\r\n").unwrap();
    BufReader::new(socket).read_line(&mut status).unwrap();
    assert!(status.contains(" 200 "), "the bucket was not created: {status}");
}
