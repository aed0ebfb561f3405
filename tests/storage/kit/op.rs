//! The operations of a history, and how to draw one at random. Each changes the filesystem in one atomic step.

use std::fmt;

use bytes::Bytes;

use super::model::{Kind, Model};
use super::{KIB, MIB, Rng};

const MAX_FILE_LEN: u64 = i64::MAX as u64;
/// Deeper paths would not fit one Twalk.
const MOST_DEPTH: usize = 6;
const MOST_HELD: usize = 4;
/// A file whose extended attributes outweigh a tiny page cache. Setting one reads them all, which evicts whatever else
/// can be evicted. The rest of a random tree would fit.
const HOG: &str = "hog";

/// A file, by its path or by its place among those that are held open.
#[derive(Clone, Debug)]
pub enum Target {
    Path(String),
    Held(usize),
}

impl From<&str> for Target {
    fn from(path: &str) -> Self {
        Self::Path(path.into())
    }
}

/// Bytes that print as their length.
#[derive(Clone, PartialEq, Eq)]
pub struct Blob(pub Bytes);

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.0.len())
    }
}

/// Every target exists, and so does the parent of every path, although it may not be a directory.
#[derive(Clone, Debug)]
pub enum Op {
    Create(String),
    Mkdir(String),
    Symlink {
        path: String,
        to: String,
    },
    Link {
        target: Target,
        path: String,
    },
    Unlink(String),
    Rmdir(String),
    Rename {
        from: String,
        to: String,
    },
    Write {
        target: Target,
        offset: u64,
        data: Blob,
    },
    Truncate {
        target: Target,
        size: u64,
    },
    Zero {
        target: Target,
        offset: u64,
        len: u64,
        keep_size: bool,
    },
    Chmod {
        target: Target,
        mode: u32,
    },
    /// No value removes the attribute.
    Xattr {
        target: Target,
        name: String,
        value: Option<Blob>,
    },
    Hold(String),
    Release(usize),
    Fsync,
}

/// A path's parent and its last name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub fn join(dir: &str, name: &str) -> String {
    if dir.is_empty() { name.into() } else { format!("{dir}/{name}") }
}

impl Op {
    pub fn write(path: &str, offset: usize, data: Bytes) -> Self {
        Self::Write { target: path.into(), offset: offset as u64, data: Blob(data) }
    }

    pub fn set_xattr(path: &str, name: &str, value: Bytes) -> Self {
        Self::Xattr { target: path.into(), name: name.into(), value: Some(Blob(value)) }
    }

    /// An operation that makes sense in `model`. Names are few, so that many collide and fail.
    pub fn random(rng: &mut Rng, model: &Model) -> Self {
        let mut paths = model.paths();
        if !paths.iter().any(|(path, _)| path == HOG) {
            return Self::Create(HOG.into());
        }
        if rng.one_in(12) {
            return Self::set_xattr(HOG, &format!("user.{}", rng.within(0..8)), rng.noise(60 * KIB));
        }
        paths.retain(|(path, _)| path != HOG && path.split('/').count() <= MOST_DEPTH);
        let of_kind = |kind| paths.iter().filter(move |path| path.1 == kind).map(|(path, _)| path.clone()).collect();
        let named = paths.iter().skip(1).map(|(path, _)| path.clone()).collect();
        let (dirs, files) = (of_kind(Kind::Dir), of_kind(Kind::File));
        let mut dice = Dice { rng, dirs, files, named, held: model.held_count() };
        loop {
            if let Some(op) = dice.op() {
                return op;
            }
        }
    }
}

struct Dice<'a> {
    rng: &'a mut Rng,
    dirs: Vec<String>,
    files: Vec<String>,
    /// Everything but the root.
    named: Vec<String>,
    held: usize,
}

impl Dice<'_> {
    /// `None` if the tree has nothing to do the chosen operation on.
    fn op(&mut self) -> Option<Op> {
        Some(match self.rng.within(0..100) {
            0..10 => Op::Create(self.any_path()?),
            10..14 => Op::Mkdir(self.any_path()?),
            14..16 => Op::Symlink { path: self.any_path()?, to: "to/".repeat(self.rng.within(1..1000)) },
            16..20 => Op::Link { target: self.inode()?, path: self.any_path()? },
            20..27 => Op::Unlink(self.likely_path()?),
            27..30 => Op::Rmdir(self.likely_path()?),
            30..35 => Op::Rename { from: self.likely_path()?, to: self.any_path()? },
            35..39 => Op::Rename { from: self.likely_path()?, to: self.likely_path()? },
            39..70 => {
                let len = self.len();
                let data = Blob(if self.rng.one_in(2) { self.rng.noise(len) } else { self.rng.text(len) });
                Op::Write { target: self.file()?, offset: self.offset().min(MAX_FILE_LEN - len as u64), data }
            }
            70..75 => Op::Truncate { target: self.file()?, size: self.offset() },
            75..82 => {
                let (len, keep_size) = (self.len() as u64, self.rng.one_in(2));
                Op::Zero { target: self.file()?, offset: self.offset().min(MAX_FILE_LEN - len), len, keep_size }
            }
            82..84 => Op::Chmod { target: self.inode()?, mode: self.rng.within(0..0o1000) as u32 },
            84..91 => {
                let len = self.len().min(20 * KIB);
                let value = (!self.rng.one_in(3)).then(|| Blob(self.rng.noise(len)));
                Op::Xattr { target: self.inode()?, name: format!("user.{}", self.rng.within(0..4)), value }
            }
            91..94 if self.held < MOST_HELD => Op::Hold(self.rng.pick(&self.files)?),
            94..95 if self.held > 0 => Op::Release(self.rng.within(0..self.held)),
            95..100 => Op::Fsync,
            _ => return None,
        })
    }

    fn any_path(&mut self) -> Option<String> {
        let parents = if self.rng.one_in(30) { &self.files } else { &self.dirs };
        let name = self.rng.pick(&["a", "b", "c", "dd", "ée", &"long".repeat(63)])?.to_owned();
        Some(join(&self.rng.pick(parents)?, &name))
    }

    fn likely_path(&mut self) -> Option<String> {
        if self.rng.one_in(8) { self.any_path() } else { self.rng.pick(&self.named) }
    }

    fn file(&mut self) -> Option<Target> {
        if self.held > 0 && self.rng.one_in(3) {
            return Some(Target::Held(self.rng.within(0..self.held)));
        }
        self.rng.pick(&self.files).map(Target::Path)
    }

    fn inode(&mut self) -> Option<Target> {
        if self.rng.one_in(5) { self.rng.pick(&self.dirs).map(Target::Path) } else { self.file() }
    }

    fn len(&mut self) -> usize {
        match self.rng.within(0..40) {
            0 => self.rng.within(MIB..5 * MIB),
            1..8 => self.rng.within(1..300 * KIB),
            8..14 => self.rng.within(1..17) * 4 * KIB,
            14..30 => self.rng.within(1..9 * KIB),
            _ => self.rng.within(1..4),
        }
    }

    /// Mostly close together, so that ranges overlap, and often on a boundary of blocks and frames.
    fn offset(&mut self) -> u64 {
        let near = match self.rng.within(0..8) {
            0 => 0,
            1..3 => self.rng.within(0..24) * 4 * KIB,
            3..7 => self.rng.within(0..100 * KIB),
            _ => self.rng.within(0..2 * MIB),
        } as u64;
        let far = [1 << 32, 1 << 37, 1 << 40, MAX_FILE_LEN];
        if self.rng.one_in(12) { far[self.rng.within(0..far.len())] - near } else { near }
    }
}
