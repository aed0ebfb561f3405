//! How an operation ends when it does not succeed.

pub use rustix::io::Errno;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The answer for the client.
    #[error(transparent)]
    Errno(#[from] Errno),
    /// Nothing has changed. Keep the context's [`crate::Pins`], and try again when they are ready and `progress` rings.
    #[error("the operation has to wait")]
    Stall,
}

impl From<zf_log::Refusal> for Error {
    fn from(refusal: zf_log::Refusal) -> Self {
        match refusal {
            zf_log::Refusal::Busy => Self::Stall,
            zf_log::Refusal::DiskFull => Self::Errno(Errno::NOSPC),
        }
    }
}

pub(crate) fn require(condition: bool, otherwise: Errno) -> Result<()> {
    if condition { Ok(()) } else { Err(otherwise.into()) }
}
