//! Where a volume is kept.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use object_store::ObjectStore;
use zf_bucket::Bucket;
use zf_log::SegmentKind;

use crate::error::{Context, Result};
use crate::outside::Outside;

#[derive(Clone)]
pub enum Place {
    Directory(PathBuf),
    Bucket(Bucket),
}

impl Place {
    /// Both kinds can be listed, read and deleted from as a store of objects.
    pub(crate) fn objects(&self, outside: &Outside) -> Result<Arc<dyn ObjectStore>> {
        match self {
            Self::Directory(path) => outside.disk.object_store(path).cannot("open", path),
            Self::Bucket(bucket) => Ok(Arc::new(bucket.clone())),
        }
    }

    pub(crate) fn segment_kind(&self) -> SegmentKind {
        match self {
            Self::Directory(_) => SegmentKind::File,
            Self::Bucket(_) => SegmentKind::Object,
        }
    }

    /// The full name of one of the volume's objects, for messages.
    pub(crate) fn locate(&self, name: impl fmt::Display) -> String {
        format!("{}/{name}", self.to_string().trim_end_matches('/'))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(path) => path.display().fmt(f),
            Self::Bucket(bucket) => bucket.fmt(f),
        }
    }
}
