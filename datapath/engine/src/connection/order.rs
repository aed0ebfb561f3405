//! Which requests of a connection may overtake one that waits.
//!
//! 9P promises no order, but clients pipeline on a fid: a walk and then its use, appends and then an fsync, anything
//! and then the clunk. So a request stays behind earlier ones that change what its fids mean or hold.

use foldhash::HashMap;
use zf_wire::consts::getattr;
use zf_wire::{Fid, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    /// The request has run, and only its reply is outstanding.
    Answering,
    Shared,
    Exclusive,
    Closing,
}

impl Use {
    fn must_follow(self, earlier: Self) -> bool {
        match self {
            Self::Answering => false,
            Self::Shared => earlier >= Self::Exclusive,
            Self::Exclusive => earlier >= Self::Shared,
            Self::Closing => true,
        }
    }
}

/// The fids that one request names.
#[derive(Clone, Copy)]
pub(super) struct Claims([Option<(Fid, Use)>; 2]);

impl Claims {
    pub fn of(request: &Request<'_>) -> Self {
        use Request::*;
        let (shared, exclusive) = (|fid| Some((fid, Use::Shared)), |fid| Some((fid, Use::Exclusive)));
        Self(match *request {
            Version { .. } | Auth { .. } | Flush { .. } | Getlineage {} => [None, None],
            Clunk { fid } | Remove { fid } => [Some((fid, Use::Closing)), None],
            Getattr { fid, mask } if mask & getattr::IN_ORDER != 0 => [exclusive(fid), None],
            Getxattr { fid, .. } | Seek { fid, .. } => [shared(fid), None],
            Setxattr { fid, .. } | Removexattr { fid, .. } => [exclusive(fid), None],
            Statfs { fid } | Readlink { fid } | Getattr { fid, .. } | Read { fid, .. } => [shared(fid), None],
            Readdir { fid, .. } | Readdirattr { fid, .. } | Getlock { fid, .. } => [shared(fid), None],
            Fsync { fid, .. } | Fsyncdur { fid, .. } => [shared(fid), None],
            Symlink { dfid, .. } | Mknod { dfid, .. } | Mkdir { dfid, .. } | Unlinkat { dfid, .. } => {
                [shared(dfid), None]
            }
            Symlinkattr { dfid, .. } | Mknodattr { dfid, .. } | Mkdirattr { dfid, .. } => [shared(dfid), None],
            Link { dfid, fid, .. } | Linkattr { dfid, fid, .. } => [shared(dfid), shared(fid)],
            Renameat { old_dfid, new_dfid, .. } | Renameat2 { old_dfid, new_dfid, .. } => {
                [shared(old_dfid), shared(new_dfid)]
            }
            Rename { fid, dfid, .. } => [exclusive(fid), shared(dfid)],
            Attach { fid, .. } | Rebind { fid, .. } | Lopen { fid, .. } | Lcreate { fid, .. } => [exclusive(fid), None],
            Write { fid, .. } | Fallocate { fid, .. } | Lock { fid, .. } => [exclusive(fid), None],
            Setattr { fid, .. } | Setattrattr { fid, .. } | Xattrcreate { fid, .. } => [exclusive(fid), None],
            Walk { fid, newfid, .. }
            | Walkgetattr { fid, newfid, .. }
            | Xattrwalk { fid, newfid, .. }
            | Lopenat { fid, newfid, .. }
            | Lopenatread { fid, newfid, .. }
            | Lcreateattr { dfid: fid, newfid, .. } => [shared(fid), exclusive(newfid)],
        })
    }

    pub fn once_answering(self) -> Self {
        Self(self.0.map(|claim| claim.map(|(fid, _)| (fid, Use::Answering))))
    }
}

/// The strongest claim that any waiting request has on each fid.
#[derive(Default)]
pub(super) struct Order(HashMap<Fid, Use>);

impl Order {
    pub fn blocks(&self, claims: Claims) -> bool {
        claims.0.iter().flatten().any(|(fid, later)| self.0.get(fid).is_some_and(|earlier| later.must_follow(*earlier)))
    }

    pub fn add(&mut self, claims: Claims) {
        for (fid, claim) in claims.0.into_iter().flatten() {
            self.0.entry(fid).and_modify(|strongest| *strongest = claim.max(*strongest)).or_insert(claim);
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
