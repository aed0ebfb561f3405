//! Attributes in the forms that Python's `os` module uses.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use zf_client::{Metadata, SetTime, StatFs, Time};

const NANOS_PER_SEC: i128 = 1_000_000_000;
/// Programs size their buffers by it, and every request costs a round trip.
const BLOCK_LEN: u32 = 256 << 10;

pub fn stat_result<'py>(py: Python<'py>, metadata: &Metadata) -> PyResult<Bound<'py, PyAny>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let Metadata { ino, mode, uid, gid, nlink, rdev, size, blocks, atime, mtime, ctime } = *metadata;
    let times = [atime, mtime, ctime];
    // The ten items of the tuple are followed by the fields that have only names.
    let mut fields = Vec::with_capacity(19);
    for number in [mode.into(), ino.0, 0, nlink, uid.into(), gid.into(), size] {
        fields.push(number.into_bound_py_any(py));
    }
    fields.extend(times.map(|time| time.sec.into_bound_py_any(py)));
    fields.extend(times.map(|time| (time.sec as f64 + time.nsec as f64 * 1e-9).into_bound_py_any(py)));
    fields.extend(times.map(|time| (time.sec as i128 * NANOS_PER_SEC + time.nsec as i128).into_bound_py_any(py)));
    fields.extend([BLOCK_LEN.into(), blocks, rdev].map(|number| number.into_bound_py_any(py)));
    CLASS.import(py, "os", "stat_result")?.call1((fields.into_iter().collect::<PyResult<Vec<_>>>()?,))
}

pub fn statvfs_result(py: Python<'_>, statfs: StatFs) -> PyResult<Bound<'_, PyAny>> {
    let StatFs { bsize, blocks, bfree, bavail, files, ffree, fsid, namelen, .. } = statfs;
    let fields = (bsize, bsize, blocks, bfree, bavail, files, ffree, ffree, 0, namelen, fsid);
    py.import("os")?.call_method1("statvfs_result", (fields,))
}

pub fn time_from_nanos(nanos: i128) -> PyResult<SetTime> {
    let sec = nanos.div_euclid(NANOS_PER_SEC).try_into();
    let sec = sec.map_err(|_| PyOverflowError::new_err("the time is out of range"))?;
    Ok(SetTime::To(Time { sec, nsec: nanos.rem_euclid(NANOS_PER_SEC) as u64 }))
}
