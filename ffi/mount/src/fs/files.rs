//! Opening, reading, writing and closing.
//!
//! An open sees all that was written before another mount's close: it checks whether the kernel's pages are still good.

use std::time::Instant;

use rustix::fs::OFlags;
use zf_client::{Access, Allocation, Bytes, Errno, Error, Identity, LockOwner, Node, Result};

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
        // To run a program, the kernel must read it even for a user who may not.
        let who = if flags & flag::OPEN_TO_EXECUTE != 0 { Identity { uid: 0, ..request.who() } } else { request.who() };
        let (access, closed) = (access(flags), inode.any_node(&self.client, who));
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
        let answer = contents.map(|contents| Answer::Contents(Bytes::copy_from_slice(&contents), version));
        state.ready = answer.map(|answer| Box::new(Ready { since: asked, expires, answer }));
        if state.told.replace(version) != Some(version) {
            state.trusts_size_until = None;
            self.device.expire_attributes(inode.id);
        }
        drop(state);
        let fh = self.handles.add(inode, node, access);
        reply.put(&OpenOut { fh, flags: if keeps_cache { flag::OPEN_KEEP_CACHE } else { 0 }, _pad: 0 });
        Ok(())
    }

    pub(super) fn read(&self, request: &mut Request<'_>, reply: &mut Reply) -> Result<()> {
        let TransferIn { fh, offset, len, .. } = request.take()?;
        let handle = self.handles.get(fh)?;
        let ready = handle.inode.take_ready();
        if let Some(Ready { answer: Answer::Contents(contents, _), .. }) = ready.as_deref()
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
        let asked: TransferIn = request.take()?;
        // Pages of a mapping exist nowhere else, whatever becomes of the process that has them written back.
        let pid = if asked.flags & flag::WRITE_CACHE != 0 { 0 } else { request.header.pid };
        caller::serve(pid, || self.write_data(asked, request))?;
        reply.put(&Count { count: asked.len, _pad: 0 });
        Ok(())
    }

    fn write_data(&self, asked: TransferIn, request: &mut Request<'_>) -> Result<()> {
        let TransferIn { fh, offset, len, flags, open_flags, .. } = asked;
        let (handle, data) = (self.handles.get(fh)?, Bytes::copy_from_slice(request.bytes(len)?));
        if flags & flag::WRITE_KILL_SUIDGID != 0 {
            self.drop_privileges(&handle.inode, &handle.node)?;
        }
        let open_flags = OFlags::from_bits_retain(open_flags);
        // The pieces of a direct write come in parallel, so only the kernel knows where each belongs.
        let appends = open_flags & (OFlags::APPEND | OFlags::DIRECT) == OFlags::APPEND;
        let offset = if appends { self.end_of_file(&handle, offset)? } else { offset };
        let written = if self.writes_behind && !open_flags.contains(OFlags::DIRECT) {
            self.write_behind(&handle, offset, data)
        } else {
            handle.inode.write_through(&handle.node, offset, data)
        };
        drop(handle.inode.note_change());
        written
    }

    /// The kernel appends at the size that it has, even an expired one, and would overwrite what another mount has added.
    /// Its next look at the attributes rids it of the pages that it has filled in the wrong place.
    fn end_of_file(&self, handle: &Handle, kernels_size: u64) -> Result<u64> {
        let (now, asked) = (Instant::now(), Moment::now());
        if handle.inode.state().trusts_size_until.is_some_and(|until| now < until) {
            return Ok(kernels_size);
        }
        let size = handle.inode.after_writes(&handle.node, Node::metadata_after)?.size;
        let mut state = handle.inode.state();
        state.trusts_size_until = (size == kernels_size && state.changed_at <= asked).then_some(now + self.cache_time);
        Ok(size)
    }

    pub(super) fn fallocate(&self, request: &mut Request<'_>) -> Result<()> {
        use Allocation::*;
        let FallocateIn { fh, offset, len, mode, .. } = request.take()?;
        let handle = self.handles.get(fh)?;
        // EOPNOTSUPP for one mode does not stop the kernel from sending others.
        let how = [Allocate, PunchHole, Zero, ZeroKeepingSize].into_iter().find(|&how| how as u32 == mode);
        let how = how.ok_or(Errno::OPNOTSUPP)?;
        // Were it abandoned, it might zero a later write.
        let allocated =
            caller::regardless(|| handle.inode.after_writes(&handle.node, |node| node.allocate(offset, len, how)));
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
        let fh = request.take()?;
        // Until its writes are settled, a sync of everything must find the handle.
        caller::regardless(|| self.handles.get(fh)?.inode.drain())?;
        let handle = self.handles.remove(fh)?;
        handle.inode.state().ready.take_if(|ready| matches!(ready.answer, Answer::Contents(..)));
        caller::regardless(|| handle.unlock_at_release());
        Ok(())
    }
}
