//! Open files and their locks.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use libc::ssize_t;
use parking_lot::{Mutex, MutexGuard};
use zf_client::{Access, Errno, Lock, LockOperation, OpenOptions};

use crate::arguments::{Text, given, input, output, unsigned};
use crate::attributes::Metadata;
use crate::client::{Client, session};
use crate::error::{Error, Result, call, status};

/// An open file. It buffers nothing: the server has a write when the call returns.
pub struct File {
    file: zf_client::File,
    flags: c_int,
    // Apart from `file`, so that a thread that waits for a lock holds up no other.
    position: Mutex<u64>,
}

impl File {
    fn position(&self) -> Result<MutexGuard<'_, u64>> {
        // This fails in a forked child, which may have inherited the mutex as taken.
        self.file.node().ino()?;
        Ok(self.position.lock())
    }

    fn read_at(&self, offset: u64, mut buffer: &mut [MaybeUninit<u8>]) -> Result<ssize_t> {
        let len = self.file.node().read_range(offset, buffer.len() as u64, |data| {
            buffer.split_off_mut(..data.len()).expect("no more than was asked for").write_copy_of_slice(data);
        })?;
        Ok(len as ssize_t)
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<ssize_t> {
        self.file.node().write_at(offset, data)?;
        // O_SYNC includes this bit.
        if self.flags & libc::O_DSYNC != 0 {
            self.file.sync()?;
        }
        Ok(data.len() as ssize_t)
    }
}

fn lock_operation(raw: c_int) -> Result<LockOperation> {
    LockOperation::from_raw(raw).ok_or(Error::Invalid("the operation is not LOCK_SH, LOCK_EX or LOCK_UN"))
}

fn open_options(flags: c_int, mode: u32) -> Result<OpenOptions> {
    use libc::*;
    let honoured = O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_APPEND | O_DIRECTORY | O_SYNC | O_DSYNC;
    if flags & !(honoured | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | O_LARGEFILE) != 0 {
        return Err(Error::Invalid("a flag is not supported"));
    }
    let has = |wanted| flags & wanted == wanted;
    let access = match flags & O_ACCMODE {
        O_RDONLY => Access::Read,
        O_WRONLY => Access::Write,
        O_RDWR => Access::ReadWrite,
        _ => return Err(Error::Invalid("the access mode is not O_RDONLY, O_WRONLY or O_RDWR")),
    };
    // The type is checked after opening, when these would have done their harm.
    if has(O_DIRECTORY) && (has(O_CREAT) || has(O_TRUNC)) {
        return Err(Error::Invalid("O_DIRECTORY excludes O_CREAT and O_TRUNC"));
    }
    let (create, create_new, truncate) = (has(O_CREAT), has(O_CREAT | O_EXCL), has(O_TRUNC));
    Ok(OpenOptions { access, create, create_new, truncate, append: false, permissions: mode & 0o7777 })
}

/// Takes O_RDONLY, O_WRONLY or O_RDWR, with O_CREAT, O_EXCL, O_TRUNC, O_APPEND, O_DIRECTORY, O_SYNC and O_DSYNC. It ignores
/// O_CLOEXEC, O_NOCTTY and O_NONBLOCK, and other flags give EINVAL. No umask applies to `mode`.
///
/// With O_APPEND a write first asks where the end is. Those who append through different handles need a lock.
#[unsafe(no_mangle)]
pub extern "C" fn zf_open(client: Option<&Client>, path: Text, flags: c_int, mode: u32) -> Option<Box<File>> {
    call(None, || {
        let file = session(client)?.open_with(path.get("path")?, open_options(flags, mode)?)?;
        if flags & libc::O_DIRECTORY != 0 && !file.is_dir() {
            return Err(Errno::NOTDIR.into());
        }
        Ok(Some(Box::new(File { file, flags, position: Mutex::new(0) })))
    })
}

/// Releases the file's locks and frees it. It does not sync.
#[unsafe(no_mangle)]
pub extern "C" fn zf_close(file: Option<Box<File>>) -> c_int {
    status(|| given(file, "file").map(drop))
}

/// It is short only at the end of the file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zf_read(file: Option<&File>, buffer: *mut c_void, len: usize) -> ssize_t {
    call(-1, || {
        // SAFETY: the caller lends us the buffer for this call.
        let (file, buffer) = (given(file, "file")?, unsafe { output(buffer, len) }?);
        let mut position = file.position()?;
        file.read_at(*position, buffer).inspect(|&len| *position += len as u64)
    })
}

/// It is never short. After an error the position is unchanged, but any part of the data may have been written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zf_write(file: Option<&File>, buffer: *const c_void, len: usize) -> ssize_t {
    call(-1, || {
        // SAFETY: the caller lends us the buffer for this call.
        let (file, data) = (given(file, "file")?, unsafe { input(buffer, len) }?);
        let mut position = file.position()?;
        let offset = if file.flags & libc::O_APPEND == 0 { *position } else { file.file.metadata()?.size };
        file.write_at(offset, data).inspect(|&len| *position = offset + len as u64)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn zf_pread(file: Option<&File>, buffer: *mut c_void, len: usize, offset: i64) -> ssize_t {
    // SAFETY: the caller lends us the buffer for this call.
    call(-1, || given(file, "file")?.read_at(unsigned(offset)?, unsafe { output(buffer, len) }?))
}

/// It writes at `offset` even with O_APPEND.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zf_pwrite(file: Option<&File>, buffer: *const c_void, len: usize, offset: i64) -> ssize_t {
    // SAFETY: the caller lends us the buffer for this call.
    call(-1, || given(file, "file")?.write_at(unsigned(offset)?, unsafe { input(buffer, len) }?))
}

/// Takes SEEK_SET, SEEK_CUR, SEEK_END, SEEK_DATA and SEEK_HOLE.
#[unsafe(no_mangle)]
pub extern "C" fn zf_lseek(file: Option<&File>, offset: i64, whence: c_int) -> i64 {
    call(-1, || {
        let file = given(file, "file")?;
        let (mut position, node) = (file.position()?, file.file.node());
        let (base, delta) = match whence {
            libc::SEEK_SET => (0, offset),
            libc::SEEK_CUR => (*position, offset),
            libc::SEEK_END => (file.file.metadata()?.size, offset),
            libc::SEEK_DATA => (node.seek_data(unsigned(offset)?)?, 0),
            libc::SEEK_HOLE => (node.seek_hole(unsigned(offset)?)?, 0),
            _ => return Err(Error::Invalid("whence is not a SEEK_ constant")),
        };
        let target = base.checked_add_signed(delta).filter(|target| Lock::ALL_BYTES.contains(target));
        *position = target.ok_or(Error::Invalid("the position would be negative or too large"))?;
        Ok(*position as i64)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn zf_ftruncate(file: Option<&File>, size: i64) -> c_int {
    status(|| {
        let file = given(file, "file")?;
        if file.flags & libc::O_ACCMODE == libc::O_RDONLY {
            return Err(Error::Invalid("the file is not open for writing"));
        }
        Ok(file.file.set_len(unsigned(size)?)?)
    })
}

/// Makes a file's data or a directory's entries durable. ESTALE means that a crash may have lost some.
#[unsafe(no_mangle)]
pub extern "C" fn zf_fsync(file: Option<&File>) -> c_int {
    status(|| Ok(given(file, "file")?.file.sync()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn zf_fstat(file: Option<&File>, metadata: Option<&mut MaybeUninit<Metadata>>) -> c_int {
    status(|| Ok(given(metadata, "metadata")?.write(given(file, "file")?.file.metadata()?.into())))
}

/// Takes LOCK_SH, LOCK_EX or LOCK_UN. With LOCK_NB a conflict gives EWOULDBLOCK. The lock belongs to this handle.
#[unsafe(no_mangle)]
pub extern "C" fn zf_flock(file: Option<&File>, operation: c_int) -> c_int {
    status(|| Ok(given(file, "file")?.file.flock(lock_operation(operation)?)?))
}

/// Like zf_flock(), for the byte ranges of fcntl(F_OFD_SETLK). A `len` of 0 has no end. The two kinds never conflict.
#[unsafe(no_mangle)]
pub extern "C" fn zf_lock_range(file: Option<&File>, operation: c_int, start: i64, len: i64) -> c_int {
    status(|| {
        let last = match unsigned(len)? {
            0 => i64::MAX,
            _ => start.checked_add(len - 1).ok_or(Errno::OVERFLOW)?,
        };
        Ok(given(file, "file")?.file.lock_range(lock_operation(operation)?, unsigned(start)?..=unsigned(last)?)?)
    })
}
