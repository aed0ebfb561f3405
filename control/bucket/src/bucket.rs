//! The handle, and its face as an [`ObjectStore`].

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use object_store::path::Path;
use object_store::{
    CopyMode, CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use zf_config::{BucketConfig, Provider};

use crate::BucketError;
use crate::backend::Backend;
use crate::failure::Failure;
use crate::lock::Locks;
use crate::multipart::Gathered;
use crate::retry::Health;

/// A prefix in a bucket. Paths are relative to it.
#[derive(Clone)]
pub struct Bucket {
    pub(crate) config: Arc<BucketConfig>,
    pub(crate) health: Arc<Health>,
    pub(crate) backend: Arc<Backend>,
    /// Set if Redis stands in for the store's own conditional writes.
    pub(crate) locks: Option<Arc<Locks>>,
}

impl Bucket {
    /// Checks the settings, and makes no request. A directory that stands in for a bucket is made if it is missing.
    pub fn connect(config: &BucketConfig) -> Result<Self, BucketError> {
        let backend = Arc::new(Backend::new(config)?);
        let name = backend.origin.as_ref().map_or_else(|| config.to_string(), |origin| format!("{config} at {origin}"));
        let health = Arc::new(Health::new(name));
        Ok(Self { config: Arc::new(config.clone()), health, backend, locks: locks(config)? })
    }

    /// The same bucket, for use on another runtime. A connection is driven by the runtime that opened it, so a shared
    /// one would make each runtime wait for the other.
    pub fn with_own_connections(&self) -> Result<Self, BucketError> {
        if matches!(self.config.provider, Provider::Memory | Provider::Directory) {
            return Ok(self.clone());
        }
        Ok(Self { backend: Arc::new(Backend::new(&self.config)?), locks: locks(&self.config)?, ..self.clone() })
    }

    /// Ends start-up for all clones: from now on, a request is retried until it gets a true answer.
    pub fn wait_out_failures(&self) {
        self.health.wait_out_failures();
    }

    /// Whether some request is being retried. One that is slow but within its deadline does not count.
    pub fn is_failing(&self) -> bool {
        self.health.is_failing()
    }

    /// How many attempts have failed or timed out, through any clone.
    pub fn failures(&self) -> u64 {
        self.health.failures.load(std::sync::atomic::Ordering::Relaxed) as u64
    }

    pub fn is_in_memory(&self) -> bool {
        self.config.provider == Provider::Memory
    }

    /// The name from the top of the bucket.
    pub(crate) fn absolute(&self, path: &Path) -> Path {
        let prefix = Path::parse(&self.config.prefix).expect("the prefix was checked when the file was read");
        prefix.parts().chain(path.parts()).collect()
    }

    /// `None` for what is not below the prefix, such as the marker that a web console makes for the folder itself.
    pub(crate) fn relative(&self, path: &Path) -> Option<Path> {
        let rest = match self.config.prefix.as_str() {
            "" => path.as_ref(),
            prefix => path.as_ref().strip_prefix(prefix)?.strip_prefix('/')?,
        };
        Path::parse(rest).ok()
    }

    pub(crate) fn error(&self, failure: Failure) -> object_store::Error {
        self.health.error(&failure).into()
    }
}

fn locks(config: &BucketConfig) -> Result<Option<Arc<Locks>>, BucketError> {
    config.redis.as_deref().map(|setting| Locks::new(setting).map(Arc::new)).transpose()
}

#[async_trait]
impl ObjectStore for Bucket {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.put_object(location, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(Gathered::new(self.clone(), location.clone(), options)))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.get_object(location, options).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.clone().delete_all(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.clone().list_objects(prefix, None)
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        self.clone().list_objects(prefix, Some(offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.clone().list_level(prefix).await
    }

    /// A read and a write, so that a conditional copy has the guarantees of a conditional write.
    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let mode = match options.mode {
            CopyMode::Overwrite => PutMode::Overwrite,
            CopyMode::Create => PutMode::Create,
        };
        let bytes = self.get(from).await?.bytes().await?;
        self.put_opts(to, bytes.into(), mode.into()).await.map(drop)
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.config.fmt(f)
    }
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bucket({self})")
    }
}
