//! A tree of small files, as an archive and as a repository, and the programs that copy and remove it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::daemon::{output, seconds_for};

const FILES_PER_DIR: usize = 50;
const LONGEST_FILE: usize = 8 << 10;
const NAME: &str = "tree";

pub struct Tree(TempDir);

impl Tree {
    pub fn generate(files: usize) -> Result<Self> {
        let (tree, mut random) = (Self(TempDir::with_prefix("zf-perf-")?), fastrand::Rng::with_seed(1));
        for number in 0..files {
            let (dir, mut contents) =
                (tree.path().join(format!("d{}", number / FILES_PER_DIR)), vec![0; random.usize(1..=LONGEST_FILE)]);
            random.fill(&mut contents);
            fs::create_dir_all(&dir)?;
            fs::write(dir.join(format!("f{number}")), contents)?;
        }
        output(Command::new("tar").args(["-cf", "tree.tar", NAME]).current_dir(&tree.0))?;
        for args in [&["init"][..], &["add", "."], &["commit", "-m", "All"], &["repack", "-ad"]] {
            output(git(&tree.path()).args(args))?;
        }
        Ok(tree)
    }

    fn path(&self) -> PathBuf {
        self.0.path().join(NAME)
    }

    pub fn untar(&self, dir: &Path) -> Result<f64> {
        let seconds = seconds_for(Command::new("tar").arg("-xf").arg(self.0.path().join("tree.tar")).current_dir(dir))?;
        self.compare(&dir.join(NAME)).map(|()| seconds)
    }

    pub fn remove(&self, dir: &Path) -> Result<f64> {
        if !dir.join(NAME).exists() {
            self.untar(dir)?;
        }
        seconds_for(Command::new("rm").args(["-r", NAME]).current_dir(dir))
    }

    pub fn clone_into(&self, dir: &Path) -> Result<f64> {
        let seconds = seconds_for(git(dir).arg("clone").arg(self.path()).arg("clone"))?;
        self.compare(&dir.join("clone")).map(|()| seconds)
    }

    fn compare(&self, copy: &Path) -> Result<()> {
        output(Command::new("diff").args(["-rq", "--exclude=.git"]).arg(self.path()).arg(copy)).map(drop)
    }
}

/// Without the user's settings.
fn git(dir: &Path) -> Command {
    let mut git = Command::new("git");
    git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1").current_dir(dir);
    git.args(["-c", "user.name=zf-perf", "-c", "user.email=zf-perf@localhost"]);
    git
}
