//! What can go wrong. Every error has an errno, for the callers that can report nothing else.

use std::io;
use std::sync::Arc;

use rustix::io::Errno;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operation was refused, as a local filesystem would refuse it.
    #[error(transparent)]
    Os(#[from] Errno),
    #[error("the server no longer has this file, or no longer allows it to be used")]
    HandleLost,
    #[error("a lock on this file was lost while the server was out of reach; open the file again")]
    LockLost,
    #[error("the server has crashed, and may have lost changes that were not synced")]
    WritesLost,
    #[error("no server has answered for 120 s, so it is unknown whether the change took effect")]
    OutcomeUnknown,
    #[error("the call was interrupted, and may yet take effect")]
    Interrupted,
    #[error("the client has been closed")]
    Closed,
    #[error("a client does not survive fork; connect again in the new process")]
    Forked,
    #[error("the server's reply does not fit the request")]
    Protocol,
    #[error("{target:?} is not a target: {reason}")]
    BadTarget { target: String, reason: &'static str },
    /// The last failure of each target.
    #[error("no target is serving: {}", list(.0))]
    Unreachable(Arc<[(String, io::Error)]>),
}

fn list(failures: &[(String, io::Error)]) -> String {
    failures.iter().map(|(target, error)| format!("{target}: {error}")).collect::<Vec<_>>().join("; ")
}

impl Error {
    pub fn errno(&self) -> Errno {
        match self {
            Self::Os(errno) => *errno,
            Self::HandleLost | Self::LockLost | Self::WritesLost => Errno::STALE,
            Self::OutcomeUnknown | Self::Protocol => Errno::IO,
            Self::Interrupted => Errno::INTR,
            Self::Closed | Self::Forked => Errno::NOTCONN,
            Self::BadTarget { .. } => Errno::INVAL,
            Self::Unreachable(failures) => match failures.first().map(|(_, error)| error.kind()) {
                Some(io::ErrorKind::TimedOut) => Errno::TIMEDOUT,
                Some(io::ErrorKind::PermissionDenied) => Errno::ACCESS,
                _ => Errno::CONNREFUSED,
            },
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Os(errno) => errno.into(),
            // The standard library repeats a write that was interrupted, and this one may have been applied.
            Error::Interrupted => Self::other(error),
            _ => Self::new(error.errno().kind(), error),
        }
    }
}

/// The error of a call that `io::Error` can fail only with an errno, such as starting a thread.
pub(crate) fn os_error(error: io::Error) -> Error {
    Errno::from_io_error(&error).unwrap_or(Errno::IO).into()
}

pub(crate) fn require(condition: bool, errno: Errno) -> Result<()> {
    if condition { Ok(()) } else { Err(errno.into()) }
}
