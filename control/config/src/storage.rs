//! Where the filesystem is stored: a directory, or a prefix in a bucket.

use std::fmt;
use std::path::PathBuf;

use crate::Secret;
use crate::error::Location;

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    S3,
    Gcs,
    Azure,
    /// The memory of the process.
    Memory,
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
        matches!(self, Self::Bucket(bucket) if bucket.provider != Provider::Memory)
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
            Self::Memory => None,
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
