//! An open file. Its position is kept in Python, where a signal can end the wait for it.

use std::ffi::c_int;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use zf_client::{File, LockOperation};

use crate::buffers::{Buffer, read_bytes};
use crate::call::call;
use crate::values::stat_result;

/// A read of up to this much takes one round trip, even if the size of the file is unknown.
const HEAD_LEN: u64 = 256 << 10;

#[pyclass(frozen, module = "zerofs_fast._native")]
pub struct Handle {
    path: PathBuf,
    /// Each call has a clone, so that another thread may close the file meanwhile.
    file: Mutex<Option<Arc<File>>>,
}

impl Handle {
    pub fn new(path: PathBuf, file: File) -> Self {
        Self { path, file: Mutex::new(Some(Arc::new(file))) }
    }

    fn call<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&File) -> zf_client::Result<T> + Send) -> PyResult<T> {
        let file = self.file.lock().expect("nothing panics under this lock").clone();
        let file = file.ok_or_else(|| PyValueError::new_err("I/O operation on closed file"))?;
        // The clone may be the last, so it too is dropped without the GIL.
        call(py, &[&self.path], move || work(&file))
    }
}

fn lock_operation(raw: c_int) -> PyResult<LockOperation> {
    LockOperation::from_raw(raw)
        .ok_or_else(|| PyValueError::new_err("the operation is not LOCK_SH, LOCK_EX or LOCK_UN"))
}

#[pymethods]
impl Handle {
    fn read<'py>(&self, py: Python<'py>, offset: u64, len: u64) -> PyResult<Bound<'py, PyBytes>> {
        let (node, head, rest) = self.call(py, |file| {
            let node = file.node().clone();
            let head_len = len.min(HEAD_LEN).min(node.max_transfer() as u64);
            let metadata = (head_len < len).then(|| node.metadata());
            let head = node.read(offset, head_len as usize).wait()?;
            let rest = match metadata {
                Some(metadata) if head.len() as u64 == head_len => {
                    metadata.wait()?.size.saturating_sub(offset).min(len).saturating_sub(head_len)
                }
                _ => 0,
            };
            Ok((node, head, rest))
        })?;
        match rest {
            0 => Ok(PyBytes::new(py, &head)),
            _ => read_bytes(py, &self.path, &node, &head, offset + head.len() as u64, rest),
        }
    }

    fn read_into(&self, py: Python<'_>, offset: u64, mut buffer: Buffer) -> PyResult<usize> {
        let buffer = buffer.bytes_mut()?;
        self.call(py, |file| file.node().read_at(offset, buffer))
    }

    fn write(&self, py: Python<'_>, offset: u64, data: Buffer) -> PyResult<usize> {
        let data = data.bytes();
        self.call(py, |file| file.node().write_at(offset, data).map(|()| data.len()))
    }

    fn seek_data(&self, py: Python<'_>, offset: u64) -> PyResult<u64> {
        self.call(py, |file| file.node().seek_data(offset))
    }

    fn seek_hole(&self, py: Python<'_>, offset: u64) -> PyResult<u64> {
        self.call(py, |file| file.node().seek_hole(offset))
    }

    fn truncate(&self, py: Python<'_>, size: u64) -> PyResult<()> {
        self.call(py, |file| file.set_len(size))
    }

    fn stat<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        stat_result(py, &self.call(py, File::metadata)?)
    }

    fn sync(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, File::sync)
    }

    fn flock(&self, py: Python<'_>, operation: c_int) -> PyResult<()> {
        let operation = lock_operation(operation)?;
        self.call(py, |file| file.flock(operation))
    }

    fn lockf(&self, py: Python<'_>, operation: c_int, len: i64, start: i64) -> PyResult<()> {
        let operation = lock_operation(operation)?;
        let last = if len == 0 { Some(i64::MAX) } else { start.checked_add(len.saturating_sub(1)) };
        match last {
            Some(last) if start >= 0 && len >= 0 => {
                self.call(py, |file| file.lock_range(operation, start as u64..=last as u64))
            }
            _ => Err(PyValueError::new_err("the range is negative or too large")),
        }
    }

    /// Waits until the server has released the file's locks.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let file = self.file.lock().expect("nothing panics under this lock").take();
        call(py, &[], move || {
            drop(file);
            Ok(())
        })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.file.get_mut().is_ok_and(|file| file.is_some()) {
            Python::attach(|py| self.close(py).unwrap_or_else(|raised| raised.write_unraisable(py, None)));
        }
    }
}
