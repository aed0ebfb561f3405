//! A directory that behaves as a bucket, for the processes of one host.
//!
//! An object is a file with the same bytes, which appears whole and never changes. [`LocalFileSystem`] creates, lists
//! and deletes them. This adds what it lacks: updates, versions that can be trusted, and order in listings.

mod swap;

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use sha2::{Digest, Sha256};
use zf_config::BUCKET_SUBDIRECTORY;

use crate::BucketError;

/// The name in errors.
pub(crate) const STORE: &str = "directory";
/// The header of a standalone volume, whose segments are files that grow.
const STANDALONE_HEADER: &str = "volume";
/// A larger object has no version and cannot be updated, since every ranged read of it would have to hash all of it.
const MAX_VERSIONED_BYTES: u64 = 64 << 10;

#[derive(Debug)]
pub(crate) struct Directory {
    root: PathBuf,
    files: LocalFileSystem,
}

impl Directory {
    /// Opens the bucket below `top`, making both if need be.
    pub fn open(top: &std::path::Path) -> Result<Self, BucketError> {
        let cannot = |cause: &dyn fmt::Display| BucketError::Setting(format!("cannot use {}: {cause}", top.display()));
        if fs::exists(top.join(STANDALONE_HEADER)).map_err(|error| cannot(&error))? {
            return Err(cannot(
                &"it holds a standalone volume, and a pair stores another format; \
                  give the pair a directory of its own, or remove [replication]",
            ));
        }
        let root = top.join(BUCKET_SUBDIRECTORY);
        create_durably(&root).map_err(|error| cannot(&error))?;
        let files = LocalFileSystem::new_with_prefix(&root).map_err(|error| cannot(&error))?.with_fsync(true);
        Ok(Self { root, files })
    }

    /// A directory that was moved or unmounted is an outage, and must not pass for an empty bucket.
    async fn check_root(&self) -> Result<()> {
        let root = self.root.clone();
        blocking(move || fs::metadata(root).map(drop)).await
    }

    async fn create(&self, location: &Path, payload: PutPayload) -> Result<()> {
        self.files.put_opts(location, payload, PutMode::Create.into()).await.map(drop)
    }

    async fn write(&self, location: &Path, path: &std::path::Path, payload: PutPayload, mode: PutMode) -> Result<()> {
        match mode {
            PutMode::Create => self.create(location, payload).await,
            PutMode::Update(expected) => {
                if swap::replace(path, payload, Some(expected.e_tag.unwrap_or_default())).await? {
                    return Ok(());
                }
                Err(Error::Precondition { path: location.to_string(), source: "the object has changed".into() })
            }
            // A bare rename could slip in between another writer's comparison and its swap, and be lost.
            PutMode::Overwrite => loop {
                match self.create(location, payload.clone()).await {
                    Err(Error::AlreadyExists { .. }) if !swap::replace(path, payload.clone(), None).await? => {}
                    Err(Error::AlreadyExists { .. }) => return Ok(()),
                    outcome => return outcome,
                }
            },
        }
    }

    /// A directory outlives its last file, but a prefix does not.
    async fn occupied(&self, dirs: Vec<Path>) -> Result<Vec<Path>> {
        let mut occupied = Vec::new();
        for dir in dirs {
            if self.files.list(Some(&dir)).try_next().await?.is_some() {
                occupied.push(dir);
            }
        }
        Ok(occupied)
    }
}

/// [`Bucket`](crate::Bucket) makes its copies and multipart uploads from reads and writes, and lists only in pages.
#[async_trait]
impl ObjectStore for Directory {
    /// Attributes and tags are not kept.
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.check_root().await?;
        let (path, e_tag) = (self.files.path_to_filesystem(location)?, version(payload.as_ref()));
        let outcome = self.write(location, &path, payload, options.mode).await;
        if let Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) = outcome {
            // What is in the way may be our own earlier attempt, not yet synced, and will then count as a success.
            blocking(move || sync_parent(&path).or_else(ignore_absence)).await?;
        }
        outcome.map(|()| PutResult { e_tag, version: None, extensions: Default::default() })
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let opened = self.files.get(location).await;
        if opened.is_err() {
            self.check_root().await?;
        }
        let GetResult { payload: GetResultPayload::File(file, _), mut meta, attributes, extensions, .. } = opened?
        else {
            unreachable!("a local object is a file")
        };
        let range = options.range.as_ref().map_or(Ok(0..meta.size), |range| range.as_range(meta.size));
        let range = range.map_err(|error| Error::Generic { store: STORE, source: error.into() })?;
        let (size, wanted) = (meta.size, if options.head { 0..0 } else { range.clone() });
        let (body, e_tag) = blocking(move || read_with_version(&file, size, wanted)).await?;
        meta.e_tag = e_tag;
        options.check_preconditions(&meta)?;
        let payload = GetResultPayload::Stream(stream::iter([Ok(body)]).boxed());
        Ok(GetResult { payload, meta, range, attributes, extensions })
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.files.delete_stream(locations)
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        stream::iter([Err(unused("list"))]).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        Err(unused("list_with_delimiter"))
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        Err(unused("put_multipart_opts"))
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(unused("copy_opts"))
    }
}

#[async_trait]
impl PaginatedListStore for Directory {
    /// There is only one page, since sorting needs every name. It gives no versions.
    async fn list_paginated(&self, prefix: Option<&str>, options: PaginatedListOptions) -> Result<PaginatedListResult> {
        let dir = Path::parse(prefix.unwrap_or_default())?;
        let (mut objects, dirs) = if options.delimiter.is_some() {
            let level = self.files.list_with_delimiter(Some(&dir)).await?;
            (level.objects, level.common_prefixes)
        } else {
            let offset = Path::parse(options.offset.unwrap_or_default())?;
            (self.files.list_with_offset(Some(&dir), &offset).try_collect().await?, Vec::new())
        };
        let common_prefixes = self.occupied(dirs).await?;
        self.check_root().await?;
        objects.iter_mut().for_each(|meta| meta.e_tag = None);
        objects.sort_unstable_by(|a, b| a.location.cmp(&b.location));
        // A name that is replaced during the walk may be seen twice.
        objects.dedup_by(|a, b| a.location == b.location);
        let result = ListResult { common_prefixes, objects, extensions: Default::default() };
        Ok(PaginatedListResult { result, page_token: None })
    }
}

impl fmt::Display for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.display().fmt(f)
    }
}

/// A hash of the contents. Inode, time and size would not do: all three recur when a small file is replaced quickly.
fn version(chunks: &[Bytes]) -> Option<String> {
    let len: usize = chunks.iter().map(Bytes::len).sum();
    (len as u64 <= MAX_VERSIONED_BYTES).then(|| {
        let hash = chunks.iter().fold(Sha256::new(), Digest::chain_update).finalize();
        hash.iter().map(|byte| format!("{byte:02x}")).collect()
    })
}

fn read_with_version(file: &File, size: u64, range: Range<u64>) -> io::Result<(Bytes, Option<String>)> {
    let read = |range: Range<u64>| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start).map(|()| Bytes::from(bytes))
    };
    if size > MAX_VERSIONED_BYTES {
        return Ok((read(range)?, None));
    }
    let whole = read(0..size)?;
    Ok((whole.slice(range.start as usize..range.end as usize), version(&[whole])))
}

fn create_durably(dir: &std::path::Path) -> io::Result<()> {
    let missing = dir.ancestors().take_while(|dir| !dir.exists()).count();
    fs::create_dir_all(dir)?;
    dir.ancestors().take(missing).try_for_each(sync_parent)
}

fn sync_parent(path: &std::path::Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

fn ignore_absence<T: Default>(error: io::Error) -> io::Result<T> {
    if error.kind() == io::ErrorKind::NotFound { Ok(T::default()) } else { Err(error) }
}

/// `work` runs to its end even if the future is dropped.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?.map_err(|error| Error::Generic { store: STORE, source: error.into() })
}

fn unused(operation: &str) -> Error {
    Error::NotImplemented { operation: operation.into(), implementer: STORE.into() }
}
