//! Requests that change names and attributes.

use zf_fs::{Access, Errno, Error, Expect, NewNode, Outcome, Release, Result, Stat};
use zf_wire::consts::{rename, setattr, unlink};
use zf_wire::{Dialect, Fid, Reply, SetAttr};

use super::convert::{access, set_attrs};
use super::fids::{Created, Mode};
use super::{Call, Session};
use crate::engine::Shared;

impl Session {
    pub(super) fn create(&self, call: &mut Call<'_>, dfid: Fid, name: &[u8], node: NewNode<'_>) -> Result<Stat> {
        call.mutate_inode(|txn| {
            let dir = self.fids.get(dfid)?;
            txn.create(dir.who(), dir.ino, name, node)
        })
    }

    /// Creates a file and opens it, on `newfid` if there is one and otherwise in place of the directory.
    pub(super) fn create_file(
        &mut self,
        call: &mut Call<'_>,
        dfid: Fid,
        newfid: Option<Fid>,
        name: &[u8],
        flags: u32,
        node: NewNode<'_>,
    ) -> Result<Stat> {
        let (newfid, access) = (newfid.unwrap_or(dfid), access(flags)?);
        let mut is_held = false;
        let file = call.mutate_inode(|txn| {
            let dir = self.fids.source(dfid, newfid)?;
            let file = txn.create(dir.who(), dir.ino, name, node)?;
            txn.hold_open(&file);
            is_held = true;
            Ok(file)
        })?;
        if !is_held {
            // The outcome came from the ledger, and the client still needs its fid.
            if self.fids.get(newfid).is_ok_and(|state| state.ino == file.ino && state.access().is_some()) {
                return Ok(file);
            }
            self.fids.source(dfid, newfid)?;
            let held = call.view(|txn| txn.stat(file.ino).map(|now| txn.hold_open(&now)));
            held.map_err(|error| if error == Error::Errno(Errno::NOENT) { Errno::STALE.into() } else { error })?;
        }
        let dir = self.fids.get(dfid)?;
        let was = (newfid == dfid).then_some((dir.ino, dir.reached_by));
        call.created = Some(Created { fid: newfid, ino: file.ino, was });
        let state = dir.derive(file.ino, file.attrs.link, Mode::Open { access, may_have_locks: false });
        self.fids.bind(newfid, state);
        Ok(file)
    }

    /// A client that is told of an error takes its fids to be as they were.
    pub fn take_back(&mut self, shared: &Shared, Created { fid, ino, was }: Created) {
        let is_unchanged = self.fids.get(fid).is_ok_and(|state| state.ino == ino);
        let Some(state) = is_unchanged.then(|| self.fids.remove(fid)).flatten() else { return };
        self.let_go(shared, fid, &state, Release::Closed);
        if let Some((dir, reached_by)) = was {
            self.fids.bind(fid, state.derive(dir, reached_by, Mode::Unopened));
        }
    }

    pub(super) fn link(&self, call: &mut Call<'_>, dfid: Fid, fid: Fid, name: &[u8]) -> Result<Stat> {
        call.mutate_inode(|txn| {
            let dir = self.fids.get(dfid)?;
            txn.link(dir.who(), self.fids.get(fid)?.ino, dir.ino, name)
        })
    }

    pub(super) fn setattr(&self, call: &mut Call<'_>, fid: Fid, set: &SetAttr) -> Result<Stat> {
        call.mutate_inode(|txn| {
            let state = self.fids.get(fid)?;
            if self.speaks_z() && set.valid == setattr::ACCESSED {
                return txn.mark_accessed(state.open_for(Access::READ)?.ino);
            }
            let is_z = self.dialect == Some(Dialect::Z);
            match txn.setattr(state.who(), state.ino, set_attrs(set, self.dialect)?, state.access()) {
                // A mount's kernel writes a file's mtime back after unlinking it. An error would fail its next syncfs.
                Err(Error::Errno(Errno::NOENT)) if is_z && set.valid == setattr::MTIME | setattr::MTIME_SET => {
                    Ok(txn.vanished_file(state.ino))
                }
                result => result,
            }
        })
    }

    pub(super) fn rename(&mut self, call: &mut Call<'_>, fid: Fid, dfid: Fid, name: &[u8]) -> Result<Reply<'static>> {
        let mut moved_to = None;
        call.mutate(|txn| {
            let state = self.fids.get(fid)?;
            let (old_dir, old_name) = txn.name_of(state.ino, state.reached_by, state.identity.root)?;
            moved_to = txn.rename(state.who(), (old_dir, &old_name), (self.fids.get(dfid)?.ino, name))?;
            Ok(Outcome::Done)
        })?;
        if moved_to.is_some() {
            self.fids.get_mut(fid)?.reached_by = moved_to;
        }
        Ok(Reply::Rename {})
    }

    pub(super) fn renameat(&self, call: &mut Call<'_>, from: (Fid, &[u8]), to: (Fid, &[u8]), flags: u32) -> Result<()> {
        let renamed = call.mutate(|txn| {
            let (old_dir, new_dir) = (self.fids.get(from.0)?, self.fids.get(to.0)?);
            let (who, from, to) = (old_dir.who(), (old_dir.ino, from.1), (new_dir.ino, to.1));
            match flags {
                0 => txn.rename(who, from, to).map(drop),
                rename::NOREPLACE => txn.rename_to_new(who, from, to),
                rename::EXCHANGE => txn.exchange(who, from, to),
                _ => Err(Errno::INVAL.into()),
            }?;
            Ok(Outcome::Done)
        });
        renamed.map(drop)
    }

    pub(super) fn unlinkat(&self, call: &mut Call<'_>, dfid: Fid, name: &[u8], flags: u32) -> Result<Reply<'static>> {
        let expect = match flags {
            0 => Expect::NonDirectory,
            unlink::REMOVE_DIR => Expect::Directory,
            _ => return Err(Errno::INVAL.into()),
        };
        call.mutate(|txn| {
            let dir = self.fids.get(dfid)?;
            txn.unlink(dir.who(), dir.ino, name, expect).map(|()| Outcome::Done)
        })?;
        Ok(Reply::Unlinkat {})
    }

    pub(super) fn remove(&mut self, call: &mut Call<'_>, fid: Fid) -> Result<Reply<'static>> {
        let removed = call.mutate(|txn| {
            let state = self.fids.get(fid)?;
            let (dir, name) = txn.name_of(state.ino, state.reached_by, state.identity.root)?;
            txn.unlink(state.who(), dir, &name, Expect::Either).map(|()| Outcome::Done)
        });
        self.clunk_after(call, fid, removed.map(drop)).map(|()| Reply::Remove {})
    }
}
