//! The slow way to a reading: two runs of `drbdsetup`, which knows the numbers of the kernel that it came with.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Access, access};
use rustix::io::retry_on_intr;

use crate::{MAX_STATUS_BYTES, PATIENCE, ReadError, Resource};

/// The exit code for a resource that is down or unknown.
const NO_SUCH_RESOURCE: i32 = 10;

/// Looks on `PATH`, and then in the directories that an ordinary user's `PATH` lacks.
pub fn drbdsetup_path() -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain(["/usr/local/sbin", "/usr/sbin", "/sbin"].map(PathBuf::from));
    let mut candidates = directories.filter(|dir| dir.is_absolute()).map(|dir| dir.join("drbdsetup"));
    candidates.find(|file| file.is_file() && access(file, Access::EXEC_OK).is_ok()).unwrap_or("drbdsetup".into())
}

pub fn read(program: &Path, resource: &str) -> Result<Resource, ReadError> {
    // The protocol comes first, for the reason given in `netlink::dialogue`.
    let show = run(program, "show", &["--json", "--show-defaults"], resource)?;
    let status = run(program, "status", &["--json"], resource)?;
    Resource::from_status_and_show(&status, &show, resource)
}

fn run(program: &Path, command: &'static str, options: &[&str], resource: &str) -> Result<Vec<u8>, ReadError> {
    let explain = |source: io::Error| match source.kind() {
        io::ErrorKind::TimedOut => ReadError::Timeout { asked: "drbdsetup" },
        io::ErrorKind::FileTooLarge => ReadError::TooLarge,
        _ => ReadError::Run { program: program.into(), source },
    };
    let mut process = Command::new(program);
    process.arg(command).args(options).arg(resource).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = process.spawn().map_err(explain)?;
    let Output { status, stdout, stderr } =
        output_by(&mut child, Instant::now() + PATIENCE).inspect_err(|_| abandon(child)).map_err(explain)?;
    match status.code() {
        Some(0) => Ok(stdout),
        Some(NO_SUCH_RESOURCE) => Err(ReadError::Down { resource: resource.into() }),
        _ => {
            // The first line has the cause. A page of usage may follow.
            let text = String::from_utf8_lossy(if stderr.is_empty() { &stdout } else { &stderr });
            let complaint = text.trim().lines().next().unwrap_or("no message").into();
            Err(ReadError::Failed { command, status, complaint })
        }
    }
}

/// [`Child::wait_with_output`], with limits on time and size.
fn output_by(child: &mut Child, deadline: Instant) -> io::Result<Output> {
    let time_left = || deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut);
    let mut pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)]
        .map(|pipe| (fs::File::from(pipe.expect("both are piped")), Vec::new()));
    let mut open: Vec<_> = pipes.iter_mut().collect();
    let mut chunk = [0; 16 << 10];
    while !open.is_empty() {
        let timeout = Timespec::try_from(time_left()?).expect("the deadline is near");
        let mut polled: Vec<_> = open.iter().map(|(pipe, _)| PollFd::new(pipe, PollFlags::IN)).collect();
        retry_on_intr(|| poll(&mut polled, Some(&timeout)))?;
        let Some(ready) = polled.iter().position(|pipe| !pipe.revents().is_empty()) else { continue };
        let (pipe, text) = &mut *open[ready];
        match pipe.read(&mut chunk)? {
            0 => drop(open.remove(ready)),
            len if text.len() + len > MAX_STATUS_BYTES => return Err(io::ErrorKind::FileTooLarge.into()),
            len => text.extend_from_slice(&chunk[..len]),
        }
    }
    let [(_, stdout), (_, stderr)] = pipes;
    loop {
        match child.try_wait()? {
            Some(status) => return Ok(Output { status, stdout, stderr }),
            None => thread::sleep(time_left()?.min(Duration::from_micros(200))),
        }
    }
}

/// A process that is stuck in the kernel outlives SIGKILL, so another thread waits for it.
fn abandon(mut child: Child) {
    let _ = child.kill();
    let _ = thread::Builder::new().name("drbdsetup-reaper".into()).spawn(move || child.wait());
}
