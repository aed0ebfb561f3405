//! A server process.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};

/// A server that may not be listening yet. Dropping it kills it.
pub struct Starting(Server);

impl Starting {
    pub(crate) fn spawn(mut command: Command, log_dir: &Path) -> Self {
        let (log_file, log) = tempfile::NamedTempFile::new_in(log_dir).and_then(|log| Ok(log.keep()?)).expect("a log");
        let child = command.stdout(Stdio::piped()).stderr::<File>(log_file).spawn().expect("the binary runs");
        Self(Server { child, log, address: String::new() })
    }

    pub fn signal(&self, signal: Signal) {
        self.0.signal(signal);
    }

    /// Does not wait, since a node of a pair may never listen. If it does, that will be at `address`.
    pub fn at(self, address: &str) -> Server {
        let Self(mut server) = self;
        server.address = address.into();
        server
    }

    /// Waits until it listens on TCP. If it fails instead, returns what it wrote to standard error.
    pub fn finish(self) -> Result<Server, String> {
        let Self(mut server) = self;
        let mut lines = BufReader::new(server.child.stdout.take().expect("it is piped")).lines().map_while(Result::ok);
        let address = lines.find_map(|line| {
            line.strip_prefix("Listening on ").filter(|rest| !rest.starts_with("unix:")).map(String::from)
        });
        let Some(address) = address else {
            let status = server.wait();
            assert!(status.code().is_some_and(|code| code != 0), "the start ended with {status}, not with an error");
            return Err(server.log());
        };
        server.address = address;
        Ok(server)
    }
}

/// A running server. Dropping it kills it.
pub struct Server {
    child: Child,
    log: PathBuf,
    address: String,
}

impl Server {
    /// Its TCP address.
    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What it has written to standard error.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the server is our child");
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the server is our child")
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().expect("the server is our child")
    }

    /// SIGTERM, which must end it without an error.
    pub fn stop(mut self) {
        self.signal(Signal::TERM);
        let status = self.wait();
        assert!(status.success(), "the server ended with {status}");
    }

    /// SIGKILL, which must find it still running.
    pub fn kill(mut self) {
        assert_eq!(self.status(), None, "the server had ended by itself");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Both fail only if it has been waited for already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- the server's log ---\n{}", self.log());
        }
    }
}
