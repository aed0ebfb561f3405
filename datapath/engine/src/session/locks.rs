//! Requests on byte-range locks. The server never waits for a lock to become free: clients poll.

use zf_fs::{Access, Errno, Error, LockOwner, RangeLock, Release, Result};
use zf_wire::consts::lock;
use zf_wire::{Dialect, Fid, Lock, Reply, Str};

use super::fids::{FidState, Mode};
use super::{Call, Session};
use crate::engine::Shared;
use crate::lock_grace::Replay;

/// It is only reported to other clients, so a longer one is cut.
const MAX_CLIENT_ID_LEN: usize = 128;

impl Session {
    pub(super) fn lock(
        &mut self,
        call: &mut Call<'_>,
        fid: Fid,
        kind: u8,
        flags: u32,
        range: &Lock<'_>,
    ) -> Result<Reply<'static>> {
        let (wanted, ino) = (self.range_lock(fid, kind, range)?, self.fids.get(fid)?.ino);
        let result = match kind {
            lock::UNLOCK => call.shared().locks.unlock(ino, wanted.owner, wanted.first, wanted.last),
            _ => self.take_lock(call, fid, wanted, flags & lock::RECLAIM != 0),
        };
        match result {
            Err(Error::Errno(Errno::AGAIN)) if flags & lock::BLOCKING != 0 => Ok(Reply::Lock { status: lock::BLOCKED }),
            result => result.map(|()| Reply::Lock { status: lock::GRANTED }),
        }
    }

    fn take_lock(&mut self, call: &mut Call<'_>, fid: Fid, wanted: RangeLock, reclaims: bool) -> Result<()> {
        let (state, is_ours) = (self.fids.get_mut(fid)?, self.dialect == Some(Dialect::F));
        call.shared().lock_grace.admit(self.replay, state.ino, &wanted)?;
        match &mut state.mode {
            Mode::Open { access, may_have_locks } if *access != Access::NONE => *may_have_locks = true,
            _ => return Err(Errno::BADF.into()),
        }
        let (ino, client_id) = (state.ino, &*wanted.client_id);
        let has_lost = is_ours && call.view(|txn| txn.has_lost_lock(ino, client_id))?;
        if is_ours && reclaims {
            return if has_lost { Err(Errno::STALE.into()) } else { call.shared().locks.reclaim(ino, wanted) };
        }
        let losers = call.shared().locks.displaced_by(ino, &wanted)?;
        if has_lost || !losers.is_empty() {
            call.note(|txn| txn.note_lost_locks(ino, &losers, client_id))?;
        }
        let table = &call.shared().locks;
        if is_ours { table.lock_superseding(ino, wanted) } else { table.lock(ino, wanted) }
    }

    pub(super) fn getlock(&self, call: &mut Call<'_>, fid: Fid, kind: u8, range: &Lock<'_>) -> Result<()> {
        // v9fs asks with the type "unlock", whatever its caller wanted, so that tests for any lock.
        let wanted = self.range_lock(fid, kind, range)?;
        let ino = self.fids.get(fid)?.ino;
        call.shared().lock_grace.admit(Replay::Over, ino, &wanted)?;
        let Some(held) = call.shared().locks.blocker(ino, &wanted) else {
            let free = Lock { proc_id: 0, client_id: Str(&[]), ..*range };
            return call.reply(&Reply::Getlock { kind: lock::UNLOCK, lock: free });
        };
        let length = if held.last == u64::MAX { 0 } else { held.last - held.first + 1 };
        call.reply(&Reply::Getlock {
            kind: if held.exclusive { lock::WRITE } else { lock::READ },
            lock: Lock { start: held.first, length, proc_id: held.proc_id, client_id: Str(&held.client_id) },
        })
    }

    fn range_lock(&self, fid: Fid, kind: u8, range: &Lock<'_>) -> Result<RangeLock> {
        if kind > lock::UNLOCK {
            return Err(Errno::INVAL.into());
        }
        Ok(RangeLock {
            owner: self.lock_owner(fid),
            exclusive: kind != lock::READ,
            first: range.start,
            last: range.length.checked_sub(1).map_or(u64::MAX, |span| range.start.saturating_add(span)),
            proc_id: range.proc_id,
            client_id: range.client_id.0[..range.client_id.0.len().min(MAX_CLIENT_ID_LEN)].into(),
        })
    }

    fn lock_owner(&self, fid: Fid) -> LockOwner {
        LockOwner { connection: self.id, handle: fid.0 }
    }

    pub(super) fn unlock_fid(&self, shared: &Shared, fid: Fid, state: &FidState, why: Release) {
        if !matches!(state.mode, Mode::Open { may_have_locks: true, .. }) {
            return;
        }
        match (self.dialect, why) {
            (Some(Dialect::F), Release::Disconnected) => shared.locks.lapse(state.ino, self.lock_owner(fid)),
            _ => shared.locks.unlock_all(state.ino, self.lock_owner(fid)),
        }
    }

    pub fn unlock_all(&self, shared: &Shared) {
        self.fids.all().for_each(|(fid, state)| self.unlock_fid(shared, *fid, state, Release::Disconnected));
    }
}
