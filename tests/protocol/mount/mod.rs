//! `zerofs-fast mount`, through the kernel. These tests need root.
//!
//! A process that another test is just starting has a copy of every descriptor. So a last close may come a little late.

/// Starts a server, or skips the test.
macro_rules! volume {
    ($($config:expr)?) => {{
        if !zf_harness::may_mount() {
            return Ok(());
        }
        let (site, server) = crate::support::start_with(0.25, concat!($($config)?));
        super::Volume { server, site }
    }};
}

mod coherence;
mod command;
mod failures;
mod files;
mod locks;
mod posix;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use zf_harness::{Errno, Mounted, Server, Site};

use crate::support::BINARY;

const NOBODY: u32 = 65534;

struct Volume {
    server: Server,
    site: Site,
}

impl Volume {
    /// It stays the same across restarts.
    fn target(&self) -> String {
        format!("unix:{}", self.site.socket().display())
    }

    fn mount(&self) -> Mounted {
        self.mount_with(&[])
    }

    fn mount_with(&self, flags: &[&str]) -> Mounted {
        Mounted::start(BINARY, &self.target(), flags)
    }
}

/// For reading and writing. It is created if need be.
#[track_caller]
fn open(path: impl AsRef<Path>) -> File {
    File::options().read(true).write(true).create(true).truncate(false).open(path).unwrap()
}

#[track_caller]
fn open_to_append(path: impl AsRef<Path>) -> File {
    File::options().append(true).create(true).open(path).unwrap()
}

#[track_caller]
fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

fn errno<T>(result: io::Result<T>) -> Option<Errno> {
    Errno::from_io_error(&result.err()?)
}

/// The script has the mount as `$1`.
fn shell(script: &str, mount: &Mounted) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script, "sh"]).arg(mount.path()).current_dir("/");
    command
}

fn nobody_may(script: &str, mount: &Mounted) -> bool {
    shell(script, mount).uid(NOBODY).gid(NOBODY).output().unwrap().status.success()
}
