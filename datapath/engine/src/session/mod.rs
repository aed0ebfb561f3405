//! What 9P requests mean: a connection's dialect and fids, and each request in terms of the filesystem.
//!
//! A handler may stall and be run again, so it changes the session only after its last call that can.

mod call;
mod convert;
mod fids;
mod io;
mod listing;
mod locks;
mod mutations;
mod walks;
mod xattrs;

use zf_fs::{Errno, Kind, NewNode, Release, Result};
use zf_wire::consts::getattr;
use zf_wire::{DecodeError, Dialect, Envelope, MAX_MSIZE, MIN_MSIZE, Reply, Request, Str};

pub(crate) use self::call::{Body, Call, error_reply};
use self::convert::{device_node, qid};
pub(crate) use self::fids::Created;
use self::fids::Fids;
pub(crate) use self::listing::MAX_LISTING_LEN;
use crate::engine::Shared;
use crate::lock_grace::Replay;

pub(crate) struct Session {
    /// Tells this connection's locks from those of others.
    id: u64,
    /// `None` until Tversion has succeeded.
    dialect: Option<Dialect>,
    msize: u32,
    fids: Fids,
    replay: Replay,
    /// Its fsyncs since its last large write.
    light_syncs: u8,
}

impl Session {
    pub const VERSION_KIND: u8 = 100;
    const FLUSH_KIND: u8 = 108;

    pub fn new(id: u64) -> Self {
        Self { id, dialect: None, msize: MIN_MSIZE, fids: Fids::default(), replay: Replay::NotBegun, light_syncs: 0 }
    }

    #[inline]
    pub fn speaks_z(&self) -> bool {
        self.dialect.is_some_and(Dialect::includes_z)
    }

    pub fn msize(&self) -> u32 {
        self.msize
    }

    #[inline]
    pub fn decode<'a>(&self, kind: u8, frame: &'a [u8]) -> std::result::Result<(Envelope, Request<'a>), Errno> {
        let needs_no_dialect = matches!(kind, Self::VERSION_KIND | Self::FLUSH_KIND);
        let dialect = self.dialect.or(needs_no_dialect.then_some(Dialect::Plain)).ok_or(Errno::PROTO)?;
        if !dialect.allows(kind) {
            return Err(Errno::OPNOTSUPP);
        }
        // Never ENOSYS for a known type: FUSE would take the operation as unsupported for the life of the mount.
        Request::decode(frame, dialect)
            .map_err(|error| if matches!(error, DecodeError::UnknownType(_)) { Errno::NOSYS } else { Errno::INVAL })
    }

    /// On success the reply has been written. On failure nothing has.
    #[inline]
    pub fn run(&mut self, call: &mut Call<'_>, request: &Request<'_>) -> Result<()> {
        use Request::*;
        self.replay = self.replay.after(request);
        if self.replay == Replay::Underway && matches!(request, Rebind { .. } | Lopen { .. }) {
            call.shared().lock_grace.prolong(&**call.shared().fs.clock());
        }
        let reply = match *request {
            Version { msize, version } => self.version(call, msize, version.0)?,
            Auth { .. } => return Err(Errno::NOSYS.into()),
            Flush { .. } => Reply::Flush {},
            Getlineage {} => {
                let lineage = call.shared().lineage;
                Reply::Getlineage { token: lineage.token, writer_epoch: lineage.epoch.0.into() }
            }
            Statfs { fid } => self.statfs(call, fid)?,

            Attach { fid, uname, aname, n_uname, .. } => self.attach(call, fid, uname.0, aname.0, n_uname)?,
            Rebind { fid, inode, root, flags, uname, n_uname } => {
                self.rebind(call, fid, (inode, root), flags, (uname.0, n_uname))?
            }
            Walk { fid, newfid, names } => return self.walk(call, fid, newfid, names, false),
            Walkgetattr { fid, newfid, names } => return self.walk(call, fid, newfid, names, true),
            Clunk { fid } => self.clunk(call, fid)?,
            Getattr { fid, mask } => {
                let ino = self.fids.get(fid)?.ino;
                Reply::Getattr { valid: mask & getattr::ALL, stat: self.stat(&call.view(|txn| txn.getattr(ino))?) }
            }
            Readlink { fid } => return self.readlink(call, fid),

            Lopen { fid, flags } => Reply::Lopen { qid: qid(&self.open(call, fid, None, flags, None)?.0), iounit: 0 },
            Lopenat { fid, newfid, flags } => {
                Reply::Lopenat { qid: qid(&self.open(call, fid, Some(newfid), flags, None)?.0), iounit: 0 }
            }
            Lopenatread { fid, newfid, flags, count } => return self.open_and_read(call, fid, newfid, flags, count),
            Read { fid, offset, count } => return self.read(call, fid, offset, count),
            Write { fid, offset, data } => Reply::Write { count: self.write(call, fid, offset, data.0)? },
            Seek { fid, offset } => self.seek(call, fid, offset)?,
            Readdir { fid, cookie, count } => return self.readdir(call, fid, cookie, count),
            Readdirattr { fid, cookie, count } => return self.readdirattr(call, fid, cookie, count),
            Fsync { fid, .. } => self.fsync(call, Some(fid), 0)?,
            Fsyncdur { fid, flags, token } => self.fsync_with_lineage(call, fid, flags, token)?,
            Fallocate { fid, offset, length, mode } => self.fallocate(call, fid, offset, length, mode)?,

            Lcreate { fid, name, flags, mode, gid } => {
                let file = self.create_file(call, fid, None, name.0, flags, NewNode::new(Kind::File, mode, gid))?;
                Reply::Lcreate { qid: qid(&file), iounit: 0 }
            }
            Lcreateattr { dfid, newfid, name, flags, mode, gid } => {
                let file =
                    self.create_file(call, dfid, Some(newfid), name.0, flags, NewNode::new(Kind::File, mode, gid))?;
                Reply::Lcreateattr { iounit: 0, stat: self.stat(&file) }
            }
            Mkdir { dfid, name, mode, gid } | Mkdirattr { dfid, name, mode, gid } => {
                let dir = self.create(call, dfid, name.0, NewNode::new(Kind::Directory, mode, gid))?;
                match request {
                    Mkdir { .. } => Reply::Mkdir { qid: qid(&dir) },
                    _ => Reply::Mkdirattr { stat: self.stat(&dir) },
                }
            }
            Symlink { dfid, name, target, gid } | Symlinkattr { dfid, name, target, gid } => {
                let node = NewNode { target: target.0, ..NewNode::new(Kind::Symlink, 0o777, gid) };
                let symlink = self.create(call, dfid, name.0, node)?;
                match request {
                    Symlink { .. } => Reply::Symlink { qid: qid(&symlink) },
                    _ => Reply::Symlinkattr { stat: self.stat(&symlink) },
                }
            }
            Mknod { dfid, name, mode, major, minor, gid } | Mknodattr { dfid, name, mode, major, minor, gid } => {
                let node = self.create(call, dfid, name.0, device_node(mode, major, minor, gid)?)?;
                match request {
                    Mknod { .. } => Reply::Mknod { qid: qid(&node) },
                    _ => Reply::Mknodattr { stat: self.stat(&node) },
                }
            }
            Link { dfid, fid, name } => self.link(call, dfid, fid, name.0).map(|_| Reply::Link {})?,
            Linkattr { dfid, fid, name } => Reply::Linkattr { stat: self.stat(&self.link(call, dfid, fid, name.0)?) },
            Setattr { fid, set } => self.setattr(call, fid, &set).map(|_| Reply::Setattr {})?,
            Setattrattr { fid, set } => Reply::Setattrattr { stat: self.stat(&self.setattr(call, fid, &set)?) },
            Rename { fid, dfid, name } => self.rename(call, fid, dfid, name.0)?,
            Renameat { old_dfid, old_name, new_dfid, new_name } => {
                self.renameat(call, (old_dfid, old_name.0), (new_dfid, new_name.0), 0).map(|()| Reply::Renameat {})?
            }
            Renameat2 { old_dfid, old_name, new_dfid, new_name, flags } => {
                self.renameat(call, (old_dfid, old_name.0), (new_dfid, new_name.0), flags)?;
                Reply::Renameat2 {}
            }
            Unlinkat { dfid, name, flags } => self.unlinkat(call, dfid, name.0, flags)?,
            Remove { fid } => self.remove(call, fid)?,

            Lock { fid, kind, flags, lock } => self.lock(call, fid, kind, flags, &lock)?,
            Getlock { fid, kind, lock } => return self.getlock(call, fid, kind, &lock),
            Xattrwalk { fid, newfid, name } => self.xattrwalk(call, fid, newfid, name.0)?,
            Xattrcreate { fid, name, size, flags } => self.xattrcreate(call, fid, name.0, size, flags)?,
            Getxattr { fid, name } => return self.getxattr(call, fid, name.0),
            Setxattr { fid, name, flags, value } => self.setxattr(call, fid, name.0, flags, value.0)?,
            Removexattr { fid, name } => self.removexattr(call, fid, name.0)?,
        };
        call.reply(&reply)
    }

    fn version(&mut self, call: &Call<'_>, msize: u32, token: &[u8]) -> Result<Reply<'static>> {
        self.reset(call.shared());
        if msize < MIN_MSIZE {
            return Err(Errno::INVAL.into());
        }
        (self.dialect, self.msize) = (Dialect::from_token(token), msize.min(MAX_MSIZE));
        Ok(Reply::Version { msize: self.msize, version: Str(self.dialect.map_or(b"unknown", Dialect::token)) })
    }

    /// Drops all fids and locks. A Z client may come back for its open files.
    pub fn reset(&mut self, shared: &Shared) {
        let why = if self.speaks_z() { Release::Disconnected } else { Release::Closed };
        for (fid, state) in std::mem::take(&mut self.fids).into_all() {
            self.let_go(shared, fid, &state, why);
        }
        (self.dialect, self.msize) = (None, MIN_MSIZE);
    }
}
