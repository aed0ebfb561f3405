//! A process that we started, which writes its output to a log and does not outlive its handle.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::meter::Process;

const START_LIMIT: Duration = Duration::from_secs(60);
/// Longer, because a clean stop may have a backlog to write.
const EXIT_LIMIT: Duration = Duration::from_secs(300);
/// Short, because it adds to the measured time of a start.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
const LOG_TAIL_LINES: usize = 20;

pub struct Daemon {
    command: Command,
    child: Child,
    pub log: PathBuf,
}

impl Daemon {
    pub fn spawn(mut command: Command, log: PathBuf) -> Result<Self> {
        let output = File::create(&log)?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Self { command, child, log })
    }

    /// Runs the same command again, after [`Daemon::stop`].
    pub fn respawn(&mut self) -> Result<()> {
        self.child = self.command.spawn().context("cannot start the process again")?;
        Ok(())
    }

    pub fn process(&self) -> Process {
        Process(self.child.id())
    }

    /// Tries `probe` until it succeeds.
    pub fn await_ready(&mut self, mut probe: impl FnMut() -> Result<()>) -> Result<()> {
        let mut last = Ok(());
        let ready = wait_for("the process to be ready", START_LIMIT, || {
            if let Some(status) = self.child.try_wait()? {
                bail!("the process ended with {status}");
            }
            last = probe();
            Ok(last.is_ok().then_some(()))
        });
        ready.map_err(|error| match last {
            Ok(()) => error,
            Err(cause) => cause.context(error),
        })
    }

    pub fn stop(&mut self, signal: Signal) -> Result<()> {
        kill_process(Pid::from_child(&self.child), signal)?;
        let status = wait_for("the process to exit", EXIT_LIMIT, || Ok(self.child.try_wait()?))?;
        ensure!(status.success() || status.signal() == Some(signal.as_raw()), "the process ended with {status}");
        Ok(())
    }

    pub fn show_log(&self) {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        for line in log.lines().skip(log.lines().count().saturating_sub(LOG_TAIL_LINES)) {
            eprintln!("{}: {line}", self.log.file_name().unwrap_or_default().display());
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Both do nothing after a clean stop, and there is no one to tell if they fail.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A loopback address that was free a moment ago.
pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

fn wait_for<T>(what: &str, limit: Duration, mut check: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + limit;
    loop {
        if let Some(value) = check()? {
            return Ok(value);
        }
        ensure!(Instant::now() < deadline, "waited {limit:?} for {what}");
        sleep(POLL_INTERVAL);
    }
}
