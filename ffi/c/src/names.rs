//! Making, moving and removing names.

use std::ffi::{c_char, c_int, c_uint};

use libc::ssize_t;
use zf_client::RenameMode;

use crate::arguments::{Text, deliver, output};
use crate::client::{Client, session};
use crate::error::{Error, call, status};

/// No umask applies to `mode`.
#[unsafe(no_mangle)]
pub extern "C" fn zf_mkdir(client: Option<&Client>, path: Text, mode: u32) -> c_int {
    status(|| Ok(session(client)?.create_dir(path.get("path")?, mode & 0o7777)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn zf_rmdir(client: Option<&Client>, path: Text) -> c_int {
    status(|| Ok(session(client)?.remove_dir(path.get("path")?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn zf_unlink(client: Option<&Client>, path: Text) -> c_int {
    status(|| Ok(session(client)?.remove_file(path.get("path")?)?))
}

/// `flags` is 0, RENAME_NOREPLACE or RENAME_EXCHANGE.
#[unsafe(no_mangle)]
pub extern "C" fn zf_rename(client: Option<&Client>, from: Text, to: Text, flags: c_uint) -> c_int {
    status(|| {
        let mode = match flags {
            0 => RenameMode::Replace,
            libc::RENAME_NOREPLACE => RenameMode::NoReplace,
            libc::RENAME_EXCHANGE => RenameMode::Exchange,
            _ => return Err(Error::Invalid("the flags are not 0, RENAME_NOREPLACE or RENAME_EXCHANGE")),
        };
        Ok(session(client)?.rename_with(from.get("from")?, to.get("to")?, mode)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn zf_link(client: Option<&Client>, original: Text, path: Text) -> c_int {
    status(|| Ok(session(client)?.hard_link(original.get("original")?, path.get("path")?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn zf_symlink(client: Option<&Client>, target: Text, path: Text) -> c_int {
    status(|| Ok(session(client)?.symlink(target.get("target")?, path.get("path")?)?))
}

/// Returns the length of the target, and adds no NUL. A `len` of 0 asks only for that length; too short a one gives ERANGE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zf_readlink(client: Option<&Client>, path: Text, buffer: *mut c_char, len: usize) -> ssize_t {
    call(-1, || {
        let target = session(client)?.read_link(path.get("path")?)?;
        // SAFETY: the caller lends us the buffer for this call.
        deliver(target.as_os_str().as_encoded_bytes(), unsafe { output(buffer.cast(), len) }?)
    })
}
