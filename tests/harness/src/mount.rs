//! A process of `zerofs-fast mount`, and the right to have one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::{Pid, PidfdFlags, Signal, geteuid, pidfd_open, pidfd_send_signal};
use rustix::thread::{CapabilitySet, capabilities};
use tempfile::TempDir;

/// A mount is killed at this age, which fails every call that is stuck in it.
const LONGEST_LIFE: Duration = Duration::from_secs(180);

/// Passes a test that cannot run here, except where it is meant to.
pub fn skip(reason: String) {
    assert!(env::var_os("CI").is_none() || !geteuid().is_root(), "root must be able to mount in CI: {reason}");
    // The test runner would swallow `eprintln!`.
    io::stderr().write_all(format!("skipping a test that has to mount a filesystem: {reason}\n").as_bytes()).unwrap();
}

/// If not, it says that the test is skipped.
pub fn may_mount() -> bool {
    let is_admin = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN));
    let device =
        File::options().read(true).write(true).open("/dev/fuse").map_err(|error| format!("/dev/fuse: {error}"));
    let right = if is_admin && geteuid().is_root() { device } else { Err("it needs root".into()) };
    right.map_err(skip).is_ok()
}

/// A FUSE mount on a temporary directory. Dropping it kills its process and unmounts it.
pub struct Mounted {
    path: PathBuf,
    /// The process that was started. That is not the one that serves, if the mount has gone into the background.
    child: Child,
    process: Arc<OwnedFd>,
    _watchdog: mpsc::Sender<()>,
    dir: TempDir,
}

impl Mounted {
    /// `zerofs-fast mount TARGETS DIR FLAGS`
    pub fn start(binary: impl AsRef<Path>, targets: &str, flags: &[&str]) -> Self {
        Self::try_start(Command::new(binary.as_ref()).args(["mount", targets]), flags)
            .unwrap_or_else(|log| panic!("the mount did not start:\n{log}"))
    }

    /// Runs `command DIR FLAGS` until it has mounted. If it fails instead, returns what it wrote to standard error.
    pub fn try_start(command: &mut Command, flags: &[&str]) -> Result<Self, String> {
        let dir = TempDir::new().expect("a temporary directory");
        let path = dir.path().canonicalize().expect("it exists").join("mount");
        let log = fs::create_dir(&path).and_then(|()| File::create(dir.path().join("log"))).expect("a log");
        command.arg(&path).args(flags).env("RUST_LOG", "info").stdin(Stdio::null()).stderr(log);
        let child = command.spawn().expect("the binary runs");
        let (process, _watchdog) = watch(Pid::from_child(&child));
        let mut mount = Self { path, child, process, _watchdog, dir };
        while !mount.log().contains("is mounted on") {
            match mount.child.try_wait().expect("it is our child") {
                None => thread::sleep(Duration::from_millis(5)),
                Some(status) if status.success() => {
                    (mount.process, mount._watchdog) = watch(daemon_of(&mount.path).expect("a daemon is left"));
                    break;
                }
                Some(status) => {
                    assert!(status.code().is_some() && !mount.is_mounted(), "an unclean failure: {status}");
                    return Err(mount.log());
                }
            }
        }
        Ok(mount)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join(name)
    }

    /// What it has written to standard error.
    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }

    /// Its line of `/proc/mounts`.
    pub fn entry(&self) -> Option<String> {
        let mounts = fs::read_to_string("/proc/mounts").expect("/proc is mounted");
        mounts.lines().find(|line| line.split(' ').nth(1) == self.path.to_str()).map(String::from)
    }

    pub fn is_mounted(&self) -> bool {
        self.entry().is_some()
    }

    pub fn signal(&self, signal: Signal) {
        pidfd_send_signal(&self.process, signal).expect("the mount runs");
    }

    /// Waits for the process that serves, and returns the status of the one that was started.
    pub fn wait(&mut self) -> ExitStatus {
        while poll(&mut [PollFd::new(&self.process, PollFlags::IN)], None).is_err() {}
        self.child.wait().expect("it is our child")
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        // Both fail only if the test has done it already.
        let _ = pidfd_send_signal(&self.process, Signal::KILL);
        self.wait();
        let _ = unmount(&self.path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
        if thread::panicking() {
            eprintln!("--- the mount's log ---\n{}", self.log());
        }
    }
}

/// Kills the process in the end, unless the sender is dropped first.
fn watch(pid: Pid) -> (Arc<OwnedFd>, mpsc::Sender<()>) {
    let process = Arc::new(pidfd_open(pid, PidfdFlags::empty()).expect("the process exists"));
    let ((sender, dropped), watched) = (mpsc::channel(), process.clone());
    thread::spawn(move || {
        if dropped.recv_timeout(LONGEST_LIFE) == Err(RecvTimeoutError::Timeout) {
            eprintln!("killing a mount whose test hangs: {:?}", pidfd_send_signal(watched, Signal::KILL));
        }
    });
    (process, sender)
}

/// The process that has `mountpoint` among its arguments.
fn daemon_of(mountpoint: &Path) -> Option<Pid> {
    fs::read_dir("/proc").ok()?.flatten().find_map(|entry| {
        let arguments = fs::read_to_string(entry.path().join("cmdline")).ok()?;
        arguments.split('\0').find(|argument| Path::new(argument) == mountpoint)?;
        Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)
    })
}
