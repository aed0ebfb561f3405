//! Walking the whole filesystem, to check that its metadata can be read and agrees with itself.

use std::ops::ControlFlow;

use foldhash::HashMap;
use zf_log::FrameRef;

use crate::attrs::{Attrs, Cookie, InodeId, Kind, Link};
use crate::error::{Errno, Result};
use crate::filesystem::{Context, Filesystem};
use crate::name::Name;
use crate::pages::{Chores, Entry, Extents, Listing, Names, Table, Xattrs};
use crate::space::Usage;
use crate::txn::Txn;

/// Entries of a tree that are read at a time.
const STEP: usize = 512;

/// Is told what an audit finds.
pub trait Findings {
    /// `path` is empty if the fault is not of any one file.
    fn fault(&mut self, path: &[u8], fault: Fault);

    /// The audit has come to another inode.
    fn begin_inode(&mut self);

    /// Some of the frames of that inode.
    fn frames(&mut self, path: &[u8], frames: Vec<FrameRef>) -> impl Future<Output = ()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("its metadata cannot be read")]
    Unreadable(#[from] Errno),
    #[error("its entry and its inode disagree")]
    Entry,
    #[error("its entries by name and its listing disagree")]
    Directory,
    #[error("its extents disagree with each other or with its size")]
    Extents,
    #[error("its link count is wrong")]
    Links,
    #[error("the files that can be reached add up to {found:?}, but the volume counts {counted:?}")]
    Usage { found: Usage, counted: Usage },
}

type Checked<T> = std::result::Result<T, Fault>;

fn ensure(condition: bool, otherwise: Fault) -> Checked<()> {
    condition.then_some(()).ok_or(otherwise)
}

struct Audit<'a, F> {
    fs: &'a Filesystem,
    cx: Context,
    findings: &'a mut F,
    path: Vec<u8>,
    usage: Usage,
    /// Files with several names: the first path, and the names that are still to be found.
    linked: HashMap<InodeId, (Vec<u8>, u32)>,
    is_whole: bool,
}

/// A directory that the walk is in.
struct Visit {
    ino: InodeId,
    attrs: Attrs,
    path_len: usize,
    /// Read but not yet visited, last first.
    pending: Vec<(Cookie, (Name, Entry))>,
    last: Option<Cookie>,
    entries: usize,
    subdirectories: u32,
}

impl Filesystem {
    /// Nothing may change the filesystem meanwhile.
    pub async fn audit(&self, findings: &mut impl Findings) {
        let (path, usage, linked) = Default::default();
        let mut audit = Audit { fs: self, cx: self.context(), findings, path, usage, linked, is_whole: true };
        let walked = audit.walk().await;
        audit.note(walked);
        audit.path.clear();
        let unlinked = audit.unlinked().await;
        audit.note(unlinked);

        // Past a fault, totals say nothing new.
        let Audit { findings, usage: found, linked, is_whole: true, .. } = audit else { return };
        linked.into_values().for_each(|(path, _)| findings.fault(&path, Fault::Links));
        if found != self.stored_usage() {
            findings.fault(b"", Fault::Usage { found, counted: self.stored_usage() });
        }
    }
}

impl<F: Findings> Audit<'_, F> {
    fn note<T>(&mut self, result: Checked<T>) -> Option<T> {
        self.is_whole &= result.is_ok();
        result
            .inspect_err(|fault| self.findings.fault(if self.path.is_empty() { b"/" } else { &self.path }, *fault))
            .ok()
    }

    async fn view<T>(&mut self, mut operation: impl FnMut(&mut Txn<'_>) -> Result<T>) -> Checked<T> {
        Ok(self.fs.persist(&mut self.cx, |cx| self.fs.view(cx, &mut operation)).await?)
    }

    /// The next entries of a tree.
    async fn step<T: Table<Value: Clone>>(
        &mut self,
        ino: InodeId,
        after: Option<T::Key>,
    ) -> Checked<Vec<(T::Key, T::Value)>> {
        let first = after.clone().unwrap_or_default();
        self.view(|txn| {
            let mut entries = Vec::new();
            txn.shard(ino)?.scan::<T>(ino, &first..=&first, |key, value| {
                entries.extend((Some(key) != after.as_ref()).then(|| (key.clone(), value.clone())));
                if entries.len() < STEP { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            Ok(entries)
        })
        .await
    }

    async fn count<T: Table<Value: Clone>>(&mut self, ino: InodeId) -> Checked<usize> {
        let (mut count, mut last) = (0, None);
        loop {
            let mut entries = self.step::<T>(ino, last).await?;
            count += entries.len();
            let Some((key, _)) = entries.pop() else { return Ok(count) };
            last = Some(key);
        }
    }

    /// Depth first and without recursion, since trees can be of any depth.
    async fn walk(&mut self) -> Checked<()> {
        let root = self.view(|txn| Ok(txn.inode(InodeId::ROOT)?.attrs)).await?;
        let mut visits = vec![self.enter(InodeId::ROOT, root).await];
        while let Some(visit) = visits.last_mut() {
            self.path.truncate(visit.path_len);
            let next = self.next_entry(visit).await;
            let Some((cookie, (name, entry))) = self.note(next).flatten() else {
                visits.pop();
                continue;
            };
            self.path.extend([b"/", &name[..]].concat());
            let attrs = self.entry(Link { dir: visit.ino, cookie }, &name, entry).await;
            match self.note(attrs) {
                Some(attrs) if attrs.is_dir() => visits.push(self.enter(entry.ino, attrs).await),
                Some(attrs) if self.is_first_name(entry.ino, &attrs) => self.inode(entry.ino, attrs).await,
                _ => {}
            }
        }
        Ok(())
    }

    async fn enter(&mut self, ino: InodeId, attrs: Attrs) -> Visit {
        self.inode(ino, attrs).await;
        Visit { ino, attrs, path_len: self.path.len(), pending: Vec::new(), last: None, entries: 0, subdirectories: 0 }
    }

    /// After the last entry, checks the directory as a whole.
    async fn next_entry(&mut self, visit: &mut Visit) -> Checked<Option<(Cookie, (Name, Entry))>> {
        if visit.pending.is_empty() {
            visit.pending = self.step::<Listing>(visit.ino, visit.last).await?;
            visit.pending.reverse();
            // Has the inodes loaded side by side. One that cannot be is named when its turn comes.
            let inodes = || visit.pending.iter().map(|(_, (_, entry))| entry.ino);
            let _failed =
                self.view(|txn| inodes().map(|ino| txn.stored_inode(ino).map(drop)).fold(Ok(()), Result::and)).await;
        }
        let Some(next @ (cookie, (_, entry))) = &visit.pending.pop() else {
            ensure(self.count::<Names>(visit.ino).await? == visit.entries, Fault::Directory)?;
            return ensure(visit.attrs.nlink == 2 + visit.subdirectories, Fault::Links).map(|()| None);
        };
        (visit.last, visit.entries) = (Some(*cookie), visit.entries + 1);
        visit.subdirectories += u32::from(entry.kind == Kind::Directory);
        Ok(Some(next.clone()))
    }

    async fn entry(&mut self, link: Link, name: &Name, entry: Entry) -> Checked<Attrs> {
        let named = self.view(|txn| Ok(txn.shard(link.dir)?.get::<Names>(link.dir, name)?.copied())).await?;
        ensure(named == Some((link.cookie, entry)), Fault::Directory)?;
        let attrs = self.view(|txn| Ok(txn.stored_inode(entry.ino)?.map(|inode| inode.attrs))).await?;
        // A directory that points back to this very entry cannot be part of a loop.
        let fits = |attrs: &Attrs| {
            attrs.kind == entry.kind && attrs.nlink > 0 && (!attrs.is_dir() || attrs.link == Some(link))
        };
        attrs.filter(fits).ok_or(Fault::Entry)
    }

    fn is_first_name(&mut self, ino: InodeId, attrs: &Attrs) -> bool {
        if attrs.nlink == 1 {
            return true;
        }
        let (_, missing) = self.linked.entry(ino).or_insert_with(|| (self.path.clone(), attrs.nlink));
        *missing -= 1;
        let is_first = *missing == attrs.nlink - 1;
        if *missing == 0 {
            self.linked.remove(&ino);
        }
        is_first
    }

    /// Inodes without a name: those that were open, and those being taken apart.
    async fn unlinked(&mut self) -> Checked<()> {
        let mut last = None;
        loop {
            let chores = self.step::<Chores>(InodeId::CHORES, last).await?;
            let Some(&(newest, ())) = chores.last() else { return Ok(()) };
            last = Some(newest);
            for (ino, ()) in chores {
                self.path = format!("(unlinked inode {})", ino.0).into();
                let attrs = self.view(|txn| Ok(txn.inode(ino)?.attrs)).await;
                if let Some(attrs) = self.note(attrs).filter(|attrs| attrs.nlink == 0 && !attrs.doomed) {
                    self.inode(ino, attrs).await;
                }
            }
        }
    }

    async fn inode(&mut self, ino: InodeId, attrs: Attrs) {
        self.findings.begin_inode();
        self.usage.add(&attrs);
        let xattrs = self.count::<Xattrs>(ino).await;
        if self.note(xattrs).is_some() && attrs.kind == Kind::File {
            let extents = self.extents(ino, &attrs).await;
            self.note(extents);
        }
    }

    async fn extents(&mut self, ino: InodeId, attrs: &Attrs) -> Checked<()> {
        let (mut last, mut mapped) = (None, 0);
        loop {
            let mut frames = Vec::new();
            let extents = self.step::<Extents>(ino, last).await?;
            if extents.is_empty() {
                return ensure(mapped == attrs.allocated || attrs.sweep.is_some(), Fault::Extents);
            }
            for (end, extent) in extents {
                let len = u64::from(extent.len);
                let fits = u32::from(extent.skip) + u32::from(extent.len) <= extent.frame.plain_len().into();
                ensure(fits && end >= last.unwrap_or(0) + len, Fault::Extents)?;
                (last, mapped) = (Some(end), mapped + len);
                if !attrs.sweep.is_some_and(|(start, stop)| start <= end - len && end <= stop) {
                    ensure(end <= attrs.size || attrs.sweep.is_some(), Fault::Extents)?;
                    frames.push(extent.frame);
                }
            }
            self.findings.frames(&self.path, frames).await;
        }
    }
}
