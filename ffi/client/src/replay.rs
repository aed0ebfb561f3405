//! Restoring open files and locks on a new connection, before any call may use it.
//!
//! Each step is pipelined over all files, so a replay takes four round trips for each thousand. Fids that are not open are
//! left out: each is bound again by the first request that needs it.

use std::io;
use std::time::Duration;

use foldhash::HashSet;
use rustix::io::Errno;
use zf_wire::consts::{lock, rebind};
use zf_wire::{Dialect, Reply, Request, Str};

use crate::error::Error;
use crate::link::Link;
use crate::locks::Lock;
use crate::metadata::InodeId;
use crate::session::{OpenFile, Server, is_not_leader};

const CONFLICT: u32 = Errno::AGAIN.raw_os_error() as u32;
const UNREADABLE: u32 = Errno::IO.raw_os_error() as u32;
const WINDOW: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(8);

pub(crate) struct Replay<'a> {
    pub link: &'a mut Link,
    pub server: Server,
    pub last_epoch: u64,
    pub root: InodeId,
    pub client_id: &'a [u8],
    /// Whether a file that the server cannot read is given up, and not tried again.
    pub is_last_attempt: bool,
}

impl Replay<'_> {
    /// Marks the files that cannot be restored. After an error, the connection and the marks are to be thrown away.
    pub fn run(&mut self, files: &mut [OpenFile]) -> io::Result<()> {
        let root = self.root.0;
        self.step(files, |link, file| {
            let (uname, flags) = (file.who.uname(), rebind::REPLAY | rebind::OPENED);
            let (fid, inode, n_uname) = (file.fid, file.ino.0, file.who.uid);
            link.ask(&Request::Rebind { fid, inode, root, flags, uname: Str(&uname), n_uname });
        })?;
        self.step(files, |link, file| link.ask(&Request::Lopen { fid: file.fid, flags: file.flags }))?;

        // A lock's owner may write through any handle of the file, so none may outlive the lock.
        let unlocked = self.regain_locks(files)?;
        for file in files.iter_mut().filter(|file| unlocked.contains(&file.ino)) {
            file.loss = Some(Error::LockLost);
        }
        for window in files.chunks(WINDOW) {
            let lost = window.iter().filter(|file| file.loss.is_some());
            lost.for_each(|file| self.link.ask(&Request::Clunk { fid: file.fid }));
            self.link.exchange(PATIENCE)?;
        }
        Ok(())
    }

    fn step(&mut self, files: &mut [OpenFile], ask: impl Fn(&mut Link, &OpenFile)) -> io::Result<()> {
        let mut left: Vec<_> = files.iter_mut().filter(|file| file.loss.is_none()).collect();
        for window in left.chunks_mut(WINDOW) {
            window.iter().for_each(|file| ask(self.link, file));
            for (file, reply) in window.iter_mut().zip(self.link.exchange(PATIENCE)?) {
                if let Reply::Lerror { .. } = self.final_reply(&reply)? {
                    file.loss = Some(Error::HandleLost);
                }
            }
        }
        Ok(())
    }

    /// Returns the inodes on which a lock is lost.
    fn regain_locks(&mut self, files: &[OpenFile]) -> io::Result<HashSet<InodeId>> {
        // Our server knows whether it has given a lock to somebody else, but not what a server in between did.
        let vouches = self.server.terms.dialect == Dialect::F;
        let is_blind = vouches && !(self.last_epoch..=self.last_epoch + 1).contains(&self.server.epoch);
        let locks = files.iter().flat_map(|file| file.locks.iter().map(move |lock| (file, lock)));
        let (lost, wanted): (Vec<_>, Vec<_>) = locks.partition(|(file, _)| is_blind || file.loss.is_some());
        let mut unlocked: HashSet<InodeId> = lost.iter().map(|(file, _)| file.ino).collect();

        let (flags, mut blocked) = (if vouches { lock::RECLAIM } else { 0 }, Vec::new());
        for window in wanted.chunks(WINDOW) {
            for (file, lock) in window {
                self.link.ask(&Request::Lock {
                    fid: file.fid,
                    kind: lock.kind(),
                    flags,
                    lock: lock.wire(self.client_id),
                });
            }
            for (wanted, reply) in window.iter().zip(self.link.exchange(PATIENCE)?) {
                match self.final_reply(&reply)? {
                    Reply::Lock { status: lock::GRANTED } => {}
                    Reply::Lock { status: lock::BLOCKED } | Reply::Lerror { ecode: CONFLICT } => blocked.push(*wanted),
                    _ => unlocked.extend([wanted.0.ino]),
                }
            }
        }
        for (file, lock) in blocked {
            if !vouches && self.may_be_held_by_us(file, lock)? {
                return Err(io::Error::other("the server still keeps the locks of our last connection"));
            }
            unlocked.insert(file.ino);
        }
        Ok(unlocked)
    }

    /// If nothing is in the way any more, the server may just have noticed that our last connection has ended.
    fn may_be_held_by_us(&mut self, file: &OpenFile, lock: &Lock) -> io::Result<bool> {
        self.link.ask(&Request::Getlock { fid: file.fid, kind: lock.kind(), lock: lock.wire(self.client_id) });
        let replies = self.link.exchange(PATIENCE)?;
        let Reply::Getlock { kind, lock } = self.final_reply(&replies[0])? else { return Ok(false) };
        Ok(lock.client_id.0 == self.client_id || kind == lock::UNLOCK)
    }

    /// Fails if another attempt might get a better answer.
    fn final_reply<'f>(&self, frame: &'f [u8]) -> io::Result<Reply<'f>> {
        match Reply::decode(frame).map_err(io::Error::other)?.1 {
            Reply::Lerror { ecode } if is_not_leader(ecode) => Err(io::Error::other("it no longer leads")),
            Reply::Lerror { ecode: UNREADABLE } if !self.is_last_attempt => Err(Errno::IO.into()),
            reply => Ok(reply),
        }
    }
}
