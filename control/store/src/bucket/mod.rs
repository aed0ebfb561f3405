//! A volume in a bucket. Each segment is one object, created only if its name is free. There is no lock: a new writer
//! fences its predecessor out, first of the index and then of the log.

mod cache;
mod recovery;
mod transfers;

use std::pin::pin;
use std::sync::Arc;

use futures_util::TryStreamExt;
use object_store::{GetOptions, ObjectStore, PutMode, UpdateVersion};
use tokio::runtime::Handle;
use zeroize::Zeroizing;
use zf_bucket::{Bucket, PROBE_DIR};
use zf_log::MasterKey;

pub use self::cache::CacheOptions;
pub(crate) use self::cache::{DiskCache, FileId};
pub(crate) use self::recovery::{SEAL_LEN, Search, Tail};
use self::transfers::Transfers;
use crate::error::{Result, StoreError};
use crate::header::{self, Header};
use crate::index::{Index, TableCache};
use crate::opening::{Indexed, Makings};
use crate::outside::Outside;
use crate::place::Place;
use crate::segments::Segments;
use crate::volume::{Recovered, Volume, VolumeOptions};

pub struct BucketOptions {
    /// Runs the uploads and downloads that clients wait for, so that no background work can delay them.
    pub transfers: Handle,
    /// Memory for downloads in flight.
    pub download_memory: usize,
    /// Memory for parts of the index's tables.
    pub table_memory: usize,
    pub cache: Option<CacheOptions>,
}

impl Volume {
    /// Takes the volume in `bucket` from whoever has it and recovers it, or makes a new one if the prefix is empty.
    pub async fn in_bucket(
        bucket: Bucket,
        password: &str,
        options: &VolumeOptions,
        bucket_options: BucketOptions,
        outside: &Outside,
    ) -> Result<Self> {
        let place = Place::Bucket(bucket.clone());
        let header = read_header(&bucket).await?;
        let cache = bucket_options.cache.clone().and_then(|options| DiskCache::open(options, outside.disk.clone()));
        let master = match header {
            Some((header, _)) => {
                // The probe always runs to its end, where it tidies up.
                let (probed, key) = tokio::join!(probe(&bucket, outside), open_key(header, password, &place));
                probed.and(key)?
            }
            None => create_key(&bucket, password, outside).await?,
        };

        // From here on the predecessor can store no checkpoint, so it cannot collect what we are about to replay.
        let tables = TableCache::new(bucket_options.table_memory, cache.clone());
        let index = Arc::new(Index::open(&place, master.clone(), Some(tables), options.index_memory, outside).await?);
        let recovery = async {
            let mut indexed = Indexed::read(&index.rows).await?;
            let epoch = index.writer_epoch(indexed.last_epoch())?;
            let tail =
                Tail::seal(&Search { bucket: &bucket, indexed: &indexed, master: &master, index: &index.rows }).await?;

            let (log, fs) = (options.log.clone(), options.fs.clone());
            let makings = Makings { place: &place, master, index: index.clone(), log, fs, outside };
            let fs = indexed.begin(epoch, tail.end(), makings);
            let (objects, epochs) = (place.objects(outside)?, indexed.epochs.clone());
            let segments = Arc::new(Segments { place: place.clone(), objects, epochs, cache });
            let medium = Transfers::new(&bucket, segments.clone(), fs.log().clone(), index.clone(), &bucket_options)?;
            let mut cx = fs.context();
            tail.replay(&bucket, &fs, &mut cx, options.log.window_len).await?;
            Self::begin(
                Recovered { fs, cx, index: index.clone(), indexed, segments, medium: Arc::new(medium) },
                options,
            )
            .await
        };
        match recovery.await {
            Ok(volume) => {
                bucket.wait_out_failures();
                Ok(volume)
            }
            // Asking a store that has just failed would only delay the report.
            Err(error @ (StoreError::Bucket(_) | StoreError::Index(_))) if bucket.is_failing() => Err(error),
            // What looks like damage may be the work of a later writer, which has collected what it had replayed.
            Err(_) if index.is_fenced().await => Err(StoreError::Deposed),
            Err(error) => Err(error),
        }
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

async fn probe(bucket: &Bucket, outside: &Outside) -> Result<()> {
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
