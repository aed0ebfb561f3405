//! Reading directories. The server gives hundreds of entries at a time, with their attributes, and the kernel takes a few.

use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use zf_client::{Access, DirEntry, Listing, Result};

use super::Filesystem;
use super::attributes::entry_out;
use super::inodes::Moment;
use crate::abi::{Dirent, EntryOut, OpenOut, TransferIn};
use crate::message::{Reply, Request};

/// The part of a directory that was fetched last.
pub(super) struct Cursor {
    listing: Listing,
    /// The cookie that it follows.
    start: u64,
    asked: Moment,
    expires: Instant,
}

impl Cursor {
    /// What it has after `cookie`. A listing from the start is always fetched, since that may be a rewind.
    fn after(&self, cookie: u64) -> Option<&[DirEntry]> {
        let Listing { entries, is_last } = &self.listing;
        let index = match cookie {
            0 => return None,
            _ if cookie == self.start => 0,
            _ => entries.iter().position(|entry| entry.cookie == cookie)? + 1,
        };
        Some(&entries[index..]).filter(|rest| *is_last || !rest.is_empty())
    }
}

impl Filesystem {
    pub(super) fn opendir(&self, request: &Request<'_>, reply: &mut Reply) -> Result<()> {
        let inode = self.inodes.get(request.header.node)?;
        let (node, opened) = inode.node(&self.client, request.who()).open(Access::Read);
        opened.wait()?;
        reply.put(&OpenOut { fh: self.handles.add(inode, node, Access::Read), ..Default::default() });
        Ok(())
    }

    pub(super) fn list(&self, request: &mut Request<'_>, reply: &mut Reply) -> Result<()> {
        let TransferIn { fh, offset: cookie, len, .. } = request.take()?;
        let handle = self.handles.get(fh)?;
        let mut cursor = handle.cursor.lock();
        let cursor = match cursor.take().filter(|cursor| cursor.after(cookie).is_some()) {
            Some(kept) => cursor.insert(kept),
            None => {
                let (asked, expires) = (Moment::now(), Instant::now() + self.cache_time);
                cursor.insert(Cursor { listing: handle.node.list(cookie).wait()?, start: cookie, asked, expires })
            }
        };
        for entry in cursor.after(cookie).unwrap_or(&cursor.listing.entries) {
            let name = entry.name().as_bytes();
            let end = (reply.head.len() + size_of::<EntryOut>() + size_of::<Dirent>() + name.len()).next_multiple_of(8);
            if end > len as usize {
                break;
            }
            reply.put(&self.offer(entry, cursor).unwrap_or_default());
            let (ino, kind) = (entry.metadata.ino.0 + 1, entry.metadata.mode >> 12);
            reply.put(&Dirent { ino, offset: entry.cookie, name_len: name.len() as u32, kind });
            reply.put(name);
            reply.head.resize(end, 0);
        }
        Ok(())
    }

    /// The entry for the kernel to cache, unless it is too old or we may have changed it since.
    fn offer(&self, entry: &DirEntry, cursor: &Cursor) -> Option<EntryOut> {
        let valid = cursor.expires.checked_duration_since(Instant::now())?;
        if entry.is_dot_or_dot_dot() || self.inodes.has_removed_since(cursor.asked) {
            return None;
        }
        let inode = self.inodes.remember(entry.metadata.ino);
        if inode.may_differ_from_answer(cursor.asked) {
            self.inodes.forget(inode.id, 1);
            return None;
        }
        Some(entry_out(&inode, &entry.metadata, valid))
    }
}
