//! The directory that a server lives in, and its configuration.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use tempfile::TempDir;

use crate::{Server, Starting, Storage};

pub const PASSWORD: &str = "a password for tests";

/// A temporary directory with a configuration file. Servers started in it, one after another, share a volume.
pub struct Site {
    binary: PathBuf,
    dir: TempDir,
    /// This and the following fields take effect with the next `configure`.
    pub storage: Storage,
    pub disk_cache_gb: f64,
    /// For 9P over TCP. At first the port is 0, and so differs from start to start.
    pub address: String,
    /// TOML for the sections that every configuration of this site has.
    pub sections: String,
}

impl Site {
    /// Its volume is in its own [`data_dir`](Self::data_dir).
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        let dir = TempDir::new().expect("a temporary directory");
        let storage = Storage::directory(&dir.path().join("data"));
        let (address, sections) = ("127.0.0.1:0".into(), String::new());
        let site = Self { binary: binary.into(), dir, storage, disk_cache_gb: 1.0, address, sections };
        site.configure(0.25, "");
        site
    }

    /// Rewrites the configuration. `more` is TOML for further sections.
    pub fn configure(&self, memory_gb: f64, more: &str) -> &Self {
        let text = format!(
            "[cache]\ndir = {cache:?}\ndisk_size_gb = {disk_gb:?}\nmemory_size_gb = {memory_gb:?}\n{storage}\
             [servers.ninep]\nunix_socket = {socket:?}\naddresses = [{address:?}]\n\
             [servers.rpc]\nunix_socket = {rpc:?}\n{sections}\n{more}\n",
            cache = self.cache_dir(),
            disk_gb = self.disk_cache_gb,
            storage = self.storage.sections(),
            socket = self.socket(),
            address = self.address,
            rpc = self.rpc_socket(),
            sections = self.sections,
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

    pub fn cache_dir(&self) -> PathBuf {
        self.path().join("cache")
    }

    /// It stays the same across restarts, unlike the TCP port.
    pub fn socket(&self) -> PathBuf {
        self.path().join("9p.sock")
    }

    pub fn rpc_socket(&self) -> PathBuf {
        self.path().join("rpc.sock")
    }

    /// The command that `start` runs.
    pub fn command(&self) -> Command {
        self.subcommand("run")
    }

    /// `zerofs-fast NAME -c FILE`
    pub fn subcommand(&self, name: &str) -> Command {
        self.command_of(&[name])
    }

    /// `zerofs-fast WORDS -c FILE`
    pub fn command_of(&self, words: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(words).arg("-c").arg(self.config_file());
        self.confine(command)
    }

    /// Runs that to its end, and returns its output, or with it its complaint.
    pub fn ask(&self, words: &[&str]) -> Result<String, String> {
        let Output { status, stdout, stderr } = self.command_of(words).output().expect("the binary runs");
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).expect("it prints text"));
        assert!(status.code().is_some(), "{words:?} ended with {status}: {stderr}");
        if status.success() { Ok(stdout) } else { Err(stdout + &stderr) }
    }

    /// Has `command` run in this site, without the settings that could lead it to a real account or through a proxy.
    pub fn confine(&self, mut command: Command) -> Command {
        for (name, _) in env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if upper.starts_with("AWS_") || upper.ends_with("_PROXY") {
                command.env_remove(name);
            }
        }
        command.current_dir(self.path());
        command
    }

    pub fn start(&self) -> Server {
        self.try_start(self.command()).unwrap_or_else(|log| panic!("the server did not start:\n{log}"))
    }

    /// Runs `command` until it listens on TCP. If it fails instead, returns what it wrote to standard error.
    pub fn try_start(&self, command: Command) -> Result<Server, String> {
        self.spawn(command).finish()
    }

    pub fn spawn(&self, command: Command) -> Starting {
        Starting::spawn(command, self.path())
    }
}
