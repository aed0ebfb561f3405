//! Making and removing whole directories as root, which is what a volume is to the CSI driver.
//!
//! A tree is removed by moving it to the trash. That is emptied in the background, by this run or the next.
//!
//! Anyone may rename things in the root directory, and so give any directory there the trash's name. Hence only a tree
//! that is named by its own inode id is deleted, and only in a directory that nobody but root can write to.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use zf_fs::{
    Context, Cookie, Credentials, Errno, Error, Expect, Filesystem, InodeId, Kind, NewNode, Outcome, Stat, Txn,
};
use zf_log::Payload;

use crate::error::{Result, StoreError};

/// In the root directory.
pub const TRASH: &str = ".zerofs_trash";
const MAX_PATH_BYTES: usize = 4096;
const ENTRIES_PER_STEP: usize = 256;
const RETRY_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub struct NewDirectory {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

pub(super) struct Directories {
    fs: Arc<Filesystem>,
    pub cx: Mutex<Context>,
    has_trash: Notify,
}

fn root() -> Credentials {
    Credentials::with_unknown_groups(0)
}

fn names_in(path: &str) -> Result<Vec<&[u8]>> {
    let names: Vec<_> = path.split('/').filter(|name| !name.is_empty()).collect();
    match names.first() {
        _ if path.len() > MAX_PATH_BYTES => Err(StoreError::BadPath("is longer than 4096 bytes")),
        _ if names.contains(&".") || names.contains(&"..") => Err(StoreError::BadPath("has a . or .. in it")),
        Some(&TRASH) => Err(StoreError::BadPath("is in the trash")),
        _ => Ok(names.into_iter().map(str::as_bytes).collect()),
    }
}

fn find(txn: &mut Txn<'_>, dir: InodeId, name: &[u8]) -> zf_fs::Result<Option<Stat>> {
    let dir = txn.stat(dir)?;
    match txn.lookup(&root(), InodeId::ROOT, &dir, name) {
        Err(Error::Errno(Errno::NOENT)) => Ok(None),
        Ok((found, _)) if !found.attrs.is_dir() => Err(Errno::NOTDIR.into()),
        found => Ok(Some(found?.0)),
    }
}

impl Directories {
    pub fn new(fs: Arc<Filesystem>) -> Self {
        Self { cx: Mutex::new(fs.context()), fs, has_trash: Notify::new() }
    }

    pub async fn create(&self, path: &str, new: NewDirectory) -> Result<bool> {
        let (mut dir, mut is_new) = (InodeId::ROOT, false);
        for name in names_in(path)? {
            let found = self.find_or_create(dir, name, new).await.map_err(StoreError::Refused)?;
            (dir, is_new) = (found.0.ino, found.1);
        }
        Ok(is_new)
    }

    pub async fn remove(&self, path: &str) -> Result<()> {
        let names = names_in(path)?;
        let (last, parents) = names.split_last().ok_or(StoreError::BadPath("is the root"))?;
        let locate = |txn: &mut Txn<'_>| {
            let mut dir = InodeId::ROOT;
            for name in parents {
                match find(txn, dir, name) {
                    Ok(Some(found)) => dir = found.ino,
                    Ok(None) | Err(Error::Errno(Errno::NOTDIR)) => return Ok(None),
                    Err(error) => return Err(error),
                }
            }
            Ok(find(txn, dir, last)?.map(|tree| (dir, tree.ino)))
        };
        let moved = async {
            if self.view(locate).await?.is_none() {
                return Ok(());
            }
            let private = NewDirectory { mode: 0o700, uid: 0, gid: 0 };
            let (trash, _) = self.find_or_create(InodeId::ROOT, TRASH.as_bytes(), private).await?;
            if !is_private(&trash) {
                return Err(Errno::PERM);
            }
            self.mutate(|txn| match locate(txn)? {
                Some((dir, tree)) => {
                    txn.rename_to_new(&root(), (dir, last), (trash.ino, tree.0.to_string().as_bytes()))
                }
                None => Ok(()),
            })
            .await
        };
        moved.await.map(|()| self.has_trash.notify_one()).map_err(StoreError::Refused)
    }

    pub async fn run_emptying(&self) {
        loop {
            match self.empty_trash().await {
                Ok(()) => self.has_trash.notified().await,
                Err(errno) => {
                    tracing::warn!("cannot empty /{TRASH} yet: {errno}");
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// It goes down to a directory that has none, empties that, and goes up again. So any depth takes little memory.
    async fn empty_trash(&self) -> std::result::Result<(), Errno> {
        let (mut below, mut after) = (None, Cookie::DOT_DOT);
        'visit: loop {
            let Some(Visit { dir, parent, entries }) = self.view(|txn| visit(txn, below, after)).await? else {
                return Ok(());
            };
            if entries.is_empty() && below.is_none() {
                return Ok(());
            }
            for Entry { name, ino, cookie } in &entries {
                if below.is_some() || *name == ino.0.to_string().as_bytes() {
                    match self.mutate(|txn| txn.unlink(&root(), dir, name, Expect::Either)).await {
                        Ok(()) | Err(Errno::NOENT) => {}
                        Err(Errno::NOTEMPTY) => {
                            below = Some(*ino);
                            continue 'visit;
                        }
                        Err(errno) => return Err(errno),
                    }
                }
                after = if below.is_none() { *cookie } else { after };
            }
            below = if entries.is_empty() { parent } else { below };
        }
    }

    /// Also returns whether it is new.
    async fn find_or_create(
        &self,
        dir: InodeId,
        name: &[u8],
        new: NewDirectory,
    ) -> std::result::Result<(Stat, bool), Errno> {
        let node = NewNode { owner: Some(new.uid), ..NewNode::new(Kind::Directory, new.mode, new.gid) };
        self.mutate(|txn| match find(txn, dir, name)? {
            Some(found) => Ok((found, false)),
            None => txn.create(&root(), dir, name, node).map(|created| (created, true)),
        })
        .await
    }

    async fn view<T>(&self, mut look: impl FnMut(&mut Txn<'_>) -> zf_fs::Result<T>) -> std::result::Result<T, Errno> {
        self.fs.persist(&mut *self.cx.lock().await, |cx| self.fs.view(cx, &mut look)).await
    }

    async fn mutate<T>(
        &self,
        mut change: impl FnMut(&mut Txn<'_>) -> zf_fs::Result<T>,
    ) -> std::result::Result<T, Errno> {
        let (fs, mut result) = (&self.fs, None);
        let attempt = |cx: &mut Context| {
            fs.require_copies()?;
            fs.mutate(cx, None, Payload::EMPTY, |txn| {
                result = Some(change(txn)?);
                Ok(Outcome::Done)
            })
        };
        fs.persist(&mut *self.cx.lock().await, attempt).await?;
        fs.log().wake_writer_if_due();
        Ok(result.expect("the mutation has run"))
    }
}

struct Visit {
    dir: InodeId,
    /// `None` for the trash, as in `below`.
    parent: Option<InodeId>,
    entries: Vec<Entry>,
}

struct Entry {
    name: Vec<u8>,
    ino: InodeId,
    cookie: Cookie,
}

fn is_private(dir: &Stat) -> bool {
    dir.attrs.uid == 0 && dir.attrs.permissions & 0o022 == 0
}

/// The first entries of a directory `below` the trash, or the trash's own that come `after`. `None` if there is no
/// trash. A directory that has been moved out of it meanwhile seems empty, and so is spared.
fn visit(txn: &mut Txn<'_>, below: Option<InodeId>, after: Cookie) -> zf_fs::Result<Option<Visit>> {
    let trash = match find(txn, InodeId::ROOT, TRASH.as_bytes()) {
        Ok(Some(trash)) if is_private(&trash) => trash.ino,
        Ok(_) | Err(Error::Errno(Errno::NOTDIR)) => return Ok(None),
        Err(error) => return Err(error),
    };
    let (mut entries, dir) = (Vec::new(), txn.stat(below.unwrap_or(trash))?);
    let parent = txn.lookup(&root(), trash, &dir, b"..")?.0.ino;
    if below.is_none() || parent == dir.attrs.parent() {
        txn.list(trash, dir.ino, if below.is_none() { after } else { Cookie::DOT_DOT }, |entry| {
            entries.push(Entry { name: entry.name.into(), ino: entry.ino, cookie: entry.cookie });
            if entries.len() < ENTRIES_PER_STEP { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
    }
    Ok(Some(Visit { dir: dir.ino, parent: (parent != trash).then_some(parent), entries }))
}
