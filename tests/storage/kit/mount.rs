//! The server's side of the comparison: sends operations over 9P, and reads back what the server holds.

use std::collections::BTreeMap;

use zf_harness::{Client, Errno, ROOT, Server};
use zf_wire::consts::{fallocate, open, setattr, unlink, xattr};
use zf_wire::{Dialect, Fid, Reply, Request, SetAttr, Str, Time};

use super::eventually;
use super::model::{FILE_MODE, Facts, Kind, Model, OPEN_MODE, Outline, Usage};
use super::op::{Blob, Op, Target, join, split};

pub struct Mount {
    pub client: Client,
    /// The ids of the inodes that this connection made.
    pub created: Vec<u64>,
    /// The directory that paths start from.
    base: Fid,
    held: Vec<Fid>,
    /// Fids to clunk when the current step is over.
    borrowed: Vec<Fid>,
}

fn text(name: &str) -> Str<'_> {
    Str(name.as_bytes())
}

impl Mount {
    pub fn new(server: &Server) -> Self {
        Self::below(server, "")
    }

    pub fn below(server: &Server, dir: &str) -> Self {
        Self::try_below(server, dir).unwrap()
    }

    /// For a server that may have gone.
    pub fn try_below(server: &Server, dir: &str) -> Result<Self, Errno> {
        let mut client = Client::try_attach(server.address(), Dialect::Z, 0)?;
        let base = client.walk(ROOT, dir)?;
        Ok(Self { client, created: Vec::new(), base, held: Vec::new(), borrowed: Vec::new() })
    }

    pub fn apply(&mut self, op: &Op) -> Result<(), Errno> {
        self.step(|mount| mount.send(op))
    }

    /// Applies `op` to both sides, which must answer alike.
    pub fn mirror(&mut self, model: &mut Model, op: &Op) {
        assert_eq!(self.apply(op), model.apply(op), "the server and the model disagree on {op:?}");
    }

    /// Applies operations to both sides, where they must succeed.
    pub fn run(&mut self, model: &mut Model, ops: impl IntoIterator<Item = Op>) {
        for op in ops {
            assert_eq!((self.apply(&op), model.apply(&op)), (Ok(()), Ok(())), "{op:?}");
        }
    }

    pub fn read(&mut self, target: &Target, offset: u64, count: usize) -> Result<Vec<u8>, Errno> {
        self.step(|mount| {
            mount.opened(target, open::RDONLY).and_then(|fid| mount.client.read(fid, offset, count as u32))
        })
    }

    /// The whole filesystem equals `model`.
    #[track_caller]
    pub fn assert_holds(&mut self, model: &Model) {
        self.assert_tree(model);
        // Space is given back in the background.
        let expected = model.usage();
        eventually(|| {
            Some(self.usage()).filter(|used| *used != expected).map_or(Ok(()), |used| Err((used, &expected)))
        });
    }

    /// The tree below the base equals `model`.
    #[track_caller]
    pub fn assert_tree(&mut self, model: &Model) {
        let outline = self.outline();
        if let Err(difference) = self.compare(&outline, model) {
            panic!("{difference}");
        }
    }

    /// Finds the first difference from `model`. `outline` is the server's.
    pub fn compare(&mut self, outline: &Outline, model: &Model) -> Result<(), String> {
        let expected = model.outline();
        if let Some(path) = expected.keys().chain(outline.keys()).find(|&path| outline.get(path) != expected.get(path))
        {
            return Err(format!("{path:?} is {:?}, not {:?}", outline.get(path), expected.get(path)));
        }
        for (path, _) in outline.iter().filter(|(path, facts)| facts.kind == Kind::File && facts.same_as == **path) {
            let held = path.strip_prefix('#').map(|index| Target::Held(index.parse().unwrap()));
            let target = held.unwrap_or_else(|| Target::Path(path.clone()));
            let contents = model.contents(&target);
            for (offset, count) in contents.telling_reads() {
                let bytes = self.read(&target, offset, count).map_err(|errno| format!("reading {path:?}: {errno}"))?;
                if bytes != contents.read(offset, count) {
                    return Err(format!("{path:?} has wrong data within {count} bytes of offset {offset}"));
                }
            }
        }
        Ok(())
    }

    pub fn outline(&mut self) -> Outline {
        let (mut outline, mut first_paths) = (Outline::new(), BTreeMap::new());
        let held = self.held.iter().enumerate().map(|(index, &fid)| (format!("#{index}"), fid));
        for (path, fid) in [(String::new(), self.base)].into_iter().chain(held).collect::<Vec<_>>() {
            self.describe(fid, path, &mut outline, &mut first_paths).expect("all metadata can be read");
        }
        outline
    }

    fn usage(&mut self) -> Usage {
        let Ok(Reply::Statfs { statfs }) = self.client.call(Request::Statfs { fid: ROOT }) else {
            panic!("no Rstatfs")
        };
        Usage { inodes: statfs.files - statfs.ffree, blocks: statfs.blocks - statfs.bfree }
    }

    fn describe(
        &mut self,
        fid: Fid,
        path: String,
        outline: &mut Outline,
        first_paths: &mut BTreeMap<u64, String>,
    ) -> Result<(), Errno> {
        let stat = self.client.stat(fid)?;
        let same_as = first_paths.entry(stat.qid.path).or_insert(path.clone()).clone();
        let (kind, points_to) = match stat.mode & 0o170_000 {
            0o100_000 => (Kind::File, String::new()),
            0o040_000 => (Kind::Dir, String::new()),
            _ => match self.client.call(Request::Readlink { fid })? {
                Reply::Readlink { target } => (Kind::Symlink, String::from_utf8_lossy(target.0).into()),
                other => panic!("not Rreadlink: {other:?}"),
            },
        };
        let mut xattrs = BTreeMap::new();
        for name in String::from_utf8_lossy(&self.xattr(fid, "")?).split_terminator('\0') {
            xattrs.insert(name.into(), Blob(self.xattr(fid, name)?.into()));
        }
        let mut names = if kind == Kind::Dir { self.client.list(fid)? } else { Vec::new() };
        names.sort();
        for name in names {
            let child = self.client.walk(fid, &name)?;
            self.describe(child, join(&path, &name), outline, first_paths)?;
            self.client.clunk(child)?;
        }
        let size_and_blocks = (kind == Kind::File).then_some((stat.size, stat.blocks));
        let facts =
            Facts { kind, mode: stat.mode & 0o7777, nlink: stat.nlink, same_as, xattrs, size_and_blocks, points_to };
        assert!(outline.insert(path, facts).is_none(), "a listing has a name twice");
        Ok(())
    }

    /// The empty name gives the list of names.
    fn xattr(&mut self, fid: Fid, name: &str) -> Result<Vec<u8>, Errno> {
        let newfid = self.client.new_fid();
        let is_empty =
            self.client.call(Request::Xattrwalk { fid, newfid, name: text(name) })? == Reply::Xattrwalk { size: 0 };
        let value = if is_empty { Vec::new() } else { self.client.read(newfid, 0, 64 << 10)? };
        self.client.clunk(newfid).map(|()| value)
    }

    fn send(&mut self, op: &Op) -> Result<(), Errno> {
        let never = Time { sec: 0, nsec: 0 };
        let unchanged = SetAttr { valid: 0, mode: 0, uid: 0, gid: 0, size: 0, atime: never, mtime: never };
        let request = match op {
            Op::Create(path) => {
                let (fid, name) = self.parent(path)?;
                Request::Lcreate { fid, name, flags: open::RDWR, mode: FILE_MODE, gid: 0 }
            }
            Op::Mkdir(path) => {
                let (dfid, name) = self.parent(path)?;
                Request::Mkdir { dfid, name, mode: OPEN_MODE, gid: 0 }
            }
            Op::Symlink { path, to } => {
                let (dfid, name) = self.parent(path)?;
                Request::Symlink { dfid, name, target: text(to), gid: 0 }
            }
            Op::Link { target, path } => {
                let (dfid, name) = self.parent(path)?;
                Request::Link { dfid, fid: self.found(target)?, name }
            }
            Op::Unlink(path) | Op::Rmdir(path) => {
                let (dfid, name) = self.parent(path)?;
                Request::Unlinkat { dfid, name, flags: if matches!(op, Op::Rmdir(_)) { unlink::REMOVE_DIR } else { 0 } }
            }
            Op::Rename { from, to } => {
                let ((old_dfid, old_name), (new_dfid, new_name)) = (self.parent(from)?, self.parent(to)?);
                Request::Renameat { old_dfid, old_name, new_dfid, new_name }
            }
            Op::Write { target, offset, data } => {
                return self.opened(target, open::RDWR).and_then(|fid| self.client.write(fid, *offset, &data.0));
            }
            Op::Truncate { target, size } => Request::Setattr {
                fid: self.found(target)?,
                set: SetAttr { valid: setattr::SIZE, size: *size, ..unchanged },
            },
            Op::Zero { target, offset, len, keep_size } => {
                let mode = if *keep_size { fallocate::PUNCH_HOLE } else { fallocate::ZERO_RANGE };
                Request::Fallocate { fid: self.opened(target, open::RDWR)?, offset: *offset, length: *len, mode }
            }
            Op::Chmod { target, mode } => Request::Setattr {
                fid: self.found(target)?,
                set: SetAttr { valid: setattr::MODE, mode: *mode, ..unchanged },
            },
            Op::Xattr { target, name, value } => {
                let fid = self.found(target).and_then(|fid| self.client.walk(fid, ""))?;
                let (value, flags) = value.as_ref().map_or((&[][..], xattr::REPLACE), |value| (&value.0, 0));
                self.client.call(Request::Xattrcreate { fid, name: text(name), size: value.len() as u64, flags })?;
                self.client.write(fid, 0, value)?;
                Request::Clunk { fid }
            }
            Op::Hold(path) => return self.client.open(self.base, path, open::RDWR).map(|fid| self.held.push(fid)),
            Op::Release(index) => Request::Clunk { fid: self.held.remove(*index) },
            Op::Fsync => Request::Fsyncdur { fid: ROOT, flags: 0, token: 0 },
        };
        if let Reply::Lcreate { qid, .. } | Reply::Mkdir { qid } | Reply::Symlink { qid } = self.client.call(request)? {
            self.created.push(qid.path);
        }
        Ok(())
    }

    fn step<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Errno>) -> Result<T, Errno> {
        let result = work(self);
        for fid in self.borrowed.drain(..) {
            // An answer that came before the connection broke still counts.
            assert!(matches!(self.client.clunk(fid), Ok(()) | Err(Errno::NOTCONN)));
        }
        result
    }

    fn walk(&mut self, path: &str) -> Result<Fid, Errno> {
        self.client.walk(self.base, path).inspect(|&fid| self.borrowed.push(fid))
    }

    fn parent<'a>(&mut self, path: &'a str) -> Result<(Fid, Str<'a>), Errno> {
        let (dir, name) = split(path);
        Ok((self.walk(dir)?, text(name)))
    }

    fn found(&mut self, target: &Target) -> Result<Fid, Errno> {
        match target {
            Target::Path(path) => self.walk(path),
            Target::Held(index) => Ok(self.held[*index]),
        }
    }

    fn opened(&mut self, target: &Target, flags: u32) -> Result<Fid, Errno> {
        let fid = self.found(target)?;
        if let Target::Path(_) = target {
            self.client.call(Request::Lopen { fid, flags })?;
        }
        Ok(fid)
    }
}
