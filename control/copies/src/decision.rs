//! An operator's decision to write to a single copy, as it is stored in the data directory.
//!
//! It is on the volume so that it holds for whichever process serves next. The server may remove the file, but only one
//! that root has written counts.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

const FILE_NAME: &str = "single-copy.json";
const MAX_FILE_BYTES: u64 = 64 << 10;

/// Times are in Unix seconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub until: u64,
    pub reason: String,
    pub made_by: String,
    pub made_at: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum DecisionError {
    #[error("cannot read {}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("{} is no single-copy decision", path.display())]
    Garbled { path: PathBuf, source: serde_json::Error },
    #[error("{} does not count, since others than root can have written it", path.display())]
    NotRoots { path: PathBuf },
    #[error("cannot remove {}", path.display())]
    Remove { path: PathBuf, source: io::Error },
}

impl Decision {
    pub fn path(data_dir: &Path) -> PathBuf {
        data_dir.join(FILE_NAME)
    }

    /// It may have passed its deadline.
    pub fn load(data_dir: &Path) -> Result<Option<Self>, DecisionError> {
        let path = Self::path(data_dir);
        let mut bytes = Vec::new();
        // Root reads it too, and must not be kept waiting by a FIFO of the server's making.
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
        let read = File::options().read(true).custom_flags(flags).open(&path).and_then(|file| {
            (&file).take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
            file.metadata()
        });
        match read {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(source) => Err(DecisionError::Read { path, source }),
            Ok(file) if file.uid() != 0 || file.mode() & 0o022 != 0 => Err(DecisionError::NotRoots { path }),
            Ok(_) => serde_json::from_slice(&bytes).map_err(|source| DecisionError::Garbled { path, source }),
        }
    }

    /// Removes whichever decision is stored, for good.
    pub fn remove(data_dir: &Path) -> Result<(), DecisionError> {
        let path = Self::path(data_dir);
        fs::remove_file(&path)
            .and_then(|()| File::open(data_dir)?.sync_all())
            .map_err(|source| DecisionError::Remove { path, source })
    }
}
