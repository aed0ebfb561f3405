//! Deletes, in batches. An object that is gone already counts as deleted.

use std::collections::BTreeSet;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use object_store::Result;
use object_store::path::Path;

use crate::Bucket;
use crate::failure::{Failure, Kind};
use crate::retry::Tries;

/// The most that S3 takes in one request.
const BATCH_LEN: usize = 1000;
/// A store works on each object of a batch for about as long as it takes to send this much.
const BYTES_PER_OBJECT: u64 = 8_000;

impl Bucket {
    pub(crate) fn delete_all(self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let delete = move |batch: Vec<Result<Path>>| {
            let bucket = self.clone();
            async move {
                let paths = batch.iter().flatten().map(|location| bucket.absolute(location)).collect();
                stream::iter(match bucket.delete_batch(paths).await {
                    Ok(()) => batch,
                    Err(failure) => vec![Err(bucket.error(failure))],
                })
            }
        };
        locations.chunks(BATCH_LEN).then(delete).flatten().boxed()
    }

    pub(crate) async fn delete_batch(&self, mut paths: BTreeSet<Path>) -> Result<(), Failure> {
        let mut tries = self.health.tries();
        while let Err(failure) = self.try_delete(&mut tries, &mut paths).await {
            tries.back_off(failure).await?;
        }
        tries.answered(Ok(()))
    }

    /// Removes from `paths` what it deletes, so that attempts add up when each object takes a request of its own.
    async fn try_delete(&self, tries: &mut Tries<'_>, paths: &mut BTreeSet<Path>) -> Result<(), Failure> {
        let mut replies = self.backend.store.delete_stream(stream::iter(paths.clone()).map(Ok).boxed());
        let (bytes, mut outcome) = (paths.len() as u64 * BYTES_PER_OBJECT, Ok(()));
        while let Some(reply) = tries.within(bytes, replies.next()).await? {
            match reply.map_err(Failure::from) {
                Ok(path) => drop(paths.remove(&path)),
                Err(failure) if failure.kind == Kind::Absent => {}
                Err(failure) => outcome = Err(failure),
            }
        }
        outcome
    }
}
