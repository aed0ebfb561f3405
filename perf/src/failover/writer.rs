//! A client that keeps making files by calls that fail if they take effect twice, and remembers what was acknowledged.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::getgid;
use zf_wire::consts::open;
use zf_wire::{Data, Fid, Request, Str};

use crate::client::{Address, Answer, Client, ROOT, Roamer, rebind_request};
use crate::pattern::{BLOCK, Name, Pattern};

/// A call that takes longer than this is a pause.
pub const PAUSE: Duration = Duration::from_millis(200);

const DIR: Fid = Fid(1);
const FILE: Fid = Fid(2);

#[derive(Clone, Copy)]
pub struct Pace {
    file_len: u64,
    /// After this many files, each replaces an earlier one.
    names: u64,
    rest: Duration,
}

impl Pace {
    /// Light enough to leave the machine to the servers.
    pub const TIMED: Self = Self { file_len: BLOCK, names: u64::MAX, rest: Duration::from_millis(1) };
    pub const LOAD: Self = Self { file_len: 64 * BLOCK, names: 256, rest: Duration::ZERO };
}

/// What a writer shares with the thread that causes the fault.
#[derive(Default)]
pub struct Progress {
    pub stop: AtomicBool,
    /// How many files it has finished with on each target.
    pub files: [AtomicU64; 2],
}

pub struct Writer {
    client: Roamer,
    pace: Pace,
    dir: Name,
    contents: Pattern,
    /// For each name, the number of the file that it must hold.
    acknowledged: BTreeMap<u64, u64>,
    pub longest_call: Duration,
    pub pauses: u64,
    pub errors: Vec<String>,
}

impl Writer {
    /// Makes it a directory of its own.
    pub fn new(targets: Vec<Address>, pace: Pace) -> Result<Self> {
        let (mut client, dir) = (Roamer::new(targets), Name::new(fastrand::u64(..)));
        client.call(rebind_request(ROOT, 0, 0))??;
        let mkdir = Request::Mkdirattr { dfid: ROOT, name: Str(&dir), mode: 0o755, gid: getgid().as_raw() };
        let inode = client.call(mkdir)??.context("Tmkdirattr got a reply of the wrong type")?;
        client.call(rebind_request(DIR, inode, 0))??;
        Ok(Self {
            client,
            pace,
            dir,
            contents: Pattern::fresh(false),
            acknowledged: BTreeMap::new(),
            longest_call: Duration::ZERO,
            pauses: 0,
            errors: Vec::new(),
        })
    }

    /// Makes files until it is told to stop.
    pub fn run(&mut self, progress: &Progress) -> Result<()> {
        for number in (0..).take_while(|_| !progress.stop.load(Relaxed)) {
            self.put(number)?;
            if let Some(target) = self.client.target() {
                progress.files[target].fetch_add(1, Relaxed);
            }
            sleep(self.pace.rest);
        }
        Ok(())
    }

    /// Creates a file under a temporary name, fills it and renames it.
    fn put(&mut self, number: u64) -> Result<()> {
        let (temporary, slot) = (format!("new-{number}"), number % self.pace.names);
        let (name, new_name, gid) = (Str(temporary.as_bytes()), Name::new(slot), getgid().as_raw());
        let mut data = Vec::with_capacity(self.pace.file_len as usize);
        for piece in self.contents.derive(number).pieces(0, self.pace.file_len) {
            data.extend_from_slice(piece.stamp());
            data.extend_from_slice(piece.body);
        }
        let create = Request::Lcreateattr { dfid: DIR, newfid: FILE, name, flags: open::RDWR, mode: 0o644, gid };
        let write = Request::Write { fid: FILE, offset: 0, data: Data(&data) };
        let rename = Request::Renameat { old_dfid: DIR, old_name: name, new_dfid: DIR, new_name: Str(&new_name) };
        if self.timed("create", create)? && self.timed("write", write)? {
            // After a failed rename, the name may hold either file.
            match self.timed("rename", rename)? {
                true => self.acknowledged.insert(slot, number),
                false => self.acknowledged.remove(&slot),
            };
        }
        self.timed("clunk", Request::Clunk { fid: FILE }).map(drop)
    }

    /// Returns whether the call succeeded.
    fn timed(&mut self, what: &str, request: Request<'_>) -> Result<bool> {
        let start = Instant::now();
        let answer = self.client.call(request)?;
        let took = start.elapsed();
        self.longest_call = self.longest_call.max(took);
        self.pauses += u64::from(took > PAUSE);
        Ok(self.succeeded(what, answer))
    }

    fn succeeded(&mut self, what: &str, answer: Answer) -> bool {
        answer.map_err(|error| self.errors.push(format!("{what}: {error}"))).is_ok()
    }

    /// Syncs all that it wrote, which is an error if the leader cannot vouch for it.
    pub fn sync(&mut self) -> Result<()> {
        let answer = self.client.call(self.client.sync_request(DIR))?;
        self.succeeded("fsync", answer);
        Ok(())
    }

    /// The position among the targets of the node that answered its [`Writer::sync`].
    pub fn target(&self) -> usize {
        self.client.target().expect("a sync leaves the client connected")
    }

    /// Reads every acknowledged file through `client`. Returns how many there are, and how many are missing or wrong.
    pub fn audit(&self, client: &Client) -> Result<(u64, u64)> {
        let (files, lost): (Vec<_>, _) = (self.acknowledged.iter().collect(), Cell::new(0));
        client.for_each(
            |_| 0..files.len() as u64,
            async |lane, n| {
                let (&slot, &number) = files[n as usize];
                let (name, contents) = (Name::new(slot), self.contents.derive(number));
                if let Err(error) = lane.verify_file(ROOT, &[&self.dir, &name], contents, self.pace.file_len).await {
                    if lost.replace(lost.get() + 1) == 0 {
                        eprintln!("acknowledged file {number} is lost: {error:#}");
                    }
                    // The fid may or may not have been bound.
                    let _ = lane.clunk(lane.fid()).await;
                }
                Ok(())
            },
        )?;
        Ok((files.len() as u64, lost.get()))
    }
}
