//! Requests that list directories.

use std::ops::ControlFlow;

use zf_fs::{Access, Cookie, Errno, Listed, Result};
use zf_wire::{Data, DirEntry, Fid, Reply};

use super::convert::{qid, unversioned_qid};
use super::{Call, Session};

/// Bounds the time for which a listing holds locks.
pub(crate) const MAX_LISTING_LEN: usize = 256 << 10;

/// Counts entries into a reply.
struct Room {
    left: usize,
    with_stat: bool,
    taken: usize,
    overflowed: bool,
}

impl Room {
    fn take(&mut self, entry: &Listed<'_>) -> ControlFlow<()> {
        let Some(left) = self.left.checked_sub(DirEntry::encoded_len(entry.name.len(), self.with_stat)) else {
            self.overflowed = true;
            return ControlFlow::Break(());
        };
        (self.left, self.taken) = (left, self.taken + 1);
        ControlFlow::Continue(())
    }

    /// An empty reply means the end of the directory, so it cannot also mean that nothing fitted.
    fn check(&self) -> Result<()> {
        if self.overflowed && self.taken == 0 { Err(Errno::INVAL.into()) } else { Ok(()) }
    }
}

impl Session {
    fn room(&self, count: u32, with_stat: bool) -> Room {
        let left = (count.min(self.msize - Reply::READ_OVERHEAD) as usize).min(MAX_LISTING_LEN);
        Room { left, with_stat, taken: 0, overflowed: false }
    }

    pub(super) fn readdir(&self, call: &mut Call<'_>, fid: Fid, cookie: u64, count: u32) -> Result<()> {
        let (dir, worker) = (self.fids.get(fid)?.open_for(Access::READ)?, &mut *call.worker);
        let payload = &mut worker.scratch;
        worker.shared.fs.view(&mut worker.cx, |txn| {
            let mut room = self.room(count, false);
            payload.clear();
            payload.reserve(room.left);
            txn.list(dir.identity.root, dir.ino, Cookie(cookie), |entry| {
                room.take(&entry)?;
                let Listed { cookie, name, ino, kind } = entry;
                DirEntry { qid: unversioned_qid(ino, kind), cookie: cookie.0, dtype: kind as u8, name, stat: None }
                    .encode(payload);
                ControlFlow::Continue(())
            })?;
            room.check()
        })?;
        let payload = payload.split().freeze();
        call.reply_with_bytes(&Reply::Readdir { data: Data(&[]) }, payload)
    }

    pub(super) fn readdirattr(&self, call: &mut Call<'_>, fid: Fid, cookie: u64, count: u32) -> Result<()> {
        let (dir, worker) = (self.fids.get(fid)?.open_for(Access::READ)?, &mut *call.worker);
        let payload = &mut worker.scratch;
        worker.shared.fs.view(&mut worker.cx, |txn| {
            let mut room = self.room(count, true);
            payload.clear();
            payload.reserve(room.left);
            let (mut entries, mut names) = (Vec::new(), Vec::new());
            txn.list(dir.identity.root, dir.ino, Cookie(cookie), |entry| {
                room.take(&entry)?;
                entries.push((entry.cookie, entry.ino, names.len()..names.len() + entry.name.len()));
                names.extend_from_slice(entry.name);
                ControlFlow::Continue(())
            })?;
            let encoded = entries.into_iter().map(|(cookie, ino, name)| {
                let stat = txn.getattr(ino)?;
                let (dtype, name) = (stat.attrs.kind as u8, &names[name]);
                DirEntry { qid: qid(&stat), cookie: cookie.0, dtype, name, stat: Some(self.stat(&stat)) }
                    .encode(payload);
                Ok(())
            });
            // Carry on past a stall, so that all missing pages load together.
            encoded.fold(room.check(), Result::and)
        })?;
        let payload = payload.split().freeze();
        call.reply_with_bytes(&Reply::Readdirattr { data: Data(&[]) }, payload)
    }
}
