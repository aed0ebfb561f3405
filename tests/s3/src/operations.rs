//! The S3 operations. Each takes effect in one step, under the bucket's lock.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use hyper::http::Extensions;
use parking_lot::Mutex;
use s3s::dto::{self, ETag, ETagCondition, StreamingBlob};
use s3s::{Body, S3Request, S3Response, S3Result, s3_error};

use crate::endpoint::{State, refusal};
use crate::{BUCKET, Condition, Method, Object, Request, Support};

type Answer<T> = S3Result<S3Response<T>>;

pub(crate) struct Operations {
    state: Arc<State>,
    /// An upload's id is its index.
    uploads: Mutex<Vec<Option<Upload>>>,
}

struct Upload {
    input: dto::CreateMultipartUploadInput,
    parts: BTreeMap<i32, Bytes>,
}

impl Operations {
    pub fn new(state: Arc<State>) -> Self {
        Self { state, uploads: Mutex::default() }
    }

    async fn run<T>(
        &self,
        bucket: &str,
        extensions: &Extensions,
        request: Request,
        apply: impl FnOnce() -> S3Result<T>,
    ) -> Answer<T> {
        let apply = || if bucket == BUCKET { apply() } else { Err(s3_error!(NoSuchBucket)) };
        self.state.handle(request, extensions.get().expect("every request has one"), apply).await.map(S3Response::new)
    }

    fn find(&self, key: &str, if_match: Option<&ETagCondition>) -> S3Result<Object> {
        let object = self.state.s3.get(key).ok_or_else(|| refusal(404))?;
        match if_match {
            Some(ETagCondition::ETag(etag)) if etag.value() != object.etag => Err(refusal(412)),
            _ => Ok(object),
        }
    }

    fn store(&self, request: &Request, object: Object) -> S3Result<Option<ETag>> {
        let (mut objects, preconditions) = (self.state.s3.lock(), *self.state.preconditions.lock());
        let current = objects.get(&request.key);
        let (support, failure) = match (&request.condition, current) {
            (None, _) => (Support::Honoured, None),
            (Some(Condition::Absent), _) => (preconditions.if_none_match, current.map(|_| 412)),
            (Some(Condition::Matches(_)), None) => (preconditions.if_match, Some(404)),
            (Some(Condition::Matches(etag)), Some(old)) => (preconditions.if_match, (*etag != old.etag).then_some(412)),
        };
        match (support, failure) {
            (Support::Honoured, Some(status)) => Err(refusal(status)),
            (Support::AlwaysFails, _) => Err(refusal(412)),
            (Support::NotImplemented, _) => Err(refusal(501)),
            (Support::Honoured | Support::Ignored, _) => {
                let etag = ETag::Strong(object.etag.clone());
                objects.insert(request.key.clone(), object);
                Ok(Some(etag))
            }
        }
    }

    fn list(&self, input: &dto::ListObjectsV2Input) -> dto::ListObjectsV2Output {
        let prefix = input.prefix.as_deref().unwrap_or_default();
        let after = input.continuation_token.as_deref().or(input.start_after.as_deref()).unwrap_or_default();
        let page_len = input.max_keys.map_or(usize::MAX, |len| len as usize).min(*self.state.page_len.lock());
        let start = if after < prefix { Bound::Included(prefix) } else { Bound::Excluded(after) };
        let (mut contents, mut groups) = (Vec::new(), Vec::<&str>::new());
        let (objects, mut last, mut is_truncated) = (self.state.s3.lock(), None, false);
        let listed = objects.range::<str, _>((start, Bound::Unbounded)).take_while(|(key, _)| key.starts_with(prefix));
        for (key, object) in listed {
            let group = input.delimiter.as_ref().and_then(|delimiter| {
                key[prefix.len()..].find(delimiter).map(|at| &key[..prefix.len() + at + delimiter.len()])
            });
            if group.is_none() || group != groups.last().copied() {
                if contents.len() + groups.len() == page_len {
                    is_truncated = true;
                    break;
                }
                groups.extend(group);
                contents.extend(group.is_none().then(|| dto::Object {
                    key: Some(key.clone()),
                    size: Some(object.body.len() as i64),
                    e_tag: Some(ETag::Strong(object.etag.clone())),
                    last_modified: Some(object.modified.into()),
                    ..Default::default()
                }));
            }
            last = Some(key);
        }
        dto::ListObjectsV2Output {
            key_count: Some((contents.len() + groups.len()) as i32),
            contents: Some(contents),
            common_prefixes: Some(groups.iter().map(|&name| dto::CommonPrefix { prefix: Some(name.into()) }).collect()),
            is_truncated: Some(is_truncated),
            next_continuation_token: last.filter(|_| is_truncated).cloned(),
            ..Default::default()
        }
    }

    fn with_upload<T>(&self, id: &str, work: impl FnOnce(&mut Option<Upload>) -> Option<T>) -> S3Result<T> {
        let mut uploads = self.uploads.lock();
        id.parse().ok().and_then(|id: usize| work(uploads.get_mut(id)?)).ok_or_else(|| s3_error!(NoSuchUpload))
    }
}

fn put_request(key: &str, if_none_match: Option<ETagCondition>, if_match: Option<ETagCondition>) -> Request {
    let condition = match (if_none_match, if_match) {
        (Some(ETagCondition::Any), _) => Some(Condition::Absent),
        (_, Some(ETagCondition::ETag(etag))) => Some(Condition::Matches(etag.into_value())),
        _ => None,
    };
    Request { condition, ..Request::new(Method::Put, key) }
}

fn object(body: Bytes, metadata: Option<dto::Metadata>, class: Option<dto::StorageClass>) -> Object {
    let storage_class = class.map(|class| class.as_str().to_owned());
    Object { metadata: metadata.unwrap_or_default(), storage_class, ..Object::new(body) }
}

async fn collect(body: Option<StreamingBlob>) -> S3Result<Bytes> {
    let Some(body) = body else { return Ok(Bytes::new()) };
    let chunks: Vec<_> = body.try_collect().await.map_err(|error| s3_error!(IncompleteBody, "{error}"))?;
    Ok(chunks.concat().into())
}

#[async_trait::async_trait]
impl s3s::S3 for Operations {
    async fn put_object(&self, request: S3Request<dto::PutObjectInput>) -> Answer<dto::PutObjectOutput> {
        let S3Request { input, extensions, .. } = request;
        let body = collect(input.body).await?;
        let request = Request { len: body.len(), ..put_request(&input.key, input.if_none_match, input.if_match) };
        self.run(&input.bucket, &extensions, request.clone(), || {
            let e_tag = self.store(&request, object(body, input.metadata, input.storage_class))?;
            Ok(dto::PutObjectOutput { e_tag, ..Default::default() })
        })
        .await
    }

    async fn get_object(&self, request: S3Request<dto::GetObjectInput>) -> Answer<dto::GetObjectOutput> {
        let S3Request { input, extensions, .. } = request;
        let range = match input.range {
            Some(dto::Range::Int { first, last: Some(last) }) => Some(first..last + 1),
            _ => None,
        };
        self.run(&input.bucket, &extensions, Request { range, ..Request::new(Method::Get, &input.key) }, || {
            let object = self.find(&input.key, input.if_match.as_ref())?;
            let len = object.body.len() as u64;
            let range = input.range.map(|range| range.check(len)).transpose()?;
            let content_range = range.as_ref().map(|range| format!("bytes {}-{}/{len}", range.start, range.end - 1));
            let range = range.unwrap_or(0..len);
            let body = object.body.slice(range.start as usize..range.end as usize);
            Ok(dto::GetObjectOutput {
                content_length: Some(body.len() as i64),
                content_range,
                body: Some(Body::from(body).into()),
                e_tag: Some(ETag::Strong(object.etag)),
                last_modified: Some(object.modified.into()),
                metadata: Some(object.metadata),
                storage_class: object.storage_class.map(Into::into),
                ..Default::default()
            })
        })
        .await
    }

    async fn head_object(&self, request: S3Request<dto::HeadObjectInput>) -> Answer<dto::HeadObjectOutput> {
        let S3Request { input, extensions, .. } = request;
        self.run(&input.bucket, &extensions, Request::new(Method::Head, &input.key), || {
            let object = self.find(&input.key, input.if_match.as_ref())?;
            Ok(dto::HeadObjectOutput {
                content_length: Some(object.body.len() as i64),
                e_tag: Some(ETag::Strong(object.etag)),
                last_modified: Some(object.modified.into()),
                metadata: Some(object.metadata),
                storage_class: object.storage_class.map(Into::into),
                ..Default::default()
            })
        })
        .await
    }

    async fn list_objects_v2(&self, request: S3Request<dto::ListObjectsV2Input>) -> Answer<dto::ListObjectsV2Output> {
        let S3Request { input, extensions, .. } = request;
        let request = Request::new(Method::List, input.prefix.as_deref().unwrap_or_default());
        self.run(&input.bucket, &extensions, request, || Ok(self.list(&input))).await
    }

    async fn delete_object(&self, request: S3Request<dto::DeleteObjectInput>) -> Answer<dto::DeleteObjectOutput> {
        let S3Request { input, extensions, .. } = request;
        let request = Request { deletes: vec![input.key.clone()], ..Request::new(Method::Delete, &input.key) };
        self.run(&input.bucket, &extensions, request, || {
            self.state.s3.remove(&input.key);
            Ok(Default::default())
        })
        .await
    }

    async fn delete_objects(&self, request: S3Request<dto::DeleteObjectsInput>) -> Answer<dto::DeleteObjectsOutput> {
        let S3Request { input, extensions, .. } = request;
        let keys: Vec<_> = input.delete.objects.into_iter().map(|object| object.key).collect();
        let first = keys.first().ok_or_else(|| s3_error!(MalformedXML))?;
        let request = Request { deletes: keys.clone(), ..Request::new(Method::Delete, first) };
        self.run(&input.bucket, &extensions, request, || {
            let mut objects = self.state.s3.lock();
            let deleted = keys.into_iter().map(|key| {
                objects.remove(&key);
                dto::DeletedObject { key: Some(key), ..Default::default() }
            });
            Ok(dto::DeleteObjectsOutput { deleted: Some(deleted.collect()), ..Default::default() })
        })
        .await
    }

    async fn create_multipart_upload(
        &self,
        request: S3Request<dto::CreateMultipartUploadInput>,
    ) -> Answer<dto::CreateMultipartUploadOutput> {
        let S3Request { input, extensions, .. } = request;
        self.run(&input.bucket, &extensions, Request::new(Method::Multipart, &input.key), || {
            let mut uploads = self.uploads.lock();
            let upload_id = Some(uploads.len().to_string());
            uploads.push(Some(Upload { input: input.clone(), parts: BTreeMap::new() }));
            Ok(dto::CreateMultipartUploadOutput { upload_id, ..Default::default() })
        })
        .await
    }

    async fn upload_part(&self, request: S3Request<dto::UploadPartInput>) -> Answer<dto::UploadPartOutput> {
        let S3Request { input, extensions, .. } = request;
        let Object { body, etag, .. } = Object::new(collect(input.body).await?);
        let request = Request { len: body.len(), ..Request::new(Method::Multipart, &input.key) };
        self.run(&input.bucket, &extensions, request, || {
            self.with_upload(&input.upload_id, |upload| Some(upload.as_mut()?.parts.insert(input.part_number, body)))?;
            Ok(dto::UploadPartOutput { e_tag: Some(ETag::Strong(etag)), ..Default::default() })
        })
        .await
    }

    async fn complete_multipart_upload(
        &self,
        request: S3Request<dto::CompleteMultipartUploadInput>,
    ) -> Answer<dto::CompleteMultipartUploadOutput> {
        let S3Request { input, extensions, .. } = request;
        let request = put_request(&input.key, input.if_none_match, input.if_match);
        self.run(&input.bucket, &extensions, request.clone(), || {
            let Upload { input, parts } = self.with_upload(&input.upload_id, Option::take)?;
            let body = parts.into_values().collect::<Vec<_>>().concat();
            let e_tag = self.store(&request, object(body.into(), input.metadata, input.storage_class))?;
            Ok(dto::CompleteMultipartUploadOutput { e_tag, ..Default::default() })
        })
        .await
    }

    async fn abort_multipart_upload(
        &self,
        request: S3Request<dto::AbortMultipartUploadInput>,
    ) -> Answer<dto::AbortMultipartUploadOutput> {
        let S3Request { input, extensions, .. } = request;
        self.run(&input.bucket, &extensions, Request::new(Method::Multipart, &input.key), || {
            self.with_upload(&input.upload_id, Option::take).map(|_| Default::default())
        })
        .await
    }
}
