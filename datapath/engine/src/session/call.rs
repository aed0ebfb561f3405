//! One attempt at one request: its way to the filesystem, and to the reply.

use std::ops::Range;

use bytes::{Bytes, BytesMut};
use zf_fs::{Count, Errno, OpId, Operation, Outcome, Piece, Result, Stat, Txn};
use zf_log::{Claim, Payload};
use zf_wire::{Envelope, Reply, Tag};

use super::fids::Created;
use crate::engine::Shared;
use crate::reads::Reader;
use crate::worker::Worker;

pub(crate) struct Call<'a> {
    tag: Tag,
    kind: u8,
    envelope: Envelope,
    /// The data of a large write, which was sealed beforehand.
    pub(super) sealed: Option<&'a Payload>,
    out: &'a mut BytesMut,
    pub(super) worker: &'a mut Worker,
    /// What follows the reply's head.
    pub body: Body,
    /// What the reply claims of all that it depends on.
    pub claim: Claim,
    /// The fid that is taken back if the gate turns the reply into an error.
    pub created: Option<Created>,
}

pub(crate) enum Body {
    None,
    Bytes(Bytes),
    /// The worker's `pieces`. If they cannot be read, the reply is `on_failure` instead.
    FileData {
        on_failure: Reply<'static>,
        /// What was read, if the file may go on beyond it.
        leads_on: Option<(Reader, Range<u64>)>,
    },
}

pub(crate) fn error_reply(errno: Errno) -> Reply<'static> {
    Reply::Lerror { ecode: errno.raw_os_error() as u32 }
}

impl<'a> Call<'a> {
    #[inline]
    pub fn new(
        tag: Tag,
        kind: u8,
        envelope: Envelope,
        sealed: Option<&'a Payload>,
        out: &'a mut BytesMut,
        worker: &'a mut Worker,
    ) -> Self {
        Self { tag, kind, envelope, sealed, out, worker, body: Body::None, claim: Claim::Seen, created: None }
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.worker.shared
    }

    #[inline]
    pub(super) fn view<T>(&mut self, operation: impl FnMut(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        self.worker.shared.fs.view(&mut self.worker.cx, operation)
    }

    /// Runs a mutation, or recalls its outcome. Look fids up inside `mutation`: a retry's may have gone since.
    #[inline]
    pub(super) fn mutate(&mut self, mutation: impl FnMut(&mut Txn<'_>) -> Result<Outcome>) -> Result<Outcome> {
        self.mutate_with(Payload::EMPTY, mutation)
    }

    #[inline]
    pub(super) fn mutate_with(
        &mut self,
        payload: &Payload,
        mut mutation: impl FnMut(&mut Txn<'_>) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let Envelope { op_id, flags, .. } = self.envelope;
        let operation = match (op_id, flags) {
            (0, Envelope::FIRST) => None,
            (1.., Envelope::FIRST | Envelope::RETRY) => {
                Some(Operation { id: OpId(op_id.to_le_bytes()), kind: self.kind, is_retry: flags == Envelope::RETRY })
            }
            _ => return Err(Errno::STALE.into()),
        };
        let Worker { shared, cx, .. } = &mut *self.worker;
        // Within the mutation, so that the ledger is asked first, and remembers a refusal for a late duplicate.
        let checked = |txn: &mut Txn<'_>| shared.fs.require_copies().and_then(|()| mutation(txn));
        shared.fs.mutate(cx, operation, payload, checked).inspect(|_| self.claim = Claim::Done)
    }

    /// Stores a note of the server's own before the reply. No lack of copies refuses it, and a reader does without.
    pub(super) fn note(&mut self, mut note: impl FnMut(&mut Txn<'_>) -> Result<()>) -> Result<()> {
        let Worker { shared, cx, .. } = &mut *self.worker;
        if shared.fs.is_read_only() {
            return Ok(());
        }
        shared.fs.mutate(cx, None, Payload::EMPTY, |txn| note(txn).map(|()| Outcome::Done))?;
        self.claim = Claim::Stored;
        Ok(())
    }

    /// Like `mutate`, for a mutation whose outcome is an inode.
    #[inline]
    pub(super) fn mutate_inode(&mut self, mut mutation: impl FnMut(&mut Txn<'_>) -> Result<Stat>) -> Result<Stat> {
        match self.mutate(|txn| mutation(txn).map(Outcome::Inode))? {
            Outcome::Inode(stat) => Ok(stat),
            _ => unreachable!("the ledger checks that a receipt is for the same kind of request"),
        }
    }

    #[inline]
    pub(super) fn reply(&mut self, reply: &Reply<'_>) -> Result<()> {
        reply.encode(self.tag, self.out);
        Ok(())
    }

    /// Replies with `head`, whose payload is empty, and `payload` in its place.
    pub(super) fn reply_with_bytes(&mut self, head: &Reply<'_>, payload: Bytes) -> Result<()> {
        head.encode_head(self.tag, payload.len(), self.out);
        self.body = Body::Bytes(payload);
        Ok(())
    }

    pub(super) fn count_read(&self, len: usize) {
        self.worker.cx.tally.add(Count::Reads, 1);
        self.worker.cx.tally.add(Count::BytesRead, len as u64);
    }

    /// Replies with `head`, whose payload is empty, and the worker's `pieces` in its place.
    pub(super) fn reply_with_pieces(
        &mut self,
        head: &Reply<'_>,
        on_failure: Reply<'static>,
        asked: Option<(Reader, Range<u64>)>,
    ) -> Result<()> {
        let len = self.worker.pieces.iter().map(Piece::byte_count).sum();
        head.encode_head(self.tag, len, self.out);
        self.count_read(len);
        let leads_on = asked.filter(|(_, range)| len > 0 && len as u64 == range.end - range.start);
        self.body = Body::FileData { on_failure, leads_on };
        Ok(())
    }
}
