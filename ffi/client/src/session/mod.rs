//! All that outlives a connection: calls, fids and what is unsynced. It does no I/O and reads no clock.
//!
//! What a reply means for a later replay is noted here, as the reply is read. Were that left to the thread that waits for it,
//! a connection could break in between, and a lock would be missing from the next.

mod call;
mod fids;
mod lineage;
mod replies;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use rustix::io::Errno;
use slab::Slab;
use zf_wire::consts::{fsync, lock};
use zf_wire::{Dialect, Fid, Request, Str, Tag};

pub(crate) use self::call::CallId;
use self::call::{Call, Effect};
pub(crate) use self::fids::OpenFile;
use self::fids::{Binding, Fids};
use self::lineage::{Claim, Lineage, Scope};
pub(crate) use self::replies::is_not_leader;
use crate::error::{Error, Result, require};
use crate::link::Outbox;
use crate::locks::Lock;
use crate::metadata::InodeId;
use crate::options::Identity;

const MOST_IN_FLIGHT: usize = 1024;

/// What the first server granted, and every later one must.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub dialect: Dialect,
    pub msize: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Server {
    pub terms: Terms,
    pub token: u64,
    pub epoch: u64,
}

pub(crate) struct Session {
    /// The current server, or the last.
    pub server: Server,
    /// The inode that the client attached to.
    pub root: InodeId,
    fids: Fids,
    lineage: Lineage,
    calls: Slab<Call>,
    /// Calls that the current connection has not carried, in the order in which it will.
    backlog: VecDeque<CallId>,
    /// Their bytes, not counting those of calls that wait to be sent again.
    backlog_len: usize,
    /// The data of all writes that have no outcome yet.
    unanswered_len: usize,
    /// By tag.
    in_flight: Slab<CallId>,
    last_serial: u64,
    id_base: u128,
}

impl Session {
    pub fn new(server: Server, id_base: u128) -> Self {
        let (root, fids, mut lineage, calls, backlog, in_flight): (_, _, Lineage, _, _, _) = Default::default();
        lineage.follow(server.token);
        Self {
            server,
            root,
            fids,
            lineage,
            calls,
            backlog,
            backlog_len: 0,
            unanswered_len: 0,
            in_flight,
            last_serial: 0,
            id_base,
        }
    }

    /// A fid for a request to make, or with `ino` one to be bound when it is first used.
    pub fn add_fid(&mut self, who: Identity, ino: Option<InodeId>, open_flags: Option<u32>) -> Fid {
        self.fids.add(who, ino, open_flags)
    }

    pub fn release_fid(&mut self, fid: Fid) {
        let state = &mut self.fids[fid];
        state.users -= 1;
        match (state.users, state.binding) {
            (0, Binding::Unbound) => {
                // Its inode has stayed unknown, but a sync of everything must cover the change.
                if let Some(token) = state.early_change {
                    self.lineage.note_change_under(InodeId(u64::MAX), token);
                }
                self.fids.remove(fid);
            }
            (0, _) => {
                let clunk = self.own_call(&Request::Clunk { fid });
                self.backlog.push_back(clunk);
            }
            _ => {}
        }
    }

    /// The inode of a fid that has been made, and has not been lost for good.
    pub fn ino(&self, fid: Fid) -> Result<InodeId> {
        let state = &self.fids[fid];
        match &state.loss {
            Some(loss) if state.open_flags.is_some() || state.ino.is_none() => Err(loss.clone()),
            loss => state.ino.ok_or_else(|| loss.clone().unwrap_or(Error::HandleLost)),
        }
    }

    pub fn last_ino(&self, fid: Fid) -> Option<InodeId> {
        self.fids[fid].ino
    }

    /// The data of a Twrite goes in `payload`.
    pub fn submit(&mut self, request: &Request<'_>, payload: Bytes) -> Result<CallId> {
        let call = self.new_call(request, payload);
        require(self.server.terms.dialect.allows(call.kind), Errno::OPNOTSUPP)?;
        require(call.frame_len() <= self.server.terms.msize as usize, Errno::MSGSIZE)?;
        if let Request::Lock { fid, kind, lock, .. } = request {
            self.weaken_locks(*fid, *kind, Lock::from_wire(*kind, lock));
        }
        self.backlog_len += call.frame_len();
        self.unanswered_len += call.payload.len();
        let id = self.add_call(call);
        self.backlog.push_back(id);
        Ok(id)
    }

    /// A request that gives something up counts at once. Should its reply go missing, a replay would otherwise ask for more
    /// than we have, and take another client's good right for a loss.
    fn weaken_locks(&mut self, fid: Fid, kind: u8, wanted: Lock) {
        let held = &mut self.fids[fid].locks;
        match kind {
            lock::UNLOCK => held.remove(wanted.range),
            lock::READ if held.gaps(&wanted.range).next().is_none() => held.insert(wanted.range, (false, wanted.pid)),
            _ => {}
        }
    }

    /// An fsync of the changes that have been answered: those of the fid's inode, or with `everything` all.
    pub fn submit_sync(&mut self, fid: Fid, everything: bool) -> Result<CallId> {
        let scope = if everything { Scope::Everything } else { Scope::Inode(self.ino(fid)?) };
        self.submit_claim(fid, self.lineage.claim(scope))
    }

    fn submit_claim(&mut self, fid: Fid, claim: Claim) -> Result<CallId> {
        let flags = if claim.scope == Scope::Everything { 0 } else { fsync::INODE };
        let id = self.submit(&Request::Fsyncdur { fid, flags, token: claim.token }, Bytes::new())?;
        self.calls[id.0].effect = Effect::Syncs(claim);
        Ok(id)
    }

    /// Asks for a sign of life, ahead of whatever waits.
    pub fn ping(&mut self, now: Duration, out: &mut Outbox) {
        let ping = self.own_call(&Request::Getlineage {});
        self.launch(ping, now, out);
    }

    fn new_call(&mut self, request: &Request<'_>, payload: Bytes) -> Call {
        self.last_serial += 1;
        Call::new(request, payload, self.last_serial, self.id_base)
    }

    fn add_call(&mut self, call: Call) -> CallId {
        call.fids().for_each(|fid| self.fids[fid].users += 1);
        CallId(self.calls.insert(call))
    }

    fn own_call(&mut self, request: &Request<'_>) -> CallId {
        let mut call = self.new_call(request, Bytes::new());
        call.is_awaited = false;
        self.add_call(call)
    }

    pub fn is_answered(&self, id: CallId) -> bool {
        self.calls[id.0].outcome.is_some()
    }

    /// Ends the caller's interest. Returns the outcome if there is one.
    pub fn take(&mut self, id: CallId) -> Option<Result<Bytes>> {
        self.calls[id.0].is_awaited = false;
        self.is_answered(id).then(|| self.calls.remove(id.0).outcome)?
    }

    pub fn backlog_len(&self) -> usize {
        self.backlog_len
    }

    pub fn unanswered_len(&self) -> usize {
        self.unanswered_len
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub fn expects_reply(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub fn has_open_files(&self) -> bool {
        self.fids.any_open()
    }

    /// Moves as much of the backlog to `out` as may go now.
    pub fn transmit(&mut self, now: Duration, out: &mut Outbox) {
        self.backlog_len = 0;
        while self.in_flight.len() < MOST_IN_FLIGHT
            && let Some(id) = self.backlog.pop_front()
        {
            match self.prepare(id, now, out) {
                Ok(true) => self.launch(id, now, out),
                Ok(false) => return self.backlog.push_front(id),
                Err(error) => self.finish(id, Err(error)),
            }
        }
    }

    /// Binds the call's fids, and returns whether it may follow at once. ZeroFS would let it overtake them.
    fn prepare(&mut self, id: CallId, now: Duration, out: &mut Outbox) -> Result<bool> {
        let call = &self.calls[id.0];
        if call.is_overdue(now) {
            return Err(Error::OutcomeUnknown);
        }
        let (serial, mut all_bound) = (call.serial, true);
        for fid in call.uses.into_iter().flatten() {
            let state = &self.fids[fid];
            // A call whose fid has just been refused goes without: it may be a retry, which needs none.
            if state.binding == Binding::Unbound && (state.refused_before < serial || state.open_flags.is_some()) {
                let (inode, root, uname, n_uname) = (self.ino(fid)?.0, self.root.0, state.who.uname(), state.who.uid);
                assert!(state.open_flags.is_none(), "a replay restores every open fid or marks it lost");
                let rebind =
                    self.own_call(&Request::Rebind { fid, inode, root, flags: 0, uname: Str(&uname), n_uname });
                self.launch(rebind, now, out);
            }
            all_bound &= self.fids[fid].binding != Binding::Asked;
        }
        Ok(all_bound || self.server.terms.dialect == Dialect::F)
    }

    fn launch(&mut self, id: CallId, now: Duration, out: &mut Outbox) {
        let (tag, call) = (Tag(self.in_flight.insert(id) as u16), &mut self.calls[id.0]);
        call.write(tag, now, self.server.epoch, out);
        if let Effect::Binds(fid) = call.effect {
            self.fids[fid].binding = Binding::Asked;
        }
    }

    fn finish(&mut self, id: CallId, outcome: Result<Bytes>) {
        let call = &mut self.calls[id.0];
        call.outcome = Some(outcome);
        self.unanswered_len -= std::mem::take(&mut call.payload).len();
        let fids = call.fids();
        if let Effect::Clunks(fid) = call.effect {
            self.fids.remove(fid);
        }
        if !call.is_awaited {
            self.calls.remove(id.0);
        }
        fids.for_each(|fid| self.release_fid(fid));
    }

    /// The connection has ended. What it carried is to be sent again.
    pub fn disconnect(&mut self) {
        self.fids.unbind_all();
        self.backlog.extend(self.in_flight.drain());
        self.backlog.make_contiguous().sort_unstable_by_key(|id| self.calls[id.0].serial);
    }

    /// While there is no connection: ends the calls that are not to be sent on the next.
    pub fn expire(&mut self, now: Duration) {
        self.fail_backlog(Error::OutcomeUnknown, |call| !call.is_awaited || call.is_overdue(now));
    }

    pub fn close(&mut self) {
        self.disconnect();
        self.fail_backlog(Error::Closed, |_| true);
    }

    fn fail_backlog(&mut self, error: Error, fails: impl Fn(&Call) -> bool) {
        for id in std::mem::take(&mut self.backlog) {
            match fails(&self.calls[id.0]) {
                true => self.finish(id, Err(error.clone())),
                false => self.backlog.push_back(id),
            }
        }
    }

    /// They must come back through `end_replay`.
    pub fn begin_replay(&mut self) -> Vec<OpenFile> {
        self.fids.lend_open_files()
    }

    /// With a `server`, the replay has succeeded, and its connection is now the session's.
    pub fn end_replay(&mut self, files: Vec<OpenFile>, server: Option<Server>, now: Duration) {
        self.expire(now);
        for OpenFile { fid, loss, .. } in files {
            if server.is_some() {
                let state = &mut self.fids[fid];
                state.binding = if loss.is_none() { Binding::Bound } else { Binding::Unbound };
                state.loss = loss;
            }
            self.release_fid(fid);
        }
        if let Some(server) = server {
            self.server = server;
            self.lineage.follow(server.token);
        }
    }
}
