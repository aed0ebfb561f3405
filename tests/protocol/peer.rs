//! The raw client, with a short form for each request that several subjects need.

use std::io::{self, Write};
use std::ops::{Deref, DerefMut};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use bytes::BytesMut;
use zf_harness::{Client, Errno, ROOT, Server};
use zf_wire::consts::{open, setattr, unlink};
use zf_wire::{Data, Dialect, DirEntry, Envelope, Fid, Reply, Request, SetAttr, Stat, StatFs, Str, Tag};

use crate::support::PATIENCE;

pub type Answer<T = ()> = Result<T, Errno>;

/// A fid that no test binds.
pub const UNKNOWN: Fid = Fid(0x7777_7777);

pub struct Peer(pub Client);

/// A directory entry that outlives its reply.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub name: String,
    pub ino: u64,
    pub cookie: u64,
    pub dtype: u8,
    pub stat: Option<Stat>,
}

pub fn text(text: &str) -> Str<'_> {
    Str(text.as_bytes())
}

impl Peer {
    /// The superuser, in the Z dialect.
    pub fn root(server: &Server) -> Self {
        Self::user(server, 0)
    }

    pub fn user(server: &Server, uid: u32) -> Self {
        Self(Client::attach(server.address(), Dialect::Z, uid))
    }

    /// The superuser, in the dialect of v9fs.
    pub fn plain(server: &Server) -> Self {
        Self(Client::attach(server.address(), Dialect::Plain, 0))
    }

    /// Like `root`, through the server's Unix socket.
    pub fn over_unix(server: &Server, socket: &Path) -> Self {
        let (mut client, stream) = (Client::dial(server.address()), UnixStream::connect(socket).unwrap());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        // The client only reads and writes, which is the same on both kinds of socket.
        client.socket = OwnedFd::from(stream).into();
        let mut peer = Self(client);
        peer.start_over(1 << 20);
        peer
    }

    /// Negotiates the Z dialect afresh, and attaches the superuser on [`ROOT`].
    pub fn start_over(&mut self, msize: u32) {
        let version = Str(Dialect::Z.token());
        assert_eq!(self.call(Request::Version { msize, version }), Ok(Reply::Version { msize, version }));
        (self.0.dialect, self.0.msize) = (Dialect::Z, msize);
        self.ask(Request::Attach { fid: ROOT, afid: Fid::NONE, uname: text(""), aname: text(""), n_uname: 0 }).unwrap();
    }

    /// For a request of which only success or failure matters.
    pub fn ask(&mut self, request: Request<'_>) -> Answer {
        self.call(request).map(drop)
    }

    /// Sends the requests in one piece, tagged by their position, and reads no reply.
    pub fn pipeline<'a>(&mut self, requests: impl IntoIterator<Item = Request<'a>>) -> io::Result<()> {
        let mut frames = BytesMut::new();
        for (tag, request) in (0..).zip(requests) {
            request.encode(Tag(tag), self.dialect, Envelope::default(), &mut frames);
        }
        self.socket.write_all(&frames)
    }

    /// The tags of the next `count` replies in order of arrival. None of them may be an error.
    #[track_caller]
    pub fn successes(&mut self, count: usize) -> Vec<u16> {
        let mut tags = Vec::new();
        while tags.len() < count {
            match self.receive().unwrap() {
                (Tag::NONE, _) => {} // A sign of life.
                (tag, Reply::Lerror { ecode }) => panic!("{tag:?} failed with errno {ecode}"),
                (tag, _) => tags.push(tag.0),
            }
        }
        tags
    }

    /// Runs many requests, a batch at a time so that neither side blocks on a full socket.
    pub fn run_all(&mut self, requests: &[Request<'_>]) {
        for batch in requests.chunks(128) {
            self.pipeline(batch.iter().copied()).unwrap();
            self.successes(batch.len());
        }
    }

    #[track_caller]
    pub fn assert_closed(&mut self) {
        let next = self.receive().map_err(|error| error.kind());
        assert!(matches!(next, Err(io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset)), "{next:?}");
    }

    pub fn attach_to(&mut self, aname: &str, uid: u32) -> Answer<Fid> {
        let fid = self.new_fid();
        self.ask(Request::Attach { fid, afid: Fid::NONE, uname: text(""), aname: text(aname), n_uname: uid })?;
        Ok(fid)
    }

    pub fn rebind(&mut self, inode: u64, root: u64, flags: u8, (uname, uid): (&[u8], u32)) -> Answer<Fid> {
        let fid = self.new_fid();
        let reply = self.call(Request::Rebind { fid, inode, root, flags, uname: Str(uname), n_uname: uid })?;
        assert!(matches!(reply, Reply::Rebind { qid } if qid.path == inode), "{reply:?}");
        Ok(fid)
    }

    pub fn ino(&mut self, fid: Fid) -> Answer<u64> {
        Ok(self.stat(fid)?.qid.path)
    }

    pub fn stat_at(&mut self, dir: Fid, path: &str) -> Answer<Stat> {
        let fid = self.walk(dir, path)?;
        let stat = self.stat(fid);
        self.clunk(fid).and(stat)
    }

    /// Creates a file with `data`, and returns it open for reading and writing.
    pub fn put(&mut self, dir: Fid, name: &str, data: &[u8]) -> Answer<Fid> {
        let fid = self.create(dir, name, 0o644)?;
        self.write(fid, 0, data).map(|()| fid)
    }

    /// As much of a file as one reply holds.
    pub fn contents(&mut self, dir: Fid, path: &str) -> Answer<Vec<u8>> {
        let fid = self.open(dir, path, open::RDONLY)?;
        let data = self.read(fid, 0, u32::MAX);
        self.clunk(fid).and(data)
    }

    pub fn setattr(&mut self, fid: Fid, set: SetAttr) -> Answer<Stat> {
        self.ask(Request::Setattr { fid, set })?;
        self.stat(fid)
    }

    pub fn chmod(&mut self, fid: Fid, mode: u32) -> Answer<Stat> {
        self.setattr(fid, SetAttr { valid: setattr::MODE, mode, ..SetAttr::default() })
    }

    pub fn chown(&mut self, fid: Fid, uid: Option<u32>, gid: Option<u32>) -> Answer<Stat> {
        let valid = uid.map_or(0, |_| setattr::UID) | gid.map_or(0, |_| setattr::GID);
        self.setattr(fid, SetAttr { valid, uid: uid.unwrap_or(0), gid: gid.unwrap_or(0), ..SetAttr::default() })
    }

    pub fn truncate(&mut self, fid: Fid, size: u64) -> Answer<Stat> {
        self.setattr(fid, resize(size))
    }

    pub fn fallocate(&mut self, fid: Fid, offset: u64, length: u64, mode: u32) -> Answer {
        self.ask(Request::Fallocate { fid, offset, length, mode })
    }

    pub fn link(&mut self, fid: Fid, dfid: Fid, name: &str) -> Answer {
        self.ask(Request::Link { dfid, fid, name: text(name) })
    }

    pub fn symlink(&mut self, dfid: Fid, name: &str, target: &str) -> Answer<Fid> {
        self.ask(Request::Symlink { dfid, name: text(name), target: text(target), gid: 0 })?;
        self.walk(dfid, name)
    }

    pub fn unlink(&mut self, dfid: Fid, name: &str) -> Answer {
        self.ask(Request::Unlinkat { dfid, name: text(name), flags: 0 })
    }

    pub fn rmdir(&mut self, dfid: Fid, name: &str) -> Answer {
        self.ask(Request::Unlinkat { dfid, name: text(name), flags: unlink::REMOVE_DIR })
    }

    pub fn rename(&mut self, old_dfid: Fid, old_name: &str, new_dfid: Fid, new_name: &str) -> Answer {
        self.ask(Request::Renameat { old_dfid, old_name: text(old_name), new_dfid, new_name: text(new_name) })
    }

    pub fn statfs(&mut self) -> StatFs {
        let Ok(Reply::Statfs { statfs }) = self.call(Request::Statfs { fid: ROOT }) else { panic!("not Rstatfs") };
        statfs
    }

    /// The blocks of 4 KiB and the inodes that are in use.
    pub fn usage(&mut self) -> (u64, u64) {
        let statfs = self.statfs();
        (statfs.blocks - statfs.bfree, statfs.files - statfs.ffree)
    }

    /// The entries in the reply to a Treaddir or Treaddirattr.
    pub fn entries(&mut self, request: Request<'_>) -> Answer<Vec<Entry>> {
        let (mut payload, with_stat) = match self.call(request)? {
            Reply::Readdir { data: Data(payload) } => (payload, false),
            Reply::Readdirattr { data: Data(payload) } => (payload, true),
            other => panic!("not a listing: {other:?}"),
        };
        let mut entries = Vec::new();
        while !payload.is_empty() {
            let DirEntry { qid, cookie, dtype, name, stat } = DirEntry::decode(&mut payload, with_stat).unwrap();
            entries.push(Entry { name: String::from_utf8_lossy(name).into(), ino: qid.path, cookie, dtype, stat });
        }
        Ok(entries)
    }
}

pub fn resize(size: u64) -> SetAttr {
    SetAttr { valid: setattr::SIZE, size, ..SetAttr::default() }
}

impl Deref for Peer {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0
    }
}

impl DerefMut for Peer {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.0
    }
}
