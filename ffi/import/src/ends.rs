//! Opening the source and the destination.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use zf_client::{Client, Errno, Identity, Metadata, Node, Options, Result};

use crate::error::Error;
use crate::inode::{self, Found};
use crate::stamp::Origin;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Directory(PathBuf),
    Targets(String),
}

/// A bare word is never a host, so that a mistyped directory is reported as one.
impl From<OsString> for Source {
    fn from(text: OsString) -> Self {
        match (fs::metadata(&text), text.to_str()) {
            (Ok(found), Some(path)) if found.file_type().is_socket() => Self::Targets(format!("unix:{path}")),
            (Err(_), Some(targets)) if targets.contains([':', ',']) => Self::Targets(targets.into()),
            _ => Self::Directory(text.into()),
        }
    }
}

impl Source {
    pub(crate) fn open(&self, from: &Path) -> Result<(Found, Origin), Error> {
        match self {
            Self::Directory(top) => {
                let below = from.strip_prefix("/").unwrap_or(from);
                let path = if below.as_os_str().is_empty() { top.clone() } else { top.join(below) };
                let found =
                    inode::open_directory(&path).map_err(|cause| Error::SourceDirectory(path.clone(), cause))?;
                Ok((found, Origin::new("", &fs::canonicalize(&path).unwrap_or(path))))
            }
            Self::Targets(targets) => {
                let client = connect(targets).map_err(Error::SourceUnreachable)?;
                let (node, metadata) =
                    directory(&client, from).map_err(|cause| Error::SourceDirectory(from.into(), cause))?;
                Ok((inode::found(node, metadata), Origin::new(targets, from)))
            }
        }
    }
}

/// Only root reads everything and gives files away, and 9P takes our word for it.
fn connect(targets: &str) -> Result<Client> {
    Client::connect_with(targets, Options { identity: Identity::new(0, 0), ..Options::default() })
}

fn directory(client: &Client, path: &Path) -> Result<(Node, Metadata)> {
    Some(client.resolve(path, true)?).filter(|(_, found)| found.is_dir()).ok_or(Errno::NOTDIR.into())
}

pub(crate) fn connect_destination(targets: &str) -> Result<Client, Error> {
    let client = connect(targets).map_err(Error::DestinationUnreachable)?;
    if client.root().keeps_order() { Ok(client) } else { Err(Error::DestinationIsZeroFs) }
}

/// The directory to copy into, which is created unless it would lie inside `source`.
pub(crate) fn make_target(client: &Client, to: &Path, source: &Metadata) -> Result<Node, Error> {
    let unusable = |cause| Error::DestinationDirectory(to.into(), cause);
    if is_within(client, to, source).map_err(unusable)? {
        return Err(Error::DestinationInsideSource);
    }
    match directory(client, to) {
        Err(zf_client::Error::Os(Errno::NOENT)) => {
            // Nobody else may look inside until it has the source's owner and mode.
            let parents = to.parent().filter(|above| !above.as_os_str().is_empty());
            let parents = parents.map_or(Ok(()), |above| client.create_dir_all(above, 0o755));
            parents.and_then(|()| client.create_dir_all(to, 0o700)).and_then(|()| directory(client, to))
        }
        found => found,
    }
    .map(|(node, _)| node)
    .map_err(unusable)
}

/// A server has many addresses, and a mount has inode numbers of its own. But a directory is known by its times, since a
/// ctime is to the nanosecond and cannot be copied. The walk catches what this misses.
fn is_within(client: &Client, path: &Path, source: &Metadata) -> Result<bool> {
    let nearest = Path::new("/").join(path).ancestors().find_map(|path| directory(client, path).ok());
    let (mut dir, mut metadata) = nearest.map_or_else(|| directory(client, Path::new("/")), Ok)?;
    while (metadata.ctime, metadata.mtime) != (source.ctime, source.mtime) {
        let (parent, walk) = dir.walk(&[OsStr::new("..")]);
        let above = walk.wait()?;
        if above.ino == metadata.ino {
            return Ok(false);
        }
        (dir, metadata) = (parent, above);
    }
    Ok(true)
}
