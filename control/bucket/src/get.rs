//! Reads, which return a whole body or a true answer.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{Error, GetOptions, GetResult, GetResultPayload, ObjectMeta, Result};

use crate::Bucket;
use crate::failure::{Failure, Kind};
use crate::retry::Tries;

impl Bucket {
    pub(crate) async fn get_object(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        if let Some(Err(invalid)) = options.range.as_ref().map(|range| range.is_valid()) {
            return Err(self.error(Failure::new(Kind::Lasting, invalid.to_string())));
        }
        let (path, mut tries) = (self.absolute(location), self.health.tries());
        let failure = loop {
            match self.try_get(&mut tries, &path, options.clone()).await {
                Ok(mut result) => {
                    result.meta.location = location.clone();
                    return tries.answered(Ok(result));
                }
                Err(failure) if is_answer(&failure, &options) => break tries.answered(failure),
                Err(failure) => tries.back_off(failure).await.map_err(|failure| self.error(failure))?,
            }
        };
        let (path, source) = (location.to_string(), Box::new(self.health.error(&failure).about(location)));
        Err(match (failure.kind, failure.status) {
            (Kind::Absent, _) => Error::NotFound { path, source },
            (_, Some(304)) => Error::NotModified { path, source },
            (_, Some(412)) => Error::Precondition { path, source },
            _ => (*source).into(),
        })
    }

    async fn try_get(&self, tries: &mut Tries<'_>, path: &Path, options: GetOptions) -> Result<GetResult, Failure> {
        let is_head = options.head;
        let mut result = match tries.within(0, self.backend.store.get_opts(path, options)).await? {
            Ok(result) => result,
            // A reply to HEAD has no body to say whether it is the object or the bucket that is missing.
            Err(Error::NotFound { .. }) if is_head => {
                return Err(match self.try_look(tries, path).await? {
                    Some(_) => Failure::new(Kind::Transient, "an object was missing for a moment"),
                    None => Failure::absent(),
                });
            }
            Err(error) => return Err(error.into()),
        };
        let body = if is_head { Bytes::new() } else { read_body(tries, &mut result).await? };
        result.payload = GetResultPayload::Stream(stream::iter([Ok(body)]).boxed());
        Ok(result)
    }

    /// One attempt to read a whole object. `None` if there is none.
    pub(crate) async fn try_read(&self, tries: &mut Tries<'_>, path: &Path) -> Result<Option<Stored>, Failure> {
        let reply = tries.within(0, self.backend.store.get_opts(path, GetOptions::default())).await?;
        match reply.map_err(Failure::from) {
            Ok(mut result) => Ok(Some(Stored { bytes: read_body(tries, &mut result).await?, meta: result.meta })),
            Err(failure) if failure.kind == Kind::Absent => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// One attempt to learn an object's version. It asks for one byte, so that a 404 comes with its reason.
    pub(crate) async fn try_look(&self, tries: &mut Tries<'_>, path: &Path) -> Result<Option<ObjectMeta>, Failure> {
        let store = &self.backend.store;
        let first_byte = GetOptions::new().with_range(Some(0..1));
        match tries.within(0, store.get_opts(path, first_byte)).await?.map_err(Failure::from) {
            // Reading the byte keeps the connection usable.
            Ok(mut result) => read_body(tries, &mut result).await.map(|_| Some(result.meta)),
            Err(failure) if failure.kind == Kind::Absent => Ok(None),
            // The object is empty.
            Err(failure) if matches!(failure.kind, Kind::PastEnd | Kind::Unsupported) => {
                Ok(Some(tries.within(0, store.get_opts(path, GetOptions::new().with_head(true))).await??.meta))
            }
            Err(failure) => Err(failure),
        }
    }
}

/// An object as it was read.
pub(crate) struct Stored {
    pub meta: ObjectMeta,
    pub bytes: Bytes,
}

/// A refusal is an answer only to a request that could rightly get it.
fn is_answer(failure: &Failure, options: &GetOptions) -> bool {
    match (failure.kind, failure.status) {
        (Kind::Absent | Kind::Archived, _) => true,
        (Kind::PastEnd, _) => options.range.is_some(),
        (_, Some(304)) => options.if_none_match.is_some() || options.if_modified_since.is_some(),
        (_, Some(412)) => options.if_match.is_some() || options.if_unmodified_since.is_some(),
        _ => false,
    }
}

/// Takes the body out of `result`, with one copy into a buffer of the exact size. Keeping the chunks instead would
/// pin the connection's much larger buffers, and leave the caller to join them.
async fn read_body(tries: &mut Tries<'_>, result: &mut GetResult) -> Result<Bytes, Failure> {
    let len = result.range.end - result.range.start;
    let payload = std::mem::replace(&mut result.payload, GetResultPayload::Stream(stream::empty().boxed()));
    let (meta, range) = (result.meta.clone(), result.range.clone());
    let mut chunks = GetResult { payload, meta, range, attributes: Default::default(), extensions: Default::default() }
        .into_stream();

    let mut body = Vec::new();
    if body.try_reserve_exact(usize::try_from(len).unwrap_or(usize::MAX)).is_err() {
        return Err(Failure::new(Kind::Lasting, format!("an object of {len} bytes does not fit in memory")));
    }
    let fill = async {
        while let Some(chunk) = chunks.try_next().await? {
            if (body.len() + chunk.len()) as u64 > len {
                return Err(Failure::new(Kind::Transient, "a reply was longer than it announced"));
            }
            body.extend_from_slice(&chunk);
        }
        if (body.len() as u64) < len {
            return Err(Failure::new(Kind::Transient, "a reply ended early"));
        }
        Ok(())
    };
    // The store has answered, so however small the body, it is the link that is slow. It may be shared by many of these.
    tries.transfer(len, fill).await.map_err(|late| late.with_kind(Kind::TimedOut { is_transfer: true }))??;
    Ok(body.into())
}
