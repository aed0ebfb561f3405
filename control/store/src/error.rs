//! Why a volume cannot be opened or kept up.

use std::io;
use std::path::{Path, PathBuf};

use slatedb::{CloseReason, ErrorKind};
use zf_bucket::BucketError;
use zf_fs::Errno;
use zf_log::{DamagedFrame, ScanError, UnknownVersion};

use crate::snapshots::{MAX_NAME_BYTES, MOST_SNAPSHOTS};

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

    #[error("neither the bucket nor this node has the part of the log that follows the last stored segment")]
    BrokenTail,

    #[error("fsynced writes may be only in the pair's journals; let a node lead, and stop both with SIGTERM first")]
    InJournals,

    #[error("there is no volume in {0}")]
    NoVolume(String),

    #[error(
        "a server has changed the volume during the check, so its findings mean nothing; stop that, and check again"
    )]
    Changed,

    #[error("there is no checkpoint named {0:?}")]
    NoSnapshot(String),

    #[error("a checkpoint named {0:?} exists already")]
    SnapshotExists(String),

    #[error("a checkpoint's name must have 1 to {MAX_NAME_BYTES} bytes, and no control characters")]
    BadSnapshotName,

    #[error("there are {MOST_SNAPSHOTS} checkpoints, which is the limit; delete one first")]
    TooManySnapshots,

    #[error(
        "a server may be using {0}, since the last one did not stop cleanly; stop all, or add --force if none runs"
    )]
    MayBeServed(String),

    #[error(
        "{0} is in the middle of a restore or a backup; if that has ended, a start without --read-only completes it"
    )]
    Restoring(String),

    #[error("{0} is of a first backup that has not finished; run the backup again")]
    UnfinishedBackup(String),

    #[error(
        "{0} was left untouched, since it is neither empty nor an earlier backup of this volume; a backup that a \
         server has opened for writing is a volume of its own, with backups of its own"
    )]
    NoBackup(String),

    #[error("a later backup is taking the place of this one; start again when that has ended")]
    BackupReplaced,

    #[error("{} is in use by a server, and only a bucket has replicas; serve a checkpoint of it instead", .0.display())]
    NoReplicaOfDirectory(PathBuf),

    #[error("the path {0}")]
    BadPath(&'static str),

    #[error("the filesystem refuses")]
    Refused(#[source] Errno),

    #[error("the server is stopping")]
    Closed,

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
