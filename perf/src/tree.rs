//! Numbered small files in numbered directories, which can be added to and checked.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use zf_wire::Fid;

use crate::client::{Client, Lane};
use crate::meter::Meter;
use crate::pattern::{Name, Pattern};

/// A sample is made of runs of this many files, so that it has the locality of reading them all.
const RUN: u64 = 1000;

#[derive(Clone, Copy)]
pub struct Tree {
    /// The directory that holds the others, in every client that it is given.
    pub top: Fid,
    per_dir: u64,
    file_bytes: u64,
    contents: Pattern,
    pub files: u64,
}

impl Tree {
    pub fn new(top: Fid, per_dir: u64, file_bytes: u64) -> Self {
        Self { top, per_dir, file_bytes, contents: Pattern::fresh(false), files: 0 }
    }

    /// The names of a file's directory and of the file.
    pub fn path(self, file: u64) -> [Name; 2] {
        [Name::new(file / self.per_dir), Name::new(file)]
    }

    fn dirs(self) -> u64 {
        self.files.div_ceil(self.per_dir)
    }

    /// Counts in `count` more files. Returns the new directories and files, which are yet to be made.
    fn extend(&mut self, count: u64) -> (Range<u64>, Range<u64>) {
        let before = *self;
        self.files += count;
        (before.dirs()..self.dirs(), before.files..self.files)
    }

    /// Only the files are timed.
    pub fn add(&mut self, client: &Client, meter: &Meter, count: u64) -> Result<()> {
        let (dirs, files) = self.extend(count);
        client.for_each(|_| dirs.clone(), async |lane, n| lane.mkdir(self.top, &Name::new(n)).await)?;
        meter.time_each(client, files, async |lane, file| self.put(lane, &self.path(file)[0], file).await)
    }

    /// Like `add`, below a directory of this host.
    pub fn add_local(&mut self, top: &Path, count: u64) -> Result<()> {
        let (dirs, files) = self.extend(count);
        dirs.into_iter().try_for_each(|n| fs::create_dir(top.join(Name::new(n))))?;
        for file in files {
            let [dir, name] = self.path(file);
            fs::write(top.join(dir).join(name), self.contents.derive(file).bytes(0, self.file_bytes))?;
        }
        Ok(())
    }

    pub async fn put(self, lane: Lane<'_>, dir: &Name, file: u64) -> Result<()> {
        lane.put_file(self.top, &[dir], &Name::new(file), self.contents.derive(file), self.file_bytes).await.map(drop)
    }

    pub async fn stat(self, lane: Lane<'_>, file: u64) -> Result<()> {
        let [dir, name] = self.path(file);
        let fid = lane.walk(self.top, &[&dir, &name]).await?;
        lane.verify_size(fid, self.file_bytes).await?;
        lane.clunk(fid).await
    }

    pub async fn verify_file(self, lane: Lane<'_>, file: u64) -> Result<()> {
        let [dir, name] = self.path(file);
        lane.verify_file(self.top, &[&dir, &name], self.contents.derive(file), self.file_bytes).await
    }

    /// Checks that it has all its names and no others.
    pub fn verify_listings(self, client: &Client, meter: &Meter) -> Result<()> {
        client.once(async |lane| lane.verify_listing(self.top, &[], 0..self.dirs()).await)?;
        meter.time_each(client, 0..self.dirs(), async |lane, n| {
            let files = n * self.per_dir..self.files.min((n + 1) * self.per_dir);
            lane.verify_listing(self.top, &[&Name::new(n)], files).await
        })
    }

    /// Reads all the files, or `most` of them from all over the tree.
    pub fn verify_files(self, client: &Client, meter: &Meter, most: u64) -> Result<()> {
        let count = self.files.min(most);
        meter.time_each(client, 0..count, async |lane, n| self.verify_file(lane, spread(n, count, self.files)).await)
    }
}

/// The nth of a sample of `count` among `total`.
fn spread(n: u64, count: u64, total: u64) -> u64 {
    n + (total - count) * (n / RUN + 1) / count.div_ceil(RUN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_has_no_file_twice_and_ends_with_the_last() {
        for (count, total) in [(1, 1), (2500, 2500), (2500, 2501), (2500, 1_000_000), (7, 5000)] {
            let sample: Vec<_> = (0..count).map(|n| spread(n, count, total)).collect();
            assert!(sample.is_sorted_by(|a, b| a < b));
            assert_eq!(sample.last(), Some(&(total - 1)));
        }
    }
}
