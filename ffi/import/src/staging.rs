//! The directory in which copies are made. Whatever is in it when a run begins was left unfinished, and is removed.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use zf_client::{Changes, Client, Errno, File, Lock, Node, Pending, Result, SetTime, Time};

use crate::error::Error;
use crate::inode::{Found, Inode};

pub(crate) const NAME: &str = ".zerofs-fast-import";
const LOCK_NAME: &str = "lock";
const PART_PREFIX: &str = "part-";
/// The server may need a moment to notice that an import has been killed.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Staging {
    pub dir: Node,
    path: PathBuf,
    client: Client,
    /// Keeps a second import from removing our parts.
    _lock: File,
    /// The lock file's mtime, by which we know it if we meet it in the source.
    claimed_at: Time,
    parts: AtomicU64,
}

impl Staging {
    pub fn claim(client: &Client, to: &Path) -> Result<Self, Error> {
        let (path, began) = (to.join(NAME), Instant::now());
        while began.elapsed() < LOCK_PATIENCE {
            match Self::try_claim(client, &path).map_err(|cause| Error::DestinationDirectory(path.clone(), cause))? {
                Some(staging) => return Ok(staging),
                None => thread::sleep(LOCK_PATIENCE / 40),
            }
        }
        Err(Error::Busy(to.into()))
    }

    fn try_claim(client: &Client, path: &Path) -> Result<Option<Self>> {
        client.create_dir_all(path, 0o700)?;
        let (dir, metadata) = client.resolve(path, false)?;
        // Anybody else could have put links in it, and could swap our parts.
        if !metadata.is_dir() || metadata.uid != 0 {
            return Err(Errno::EXIST.into());
        }
        let options = zf_client::OpenOptions { access: zf_client::Access::Write, create: true, ..Default::default() };
        let lock = client.open_with(path.join(LOCK_NAME), options)?;
        // An import that ends removes the file before it lets go.
        if !lock.try_lock(Lock::ALL_BYTES, true)? || lock.metadata()?.nlink == 0 {
            return Ok(None);
        }
        let claimed_at = lock.node().change(&Changes { mtime: Some(SetTime::Now), ..Default::default() }).wait()?.mtime;
        // Should a long outage cost us the lock, the parts of the import that takes it must not pass for ours.
        let parts = (claimed_at.sec.unsigned_abs() * 1_000_000_000 + claimed_at.nsec).into();
        let staging = Self { dir, path: path.into(), client: client.clone(), _lock: lock, claimed_at, parts };
        staging.remove_parts().map(|()| Some(staging))
    }

    pub fn new_name(&self) -> OsString {
        format!("{PART_PREFIX}{}", self.parts.fetch_add(1, Relaxed)).into()
    }

    /// Whether this directory of the source is the one that we copy into, as through a mount below the source.
    pub fn is_in(&self, source: &Found) -> bool {
        let lock = source.inode.child(OsStr::new(NAME))().and_then(|dir| dir.inode.child(OsStr::new(LOCK_NAME))());
        lock.is_ok_and(|lock| lock.metadata.mtime == self.claimed_at)
    }

    fn remove_parts(&self) -> Result<()> {
        let is_part = |name: &OsStr| name.to_str().and_then(|name| name.strip_prefix(PART_PREFIX)?.parse::<u64>().ok());
        for page in Inode::list(&self.dir)? {
            let parts = page?.into_iter().filter(|entry| is_part(&entry.name).is_some());
            let removals: Vec<_> = parts.map(|part| self.dir.unlink(&part.name)).collect();
            removals.into_iter().try_for_each(Pending::wait)?;
        }
        Ok(())
    }

    pub fn remove(&self) -> Result<(), Error> {
        let remove = || {
            self.remove_parts()?;
            self.dir.unlink(OsStr::new(LOCK_NAME)).wait()?;
            self.client.remove_dir(&self.path)
        };
        remove().map_err(|cause| Error::DestinationDirectory(self.path.clone(), cause))
    }
}
