//! Conditional updates for a directory that only this process writes to.
//!
//! SlateDB needs them to delete old manifests safely. Without them it trusts age, and a manifest write that a suspended
//! host resumes much later could be taken as stored although nobody will ever read it.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use futures_core::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use tokio::sync::Mutex;

#[derive(Debug)]
pub(crate) struct ExclusiveDirectory {
    inner: LocalFileSystem,
    updating: Mutex<()>,
}

impl ExclusiveDirectory {
    pub fn new(inner: LocalFileSystem) -> Self {
        Self { inner, updating: Mutex::new(()) }
    }
}

impl fmt::Display for ExclusiveDirectory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

#[async_trait::async_trait]
impl ObjectStore for ExclusiveDirectory {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let PutMode::Update(expected) = &options.mode else {
            return self.inner.put_opts(location, payload, options).await;
        };
        let _updating = self.updating.lock().await;
        if self.inner.head(location).await?.e_tag != expected.e_tag {
            return Err(Error::Precondition { path: location.to_string(), source: "the object has changed".into() });
        }
        self.inner.put_opts(location, payload, PutOptions { mode: PutMode::Overwrite, ..options }).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(location, options).await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.inner.get_opts(location, options).await
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.inner.get_ranges(location, ranges).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_update_succeeds_only_against_the_current_version() {
        let dir = tempfile::tempdir().unwrap();
        let store = ExclusiveDirectory::new(LocalFileSystem::new_with_prefix(dir.path()).unwrap());
        let path = Path::from("boundary");
        let first = PutMode::Update(store.put(&path, "1".into()).await.unwrap().into());

        store.put_opts(&path, "22".into(), first.clone().into()).await.unwrap();
        let stale = store.put_opts(&path, "333".into(), first.into()).await;
        assert!(matches!(stale, Err(Error::Precondition { .. })));
        assert_eq!(store.get(&path).await.unwrap().bytes().await.unwrap(), "22");
    }
}
