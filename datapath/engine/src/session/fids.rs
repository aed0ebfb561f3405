//! A connection's fids.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use zf_fs::{Access, Credentials, Errno, InodeId, Link, Name, Result, XattrMode};
use zf_wire::Fid;

/// A mount keeps a fid for each inode that its kernel has cached.
const MAX_FIDS: usize = 1 << 22;
/// Each holds up to 64 KiB.
const MAX_XATTR_FIDS: usize = 256;

/// Who uses a fid, and the subtree that they attached to. Fids inherit it from the fid they came from.
#[derive(PartialEq)]
pub(super) struct Identity {
    pub who: Credentials,
    pub root: InodeId,
}

pub(super) struct FidState {
    pub ino: InodeId,
    pub identity: Arc<Identity>,
    /// The directory entry that the fid was walked through, for the requests that name no other.
    pub reached_by: Option<Link>,
    pub mode: Mode,
}

pub(super) enum Mode {
    Unopened,
    /// Unopened, but it was open on the client's previous connection.
    Reopening,
    Open {
        access: Access,
        may_have_locks: bool,
    },
    Xattr(Box<Xattr>),
}

pub(super) enum Xattr {
    Reading(Bytes),
    /// The attribute is set when the fid is clunked.
    Writing {
        name: Name,
        mode: XattrMode,
        len: usize,
        value: Vec<u8>,
    },
}

/// A fid that a create has opened.
pub(crate) struct Created {
    pub(super) fid: Fid,
    pub(super) ino: InodeId,
    /// The directory that the fid stood for until then, and the entry that it was reached by.
    pub(super) was: Option<(InodeId, Option<Link>)>,
}

impl FidState {
    pub fn who(&self) -> &Credentials {
        &self.identity.who
    }

    /// A fid with the same identity, on another inode or the same.
    pub fn derive(&self, ino: InodeId, reached_by: Option<Link>, mode: Mode) -> Self {
        Self { ino, identity: self.identity.clone(), reached_by, mode }
    }

    pub fn access(&self) -> Option<Access> {
        if let Mode::Open { access, .. } = self.mode { Some(access) } else { None }
    }

    pub fn is_unopened(&self) -> bool {
        matches!(self.mode, Mode::Unopened | Mode::Reopening)
    }

    /// The fid itself, if it is open with `needed`.
    pub fn open_for(&self, needed: Access) -> Result<&Self> {
        if self.access().is_some_and(|access| access.includes(needed)) { Ok(self) } else { Err(Errno::BADF.into()) }
    }
}

#[derive(Default)]
pub(super) struct Fids {
    states: HashMap<Fid, FidState>,
    xattr_count: usize,
    /// A mount states its identity anew for most fids, so the last one is shared.
    last_identity: Option<Arc<Identity>>,
}

impl Fids {
    #[inline]
    pub fn get(&self, fid: Fid) -> Result<&FidState> {
        self.states.get(&fid).ok_or(Errno::BADF.into())
    }

    pub fn get_mut(&mut self, fid: Fid) -> Result<&mut FidState> {
        self.states.get_mut(&fid).ok_or(Errno::BADF.into())
    }

    pub fn check_unused(&self, fid: Fid) -> Result<()> {
        if fid == Fid::NONE || self.states.contains_key(&fid) {
            Err(Errno::INVAL.into())
        } else if self.states.len() >= MAX_FIDS {
            Err(Errno::MFILE.into())
        } else {
            Ok(())
        }
    }

    /// The state of `fid`, if `newfid` is free to take the result of a request on it: unused, or `fid` itself unopened.
    pub fn source(&self, fid: Fid, newfid: Fid) -> Result<&FidState> {
        let state = self.get(fid)?;
        if newfid != fid {
            self.check_unused(newfid)?;
        } else if !state.is_unopened() {
            return Err(Errno::BUSY.into());
        }
        Ok(state)
    }

    pub fn check_room_for_xattr(&self) -> Result<()> {
        if self.xattr_count < MAX_XATTR_FIDS { Ok(()) } else { Err(Errno::MFILE.into()) }
    }

    pub fn bind(&mut self, fid: Fid, state: FidState) {
        self.xattr_count += usize::from(matches!(state.mode, Mode::Xattr(_)));
        let replaced = self.states.insert(fid, state);
        assert!(replaced.is_none_or(|replaced| replaced.is_unopened()), "an open fid is clunked, not replaced");
    }

    pub fn remove(&mut self, fid: Fid) -> Option<FidState> {
        self.states.remove(&fid).inspect(|state| self.xattr_count -= usize::from(matches!(state.mode, Mode::Xattr(_))))
    }

    pub fn identity(&mut self, identity: Identity) -> Arc<Identity> {
        let known = self.last_identity.take().filter(|last| **last == identity);
        self.last_identity.insert(known.unwrap_or_else(|| Arc::new(identity))).clone()
    }

    pub fn all(&self) -> impl Iterator<Item = (&Fid, &FidState)> {
        self.states.iter()
    }

    pub fn into_all(self) -> impl Iterator<Item = (Fid, FidState)> {
        self.states.into_iter()
    }
}
