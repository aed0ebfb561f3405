//! A multipart upload that gathers its parts and makes one ordinary PUT.
//!
//! Our objects are small enough for that, and a real upload that is interrupted leaves parts that cost money unseen.

use async_trait::async_trait;
use bytes::Bytes;
use futures::{FutureExt, future};
use object_store::path::Path;
use object_store::{
    MultipartUpload, ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};

use crate::Bucket;
use crate::failure::{Failure, Kind};

#[derive(Debug)]
pub(crate) struct Gathered {
    bucket: Bucket,
    location: Path,
    options: PutOptions,
    /// `None` once the upload has been completed or aborted.
    chunks: Option<Vec<Bytes>>,
}

impl Gathered {
    pub fn new(bucket: Bucket, location: Path, options: PutMultipartOptions) -> Self {
        let PutMultipartOptions { tags, attributes, extensions } = options;
        let options = PutOptions { tags, attributes, extensions, ..PutOptions::default() };
        Self { bucket, location, options, chunks: Some(Vec::new()) }
    }

    fn ended(&self) -> object_store::Error {
        self.bucket.error(Failure::new(Kind::Lasting, "an upload was used after its end"))
    }
}

#[async_trait]
impl MultipartUpload for Gathered {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        future::ready(self.chunks.as_mut().map(|chunks| chunks.extend(part)).ok_or_else(|| self.ended())).boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let payload = self.chunks.take().ok_or_else(|| self.ended())?.into_iter().collect();
        self.bucket.put_opts(&self.location, payload, self.options.clone()).await
    }

    async fn abort(&mut self) -> Result<()> {
        self.chunks = None;
        Ok(())
    }
}
