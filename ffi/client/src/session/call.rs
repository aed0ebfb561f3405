//! One request, from when it is made until its outcome is taken, over however many connections.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use zf_wire::consts::lock;
use zf_wire::{Dialect, Envelope, Fid, Request, Tag};

use super::lineage::Claim;
use crate::error::Result;
use crate::link::Outbox;
use crate::locks::Lock;

/// Servers remember outcomes for 150 s. A later retry might take effect twice.
const RETRY_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CallId(pub(super) usize);

pub(super) struct Call {
    /// Calls are sent again in this order.
    pub serial: u64,
    head: BytesMut,
    pub kind: u8,
    pub payload: Bytes,
    /// The fids that the server must know beforehand. A mutation changes their inodes.
    pub uses: [Option<Fid>; 2],
    pub effect: Effect,
    pub mutation: Option<Mutation>,
    /// A call that nobody waits for is not sent again.
    pub is_awaited: bool,
    /// The whole frame of a reply that is no error.
    pub outcome: Option<Result<Bytes>>,
}

/// What a call means to the session, beyond its reply.
#[derive(Clone)]
pub(super) enum Effect {
    None,
    Binds(Fid),
    Clunks(Fid),
    Locks(Lock),
    Syncs(Claim),
}

pub(super) struct Mutation {
    op_id: u128,
    /// When the first attempt that may have taken effect was sent, and the epoch of the server that it went to.
    first: Option<(Duration, u64)>,
    is_retry: bool,
}

impl Call {
    /// `serial` is unique within the client, and `id_base` random.
    pub fn new(request: &Request<'_>, payload: Bytes, serial: u64, id_base: u128) -> Self {
        let mut head = BytesMut::with_capacity(128);
        request.encode_head(Tag::NONE, Dialect::F, Envelope::default(), payload.len(), &mut head);
        let (kind, (uses, effect)) = (request.kind(), roles(request));
        // An odd factor keeps ids distinct, and spreads them over the buckets of a server that takes them for random.
        let op_id = id_base.wrapping_add(serial.into()).wrapping_mul(0x2360_ED05_1FC6_5DA4_4385_DF64_9FCC_F645).max(1);
        let mutation = Dialect::F.has_envelope(kind).then_some(Mutation { op_id, first: None, is_retry: false });
        Self { serial, head, kind, payload, uses, effect, mutation, is_awaited: true, outcome: None }
    }

    pub fn frame_len(&self) -> usize {
        self.head.len() + self.payload.len()
    }

    /// The fids that may not be clunked while the call is under way.
    pub fn fids(&self) -> impl Iterator<Item = Fid> + use<> {
        let made = if let Effect::Binds(fid) = self.effect { Some(fid) } else { None };
        self.uses.into_iter().chain([made]).flatten()
    }

    pub fn is_overdue(&self, now: Duration) -> bool {
        self.mutation.as_ref().and_then(|mutation| mutation.first).is_some_and(|(sent, _)| now >= sent + RETRY_LIMIT)
    }

    pub fn write(&mut self, tag: Tag, now: Duration, epoch: u64, out: &mut Outbox) {
        let envelope = self.mutation.as_mut().map(|mutation| {
            mutation.is_retry = mutation.first.is_some();
            let (_, origin_epoch) = *mutation.first.get_or_insert((now, epoch));
            let flags = if mutation.is_retry { Envelope::RETRY } else { Envelope::FIRST };
            Envelope { op_id: mutation.op_id, flags, origin_epoch }
        });
        Request::encode_again(&self.head, tag, envelope, &mut out.tail);
        if !self.payload.is_empty() {
            out.push(self.payload.clone());
        }
    }

    /// The server has said that this attempt took effect nowhere. If it was the only one, the next is a first again.
    pub fn note_clean_refusal(&mut self) {
        if let Some(mutation) = self.mutation.as_mut().filter(|mutation| !mutation.is_retry) {
            mutation.first = None;
        }
    }
}

fn roles(request: &Request<'_>) -> ([Option<Fid>; 2], Effect) {
    use Request::*;
    let one = |fid| [Some(fid), None];
    match *request {
        Getlineage {} => ([None; 2], Effect::None),
        Attach { fid, .. } | Rebind { fid, .. } => ([None; 2], Effect::Binds(fid)),
        Clunk { fid } => ([None; 2], Effect::Clunks(fid)),
        Walkgetattr { fid, newfid, .. }
        | Lopenat { fid, newfid, .. }
        | Lopenatread { fid, newfid, .. }
        | Lcreateattr { dfid: fid, newfid, .. } => (one(fid), Effect::Binds(newfid)),
        Lock { fid, kind, lock, .. } if kind != lock::UNLOCK => {
            (one(fid), Effect::Locks(crate::locks::Lock::from_wire(kind, &lock)))
        }
        Linkattr { dfid: a, fid: b, .. }
        | Renameat { old_dfid: a, new_dfid: b, .. }
        | Renameat2 { old_dfid: a, new_dfid: b, .. } => ([Some(a), Some(b)], Effect::None),
        Mkdirattr { dfid, .. } | Symlinkattr { dfid, .. } | Mknodattr { dfid, .. } | Unlinkat { dfid, .. } => {
            (one(dfid), Effect::None)
        }
        Statfs { fid } | Readlink { fid } | Getattr { fid, .. } | Setattrattr { fid, .. } => (one(fid), Effect::None),
        Read { fid, .. } | Write { fid, .. } | Fallocate { fid, .. } | Seek { fid, .. } => (one(fid), Effect::None),
        Readdirattr { fid, .. } | Fsyncdur { fid, .. } | Lock { fid, .. } | Getlock { fid, .. } => {
            (one(fid), Effect::None)
        }
        Getxattr { fid, .. } | Setxattr { fid, .. } | Removexattr { fid, .. } => (one(fid), Effect::None),
        _ => unreachable!("the client never sends {request:?}"),
    }
}
