//! Requests on the contents of files, and on their durability.

use std::mem;

use zf_fs::{Access, Allocation, Count, Errno, Error, Kind, MAX_NAME_LEN, Outcome, Result, Stat};
use zf_log::Claim;
use zf_wire::consts::{fallocate, fsync, open};
use zf_wire::{Data, Fid, Reply, StatFs, Str};

use super::convert::{BLOCK_SIZE, access, qid};
use super::fids::{FidState, Mode};
use super::walks::stale_if_denied;
use super::{Call, Session, error_reply};
use crate::reads::Reader;

/// "ZERO", which tools may know from ZeroFS.
const FILESYSTEM_MAGIC: u32 = 0x5A45_524F;
const MAX_INODES: u64 = 1 << 48;
/// More than a program makes that stores a large file safely. It would only slow its own next one down.
const FAVOURED_LIGHT_SYNCS: u8 = 5;

impl Session {
    /// Opens the inode of `fid`, on `newfid` if there is one. With `read_up_to`, it also tries to read the
    /// whole file into the worker's pieces, and returns whether it did.
    pub(super) fn open(
        &mut self,
        call: &mut Call<'_>,
        fid: Fid,
        newfid: Option<Fid>,
        flags: u32,
        read_up_to: Option<u32>,
    ) -> Result<(Stat, bool)> {
        let newfid = newfid.unwrap_or(fid);
        let from = self.fids.source(fid, newfid)?;
        let (access, reopening) = (access(flags)?, matches!(from.mode, Mode::Reopening));
        // Clients truncate with a request of their own, and repeat their flags when they reconnect.
        let checked = if flags & open::TRUNC != 0 && access != Access::NONE { access | Access::WRITE } else { access };
        if checked.includes(Access::WRITE) && call.shared().fs.is_read_only() {
            return Err(Errno::ROFS.into());
        }

        let mut pieces = mem::take(&mut call.worker.pieces);
        let opened = call.view(|txn| {
            let stat = txn.check_open(from.who(), from.ino, checked, reopening)?;
            if flags & open::DIRECTORY != 0 && !stat.attrs.is_dir() {
                return Err(Errno::NOTDIR.into());
            }
            let readable = stat.attrs.kind == Kind::File && access.includes(Access::READ);
            let whole = match read_up_to.filter(|&count| readable && stat.attrs.size <= count.into()) {
                Some(count) => txn.read(stat.ino, 0, count, &mut pieces)?,
                None => false,
            };
            if !whole {
                pieces.clear();
            }
            txn.hold_open(&stat);
            Ok((stat, whole))
        });
        call.worker.pieces = pieces;
        let (stat, whole) = if reopening { opened.map_err(stale_if_denied) } else { opened }?;
        let state = from.derive(stat.ino, from.reached_by, Mode::Open { access, may_have_locks: false });
        self.fids.bind(newfid, state);
        Ok((stat, whole))
    }

    /// Clients discard data that is not the whole file, so none is sent then.
    pub(super) fn open_and_read(
        &mut self,
        call: &mut Call<'_>,
        fid: Fid,
        newfid: Fid,
        flags: u32,
        count: u32,
    ) -> Result<()> {
        let count = count.min(self.msize - Reply::OPEN_READ_OVERHEAD);
        let (stat, whole) = match self.open(call, fid, Some(newfid), flags, Some(count)) {
            // A failed read must not fail the open. If that stalls too, it was the inode that could not be read.
            Err(Error::Errno(Errno::IO)) => {
                call.worker.cx.pins.clear();
                let opened = self.open(call, fid, Some(newfid), flags, None);
                opened.map_err(|error| if error == Error::Stall { Errno::IO.into() } else { error })?
            }
            opened => opened?,
        };
        let head = |eof: bool| Reply::Lopenatread { qid: qid(&stat), iounit: 0, eof: eof.into(), data: Data(&[]) };
        call.reply_with_pieces(&head(whole), head(false), None)
    }

    pub(super) fn read(&self, call: &mut Call<'_>, fid: Fid, offset: u64, count: u32) -> Result<()> {
        let (state, count) = (self.fids.get(fid)?, count.min(self.msize - Reply::READ_OVERHEAD));
        let head = Reply::Read { data: Data(&[]) };
        if let Mode::Xattr(xattr) = &state.mode {
            return call.reply_with_bytes(&head, xattr.read(offset, count)?);
        }
        let ino = state.open_for(Access::READ)?.ino;
        match call.worker.read_file(ino, offset, count)? {
            None => {
                let asked = (Reader { fid, ino }, offset..offset.saturating_add(count.into()));
                call.reply_with_pieces(&head, error_reply(Errno::IO), Some(asked))
            }
            Some(data) => {
                call.count_read(data.len());
                call.reply_with_bytes(&head, data)
            }
        }
    }

    pub(super) fn write(&mut self, call: &mut Call<'_>, fid: Fid, offset: u64, data: &[u8]) -> Result<u32> {
        let state = match self.fids.get_mut(fid) {
            Ok(FidState { mode: Mode::Xattr(xattr), .. }) => return xattr.write(offset, data),
            state => state.and_then(|state| state.open_for(Access::WRITE)),
        };
        if call.sealed.is_some() {
            self.light_syncs = 0;
        }
        let mut inline = mem::take(&mut call.worker.payload);
        let payload = call.sealed.unwrap_or_else(|| {
            call.worker.cx.sealer.seal_inline(offset, data, &mut inline);
            &inline
        });
        let outcome = call.mutate_with(payload, |txn| {
            let state = state?;
            txn.write(state.who(), state.ino, offset, payload.frames()).map(Outcome::Written)
        });
        call.worker.payload = inline;
        match outcome? {
            Outcome::Written(count) => {
                call.worker.cx.tally.add(Count::Writes, 1);
                call.worker.cx.tally.add(Count::BytesWritten, count.into());
                Ok(count)
            }
            _ => unreachable!("the ledger checks that a receipt is for the same kind of request"),
        }
    }

    pub(super) fn seek(&self, call: &mut Call<'_>, fid: Fid, offset: u64) -> Result<Reply<'static>> {
        let ino = self.fids.get(fid)?.open_for(Access::NONE)?.ino;
        let run = call.view(|txn| txn.run_of_data(ino, offset))?;
        Ok(Reply::Seek { start: run.start, end: run.end })
    }

    pub(super) fn fallocate(
        &self,
        call: &mut Call<'_>,
        fid: Fid,
        offset: u64,
        len: u64,
        mode: u32,
    ) -> Result<Reply<'static>> {
        let how = match mode {
            fallocate::ALLOCATE => Allocation { zero: false, keep_size: false },
            fallocate::ZERO_RANGE => Allocation { zero: true, keep_size: false },
            fallocate::PUNCH_HOLE | fallocate::ZERO_RANGE_KEEP_SIZE => Allocation { zero: true, keep_size: true },
            _ => return Err(Errno::OPNOTSUPP.into()),
        };
        call.mutate(|txn| {
            let state = self.fids.get(fid)?.open_for(Access::WRITE)?;
            txn.fallocate(state.who(), state.ino, offset, len, how).map(|()| Outcome::Done)
        })?;
        Ok(Reply::Fallocate {})
    }

    pub(super) fn fsync_with_lineage(
        &mut self,
        call: &mut Call<'_>,
        fid: Fid,
        flags: u32,
        token: u64,
    ) -> Result<Reply<'static>> {
        if flags & !(fsync::DATA_ONLY | fsync::INODE) != 0 {
            return Err(Errno::INVAL.into());
        }
        self.fsync(call, (flags & fsync::INODE != 0).then_some(fid), token)
    }

    /// Makes the inode of `fid` durable, or everything. A `token` of another lineage means that writes may be lost.
    pub(super) fn fsync(&mut self, call: &mut Call<'_>, fid: Option<Fid>, token: u64) -> Result<Reply<'static>> {
        if call.shared().ignore_fsync {
            return Ok(Reply::Fsync {});
        }
        let ino = fid.map(|fid| self.fids.get(fid)).transpose()?.map(|state| state.ino);
        let is_stale = token != 0 && token != call.shared().lineage.token;
        // A client must hear that its writes are lost, and not that it may try again later.
        if !is_stale {
            call.shared().fs.require_copies()?;
        }
        call.view(|txn| txn.depend_on(ino))?;
        self.light_syncs = self.light_syncs.saturating_add(1);
        if self.light_syncs >= FAVOURED_LIGHT_SYNCS {
            call.shared().log.favour_syncs();
        }
        call.claim = if is_stale { Claim::Stored } else { Claim::Synced };
        if is_stale { Err(Errno::STALE.into()) } else { Ok(Reply::Fsync {}) }
    }

    pub(super) fn statfs(&self, call: &mut Call<'_>, fid: Fid) -> Result<Reply<'static>> {
        self.fids.get(fid)?;
        let (usage, quota) = (call.shared().fs.usage(), call.shared().fs.quota());
        call.view(|txn| txn.depend_on(None))?;
        let blocks = quota.unwrap_or(u64::MAX).div_ceil(BLOCK_SIZE);
        let free = blocks.saturating_sub(usage.bytes.div_ceil(BLOCK_SIZE));
        let statfs = StatFs {
            kind: FILESYSTEM_MAGIC,
            bsize: BLOCK_SIZE as u32,
            blocks,
            bfree: free,
            bavail: free,
            files: MAX_INODES,
            ffree: MAX_INODES - usage.inodes,
            fsid: 0,
            namelen: MAX_NAME_LEN as u32,
        };
        Ok(Reply::Statfs { statfs })
    }

    pub(super) fn readlink(&self, call: &mut Call<'_>, fid: Fid) -> Result<()> {
        let ino = self.fids.get(fid)?.ino;
        let target = call.view(|txn| txn.readlink(ino))?;
        if zf_wire::HEADER_LEN + 2 + target.len() > self.msize as usize {
            return Err(Errno::MSGSIZE.into());
        }
        call.reply(&Reply::Readlink { target: Str(&target) })
    }
}
