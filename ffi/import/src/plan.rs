//! What to do about a name that the destination has already.

use std::ffi::OsStr;

use zf_client::{Errno, Error, Kind, Metadata, Node};

use crate::Import;
use crate::attributes;
use crate::contents::{Contents, Digest};
use crate::error::{Problem, Result};
use crate::inode::{self, Found, Later};
use crate::stamp::Stamp;

/// An entry of the destination.
pub(crate) struct Existing {
    pub node: Node,
    pub metadata: Metadata,
}

pub(crate) enum Plan {
    Keep,
    /// The contents are right, and have this digest.
    SetAttributes(Digest),
    /// All is right, and the stamp can now vouch for that.
    Restamp(Digest),
    Replace,
}

/// The contents of both sides, which have been asked for.
pub(crate) struct Reading {
    copy: Later<Contents>,
    /// None if they cannot be equal.
    source: Option<Later<Contents>>,
}

pub(crate) struct Digests {
    copy: Digest,
    /// With the source's attributes once it had been read.
    source: Option<(Digest, Later<Metadata>)>,
}

impl Reading {
    pub fn finish(self, source: &Found) -> Result<Digests> {
        let copy = (self.copy)().and_then(Contents::digest).map_err(Problem::Destination)?;
        let digest = self.source.map(|read| read().and_then(Contents::digest)).transpose().map_err(Problem::Source)?;
        Ok(Digests { copy, source: digest.map(|digest| (digest, source.inode.metadata())) })
    }
}

impl Existing {
    pub fn request(dir: &Node, name: &OsStr) -> Later<Option<Self>> {
        let (node, walk) = dir.walk(&[name]);
        Box::new(|| match walk.wait() {
            Err(Error::Os(Errno::NOENT)) => Ok(None),
            metadata => Ok(Some(Self { node, metadata: metadata? })),
        })
    }

    pub fn contents(&self) -> Later<Contents> {
        Contents::request(&inode::found(self.node.clone(), self.metadata))
    }

    pub fn digest(&self) -> Result<Digest> {
        self.contents()().and_then(Contents::digest).map_err(Problem::Destination)
    }

    /// Checks that nobody has written to it, or taken its name, since it was judged.
    pub fn require_in_place(&self, dir: &Node, name: &OsStr) -> Result<()> {
        let now = Self::request(dir, name)().map_err(Problem::Destination)?;
        let state = |entry: &Self| (entry.metadata.ino, entry.metadata.size, entry.metadata.mtime);
        if now.is_none_or(|now| state(&now) == state(self)) { Ok(()) } else { Err(Problem::Conflict) }
    }
}

impl Import<'_> {
    pub fn request_stamp(&self, existing: &Existing) -> Later<Option<Stamp>> {
        Stamp::request(&existing.node, existing.metadata.ino, self.origin)
    }

    /// Checks that nothing would be lost with it but what an import from this source wrote.
    pub fn require_ours(&self, existing: &Existing, source_dir: &Found) -> Result<()> {
        match self.request_stamp(existing)().map_err(Problem::Destination)? {
            Some(stamp)
                if stamp.is_from(source_dir) && !existing.metadata.is_dir() && stamp.digest == existing.digest()? =>
            {
                Ok(())
            }
            _ => Err(Problem::Conflict),
        }
    }

    /// For a source that is not a directory. Nothing is read if the stamp shows that the copy is right.
    pub fn start_reading(&self, source: &Found, existing: &Existing, stamp: Option<&Stamp>) -> Result<Option<Reading>> {
        let (wanted, found) = (&source.metadata, &existing.metadata);
        let looks_same = attributes::difference(wanted, found).is_none();
        if looks_same
            && !self.settings.compares
            && stamp.is_some_and(|stamp| stamp.is_settled && stamp.is_current(wanted))
        {
            return Ok(None);
        }
        if found.is_dir() || (stamp.is_none() && !looks_same) {
            return Err(Problem::Conflict);
        }
        let may_be_equal =
            wanted.kind() == found.kind() && (wanted.kind() != Kind::RegularFile || wanted.size == found.size);
        Ok(Some(Reading { copy: existing.contents(), source: may_be_equal.then(|| Contents::request(source)) }))
    }

    pub fn plan(&self, source: &Found, existing: &Existing, stamp: Option<Stamp>, digests: Digests) -> Result<Plan> {
        let (wanted, found, digest) = (&source.metadata, &existing.metadata, digests.copy);
        let looks_same = attributes::difference(wanted, found).is_none();
        let is_equal = match digests.source {
            Some((other, afterwards)) => attributes::require_steady(wanted, afterwards()).map(|()| other == digest)?,
            None => false,
        };
        match stamp.filter(|stamp| stamp.digest == digest) {
            Some(stamp) if is_equal && looks_same && stamp.is_current(wanted) => {
                Ok(if !stamp.is_settled && self.is_settled(wanted) { Plan::Restamp(digest) } else { Plan::Keep })
            }
            // Otherwise its other names may belong to what is now a different file.
            Some(stamp) if is_equal && (stamp.is_of(wanted) || found.nlink == 1) => Ok(Plan::SetAttributes(digest)),
            Some(_) => Ok(Plan::Replace),
            None if is_equal && looks_same => Ok(Plan::Keep),
            None => Err(Problem::Conflict),
        }
    }
}
