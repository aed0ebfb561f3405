//! Writes, and what a refusal of a conditional one really means.
//!
//! A refusal alone proves nothing. The object may be our own, from an attempt whose reply was lost, and after a 409
//! there may be no object at all. So each refusal is followed by a read, and the bytes decide.

use object_store::path::Path;
use object_store::{Attribute, Error, ObjectMeta, PutMode, PutOptions, PutPayload, PutResult, Result, UpdateVersion};
use zf_config::Provider;

use crate::failure::{Failure, Kind};
use crate::get::Stored;
use crate::lock::Lock;
use crate::retry::Tries;
use crate::{Bucket, BucketError, PROBE_DIR};

pub(crate) enum Outcome {
    Written(PutResult),
    /// With what is stored instead.
    Refused(Option<Stored>),
}

/// What every attempt sends.
struct Write {
    path: Path,
    payload: PutPayload,
    options: PutOptions,
}

impl Bucket {
    pub(crate) async fn put_object(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let is_create = options.mode == PutMode::Create;
        let source = |text| Box::new(BucketError::Request(format!("{self}: {text}")).about(location));
        match self.write(location, payload, options).await.map_err(|failure| self.error(failure))? {
            Outcome::Written(result) => Ok(result),
            Outcome::Refused(_) if is_create => {
                Err(Error::AlreadyExists { path: location.to_string(), source: source("the name is taken") })
            }
            Outcome::Refused(_) => {
                Err(Error::Precondition { path: location.to_string(), source: source("the object has changed") })
            }
        }
    }

    pub(crate) async fn write(
        &self,
        location: &Path,
        payload: PutPayload,
        mut options: PutOptions,
    ) -> Result<Outcome, Failure> {
        if let PutMode::Update(expected) = &options.mode
            && self.tag(expected).is_none()
        {
            return Err(Failure::new(Kind::Unsupported, "an object has no version to match"));
        }
        if let Some(class) = &self.config.storage_class {
            options.attributes.insert(Attribute::StorageClass, class.clone().into());
        }
        let write = Write { path: self.absolute(location), payload, options };
        let locks = self.locks.as_ref().filter(|_| write.options.mode != PutMode::Overwrite);
        // A late write to a probe's object harms nothing, and must not hold up its next step for a minute.
        let is_disposable = location.prefix_matches(&Path::from(PROBE_DIR));
        let mut lock = locks.map(|locks| Lock::new(locks, &write.path, is_disposable)).transpose()?;

        let mut tries = self.health.tries();
        let outcome = loop {
            let attempt = match &mut lock {
                Some(lock) => self.try_write_under(lock, &mut tries, &write).await,
                None => self.try_write(&mut tries, &write).await,
            };
            match attempt {
                Ok(outcome) => break tries.answered(Ok(outcome)),
                Err(failure) => match tries.back_off(failure).await {
                    Ok(()) => {}
                    Err(failure) => break Err(failure),
                },
            }
        };
        if let Some(lock) = lock {
            lock.release().await;
        }
        outcome
    }

    async fn try_write(&self, tries: &mut Tries<'_>, write: &Write) -> Result<Outcome, Failure> {
        let error = match self.send(tries, write, write.options.mode.clone()).await? {
            Ok(result) => return Ok(Outcome::Written(result)),
            Err(error) => error,
        };
        let is_refusal = match write.options.mode {
            PutMode::Overwrite => false,
            PutMode::Create => matches!(error, Error::AlreadyExists { .. }),
            PutMode::Update(_) => {
                matches!(error, Error::AlreadyExists { .. } | Error::Precondition { .. } | Error::NotFound { .. })
            }
        };
        let failure = Failure::from(error);
        if !is_refusal {
            return Err(failure);
        }
        self.settle(tries, write).await?.ok_or_else(|| match failure.status {
            Some(304 | 412) => Failure::new(Kind::Contradictory, "a write was refused although its condition holds"),
            _ => failure,
        })
    }

    /// The store is sent no condition: we check it ourselves, while the lock keeps other writers out.
    async fn try_write_under(&self, lock: &mut Lock, tries: &mut Tries<'_>, write: &Write) -> Result<Outcome, Failure> {
        let is_ours = tries.within(0, lock.take()).await??;
        // A refusal needs no lock, so a writer that died after its PUT holds nobody up.
        if !self.holds(&write.options.mode, self.try_look(tries, &write.path).await?.as_ref()) {
            let outcome = self.settle(tries, write).await?;
            return outcome.ok_or_else(|| Failure::new(Kind::Contradictory, "an object changed and changed back"));
        }
        if !is_ours {
            let text = format!("another writer has locked {} in Redis; a dead one's lock lasts a minute", write.path);
            return Err(Failure::new(Kind::Locked, text));
        }
        tries.within(0, lock.confirm()).await??;
        lock.guard(async { Ok(self.send(tries, write, PutMode::Overwrite).await??) }).await.map(Outcome::Written)
    }

    async fn send(&self, tries: &mut Tries<'_>, write: &Write, mode: PutMode) -> Result<Result<PutResult>, Failure> {
        let options = PutOptions { mode, ..write.options.clone() };
        let request = self.backend.store.put_opts(&write.path, write.payload.clone(), options);
        tries.transfer(write.payload.content_length() as u64, request).await
    }

    /// Reads the object after a refusal. `None` if the write should have been accepted.
    async fn settle(&self, tries: &mut Tries<'_>, write: &Write) -> Result<Option<Outcome>, Failure> {
        Ok(match self.try_read(tries, &write.path).await? {
            Some(Stored { meta, bytes }) if is_same(&write.payload, &bytes) => {
                let (e_tag, version) = (meta.e_tag, meta.version);
                Some(Outcome::Written(PutResult { e_tag, version, extensions: Default::default() }))
            }
            stored if self.holds(&write.options.mode, stored.as_ref().map(|stored| &stored.meta)) => None,
            stored => Some(Outcome::Refused(stored)),
        })
    }

    /// Whether the condition of `mode` is true of `current`.
    fn holds(&self, mode: &PutMode, current: Option<&ObjectMeta>) -> bool {
        match (mode, current) {
            (PutMode::Overwrite, _) | (PutMode::Create, None) => true,
            (PutMode::Create, Some(_)) | (PutMode::Update(_), None) => false,
            (PutMode::Update(expected), Some(meta)) => {
                let current = UpdateVersion { e_tag: meta.e_tag.clone(), version: meta.version.clone() };
                self.tag(expected) == self.tag(&current)
            }
        }
    }

    /// The part of a version that this provider compares. Some quote an ETag in one reply and not in another.
    fn tag<'a>(&self, version: &'a UpdateVersion) -> Option<&'a str> {
        let tag = if self.config.provider == Provider::Gcs { &version.version } else { &version.e_tag };
        tag.as_deref().map(|tag| tag.trim_matches('"'))
    }
}

fn is_same(payload: &PutPayload, bytes: &[u8]) -> bool {
    payload.iter().try_fold(bytes, |rest, chunk| rest.strip_prefix(&chunk[..])).is_some_and(<[u8]>::is_empty)
}
