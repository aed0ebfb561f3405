//! A mount that we started.

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::daemon::{Daemon, output};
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
