//! Changing the password. Only the header is rewritten: the master key stays, and so a running server is not affected.

use object_store::{ObjectStore, PutMode};

use crate::epochs::LOG_DIR;
use crate::error::{Result, StoreError};
use crate::header::{self, Header};
use crate::outside::Outside;
use crate::place::Place;
use crate::{bucket, directory};

/// At every moment, even after a crash, exactly one of the two passwords opens the volume.
pub async fn change_password(place: &Place, old: &str, new: &str, outside: &Outside) -> Result<()> {
    let no_volume = || StoreError::NoVolume(place.to_string());
    let rewrap = |header: Header| Ok::<_, StoreError>(Header::wrap(&header.open(old, place)?, new, &*outside.entropy));
    match place {
        Place::Directory(path) => {
            let read = || directory::read_header(&*outside.disk, path)?.ok_or_else(no_volume);
            read()?;
            // Not the server's lock, but one that keeps two of these apart.
            let _lock = directory::lock(&*outside.disk, &path.join(LOG_DIR)).map_err(|error| match error {
                StoreError::InUse(_) => StoreError::PasswordRace,
                error => error,
            })?;
            directory::write_header(&*outside.disk, path, &rewrap(read()?)?)
        }
        Place::Bucket(bucket) => {
            let (header, version) = bucket::read_header(bucket).await?.ok_or_else(no_volume)?;
            match bucket.put_opts(&header::NAME.into(), rewrap(header)?.into(), PutMode::Update(version).into()).await {
                Err(object_store::Error::Precondition { .. }) => Err(StoreError::PasswordRace),
                result => Ok(result.map(drop)?),
            }
        }
    }
}
