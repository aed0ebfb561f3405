//! Requests on one inode.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use rustix::io::Errno;
use zf_wire::consts::{fallocate, getattr, open, rename, setattr, unlink, xattr};
use zf_wire::{Data, Dialect, Fid, List, Reply, Request, SetAttr, StatFs, Str};

use crate::client::Core;
use crate::error::{Result, require};
use crate::metadata::{Changes, InodeId, Listing, MAX_NAME_LEN, Metadata};
use crate::options::Identity;
use crate::paths::MAX_PATH_LEN;
use crate::pending::{Decode, Pending};

pub(crate) const MOST_NAMES_IN_WALK: usize = 16;
const MAX_XATTR_LEN: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Access {
    Read = open::RDONLY,
    Write = open::WRONLY,
    ReadWrite = open::RDWR,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum RenameMode {
    Replace = 0,
    NoReplace = rename::NOREPLACE,
    Exchange = rename::EXCHANGE,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum XattrMode {
    Either = 0,
    Create = xattr::CREATE,
    Replace = xattr::REPLACE,
}

/// The modes of fallocate(2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Allocation {
    Allocate = fallocate::ALLOCATE,
    PunchHole = fallocate::PUNCH_HOLE,
    Zero = fallocate::ZERO_RANGE,
    ZeroKeepingSize = fallocate::ZERO_RANGE_KEEP_SIZE,
}

/// A user's handle on an inode, which may be open. It is closed when its last clone is dropped.
///
/// A request that makes a node returns it at once, and others may use it without waiting for that answer. They fail if it does.
/// Symbolic links are never followed. What ZeroFS's server lacks fails there with EOPNOTSUPP.
#[derive(Clone)]
pub struct Node(Arc<Handle>);

/// Clones are equal, and other nodes of the same inode are not.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

struct Handle {
    core: Arc<Core>,
    /// `Fid::NONE` if the client was of no use when the node was made. Then it is of none now.
    fid: Fid,
    who: Identity,
}

impl Drop for Handle {
    fn drop(&mut self) {
        // A client that is closed has no fids to free.
        let _ = self.core.connection.with_session(|session| {
            session.release_fid(self.fid);
            Ok(())
        });
    }
}

/// Makes the decoder of a reply that has one shape.
macro_rules! decoder {
    ($pattern:pat => $value:expr) => {
        decoder!(_frame, $pattern => $value)
    };
    ($frame:ident, $pattern:pat => $value:expr) => {
        |reply, $frame, _| if let $pattern = reply { Some($value) } else { None }
    };
}
pub(crate) use decoder;

/// Longer text would not fit its field, so the server's limits are applied here.
fn text(text: &OsStr, limit: usize, too_long: Errno) -> Result<Str<'_>> {
    require(text.len() <= limit, too_long).map(|()| Str(text.as_bytes()))
}

fn entry_name(name: &OsStr) -> Result<Str<'_>> {
    text(name, MAX_NAME_LEN, Errno::NAMETOOLONG)
}

fn xattr_name(name: &OsStr) -> Result<Str<'_>> {
    require(!name.is_empty(), Errno::RANGE).and(text(name, MAX_NAME_LEN, Errno::RANGE))
}

impl Node {
    pub(crate) fn new(core: &Arc<Core>, who: Identity, ino: Option<InodeId>, access: Option<Access>) -> Self {
        let flags = access.map(|access| access as u32);
        let fid = core.connection.with_session(|session| Ok(session.add_fid(who.clone(), ino, flags)));
        Self(Arc::new(Handle { core: core.clone(), fid: fid.unwrap_or(Fid::NONE), who }))
    }

    fn derive(&self, access: Option<Access>) -> Self {
        Self::new(&self.0.core, self.0.who.clone(), None, access)
    }

    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.0.core
    }

    pub(crate) fn fid(&self) -> Fid {
        self.0.fid
    }

    /// The fid of a second node in a request.
    fn fid_of(&self, other: &Self) -> Result<Fid> {
        require(Arc::ptr_eq(self.core(), other.core()), Errno::XDEV).map(|()| other.fid())
    }

    pub(crate) fn call<T>(&self, request: Result<Request<'_>>, decode: Decode<T>) -> Pending<T> {
        Pending::start(self.core(), |session| session.submit(&request?, Bytes::new()), decode)
    }

    pub fn identity(&self) -> &Identity {
        &self.0.who
    }

    /// Fails if the request that makes the node has not succeeded, or if it was open and has been lost. It asks no server.
    pub fn ino(&self) -> Result<InodeId> {
        self.core().connection.with_session(|session| session.ino(self.fid()))
    }

    pub(crate) fn last_ino(&self) -> Option<InodeId> {
        self.core().connection.with_session(|session| Ok(session.last_ino(self.fid()))).ok()?
    }

    /// Whether the server runs the changes made through one node in order, and `metadata_after` after them. ZeroFS's does not.
    pub fn keeps_order(&self) -> bool {
        self.core().terms.dialect == Dialect::F
    }

    /// The most bytes of one `read` or `write`: a multiple of 4 KiB if the message size allows, and at most 1 MiB.
    pub fn max_transfer(&self) -> usize {
        let fits = Dialect::Z.max_write(self.core().terms.msize) as usize;
        if fits < 4096 { fits } else { (fits / 4096 * 4096).min(1 << 20) }
    }

    pub fn metadata(&self) -> Pending<Metadata> {
        self.getattr(getattr::BASIC)
    }

    /// Sees the effect of the earlier requests on this node, if the server keeps order.
    pub fn metadata_after(&self) -> Pending<Metadata> {
        self.getattr(getattr::BASIC | if self.keeps_order() { getattr::IN_ORDER } else { 0 })
    }

    fn getattr(&self, mask: u64) -> Pending<Metadata> {
        let request = Request::Getattr { fid: self.fid(), mask };
        self.call(Ok(request), decoder!(Reply::Getattr { stat, .. } => Metadata::from_wire(stat)))
    }

    pub fn change(&self, changes: &Changes) -> Pending<Metadata> {
        self.setattr(Ok(changes.wire()))
    }

    /// Also takes from a program the right to run as its owner or group, as a write or a chown does on Linux.
    /// With ZeroFS's server it first waits for the mode.
    pub fn change_dropping_privileges(&self, changes: &Changes) -> Pending<Metadata> {
        if self.keeps_order() {
            return self
                .setattr(Ok(SetAttr { valid: changes.wire().valid | setattr::DROP_PRIVILEGES, ..changes.wire() }));
        }
        self.setattr(self.metadata().wait().map(|file| {
            let privileges = file.mode & if file.mode & 0o010 != 0 { 0o6000 } else { 0o4000 };
            let without = (privileges != 0 && !file.is_dir()).then_some(file.permissions() & !privileges);
            Changes { permissions: changes.permissions.or(without), ..*changes }.wire()
        }))
    }

    fn setattr(&self, set: Result<SetAttr>) -> Pending<Metadata> {
        let request = set.map(|set| Request::Setattrattr { fid: self.fid(), set });
        self.call(request, decoder!(Reply::Setattrattr { stat } => Metadata::from_wire(stat)))
    }

    /// Follows up to 16 names.
    pub fn walk(&self, names: &[&OsStr]) -> (Self, Pending<Metadata>) {
        let (node, mut scratch) = (self.derive(None), BytesMut::new());
        let names = require(names.len() <= MOST_NAMES_IN_WALK, Errno::INVAL)
            .and_then(|()| names.iter().map(|name| entry_name(name)).collect::<Result<Vec<_>>>());
        let (fid, newfid, scratch) = (self.fid(), node.fid(), &mut scratch);
        let request = names.map(move |names| Request::Walkgetattr { fid, newfid, names: List::new(names, scratch) });
        (node, self.call(request, decoder!(Reply::Walkgetattr { stat, .. } => Metadata::from_wire(stat))))
    }

    pub fn open(&self, access: Access) -> (Self, Pending<()>) {
        let node = self.derive(Some(access));
        let request = Request::Lopenat { fid: self.fid(), newfid: node.fid(), flags: access as u32 };
        (node, self.call(Ok(request), decoder!(Reply::Lopenat { .. } => ())))
    }

    /// Opens for reading, and also gives the contents of a file of up to `limit` bytes.
    pub fn open_and_read(&self, limit: u32) -> (Self, Pending<Option<Bytes>>) {
        let node = self.derive(Some(Access::Read));
        let request = Request::Lopenatread { fid: self.fid(), newfid: node.fid(), flags: open::RDONLY, count: limit };
        let decode: Decode<_> =
            decoder!(frame, Reply::Lopenatread { eof, data, .. } => (eof != 0).then(|| frame.slice_ref(data.0)));
        (node, self.call(Ok(request), decode))
    }

    /// Creates a regular file in this directory, and opens it. The name must be free.
    pub fn create(&self, name: &OsStr, access: Access, permissions: u32) -> (Self, Pending<Metadata>) {
        let node = self.derive(Some(access));
        let (dfid, newfid, flags, gid) = (self.fid(), node.fid(), access as u32, self.0.who.gid);
        let request =
            entry_name(name).map(|name| Request::Lcreateattr { dfid, newfid, name, flags, mode: permissions, gid });
        (node, self.call(request, decoder!(Reply::Lcreateattr { stat, .. } => Metadata::from_wire(stat))))
    }

    pub fn mkdir(&self, name: &OsStr, permissions: u32) -> Pending<Metadata> {
        let (dfid, gid) = (self.fid(), self.0.who.gid);
        let request = entry_name(name).map(|name| Request::Mkdirattr { dfid, name, mode: permissions, gid });
        self.call(request, decoder!(Reply::Mkdirattr { stat } => Metadata::from_wire(stat)))
    }

    pub fn symlink(&self, name: &OsStr, target: &OsStr) -> Pending<Metadata> {
        let (dfid, gid, target) = (self.fid(), self.0.who.gid, text(target, MAX_PATH_LEN, Errno::NAMETOOLONG));
        let request = entry_name(name).and_then(|name| Ok(Request::Symlinkattr { dfid, name, target: target?, gid }));
        self.call(request, decoder!(Reply::Symlinkattr { stat } => Metadata::from_wire(stat)))
    }

    /// Makes a device, a FIFO or a socket, according to the type in `mode`.
    pub fn mknod(&self, name: &OsStr, mode: u32, rdev: u64) -> Pending<Metadata> {
        let (dfid, gid, major, minor) = (self.fid(), self.0.who.gid, rustix::fs::major(rdev), rustix::fs::minor(rdev));
        let request = entry_name(name).map(|name| Request::Mknodattr { dfid, name, mode, major, minor, gid });
        self.call(request, decoder!(Reply::Mknodattr { stat } => Metadata::from_wire(stat)))
    }

    /// Gives `file` a name in this directory.
    pub fn link(&self, name: &OsStr, file: &Self) -> Pending<Metadata> {
        let request =
            entry_name(name).and_then(|name| Ok(Request::Linkattr { dfid: self.fid(), fid: self.fid_of(file)?, name }));
        self.call(request, decoder!(Reply::Linkattr { stat } => Metadata::from_wire(stat)))
    }

    pub fn unlink(&self, name: &OsStr) -> Pending<()> {
        self.unlinkat(name, 0)
    }

    pub fn rmdir(&self, name: &OsStr) -> Pending<()> {
        self.unlinkat(name, unlink::REMOVE_DIR)
    }

    fn unlinkat(&self, name: &OsStr, flags: u32) -> Pending<()> {
        let request = entry_name(name).map(|name| Request::Unlinkat { dfid: self.fid(), name, flags });
        self.call(request, decoder!(Reply::Unlinkat {} => ()))
    }

    pub fn rename(&self, name: &OsStr, new_dir: &Self, new_name: &OsStr, mode: RenameMode) -> Pending<()> {
        let request = entry_name(name).and_then(|old_name| {
            let (old_dfid, new_dfid, new_name) = (self.fid(), self.fid_of(new_dir)?, entry_name(new_name)?);
            Ok(match mode {
                RenameMode::Replace => Request::Renameat { old_dfid, old_name, new_dfid, new_name },
                _ => Request::Renameat2 { old_dfid, old_name, new_dfid, new_name, flags: mode as u32 },
            })
        });
        self.call(request, decoder!(Reply::Renameat {} | Reply::Renameat2 {} => ()))
    }

    pub fn read_link(&self) -> Pending<OsString> {
        let request = Request::Readlink { fid: self.fid() };
        self.call(Ok(request), decoder!(Reply::Readlink { target } => OsStr::from_bytes(target.0).into()))
    }

    /// The entries of an open directory after `cookie`. Those from 0 begin with `.` and `..`.
    pub fn list(&self, cookie: u64) -> Pending<Listing> {
        let request = Request::Readdirattr { fid: self.fid(), cookie, count: Listing::asked_len(self.core().terms) };
        self.call(Ok(request), |reply, frame, terms| match reply {
            Reply::Readdirattr { data } => Listing::decode(data.0, frame, terms),
            _ => None,
        })
    }

    /// Gives less than `len` only at the end of the file.
    pub fn read(&self, offset: u64, len: usize) -> Pending<Bytes> {
        let request = require(len <= self.max_transfer(), Errno::MSGSIZE);
        let request = request.map(|()| Request::Read { fid: self.fid(), offset, count: len as u32 });
        self.call(request, decoder!(frame, Reply::Read { data } => frame.slice_ref(data.0)))
    }

    pub fn write(&self, offset: u64, data: Bytes) -> Pending<()> {
        let request = Request::Write { fid: self.fid(), offset, data: Data(&[]) };
        let fits = require(data.len() <= self.max_transfer(), Errno::MSGSIZE);
        let submit = |session: &mut crate::session::Session| fits.and_then(|()| session.submit(&request, data));
        Pending::start(self.core(), submit, decoder!(Reply::Write { .. } => ()))
    }

    pub fn allocate(&self, offset: u64, len: u64, how: Allocation) -> Pending<()> {
        let request = Request::Fallocate { fid: self.fid(), offset, length: len, mode: how as u32 };
        self.call(Ok(request), decoder!(Reply::Fallocate {} => ()))
    }

    /// The first bytes of an open file from `offset` on that are not in a hole, or else an empty range at its end. More data
    /// may follow the range at once.
    pub fn next_data(&self, offset: u64) -> Pending<Range<u64>> {
        self.call(Ok(Request::Seek { fid: self.fid(), offset }), decoder!(Reply::Seek { start, end } => start..end))
    }

    /// Makes this client's answered changes to the inode durable: a file's data and attributes, or a directory's entries.
    /// Fails with [`Error::WritesLost`](crate::Error::WritesLost) if a crash may have taken some.
    pub fn sync(&self) -> Pending<()> {
        Pending::start(self.core(), |session| session.submit_sync(self.fid(), false), decoder!(Reply::Fsync {} => ()))
    }

    /// Like `sync`, for the whole filesystem.
    pub fn sync_all(&self) -> Pending<()> {
        Pending::start(self.core(), |session| session.submit_sync(self.fid(), true), decoder!(Reply::Fsync {} => ()))
    }

    pub fn statfs(&self) -> Pending<StatFs> {
        self.call(Ok(Request::Statfs { fid: self.fid() }), decoder!(Reply::Statfs { statfs } => statfs))
    }

    pub fn xattr(&self, name: &OsStr) -> Pending<Bytes> {
        let request = xattr_name(name).map(|name| Request::Getxattr { fid: self.fid(), name });
        self.call(request, decoder!(frame, Reply::Getxattr { data } => frame.slice_ref(data.0)))
    }

    pub fn xattr_names(&self) -> Pending<Vec<OsString>> {
        let decode: Decode<_> = decoder!(Reply::Getxattr { data } => {
            let names = data.0.split(|&byte| byte == 0).filter(|name| !name.is_empty());
            names.map(|name| OsStr::from_bytes(name).into()).collect()
        });
        self.call(Ok(Request::Getxattr { fid: self.fid(), name: Str(&[]) }), decode)
    }

    pub fn set_xattr(&self, name: &OsStr, value: &[u8], mode: XattrMode) -> Pending<()> {
        let name = require(value.len() <= MAX_XATTR_LEN, Errno::TOOBIG).and(xattr_name(name));
        let request =
            name.map(|name| Request::Setxattr { fid: self.fid(), name, flags: mode as u32, value: Data(value) });
        self.call(request, decoder!(Reply::Setxattr {} => ()))
    }

    pub fn remove_xattr(&self, name: &OsStr) -> Pending<()> {
        let request = xattr_name(name).map(|name| Request::Removexattr { fid: self.fid(), name });
        self.call(request, decoder!(Reply::Removexattr {} => ()))
    }
}
