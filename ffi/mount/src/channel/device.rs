//! `/dev/fuse`, read and written one message at a time.

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use rustix::io::{Errno, read, writev};
use zerocopy::{FromBytes, IntoBytes};

use crate::abi::{InHeader, InvalInode, NOTIFY_INVAL_INODE, OutHeader};
use crate::message::{Reply, Request};

/// What a buffer needs beyond the largest write.
pub(super) const HEADROOM: usize = 72 << 10;

pub(crate) struct Device(OwnedFd);

impl Device {
    pub fn new(device: OwnedFd) -> Self {
        Self(device)
    }

    pub(super) fn raw(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// `None` once the mount has ended.
    pub(super) fn receive<'a>(&self, buffer: &'a mut [u8]) -> io::Result<Option<Request<'a>>> {
        let len = loop {
            match read(&self.0, &mut *buffer) {
                // The second means that a request was withdrawn.
                Err(Errno::INTR | Errno::NOENT | Errno::AGAIN) => {}
                Err(Errno::NODEV) => return Ok(None),
                len => break len?,
            }
        };
        let (header, rest) = InHeader::read_from_prefix(&buffer[..len]).map_err(|_| io::ErrorKind::InvalidData)?;
        Ok(Some(Request::new(header, None, rest)))
    }

    pub(super) fn send(&self, header: OutHeader, reply: &Reply) {
        self.write(&[header.as_bytes(), &reply.head, &reply.data].map(IoSlice::new));
    }

    /// Has the kernel ask for the node's attributes before it trusts them again. It never blocks, but it spoils an answer
    /// that is on its way, and the process that has asked then goes on with the old ones. So do it only once for each change.
    pub fn expire_attributes(&self, node: u64) {
        self.invalidate(InvalInode { node, offset: -1, len: 0 });
    }

    /// Also drops its pages. It waits for those that are being read, and has dirty ones written, by other threads of ours.
    pub fn expire_data(&self, node: u64) {
        self.invalidate(InvalInode { node, offset: 0, len: 0 });
    }

    fn invalidate(&self, body: InvalInode) {
        let len = (size_of::<OutHeader>() + size_of_val(&body)) as u32;
        self.write(
            &[OutHeader { len, error: NOTIFY_INVAL_INODE, unique: 0 }.as_bytes(), body.as_bytes()].map(IoSlice::new),
        );
    }

    fn write(&self, parts: &[IoSlice<'_>]) {
        match writev(&self.0, parts) {
            // The request, the node or the mount has gone.
            Ok(_) | Err(Errno::NOENT | Errno::NODEV) => {}
            Err(errno) => tracing::warn!("the kernel has refused a reply: {errno}"),
        }
    }
}
