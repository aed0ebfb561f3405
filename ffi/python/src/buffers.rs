//! File data goes straight between Python's memory and the client's messages, without the GIL.

use std::mem::MaybeUninit;
use std::path::Path;
use std::{ptr, slice};

use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::{PyBufferError, PyMemoryError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use zf_client::Node;

use crate::call::call;

/// The memory of a bytes-like object, which can be neither moved nor freed while we have it.
///
/// As with `os.read` and `os.write`, it is for the program to keep its other threads off that memory during a call.
pub struct Buffer(PyUntypedBuffer);

impl FromPyObject<'_, '_> for Buffer {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        // ctypes leaves out parts of the description that PyO3 insists on, and a memoryview fills them in.
        let buffer = PyUntypedBuffer::get(&object).or_else(|_| {
            PyUntypedBuffer::get(&pyo3::types::PyMemoryView::from(&object)?.call_method1("cast", ("B",))?)
        })?;
        if buffer.is_c_contiguous() {
            Ok(Self(buffer))
        } else {
            Err(PyBufferError::new_err("the buffer is not contiguous"))
        }
    }
}

impl Buffer {
    pub fn bytes(&self) -> &[u8] {
        match self.0.len_bytes() {
            0 => &[],
            // SAFETY: the object has exported that many contiguous bytes, until `self` is dropped.
            len => unsafe { slice::from_raw_parts(self.0.buf_ptr().cast(), len) },
        }
    }

    pub fn bytes_mut(&mut self) -> PyResult<&mut [u8]> {
        match self.0.len_bytes() {
            _ if self.0.readonly() => Err(PyTypeError::new_err("the buffer is read-only")),
            0 => Ok(&mut []),
            // SAFETY: as in `bytes`, and the object allows writing.
            len => Ok(unsafe { slice::from_raw_parts_mut(self.0.buf_ptr().cast(), len) }),
        }
    }
}

/// A new `bytes` of `head`, followed by up to `len` bytes of the file from `offset` on.
///
/// `PyBytes::new_with` would first clear all of it, and hold the GIL through those page faults.
pub fn read_bytes<'py>(
    py: Python<'py>,
    path: &Path,
    node: &Node,
    head: &[u8],
    offset: u64,
    len: u64,
) -> PyResult<Bound<'py, PyBytes>> {
    let total = isize::try_from(len.saturating_add(head.len() as u64)).map_err(|_| PyMemoryError::new_err(()))?;
    // SAFETY: we hold the GIL, and this returns a new `bytes` or else NULL with an exception.
    let bytes: Bound<'py, PyBytes> = unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyBytes_FromStringAndSize(ptr::null(), total))?.cast_into_unchecked()
    };
    // SAFETY: it has room for `total` bytes, which nobody else can reach until we return it.
    let memory: &mut [MaybeUninit<u8>] =
        unsafe { slice::from_raw_parts_mut(ffi::PyBytes_AsString(bytes.as_ptr()).cast(), total as usize) };
    let mut filled = 0;
    call(py, &[path], || {
        let mut append = |data: &[u8]| filled += memory[filled..][..data.len()].write_copy_of_slice(data).len();
        append(head);
        node.read_range(offset, len, append)
    })?;
    if filled == memory.len() {
        return Ok(bytes);
    }
    // SAFETY: the file has shrunk meanwhile, but this much has been written.
    Ok(PyBytes::new(py, unsafe { memory[..filled].assume_init_ref() }))
}
