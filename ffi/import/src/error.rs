//! What ends a run, and what concerns one entry. Names are shown quoted and escaped, since they may hold any byte.

use std::ffi::OsString;
use std::path::PathBuf;

use zf_client::{Errno, Error as Cause};

pub(crate) type Result<T, E = Problem> = std::result::Result<T, E>;

/// Why a run did not begin, or did not reach its end.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to the source")]
    SourceUnreachable(#[source] Cause),
    #[error("cannot open the source directory {0:?}")]
    SourceDirectory(PathBuf, #[source] Cause),
    #[error("cannot connect to the destination")]
    DestinationUnreachable(#[source] Cause),
    #[error("the destination is a ZeroFS server; name the source first, and zerofs-fast second")]
    DestinationIsZeroFs,
    #[error("cannot use the destination's directory {0:?}")]
    DestinationDirectory(PathBuf, #[source] Cause),
    #[error("the destination is inside the source")]
    DestinationInsideSource,
    #[error("another import into {0:?} is running")]
    Busy(PathBuf),
    #[error("cannot start a thread")]
    Thread(#[source] std::io::Error),
    #[error("the import is incomplete, and the same command resumes it")]
    Stopped(#[source] Cause),
}

/// Why an entry of the destination is not like the source's.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("cannot read it: {0}")]
    Source(Cause),
    #[error("the destination failed: {0}")]
    Destination(Cause),
    #[error("it changed during the import; run the import again")]
    Changed,
    #[error("not copied: the destination has something else of this name, which is kept; move that away to import it")]
    Conflict,
    #[error("the source no longer has it, but its copy has been edited and is kept")]
    Edited,
    #[error("it is empty or on another filesystem now, so the copies of what it held are kept; is it mounted?")]
    MountPoint,
    #[error("not copied: it is another name of a file that could not be copied")]
    OtherName,
    #[error(
        "the destination has no room for its extended attributes; an inode holds 1 MiB of values and 64 KiB of names"
    )]
    XattrsTooLarge,
    #[error("not copied: the import needs this name for itself")]
    Reserved,
    #[error("its copy did not read back with the same {0}")]
    Mismatch(&'static str),
    #[error("its ACL {0:?} is not kept, since zerofs-fast has none; the mode alone grants access to the copy")]
    Acl(OsString),
    #[error("its extended attribute {0:?} is not kept: only user.*, trusted.* and security.* can be stored")]
    Xattr(OsString),
    #[error("its extended attribute {0:?} has another value in the destination, which is kept")]
    XattrConflict(OsString),
}

impl Problem {
    /// For a failure to set an extended attribute, where ENOSPC need not mean that the filesystem is full.
    pub(crate) fn of_xattr(cause: Cause) -> Self {
        if matches!(cause, Cause::Os(Errno::NOSPC)) { Self::XattrsTooLarge } else { Self::Destination(cause) }
    }

    /// The end of the run, if other entries would fare no better.
    pub(crate) fn ending(&self) -> Option<Error> {
        match self {
            Self::Destination(Cause::Os(errno)) if ![Errno::NOSPC, Errno::DQUOT, Errno::ROFS].contains(errno) => None,
            Self::Destination(cause) => Some(Error::Stopped(cause.clone())),
            _ => None,
        }
    }
}
