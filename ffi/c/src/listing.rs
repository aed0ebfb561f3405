//! Listing a directory.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use zf_client::Errno;

use crate::arguments::{Text, given};
use crate::attributes::Metadata;
use crate::client::{Client, session};
use crate::error::{call, status};

/// The entries of a directory, without "." and "..".
pub struct Dir {
    entries: Vec<zf_client::DirEntry>,
    next: AtomicUsize,
}

#[repr(C)]
pub struct DirEntry {
    /// It ends with a NUL.
    pub name: [c_char; 256],
    /// As from zf_lstat().
    pub metadata: Metadata,
}

/// Reads the whole directory into memory.
#[unsafe(no_mangle)]
pub extern "C" fn zf_opendir(client: Option<&Client>, path: Text) -> Option<Box<Dir>> {
    call(None, || Ok(Some(Box::new(Dir { entries: session(client)?.read_dir(path.get("path")?)?, next: 0.into() }))))
}

/// Returns 1 with the next entry, or 0 at the end.
#[unsafe(no_mangle)]
pub extern "C" fn zf_readdir(dir: Option<&Dir>, entry: Option<&mut MaybeUninit<DirEntry>>) -> c_int {
    call(-1, || {
        let (dir, entry) = (given(dir, "dir")?, given(entry, "entry")?);
        let Some(next) = dir.entries.get(dir.next.fetch_add(1, Relaxed)) else { return Ok(0) };
        let (mut name, bytes) = ([0; 256], next.name().as_encoded_bytes());
        if bytes.len() >= name.len() {
            return Err(Errno::NAMETOOLONG.into());
        }
        name.iter_mut().zip(bytes).for_each(|(to, &byte)| *to = byte as c_char);
        entry.write(DirEntry { name, metadata: next.metadata.into() });
        Ok(1)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn zf_closedir(dir: Option<Box<Dir>>) -> c_int {
    status(|| given(dir, "dir").map(drop))
}
