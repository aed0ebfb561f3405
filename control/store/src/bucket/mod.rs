//! A volume in a bucket. Each segment is one object, created only if its name is free. There is no lock: a new writer
//! fences its predecessor out, first of the index and then of the log.

mod cache;
mod follower;
mod journals;
mod marker;
mod pins;
mod recovery;
mod replica;
mod shadow;
mod takeover;
mod transfers;
mod view;

use std::pin::pin;
use std::sync::Arc;

use futures_util::TryStreamExt;
use object_store::{GetOptions, ObjectStore, PutMode, UpdateVersion};
use tokio::runtime::Handle;
use zeroize::Zeroizing;
use zf_bucket::{Bucket, PROBE_DIR};
use zf_fs::Filesystem;
use zf_log::{Latencies, MasterKey};

pub use self::cache::CacheOptions;
pub(crate) use self::cache::{DiskCache, FileId};
pub use self::follower::Follower;
pub use self::journals::JournalDir;
pub use self::marker::{MarkerObject, MarkerVersion};
pub(crate) use self::pins::{Progress, await_replicas};
pub(crate) use self::recovery::{SEAL_LEN, Search, Tail};
pub use self::takeover::{Fenced, Inheritance};
use self::transfers::Transfers;
use crate::aside::Aside;
use crate::epochs::Epochs;
use crate::error::{Result, StoreError};
use crate::header::{self, Header};
use crate::index::{Caches, Index};
use crate::outside::Outside;
use crate::place::Place;
use crate::segments::Segments;
use crate::volume::{Start, Token, Volume, VolumeOptions};

pub struct BucketOptions {
    /// Runs the uploads and downloads that clients wait for, so that no background work can delay them.
    pub transfers: Handle,
    /// Memory for downloads in flight.
    pub download_memory: usize,
    /// Memory for parts of the index's tables.
    pub table_memory: usize,
    pub cache: Option<CacheOptions>,
    pub upload_times: Arc<Latencies>,
}

/// A volume in a fit bucket, whose key is known. Whoever writes it has not been disturbed.
pub struct Unlocked {
    bucket: Bucket,
    master: MasterKey,
    cache: Option<Arc<DiskCache>>,
    index_caches: Caches,
    options: VolumeOptions,
    bucket_options: BucketOptions,
    outside: Outside,
}

impl Unlocked {
    /// Makes a new volume if the prefix is empty.
    pub async fn open(
        bucket: Bucket,
        password: &str,
        options: VolumeOptions,
        bucket_options: BucketOptions,
        outside: Outside,
    ) -> Result<Arc<Self>> {
        let place = Place::Bucket(bucket.clone());
        let header = read_header(&bucket).await?;
        let master = match header {
            Some((header, _)) => {
                // The probe always runs to its end, where it tidies up.
                let (probed, key) = tokio::join!(probe(&bucket, &outside), open_key(header, password, &place));
                probed.and(key)?
            }
            None => create_key(&bucket, password, &outside).await?,
        };
        Ok(Self::new(bucket, master, options, bucket_options, outside))
    }

    /// Neither makes a volume nor probes the store. `None` for a directory.
    pub fn of(aside: &Aside, options: VolumeOptions, bucket_options: BucketOptions) -> Option<Arc<Self>> {
        let Place::Bucket(bucket) = &aside.place else { return None };
        Some(Self::new(bucket.clone(), aside.master.clone(), options, bucket_options, aside.outside.clone()))
    }

    fn new(
        bucket: Bucket,
        master: MasterKey,
        options: VolumeOptions,
        bucket_options: BucketOptions,
        outside: Outside,
    ) -> Arc<Self> {
        let cache = bucket_options.cache.clone().and_then(|options| DiskCache::open(options, outside.disk.clone()));
        let index_caches = Caches::new(options.index_memory).with_tables(bucket_options.table_memory, cache.clone());
        Arc::new(Self { bucket, master, cache, index_caches, options, bucket_options, outside })
    }

    pub fn master(&self) -> &MasterKey {
        &self.master
    }

    /// Ends the start: from now on the store's failures are waited out.
    pub fn wait_out_failures(&self) {
        self.bucket.wait_out_failures();
    }

    fn place(&self) -> Place {
        Place::Bucket(self.bucket.clone())
    }

    /// Takes the volume from whoever has it and recovers it, for a server that has no peer.
    pub async fn take(self: Arc<Self>) -> Result<Volume> {
        if marker::exists(&self.bucket).await? {
            return Err(StoreError::BelongsToPair(self.place().to_string()));
        }
        let mut volume = self.clone().fence().await?.begin_dormant().await?;
        volume.start_upkeep();
        self.wait_out_failures();
        Ok(volume)
    }

    /// Asks no marker. Once it has fenced the last writer out, nobody gains if it gives up half way.
    pub(crate) async fn take_for_restore(self: Arc<Self>) -> Result<Volume> {
        let fenced = self.clone().fence().await?;
        self.wait_out_failures();
        fenced.begin_dormant().await
    }

    /// `index` is that of a writer.
    pub(crate) fn transfers(
        &self,
        epochs: Epochs,
        fs: &Filesystem,
        index: Option<Arc<Index>>,
    ) -> Result<Arc<Transfers>> {
        let (place, cache) = (self.place(), self.cache.clone());
        let segments = Arc::new(Segments { objects: place.objects(&self.outside)?, place, epochs, cache });
        Ok(Arc::new(Transfers::new(&self.bucket, segments, fs.log().clone(), index, &self.bucket_options)?))
    }
}

impl Fenced {
    /// Adds nothing to the log.
    async fn begin_dormant(self) -> Result<Volume> {
        self.begin(Token::AsIndexed, Start::Checkpoint, None, None).await
    }
}

/// `None` if there is nothing under the prefix.
pub(crate) async fn read_header(bucket: &Bucket) -> Result<Option<(Header, UpdateVersion)>> {
    let place = Place::Bucket(bucket.clone());
    if let Some(header) = get_header(bucket, &place).await? {
        return Ok(Some(header));
    }
    // Consoles mark a folder by an object with the folder's own name.
    let is_foreign = |name: &str| !name.is_empty() && name.split_once('/').is_none_or(|(dir, _)| dir != PROBE_DIR);
    let mut foreign =
        pin!(bucket.list(None).try_filter(|object| std::future::ready(is_foreign(object.location.as_ref()))));
    if foreign.try_next().await?.is_none() {
        return Ok(None);
    }
    // Another server may just have made the volume.
    get_header(bucket, &place).await?.ok_or_else(|| StoreError::NotAVolume(place.to_string())).map(Some)
}

async fn get_header(bucket: &Bucket, place: &Place) -> Result<Option<(Header, UpdateVersion)>> {
    match bucket.get_opts(&header::NAME.into(), GetOptions::new().with_range(Some(0..header::MOST_LEN as u64))).await {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        object => {
            let object = object?;
            let version = UpdateVersion { e_tag: object.meta.e_tag.clone(), version: object.meta.version.clone() };
            Ok(Some((Header::parse(&object.bytes().await?, place)?, version)))
        }
    }
}

pub(crate) async fn probe(bucket: &Bucket, outside: &Outside) -> Result<()> {
    Ok(bucket.probe(&format!("{:032x}", u128::from_le_bytes(outside.entropy.salt().0))).await?)
}

/// On a thread of its own, so that the probe goes on meanwhile.
async fn open_key(header: Header, password: &str, place: &Place) -> Result<MasterKey> {
    let (password, place) = (Zeroizing::new(password.to_owned()), place.clone());
    tokio::task::spawn_blocking(move || header.open(&password, &place)).await.expect("opening a key does not panic")
}

async fn create_key(bucket: &Bucket, password: &str, outside: &Outside) -> Result<MasterKey> {
    probe(bucket, outside).await?;
    let (key, place) = (header::new_key(&*outside.entropy), Place::Bucket(bucket.clone()));
    let bytes = Header::wrap(&key, password, &*outside.entropy);
    match bucket.put_opts(&header::NAME.into(), bytes.into(), PutMode::Create.into()).await {
        Ok(_) => Ok(key),
        Err(object_store::Error::AlreadyExists { .. }) => {
            let missing = || StoreError::Missing(place.locate(header::NAME));
            get_header(bucket, &place).await?.ok_or_else(missing)?.0.open(password, &place)
        }
        Err(error) => Err(error.into()),
    }
}
