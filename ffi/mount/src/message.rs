//! A request from the kernel and the reply to it, whichever channel carries them.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;

use zerocopy::{FromBytes, Immutable, IntoBytes};
use zf_client::{Bytes, Errno, Identity, Result};

use crate::abi::{InHeader, OutHeader};

pub(crate) struct Request<'a> {
    pub header: InHeader,
    /// An io_uring delivers the structure that leads the arguments apart from the rest.
    fixed: Option<&'a [u8]>,
    rest: &'a [u8],
}

impl<'a> Request<'a> {
    pub fn new(header: InHeader, fixed: Option<&'a [u8]>, rest: &'a [u8]) -> Self {
        Self { header, fixed, rest }
    }

    pub fn take<T: FromBytes>(&mut self) -> Result<T> {
        let (value, rest) = T::read_from_prefix(self.fixed.unwrap_or(self.rest)).map_err(|_| Errno::INVAL)?;
        if self.fixed.take().is_none() {
            self.rest = rest;
        }
        Ok(value)
    }

    pub fn name(&mut self) -> Result<&'a OsStr> {
        let name = CStr::from_bytes_until_nul(self.rest).map_err(|_| Errno::INVAL)?.to_bytes();
        self.rest = &self.rest[name.len() + 1..];
        Ok(OsStr::from_bytes(name))
    }

    pub fn bytes(&mut self, len: u32) -> Result<&'a [u8]> {
        Ok(self.rest.split_off(..len as usize).ok_or(Errno::INVAL)?)
    }

    /// The kernel has checked the caller's other groups, and does not name them.
    pub fn who(&self) -> Identity {
        Identity { uid: self.header.uid, gid: self.header.gid, groups: None }
    }
}

#[derive(Default)]
pub(crate) struct Reply {
    pub head: Vec<u8>,
    /// Follows the head, still in the buffer that it was received into.
    pub data: Bytes,
}

impl Reply {
    pub fn put(&mut self, value: &(impl IntoBytes + Immutable + ?Sized)) {
        self.head.extend_from_slice(value.as_bytes());
    }

    pub fn clear(&mut self) {
        self.head.clear();
        self.data = Bytes::new();
    }

    pub fn header(&mut self, unique: u64, result: Result<(), Errno>) -> OutHeader {
        let error = result.inspect_err(|_| self.clear()).err().map_or(0, |errno| -errno.raw_os_error());
        OutHeader { len: (size_of::<OutHeader>() + self.head.len() + self.data.len()) as u32, error, unique }
    }
}
