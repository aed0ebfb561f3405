//! Filesystems that a test mounts. tmpfs needs root or user namespaces, and ext4 needs root and a loop device.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::thread;

use rustix::ioctl::{Opcode, Setter, ioctl, opcode};
use zf_harness::skip;

use super::{MIB, eventually};

/// Room for the server's headroom, its ballast, a few segments and a neighbour.
pub const DISK_LEN: usize = 260 * MIB;

/// A filesystem that is mounted on a new directory for as long as this value lives.
pub struct Disk {
    pub dir: PathBuf,
    mount: Command,
}

pub fn run(command: &mut Command) -> Result<(), String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    if output.status.success() {
        Ok(())
    } else {
        Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)))
    }
}

impl Disk {
    pub fn tmpfs(dir: PathBuf) -> Option<Self> {
        Self::mount(dir, &["-t", "tmpfs", "-o", &format!("size={DISK_LEN}"), "tmpfs"]).map_err(skip).ok()
    }

    pub fn ext4(dir: PathBuf) -> Option<Self> {
        let image = dir.with_extension("img");
        File::create(&image).unwrap().set_len((DISK_LEN + 20 * MIB) as u64).unwrap();
        // With so long an interval, the journal commits only what somebody syncs.
        run(Command::new("mkfs.ext4").args(["-q", "-b", "4096", "-m", "0"]).arg(&image))
            .and_then(|()| Self::mount(dir, &["-o", "loop,commit=600", image.to_str().unwrap()]))
            .map_err(skip)
            .ok()
    }

    fn mount(dir: PathBuf, arguments: &[&str]) -> Result<Self, String> {
        let mut mount = Command::new("mount");
        fs::create_dir(&dir).unwrap();
        run(mount.args(arguments).arg(&dir))?;
        Ok(Self { dir, mount })
    }

    /// Stops the filesystem without flushing its journal or its cache, as a power loss would.
    pub fn cut_power(&self) {
        const EXT4_IOC_SHUTDOWN: Opcode = opcode::read::<u32>(b'X', 125);
        const NO_LOG_FLUSH: u32 = 2;
        let dir = File::open(&self.dir).unwrap();
        // SAFETY: this request only reads one `u32`, which the setter owns for the length of the call.
        unsafe { ioctl(&dir, Setter::<EXT4_IOC_SHUTDOWN, u32>::new(NO_LOG_FLUSH)) }.unwrap();
    }

    pub fn remount(&mut self) {
        // The kernel lets go of a dead server's ring, and so of its files, in the background.
        eventually(|| run(Command::new("umount").arg(&self.dir)));
        run(&mut self.mount).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let result = run(Command::new("umount").arg("--lazy").arg(&self.dir));
        assert!(result.is_ok() || thread::panicking(), "{result:?}");
    }
}
