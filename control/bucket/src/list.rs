//! Listings, fetched a page at a time. A page that fails is asked for again with the same token.

use std::collections::BTreeSet;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, Result};

use crate::Bucket;
use crate::failure::Failure;

/// About what a thousand entries take.
const PAGE_BYTES: u64 = 500_000;

impl Bucket {
    pub(crate) fn list_objects(
        self,
        dir: Option<&Path>,
        offset: Option<&Path>,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let dir = self.absolute(dir.unwrap_or(&Path::default()));
        let offset = offset.map(|offset| self.absolute(offset));
        let objects = if self.is_in_memory() {
            self.backend.store.list(Some(&dir))
        } else {
            let offset = offset.as_ref().filter(|_| self.backend.lists_from_offset).map(Path::to_string);
            let pages = self.clone().pages(&dir, PaginatedListOptions { offset, ..Default::default() });
            pages.map_ok(|page| stream::iter(page.objects).map(Ok)).try_flatten().boxed()
        };
        objects
            .try_filter(move |meta| future::ready(offset.as_ref().is_none_or(|offset| meta.location > *offset)))
            .try_filter_map(move |meta| future::ok(self.relative_meta(meta)))
            .boxed()
    }

    pub(crate) async fn list_level(self, dir: Option<&Path>) -> Result<ListResult> {
        let dir = self.absolute(dir.unwrap_or(&Path::default()));
        let mut pages = if self.is_in_memory() {
            stream::iter([self.backend.store.list_with_delimiter(Some(&dir)).await]).boxed()
        } else {
            self.clone().pages(&dir, PaginatedListOptions { delimiter: Some("/".into()), ..Default::default() })
        };
        let (mut dirs, mut objects) = (BTreeSet::new(), Vec::new());
        while let Some(page) = pages.try_next().await? {
            dirs.extend(page.common_prefixes.iter().filter_map(|dir| self.relative(dir)));
            objects.extend(page.objects.into_iter().filter_map(|meta| self.relative_meta(meta)));
        }
        Ok(ListResult { common_prefixes: dirs.into_iter().collect(), objects, extensions: Default::default() })
    }

    fn pages(self, dir: &Path, first: PaginatedListOptions) -> BoxStream<'static, Result<ListResult>> {
        let store = self.backend.pages.clone().expect("every store but memory lists in pages");
        let prefix = (!dir.as_ref().is_empty()).then(|| format!("{dir}/"));
        stream::try_unfold(Some(first), move |next| {
            let (bucket, store, prefix) = (self.clone(), store.clone(), prefix.clone());
            async move {
                let Some(options) = next else { return Ok(None) };
                let page = bucket.page(&*store, prefix.as_deref(), &options).await.map_err(|f| bucket.error(f))?;
                let page_token = page.page_token.filter(|token| !token.is_empty());
                let next = page_token.is_some().then_some(PaginatedListOptions { page_token, ..options });
                Ok(Some((page.result, next)))
            }
        })
        .boxed()
    }

    async fn page(
        &self,
        store: &dyn PaginatedListStore,
        prefix: Option<&str>,
        options: &PaginatedListOptions,
    ) -> Result<PaginatedListResult, Failure> {
        let mut tries = self.health.tries();
        loop {
            let reply = tries.within(PAGE_BYTES, store.list_paginated(prefix, options.clone())).await;
            match reply.and_then(|reply| Ok(reply?)) {
                Ok(page) => return tries.answered(Ok(page)),
                Err(failure) => tries.back_off(failure).await?,
            }
        }
    }

    fn relative_meta(&self, meta: ObjectMeta) -> Option<ObjectMeta> {
        Some(ObjectMeta { location: self.relative(&meta.location)?, ..meta })
    }
}
