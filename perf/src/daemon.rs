//! A process that we started, which writes its output to a log and does not outlive its handle.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

use crate::meter::Process;

const START_LIMIT: Duration = Duration::from_secs(60);
/// Longer, because a clean stop may have a backlog to write.
const EXIT_LIMIT: Duration = Duration::from_secs(300);
/// Short, because it adds to the measured time of a start.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
const LOG_TAIL_LINES: usize = 20;
const RECENT_ADDRESSES: usize = 256;

pub struct Daemon {
    command: Command,
    child: Child,
    stopped: bool,
    pub log: PathBuf,
}

impl Daemon {
    pub fn spawn(mut command: Command, log: PathBuf) -> Result<Self> {
        let output = File::create(&log)?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Self { command, child, stopped: false, log })
    }

    /// Runs the same command again, after [`Daemon::stop`].
    pub fn respawn(&mut self) -> Result<()> {
        self.child = self.command.spawn().context("cannot start the process again")?;
        self.stopped = false;
        Ok(())
    }

    pub fn process(&self) -> Process {
        Process(self.child.id())
    }

    /// Tries `probe` until it succeeds.
    pub fn await_ready(&mut self, mut probe: impl FnMut() -> Result<()>) -> Result<()> {
        await_ready("the process to be ready", || self.ensure_running().map(|()| probe()))
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("the process that writes {} ended with {status}", self.log.display()),
            None => Ok(()),
        }
    }

    /// Does nothing if it has been stopped already.
    pub fn stop(&mut self, signal: Signal) -> Result<()> {
        if std::mem::replace(&mut self.stopped, true) {
            return Ok(());
        }
        self.ensure_running()?;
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

/// Holds a daemon and its children in SIGSTOP until it is dropped. It has pidfds, since they may end meanwhile.
pub struct Frozen(Vec<OwnedFd>);

impl Frozen {
    pub fn new(daemon: &Daemon) -> Result<Self> {
        let mut frozen = Self(Vec::new());
        for Process(id) in daemon.process().children()?.into_iter().chain([daemon.process()]) {
            let pidfd = pidfd_open(Pid::from_raw(id as i32).expect("no process has id 0"), PidfdFlags::empty())?;
            pidfd_send_signal(&pidfd, Signal::STOP)?;
            frozen.0.push(pidfd);
        }
        Ok(frozen)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        for pidfd in &self.0 {
            // It fails only for a process that has ended.
            let _ = pidfd_send_signal(pidfd, Signal::CONT);
        }
    }
}

/// Runs a command, which must succeed.
pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let said = String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
    ensure!(output.status.success(), "{command:?} ended with {}: {:.500}", output.status, said.trim());
    Ok(output.stdout)
}

pub fn seconds_for(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    output(command).map(|_| start.elapsed().as_secs_f64())
}

/// A loopback address that was free a moment ago.
pub fn free_address() -> Result<SocketAddr> {
    // Servers that start together may not have bound the ones that they were given.
    static RECENT: Mutex<VecDeque<SocketAddr>> = Mutex::new(VecDeque::new());
    let mut recent = RECENT.lock();
    loop {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        if !recent.contains(&address) {
            recent.truncate(RECENT_ADDRESSES);
            recent.push_front(address);
            return Ok(address);
        }
    }
}

/// Tries `probe` until it succeeds. An outer error ends the wait, and the last inner one explains a timeout.
pub fn await_ready<T>(what: &str, mut probe: impl FnMut() -> Result<Result<T>>) -> Result<T> {
    let mut last = None;
    let ready = wait_for(what, START_LIMIT, || Ok(probe()?.map_err(|error| last = Some(error)).ok()));
    ready.map_err(|error| match last {
        None => error,
        Some(cause) => cause.context(error),
    })
}

pub fn wait_for<T>(what: &str, limit: Duration, mut check: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + limit;
    loop {
        if let Some(value) = check()? {
            return Ok(value);
        }
        ensure!(Instant::now() < deadline, "waited {limit:?} for {what}");
        sleep(POLL_INTERVAL);
    }
}
