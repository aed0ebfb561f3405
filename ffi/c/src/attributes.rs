//! Reading and changing attributes.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use zf_client::{Changes, SetTime};

use crate::arguments::{Text, given};
use crate::client::{Client, session};
use crate::error::{Error, Result, status};

/// A time since the Unix epoch.
#[repr(C)]
pub struct Time {
    pub sec: i64,
    pub nsec: i64,
}

impl Time {
    fn change(&self) -> Result<Option<SetTime>> {
        match self.nsec {
            nsec @ 0..1_000_000_000 => Ok(Some(SetTime::To(zf_client::Time { sec: self.sec, nsec: nsec as u64 }))),
            nsec if nsec as libc::c_long == libc::UTIME_NOW => Ok(Some(SetTime::Now)),
            nsec if nsec as libc::c_long == libc::UTIME_OMIT => Ok(None),
            _ => Err(Error::Invalid("nsec is out of range")),
        }
    }
}

/// The fields of struct stat, in a layout that no compiler flag changes.
#[repr(C)]
pub struct Metadata {
    pub ino: u64,
    pub size: u64,
    /// Of 512 bytes.
    pub blocks: u64,
    pub nlink: u64,
    pub rdev: u64,
    /// The type and the permissions, for S_ISDIR() and the like.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub atime: Time,
    pub mtime: Time,
    pub ctime: Time,
}

impl From<zf_client::Metadata> for Metadata {
    fn from(metadata: zf_client::Metadata) -> Self {
        let zf_client::Metadata { ino, mode, uid, gid, nlink, rdev, size, blocks, atime, mtime, ctime } = metadata;
        let [atime, mtime, ctime] = [atime, mtime, ctime].map(|time| Time { sec: time.sec, nsec: time.nsec as i64 });
        Self { ino: ino.0, size, blocks, nlink, rdev, mode, uid, gid, atime, mtime, ctime }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn zf_stat(client: Option<&Client>, path: Text, metadata: Option<&mut MaybeUninit<Metadata>>) -> c_int {
    status(|| Ok(given(metadata, "metadata")?.write(session(client)?.metadata(path.get("path")?)?.into())))
}

#[unsafe(no_mangle)]
pub extern "C" fn zf_lstat(client: Option<&Client>, path: Text, metadata: Option<&mut MaybeUninit<Metadata>>) -> c_int {
    status(|| Ok(given(metadata, "metadata")?.write(session(client)?.symlink_metadata(path.get("path")?)?.into())))
}

fn change(client: Option<&Client>, path: Text, flags: c_int, changes: Changes) -> Result<zf_client::Metadata> {
    if flags & !libc::AT_SYMLINK_NOFOLLOW != 0 {
        return Err(Error::Invalid("the flags are not 0 or AT_SYMLINK_NOFOLLOW"));
    }
    let (node, _) = session(client)?.resolve(path.get("path")?, flags == 0)?;
    Ok(node.change(&changes).wait()?)
}

#[unsafe(no_mangle)]
pub extern "C" fn zf_chmod(client: Option<&Client>, path: Text, mode: u32) -> c_int {
    status(|| change(client, path, 0, Changes { permissions: Some(mode & 0o7777), ..Default::default() }))
}

/// An id of -1 stays as it is. `flags` is 0 or AT_SYMLINK_NOFOLLOW.
#[unsafe(no_mangle)]
pub extern "C" fn zf_chown(client: Option<&Client>, path: Text, uid: u32, gid: u32, flags: c_int) -> c_int {
    let [uid, gid] = [uid, gid].map(|id| (id != u32::MAX).then_some(id));
    status(|| change(client, path, flags, Changes { uid, gid, ..Default::default() }))
}

/// An `nsec` may be UTIME_NOW or UTIME_OMIT. `flags` is 0 or AT_SYMLINK_NOFOLLOW.
#[unsafe(no_mangle)]
pub extern "C" fn zf_utimens(client: Option<&Client>, path: Text, atime: Time, mtime: Time, flags: c_int) -> c_int {
    status(|| {
        change(client, path, flags, Changes { atime: atime.change()?, mtime: mtime.change()?, ..Default::default() })
    })
}
