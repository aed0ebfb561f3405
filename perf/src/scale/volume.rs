//! What `scale` keeps on a server, a tree of small files and one big file, and the work that it times on them.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use zf_wire::consts::open;
use zf_wire::{Fid, Request};

use crate::client::{BULK_DEPTH, Client, Endpoint, Lane, ROOT, Removal};
use crate::meter::Meter;
use crate::pattern::{BLOCK, Name, Pattern, mix};
use crate::tree::Tree;
use crate::workload::{MIB, Overlay};

pub const TREE: Fid = Fid(1);
const BIG_FILE: Fid = Fid(2);
const TREE_NAME: &str = "small";
const BIG_NAME: &str = "big";
/// Enough for each lane to have a MiB of the big file to itself.
pub const LEAST_BIG_MIB: u64 = BULK_DEPTH as u64;

pub struct Volume {
    /// Its directory under the root.
    pub dir: String,
    pub tree: Tree,
    pub big_mib: u64,
    first_contents: Pattern,
    contents: Overlay,
    overwrites: u64,
}

impl Volume {
    /// An empty one, which is on no server yet.
    pub fn new(dir: String, tree: Tree) -> Self {
        let first_contents = Pattern::fresh(false);
        Self { dir, tree, big_mib: 0, first_contents, contents: Overlay::new(first_contents), overwrites: 0 }
    }

    /// Its directory must exist.
    pub fn create(&self, client: &Client) -> Result<()> {
        client.once(async |lane| {
            let fid = lane.walk(ROOT, &[self.dir.as_bytes()]).await?;
            lane.mkdir(fid, TREE_NAME.as_bytes()).await?;
            lane.create(fid, BIG_NAME.as_bytes()).await?;
            lane.clunk(fid).await
        })
    }

    /// Creates and fills it in a directory of this host.
    pub fn create_local(&mut self, path: &Path, files: u64, big_mib: u64) -> Result<()> {
        fs::create_dir(path.join(TREE_NAME))?;
        self.tree.add_local(&path.join(TREE_NAME), files)?;
        let mut big = File::create(path.join(BIG_NAME))?;
        self.big_mib = big_mib;
        Ok((0..big_mib).try_for_each(|n| big.write_all(&self.first_contents.bytes(n * MIB, MIB)))?)
    }

    /// Returns a client with the fids that the other methods need.
    pub fn open(&self, endpoint: &Endpoint) -> Result<Client> {
        let client = Client::connect(endpoint, 1)?;
        client.once(async |lane| {
            lane.walk_to(ROOT, &[self.dir.as_bytes(), TREE_NAME.as_bytes()], TREE).await?;
            lane.walk_to(ROOT, &[self.dir.as_bytes(), BIG_NAME.as_bytes()], BIG_FILE).await?;
            lane.perform(Request::Lopen { fid: BIG_FILE, flags: open::RDWR }).await?;
            lane.verify_size(BIG_FILE, self.big_mib * MIB).await
        })?;
        Ok(client)
    }

    /// A random one of the tree's files, for the nth operation of a kind.
    fn pick_file(&self, kind: u64, n: u64) -> u64 {
        mix(n ^ kind << 48) % self.tree.files
    }

    pub fn stat_at_random(&self, client: &Client, meter: &Meter, count: u64) -> Result<()> {
        meter.time_each(client, 0..count, async |lane, n| self.tree.stat(lane, self.pick_file(0, n)).await)
    }

    pub fn read_files_at_random(&self, client: &Client, meter: &Meter, count: u64) -> Result<()> {
        meter.time_each(client, 0..count, async |lane, n| self.tree.verify_file(lane, self.pick_file(1, n)).await)
    }

    /// The directory and number of a file that is in the tree only for a while.
    fn guest(&self, n: u64) -> (Name, u64) {
        (self.tree.path(self.pick_file(2, n))[0], !n)
    }

    pub fn create_guests(&self, client: &Client, meter: &Meter, count: u64) -> Result<()> {
        meter.time_each(client, 0..count, async |lane, n| {
            let (dir, file) = self.guest(n);
            self.tree.put(lane, &dir, file).await
        })
    }

    pub fn unlink_guests(&self, client: &Client, meter: &Meter, count: u64, how: Removal) -> Result<()> {
        meter.time_each(client, 0..count, async |lane, n| {
            let (dir, file) = self.guest(n);
            lane.unlink_below(how, TREE, &dir, &Name::new(file)).await
        })
    }

    /// Ends with an fsync, which counts.
    pub fn extend_big(&mut self, client: &Client, meter: &Meter, mib: u64) -> Result<()> {
        let new = self.big_mib..self.big_mib + mib;
        self.big_mib = new.end;
        meter.time_each(client, new, async |lane, n| lane.write(BIG_FILE, self.first_contents, n * MIB, MIB).await)?;
        meter.window(|| client.once(async |lane| lane.fsync(BIG_FILE).await))
    }

    /// Writes `len` bytes at random multiples of `len`, and ends with an fsync, which counts.
    pub fn overwrite_big(&mut self, client: &Client, meter: &Meter, count: u64, len: u64) -> Result<()> {
        let (lanes, numbers) = (BULK_DEPTH as u64, self.overwrites..self.overwrites + count);
        let (places, contents) = (self.big_mib * MIB / len / lanes, RefCell::new(&mut self.contents));
        self.overwrites = numbers.end;
        meter.time_each(client, numbers, async |lane, n| {
            // Lanes keep to their own places, because either of two concurrent writes to one may win.
            let (offset, pattern) =
                ((mix(n) % places * lanes + lane.index as u64) * len, self.first_contents.derive(n));
            contents.borrow_mut().write(offset..offset + len, pattern);
            lane.write(BIG_FILE, pattern, offset, len).await
        })?;
        meter.window(|| client.once(async |lane| lane.fsync(BIG_FILE).await))
    }

    pub fn read_big_at_random(&self, client: &Client, meter: &Meter, count: u64) -> Result<()> {
        let offset = |n: u64| mix(!n) % (self.big_mib * MIB / BLOCK) * BLOCK;
        meter.time_each(client, 0..count, async |lane, n| lane.read(BIG_FILE, &self.contents, offset(n), BLOCK).await)
    }

    pub fn verify_big(&self, client: &Client, meter: &Meter) -> Result<()> {
        let read = async |lane: Lane<'_>, n| lane.read(BIG_FILE, &self.contents, n * MIB, MIB).await;
        meter.time_each(client, 0..self.big_mib, read)
    }

    /// Makes all that came before durable on zerofs-fast, which has one log.
    pub fn sync(&self, client: &Client) -> Result<()> {
        client.once(async |lane| {
            let fid = lane.walk(ROOT, &[self.dir.as_bytes()]).await?;
            lane.create(fid, &Name::new(fastrand::u64(..))).await?;
            lane.fsync(fid).await?;
            lane.clunk(fid).await
        })
    }
}
