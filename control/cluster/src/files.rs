//! Changes to files that are whole and durable, and that are taken back if the command fails.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, fchown, symlink};
use std::path::Path;

use anyhow::Context;

/// A file's owner, group and mode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Access {
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

impl Access {
    pub const fn root(mode: u32) -> Self {
        Self { uid: 0, gid: 0, mode }
    }

    /// For a file of whoever runs the command.
    pub fn own(mode: u32) -> Self {
        Self { uid: rustix::process::geteuid().as_raw(), gid: rustix::process::getegid().as_raw(), mode }
    }

    pub fn of(path: &Path) -> anyhow::Result<Self> {
        let file = fs::metadata(path).with_context(|| format!("cannot look at {}", path.display()))?;
        Ok(Self { uid: file.uid(), gid: file.gid(), mode: file.mode() & 0o7777 })
    }

    fn give_to(self, path: &Path) -> anyhow::Result<()> {
        chown(path, Some(self.uid), Some(self.gid))
            .and_then(|()| fs::set_permissions(path, Permissions::from_mode(self.mode)))
            .with_context(|| format!("cannot set the owner and mode of {}", path.display()))
    }
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> anyhow::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

pub fn write(path: &Path, contents: &[u8], access: Access) -> anyhow::Result<()> {
    let write = |dir: &Path| {
        // It has mode 0600 until it has its owner.
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(contents)?;
        fchown(&file, Some(access.uid), Some(access.gid))?;
        file.as_file().set_permissions(Permissions::from_mode(access.mode))?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(Into::into)
    };
    durably("write", path, write)
}

pub fn remove(path: &Path) -> anyhow::Result<()> {
    durably("remove", path, |_| {
        if fs::symlink_metadata(path)?.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
    })
}

/// Makes `path` a link to `target`, in one step.
pub fn link(path: &Path, target: &Path) -> anyhow::Result<()> {
    durably("set the link", path, |dir| {
        Ok(tempfile::Builder::new().make_in(dir, |name| symlink(target, name))?.persist(path)?)
    })
}

/// Runs `change` on the directory of `path`, and then syncs that.
fn durably(verb: &str, path: &Path, change: impl FnOnce(&Path) -> io::Result<()>) -> anyhow::Result<()> {
    let changed = std::path::absolute(path).and_then(|path| {
        let dir = path.parent().unwrap_or(&path);
        change(dir)?;
        File::open(dir)?.sync_all()
    });
    changed.with_context(|| format!("cannot {verb} {}", path.display()))
}

type Step = Box<dyn FnOnce() -> anyhow::Result<()>>;

/// What a command has changed so far, and how to take each change back.
pub struct Changes {
    undo: Vec<Step>,
}

impl Changes {
    /// Runs `work`. If that fails, its changes are taken back, the last one first.
    pub fn all_or_none(work: impl FnOnce(&mut Self) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let mut changes = Self { undo: Vec::new() };
        let Err(error) = work(&mut changes) else { return Ok(()) };
        if changes.undo.is_empty() {
            return Err(error);
        }
        let failures = changes.undo.into_iter().rev().filter_map(|step| step().err());
        Err(match &failures.map(|failure| format!("{failure:#}")).collect::<Vec<_>>()[..] {
            [] => error.context("all changes have been taken back"),
            left => error.context(format!("some changes could not be taken back ({})", left.join("; "))),
        })
    }

    pub fn on_undo(&mut self, step: impl FnOnce() -> anyhow::Result<()> + 'static) {
        self.undo.push(Box::new(step));
    }

    /// Also makes its directory. Returns whether that is a change.
    pub fn write(&mut self, path: &Path, contents: &[u8], access: Access) -> anyhow::Result<bool> {
        self.create_parent(path)?;
        let old = read(path)?.map(|old| Access::of(path).map(|access| (old, access))).transpose()?;
        if old.as_ref().is_some_and(|(old, old_access)| old == contents && *old_access == access) {
            return Ok(false);
        }
        write(path, contents, access)?;
        let path = path.to_owned();
        self.on_undo(move || old.map_or_else(|| remove(&path), |(old, access)| write(&path, &old, access)));
        Ok(true)
    }

    pub fn remove(&mut self, path: &Path) -> anyhow::Result<()> {
        let Some(old) = read(path)? else { return Ok(()) };
        let (access, path) = (Access::of(path)?, path.to_owned());
        remove(&path)?;
        self.on_undo(move || write(&path, &old, access));
        Ok(())
    }

    pub fn link(&mut self, path: &Path, target: &Path) -> anyhow::Result<()> {
        let (old, path) = (fs::read_link(path).ok(), path.to_owned());
        link(&path, target)?;
        self.on_undo(move || old.map_or_else(|| remove(&path), |old| link(&path, &old)));
        Ok(())
    }

    /// A directory that exists is left as it is. Undoing removes a new one with all that is in it by then.
    pub fn create_dir(&mut self, path: &Path, access: Access) -> anyhow::Result<()> {
        if path.exists() {
            return Ok(());
        }
        self.create_parent(path)?;
        durably("create", path, |_| fs::create_dir(path))?;
        let created = path.to_owned();
        self.on_undo(move || remove(&created));
        access.give_to(path)
    }

    fn create_parent(&mut self, path: &Path) -> anyhow::Result<()> {
        path.parent().map_or(Ok(()), |dir| self.create_dir(dir, Access::root(0o755)))
    }

    pub fn set_access(&mut self, path: &Path, access: Access) -> anyhow::Result<()> {
        let (old, path) = (Access::of(path)?, path.to_owned());
        access.give_to(&path)?;
        self.on_undo(move || old.give_to(&path));
        Ok(())
    }
}
