//! The extended attribute by which an import knows its own work.
//!
//! It is stored with the copy, so no crash can set the two apart, and there is no journal to lose.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use zf_client::{Errno, Error, InodeId, Metadata, Node, Pending, XattrMode};

use crate::contents::Digest;
use crate::inode::Later;

/// Only root sees this namespace, and unlike `user.` it is open to every kind of inode.
pub(crate) const XATTR: &str = "trusted.zerofs-fast.import";
const VERSION: u8 = 1;

#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    version: u8,
    origin: Origin,
    /// `cp -a` copies stamps, and what it makes is not ours.
    copy_ino: u64,
    source_ino: u64,
    source_ctime: (i64, u64),
    /// Of what was written.
    pub digest: Digest,
}

/// Names a source, so that the import of one never replaces what came from another.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Origin([u8; 8]);

impl Origin {
    /// `targets` is empty for this host.
    pub fn new(targets: &str, directory: &Path) -> Self {
        let names = Path::new("/").join(directory).components().collect::<std::path::PathBuf>();
        let hash = Sha256::digest([targets.as_bytes(), names.as_os_str().as_bytes()].join(&0));
        Self(*hash.first_chunk().expect("SHA-256 has 32 bytes"))
    }
}

impl Stamp {
    pub fn new(origin: Origin, copy: InodeId, source: &Metadata, digest: Digest) -> Self {
        let source_ctime = (source.ctime.sec, source.ctime.nsec);
        Self { version: VERSION, origin, copy_ino: copy.0, source_ino: source.ino.0, source_ctime, digest }
    }

    /// The stamp that an import from `origin` gave to this very inode, if one did.
    pub fn request(copy: &Node, ino: InodeId, origin: Origin) -> Later<Option<Self>> {
        let value = copy.xattr(OsStr::new(XATTR));
        let is_ours = move |stamp: &Self| (stamp.version, stamp.origin, stamp.copy_ino) == (VERSION, origin, ino.0);
        Box::new(move || match value.wait() {
            Err(Error::Os(Errno::NODATA)) => Ok(None),
            value => Ok(postcard::from_bytes(&value?).ok().filter(is_ours)),
        })
    }

    pub fn write(&self, copy: &Node) -> Pending<()> {
        let value = postcard::to_stdvec(self).expect("numbers and bytes can be encoded");
        copy.set_xattr(OsStr::new(XATTR), &value, XattrMode::Either)
    }

    pub fn is_of(&self, source: &Metadata) -> bool {
        self.source_ino == source.ino.0
    }

    /// Any change moves a ctime, and nobody can set one back.
    pub fn is_current(&self, source: &Metadata) -> bool {
        self.is_of(source) && self.source_ctime == (source.ctime.sec, source.ctime.nsec)
    }
}
