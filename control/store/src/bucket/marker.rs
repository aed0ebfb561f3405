//! The object that holds a pair's marker. What goes into it is decided by `zf-ha`.

use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use zf_bucket::Bucket;
use zf_ha::Marker;
use zf_log::{FORMAT_VERSION, MasterKey, Purpose, Signature, UnknownVersion};

use super::Unlocked;
use crate::error::{Result, StoreError};
use crate::place::Place;

const NAME: &str = ".zerofs_ha_leader";
const MAGIC: &[u8; 8] = b"ZFASTWHO";

pub struct MarkerObject {
    bucket: Bucket,
    master: MasterKey,
}

/// What a swap replaces. By default, no object.
#[derive(Clone, Default)]
pub struct MarkerVersion(Option<UpdateVersion>);

impl Unlocked {
    /// It has connections of its own, so that no upload or checkpoint can keep the lease waiting.
    pub fn marker(&self) -> Result<MarkerObject> {
        Ok(MarkerObject { bucket: self.bucket.with_own_connections()?, master: self.master.clone() })
    }
}

impl MarkerObject {
    pub async fn read(&self) -> Result<(Option<Marker>, MarkerVersion)> {
        let object = match self.bucket.get(&NAME.into()).await {
            Err(Error::NotFound { .. }) => return Ok(Default::default()),
            object => object?,
        };
        let version = UpdateVersion { e_tag: object.meta.e_tag.clone(), version: object.meta.version.clone() };
        Ok((Some(self.decode(&object.bytes().await?)?), MarkerVersion(Some(version))))
    }

    /// `None` if the object is no longer at `version`. If this fails or is dropped, the swap may still land.
    pub async fn swap(&self, version: MarkerVersion, next: &Marker) -> Result<Option<MarkerVersion>> {
        let mut bytes = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat();
        zf_log::encode_into(next, &mut bytes);
        bytes.extend(self.master.sign(Purpose::Marker, &bytes).0);
        match self
            .bucket
            .put_opts(&NAME.into(), bytes.into(), version.0.map_or(PutMode::Create, PutMode::Update).into())
            .await
        {
            Ok(stored) => Ok(Some(MarkerVersion(Some(stored.into())))),
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn decode(&self, bytes: &[u8]) -> Result<Marker> {
        let location = || Place::Bucket(self.bucket.clone()).locate(NAME);
        let damaged = || StoreError::DamagedMarker(location());
        let (signed, signature) = bytes.split_last_chunk().ok_or_else(damaged)?;
        let (version, body) = signed.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or_else(damaged)?;
        UnknownVersion::check(u32::from_le_bytes(*version), location)?;
        let is_authentic = self.master.has_signed(Purpose::Marker, signed, &Signature(*signature));
        postcard::from_bytes(body).ok().filter(|_| is_authentic).ok_or_else(damaged)
    }
}

pub(super) async fn exists(bucket: &Bucket) -> Result<bool> {
    match bucket.head(&NAME.into()).await {
        Err(Error::NotFound { .. }) => Ok(false),
        found => Ok(found.map(|_| true)?),
    }
}
