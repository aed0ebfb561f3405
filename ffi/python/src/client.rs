//! Connecting, and calls on paths.

use std::ffi::{OsString, c_int};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use zf_client::{
    Access, Changes, Client, Errno, Identity, Node, OpenOptions, Options, Pending, RenameMode, SetTime, XattrMode,
};

use crate::buffers::{Buffer, read_bytes};
use crate::call::{call, is_interrupted};
use crate::file::Handle;
use crate::values::{stat_result, statvfs_result, time_from_nanos};

/// The base class of `zerofs_fast.Client`.
#[pyclass(frozen, subclass, module = "zerofs_fast._native")]
pub struct Session(Client);

impl Session {
    fn ask<T: Send>(
        &self,
        py: Python<'_>,
        path: &Path,
        follow: bool,
        request: impl FnOnce(&Node) -> Pending<T> + Send,
    ) -> PyResult<T> {
        call(py, &[path], || request(&self.0.resolve(path, follow)?.0).wait())
    }

    fn change(&self, py: Python<'_>, path: &Path, follow: bool, changes: Changes) -> PyResult<()> {
        self.ask(py, path, follow, |node| node.change(&changes)).map(drop)
    }

    fn rename_with(&self, py: Python<'_>, src: &Path, dst: &Path, mode: RenameMode) -> PyResult<()> {
        call(py, &[src, dst], || self.0.rename_with(src, dst, mode))
    }
}

#[pymethods]
impl Session {
    #[new]
    #[pyo3(signature = (targets, *, aname=None, uid=None, gid=None, msize=None, connect_timeout=None))]
    fn new(
        py: Python<'_>,
        targets: &Bound<'_, PyAny>,
        aname: Option<PathBuf>,
        uid: Option<u32>,
        gid: Option<u32>,
        msize: Option<u32>,
        connect_timeout: Option<f64>,
    ) -> PyResult<Self> {
        let targets =
            targets.extract::<String>().or_else(|_| targets.extract().map(|all: Vec<String>| all.join(",")))?;
        let default = Options::default();
        let identity = match (uid, gid) {
            (None, None) => default.identity,
            (Some(uid), Some(gid)) => Identity::new(uid, gid),
            _ => return Err(PyValueError::new_err("give both uid and gid, or neither")),
        };
        let connect_timeout = connect_timeout.map(Duration::try_from_secs_f64).transpose();
        let options = Options {
            aname: aname.unwrap_or(default.aname),
            identity,
            msize: msize.unwrap_or(default.msize),
            connect_timeout: connect_timeout
                .map_err(|error| PyValueError::new_err(format!("connect_timeout: {error}")))?,
            is_interrupted: Some(Arc::new(is_interrupted)),
        };
        call(py, &[], || Client::connect_with(&targets, options)).map(Self)
    }

    /// End the session: calls that wait fail, and locks are released. It flushes and syncs nothing.
    fn close(&self, py: Python<'_>) {
        py.detach(|| self.0.close());
    }

    /// Make all changes durable.
    fn sync(&self, py: Python<'_>) -> PyResult<()> {
        call(py, &[], || self.0.sync())
    }

    fn statvfs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        statvfs_result(py, call(py, &[], || self.0.statfs())?)
    }

    fn read_bytes<'py>(&self, py: Python<'py>, path: PathBuf) -> PyResult<Bound<'py, PyBytes>> {
        match call(py, &[&path], || self.0.open_and_read(&path))? {
            (_, _, Some(whole)) => Ok(PyBytes::new(py, &whole)),
            (node, metadata, None) => read_bytes(py, &path, &node, &[], 0, metadata.size),
        }
    }

    /// Create the file or replace its contents. It does not sync.
    fn write_bytes(&self, py: Python<'_>, path: PathBuf, data: Buffer) -> PyResult<usize> {
        let data = data.bytes();
        call(py, &[&path], || self.0.write(&path, data).map(|()| data.len()))
    }

    /// `mode` has been checked, and has the letters of `open`.
    fn _open(&self, py: Python<'_>, path: PathBuf, mode: &str, permissions: u32) -> PyResult<Handle> {
        let access = match (mode.contains('+'), mode.contains('r')) {
            (true, _) => Access::ReadWrite,
            (false, true) => Access::Read,
            (false, false) => Access::Write,
        };
        let (create, create_new, truncate) = (mode.contains(['w', 'a']), mode.contains('x'), mode.contains('w'));
        let options = OpenOptions { access, create, create_new, truncate, append: false, permissions };
        let file = call(py, &[&path], || match self.0.open_with(&path, options)? {
            file if file.is_dir() => Err(Errno::ISDIR.into()),
            file => Ok(file),
        })?;
        Ok(Handle::new(path, file))
    }

    /// Make a file's data or a directory's entries durable.
    fn fsync(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        self.ask(py, &path, true, Node::sync)
    }

    #[pyo3(signature = (path, *, follow_symlinks=true))]
    fn stat<'py>(&self, py: Python<'py>, path: PathBuf, follow_symlinks: bool) -> PyResult<Bound<'py, PyAny>> {
        stat_result(py, &call(py, &[&path], || Ok(self.0.resolve(&path, follow_symlinks)?.1))?)
    }

    #[pyo3(signature = (path=PathBuf::from("/")))]
    fn listdir(&self, py: Python<'_>, path: PathBuf) -> PyResult<Vec<OsString>> {
        call(py, &[&path], || Ok(self.0.read_dir(&path)?.iter().map(|entry| entry.name().into()).collect()))
    }

    fn _entries<'py>(&self, py: Python<'py>, path: PathBuf) -> PyResult<Vec<(OsString, Bound<'py, PyAny>)>> {
        let entries = call(py, &[&path], || self.0.read_dir(&path))?;
        entries.iter().map(|entry| Ok((entry.name().into(), stat_result(py, &entry.metadata)?))).collect()
    }

    #[pyo3(signature = (path, mode=0o755))]
    fn mkdir(&self, py: Python<'_>, path: PathBuf, mode: u32) -> PyResult<()> {
        call(py, &[&path], || self.0.create_dir(&path, mode))
    }

    /// Missing parents get `mode` too.
    #[pyo3(signature = (path, mode=0o755, exist_ok=false))]
    fn makedirs(&self, py: Python<'_>, path: PathBuf, mode: u32, exist_ok: bool) -> PyResult<()> {
        call(py, &[&path], || match path.parent().filter(|parent| !parent.as_os_str().is_empty()) {
            _ if exist_ok => self.0.create_dir_all(&path, mode),
            Some(parent) => self.0.create_dir_all(parent, mode).and_then(|()| self.0.create_dir(&path, mode)),
            None => self.0.create_dir(&path, mode),
        })
    }

    fn rmdir(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        call(py, &[&path], || self.0.remove_dir(&path))
    }

    fn unlink(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        call(py, &[&path], || self.0.remove_file(&path))
    }

    /// With `replace=False`, an existing `dst` raises FileExistsError.
    #[pyo3(signature = (src, dst, *, replace=true))]
    fn rename(&self, py: Python<'_>, src: PathBuf, dst: PathBuf, replace: bool) -> PyResult<()> {
        self.rename_with(py, &src, &dst, if replace { RenameMode::Replace } else { RenameMode::NoReplace })
    }

    /// Swap two names atomically.
    fn exchange(&self, py: Python<'_>, src: PathBuf, dst: PathBuf) -> PyResult<()> {
        self.rename_with(py, &src, &dst, RenameMode::Exchange)
    }

    fn link(&self, py: Python<'_>, src: PathBuf, dst: PathBuf) -> PyResult<()> {
        call(py, &[&src, &dst], || self.0.hard_link(&src, &dst))
    }

    fn symlink(&self, py: Python<'_>, src: PathBuf, dst: PathBuf) -> PyResult<()> {
        call(py, &[&src, &dst], || self.0.symlink(&src, &dst))
    }

    fn readlink(&self, py: Python<'_>, path: PathBuf) -> PyResult<OsString> {
        call(py, &[&path], || self.0.read_link(&path).map(Into::into))
    }

    fn truncate(&self, py: Python<'_>, path: PathBuf, length: u64) -> PyResult<()> {
        self.change(py, &path, true, Changes { size: Some(length), ..Default::default() })
    }

    fn chmod(&self, py: Python<'_>, path: PathBuf, mode: u32) -> PyResult<()> {
        self.change(py, &path, true, Changes { permissions: Some(mode & 0o7777), ..Default::default() })
    }

    /// An id of -1 stays as it is.
    #[pyo3(signature = (path, uid, gid, *, follow_symlinks=true))]
    fn chown(&self, py: Python<'_>, path: PathBuf, uid: i64, gid: i64, follow_symlinks: bool) -> PyResult<()> {
        let [uid, gid] = [uid, gid].map(|id| (id != -1).then(|| u32::try_from(id)).transpose());
        self.change(py, &path, follow_symlinks, Changes { uid: uid?, gid: gid?, ..Default::default() })
    }

    fn _utime(&self, py: Python<'_>, path: PathBuf, ns: Option<(i128, i128)>, follow_symlinks: bool) -> PyResult<()> {
        let (atime, mtime) = match ns {
            Some((atime, mtime)) => (time_from_nanos(atime)?, time_from_nanos(mtime)?),
            None => (SetTime::Now, SetTime::Now),
        };
        self.change(
            py,
            &path,
            follow_symlinks,
            Changes { atime: Some(atime), mtime: Some(mtime), ..Default::default() },
        )
    }

    fn getxattr<'py>(&self, py: Python<'py>, path: PathBuf, attribute: OsString) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.ask(py, &path, true, |node| node.xattr(&attribute))?))
    }

    fn listxattr(&self, py: Python<'_>, path: PathBuf) -> PyResult<Vec<OsString>> {
        self.ask(py, &path, true, Node::xattr_names)
    }

    #[pyo3(signature = (path, attribute, value, flags=0))]
    fn setxattr(
        &self,
        py: Python<'_>,
        path: PathBuf,
        attribute: OsString,
        value: Buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let mode = match flags {
            0 => XattrMode::Either,
            libc::XATTR_CREATE => XattrMode::Create,
            libc::XATTR_REPLACE => XattrMode::Replace,
            _ => return Err(PyValueError::new_err("the flags are not 0, XATTR_CREATE or XATTR_REPLACE")),
        };
        let value = value.bytes();
        self.ask(py, &path, true, |node| node.set_xattr(&attribute, value, mode))
    }

    fn removexattr(&self, py: Python<'_>, path: PathBuf, attribute: OsString) -> PyResult<()> {
        self.ask(py, &path, true, |node| node.remove_xattr(&attribute))
    }
}
