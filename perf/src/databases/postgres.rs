//! PostgreSQL with its default settings, under pgbench's default script.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use super::Database;
use crate::daemon::{Daemon, free_address, output};

const NOBODY: u32 = 65534;
const CLIENTS: &str = "4";
const CONSISTENCY: &str =
    "select count(*), sum(delta) = (select sum(abalance) from pgbench_accounts) from pgbench_history";

pub struct Postgres {
    server: Daemon,
    tools: Tools,
    transactions: u64,
    _log: TempDir,
}

struct Tools {
    dir: PathBuf,
    port: String,
}

impl Tools {
    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(self.dir.join(name));
        command
            .current_dir("/")
            .env_clear()
            .env("PGHOST", "127.0.0.1")
            .env("PGPORT", &self.port)
            .env("PGUSER", "postgres");
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn run(&self, name: &str, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8(output(self.command(name).args(arguments))?)?)
    }
}

impl Postgres {
    pub fn create(programs: &Path, data: &Path) -> Result<Self> {
        let (tools, log) = (Tools { dir: programs.into(), port: free_address()?.port().to_string() }, TempDir::new()?);
        std::fs::create_dir(data)?;
        if geteuid().is_root() {
            chown(data, Some(NOBODY), Some(NOBODY))?;
        }
        output(tools.command("initdb").args(["--no-sync", "--auth=trust", "--username=postgres"]).arg(data))?;
        let mut command = tools.command("postgres");
        command.args(["-h", "127.0.0.1", "-k", "", "-D"]).arg(data);
        let mut server = Daemon::spawn(command, log.path().join("log"))?;
        server.await_ready(|| tools.run("psql", &["-c", "select 1"]).map(drop)).inspect_err(|_| server.show_log())?;
        tools.run("pgbench", &["--initialize", "--scale", CLIENTS])?;
        Ok(Self { server, tools, transactions: 0, _log: log })
    }
}

impl Database for Postgres {
    fn work(&mut self, time: Duration) -> Result<u64> {
        let arguments = ["--no-vacuum", "--client", CLIENTS, "--time", &time.as_secs().to_string()];
        let report = self.tools.run("pgbench", &arguments).inspect_err(|_| self.server.show_log())?;
        let count = report.lines().find_map(|line| line.strip_prefix("number of transactions actually processed: "));
        let count: u64 = count.context("pgbench's report has no count")?.parse()?;
        self.transactions += count;
        let found = self.tools.run("psql", &["--no-align", "--tuples-only", "-c", CONSISTENCY])?;
        ensure!(
            found.trim() == format!("{}|t", self.transactions),
            "{} were committed, but {found}",
            self.transactions
        );
        Ok(count)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Its children would outlive a SIGKILL.
        self.server.stop(Signal::INT).unwrap_or_else(|error| eprintln!("{error:#}"));
    }
}
