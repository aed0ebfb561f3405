//! Attributes, on their way to the kernel and from it.

use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use zf_client::{Access, Changes, Kind, Metadata, Node, Result, SetTime, Time};

use super::Filesystem;
use super::inodes::{Answer, Inode, Version};
use crate::abi::{Attr, AttrOut, EntryOut, GetattrIn, SetattrIn, flag, setattr};
use crate::caller;
use crate::message::{Reply, Request};

/// Programs size their buffers by it.
const BLOCK_LEN: u32 = 128 << 10;
/// Setuid and setgid.
const PRIVILEGES: u32 = 0o6000;

/// Notes that the kernel is being told.
fn attr(inode: &Inode, metadata: &Metadata) -> Attr {
    let mut state = inode.state();
    (state.mode, state.told) = (metadata.mode, Some(Version::of(metadata)));
    state.drop_outdated_contents();
    let Metadata { ino, mode, uid, gid, nlink, rdev, size, blocks, atime, mtime, ctime } = *metadata;
    Attr {
        // The root is inode 0, which programs take for no inode.
        ino: ino.0 + 1,
        size,
        blocks,
        atime: atime.sec,
        mtime: mtime.sec,
        ctime: ctime.sec,
        atime_nsec: atime.nsec as u32,
        mtime_nsec: mtime.nsec as u32,
        ctime_nsec: ctime.nsec as u32,
        mode,
        nlink: nlink as u32,
        uid,
        gid,
        rdev: rdev as u32,
        blksize: BLOCK_LEN,
        flags: 0,
    }
}

pub(super) fn entry_out(inode: &Inode, metadata: &Metadata, valid: Duration) -> EntryOut {
    let (sec, nsec, attr) = (valid.as_secs(), valid.subsec_nanos(), attr(inode, metadata));
    EntryOut { node: inode.id, generation: 0, entry_sec: sec, attr_sec: sec, entry_nsec: nsec, attr_nsec: nsec, attr }
}

fn attr_out(inode: &Inode, metadata: &Metadata, valid: Duration) -> AttrOut {
    AttrOut { sec: valid.as_secs(), nsec: valid.subsec_nanos(), _pad: 0, attr: attr(inode, metadata) }
}

impl Filesystem {
    pub(super) fn getattr(&self, request: &mut Request<'_>, reply: &mut Reply) -> Result<()> {
        let (asked, inode) = (request.take::<GetattrIn>()?, self.inodes.get(request.header.node)?);
        let is_dir = Kind::from_raw_mode(inode.state().mode) == Kind::Directory;
        if is_dir
            && let Some(ready) = inode.take_ready().filter(|ready| !self.inodes.has_removed_since(ready.since))
            && let Answer::Attributes(metadata) = ready.answer
        {
            reply.put(&attr_out(&inode, &metadata, ready.expires.saturating_duration_since(Instant::now())));
            return Ok(());
        }
        let node = match asked.flags & flag::GETATTR_FH {
            0 => inode.any_node(&self.client, request.who()),
            _ => self.handles.get(asked.fh)?.node.clone(),
        };
        let metadata = inode.after_writes(&node, Node::metadata_after)?;
        reply.put(&attr_out(&inode, &metadata, self.cache_time));
        Ok(())
    }

    pub(super) fn setattr(&self, request: &mut Request<'_>, reply: &mut Reply) -> Result<()> {
        let (set, inode) = (request.take::<SetattrIn>()?, self.inodes.get(request.header.node)?);
        let has = |bits: u32| set.valid & bits != 0;
        let time = |bit, now_bit, sec, nsec: u32| {
            has(bit).then(|| if has(now_bit) { SetTime::Now } else { SetTime::To(Time { sec, nsec: nsec.into() }) })
        };
        let changes = Changes {
            permissions: has(setattr::MODE).then_some(set.mode & 0o7777),
            uid: has(setattr::UID).then_some(set.uid),
            gid: has(setattr::GID).then_some(set.gid),
            size: has(setattr::SIZE).then_some(set.size),
            atime: time(setattr::ATIME, setattr::ATIME_NOW, set.atime, set.atime_nsec),
            mtime: time(setattr::MTIME, setattr::MTIME_NOW, set.mtime, set.mtime_nsec),
        };
        // A request with nothing in it stands for a write or a chown that has nothing to change but these bits.
        let drops_privileges = has(setattr::KILL_SUIDGID) || changes == Changes::default();
        let handle = has(setattr::FH).then(|| self.handles.get(set.fh)).transpose()?;
        let node = match handle.filter(|handle| handle.access != Access::Read) {
            Some(handle) => handle.node.clone(),
            None if changes.size.is_some() => inode.node(&self.client, request.who()),
            None => inode.any_node(&self.client, request.who()),
        };
        let start = |node: &Node| {
            if drops_privileges { node.change_dropping_privileges(&changes) } else { node.change(&changes) }
        };
        let changed = match changes.size {
            // Were it abandoned, it might cut off a later write.
            Some(_) => caller::regardless(|| inode.after_writes(&node, start)),
            None => inode.after_writes(&node, start),
        };
        drop(inode.note_change());
        reply.put(&attr_out(&inode, &changed?, self.cache_time));
        Ok(())
    }

    /// Before a write by somebody who may not keep them.
    pub(super) fn drop_privileges(&self, inode: &Inode, node: &Node) -> Result<()> {
        if inode.state().mode & PRIVILEGES != 0 {
            let changed = inode.after_writes(node, |node| node.change_dropping_privileges(&Changes::default()))?;
            inode.state().mode = changed.mode;
            self.device.expire_attributes(inode.id);
        }
        Ok(())
    }

    pub(super) fn readlink(&self, request: &Request<'_>, reply: &mut Reply) -> Result<()> {
        let node = self.inodes.get(request.header.node)?.node(&self.client, request.who());
        reply.put(node.read_link().wait()?.as_bytes());
        Ok(())
    }
}
