//! Between the wire's values and the filesystem's.

use zf_fs::{Access, Credentials, Errno, InodeId, Kind, NewNode, Result, SetAttrs, SetTime, Stat, Timestamp};
use zf_wire::consts::{NO_UID, open, qid, rebind, setattr};
use zf_wire::{Dialect, Qid, SetAttr, Time};

use super::Session;

pub(super) const BLOCK_SIZE: u64 = 4096;
const NOBODY: u32 = 65534;

#[inline]
pub(super) fn unversioned_qid(ino: InodeId, kind: Kind) -> Qid {
    let kind = match kind {
        Kind::Directory => qid::DIR,
        Kind::Symlink => qid::SYMLINK,
        _ => qid::FILE,
    };
    Qid { kind, version: 0, path: ino.0 }
}

#[inline]
pub(super) fn qid(stat: &Stat) -> Qid {
    Qid { version: stat.attrs.mtime.sec as u32, ..unversioned_qid(stat.ino, stat.attrs.kind) }
}

impl Session {
    #[inline]
    pub(super) fn stat(&self, stat: &Stat) -> zf_wire::Stat {
        // ZeroFS's clients cannot convert a time before 1970, which v9fs can store.
        let earliest = if self.dialect == Some(Dialect::Z) { 0 } else { i64::MIN };
        let time = |time: Timestamp| Time { sec: time.sec.max(earliest), nsec: time.nsec.into() };
        let attrs = &stat.attrs;
        zf_wire::Stat {
            qid: qid(stat),
            mode: attrs.mode(),
            uid: attrs.uid,
            gid: attrs.gid,
            nlink: attrs.nlink.into(),
            rdev: attrs.rdev.into(),
            size: attrs.size,
            blksize: BLOCK_SIZE,
            blocks: attrs.allocated.min(attrs.size).div_ceil(512),
            atime: time(attrs.atime),
            mtime: time(attrs.mtime),
            ctime: time(attrs.ctime),
            btime: time(attrs.btime),
            generation: 0,
            data_version: 0,
        }
    }
}

/// What an open with `flags` may do.
pub(super) fn access(flags: u32) -> Result<Access> {
    match flags & open::ACCESS_MASK {
        _ if flags & open::PATH != 0 => Ok(Access::NONE),
        open::RDONLY => Ok(Access::READ),
        open::WRONLY => Ok(Access::WRITE),
        open::RDWR => Ok(Access::READ | Access::WRITE),
        _ => Err(Errno::INVAL.into()),
    }
}

pub(super) fn text_credentials(uname: &[u8], n_uname: u32) -> Credentials {
    Credentials::with_unknown_groups(match (n_uname, uname) {
        (NO_UID, b"root") => 0,
        (NO_UID, _) => NOBODY,
        (uid, _) => uid,
    })
}

/// Trebind's `uname` may carry the user's groups.
pub(super) fn credentials(uname: &[u8], n_uname: u32) -> Result<Credentials> {
    match *uname {
        [rebind::BINARY_UNAME, rebind::BINARY_VERSION, a, b, c, d, count, ref others @ ..] => {
            let (len, (others, surplus)) = (usize::from(count & !rebind::GROUPS_INCOMPLETE), others.as_chunks::<4>());
            if len > rebind::MAX_GROUPS || others.len() != len || !surplus.is_empty() {
                return Err(Errno::INVAL.into());
            }
            let groups = [[a, b, c, d]].iter().chain(others).map(|gid| u32::from_le_bytes(*gid)).collect();
            Ok(Credentials { uid: n_uname, groups, groups_complete: count & rebind::GROUPS_INCOMPLETE == 0 })
        }
        [rebind::BINARY_UNAME, ..] => Err(Errno::INVAL.into()),
        _ => Ok(text_credentials(uname, n_uname)),
    }
}

/// What Tmknod asks for. As with mknod(2), that may be a regular file.
pub(super) fn device_node(mode: u32, major: u32, minor: u32, gid: u32) -> Result<NewNode<'static>> {
    match Kind::from_mode(mode) {
        Some(kind @ (Kind::CharDevice | Kind::BlockDevice)) if major < 1 << 12 && minor < 1 << 20 => {
            Ok(NewNode { rdev: minor & 0xFF | major << 8 | (minor & !0xFF) << 12, ..NewNode::new(kind, mode, gid) })
        }
        Some(kind @ (Kind::Fifo | Kind::Socket | Kind::File)) => Ok(NewNode::new(kind, mode, gid)),
        _ => Err(Errno::INVAL.into()),
    }
}

pub(super) fn set_attrs(set: &SetAttr, dialect: Option<Dialect>) -> Result<SetAttrs> {
    let has = |bit: u32| set.valid & bit != 0;
    let time = |bit, explicit_bit, time: Time| match (has(bit), has(explicit_bit)) {
        (false, false) => Ok(None),
        (true, false) => Ok(Some(SetTime::Now)),
        (true, true) if time.nsec < 1_000_000_000 => {
            Ok(Some(SetTime::To(Timestamp { sec: time.sec, nsec: time.nsec as u32 })))
        }
        _ => Err(Errno::INVAL),
    };
    if has(!(setattr::KNOWN | if dialect == Some(Dialect::F) { setattr::DROP_PRIVILEGES } else { 0 })) {
        return Err(Errno::INVAL.into());
    }
    Ok(SetAttrs {
        mode: has(setattr::MODE).then_some(set.mode),
        uid: has(setattr::UID).then_some(set.uid),
        gid: has(setattr::GID).then_some(set.gid),
        size: has(setattr::SIZE).then_some(set.size),
        atime: time(setattr::ATIME, setattr::ATIME_SET, set.atime)?,
        mtime: time(setattr::MTIME, setattr::MTIME_SET, set.mtime)?,
        drops_privileges: has(setattr::DROP_PRIVILEGES),
    })
}
