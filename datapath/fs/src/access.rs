//! Who is asking, and what the mode bits let them do.

use std::ops::BitOr;

use smallvec::SmallVec;

use crate::attrs::{Attrs, SETGID, SETUID, STICKY};
use crate::error::{Errno, Result, require};

/// A set of the permissions read, write and search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access(u16);

impl Access {
    pub const NONE: Self = Self(0);
    pub const READ: Self = Self(4);
    pub const WRITE: Self = Self(2);
    pub const SEARCH: Self = Self(1);

    pub fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The identity that a client claims. 9P has no authentication, so the claim is believed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials {
    pub uid: u32,
    pub groups: SmallVec<u32, 2>,
    /// Whether the user is in no group beyond `groups`. Most clients cannot say, and check groups on their side.
    pub groups_complete: bool,
}

impl Credentials {
    pub fn with_unknown_groups(uid: u32) -> Self {
        Self { uid, groups: SmallVec::new(), groups_complete: false }
    }

    pub(crate) fn is_root(&self) -> bool {
        self.uid == 0
    }

    /// Whether the user has the rights of the inode's owner.
    pub(crate) fn owns(&self, attrs: &Attrs) -> bool {
        self.is_root() || self.uid == attrs.uid
    }

    pub(crate) fn may_use_group(&self, gid: u32) -> bool {
        self.is_root() || !self.groups_complete || self.groups.contains(&gid)
    }

    pub(crate) fn may(&self, access: Access, attrs: &Attrs) -> bool {
        let grants = |shift: u16| Access(attrs.permissions >> shift & 0o7).includes(access);
        if self.is_root() {
            true
        } else if self.uid == attrs.uid {
            grants(6)
        } else if self.groups.contains(&attrs.gid) {
            grants(3)
        } else {
            grants(0) || (!self.groups_complete && grants(3))
        }
    }

    pub(crate) fn check(&self, access: Access, attrs: &Attrs) -> Result<()> {
        require(self.may(access, attrs), Errno::ACCESS)
    }

    /// In a sticky directory only owners may remove or rename an entry.
    pub(crate) fn check_sticky(&self, dir: &Attrs, entry: &Attrs) -> Result<()> {
        require(dir.permissions & STICKY == 0 || self.owns(dir) || self.owns(entry), Errno::ACCESS)
    }

    /// A program that somebody else has changed must not keep running with its owner's rights.
    pub(crate) fn drop_privileges_on_write(&self, attrs: &mut Attrs) {
        if !self.owns(attrs) {
            attrs.permissions &= !(SETUID | SETGID);
        }
    }
}
