//! Inode ids and attributes.

use serde::{Deserialize, Serialize};
use zf_log::Epoch;

/// Inode ids and cookies count up from the epoch in their high bits. One that was handed out and then lost in a crash
/// is therefore never handed out again.
const EPOCH_SHIFT: u32 = 40;

fn first_in(epoch: Epoch) -> u64 {
    assert!(u64::from(epoch.0) < 1 << (62 - EPOCH_SHIFT), "cookies must stay below 2^63");
    u64::from(epoch.0) << EPOCH_SHIFT
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct InodeId(pub u64);

impl InodeId {
    pub const ROOT: Self = Self(0);
    /// Holds the list of inodes with unfinished work. Clients cannot reach it.
    pub(crate) const CHORES: Self = Self(1 << 20 | 1 << 4);

    /// The ids that `epoch` may hand out.
    pub(crate) fn range_of(epoch: Epoch) -> std::ops::Range<u64> {
        first_in(epoch)..first_in(Epoch(epoch.0 + 1))
    }
}

/// An entry's place in its directory's listing, for as long as the entry exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cookie(pub u64);

impl Cookie {
    pub const DOT: Self = Self(1);
    pub const DOT_DOT: Self = Self(2);
}

/// One directory entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub dir: InodeId,
    pub cookie: Cookie,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timestamp {
    pub sec: i64,
    pub nsec: u32,
}

/// A file type. The values are Linux's `DT_*`, which are also the top bits of `st_mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Fifo = 1,
    CharDevice = 2,
    Directory = 4,
    BlockDevice = 6,
    File = 8,
    Symlink = 10,
    Socket = 12,
}

impl Kind {
    const MODE_SHIFT: u32 = 12;

    pub fn from_mode(mode: u32) -> Option<Self> {
        use Kind::*;
        let kinds = [Fifo, CharDevice, Directory, BlockDevice, File, Symlink, Socket];
        kinds.into_iter().find(|&kind| kind as u32 == mode >> Self::MODE_SHIFT & 0xF)
    }
}

pub(crate) const SETUID: u16 = 0o4000;
pub(crate) const SETGID: u16 = 0o2000;
pub(crate) const STICKY: u16 = 0o1000;

/// Everything about an inode but its contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attrs {
    pub kind: Kind,
    /// The low twelve bits of `st_mode`.
    pub permissions: u16,
    pub uid: u32,
    pub gid: u32,
    pub nlink: u32,
    pub rdev: u32,
    pub size: u64,
    /// The bytes of the file that are not holes.
    pub allocated: u64,
    pub atime: Timestamp,
    pub mtime: Timestamp,
    pub ctime: Timestamp,
    pub btime: Timestamp,
    /// The newest entry that names the inode. `None` for the root, and once that entry has gone while others remain.
    pub link: Option<Link>,
    pub(crate) last_cookie: Cookie,
    /// A range that reads as a hole, but whose extents are too many to have been removed in one record.
    pub(crate) sweep: Option<(u64, u64)>,
    /// The inode no longer exists for clients, and is being taken apart.
    pub(crate) doomed: bool,
}

impl Attrs {
    pub(crate) fn new(kind: Kind, permissions: u16, uid: u32, gid: u32, now: Timestamp) -> Self {
        Self {
            kind,
            permissions,
            uid,
            gid,
            nlink: if kind == Kind::Directory { 2 } else { 1 },
            rdev: 0,
            size: 0,
            allocated: 0,
            atime: now,
            mtime: now,
            ctime: now,
            btime: now,
            link: None,
            last_cookie: Cookie::default(),
            sweep: None,
            doomed: false,
        }
    }

    pub fn mode(&self) -> u32 {
        (self.kind as u32) << Kind::MODE_SHIFT | u32::from(self.permissions)
    }

    pub fn is_dir(&self) -> bool {
        self.kind == Kind::Directory
    }

    /// The directory that holds `link`. The root is its own parent.
    pub fn parent(&self) -> InodeId {
        self.link.map_or(InodeId::ROOT, |link| link.dir)
    }

    pub(crate) fn touch(&mut self, now: Timestamp) {
        (self.mtime, self.ctime) = (now, now);
    }

    pub(crate) fn next_cookie(&mut self, epoch: Epoch) -> Cookie {
        self.last_cookie = Cookie(self.last_cookie.0.max(first_in(epoch)) + 1);
        self.last_cookie
    }

    /// Whether a restart must find this inode without a name for it.
    pub(crate) fn has_chore(&self) -> bool {
        self.nlink == 0 || self.sweep.is_some()
    }
}

/// An inode's id with its attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    pub ino: InodeId,
    pub attrs: Attrs,
}
