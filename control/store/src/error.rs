//! Why a volume cannot be opened or kept up.

use std::io;
use std::path::{Path, PathBuf};

use zf_fs::Errno;
use zf_log::{ScanError, UnknownVersion};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },

    #[error("{} is in use by another server; stop that one first", .0.display())]
    InUse(PathBuf),

    #[error(
        "{} is not empty and holds no zerofs-fast volume, so it was left untouched; give storage.url an empty \
         directory (a volume that ZeroFS wrote has another format: copy its files over through a mount of each)",
        .0.display()
    )]
    NotAVolume(PathBuf),

    #[error("the encryption password does not open the volume in {}", .0.display())]
    WrongPassword(PathBuf),

    #[error(transparent)]
    Version(#[from] UnknownVersion),

    #[error("{} is damaged: {reason}; restore the volume from a backup", path.display())]
    Damaged { path: PathBuf, reason: String },

    #[error("cannot recover from {}; nothing was discarded, so restore the file from a backup", path.display())]
    Log { path: PathBuf, source: ScanError },

    #[error("the index failed")]
    Index(#[from] slatedb::Error),

    #[error("the index has stored nothing for {0} s; the errors before this one may say why")]
    IndexStuck(u32),

    #[error("cannot read the metadata that recovery needs")]
    Recovery(#[from] Errno),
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
