//! Changing an inode's mode, owner, size and times.

use zf_log::Effect;

use super::data::MAX_FILE_LEN;
use crate::access::{Access, Credentials};
use crate::attrs::{Attrs, InodeId, Kind, SETGID, SETUID, Stat, Timestamp};
use crate::error::{Errno, Result, require};
use crate::txn::Txn;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetTime {
    Now,
    To(Timestamp),
}

/// The changes of one request, which apply together or not at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SetAttrs {
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub atime: Option<SetTime>,
    pub mtime: Option<SetTime>,
    /// Clear setuid, and setgid if the group may execute.
    pub drops_privileges: bool,
}

impl Txn<'_> {
    /// `opened` is the access that the caller's handle was opened with, which outlasts any later chmod.
    pub fn setattr(&mut self, who: &Credentials, ino: InodeId, set: SetAttrs, opened: Option<Access>) -> Result<Stat> {
        let old = self.stat(ino)?;
        let may_write =
            opened.is_some_and(|access| access.includes(Access::WRITE)) || who.may(Access::WRITE, &old.attrs);
        let now = self.now();
        let mut attrs = Attrs { ctime: now, ..old.attrs };

        chown(who, &mut attrs, set.uid, set.gid)?;
        if let Some(mode) = set.mode {
            let permissions = mode as u16 & 0o7777;
            // Before a write, a client's kernel clears these two bits in the writer's name. The write would do it too.
            let dropped = old.attrs.permissions ^ permissions;
            let only_drops_privileges = dropped != 0 && dropped & !(old.attrs.permissions & (SETUID | SETGID)) == 0;
            require(who.owns(&old.attrs) || (only_drops_privileges && may_write && !attrs.is_dir()), Errno::PERM)?;
            attrs.permissions = if who.may_use_group(attrs.gid) { permissions } else { permissions & !SETGID };
        }
        if set.drops_privileges && !attrs.is_dir() {
            let privileges = attrs.permissions & if attrs.permissions & 0o010 != 0 { SETUID | SETGID } else { SETUID };
            require(privileges == 0 || who.owns(&old.attrs) || may_write, Errno::PERM)?;
            attrs.permissions &= !privileges;
        }
        if let Some(size) = set.size {
            require(!attrs.is_dir(), Errno::ISDIR)?;
            require(attrs.kind == Kind::File, Errno::INVAL)?;
            require(opened.is_none_or(|access| access.includes(Access::WRITE)), Errno::BADF)?;
            require(may_write, Errno::ACCESS)?;
            require(size <= MAX_FILE_LEN, Errno::FBIG)?;
            self.await_sweep(&old)?;
            if size < attrs.size {
                self.effect = Effect::Shrinks;
                self.punch(ino, &mut attrs, size..old.attrs.size)?;
            }
            if size != attrs.size {
                (attrs.size, attrs.mtime) = (size, now);
                who.drop_privileges_on_write(&mut attrs);
            }
        }
        for (time, field) in [(set.atime, &mut attrs.atime), (set.mtime, &mut attrs.mtime)] {
            match time {
                Some(SetTime::Now) => {
                    *field = require(who.owns(&old.attrs) || may_write, Errno::ACCESS).map(|()| now)?
                }
                Some(SetTime::To(time)) => *field = require(who.owns(&old.attrs), Errno::PERM).map(|()| time)?,
                None => {}
            }
        }
        self.update(&old, Some(attrs));
        Ok(Stat { ino, attrs })
    }

    /// What there is to say of a regular file that has been destroyed.
    pub fn vanished_file(&self, ino: InodeId) -> Stat {
        Stat { ino, attrs: Attrs { nlink: 0, ..Attrs::new(Kind::File, 0, 0, 0, self.now()) } }
    }

    /// Sets the access time to now, on behalf of any reader.
    pub fn mark_accessed(&mut self, ino: InodeId) -> Result<Stat> {
        let old = self.stat(ino)?;
        let attrs = Attrs { atime: self.now(), ..old.attrs };
        self.update(&old, Some(attrs));
        Ok(Stat { ino, attrs })
    }
}

fn chown(who: &Credentials, attrs: &mut Attrs, uid: Option<u32>, gid: Option<u32>) -> Result<()> {
    if !who.is_root() && (uid.is_some() || gid.is_some()) {
        let keeps_uid = uid.is_none_or(|uid| uid == attrs.uid);
        let may_use_gid = gid.is_none_or(|gid| gid == attrs.gid || who.may_use_group(gid));
        require(who.owns(attrs) && keeps_uid && may_use_gid, Errno::PERM)?;
        if !attrs.is_dir() {
            attrs.permissions &= if gid.is_some() { !(SETUID | SETGID) } else { !SETUID };
        }
    }
    (attrs.uid, attrs.gid) = (uid.unwrap_or(attrs.uid), gid.unwrap_or(attrs.gid));
    Ok(())
}
