//! Strings and buffers from C.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::slice;

use crate::error::{Error, Result};

/// A string argument. Only a C caller can make one.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub(crate) fn optional(&self) -> Option<&OsStr> {
        // SAFETY: the caller passes NULL or a terminated string that lasts for the call, which `self` does not outlive.
        (!self.0.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(self.0) }.to_bytes()))
    }

    pub(crate) fn get(&self, name: &'static str) -> Result<&OsStr> {
        given(self.optional(), name)
    }
}

pub(crate) fn given<T>(argument: Option<T>, name: &'static str) -> Result<T> {
    argument.ok_or(Error::Null(name))
}

fn is_empty(buffer: *const c_void, len: usize) -> Result<bool> {
    match len {
        0 => Ok(true),
        _ if buffer.is_null() => Err(Error::Null("buffer")),
        _ if isize::try_from(len).is_err() => Err(Error::Invalid("the length is over SSIZE_MAX")),
        _ => Ok(false),
    }
}

/// # Safety
///
/// `buffer` is NULL, or has `len` bytes that nobody changes during `'a`.
pub(crate) unsafe fn input<'a>(buffer: *const c_void, len: usize) -> Result<&'a [u8]> {
    // SAFETY: it is not NULL nor too long, and the caller promises the rest.
    Ok(if is_empty(buffer, len)? { &[] } else { unsafe { slice::from_raw_parts(buffer.cast(), len) } })
}

/// # Safety
///
/// `buffer` is NULL, or has room for `len` bytes that nobody else uses during `'a`.
pub(crate) unsafe fn output<'a>(buffer: *mut c_void, len: usize) -> Result<&'a mut [MaybeUninit<u8>]> {
    // SAFETY: it is not NULL nor too long, and the caller promises the rest.
    Ok(if is_empty(buffer, len)? { &mut [] } else { unsafe { slice::from_raw_parts_mut(buffer.cast(), len) } })
}

/// Returns the length of `value`. An empty buffer asks for no more than that.
pub(crate) fn deliver(value: &[u8], buffer: &mut [MaybeUninit<u8>]) -> Result<isize> {
    if !buffer.is_empty() {
        buffer.get_mut(..value.len()).ok_or(zf_client::Errno::RANGE)?.write_copy_of_slice(value);
    }
    Ok(value.len() as isize)
}

pub(crate) fn unsigned(offset: i64) -> Result<u64> {
    offset.try_into().map_err(|_| Error::Invalid("an offset or length is negative"))
}
