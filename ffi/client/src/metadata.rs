//! Attributes and directory entries.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use bytes::Bytes;
use zf_wire::consts::setattr;
use zf_wire::{Dialect, Reply, SetAttr, Stat, Time};

use crate::session::Terms;

pub use rustix::fs::FileType as Kind;

pub(crate) const MAX_NAME_LEN: usize = 255;

/// It names the same inode across restarts and failovers, and never another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InodeId(pub u64);

/// The fields of `struct stat`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metadata {
    pub ino: InodeId,
    /// The type and the permissions.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub nlink: u64,
    pub rdev: u64,
    pub size: u64,
    /// Of 512 bytes.
    pub blocks: u64,
    pub atime: Time,
    pub mtime: Time,
    pub ctime: Time,
}

impl Metadata {
    pub fn kind(&self) -> Kind {
        Kind::from_raw_mode(self.mode)
    }

    pub fn is_dir(&self) -> bool {
        self.kind() == Kind::Directory
    }

    pub fn permissions(&self) -> u32 {
        self.mode & 0o7777
    }

    pub(crate) fn from_wire(stat: Stat) -> Self {
        let Stat { qid, mode, uid, gid, nlink, rdev, size, blocks, atime, mtime, ctime, .. } = stat;
        Self { ino: InodeId(qid.path), mode, uid, gid, nlink, rdev, size, blocks, atime, mtime, ctime }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetTime {
    /// By the server's clock.
    Now,
    To(Time),
}

/// Changes of attributes, which apply together or not at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub permissions: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub atime: Option<SetTime>,
    pub mtime: Option<SetTime>,
}

impl Changes {
    pub(crate) fn wire(&self) -> SetAttr {
        let time = |time, bit, explicit_bit| match time {
            None => (0, Time::default()),
            Some(SetTime::Now) => (bit, Time::default()),
            Some(SetTime::To(time)) => (bit | explicit_bit, time),
        };
        let (atime_bits, atime) = time(self.atime, setattr::ATIME, setattr::ATIME_SET);
        let (mtime_bits, mtime) = time(self.mtime, setattr::MTIME, setattr::MTIME_SET);
        let bits = [
            self.permissions.and(Some(setattr::MODE)),
            self.uid.and(Some(setattr::UID)),
            self.gid.and(Some(setattr::GID)),
            self.size.and(Some(setattr::SIZE)),
        ];
        let [mode, uid, gid] = [self.permissions, self.uid, self.gid].map(Option::unwrap_or_default);
        let valid = bits.into_iter().flatten().sum::<u32>() | atime_bits | mtime_bits;
        SetAttr { valid, mode, uid, gid, size: self.size.unwrap_or(0), atime, mtime }
    }
}

#[derive(Clone, Debug)]
pub struct DirEntry {
    name: Bytes,
    /// A listing from here goes on after this entry.
    pub cookie: u64,
    pub metadata: Metadata,
}

impl DirEntry {
    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(&self.name)
    }

    pub fn is_dot_or_dot_dot(&self) -> bool {
        matches!(&self.name[..], b"." | b"..")
    }
}

/// A part of a directory.
#[derive(Clone, Debug)]
pub struct Listing {
    pub entries: Vec<DirEntry>,
    /// If not, more may follow the last entry.
    pub is_last: bool,
}

impl Listing {
    /// The bytes to ask for at a time.
    pub(crate) fn asked_len(terms: Terms) -> u32 {
        (terms.msize - Reply::READ_OVERHEAD).min(256 << 10)
    }

    pub(crate) fn decode(mut payload: &[u8], frame: &Bytes, terms: Terms) -> Option<Self> {
        // Our server leaves room for another entry only at the end, which saves asking once more.
        let room = (Self::asked_len(terms) as usize).saturating_sub(payload.len());
        let has_room = terms.dialect == Dialect::F && room >= zf_wire::DirEntry::encoded_len(MAX_NAME_LEN, true);
        let (is_last, mut entries) = (payload.is_empty() || has_room, Vec::new());
        while !payload.is_empty() {
            let zf_wire::DirEntry { cookie, name, stat, .. } = zf_wire::DirEntry::decode(&mut payload, true).ok()?;
            entries.push(DirEntry { name: frame.slice_ref(name), cookie, metadata: Metadata::from_wire(stat?) });
        }
        Some(Self { entries, is_last })
    }
}
