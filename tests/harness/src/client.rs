//! A blocking 9P client that sends exactly what it is told to.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::BytesMut;
use rustix::io::Errno;
use zf_wire::consts::getattr;
use zf_wire::{Data, Dialect, DirEntry, Envelope, Fid, List, Reply, Request, Stat, Str, Tag};

/// The fid that [`Client::attach`] binds.
pub const ROOT: Fid = Fid(0);
/// Only a server that hangs takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Client {
    pub socket: TcpStream,
    pub dialect: Dialect,
    pub msize: u32,
    frame: Vec<u8>,
    last_fid: u32,
}

impl Client {
    /// A connection on which nothing has been sent.
    pub fn dial(address: &str) -> Self {
        Self::over(TcpStream::connect(address).expect("the server accepts"))
    }

    /// A connection that has negotiated `dialect` and the largest msize.
    pub fn connect(address: &str, dialect: Dialect) -> Self {
        Self::dial(address).negotiate(dialect).expect("Tversion succeeds")
    }

    /// For a server that may not be there, which is `ENOTCONN`.
    pub fn try_connect(address: &str, dialect: Dialect) -> Result<Self, Errno> {
        Self::over(TcpStream::connect(address).or(Err(Errno::NOTCONN))?).negotiate(dialect)
    }

    /// A connection on which [`ROOT`] is the root directory, for user `uid`.
    pub fn attach(address: &str, dialect: Dialect, uid: u32) -> Self {
        Self::try_attach(address, dialect, uid).expect("Tattach succeeds")
    }

    /// For a server that may have gone, which is `ENOTCONN`.
    pub fn try_attach(address: &str, dialect: Dialect, uid: u32) -> Result<Self, Errno> {
        let mut client = Self::try_connect(address, dialect)?;
        client.call(Request::Attach { fid: ROOT, afid: Fid::NONE, uname: Str(b""), aname: Str(b""), n_uname: uid })?;
        Ok(client)
    }

    fn over(socket: TcpStream) -> Self {
        socket.set_nodelay(true).and_then(|()| socket.set_read_timeout(Some(PATIENCE))).expect("socket options");
        Self { socket, dialect: Dialect::Plain, msize: 0, frame: Vec::new(), last_fid: ROOT.0 }
    }

    fn negotiate(mut self, dialect: Dialect) -> Result<Self, Errno> {
        let reply = self.call(Request::Version { msize: u32::MAX, version: Str(dialect.token()) })?;
        let Reply::Version { msize, .. } = reply else { panic!("Tversion gave {reply:?}") };
        Ok(Self { dialect, msize, ..self })
    }

    pub fn new_fid(&mut self) -> Fid {
        self.last_fid += 1;
        Fid(self.last_fid)
    }

    pub fn send(&mut self, tag: Tag, envelope: Envelope, request: Request<'_>) -> io::Result<()> {
        let mut frame = BytesMut::new();
        request.encode(tag, self.dialect, envelope, &mut frame);
        self.socket.write_all(&frame)
    }

    /// The next frame, whatever its tag.
    pub fn receive(&mut self) -> io::Result<(Tag, Reply<'_>)> {
        self.read_frame()?;
        Ok(Reply::decode(&self.frame).expect("the reply is well formed"))
    }

    fn read_frame(&mut self) -> io::Result<()> {
        let mut len = [0; 4];
        self.socket.read_exact(&mut len)?;
        self.frame.clear();
        self.frame.extend(len);
        self.frame.resize(u32::from_le_bytes(len) as usize, 0);
        self.socket.read_exact(&mut self.frame[4..])
    }

    pub fn call(&mut self, request: Request<'_>) -> Result<Reply<'_>, Errno> {
        self.call_as(Envelope::default(), request)
    }

    /// One request and its reply. A broken connection is `ENOTCONN`.
    pub fn call_as(&mut self, envelope: Envelope, request: Request<'_>) -> Result<Reply<'_>, Errno> {
        const TAG: Tag = Tag(1);
        let broken = |error: io::Error| {
            assert_ne!(error.kind(), io::ErrorKind::WouldBlock, "the server hangs");
            Errno::NOTCONN
        };
        self.send(TAG, envelope, request).map_err(broken)?;
        // Signs of life have no tag.
        while self.receive().map_err(broken)?.0 == Tag::NONE {}
        match Reply::decode(&self.frame).expect("the reply is well formed") {
            (TAG, Reply::Lerror { ecode }) => Err(Errno::from_raw_os_error(ecode as i32)),
            (TAG, reply) => Ok(reply),
            other => panic!("a reply that was not asked for: {other:?}"),
        }
    }

    /// A new fid for a path of names separated by slashes. A short walk is `ENOENT`.
    pub fn walk(&mut self, fid: Fid, path: &str) -> Result<Fid, Errno> {
        let (newfid, mut scratch) = (self.new_fid(), BytesMut::new());
        let names = List::new(path.split_terminator('/').map(|name| Str(name.as_bytes())), &mut scratch);
        let Reply::Walk { qids } = self.call(Request::Walk { fid, newfid, names })? else { panic!("not Rwalk") };
        if qids.len() == names.len() { Ok(newfid) } else { Err(Errno::NOENT) }
    }

    pub fn open(&mut self, dir: Fid, path: &str, flags: u32) -> Result<Fid, Errno> {
        let fid = self.walk(dir, path)?;
        self.call(Request::Lopen { fid, flags }).map(|_| fid)
    }

    /// Creates a file, and returns a fid that is open for reading and writing.
    pub fn create(&mut self, dir: Fid, name: &str, mode: u32) -> Result<Fid, Errno> {
        let (fid, flags) = (self.walk(dir, "")?, zf_wire::consts::open::RDWR);
        self.call(Request::Lcreate { fid, name: Str(name.as_bytes()), flags, mode, gid: 0 }).map(|_| fid)
    }

    pub fn mkdir(&mut self, dfid: Fid, name: &str, mode: u32) -> Result<Fid, Errno> {
        self.call(Request::Mkdir { dfid, name: Str(name.as_bytes()), mode, gid: 0 })?;
        self.walk(dfid, name)
    }

    pub fn write(&mut self, fid: Fid, offset: u64, data: &[u8]) -> Result<(), Errno> {
        let reply = self.call(Request::Write { fid, offset, data: Data(data) })?;
        assert_eq!(reply, Reply::Write { count: data.len() as u32 });
        Ok(())
    }

    pub fn read(&mut self, fid: Fid, offset: u64, count: u32) -> Result<Vec<u8>, Errno> {
        let Reply::Read { data } = self.call(Request::Read { fid, offset, count })? else { panic!("not Rread") };
        Ok(data.0.to_vec())
    }

    pub fn stat(&mut self, fid: Fid) -> Result<Stat, Errno> {
        let reply = self.call(Request::Getattr { fid, mask: getattr::ALL })?;
        let Reply::Getattr { stat, .. } = reply else { panic!("not Rgetattr") };
        Ok(stat)
    }

    /// The names in a directory in listing order, without the dots.
    pub fn list(&mut self, dir: Fid) -> Result<Vec<String>, Errno> {
        let fid = self.open(dir, "", zf_wire::consts::open::RDONLY)?;
        let (mut names, mut cookie) = (Vec::new(), 0);
        loop {
            let reply = self.call(Request::Readdir { fid, cookie, count: 64 << 10 })?;
            let Reply::Readdir { data: Data(mut entries) } = reply else { panic!("not Rreaddir") };
            if entries.is_empty() {
                return self.clunk(fid).map(|()| names.into_iter().skip(2).collect());
            }
            while !entries.is_empty() {
                let entry = DirEntry::decode(&mut entries, false).expect("the entry is well formed");
                names.push(String::from_utf8_lossy(entry.name).into_owned());
                cookie = entry.cookie;
            }
        }
    }

    pub fn fsync(&mut self, fid: Fid) -> Result<(), Errno> {
        self.call(Request::Fsync { fid, datasync: 0 }).map(drop)
    }

    pub fn clunk(&mut self, fid: Fid) -> Result<(), Errno> {
        self.call(Request::Clunk { fid }).map(drop)
    }

    /// The lineage token, on a Z connection.
    pub fn token(&mut self) -> u64 {
        let Ok(Reply::Getlineage { token, .. }) = self.call(Request::Getlineage {}) else { panic!("not Rgetlineage") };
        token
    }
}
