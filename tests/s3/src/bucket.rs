//! The objects, and a test's direct access to them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::thread;
use std::time::SystemTime;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::Endpoint;

/// One bucket. Clones share it, and its thread ends with the last clone or endpoint.
#[derive(Clone)]
pub struct S3 {
    objects: Arc<Mutex<BTreeMap<String, Object>>>,
    pub(crate) runtime: Handle,
    _stop: Arc<oneshot::Sender<()>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub body: Bytes,
    /// As in S3, it depends on the body alone.
    pub etag: String,
    pub modified: SystemTime,
    pub metadata: HashMap<String, String>,
    pub storage_class: Option<String>,
}

impl Object {
    pub(crate) fn new(body: Bytes) -> Self {
        let etag = format!("{:024x}{:08x}", body.len(), crc32c::crc32c(&body));
        Self { body, etag, modified: SystemTime::now(), metadata: HashMap::new(), storage_class: None }
    }
}

impl S3 {
    pub fn start() -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().expect("a runtime");
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        thread::Builder::new().name("s3".into()).spawn(move || runtime.block_on(stopped)).expect("a thread");
        Self { objects: Arc::default(), runtime: handle, _stop: Arc::new(stop) }
    }

    /// A new port onto the bucket.
    pub fn endpoint(&self) -> Endpoint {
        Endpoint::open(self.clone())
    }

    /// The objects whose keys start with `prefix`.
    pub fn objects(&self, prefix: &str) -> BTreeMap<String, Object> {
        let objects = self.lock();
        let below = objects.range(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
        below.map(|(key, object)| (key.clone(), object.clone())).collect()
    }

    /// The keys that start with `prefix`, in order.
    pub fn keys(&self, prefix: &str) -> Vec<String> {
        self.objects(prefix).into_keys().collect()
    }

    pub fn get(&self, key: &str) -> Option<Object> {
        self.lock().get(key).cloned()
    }

    /// Creates or replaces an object.
    pub fn put(&self, key: &str, body: impl Into<Bytes>) {
        self.lock().insert(key.into(), Object::new(body.into()));
    }

    pub fn remove(&self, key: &str) -> Option<Object> {
        self.lock().remove(key)
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Object>> {
        self.objects.lock()
    }
}
