//! An inode of this host, held by an `O_PATH` descriptor. So no path grows with the tree's depth, opening has no effect on
//! a device, and a name that is swapped for a link meanwhile leads nowhere else.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use rustix::buffer::spare_capacity;
use rustix::fs::{self, AtFlags, Mode, OFlags, SeekFrom, Stat};
use zf_client::{Bytes, Errno, InodeId, Kind, Metadata, Result, Time};

use super::{Found, Inode, Later, Listed, PIECE_LEN, Pages, Pieces, Xattrs, reads_of};

const ENTRIES_IN_PAGE: usize = 256;
/// Linux's limit, for a value and for the list of names.
const MAX_XATTR_LEN: usize = 64 << 10;

#[derive(Clone)]
struct Local(Arc<OwnedFd>, Filesystem);

#[derive(Clone, Copy)]
struct Filesystem {
    device: u64,
    id: u64,
}

pub(crate) fn open_directory(path: &Path) -> Result<Found> {
    find(fs::CWD, path.as_os_str(), OFlags::DIRECTORY, None)
}

fn find(dir: impl AsFd, name: &OsStr, flags: OFlags, above: Option<Filesystem>) -> Result<Found> {
    let fd = fs::openat(dir, name, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let stat = fs::fstat(&fd)?;
    let (metadata, device) = (metadata(&stat), stat.st_dev);
    // A file counts as its directory's, even where it has a device of its own, as on overlayfs.
    let id = match above {
        Some(above) if above.device == device || !metadata.is_dir() => above.id,
        _ => fs::fstatvfs(&fd)?.f_fsid,
    };
    Ok(Found { inode: Arc::new(Local(fd.into(), Filesystem { device, id })), metadata, device, filesystem: id })
}

#[allow(clippy::unnecessary_cast, reason = "the types of these fields differ between architectures")]
fn metadata(stat: &Stat) -> Metadata {
    let time = |sec, nsec| Time { sec: sec as _, nsec: nsec as _ };
    Metadata {
        ino: InodeId(stat.st_ino),
        mode: stat.st_mode,
        uid: stat.st_uid,
        gid: stat.st_gid,
        nlink: stat.st_nlink as u64,
        rdev: stat.st_rdev,
        size: stat.st_size as u64,
        blocks: stat.st_blocks as u64,
        atime: time(stat.st_atime, stat.st_atime_nsec),
        mtime: time(stat.st_mtime, stat.st_mtime_nsec),
        ctime: time(stat.st_ctime, stat.st_ctime_nsec),
    }
}

impl Local {
    /// For the calls that refuse an `O_PATH` descriptor.
    fn path(&self) -> String {
        format!("/proc/self/fd/{}", self.0.as_raw_fd())
    }

    /// Only root and the owner may leave the access time alone.
    fn open(&self) -> Result<OwnedFd> {
        let open = |flags| fs::open(self.path(), flags | OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        Ok(open(OFlags::NOATIME).or_else(|_| open(OFlags::empty()))?)
    }

    fn read_xattrs(&self) -> Result<Xattrs> {
        let (path, mut names) = (self.path(), Vec::with_capacity(MAX_XATTR_LEN));
        match fs::listxattr(&path, spare_capacity(&mut names)) {
            Ok(_) | Err(Errno::OPNOTSUPP) => {}
            Err(errno) => return Err(errno.into()),
        }
        let read = |name: &OsStr| {
            let mut value = Vec::with_capacity(MAX_XATTR_LEN);
            fs::getxattr(&path, name, spare_capacity(&mut value))?;
            Ok((name.into(), Bytes::copy_from_slice(&value)))
        };
        names.split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(OsStr::from_bytes).map(read).collect()
    }

    fn later<T>(&self, answer: impl FnOnce(&Self) -> Result<T> + 'static) -> Later<T> {
        let this = self.clone();
        Box::new(move || answer(&this))
    }

    /// An entry that cannot be examined is listed all the same, and fails by its own name later.
    fn listed(&self, name: &OsStr) -> Listed {
        let found = fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW).ok().map(|stat| metadata(&stat));
        let size = found.filter(|found| found.kind() == Kind::RegularFile).map_or(0, |found| found.size);
        Listed { name: name.into(), is_dir: found.is_some_and(|found| found.is_dir()), size }
    }
}

impl Inode for Local {
    fn child(&self, name: &OsStr) -> Later<Found> {
        let name = name.to_owned();
        self.later(move |dir| find(&dir.0, &name, OFlags::NOFOLLOW, Some(dir.1)))
    }

    fn metadata(&self) -> Later<Metadata> {
        self.later(|this| Ok(metadata(&fs::fstat(&this.0)?)))
    }

    fn xattrs(&self) -> Later<Xattrs> {
        self.later(Self::read_xattrs)
    }

    fn link_target(&self) -> Later<OsString> {
        self.later(|this| Ok(OsString::from_vec(fs::readlinkat(&this.0, "", Vec::new())?.into_bytes())))
    }

    fn data(&self, size: u64) -> Later<Pieces> {
        self.later(move |this| {
            let file = Rc::new(this.open()?);
            let sought = file.clone();
            let reads = reads_of(size, PIECE_LEN, move |at| next_run(&sought, at, size));
            Ok(Box::new(reads.map(move |read| read.and_then(|(at, len)| Ok((at, read_at(&file, at, len)?))))) as Pieces)
        })
    }

    fn list(&self) -> Result<Pages> {
        let (this, mut entries) = (self.clone(), fs::Dir::new(self.open()?)?);
        Ok(Box::new(std::iter::from_fn(move || {
            let page = entries.by_ref().take(ENTRIES_IN_PAGE).collect::<Result<Vec<_>, _>>();
            let page = Some(page).filter(|page| !page.as_ref().is_ok_and(Vec::is_empty))?;
            Some(page.map_err(Into::into).map(|page| {
                let names = page.iter().map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()));
                names.filter(|&name| name != "." && name != "..").map(|name| this.listed(name)).collect()
            }))
        })))
    }
}

fn next_run(file: &OwnedFd, at: u64, size: u64) -> Result<Option<Range<u64>>> {
    match fs::seek(file, SeekFrom::Data(at)).and_then(|start| Ok(start..fs::seek(file, SeekFrom::Hole(start))?)) {
        Err(Errno::NXIO) => Ok(None),
        Ok(run) if run.start >= at && !run.is_empty() => Ok(Some(run)),
        // The filesystem knows nothing of holes.
        Ok(_) | Err(Errno::INVAL | Errno::OPNOTSUPP | Errno::SPIPE) => Ok(Some(at..size)),
        Err(errno) => Err(errno.into()),
    }
}

/// Short only at the end of the file.
fn read_at(file: &OwnedFd, offset: u64, len: usize) -> Result<Bytes> {
    let mut data = Vec::with_capacity(len);
    while data.len() < len {
        let at = offset + data.len() as u64;
        if rustix::io::retry_on_intr(|| rustix::io::pread(file, spare_capacity(&mut data), at))? == 0 {
            break;
        }
    }
    data.truncate(len);
    Ok(data.into())
}
