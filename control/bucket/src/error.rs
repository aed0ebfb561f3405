//! What the operator is told.

use object_store::path::Path;

use crate::failure::{Failure, causes};

/// One plain line that names a cause.
///
/// The client's own error is not kept as the source. It quotes URLs and whole replies, which can hold credentials.
#[derive(Clone, Debug, thiserror::Error)]
pub enum BucketError {
    /// A setting cannot be used. No request was made.
    #[error("{0}")]
    Setting(String),
    /// A request failed.
    #[error("{0}")]
    Request(String),
    /// The store answers, but lacks something that the volume relies on.
    #[error("{0}")]
    Unfit(String),
}

impl BucketError {
    pub(crate) fn about(self, location: &Path) -> Self {
        Self::Request(format!("{self}: {location}"))
    }

    pub(crate) fn during(self, step: &str) -> Self {
        Self::Request(format!("{step} failed: {self}"))
    }
}

impl From<object_store::Error> for BucketError {
    fn from(error: object_store::Error) -> Self {
        let ours = causes(&error).find_map(|cause| cause.downcast_ref::<Self>()).cloned();
        ours.unwrap_or_else(|| Self::Request(Failure::from(error).to_string()))
    }
}

impl From<BucketError> for object_store::Error {
    fn from(error: BucketError) -> Self {
        Self::Generic { store: "bucket", source: Box::new(error) }
    }
}
