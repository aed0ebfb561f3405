//! What the kernel's requests mean in terms of the client.
//!
//! The kernel checks permissions, and caches names, attributes and data. Its own writeback cache is not used: with that, it
//! trusts only itself about a file's size, and never sees another mount's appends. `writes` has ours instead.

mod attributes;
mod files;
mod handles;
mod inodes;
mod listing;
mod locks;
mod names;
mod writes;
mod xattrs;

use std::sync::Arc;
use std::time::Duration;

use rustix::process::geteuid;
use zf_client::{Client, Errno, Error, Result};

use self::handles::Handles;
use self::inodes::{Inodes, Moment};
use self::locks::Waiters;
use crate::abi::{Count, ForgetOne, StatfsOut, op};
use crate::caller;
use crate::channel::Device;
use crate::message::{Reply, Request};
use crate::settings::{Audience, Settings};

/// For how long the kernel may believe names and attributes, with relaxed consistency.
const CACHE_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Filesystem {
    client: Client,
    device: Arc<Device>,
    inodes: Inodes,
    handles: Handles,
    waiters: Waiters,
    cache_time: Duration,
    writes_behind: bool,
    /// The kernel can admit one user or all, so "the owner and root" is ours to enforce.
    only_user: Option<u32>,
}

impl Filesystem {
    pub fn new(client: Client, device: Arc<Device>, settings: &Settings) -> Result<Self> {
        Ok(Self {
            inodes: Inodes::new(client.root().metadata().wait()?.ino),
            client,
            device,
            handles: Handles::default(),
            waiters: Waiters::default(),
            cache_time: if settings.relaxed_consistency { CACHE_TIME } else { Duration::ZERO },
            writes_behind: settings.writeback && settings.relaxed_consistency,
            only_user: (settings.audience == Audience::OwnerAndRoot).then(|| geteuid().as_raw()),
        })
    }

    pub fn max_transfer(&self) -> usize {
        self.client.root().max_transfer()
    }

    pub fn has_lock_waiters(&self) -> bool {
        self.waiters.any()
    }

    /// `None` for a request that has no reply.
    pub fn serve(&self, mut request: Request<'_>, reply: &mut Reply) -> Option<Result<(), Errno>> {
        let header = request.header;
        if matches!(header.opcode, op::FORGET | op::BATCH_FORGET | op::INTERRUPT) {
            return self.take_note(&mut request).ok().and(None);
        }
        let result = caller::serve(header.pid, || self.answer(&mut request, reply));
        tracing::trace!("{} on {}: {result:?}", header.opcode, header.node);
        Some(result.map_err(|error| match error {
            // A name that the kernel has cached may lead to a file that is gone. This makes it look the name up again.
            Error::Os(Errno::NOENT) if names_no_entry(header.opcode) => Errno::STALE,
            // The kernel would never send the operation again, and let each fsync succeed by itself.
            Error::Os(Errno::NOSYS) if header.opcode == op::FSYNC => Errno::IO,
            error => error.errno(),
        }))
    }

    fn take_note(&self, request: &mut Request<'_>) -> Result<()> {
        match request.header.opcode {
            op::INTERRUPT => self.waiters.interrupt(request.take()?),
            op::FORGET => self.inodes.forget(request.header.node, request.take()?),
            _ => {
                for _ in 0..request.take::<Count>()?.count {
                    let ForgetOne { node, lookups } = request.take()?;
                    self.inodes.forget(node, lookups);
                }
            }
        }
        Ok(())
    }

    fn answer(&self, request: &mut Request<'_>, reply: &mut Reply) -> Result<()> {
        let (opcode, uid) = (request.header.opcode, request.header.uid);
        match opcode {
            // These use what somebody who was admitted has opened.
            op::READ => self.read(request, reply),
            op::WRITE => self.write(request, reply),
            op::FLUSH => self.flush(request),
            op::RELEASE | op::RELEASEDIR => self.release(request),
            op::FSYNC | op::FSYNCDIR => self.fsync(request),
            op::FALLOCATE => self.fallocate(request),
            op::LSEEK => self.lseek(request, reply),
            op::READDIRPLUS => self.list(request, reply),
            op::GETLK => self.test_lock(request, reply),
            op::SETLK | op::SETLKW => self.set_lock(request),
            _ if uid != 0 && self.only_user.is_some_and(|owner| owner != uid) => Err(Errno::ACCESS.into()),

            op::LOOKUP => self.lookup(request, reply),
            op::GETATTR => self.getattr(request, reply),
            op::SETATTR => self.setattr(request, reply),
            op::READLINK => self.readlink(request, reply),
            op::OPEN => self.open(request, reply),
            op::OPENDIR => self.opendir(request, reply),
            op::CREATE => self.create(request, reply),
            op::MKDIR | op::MKNOD | op::SYMLINK | op::LINK => self.make(request, reply),
            op::UNLINK | op::RMDIR => self.remove(request),
            op::RENAME | op::RENAME2 => self.rename(request),
            op::GETXATTR | op::LISTXATTR => self.get_xattr(request, reply),
            op::SETXATTR | op::REMOVEXATTR => self.set_xattr(request),
            op::STATFS => self.statfs(reply),
            op::SYNCFS => self.sync_all(),
            _ => Err(Errno::NOSYS.into()),
        }
    }

    fn statfs(&self, reply: &mut Reply) -> Result<()> {
        let zf_client::StatFs { blocks, bfree, bavail, files, ffree, bsize, namelen, .. } = self.client.statfs()?;
        let (name_len, frsize) = (namelen, bsize);
        reply.put(&StatfsOut { blocks, bfree, bavail, files, ffree, bsize, name_len, frsize, ..Default::default() });
        Ok(())
    }

    fn sync_all(&self) -> Result<()> {
        let drained = self.handles.all().iter().map(|handle| handle.check_writes()).fold(Ok(()), Result::and);
        self.client.sync().and(drained)
    }

    /// For when the kernel has gone.
    pub fn finish(&self) -> Result<()> {
        let synced = if Moment::now() != Moment::default() { self.sync_all() } else { Ok(()) };
        self.client.close();
        synced
    }
}

fn names_no_entry(opcode: u32) -> bool {
    use op::*;
    matches!(opcode, GETATTR | SETATTR | READLINK | OPEN | OPENDIR | GETXATTR | LISTXATTR | SETXATTR | REMOVEXATTR)
}
