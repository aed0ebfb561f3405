//! Where the filesystem is stored: a directory, or a prefix in a bucket.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::error::Location;
use crate::{Secret, storage_url};

/// Where the objects are, below a directory that serves as a pair's bucket.
pub const BUCKET_SUBDIRECTORY: &str = "bucket";

#[derive(Clone, Debug)]
pub enum Storage {
    /// Always absolute.
    Directory(PathBuf),
    Bucket(BucketConfig),
}

#[derive(Clone, Debug)]
pub struct BucketConfig {
    pub provider: Provider,
    /// Safe to print: a URL with credentials in it is refused.
    pub url: String,
    /// What precedes every object's name, without a slash at either end. May be empty.
    pub prefix: String,
    /// The provider's section, in the order of the file.
    pub settings: Vec<Setting>,
    /// `aws.conditional_put`, if it is a Redis URL. It is then absent from `settings`.
    pub redis: Option<Box<Setting>>,
    pub storage_class: Option<String>,
    /// Set for [`Provider::Directory`]: the absolute path in the file. `url` then names its [`BUCKET_SUBDIRECTORY`].
    pub directory: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    S3,
    Gcs,
    Azure,
    /// The memory of the process.
    Memory,
    /// A directory that the two nodes of a pair share on one host.
    Directory,
}

/// One line of `[aws]`, `[azure]` or `[gcp]`.
#[derive(Clone, Debug)]
pub struct Setting {
    /// As written, for messages: `aws.endpoint_url`.
    pub name: String,
    /// The one spelling that `object_store` prefers: `aws_endpoint`.
    pub key: String,
    pub value: Secret,
    pub at: Location,
}

impl Storage {
    /// Whether reads cross a network, which makes a disk cache worth having.
    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Bucket(bucket) if !matches!(bucket.provider, Provider::Memory | Provider::Directory))
    }

    /// Whether it outlives the process.
    pub fn is_lasting(&self) -> bool {
        self.provider() != Some(Provider::Memory)
    }

    /// The directory of a `file://` URL, also if a pair uses it as a bucket.
    pub fn directory(&self) -> Option<&Path> {
        match self {
            Self::Directory(dir) => Some(dir),
            Self::Bucket(bucket) => bucket.directory.as_deref(),
        }
    }

    /// For the messages about its settings.
    pub(crate) fn note_file(&mut self, path: &Path) {
        if let Self::Bucket(bucket) = self {
            let settings = bucket.settings.iter_mut().chain(bucket.redis.as_deref_mut());
            settings.for_each(|setting| setting.at.file = Some(path.to_owned()));
        }
    }

    /// The same place as a pair uses it. A standalone directory admits one process, so it has to act as a bucket.
    pub(crate) fn shared(self) -> Self {
        let Self::Directory(dir) = self else { return self };
        Self::Bucket(BucketConfig {
            provider: Provider::Directory,
            url: storage_url::from_directory(&dir.join(BUCKET_SUBDIRECTORY)),
            prefix: String::new(),
            settings: Vec::new(),
            redis: None,
            storage_class: None,
            directory: Some(dir),
        })
    }

    pub(crate) fn provider(&self) -> Option<Provider> {
        match self {
            Self::Directory(_) => None,
            Self::Bucket(bucket) => Some(bucket.provider),
        }
    }
}

impl Provider {
    /// The section of the file that configures it.
    pub fn section(self) -> Option<&'static str> {
        match self {
            Self::S3 => Some("aws"),
            Self::Gcs => Some("gcp"),
            Self::Azure => Some("azure"),
            Self::Memory | Self::Directory => None,
        }
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(dir) => dir.display().fmt(f),
            Self::Bucket(bucket) => bucket.fmt(f),
        }
    }
}

impl fmt::Display for BucketConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}
