//! Extended attributes.

use std::ffi::{c_char, c_int, c_void};

use libc::ssize_t;
use zf_client::{Node, XattrMode};

use crate::arguments::{Text, deliver, input, output};
use crate::client::{Client, session};
use crate::error::{Error, Result, call, status};

fn node(client: Option<&Client>, path: Text) -> Result<Node> {
    Ok(session(client)?.resolve(path.get("path")?, true)?.0)
}

/// Returns the length of the value. A `len` of 0 asks only for that length; too short a one gives ERANGE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zf_getxattr(
    client: Option<&Client>,
    path: Text,
    name: Text,
    buffer: *mut c_void,
    len: usize,
) -> ssize_t {
    call(-1, || {
        let value = node(client, path)?.xattr(name.get("name")?).wait()?;
        // SAFETY: the caller lends us the buffer for this call.
        deliver(&value, unsafe { output(buffer, len) }?)
    })
}

/// Like zf_getxattr(), for all names, each followed by a NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zf_listxattr(client: Option<&Client>, path: Text, buffer: *mut c_char, len: usize) -> ssize_t {
    call(-1, || {
        let names = node(client, path)?.xattr_names().wait()?;
        let list: Vec<u8> = names.iter().flat_map(|name| name.as_encoded_bytes().iter().copied().chain([0])).collect();
        // SAFETY: the caller lends us the buffer for this call.
        deliver(&list, unsafe { output(buffer.cast(), len) }?)
    })
}

/// `flags` is 0, XATTR_CREATE or XATTR_REPLACE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zf_setxattr(
    client: Option<&Client>,
    path: Text,
    name: Text,
    buffer: *const c_void,
    len: usize,
    flags: c_int,
) -> c_int {
    status(|| {
        let mode = match flags {
            0 => XattrMode::Either,
            libc::XATTR_CREATE => XattrMode::Create,
            libc::XATTR_REPLACE => XattrMode::Replace,
            _ => return Err(Error::Invalid("the flags are not 0, XATTR_CREATE or XATTR_REPLACE")),
        };
        // SAFETY: the caller lends us the buffer for this call.
        let value = unsafe { input(buffer, len) }?;
        Ok(node(client, path)?.set_xattr(name.get("name")?, value, mode).wait()?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn zf_removexattr(client: Option<&Client>, path: Text, name: Text) -> c_int {
    status(|| Ok(node(client, path)?.remove_xattr(name.get("name")?).wait()?))
}
