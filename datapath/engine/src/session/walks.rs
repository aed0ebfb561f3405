//! Requests that make and drop fids.

use std::mem;

use smallvec::SmallVec;
use zf_fs::{Credentials, Errno, Error, InodeId, Release, Result};
use zf_wire::consts::rebind;
use zf_wire::{Dialect, Fid, List, Qid, Reply, Str};

use super::convert::{credentials, qid, text_credentials};
use super::fids::{FidState, Identity, Mode};
use super::{Call, Session};
use crate::engine::Shared;

/// Clients send 16 at most. The reply to this many fits the smallest msize.
const MAX_WALK: usize = 256;

impl Session {
    pub(super) fn attach(
        &mut self,
        call: &mut Call<'_>,
        fid: Fid,
        uname: &[u8],
        aname: &[u8],
        n_uname: u32,
    ) -> Result<Reply<'static>> {
        self.fids.check_unused(fid)?;
        let who = text_credentials(uname, n_uname);
        let root = call.view(|txn| txn.attach(&who, aname))?;
        let identity = self.fids.identity(Identity { who, root: root.ino });
        self.fids.bind(fid, FidState { ino: root.ino, identity, reached_by: None, mode: Mode::Unopened });
        Ok(Reply::Attach { qid: qid(&root) })
    }

    pub(super) fn rebind(
        &mut self,
        call: &mut Call<'_>,
        fid: Fid,
        (ino, root): (u64, u64),
        flags: u8,
        (uname, n_uname): (&[u8], u32),
    ) -> Result<Reply<'static>> {
        let was_open = flags == rebind::REPLAY | rebind::OPENED;
        let is_replay = was_open || flags == rebind::REPLAY;
        if flags != 0 && !is_replay {
            return Err(Errno::INVAL.into());
        }
        self.fids.check_unused(fid)?;
        let (who, ino, root) = (credentials(uname, n_uname)?, InodeId(ino), InodeId(root));
        // Our client binds only what it has reached by a walk, or inherited. Like a descriptor, that outlasts the path.
        let anybody = Credentials::with_unknown_groups(0);
        let walker = if self.dialect == Some(Dialect::F) { &anybody } else { &who };
        let stat = call.view(|txn| txn.rebind(walker, root, ino, was_open));
        let stat = if is_replay { stat.map_err(stale_if_denied) } else { stat }?;
        let identity = self.fids.identity(Identity { who, root });
        let mode = if was_open { Mode::Reopening } else { Mode::Unopened };
        self.fids.bind(fid, FidState { ino, identity, reached_by: None, mode });
        Ok(Reply::Rebind { qid: qid(&stat) })
    }

    /// Twalk, which reports how far it got, or with `with_stat` Twalkgetattr, which is all or nothing.
    pub(super) fn walk(
        &mut self,
        call: &mut Call<'_>,
        fid: Fid,
        newfid: Fid,
        names: List<'_, Str<'_>>,
        with_stat: bool,
    ) -> Result<()> {
        let from = self.fids.source(fid, newfid)?;
        if names.len() > MAX_WALK {
            return Err(Errno::INVAL.into());
        }
        let mut qids: SmallVec<Qid, 16> = SmallVec::new();
        let walked = call.view(|txn| {
            qids.clear();
            let mut at = (if names.is_empty() { txn.getattr(from.ino) } else { txn.stat(from.ino) }?, from.reached_by);
            for name in names.iter() {
                at = txn.lookup(from.who(), from.identity.root, &at.0, name.0)?;
                qids.push(qid(&at.0));
            }
            Ok(at)
        });
        let stat = match walked {
            Ok((stat, reached_by)) => {
                let state = from.derive(stat.ino, reached_by, Mode::Unopened);
                self.fids.bind(newfid, state);
                with_stat.then(|| self.stat(&stat))
            }
            // A client takes a short walk for a missing name, so it must not stand for a failed read.
            Err(Error::Errno(errno)) if !with_stat && !qids.is_empty() && errno != Errno::IO => None,
            Err(error) => return Err(error),
        };
        let mut scratch = mem::take(&mut call.worker.scratch);
        let qids = List::new(qids, &mut scratch);
        call.reply(&stat.map_or(Reply::Walk { qids }, |stat| Reply::Walkgetattr { qids, stat }))?;
        call.worker.scratch = scratch;
        Ok(())
    }

    pub(super) fn clunk(&mut self, call: &mut Call<'_>, fid: Fid) -> Result<Reply<'static>> {
        let stored = self.store_xattr(call, fid);
        self.clunk_after(call, fid, stored).map(|()| Reply::Clunk {})
    }

    /// Drops `fid` whether or not the last work on it succeeded, unless that work has yet to be done.
    pub(super) fn clunk_after(&mut self, call: &Call<'_>, fid: Fid, work: Result<()>) -> Result<()> {
        if work != Err(Error::Stall)
            && let Some(state) = self.fids.remove(fid)
        {
            self.let_go(call.shared(), fid, &state, Release::Closed);
        }
        work
    }

    /// Releases what a fid that is going holds.
    pub(super) fn let_go(&self, shared: &Shared, fid: Fid, state: &FidState, why: Release) {
        if state.access().is_some() {
            self.unlock_fid(shared, fid, state, why);
            shared.fs.release(state.ino, why);
        }
    }
}

/// A client that is replaying its session gives up a handle on ESTALE, but starts over for ever on EACCES.
pub(super) fn stale_if_denied(error: Error) -> Error {
    if matches!(error, Error::Errno(Errno::ACCESS | Errno::NOTDIR)) { Errno::STALE.into() } else { error }
}
