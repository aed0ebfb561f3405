//! Checks at start-up that the store does what the volume relies on, and refuses what it should.
//!
//! Two chains run side by side, each on one object and each five round trips long. Every write has bytes of its own,
//! since a refused write of the same bytes would count as a success.

use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use zf_config::Provider;

use crate::failure::Kind;
use crate::put::Outcome;
use crate::{Bucket, BucketError, PROBE_DIR};

const CREATE: &str = "create-if-absent (If-None-Match)";
const UPDATE: &str = "update-if-match (If-Match)";
/// A store that has just failed must not delay the report for long.
const CLEAN_UP_WAIT: Duration = Duration::from_secs(1);

impl Bucket {
    /// Call it before [`Self::wait_out_failures`], or a missing capability is waited out too. No other probe may use
    /// the same `unique`.
    pub async fn probe(&self, unique: &str) -> Result<(), BucketError> {
        if self.backend.conditions_are_disabled {
            return Err(BucketError::Unfit(format!(
                "{self}: conditional_put is \"disabled\", but conditional writes are what keeps two servers from \
                 overwriting each other; remove the setting, or set it to a redis:// URL if the store has none"
            )));
        }
        let dir = Path::from_iter([PROBE_DIR, unique]);
        let (created, updated) = (dir.clone().join("create"), dir.clone().join("update"));
        // Neither chain is cut short, so that no write is in flight during the clean-up.
        let (creating, updating) = tokio::join!(self.probe_create(&dir, &created), self.probe_update(&updated));
        let outcome = creating.and(updating);
        if outcome.is_err() {
            let paths = [&created, &updated].map(|location| self.absolute(location));
            let _ = tokio::time::timeout(CLEAN_UP_WAIT, self.delete_batch(paths.into())).await;
        }
        outcome
    }

    async fn probe_create(&self, dir: &Path, location: &Path) -> Result<(), BucketError> {
        self.must_accept(CREATE, location, "first", PutMode::Create).await?;
        let (refusal, range, listing) = tokio::join!(
            self.must_refuse(CREATE, location, PutMode::Create, "first"),
            self.probe_range(location),
            self.probe_listing(dir, location),
        );
        refusal.and(range).and(listing)?;
        self.probe_delete(location).await?;
        match self.get(location).await {
            Err(Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(error.into()),
            Ok(_) => Err(self.lacks("consistent deletes", "a deleted object could still be read")),
        }
    }

    async fn probe_update(&self, location: &Path) -> Result<(), BucketError> {
        let first = self.must_accept(CREATE, location, "first", PutMode::Create).await?;
        self.must_accept(UPDATE, location, "second", PutMode::Update(first.clone())).await?;
        self.must_refuse(UPDATE, location, PutMode::Update(first), "second").await?;
        self.probe_delete(location).await
    }

    async fn must_accept(
        &self,
        capability: &str,
        location: &Path,
        label: &str,
        mode: PutMode,
    ) -> Result<UpdateVersion, BucketError> {
        match self.probe_write(capability, location, label, mode).await? {
            Outcome::Written(result) => Ok(result.into()),
            Outcome::Refused(_) => Err(self.lacks_condition(capability, "it refused a write whose condition held")),
        }
    }

    /// The object must still hold what was written with the label `kept`.
    async fn must_refuse(
        &self,
        capability: &str,
        location: &Path,
        mode: PutMode,
        kept: &str,
    ) -> Result<(), BucketError> {
        match self.probe_write(capability, location, "unwanted", mode).await? {
            Outcome::Refused(Some(stored)) if stored.bytes == contents(location, kept) => Ok(()),
            Outcome::Refused(_) => Err(self.lacks_condition(capability, "a refused write changed the object")),
            Outcome::Written(_) => Err(self.lacks_condition(capability, "it stored a write that it should refuse")),
        }
    }

    async fn probe_write(
        &self,
        capability: &str,
        location: &Path,
        label: &str,
        mode: PutMode,
    ) -> Result<Outcome, BucketError> {
        let failure = match self.write(location, contents(location, label).into(), mode.into()).await {
            Ok(outcome) => return Ok(outcome),
            Err(failure) => failure,
        };
        // Some stores call a condition a bad request. A plain write shows whether the condition was at fault.
        let is_at_fault = match failure.kind {
            Kind::Contradictory => true,
            Kind::Unsupported | Kind::Lasting if matches!(failure.status, None | Some(400 | 405 | 501)) => {
                self.locks.is_none() && self.put(location, contents(location, "plain").into()).await.is_ok()
            }
            _ => false,
        };
        Err(if is_at_fault {
            self.lacks_condition(capability, &failure.to_string())
        } else {
            self.health.error(&failure)
        })
    }

    /// The range ends past the end of the object, as read-ahead's may.
    async fn probe_range(&self, location: &Path) -> Result<(), BucketError> {
        let whole = contents(location, "first");
        let options = GetOptions::new().with_range(Some(3..whole.len() as u64 + 100));
        match async { self.get_opts(location, options).await?.bytes().await }.await {
            Ok(bytes) if bytes == whole[3..] => Ok(()),
            Ok(_) => Err(self.lacks("ranged reads", "it returned the wrong bytes")),
            Err(Error::NotFound { .. }) => Err(self.lacks("consistent reads", "a new object could not be read")),
            Err(error) => Err(BucketError::from(error).during("a ranged read")),
        }
    }

    async fn probe_listing(&self, dir: &Path, location: &Path) -> Result<(), BucketError> {
        let listed: Result<Vec<_>, _> = self.list(Some(dir)).try_collect().await;
        if listed.map_err(|error| BucketError::from(error).during("a listing"))?.iter().any(|o| o.location == *location)
        {
            return Ok(());
        }
        Err(self.lacks("consistent listings", "a new object was not listed"))
    }

    async fn probe_delete(&self, location: &Path) -> Result<(), BucketError> {
        self.delete_batch([self.absolute(location)].into()).await.map_err(|failure| {
            let is_rejected = failure.kind == Kind::Unsupported || failure.status == Some(400);
            if is_rejected && self.config.provider != Provider::Azure {
                self.lacks("bulk deletes", &format!("{failure}; set disable_bulk_delete = \"true\""))
            } else {
                self.health.error(&failure).during("a delete")
            }
        })
    }

    fn lacks(&self, capability: &str, evidence: &str) -> BucketError {
        BucketError::Unfit(format!("{self} does not support {capability}: {evidence}"))
    }

    fn lacks_condition(&self, capability: &str, evidence: &str) -> BucketError {
        let advice = match (self.config.provider, &self.locks) {
            (Provider::S3, None) => "Use a store that does, or set conditional_put in [aws] to a redis:// URL",
            (_, Some(_)) => "Even with Redis, a read must see the latest write, and an ETag must follow the contents",
            (_, None) => "Check for a proxy or an emulator that drops the condition",
        };
        self.lacks(capability, &format!("{evidence}. Two servers could overwrite each other's data. {advice}"))
    }
}

fn contents(location: &Path, label: &str) -> Bytes {
    format!("{label} contents of {location}").into()
}
