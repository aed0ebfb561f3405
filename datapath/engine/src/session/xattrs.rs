//! Extended attributes, which 9P reads and writes through fids of their own, and our dialect in one request.

use bytes::Bytes;
use zf_fs::{Access, Errno, MAX_XATTR_LEN, Outcome, Result, XattrMode};
use zf_wire::consts::xattr;
use zf_wire::{Data, Fid, Reply};

use super::fids::{FidState, Mode, Xattr};
use super::{Call, Session};

impl Session {
    pub(super) fn getxattr(&self, call: &mut Call<'_>, fid: Fid, name: &[u8]) -> Result<()> {
        let value = value_or_names(call, self.fids.get(fid)?, name)?;
        if value.len() > (self.msize - Reply::READ_OVERHEAD) as usize {
            return Err(Errno::MSGSIZE.into());
        }
        call.reply_with_bytes(&Reply::Getxattr { data: Data(&[]) }, value)
    }

    pub(super) fn setxattr(
        &self,
        call: &mut Call<'_>,
        fid: Fid,
        name: &[u8],
        flags: u32,
        value: &[u8],
    ) -> Result<Reply<'static>> {
        call.mutate(|txn| {
            let state = self.fids.get(fid)?;
            txn.set_xattr(state.who(), state.ino, name, value, xattr_mode(flags)?).map(|()| Outcome::Done)
        })?;
        Ok(Reply::Setxattr {})
    }

    pub(super) fn removexattr(&self, call: &mut Call<'_>, fid: Fid, name: &[u8]) -> Result<Reply<'static>> {
        call.mutate(|txn| {
            let state = self.fids.get(fid)?;
            txn.remove_xattr(state.who(), state.ino, name).map(|()| Outcome::Done)
        })?;
        Ok(Reply::Removexattr {})
    }

    pub(super) fn xattrwalk(
        &mut self,
        call: &mut Call<'_>,
        fid: Fid,
        newfid: Fid,
        name: &[u8],
    ) -> Result<Reply<'static>> {
        let from = self.fids.source(fid, newfid)?;
        self.fids.check_room_for_xattr()?;
        let value = value_or_names(call, from, name)?;
        let size = value.len() as u64;
        let state = from.derive(from.ino, None, Mode::Xattr(Box::new(Xattr::Reading(value))));
        self.fids.bind(newfid, state);
        Ok(Reply::Xattrwalk { size })
    }

    pub(super) fn xattrcreate(
        &mut self,
        call: &mut Call<'_>,
        fid: Fid,
        name: &[u8],
        size: u64,
        flags: u32,
    ) -> Result<Reply<'static>> {
        let from = self.fids.source(fid, fid)?;
        self.fids.check_room_for_xattr()?;
        let mode = xattr_mode(flags)?;
        if size > MAX_XATTR_LEN as u64 {
            return Err(Errno::TOOBIG.into());
        }
        let (_, name) = call.view(|txn| txn.check_xattr(from.who(), from.ino, name, Access::WRITE))?;
        let writing = Xattr::Writing { name, mode, len: size as usize, value: Vec::new() };
        let state = from.derive(from.ino, None, Mode::Xattr(Box::new(writing)));
        self.fids.bind(fid, state);
        Ok(Reply::Xattrcreate {})
    }

    /// Stores the attribute that was written to `fid`, if any.
    pub(super) fn store_xattr(&self, call: &mut Call<'_>, fid: Fid) -> Result<()> {
        let Ok(state @ FidState { mode: Mode::Xattr(xattr), .. }) = self.fids.get(fid) else { return Ok(()) };
        let Xattr::Writing { name, mode, len, value } = &**xattr else { return Ok(()) };
        if value.len() != *len {
            return Err(Errno::INVAL.into());
        }
        let stored = call.mutate(|txn| {
            match (mode, len) {
                // This is how v9fs spells a removal.
                (XattrMode::Replace, 0) => txn.remove_xattr(state.who(), state.ino, name),
                _ => txn.set_xattr(state.who(), state.ino, name, value, *mode),
            }?;
            Ok(Outcome::Done)
        });
        stored.map(drop)
    }
}

/// An empty name asks for the list of names.
fn value_or_names(call: &mut Call<'_>, state: &FidState, name: &[u8]) -> Result<Bytes> {
    call.view(|txn| match name {
        [] => txn.list_xattrs(state.who(), state.ino),
        _ => txn.get_xattr(state.who(), state.ino, name),
    })
}

fn xattr_mode(flags: u32) -> Result<XattrMode> {
    match flags {
        0 => Ok(XattrMode::Either),
        xattr::CREATE => Ok(XattrMode::Create),
        xattr::REPLACE => Ok(XattrMode::Replace),
        _ => Err(Errno::INVAL.into()),
    }
}

impl Xattr {
    pub(super) fn read(&self, offset: u64, count: u32) -> Result<Bytes> {
        let Self::Reading(value) = self else { return Err(Errno::BADF.into()) };
        let start = offset.min(value.len() as u64) as usize;
        Ok(value.slice(start..value.len().min(start + count as usize)))
    }

    pub(super) fn write(&mut self, offset: u64, data: &[u8]) -> Result<u32> {
        let Self::Writing { len, value, .. } = self else { return Err(Errno::BADF.into()) };
        if offset != value.len() as u64 || value.len() + data.len() > *len {
            return Err(Errno::INVAL.into());
        }
        value.extend_from_slice(data);
        Ok(data.len() as u32)
    }
}
