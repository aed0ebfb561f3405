//! Opening, reading, writing and closing.
//!
//! An open sees all that was written before another mount's close: it checks whether the kernel's pages are still good.

use std::time::Instant;

use rustix::fs::OFlags;
use zf_client::{Access, Allocation, Bytes, Errno, Error, LockOwner, Node, Result};

use super::Filesystem;
use super::handles::Handle;
use super::inodes::{Answer, Moment, Ready, Version};
use crate::abi::{Count, FallocateIn, FlushIn, LseekIn, OpenIn, OpenOut, TransferIn, flag, whence};
use crate::caller;
use crate::message::{Reply, Request};

/// A file up to this size comes with its first opening.
const SMALL_FILE_LEN: u32 = 128 << 10;

pub(super) fn access(open_flags: u32) -> Access {
    match OFlags::from_bits_retain(open_flags) & OFlags::ACCMODE {
        OFlags::RDONLY => Access::Read,
        OFlags::WRONLY => Access::Write,
        _ => Access::ReadWrite,
    }
}

impl Filesystem {
    pub(super) fn open(&self, request: &mut Request<'_>, reply: &mut Reply) -> Result<()> {
        let (flags, inode) = (request.take::<OpenIn>()?.flags, self.inodes.get(request.header.node)?);
        let (access, closed) = (access(flags), inode.any_node(&self.client, request.who()));
        let (asked, expires) = (Moment::now(), Instant::now() + self.cache_time);
        inode.drain()?;

        let is_uncached = inode.state().cached.is_none() && flags & OFlags::DIRECT.bits() == 0;
        let attributes = closed.metadata();
        let (node, contents) = if access == Access::Read && is_uncached && !self.cache_time.is_zero() {
            let (node, opened) = closed.open_and_read(SMALL_FILE_LEN);
            (node, opened.wait()?)
        } else {
            let (node, opened) = closed.open(access);
            (node, opened.wait().map(|()| None)?)
        };
        let version = Version::of(&attributes.wait()?);

        let mut state = inode.state();
        let keeps_cache = state.cached.replace(version) == Some(version);
        // The kernel would take contents that are shorter than the size it knows for a truncation.
        let contents = contents.filter(|contents| contents.len() as u64 == version.size && state.changed_at <= asked);
        // A copy, so as not to keep the whole buffer that it came in.
        let answer = contents.map(|contents| Answer::Contents(Bytes::copy_from_slice(&contents)));
        state.ready = answer.map(|answer| Box::new(Ready { since: asked, expires, answer }));
        let is_news = state.told != Some(version);
        state.doubts_size |= is_news;
        drop(state);
        if is_news {
            self.device.expire_attributes(inode.id);
        }
        let fh = self.handles.add(inode, node, access);
        reply.put(&OpenOut { fh, flags: if keeps_cache { flag::OPEN_KEEP_CACHE } else { 0 }, _pad: 0 });
        Ok(())
    }

    pub(super) fn read(&self, request: &mut Request<'_>, reply: &mut Reply) -> Result<()> {
        let TransferIn { fh, offset, len, .. } = request.take()?;
        let handle = self.handles.get(fh)?;
        let ready = handle.inode.take_ready();
        if let Some(Ready { answer: Answer::Contents(contents), .. }) = ready.as_deref()
            && offset + u64::from(len) <= (contents.len() as u64).next_multiple_of(rustix::param::page_size() as u64)
        {
            let end = contents.len().min(offset as usize + len as usize);
            reply.data = contents.slice(end.min(offset as usize)..end);
            if end < contents.len() {
                handle.inode.put_back(ready);
            }
            return Ok(());
        }
        handle.inode.drain()?;
        reply.data = handle.node.read(offset, len as usize).wait()?;
        if reply.data.len() <= len as usize { Ok(()) } else { Err(Error::Protocol) }
    }

    pub(super) fn write(&self, request: &mut Request<'_>, reply: &mut Reply) -> Result<()> {
        let TransferIn { fh, offset, len, flags, open_flags, .. } = request.take()?;
        let (handle, data) = (self.handles.get(fh)?, Bytes::copy_from_slice(request.bytes(len)?));
        if flags & flag::WRITE_KILL_SUIDGID != 0 {
            self.drop_privileges(&handle.inode, &handle.node)?;
        }
        let open_flags = OFlags::from_bits_retain(open_flags);
        let offset = if open_flags.contains(OFlags::APPEND) { self.end_of_file(&handle, offset)? } else { offset };
        let written = if self.writes_behind && !open_flags.contains(OFlags::DIRECT) {
            self.write_behind(&handle, offset, data)
        } else {
            handle.inode.write_through(&handle.node, offset, data)
        };
        drop(handle.inode.note_change());
        written.map(|()| reply.put(&Count { count: len, _pad: 0 }))
    }

    /// The kernel appends at the size that it has, even an expired one, and would overwrite what another mount has added.
    /// Its next look at the attributes rids it of the pages that it has filled in the wrong place.
    fn end_of_file(&self, handle: &Handle, kernels_size: u64) -> Result<u64> {
        if !self.cache_time.is_zero() && !std::mem::take(&mut handle.inode.state().doubts_size) {
            return Ok(kernels_size);
        }
        let size = handle.inode.after_writes(&handle.node, Node::metadata_after).map(|file| file.size);
        handle.inode.state().doubts_size |= size.as_ref().ok() != Some(&kernels_size);
        size
    }

    pub(super) fn fallocate(&self, request: &mut Request<'_>) -> Result<()> {
        use Allocation::*;
        let FallocateIn { fh, offset, len, mode, .. } = request.take()?;
        let handle = self.handles.get(fh)?;
        // EOPNOTSUPP for one mode does not stop the kernel from sending others.
        let how = [Allocate, PunchHole, Zero, ZeroKeepingSize].into_iter().find(|&how| how as u32 == mode);
        let how = how.ok_or(Errno::OPNOTSUPP)?;
        let allocated = handle.inode.after_writes(&handle.node, |node| node.allocate(offset, len, how));
        drop(handle.inode.note_change());
        allocated
    }

    pub(super) fn lseek(&self, request: &mut Request<'_>, reply: &mut Reply) -> Result<()> {
        let LseekIn { fh, offset, whence, .. } = request.take()?;
        let handle = self.handles.get(fh)?;
        handle.inode.drain()?;
        reply.put(&match whence {
            whence::DATA => handle.node.seek_data(offset),
            whence::HOLE => handle.node.seek_hole(offset),
            _ => Err(Errno::INVAL.into()),
        }?);
        Ok(())
    }

    pub(super) fn fsync(&self, request: &mut Request<'_>) -> Result<()> {
        let handle = self.handles.get(request.take()?)?;
        let written = handle.take_failure();
        written.and(handle.node.sync().wait())
    }

    /// At each close.
    pub(super) fn flush(&self, request: &mut Request<'_>) -> Result<()> {
        let FlushIn { fh, owner, .. } = request.take()?;
        let handle = self.handles.get(fh)?;
        let written = if handle.access == Access::Read { Ok(()) } else { handle.check_writes() };
        written.and(handle.unlock_at_close(LockOwner(owner)))
    }

    /// After the last close, and the last unmapping. Nobody hears the answer.
    pub(super) fn release(&self, request: &mut Request<'_>) -> Result<()> {
        let handle = self.handles.remove(request.take()?)?;
        handle.inode.state().ready.take_if(|ready| matches!(ready.answer, Answer::Contents(_)));
        caller::regardless(|| handle.inode.drain().map(|()| handle.unlock_at_release()))
    }
}
