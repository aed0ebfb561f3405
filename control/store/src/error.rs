//! Why a volume cannot be opened or kept up.

use std::io;
use std::path::{Path, PathBuf};

use slatedb::{CloseReason, ErrorKind};
use zf_bucket::BucketError;
use zf_fs::Errno;
use zf_log::{DamagedFrame, ScanError, UnknownVersion};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },

    #[error(transparent)]
    Bucket(#[from] BucketError),

    #[error("{} is in use by another server; stop that one first", .0.display())]
    InUse(PathBuf),

    #[error("another server has opened the volume, so this one stops; all that it had fsynced is there")]
    Deposed,

    #[error(
        "{0} is not empty and holds no zerofs-fast volume, so it was left untouched; give storage.url an empty \
         directory or prefix (a volume that ZeroFS wrote has another format: copy its files over through a mount of each)"
    )]
    NotAVolume(String),

    #[error(
        "the volume in {0} belongs to a pair, whose nodes may hold writes that it lacks; give this server a \
         [replication] section"
    )]
    BelongsToPair(String),

    #[error("{0} is damaged; stop both nodes, delete it, and start them again")]
    DamagedMarker(String),

    #[error("there is no volume in {0}")]
    NoVolume(String),

    #[error(
        "a server has changed the volume during the check, so its findings mean nothing; stop that, and check again"
    )]
    Changed,

    #[error("somebody else is changing the password, so it was left to them")]
    PasswordRace,

    #[error("the encryption password does not open the volume in {0}")]
    WrongPassword(String),

    #[error(transparent)]
    Version(#[from] UnknownVersion),

    #[error("{object} is damaged: {reason}; restore the volume from a backup")]
    Damaged { object: String, reason: String },

    #[error("cannot recover from {segment}; nothing was discarded, so restore it from a backup")]
    Log { segment: String, source: ScanError },

    #[error("{0} is missing")]
    Missing(String),

    #[error("cannot read {segment}")]
    Frame { segment: String, source: DamagedFrame },

    /// Not marked as the source: its own message already quotes all its causes.
    #[error("the index failed: {0}")]
    Index(slatedb::Error),

    #[error("the index has stored nothing for {0} s; the errors before this one may say why")]
    IndexStuck(u32),

    #[error("cannot read the metadata that recovery needs")]
    Recovery(#[from] Errno),
}

impl From<slatedb::Error> for StoreError {
    fn from(error: slatedb::Error) -> Self {
        if error.kind() == ErrorKind::Closed(CloseReason::Fenced) { Self::Deposed } else { Self::Index(error) }
    }
}

impl From<object_store::Error> for StoreError {
    fn from(error: object_store::Error) -> Self {
        Self::Bucket(error.into())
    }
}

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

/// Names the file and the action that an I/O error belongs to.
pub(crate) trait Context<T> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|source| StoreError::Io { action, path: path.into(), source: source.into() })
    }
}
