//! What every driver asks of the kernel in the same way.

use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::BytesMut;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::FileMode;

/// The handle of every real driver.
pub type Fd = Arc<OwnedFd>;

/// The operations that a ring takes in one system call. More may be under way.
pub(super) const RING_ENTRIES: u32 = 1024;

/// rustix's `OFlags::DSYNC` is O_SYNC, with which a write also waits for the file's timestamps to be committed.
const DSYNC: OFlags = OFlags::from_bits_retain(libc::O_DSYNC as u32);

impl FileMode {
    pub(super) fn open_flags(self) -> OFlags {
        OFlags::CLOEXEC
            | match self {
                Self::Read | Self::BufferedRead => OFlags::RDONLY,
                Self::DurableWrite => OFlags::WRONLY | DSYNC,
            }
    }

    /// The rest of an open. Direct I/O keeps the host's cache out of our memory budget, and the kernel's worker threads
    /// out of a write. A filesystem that lacks it says EINVAL, and is as durable without.
    pub(super) fn finish_open(self, file: &OwnedFd) -> io::Result<()> {
        if self == Self::BufferedRead {
            return Ok(());
        }
        match rustix::fs::fcntl_setfl(file, OFlags::DIRECT) {
            Ok(()) | Err(Errno::INVAL) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }
}

pub(super) fn c_path(path: PathBuf) -> CString {
    CString::new(path.into_os_string().into_vec()).expect("the volume's path has no NUL")
}

/// Adds to the buffer what a receive or a read has put behind its end.
///
/// # Safety
///
/// `result` must be that of an operation which was given the start of the buffer's spare capacity.
pub(super) unsafe fn filled(mut buffer: BytesMut, result: &io::Result<usize>) -> BytesMut {
    let len = buffer.len() + result.as_ref().map_or(0, |len| *len);
    assert!(len <= buffer.capacity());
    // SAFETY: the kernel has reported filling this much.
    unsafe { buffer.set_len(len) };
    buffer
}

pub(super) fn shut_down(socket: &Fd) {
    // It fails only if the peer has gone already.
    if rustix::net::shutdown(socket, rustix::net::Shutdown::Both).is_ok() {
        // Nothing can block on it any more. But a Unix listener refuses only an accept that might, and tells the others
        // to try again for ever.
        rustix::io::ioctl_fionbio(socket, false).expect("a socket can be made blocking");
    }
}
