//! Operations on files and directories that take several exchanges.

use std::io;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use zf_wire::consts::{qid, unlink};
use zf_wire::{DirEntry, Fid, Qid, Request, Str};

use super::{Client, Lane, ROOT};
use crate::pattern::{Name, Pattern};

/// The two ways to remove a name. diod 1.0.24 has only the second, and ZeroFS only the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Removal {
    Unlinkat,
    WalkAndRemove,
}

impl Removal {
    pub const ALL: [Self; 2] = [Self::Unlinkat, Self::WalkAndRemove];
}

impl Lane<'_> {
    /// Opens `path` for reading, on the lane's fid.
    pub async fn open(self, from: Fid, path: &[&[u8]]) -> Result<Fid> {
        let fid = self.walk(from, path).await?;
        self.open_for_reading(fid).await.map(|()| fid)
    }

    /// Creates a file with the first `len` bytes of `pattern` in the directory at `path`, and closes it.
    pub async fn put_file(self, from: Fid, path: &[&[u8]], name: &[u8], pattern: Pattern, len: u64) -> Result<Qid> {
        let fid = self.walk(from, path).await?;
        let qid = self.create(fid, name).await?;
        self.write(fid, pattern, 0, len).await?;
        self.clunk(fid).await.map(|()| qid)
    }

    pub async fn touch(self, dir: Fid, name: &[u8]) -> Result<Qid> {
        self.put_file(dir, &[], name, Pattern::new(0), 0).await
    }

    pub async fn verify_file(self, from: Fid, path: &[&[u8]], pattern: Pattern, len: u64) -> Result<()> {
        let fid = self.open(from, path).await?;
        self.verify_size(fid, len).await?;
        self.read(fid, pattern, 0, len).await.with_context(|| format!("in {}", path.join(&b'/').escape_ascii()))?;
        self.clunk(fid).await
    }

    pub async fn verify_size(self, fid: Fid, len: u64) -> Result<()> {
        let size = self.getattr(fid).await?.size;
        ensure!(size == len || self.session().canned, "a file has {size} bytes, not {len}");
        Ok(())
    }

    /// Shows `visit` every entry but the dots.
    pub async fn list(
        self,
        from: Fid,
        path: &[&[u8]],
        mut visit: impl FnMut(DirEntry<'_>) -> Result<()>,
    ) -> Result<()> {
        let fid = self.open(from, path).await?;
        let mut skip_dots =
            |entry: DirEntry<'_>| if matches!(entry.name, b"." | b"..") { Ok(()) } else { visit(entry) };
        let mut cookie = 0;
        while let Some(next) = self.readdir(fid, cookie, &mut skip_dots).await? {
            cookie = next;
        }
        self.clunk(fid).await
    }

    /// Checks that a directory lists the [`Name`] of each of `numbers` once, and nothing else.
    pub async fn verify_listing(self, from: Fid, path: &[&[u8]], numbers: Range<u64>) -> Result<()> {
        let mut checklist = Checklist::new(numbers);
        self.list(from, path, |entry| checklist.tick(entry.name)).await?;
        checklist.finish()
    }

    pub async fn unlink(self, how: Removal, dfid: Fid, name: &[u8]) -> Result<()> {
        self.remove(how, dfid, name, 0).await
    }

    /// Like `unlink`, in the directory `dir` below `from`.
    pub async fn unlink_below(self, how: Removal, from: Fid, dir: &[u8], name: &[u8]) -> Result<()> {
        if how == Removal::WalkAndRemove {
            return self.perform(Request::Remove { fid: self.walk(from, &[dir, name]).await? }).await;
        }
        let fid = self.walk(from, &[dir]).await?;
        self.unlink(how, fid, name).await?;
        self.clunk(fid).await
    }

    async fn remove(self, how: Removal, dfid: Fid, name: &[u8], flags: u32) -> Result<()> {
        let request = match how {
            Removal::Unlinkat => Request::Unlinkat { dfid, name: Str(name), flags },
            Removal::WalkAndRemove => Request::Remove { fid: self.walk(dfid, &[name]).await? },
        };
        self.perform(request).await
    }
}

impl Client {
    /// Makes a directory under the root that no other run uses, and returns its name.
    pub fn make_scratch_dir(&self) -> Result<String> {
        let name = format!("zf-perf-{:016x}", fastrand::u64(..));
        self.once(async |lane| lane.mkdir(ROOT, name.as_bytes()).await).map(|()| name)
    }

    /// Creates a file under the root, open for reading and writing as `fid`.
    pub fn create_in_root(&self, name: &[u8], fid: Fid) -> Result<()> {
        self.once(async |lane| {
            lane.walk_to(ROOT, &[], fid).await?;
            lane.create(fid, name).await.map(drop)
        })
    }

    /// Opens a file under the root for reading, as `fid`.
    pub fn open_in_root(&self, name: &[u8], fid: Fid) -> Result<()> {
        self.once(async |lane| {
            lane.walk_to(ROOT, &[name], fid).await?;
            lane.open_for_reading(fid).await
        })
    }

    /// Finds out by trial which ways of removal the server has.
    pub fn removals(&self) -> Result<Vec<Removal>> {
        let mut supported = Vec::new();
        let mut leftover = None;
        for how in Removal::ALL {
            let name = self.make_scratch_dir()?;
            match self.once(async |lane| lane.remove(how, ROOT, name.as_bytes(), unlink::REMOVE_DIR).await) {
                Ok(()) => supported.push(how),
                Err(error) if is_unsupported(&error) => leftover = Some(name),
                Err(error) => return Err(error),
            }
        }
        let how = *supported.first().context("the server supports neither Tunlinkat nor Tremove")?;
        if let Some(name) = leftover {
            self.once(async |lane| lane.remove(how, ROOT, name.as_bytes(), unlink::REMOVE_DIR).await)?;
        }
        Ok(supported)
    }

    /// Removes the directory `name` and all below it, through the first connection.
    pub fn remove_tree(&self, how: Removal, parent: Fid, name: &[u8]) -> Result<()> {
        // One fid for each level of the tree, above those of the lanes.
        let dir = Fid(parent.0.max(1 << 16) + 1);
        let entries = self.once(async |lane| {
            let mut entries = Vec::new();
            lane.walk_to(parent, &[name], dir).await?;
            let collect = |entry: DirEntry<'_>| {
                entries.push((entry.name.to_vec(), entry.qid.kind == qid::DIR));
                Ok(())
            };
            lane.list(dir, &[], collect).await.map(|()| entries)
        })?;
        let (dirs, files): (Vec<_>, Vec<_>) = entries.into_iter().partition(|&(_, is_dir)| is_dir);
        dirs.iter().try_for_each(|(name, _)| self.remove_tree(how, dir, name))?;
        self.for_each(
            |connection| 0..if connection == 0 { files.len() as u64 } else { 0 },
            async |lane, n| lane.unlink(how, dir, &files[n as usize].0).await,
        )?;
        self.once(async |lane| {
            lane.clunk(dir).await?;
            lane.remove(how, parent, name, unlink::REMOVE_DIR).await
        })
    }
}

fn is_unsupported(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref::<io::Error>().and_then(Errno::from_io_error), Some(Errno::NOSYS | Errno::OPNOTSUPP))
}

/// The numbered names that a listing has yet to show.
struct Checklist {
    first: u64,
    pending: Vec<bool>,
}

impl Checklist {
    fn new(numbers: Range<u64>) -> Self {
        Self { first: numbers.start, pending: vec![true; numbers.count()] }
    }

    fn tick(&mut self, name: &[u8]) -> Result<()> {
        let index = Name::number(name).and_then(|number| number.checked_sub(self.first));
        match index.and_then(|index| self.pending.get_mut(index as usize)).map(std::mem::take) {
            Some(true) => Ok(()),
            Some(false) => bail!("the listing has {} twice", name.escape_ascii()),
            None => bail!("the listing has {}, which should not exist", name.escape_ascii()),
        }
    }

    fn finish(self) -> Result<()> {
        let missing = self.pending.iter().filter(|&&pending| pending).count();
        ensure!(missing == 0, "the listing lacks {missing} of {} entries", self.pending.len());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(listed: &[u64]) -> Result<()> {
        let mut checklist = Checklist::new(5..8);
        listed.iter().try_for_each(|&number| checklist.tick(&Name::new(number)))?;
        checklist.finish()
    }

    #[test]
    fn a_listing_must_have_each_name_once_in_any_order() {
        check(&[7, 5, 6]).unwrap();
        for wrong in [&[5, 6][..], &[5, 6, 6, 7], &[4, 5, 6, 7], &[5, 6, 7, 8]] {
            assert!(check(wrong).is_err(), "{wrong:?} passed");
        }
    }
}
