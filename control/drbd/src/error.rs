//! Why there is no reading. None of these says that copies are short, and none allows an acknowledgement.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

use crate::{MAX_STATUS_BYTES, NameError, PATIENCE};

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("DRBD resource {resource} is down or unknown on this node")]
    Down { resource: String },
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("{asked} gave no answer in {PATIENCE:?}")]
    Timeout { asked: &'static str },
    #[error("DRBD's state lists {0} twice")]
    Duplicate(&'static str),
    #[error("DRBD's state lists too many peers or volumes for one resource")]
    TooManyEntries,

    #[error("cannot reach the kernel over generic netlink")]
    Socket(#[source] io::Error),
    #[error("the kernel refused a request for DRBD's state")]
    Refused(#[source] io::Error),
    #[error("DRBD answered a request for its state with error code {0}")]
    Code(u32),
    #[error("DRBD's state changed while the kernel was listing it")]
    Interrupted,
    #[error("a netlink reply about DRBD {0}")]
    BadReply(&'static str),
    #[error("{reason}, so drbdsetup was tried")]
    Fallback { reason: crate::netlink::Unusable, source: Box<ReadError> },

    #[error("cannot run {}", program.display())]
    Run { program: PathBuf, source: io::Error },
    #[error("drbdsetup {command} ended with {status}: {complaint}")]
    Failed { command: &'static str, status: ExitStatus, complaint: String },
    #[error("this is not the output of `drbdsetup {command} --json`")]
    Json { command: &'static str, source: serde_json::Error },
    #[error("the output of drbdsetup has more than {} MiB", MAX_STATUS_BYTES >> 20)]
    TooLarge,
    #[error("the status lists no DRBD resource")]
    NoResource,
    #[error("the status lists several DRBD resources ({}), so name one", names.join(", "))]
    SeveralResources { names: Vec<String> },
}
