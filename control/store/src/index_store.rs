//! The index's directory, with what SlateDB needs added to it.
//!
//! - Manifests are sealed. SlateDB does not checksum them, and one wrong bit in a key range would hide a table.
//! - Updates can be conditional, which only this process has to agree on. Without that SlateDB collects manifests by
//!   age, and a write that a suspended host resumes much later could be taken as stored although nobody will read it.
//! - Errors are final, except for shortages. SlateDB would retry a bad sector for ever.

use std::sync::Arc;
use std::{fmt, io, iter};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use rustix::io::Errno;
use slatedb_common::retry::NonRetryable;
use tokio::sync::Mutex;

use crate::cipher::BlockCipher;

pub(crate) struct IndexStore {
    inner: Arc<dyn ObjectStore>,
    cipher: Arc<BlockCipher>,
    updating: Mutex<()>,
}

impl IndexStore {
    pub fn new(inner: Arc<dyn ObjectStore>, cipher: Arc<BlockCipher>) -> Self {
        Self { inner, cipher, updating: Mutex::new(()) }
    }

    async fn store(&self, location: &Path, mut payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        if is_sealed_whole(location) {
            payload = self.cipher.seal(&Bytes::from(payload)).into();
        }
        let PutMode::Update(expected) = &options.mode else {
            return self.inner.put_opts(location, payload, options).await;
        };
        let _updating = self.updating.lock().await;
        if self.inner.head(location).await?.e_tag != expected.e_tag {
            return Err(Error::Precondition { path: location.to_string(), source: "the object has changed".into() });
        }
        self.inner.put_opts(location, payload, PutOptions { mode: PutMode::Overwrite, ..options }).await
    }

    /// Reads the bytes here, so that an error in reading them is ours to judge.
    async fn fetch(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let is_head = options.head;
        let mut result = self.inner.get_opts(location, options).await?;
        if is_head {
            return Ok(result);
        }
        let payload = std::mem::replace(&mut result.payload, GetResultPayload::Stream(stream::empty().boxed()));
        let (meta, range, attributes, extensions) =
            (result.meta.clone(), result.range.clone(), Default::default(), Default::default());
        let mut bytes = GetResult { payload, meta, range, attributes, extensions }.bytes().await?;
        if is_sealed_whole(location) {
            let damaged = || Error::Generic { store: "index", source: format!("{location} is damaged").into() };
            bytes = self.cipher.open(&bytes).ok_or_else(damaged)?.into();
            (result.meta.size, result.range) = (bytes.len() as u64, 0..bytes.len() as u64);
        }
        Ok(GetResult { payload: GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed()), ..result })
    }
}

/// Tables are read in parts, so SlateDB has their blocks sealed one by one.
fn is_sealed_whole(location: &Path) -> bool {
    location.extension() != Some("sst")
}

fn judge(error: Error) -> Error {
    let Error::Generic { store, source } = error else { return error };
    let mut causes = iter::successors(Some(&*source as &dyn std::error::Error), |cause| cause.source());
    let errno = causes.find_map(|cause| Errno::from_io_error(cause.downcast_ref::<io::Error>()?));
    let passes = matches!(errno, Some(Errno::NOSPC | Errno::DQUOT | Errno::MFILE | Errno::NFILE | Errno::NOMEM));
    Error::Generic { store, source: if passes { source } else { Box::new(NonRetryable(source)) } }
}

impl fmt::Display for IndexStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

impl fmt::Debug for IndexStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.inner, f)
    }
}

#[async_trait::async_trait]
impl ObjectStore for IndexStore {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.store(location, payload, options).await.map_err(judge)
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        assert!(!is_sealed_whole(location), "only tables are uploaded in parts");
        self.inner.put_multipart_opts(location, options).await.map_err(judge)
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.fetch(location, options).await.map_err(judge)
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(locations).map_err(judge).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix).map_err(judge).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await.map_err(judge)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await.map_err(judge)
    }
}

#[cfg(test)]
mod tests {
    use object_store::local::LocalFileSystem;
    use zf_log::{MasterKey, Salt};

    use super::*;

    #[tokio::test]
    async fn an_update_succeeds_only_against_the_current_version() {
        let dir = tempfile::tempdir().unwrap();
        let cipher = BlockCipher::new(MasterKey([7; 32].into()), Salt([1; 16]));
        let store = IndexStore::new(Arc::new(LocalFileSystem::new_with_prefix(dir.path()).unwrap()), cipher.into());
        let path = Path::from("boundary");
        let first = PutMode::Update(store.put(&path, "1".into()).await.unwrap().into());

        store.put_opts(&path, "22".into(), first.clone().into()).await.unwrap();
        let stale = store.put_opts(&path, "333".into(), first.into()).await;
        assert!(matches!(stale, Err(Error::Precondition { .. })));
        assert_eq!(store.get(&path).await.unwrap().bytes().await.unwrap(), "22");
    }
}
