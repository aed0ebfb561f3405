//! What each reply does to the session.

use std::io;

use bytes::Bytes;
use rustix::io::Errno;
use zf_wire::consts::lock;
use zf_wire::{Fid, Header, Reply};

use super::call::{CallId, Effect};
use super::fids::Binding;
use super::{Scope, Session};
use crate::error::{Error, Result};
use crate::metadata::InodeId;

/// The server does not serve, and this attempt took effect nowhere.
const NOT_LEADER_CLEAN: u32 = 107;
/// The server does not serve, and the outcome is unknown.
const NOT_LEADER: u32 = 108;

pub(crate) fn is_not_leader(ecode: u32) -> bool {
    matches!(ecode, NOT_LEADER_CLEAN | NOT_LEADER)
}

impl Session {
    /// Fails if the connection is of no further use.
    pub fn receive(&mut self, frame: Bytes) -> io::Result<()> {
        let tag = usize::from(Header::decode(&frame).map_err(io::Error::other)?.tag.0);
        // A frame with no call is a sign of life.
        let Some(&id) = self.in_flight.get(tag) else { return Ok(()) };
        let result = match Reply::decode(&frame) {
            Ok((_, Reply::Lerror { ecode })) if is_not_leader(ecode) => {
                if ecode == NOT_LEADER_CLEAN {
                    self.calls[id.0].note_clean_refusal();
                }
                return Err(io::Error::other("the server no longer leads"));
            }
            Ok((_, Reply::Lerror { ecode })) => Err(self.refused(id, ecode)),
            Ok((_, reply)) => self.succeeded(id, &reply),
            Err(_) => Err(Error::Protocol),
        };
        if let (Err(error), Effect::Binds(fid)) = (&result, &self.calls[id.0].effect) {
            let state = &mut self.fids[*fid];
            let is_gone = state.ino.is_some() && error.errno() == Errno::NOENT;
            state.loss = Some(if is_gone { Error::HandleLost } else { error.clone() });
            (state.binding, state.refused_before) = (Binding::Unbound, self.last_serial);
        }
        self.in_flight.remove(tag);
        self.finish(id, result.map(|()| frame));
        Ok(())
    }

    fn refused(&mut self, id: CallId, ecode: u32) -> Error {
        let call = &self.calls[id.0];
        let errno = if (1..4096).contains(&ecode) { Errno::from_raw_os_error(ecode as i32) } else { Errno::IO };
        match (errno, &call.effect, call.uses) {
            (Errno::STALE, &Effect::Syncs(claim), [Some(fid), _]) => {
                let is_news = self.lineage.refute(claim);
                if claim.scope != Scope::Everything {
                    self.fids[fid].owes_loss = false;
                    if is_news {
                        self.fids.spread_loss(fid);
                    }
                }
                Error::WritesLost
            }
            // The call followed a request that failed to bind its fid, and that failure is the cause.
            (Errno::BADF, _, uses) => {
                uses.into_iter().flatten().find_map(|fid| self.fids[fid].loss.clone()).unwrap_or(errno.into())
            }
            _ => errno.into(),
        }
    }

    fn succeeded(&mut self, id: CallId, reply: &Reply<'_>) -> Result<()> {
        let call = &self.calls[id.0];
        let (effect, uses) = (call.effect.clone(), call.uses);
        let is_whole = !matches!(*reply, Reply::Write { count } if count as usize != call.payload.len());
        if call.mutation.is_some() {
            uses.into_iter().flatten().for_each(|fid| self.note_change(fid));
        }
        match (effect, *reply, uses) {
            (Effect::Binds(fid), _, _) => self.note_bound(fid, inode_in(reply).ok_or(Error::Protocol)?),
            (Effect::Locks(wanted), Reply::Lock { status: lock::GRANTED }, [Some(fid), _]) => {
                self.fids[fid].locks.insert(wanted.range, (wanted.exclusive, wanted.pid));
            }
            (Effect::Syncs(claim), Reply::Fsync {}, [Some(fid), _]) => {
                self.lineage.confirm(claim);
                if claim.scope != Scope::Everything && std::mem::take(&mut self.fids[fid].owes_loss) {
                    return Err(Error::WritesLost);
                }
            }
            _ => {}
        }
        if is_whole { Ok(()) } else { Err(Error::Protocol) }
    }

    fn note_bound(&mut self, fid: Fid, ino: InodeId) {
        let state = &mut self.fids[fid];
        (state.ino, state.binding, state.loss) = (Some(ino), Binding::Bound, None);
        if let Some(token) = state.early_change.take() {
            self.lineage.note_change_under(ino, token);
        }
    }

    fn note_change(&mut self, fid: Fid) {
        let state = &mut self.fids[fid];
        match state.ino {
            Some(ino) => self.lineage.note_change(ino),
            None => drop(state.early_change.get_or_insert(self.server.token)),
        }
        if let Some(claim) = self.lineage.take_trim()
            && let Ok(id) = self.submit_claim(fid, claim)
        {
            self.take(id);
        }
    }
}

fn inode_in(reply: &Reply<'_>) -> Option<InodeId> {
    match reply {
        Reply::Attach { qid } | Reply::Rebind { qid } => Some(InodeId(qid.path)),
        Reply::Lopenat { qid, .. } | Reply::Lopenatread { qid, .. } => Some(InodeId(qid.path)),
        Reply::Walkgetattr { stat, .. } | Reply::Lcreateattr { stat, .. } => Some(InodeId(stat.qid.path)),
        _ => None,
    }
}
