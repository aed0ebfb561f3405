//! Single 9P exchanges, with the checks that every reply must pass.

use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use bytes::BytesMut;
use rustix::process::{getgid, getuid};
use zf_wire::consts::{fsync, getattr, open};
use zf_wire::{Data, Dialect, DirEntry, Envelope, Fid, List, Qid, Reply, Request, Stat, Str, Tag};

use super::Endpoint;
use super::alarms::{Alarm, Alarms};
use super::connection::{Connection, Session};
use crate::pattern::{BLOCK, Expected, Pattern};

/// The root of the attach.
pub const ROOT: Fid = Fid(0);
/// Fids below this are the caller's to assign; the rest belong to lanes.
const FIRST_LANE_FID: u32 = 16;

thread_local! {
    /// Where the names of a Twalk are encoded, on their way to the outbox.
    static WALK_SCRATCH: std::cell::RefCell<BytesMut> = Default::default();
}

/// The right to have one request in flight on a connection.
#[derive(Clone, Copy)]
pub struct Lane<'a> {
    link: &'a Connection,
    alarms: &'a Alarms,
    /// The connection's position among the client's.
    pub connection: usize,
    /// The lane's position among the connection's.
    pub index: usize,
}

impl<'a> Lane<'a> {
    pub(super) fn new(link: &'a Connection, alarms: &'a Alarms, connection: usize, index: usize) -> Self {
        Self { link, alarms, connection, index }
    }

    /// The one fid that is this lane's own. Walks and creates bind it, and it must be clunked before the next.
    pub fn fid(self) -> Fid {
        Fid(FIRST_LANE_FID + self.index as u32)
    }

    /// Returns the time at which it woke.
    pub async fn sleep_until(self, due: Instant) -> Result<Instant> {
        self.alarms.set(Alarm { due, connection: self.connection, lane: self.index });
        suspend().await;
        let now = Instant::now();
        ensure!(now >= due, "a reply has tag {}, which is not in use", self.index);
        Ok(now)
    }

    pub(super) fn session(self) -> Session {
        self.link.session.get()
    }

    /// The most data to move in one message: whole blocks, so that a split transfer stays aligned.
    fn max_payload(self) -> u64 {
        u64::from(Dialect::Z.max_write(self.session().msize)) / BLOCK * BLOCK
    }

    fn send(self, request: &Request<'_>, payload_len: usize) {
        let Session { dialect, writer_epoch, .. } = self.session();
        let tag = if matches!(request, Request::Version { .. }) { Tag::NONE } else { Tag(self.index as u16) };
        let op_id = if dialect.has_envelope(request.kind()) { fastrand::u128(..) } else { 0 };
        let envelope = Envelope { op_id, flags: Envelope::FIRST, origin_epoch: writer_epoch };
        request.encode_head(tag, dialect, envelope, payload_len, &mut self.link.outbox.borrow_mut().buffer);
    }

    /// Waits for the reply to the request just sent, and shows it to `read` unless it is an Rlerror.
    async fn receive<T>(self, read: impl FnOnce(Reply<'_>) -> Result<T>) -> Result<T> {
        suspend().await;
        match Reply::decode(self.link.inbox.borrow().frame())?.1 {
            Reply::Lerror { ecode } => Err(io::Error::from_raw_os_error(ecode as i32).into()),
            reply => read(reply),
        }
    }

    async fn call<T>(self, request: Request<'_>, read: impl FnOnce(Reply<'_>) -> Result<T>) -> Result<T> {
        self.send(&request, 0);
        self.receive(read).await.with_context(|| format!("{request:?}"))
    }

    /// Makes a request whose reply has nothing to check but its type.
    pub async fn perform(self, request: Request<'_>) -> Result<()> {
        let kind =
            if matches!(request, Request::Fsyncdur { .. }) { Reply::Fsync {}.kind() } else { request.kind() + 1 };
        self.call(request, |reply| if reply.kind() == kind { Ok(()) } else { unexpected(reply) }).await
    }

    pub(super) async fn attach(self, endpoint: &Endpoint) -> Result<()> {
        let dialect = endpoint.dialect;
        let version = Request::Version { msize: endpoint.msize, version: Str(dialect.token()) };
        let msize = self.call(version, |reply| match reply {
            Reply::Version { msize, version } if version.0 == dialect.token() => Ok(msize),
            _ => bail!("the server does not speak {}", dialect.token().escape_ascii()),
        });
        let msize = msize.await?;
        ensure!((2 * BLOCK as u32..=endpoint.msize).contains(&msize), "the server granted an msize of {msize}");
        let (lineage_token, writer_epoch) = if dialect == Dialect::Z { self.lineage().await? } else { (0, 0) };
        self.link.session.set(Session { dialect, msize, lineage_token, writer_epoch, canned: endpoint.canned });

        let (uname, aname) = (Str(b""), Str(endpoint.aname.as_bytes()));
        self.perform(Request::Attach { fid: ROOT, afid: Fid::NONE, uname, aname, n_uname: getuid().as_raw() }).await
    }

    async fn lineage(self) -> Result<(u64, u64)> {
        self.call(Request::Getlineage {}, |reply| match reply {
            Reply::Getlineage { token, writer_epoch } => Ok((token, writer_epoch)),
            other => unexpected(other),
        })
        .await
    }

    pub async fn walk_to(self, fid: Fid, path: &[&[u8]], newfid: Fid) -> Result<()> {
        WALK_SCRATCH.with_borrow_mut(|scratch| {
            self.send(&Request::Walk { fid, newfid, names: List::new(path.iter().copied().map(Str), scratch) }, 0);
        });
        self.receive(|reply| match reply {
            Reply::Walk { qids } if qids.len() == path.len() => Ok(()),
            Reply::Walk { qids } => bail!("only {} of the names exist", qids.len()),
            other => unexpected(other),
        })
        .await
        .with_context(|| format!("walk from {fid:?} to \"{}\"", path.join(&b'/').escape_ascii()))
    }

    /// Binds the lane's fid to `path` below `from`.
    pub async fn walk(self, from: Fid, path: &[&[u8]]) -> Result<Fid> {
        self.walk_to(from, path, self.fid()).await.map(|()| self.fid())
    }

    pub async fn clunk(self, fid: Fid) -> Result<()> {
        self.perform(Request::Clunk { fid }).await
    }

    pub async fn open_for_reading(self, fid: Fid) -> Result<()> {
        self.perform(Request::Lopen { fid, flags: open::RDONLY }).await
    }

    pub async fn getattr(self, fid: Fid) -> Result<Stat> {
        self.call(Request::Getattr { fid, mask: getattr::BASIC }, |reply| match reply {
            Reply::Getattr { stat, .. } => Ok(stat),
            other => unexpected(other),
        })
        .await
    }

    pub async fn mkdir(self, dfid: Fid, name: &[u8]) -> Result<()> {
        self.perform(Request::Mkdir { dfid, name: Str(name), mode: 0o755, gid: gid() }).await
    }

    /// Creates a file in the directory of `fid`, which then stands for the file, open for reading and writing.
    pub async fn create(self, fid: Fid, name: &[u8]) -> Result<Qid> {
        let request = Request::Lcreate { fid, name: Str(name), flags: open::RDWR, mode: 0o644, gid: gid() };
        self.call(request, |reply| match reply {
            Reply::Lcreate { qid, .. } => Ok(qid),
            other => unexpected(other),
        })
        .await
    }

    pub async fn fsync(self, fid: Fid) -> Result<()> {
        let Session { dialect, lineage_token: token, .. } = self.session();
        self.perform(match dialect {
            Dialect::Plain => Request::Fsync { fid, datasync: 0 },
            Dialect::Z | Dialect::F => Request::Fsyncdur { fid, flags: fsync::INODE, token },
        })
        .await
    }

    /// Cuts a transfer into the offsets and lengths of its messages.
    fn split(self, offset: u64, len: u64) -> impl Iterator<Item = (u64, u64)> {
        let (end, step) = (offset + len, self.max_payload());
        (offset..end).step_by(step as usize).map(move |at| (at, step.min(end - at)))
    }

    pub async fn write(self, fid: Fid, pattern: Pattern, offset: u64, len: u64) -> Result<()> {
        for (offset, len) in self.split(offset, len) {
            self.send(&Request::Write { fid, offset, data: Data(&[]) }, len as usize);
            for piece in pattern.pieces(offset, len) {
                let mut outbox = self.link.outbox.borrow_mut();
                outbox.buffer.extend_from_slice(piece.stamp());
                outbox.push(piece.body);
            }
            self.receive(|reply| match reply {
                Reply::Write { count } if u64::from(count) == len => Ok(()),
                Reply::Write { count } => bail!("the server took {count} bytes"),
                other => unexpected(other),
            })
            .await
            .with_context(|| format!("write of {len} bytes at {offset} to {fid:?}"))?;
        }
        Ok(())
    }

    /// Reads a range and checks that all of it is there and is as `expected`.
    pub async fn read(self, fid: Fid, expected: impl Expected, offset: u64, len: u64) -> Result<()> {
        for (offset, len) in self.split(offset, len) {
            self.call(Request::Read { fid, offset, count: len as u32 }, |reply| match reply {
                Reply::Read { data } if data.0.len() as u64 != len => bail!("the server gave {} bytes", data.0.len()),
                Reply::Read { .. } if self.session().canned => Ok(()),
                Reply::Read { data } => expected.verify(offset, data.0),
                other => unexpected(other),
            })
            .await?;
        }
        Ok(())
    }

    /// Shows `visit` the entries after `cookie` that fit one reply. Returns the next cookie, or `None` at the end.
    pub async fn readdir(
        self,
        fid: Fid,
        cookie: u64,
        mut visit: impl FnMut(DirEntry<'_>) -> Result<()>,
    ) -> Result<Option<u64>> {
        self.call(Request::Readdir { fid, cookie, count: self.max_payload() as u32 }, |reply| {
            let Reply::Readdir { data: Data(mut entries) } = reply else { return unexpected(reply) };
            let mut next = None;
            while !entries.is_empty() {
                let entry = DirEntry::decode(&mut entries, false)?;
                next = Some(entry.cookie);
                visit(entry)?;
            }
            Ok(next)
        })
        .await
    }
}

/// Waits until the lane is resumed.
async fn suspend() {
    let mut resumed = false;
    poll_fn(|_| if std::mem::replace(&mut resumed, true) { Poll::Ready(()) } else { Poll::Pending }).await;
}

fn unexpected<T>(reply: Reply<'_>) -> Result<T> {
    bail!("the reply has the wrong type, {}", reply.kind())
}

fn gid() -> u32 {
    static GID: std::sync::LazyLock<u32> = std::sync::LazyLock::new(|| getgid().as_raw());
    *GID
}
