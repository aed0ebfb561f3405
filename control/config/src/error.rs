//! What can go wrong, and where in the file.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// Why a file could not be loaded or created. No variant holds a value from the file.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}", path.display())]
    Read { path: PathBuf, source: io::Error },
    /// The file has a mistake in it.
    #[error("{at}: {message}")]
    Invalid { at: Location, message: String },
    #[error("{} already exists; it is left as it is, since it may hold the only copy of a password", path.display())]
    AlreadyExists { path: PathBuf },
    #[error("cannot create {}", path.display())]
    Create { path: PathBuf, source: io::Error },
    #[error("cannot generate a password")]
    Random(#[source] getrandom::Error),
}

impl ConfigError {
    pub(crate) fn in_file(mut self, path: &Path) -> Self {
        if let Self::Invalid { at, .. } = &mut self {
            at.file = Some(path.to_owned());
        }
        self
    }
}

/// A position as editors count it: from 1, and in characters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: Option<PathBuf>,
    pub line: usize,
    pub column: usize,
}

impl Location {
    /// The position of the character that follows `before`.
    pub(crate) fn after(before: &str) -> Self {
        Self { file: None, line: before.matches('\n').count() + 1, column: last_line(before).chars().count() + 1 }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.file {
            Some(file) => write!(f, "{}:{}:{}", file.display(), self.line, self.column),
            None => write!(f, "line {}, column {}", self.line, self.column),
        }
    }
}

pub(crate) fn last_line(text: &str) -> &str {
    text.rsplit_once('\n').map_or(text, |(_, line)| line)
}
