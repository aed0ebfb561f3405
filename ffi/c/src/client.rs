//! Connecting, and calls on the whole filesystem.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::time::Duration;

use zf_client::{Identity, StatFs};

use crate::arguments::{Text, given};
use crate::error::{Error, Result, call, status};

/// A session with whichever of some servers leads.
pub struct Client(zf_client::Client);

pub(crate) fn session(client: Option<&Client>) -> Result<&zf_client::Client> {
    Ok(&given(client, "client")?.0)
}

/// A user who is in no other group.
#[repr(C)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

/// Zero or NULL selects the default of a field.
#[repr(C)]
pub struct Options<'a> {
    /// The directory that is to be the root. Default: "/".
    pub aname: Text,
    /// Whose permissions the server checks, and who owns what is created. Default: the process's user and groups.
    pub user: Option<&'a User>,
    /// The largest message to ask for, from 4 KiB to the default of 10 MiB.
    pub msize: u32,
    /// For how long the first connection is tried again. Default: one try of a single target, 15 s for several.
    pub connect_timeout_ms: u32,
}

impl Options<'_> {
    fn complete(&self) -> zf_client::Options {
        let default = zf_client::Options::default();
        zf_client::Options {
            aname: self.aname.optional().map_or(default.aname, Into::into),
            identity: self.user.map_or(default.identity, |user| Identity::new(user.uid, user.gid)),
            msize: if self.msize == 0 { default.msize } else { self.msize },
            connect_timeout: (self.connect_timeout_ms > 0)
                .then(|| Duration::from_millis(self.connect_timeout_ms.into())),
            ..default
        }
    }
}

/// Targets are separated by commas. Each is HOST[:PORT] or unix:PATH. `options` may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn zf_connect(targets: Text, options: Option<&Options>) -> Option<Box<Client>> {
    call(None, || {
        let targets = targets.get("targets")?.to_str().ok_or(Error::Invalid("the targets are not UTF-8"))?;
        let client = zf_client::Client::connect_with(targets, options.map(Options::complete).unwrap_or_default())?;
        Ok(Some(Box::new(Client(client))))
    })
}

/// Ends the session and releases its locks. Calls that wait, and all later ones, give ENOTCONN. It syncs nothing.
#[unsafe(no_mangle)]
pub extern "C" fn zf_shutdown(client: Option<&Client>) -> c_int {
    status(|| session(client).map(zf_client::Client::close))
}

/// Like zf_shutdown(), and frees the client. Its files and listings must still be closed, before or after.
#[unsafe(no_mangle)]
pub extern "C" fn zf_disconnect(client: Option<Box<Client>>) -> c_int {
    status(|| given(client, "client").map(|client| client.0.close()))
}

/// Makes all changes durable. ESTALE means that a crash may have lost some of this client's.
#[unsafe(no_mangle)]
pub extern "C" fn zf_sync(client: Option<&Client>) -> c_int {
    status(|| Ok(session(client)?.sync()?))
}

/// The size of the filesystem, and how much of it is free.
#[repr(C)]
pub struct Usage {
    pub block_size: u32,
    pub max_name_len: u32,
    pub blocks: u64,
    pub blocks_free: u64,
    pub blocks_available: u64,
    pub files: u64,
    pub files_free: u64,
}

#[unsafe(no_mangle)]
pub extern "C" fn zf_statfs(client: Option<&Client>, usage: Option<&mut MaybeUninit<Usage>>) -> c_int {
    status(|| {
        let usage = given(usage, "usage")?;
        let StatFs { bsize, namelen, blocks, bfree, bavail, files, ffree, .. } = session(client)?.statfs()?;
        Ok(usage.write(Usage {
            block_size: bsize,
            max_name_len: namelen,
            blocks,
            blocks_free: bfree,
            blocks_available: bavail,
            files,
            files_free: ffree,
        }))
    })
}
