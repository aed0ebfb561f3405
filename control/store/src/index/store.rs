//! The index's objects, with what SlateDB needs added to them.
//!
//! - Manifests are sealed. SlateDB does not checksum them, and one wrong bit in a key range would hide a table.
//! - Tables are masked, which ties their blocks to them.
//! - In a directory too, updates can be conditional, which only this process has to agree on. Without that SlateDB
//!   collects manifests by age, and a write that a suspended host resumes much later could be taken as stored although
//!   nobody will read it.
//! - Errors are final, except for shortages. SlateDB would retry a bad sector for ever, and a bucket retries by itself.

use std::sync::Arc;
use std::{fmt, io, iter};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetRange, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};
use rustix::io::Errno;
use slatedb::object_store_tag::ObjectStoreCallTag;
use slatedb_common::retry::NonRetryable;
use tokio::sync::Mutex;
use ulid::Ulid;

use super::cipher::BlockCipher;
use super::clock::Activity;
use super::tables::TableCache;
use crate::bucket::FileId;
use crate::outside::Outside;
use crate::place::Place;

#[derive(Clone)]
pub(super) struct IndexStore {
    inner: Arc<dyn ObjectStore>,
    cipher: Arc<BlockCipher>,
    tables: Option<Arc<TableCache>>,
    /// Present if updates are ours to make conditional.
    updating: Option<Arc<Mutex<()>>>,
    /// SlateDB would delete dozens of files at once, which a small store feels in every fsync.
    deleting: Arc<Mutex<()>>,
    pub activity: Activity,
    role: Role,
}

/// Which part of SlateDB is asking.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// Serves lookups, and may write checkpoints. Only its reads are worth caching.
    Reader,
    /// Its reading of tables counts as activity, so that a long compaction keeps its heartbeat.
    Compactor,
    /// Nothing that it does gives the others work.
    Collector,
}

impl IndexStore {
    pub fn new(
        place: &Place,
        cipher: Arc<BlockCipher>,
        tables: Option<Arc<TableCache>>,
        outside: &Outside,
    ) -> crate::error::Result<Self> {
        let inner = place.objects(outside)?;
        let updating = matches!(place, Place::Directory(_)).then(Arc::default);
        Ok(Self {
            inner,
            cipher,
            tables,
            updating,
            deleting: Arc::default(),
            activity: Activity::new(),
            role: Role::Reader,
        })
    }

    pub fn acting_as(&self, role: Role) -> Arc<dyn ObjectStore> {
        Arc::new(Self { role, ..self.clone() })
    }

    async fn store(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let payload = match table_id(location) {
            Some(table) => self.cipher.mask(table, 0, Bytes::from(payload)).into(),
            None if is_fence(location) => payload,
            None => self.cipher.seal(&Bytes::from(payload), location.as_ref()).into(),
        };
        let (PutMode::Update(expected), Some(updating)) = (&options.mode, &self.updating) else {
            return self.inner.put_opts(location, payload, options).await;
        };
        let _updating = updating.lock().await;
        if self.inner.head(location).await?.e_tag != expected.e_tag {
            return Err(Error::Precondition { path: location.to_string(), source: "the object has changed".into() });
        }
        self.inner.put_opts(location, payload, PutOptions { mode: PutMode::Overwrite, ..options }).await
    }

    async fn fetch(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        if options.head {
            return self.inner.get_opts(location, options).await;
        }
        let table = table_id(location);
        if let (Role::Reader, Some(table), Some(tables), Some(GetRange::Bounded(range))) =
            (self.role, table, &self.tables, &options.range)
        {
            let is_retry =
                ObjectStoreCallTag::from_extensions(&options.extensions).is_some_and(|tag| tag.retry.is_some());
            if let Some(bytes) = tables.read(&*self.inner, location, FileId(table.0), range.clone(), is_retry).await? {
                // Of a ranged read's metadata, SlateDB checks only that the range fits the size.
                let (last_modified, e_tag, version, attributes, extensions) = Default::default();
                let meta = ObjectMeta { location: location.clone(), size: range.end, last_modified, e_tag, version };
                let payload = in_memory(self.cipher.mask(table, range.start, bytes));
                return Ok(GetResult { payload, meta, range: range.clone(), attributes, extensions });
            }
        }
        if self.role == Role::Compactor && table.is_some() {
            self.activity.note();
        }

        // The bytes are read here, so that an error in reading them is ours to judge.
        let mut result = self.inner.get_opts(location, options).await?;
        let payload = std::mem::replace(&mut result.payload, in_memory(Bytes::new()));
        let (meta, range, attributes, extensions) =
            (result.meta.clone(), result.range.clone(), Default::default(), Default::default());
        let mut bytes = GetResult { payload, meta, range, attributes, extensions }.bytes().await?;
        if let Some(table) = table {
            bytes = self.cipher.mask(table, result.range.start, bytes);
        } else if !is_fence(location) {
            let damaged = || Error::Generic { store: "index", source: format!("{location} is damaged").into() };
            bytes = self.cipher.open(&bytes, location.as_ref()).ok_or_else(damaged)?.into();
            (result.meta.size, result.range) = (bytes.len() as u64, 0..bytes.len() as u64);
        }
        Ok(GetResult { payload: in_memory(bytes), ..result })
    }
}

fn in_memory(bytes: Bytes) -> GetResultPayload {
    GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed())
}

/// Tables are read in parts, so SlateDB has their blocks sealed one by one. All else is sealed whole.
fn table_id(location: &Path) -> Option<Ulid> {
    Ulid::from_string(location.filename()?.strip_suffix(".sst")?).ok()
}

/// An empty stand-in for a file of SlateDB's own log, which must stay empty.
fn is_fence(location: &Path) -> bool {
    location.extension() == Some("sst")
}

/// A large table on its way to storage.
#[derive(Debug)]
struct MaskedUpload {
    parts: Box<dyn MultipartUpload>,
    store: IndexStore,
    table: Ulid,
    offset: u64,
}

#[async_trait::async_trait]
impl MultipartUpload for MaskedUpload {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        let part = self.store.cipher.mask(self.table, self.offset, Bytes::from(part));
        self.offset += part.len() as u64;
        self.parts.put_part(part.into())
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.parts.complete().await
    }

    async fn abort(&mut self) -> Result<()> {
        self.parts.abort().await
    }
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
        let stored = self.store(location, payload, options).await;
        if self.role != Role::Collector {
            self.activity.note();
        }
        stored.map_err(judge)
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let table = table_id(location).expect("only tables are uploaded in parts");
        let parts = self.inner.put_multipart_opts(location, options).await.map_err(judge)?;
        Ok(Box::new(MaskedUpload { parts, store: self.clone(), table, offset: 0 }))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.fetch(location, options).await.map_err(judge)
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let deleted = async move {
            let _turn = this.deleting.lock().await;
            stream::iter(this.inner.delete_stream(locations).map_err(judge).collect::<Vec<_>>().await)
        };
        stream::once(deleted).flatten().boxed()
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

    fn store_in(dir: &tempfile::TempDir) -> IndexStore {
        IndexStore {
            inner: Arc::new(LocalFileSystem::new_with_prefix(dir.path()).unwrap()),
            cipher: BlockCipher::new(MasterKey([7; 32].into()), Salt([1; 16])).into(),
            tables: None,
            updating: Some(Arc::default()),
            deleting: Arc::default(),
            activity: Activity::new(),
            role: Role::Collector,
        }
    }

    #[tokio::test]
    async fn an_object_reads_back_only_under_its_own_name() {
        let dir = tempfile::tempdir().unwrap();
        let store = store_in(&dir);
        let [table, other] = [1, 2].map(|id| Path::from(format!("{}.sst", Ulid(id))));
        let mut upload = store.put_multipart(&table).await.unwrap();
        for part in ["blocks in ", "two parts"] {
            upload.put_part(part.into()).await.unwrap();
        }
        upload.complete().await.unwrap();
        assert_eq!(store.get_range(&table, 7..13).await.unwrap(), "in two");
        store.inner.rename(&table, &other).await.unwrap();
        assert_ne!(store.get_range(&other, 7..13).await.unwrap(), "in two");

        let [manifest, later] = ["1.manifest", "2.manifest"].map(Path::from);
        store.put(&manifest, "tables".into()).await.unwrap();
        store.inner.rename(&manifest, &later).await.unwrap();
        assert!(store.get(&later).await.is_err());
    }

    #[tokio::test]
    async fn an_update_succeeds_only_against_the_current_version() {
        let dir = tempfile::tempdir().unwrap();
        let store = store_in(&dir);
        let path = Path::from("boundary");
        let first = PutMode::Update(store.put(&path, "1".into()).await.unwrap().into());

        store.put_opts(&path, "22".into(), first.clone().into()).await.unwrap();
        let stale = store.put_opts(&path, "333".into(), first.into()).await;
        assert!(matches!(stale, Err(Error::Precondition { .. })));
        assert_eq!(store.get(&path).await.unwrap().bytes().await.unwrap(), "22");
    }
}
