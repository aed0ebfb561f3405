//! The extended attribute by which an import knows its own work.
//!
//! It is stored with the copy, so no crash can set the two apart, and there is no journal to lose.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use zf_client::{Errno, Error, InodeId, Metadata, Node, Pending, XattrMode};

use crate::Import;
use crate::contents::Digest;
use crate::error::{Problem, Result};
use crate::inode::{Found, Later};

/// Only root sees this namespace, and unlike `user.` it is open to every kind of inode.
pub(crate) const XATTR: &str = "trusted.zerofs-fast.import";
const VERSION: u8 = 2;
/// A store through `mmap` moves the ctime only if its page is clean. Linux cleans a page within about half of this.
const SETTLING: Duration = Duration::from_secs(60);

#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    version: u8,
    origin: Origin,
    /// `cp -a` copies stamps, and what it makes is not ours.
    copy_ino: u64,
    /// A copy that somebody has moved is theirs. There is none for a file with several names.
    pub place: Option<Place>,
    /// False for a directory that was there already.
    pub is_made: bool,
    filesystem: u64,
    source_ino: u64,
    source_ctime: (i64, u64),
    /// Whether that ctime was so old that any later change has moved it.
    pub is_settled: bool,
    attributes: Attributes,
    /// Of what was written.
    pub digest: Digest,
}

/// The mode, owner, group and modification time.
type Attributes = (u32, u32, u32, i64, u64);

fn attributes(of: &Metadata) -> Attributes {
    (of.mode, of.uid, of.gid, of.mtime.sec, of.mtime.nsec)
}

fn short_hash(parts: [&[u8]; 2]) -> [u8; 8] {
    *Sha256::digest(parts.join(&0)).first_chunk().expect("SHA-256 has 32 bytes")
}

/// Stands for a name in a directory of the destination.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place([u8; 8]);

impl Place {
    pub fn new(dir: &Node, name: &OsStr) -> Result<Self> {
        Ok(Self(short_hash([&dir.ino().map_err(Problem::Destination)?.0.to_le_bytes(), name.as_bytes()])))
    }
}

/// Names a source, so that the import of one never replaces what came from another.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Origin([u8; 8]);

impl Origin {
    /// `targets` is empty for this host.
    pub fn new(targets: &str, directory: &Path) -> Self {
        let names = Path::new("/").join(directory).components().collect::<std::path::PathBuf>();
        Self(short_hash([targets.as_bytes(), names.as_os_str().as_bytes()]))
    }

    /// One source may be copied to two directories, of which one holds the other.
    pub fn copied_to(self, top: InodeId) -> Self {
        Self(short_hash([&self.0, &top.0.to_le_bytes()]))
    }
}

impl Import<'_> {
    pub fn new_stamp(&self, copy: InodeId, place: Option<Place>, source: &Found, digest: Digest) -> Stamp {
        let Found { metadata, filesystem, .. } = source;
        Stamp {
            version: VERSION,
            origin: self.origin,
            copy_ino: copy.0,
            place,
            is_made: true,
            filesystem: *filesystem,
            source_ino: metadata.ino.0,
            source_ctime: (metadata.ctime.sec, metadata.ctime.nsec),
            is_settled: self.is_settled(metadata),
            attributes: attributes(metadata),
            digest,
        }
    }

    pub fn is_settled(&self, source: &Metadata) -> bool {
        let limit = self.began.duration_since(UNIX_EPOCH + SETTLING).unwrap_or_default();
        source.ctime.sec < limit.as_secs().cast_signed()
    }
}

impl Stamp {
    /// The stamp that an import from `origin` gave to this very inode, if one did.
    pub fn request(copy: &Node, ino: InodeId, origin: Origin) -> Later<Option<Self>> {
        let value = copy.xattr(OsStr::new(XATTR));
        let is_ours = move |stamp: &Self| (stamp.version, stamp.origin, stamp.copy_ino) == (VERSION, origin, ino.0);
        Box::new(move || match value.wait() {
            Err(Error::Os(Errno::NODATA)) => Ok(None),
            value => Ok(postcard::from_bytes(&value?).ok().filter(is_ours)),
        })
    }

    pub fn write(&self, copy: &Node, mode: XattrMode) -> Pending<()> {
        let value = postcard::to_vec(self).expect("numbers and bytes can be encoded");
        copy.set_xattr(OsStr::new(XATTR), &value, mode)
    }

    pub fn is_at(&self, place: Place) -> bool {
        self.place.is_none_or(|ours| ours == place)
    }

    /// Another filesystem may have been mounted at the source's path, or none.
    pub fn is_from(&self, source: &Found) -> bool {
        self.filesystem == source.filesystem
    }

    pub fn has_attributes(&self, copy: &Metadata) -> bool {
        self.attributes == attributes(copy)
    }

    pub fn is_of(&self, source: &Metadata) -> bool {
        self.source_ino == source.ino.0
    }

    /// Nobody can set a ctime back. But it vouches for the contents only if it `is_settled`.
    pub fn is_current(&self, source: &Metadata) -> bool {
        self.is_of(source) && self.source_ctime == (source.ctime.sec, source.ctime.nsec)
    }
}
