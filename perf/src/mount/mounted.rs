//! A mount that we started, and the programs that run on it.

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::daemon::Daemon;
use crate::server::Owned;

pub struct Mounted {
    _daemon: Daemon,
    path: PathBuf,
    _dir: TempDir,
}

impl Mounted {
    /// With all nodes as targets.
    pub fn start(program: &Path, servers: &Owned, flags: &[&str]) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("zf-perf-").permissions(Permissions::from_mode(0o755)).tempdir()?;
        let path = dir.path().join("mount");
        std::fs::create_dir(&path)?;
        let targets: Vec<_> = servers.nodes.iter().map(|node| node.address.to_string()).collect();
        let mut command = Command::new(program);
        command.arg("mount").arg(targets.join(",")).arg(&path).args(flags);
        let (mut daemon, outside) = (Daemon::spawn(command, dir.path().join("log"))?, dir.path().metadata()?.dev());
        let ready = daemon.await_ready(|| {
            ensure!(path.metadata()?.dev() != outside, "nothing is mounted");
            Ok(())
        });
        ready.inspect_err(|_| daemon.show_log())?;
        Ok(Self { _daemon: daemon, path, _dir: dir })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        if let Err(error) = output(Command::new("fusermount3").args(["-u", "-z"]).arg(&self.path)) {
            eprintln!("{error:#}");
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
