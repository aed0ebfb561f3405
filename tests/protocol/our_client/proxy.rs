//! A proxy that understands frames, so that a fault can strike at a chosen request.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use bytes::BytesMut;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use zf_wire::{Dialect, Header, Reply, Request, Str, Tag};

pub enum Verdict {
    Pass,
    /// The request is lost, and so is the connection.
    CutBefore,
    /// The reply is lost, and so is the connection.
    CutAfter,
    /// The client gets these bytes, and the server nothing.
    Answer(Vec<u8>),
}

impl Verdict {
    pub fn reply(tag: Tag, reply: Reply<'_>) -> Self {
        let mut frame = BytesMut::new();
        reply.encode(tag, &mut frame);
        Self::Answer(frame.into())
    }
}

type Judge = Box<dyn FnMut(Tag, &Request<'_>) -> Verdict + Send>;

pub struct Proxy {
    pub address: String,
    shared: Arc<Shared>,
}

struct Shared {
    server: PathBuf,
    dialect: Dialect,
    judge: Mutex<Judge>,
    /// `None` while clients are turned away.
    links: Mutex<Option<Vec<Arc<Link>>>>,
    is_over: AtomicBool,
}

struct Link {
    near: TcpStream,
    far: UnixStream,
    /// Keeps frames for the client whole.
    answering: Mutex<()>,
    doomed_tag: AtomicU32,
    /// The server is not told when the client's side ends.
    lingers: AtomicBool,
}

impl Proxy {
    /// With the Z dialect it refuses ours, and reverses the requests that arrive together, as ZeroFS may.
    pub fn to(server: &Path, dialect: Dialect) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (judge, links) = (Mutex::new(Box::new(pass) as Judge), Mutex::new(Some(Vec::new())));
        let shared = Arc::new(Shared { server: server.into(), dialect, judge, links, is_over: false.into() });
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), shared: shared.clone() };
        thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !shared.is_over.load(SeqCst)) {
                shared.admit(near);
            }
        });
        proxy
    }

    pub fn judge(&self, judge: impl FnMut(Tag, &Request<'_>) -> Verdict + Send + 'static) {
        *self.shared.judge.lock().unwrap() = Box::new(judge);
    }

    /// Ends all connections, and turns clients away until [`open`](Self::open).
    pub fn close(&self) {
        self.shared.links.lock().unwrap().take().into_iter().flatten().for_each(|link| link.end());
    }

    /// Like `close`, but the server finds out only when the sockets that this returns are shut.
    pub fn close_unnoticed(&self) -> Vec<UnixStream> {
        let links = self.shared.links.lock().unwrap().take().unwrap_or_default();
        links.iter().for_each(|link| link.lingers.store(true, SeqCst));
        links.iter().for_each(|link| link.end());
        links.iter().map(|link| link.far.try_clone().unwrap()).collect()
    }

    pub fn open(&self) {
        self.shared.links.lock().unwrap().get_or_insert_default();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.close();
        self.shared.is_over.store(true, SeqCst);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(&self.address);
    }
}

pub fn pass(_: Tag, _: &Request<'_>) -> Verdict {
    Verdict::Pass
}

impl Shared {
    fn admit(self: &Arc<Self>, near: TcpStream) {
        let mut links = self.links.lock().unwrap();
        let Some(links) = links.as_mut() else { return };
        let Ok(far) = near.set_nodelay(true).and_then(|()| UnixStream::connect(&self.server)) else { return };
        let (answering, doomed_tag, lingers) = (Mutex::new(()), u32::MAX.into(), false.into());
        let link = Arc::new(Link { near, far, answering, doomed_tag, lingers });
        links.retain(|link| Arc::strong_count(link) > 1);
        links.push(link.clone());
        let (shared, back) = (self.clone(), link.clone());
        thread::spawn(move || (shared.carry_requests(&link), link.end()));
        thread::spawn(move || (back.carry_replies(), back.end()));
    }

    fn carry_requests(&self, link: &Link) -> io::Result<()> {
        let (mut held, patience) = (Vec::new(), Timespec::try_from(Duration::from_micros(200)).unwrap());
        loop {
            let frame = read_frame(&link.near)?;
            let tag = Header::decode(&frame).unwrap().tag;
            let verdict = match Request::decode(&frame, self.dialect).unwrap().1 {
                Request::Version { msize, version } if version.0 != self.dialect.token() => {
                    Verdict::reply(tag, Reply::Version { msize, version: Str(b"unknown") })
                }
                // As ZeroFS does.
                Request::Walkgetattr { names, .. }
                    if self.dialect == Dialect::Z && names.iter().any(|name| name.0 == b".") =>
                {
                    Verdict::reply(tag, Reply::Lerror { ecode: 2 })
                }
                request => self.judge.lock().unwrap()(tag, &request),
            };
            match verdict {
                Verdict::Pass => held.push(frame),
                Verdict::CutBefore => return Ok(()),
                Verdict::CutAfter => {
                    let _ = link.doomed_tag.compare_exchange(u32::MAX, tag.0.into(), SeqCst, SeqCst);
                    held.push(frame);
                }
                Verdict::Answer(bytes) => link.answer(&bytes)?,
            }
            if self.dialect == Dialect::F || poll(&mut [PollFd::new(&link.near, PollFlags::IN)], Some(&patience))? == 0
            {
                held.drain(..).rev().try_for_each(|frame| (&link.far).write_all(&frame))?;
            }
        }
    }
}

impl Link {
    fn carry_replies(&self) -> io::Result<()> {
        while !self.lingers.load(SeqCst) {
            let frame = read_frame(&self.far)?;
            if u32::from(Header::decode(&frame).unwrap().tag.0) == self.doomed_tag.load(SeqCst) {
                break;
            }
            self.answer(&frame)?;
        }
        Ok(())
    }

    fn answer(&self, bytes: &[u8]) -> io::Result<()> {
        let _turn = self.answering.lock().unwrap();
        (&self.near).write_all(bytes)
    }

    /// Either side may have ended already.
    fn end(&self) {
        let _ = self.near.shutdown(Shutdown::Both);
        if !self.lingers.load(SeqCst) {
            let _ = self.far.shutdown(Shutdown::Both);
        }
    }
}

fn read_frame(mut from: impl Read) -> io::Result<Vec<u8>> {
    let mut len = [0; 4];
    from.read_exact(&mut len)?;
    let mut frame = vec![0; u32::from_le_bytes(len) as usize];
    frame[..4].copy_from_slice(&len);
    from.read_exact(&mut frame[4..]).map(|()| frame)
}
