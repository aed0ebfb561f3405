//! What a filesystem should hold: POSIX for the superuser, as plainly as it can be written.

use std::collections::{BTreeMap, BTreeSet};

use zf_harness::Errno;

use super::contents::Contents;
use super::op::{Blob, Op, Target, join, split};

pub const FILE_MODE: u32 = 0o644;
/// That of the root, and of new directories and symlinks.
pub const OPEN_MODE: u32 = 0o777;
const ROOT: Id = 0;

type Id = usize;

#[derive(Clone)]
pub struct Model {
    /// Every inode that ever was. Those without a name or a holder are simply never reached.
    inodes: Vec<Inode>,
    held: Vec<Id>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Dir,
    Symlink,
}

#[derive(Clone)]
struct Inode {
    kind: Kind,
    mode: u32,
    nlink: u64,
    xattrs: BTreeMap<String, Blob>,
    contents: Contents,
    entries: BTreeMap<String, Id>,
    points_to: String,
}

/// Everything about a tree except the bytes in its files, by path. Files that are held open appear as `#0`, `#1`.
pub type Outline = BTreeMap<String, Facts>;

#[derive(Debug, PartialEq, Eq)]
pub struct Facts {
    pub kind: Kind,
    pub mode: u32,
    pub nlink: u64,
    /// The first path that leads to the same inode.
    pub same_as: String,
    pub xattrs: BTreeMap<String, Blob>,
    /// For a file; blocks have 512 bytes.
    pub size_and_blocks: Option<(u64, u64)>,
    pub points_to: String,
}

/// What statfs counts as used; blocks have 4 KiB.
#[derive(Debug, PartialEq, Eq)]
pub struct Usage {
    pub inodes: u64,
    pub blocks: u64,
}

impl Inode {
    fn new(kind: Kind) -> Self {
        let (xattrs, contents, entries, points_to) = Default::default();
        let mode = if kind == Kind::File { FILE_MODE } else { OPEN_MODE };
        Self { kind, mode, nlink: 0, xattrs, contents, entries, points_to }
    }
}

fn require(condition: bool, errno: Errno) -> Result<(), Errno> {
    if condition { Ok(()) } else { Err(errno) }
}

impl Default for Model {
    fn default() -> Self {
        Self { inodes: vec![Inode { nlink: 1, ..Inode::new(Kind::Dir) }], held: Vec::new() }
    }
}

impl Model {
    pub fn apply(&mut self, op: &Op) -> Result<(), Errno> {
        match op {
            Op::Create(path) => self.create(path, Inode::new(Kind::File))?,
            Op::Mkdir(path) => self.create(path, Inode::new(Kind::Dir))?,
            Op::Symlink { path, to } => {
                self.create(path, Inode { points_to: to.clone(), ..Inode::new(Kind::Symlink) })?
            }
            Op::Link { target, path } => {
                require(self.entry(path)?.is_none(), Errno::EXIST)?;
                require(self.inode(target).kind != Kind::Dir, Errno::PERM)?;
                self.set_entry(path, Some(self.id(target)));
            }
            Op::Unlink(path) | Op::Rmdir(path) => {
                self.check_removal(self.entry(path)?.ok_or(Errno::NOENT)?, matches!(op, Op::Rmdir(_)))?;
                self.set_entry(path, None);
            }
            Op::Rename { from, to } => self.rename(from, to)?,
            Op::Write { target, offset, data } => self.inode(target).contents.write(*offset, data.0.clone()),
            Op::Truncate { target, size } => self.inode(target).contents.truncate(*size),
            Op::Zero { target, offset, len, keep_size } => {
                let contents = &mut self.inode(target).contents;
                contents.punch(*offset..offset + len);
                if !keep_size {
                    contents.size = contents.size.max(offset + len);
                }
            }
            Op::Chmod { target, mode } => self.inode(target).mode = *mode,
            Op::Xattr { target, name, value: Some(value) } => {
                self.inode(target).xattrs.insert(name.clone(), value.clone());
            }
            Op::Xattr { target, name, value: None } => {
                self.inode(target).xattrs.remove(name).ok_or(Errno::NODATA)?;
            }
            Op::Hold(path) => self.held.push(self.resolve(path)),
            Op::Release(index) => drop(self.held.remove(*index)),
            Op::Fsync => {}
        }
        Ok(())
    }

    /// The client has gone, and with it the files that only it held.
    pub fn disconnect(&mut self) {
        self.held.clear();
    }

    pub fn held_count(&self) -> usize {
        self.held.len()
    }

    /// The root comes first.
    pub fn paths(&self) -> Vec<(String, Kind)> {
        self.tree().into_iter().map(|(path, id)| (path, self.inodes[id].kind)).collect()
    }

    pub fn contents(&self, target: &Target) -> &Contents {
        &self.inodes[self.id(target)].contents
    }

    pub fn outline(&self) -> Outline {
        let held = self.held.iter().enumerate().map(|(index, &id)| (format!("#{index}"), id));
        let mut first_paths = BTreeMap::new();
        let facts = |(path, id): (String, Id)| {
            let Inode { kind, mode, nlink, ref xattrs, ref contents, ref entries, ref points_to } = self.inodes[id];
            let subdirs = entries.values().filter(|&&child| self.inodes[child].kind == Kind::Dir).count() as u64;
            let facts = Facts {
                kind,
                mode,
                nlink: if kind == Kind::Dir { 2 + subdirs } else { nlink },
                same_as: first_paths.entry(id).or_insert(path.clone()).clone(),
                xattrs: xattrs.clone(),
                size_and_blocks: (kind == Kind::File).then(|| (contents.size, contents.allocated().div_ceil(512))),
                points_to: points_to.clone(),
            };
            (path, facts)
        };
        self.tree().into_iter().chain(held).map(facts).collect()
    }

    pub fn usage(&self) -> Usage {
        let live: BTreeSet<Id> = self.tree().into_iter().map(|(_, id)| id).chain(self.held.clone()).collect();
        let bytes: u64 = live.iter().map(|&id| self.inodes[id].contents.allocated()).sum();
        Usage { inodes: live.len() as u64, blocks: bytes.div_ceil(4096) }
    }

    /// Depth first, with names in order.
    fn tree(&self) -> Vec<(String, Id)> {
        let (mut tree, mut stack) = (Vec::new(), vec![(String::new(), ROOT)]);
        while let Some((path, id)) = stack.pop() {
            stack.extend(self.inodes[id].entries.iter().rev().map(|(name, &child)| (join(&path, name), child)));
            tree.push((path, id));
        }
        tree
    }

    fn create(&mut self, path: &str, inode: Inode) -> Result<(), Errno> {
        require(self.entry(path)?.is_none(), Errno::EXIST)?;
        self.inodes.push(inode);
        self.set_entry(path, Some(self.inodes.len() - 1));
        Ok(())
    }

    fn rename(&mut self, from: &str, to: &str) -> Result<(), Errno> {
        let (moved, replaced) = (self.entry(from)?, self.entry(to)?);
        let moved = moved.ok_or(Errno::NOENT)?;
        if replaced == Some(moved) {
            return Ok(());
        }
        require(!to.starts_with(&format!("{from}/")), Errno::INVAL)?;
        if let Some(replaced) = replaced {
            self.check_removal(replaced, self.inodes[moved].kind == Kind::Dir)?;
        }
        self.set_entry(from, None);
        self.set_entry(to, Some(moved));
        Ok(())
    }

    fn check_removal(&self, id: Id, expects_dir: bool) -> Result<(), Errno> {
        match (self.inodes[id].kind == Kind::Dir, expects_dir) {
            (true, false) => Err(Errno::ISDIR),
            (false, true) => Err(Errno::NOTDIR),
            _ => require(self.inodes[id].entries.is_empty(), Errno::NOTEMPTY),
        }
    }

    fn entry(&self, path: &str) -> Result<Option<Id>, Errno> {
        let (dir, name) = split(path);
        let dir = &self.inodes[self.resolve(dir)];
        require(dir.kind == Kind::Dir, Errno::NOTDIR)?;
        Ok(dir.entries.get(name).copied())
    }

    fn set_entry(&mut self, path: &str, new: Option<Id>) {
        let (dir, name) = split(path);
        let dir = self.resolve(dir);
        if let Some(old) = self.inodes[dir].entries.remove(name) {
            self.inodes[old].nlink -= 1;
        }
        if let Some(new) = new {
            self.inodes[dir].entries.insert(name.into(), new);
            self.inodes[new].nlink += 1;
        }
    }

    fn resolve(&self, path: &str) -> Id {
        path.split_terminator('/').fold(ROOT, |dir, name| self.inodes[dir].entries[name])
    }

    fn id(&self, target: &Target) -> Id {
        match target {
            Target::Path(path) => self.resolve(path),
            Target::Held(index) => self.held[*index],
        }
    }

    fn inode(&mut self, target: &Target) -> &mut Inode {
        let id = self.id(target);
        &mut self.inodes[id]
    }
}
