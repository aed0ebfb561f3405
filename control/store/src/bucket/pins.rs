//! How replicas keep the collector from deleting what they still read, though never for long.
//!
//! Each has an object that says how far it has come. Before deleting what is dead as of some position, the collector
//! waits until all have passed it. After [`PATIENCE`] it removes the pins of the others and goes ahead: by then such a
//! replica has stopped answering. No clocks are compared, and a replica that has crashed costs one wait.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use zf_bucket::Bucket;
use zf_log::Position;

use crate::error::Result;
use crate::outside::Entropy;

const DIR: &str = "replicas";
pub(super) const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(500);
const READS: usize = 32;
const MOST_LEN: u64 = 64;

/// No read of the replica needs anything that was dead by then. A restore changes the files without moving the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub least_token: u64,
    pub applied: Position,
}

pub(super) struct Pin {
    bucket: Bucket,
    name: Path,
}

impl Pin {
    pub fn new(bucket: Bucket, entropy: &dyn Entropy) -> Self {
        Self { bucket, name: format!("{DIR}/{:032x}", u128::from_le_bytes(entropy.salt().0)).into() }
    }

    pub async fn store(&self, progress: Progress) -> Result<()> {
        Ok(self.bucket.put(&self.name, postcard::to_vec(&progress).expect("it serialises").into()).await.map(drop)?)
    }

    pub async fn remove(&self) -> Result<()> {
        remove(&self.bucket, &self.name).await
    }
}

/// Call it once a checkpoint at `goal` is stored.
pub(crate) async fn await_replicas(bucket: &Bucket, goal: Progress) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    let mut behind: Vec<Path> = bucket.list(Some(&DIR.into())).map_ok(|pin| pin.location).try_collect().await?;
    loop {
        let read = async |name: Path| match bucket.get_range(&name, 0..MOST_LEN).await {
            Err(Error::NotFound { .. }) => Ok(None),
            bytes => {
                bytes.map(|bytes| (postcard::from_bytes::<Progress>(&bytes).unwrap_or_default() < goal).then_some(name))
            }
        };
        let readings = futures_util::stream::iter(behind).map(read).buffer_unordered(READS);
        behind = readings.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        if behind.is_empty() || Instant::now() >= deadline {
            break;
        }
        sleep(POLL).await;
    }
    for name in behind {
        tracing::warn!("giving up on a replica that has not followed the log for {} s", PATIENCE.as_secs());
        remove(bucket, &name).await?;
    }
    Ok(())
}

async fn remove(bucket: &Bucket, name: &Path) -> Result<()> {
    match bucket.delete(name).await {
        Err(Error::NotFound { .. }) => Ok(()),
        removed => Ok(removed?),
    }
}
