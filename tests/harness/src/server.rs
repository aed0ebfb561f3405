//! A server process and the directory that it lives in.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub const PASSWORD: &str = "a password for tests";

/// A temporary directory with a configuration file. Servers started in it, one after another, share a volume.
pub struct Site {
    binary: PathBuf,
    dir: TempDir,
}

impl Site {
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        let site = Self { binary: binary.into(), dir: TempDir::new().expect("a temporary directory") };
        site.configure(0.25, "");
        site
    }

    /// Rewrites the configuration. `more` is TOML for further sections.
    pub fn configure(&self, memory_gb: f64, more: &str) -> &Self {
        let text = format!(
            "[cache]\ndir = {cache:?}\ndisk_size_gb = 1.0\nmemory_size_gb = {memory_gb:?}\n\
             [storage]\nurl = \"file://{data}\"\nencryption_password = {PASSWORD:?}\n\
             [servers.ninep]\nunix_socket = {socket:?}\naddresses = [\"127.0.0.1:0\"]\n{more}\n",
            cache = self.path().join("cache"),
            data = self.data_dir().display(),
            socket = self.socket(),
        );
        fs::write(self.config_file(), text).expect("the configuration is written");
        self
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn config_file(&self) -> PathBuf {
        self.path().join("config.toml")
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path().join("data")
    }

    /// It stays the same across restarts, unlike the TCP port.
    pub fn socket(&self) -> PathBuf {
        self.path().join("9p.sock")
    }

    /// The command that `start` runs.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.arg("run").arg("-c").arg(self.config_file()).current_dir(self.path());
        command
    }

    pub fn start(&self) -> Server {
        self.try_start(self.command()).unwrap_or_else(|log| panic!("the server did not start:\n{log}"))
    }

    /// Runs `command` until it listens on TCP. If it fails instead, returns what it wrote to standard error.
    pub fn try_start(&self, mut command: Command) -> Result<Server, String> {
        let (log_file, log) =
            tempfile::NamedTempFile::new_in(self.path()).and_then(|log| Ok(log.keep()?)).expect("a log");
        let mut child = command.stdout(Stdio::piped()).stderr::<File>(log_file).spawn().expect("the binary runs");
        let address =
            BufReader::new(child.stdout.take().expect("it is piped")).lines().map_while(Result::ok).find_map(|line| {
                line.strip_prefix("Listening on ").filter(|rest| !rest.starts_with("unix:")).map(String::from)
            });
        let mut server = Server { child, log, address: address.clone().unwrap_or_default() };
        if address.is_none() {
            assert!(!server.wait().success(), "the server ended without an error");
            return Err(server.log());
        }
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
        assert_eq!(self.child.try_wait().expect("the server is our child"), None, "the server had ended by itself");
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
