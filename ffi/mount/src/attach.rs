//! Putting the filesystem into the directory tree and taking it out. Root does that itself, and others through `fusermount3`.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::{getegid, geteuid};

use crate::settings::{Audience, Settings};

const SUBTYPE: &str = "zerofs-fast";
const HELPER: &str = "fusermount3";

/// Returns the device from which the mount's requests are read.
pub(crate) fn attach(settings: &Settings) -> io::Result<OwnedFd> {
    let others = if settings.audience == Audience::Owner { "" } else { ",allow_other" };
    let mut options = format!("default_permissions{others}");
    let restrictions = [
        (settings.read_only, MountFlags::RDONLY, ",ro"),
        (!settings.allows_setuid, MountFlags::NOSUID, ",nosuid"),
        (!settings.allows_devices, MountFlags::NODEV, ",nodev"),
        (!settings.allows_exec, MountFlags::NOEXEC, ",noexec"),
    ];
    let restrictions = restrictions.into_iter().filter(|(applies, ..)| *applies);
    if !geteuid().is_root() {
        options.extend(restrictions.map(|(.., option)| option));
        // Targets have commas, which must not start options.
        let source = settings.targets.replace('\\', r"\\").replace(',', r"\,");
        return attach_with_helper(&format!("{options},subtype={SUBTYPE},fsname={source}"), &settings.mountpoint);
    }
    let device = File::options().read(true).write(true).open("/dev/fuse");
    let device = device.map_err(|error| io::Error::new(error.kind(), format!("/dev/fuse: {error}")))?;
    options += &format!(",fd={},rootmode=40000,user_id=0,group_id={}", device.as_raw_fd(), getegid().as_raw());
    let flags = restrictions.map(|(_, flag, _)| flag).collect();
    mount(&settings.targets, &settings.mountpoint, format!("fuse.{SUBTYPE}"), flags, &*CString::new(options)?)?;
    Ok(device.into())
}

/// The helper opens the device, mounts it, and sends it back over the socket that a variable names.
fn attach_with_helper(options: &str, mountpoint: &Path) -> io::Result<OwnedFd> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut helper = Command::new(HELPER);
    helper.args(["-o", options, "--"]).arg(mountpoint).env("_FUSE_COMMFD", "0").stdin(OwnedFd::from(theirs));
    run(helper)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(&ours, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let device = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    device.ok_or_else(|| io::Error::other(format!("{HELPER} sent no device")))
}

/// Files that are open stay usable. The kernel ends the connection when the last is closed.
pub(crate) fn detach(mountpoint: &Path) -> io::Result<()> {
    if geteuid().is_root() {
        return Ok(unmount(mountpoint, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?);
    }
    let mut helper = Command::new(HELPER);
    helper.args(["-u", "-z", "--"]).arg(mountpoint);
    run(helper)
}

fn run(mut helper: Command) -> io::Result<()> {
    let output = helper.stdout(Stdio::null()).output();
    let output =
        output.map_err(|error| io::Error::new(error.kind(), format!("{HELPER}, of the package fuse3: {error}")))?;
    if output.status.success() { Ok(()) } else { Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim())) }
}

/// The device number of what is mounted at `path`. It asks the filesystem nothing.
pub(crate) fn device_at(path: &Path) -> io::Result<(u32, u32)> {
    let found = statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::empty())?;
    Ok((found.stx_dev_major, found.stx_dev_minor))
}
