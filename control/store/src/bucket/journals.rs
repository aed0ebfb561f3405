//! The directory of a node's journal. It holds one file, named by the journal's id. Every call blocks.

use std::iter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use zf_log::{
    Epoch, JOURNAL_MAGIC, Journal, JournalId, MasterKey, Mirror, UnknownVersion, journal_header, scan_journal,
};

use crate::disk::{Disk, DiskLock};
use crate::error::{Context, Result, StoreError};
use crate::outside::Outside;

/// A file that is being zeroed.
const UNFINISHED: &str = "new";
/// The extension of one that cannot be recovered from. It is kept until the next journal begins.
const DAMAGED: &str = "damaged";
const ZEROES_LEN: usize = 1 << 20;

pub struct JournalDir {
    dir: PathBuf,
    /// Of a new journal, in MiB.
    size: u64,
    outside: Outside,
    _lock: DiskLock,
}

impl JournalDir {
    pub fn open(dir: &Path, size_mib: u64, outside: &Outside) -> Result<Self> {
        outside.disk.create_dir_durably(dir)?;
        let lock = outside.disk.lock(dir).cannot("lock", dir)?;
        let _lock = lock.ok_or_else(|| StoreError::InUse(dir.into()))?;
        Ok(Self { dir: dir.into(), size: size_mib, outside: outside.clone(), _lock })
    }

    /// The journal that an earlier process has left, unless it is visibly cut short or overwritten.
    pub fn held(&self) -> Result<Option<JournalId>> {
        let id_of = |path: &PathBuf| Some(JournalId(u128::from_str_radix(path.file_name()?.to_str()?, 16).ok()?));
        let Some(id) = self.list()?.iter().find_map(id_of) else { return Ok(None) };
        let path = self.path(id);
        let header = self.read(id, 0, journal_header(0).len())?;
        let fields = header.strip_prefix(JOURNAL_MAGIC).and_then(<[u8]>::split_first_chunk);
        if let Some((version, len)) = fields {
            UnknownVersion::check(u32::from_le_bytes(*version), || path.display().to_string())?;
            let last = len.try_into().ok().and_then(|len| u64::from_le_bytes(len).checked_sub(1));
            if last.map(|last| self.read(id, last, 1)).transpose()?.is_some_and(|last| !last.is_empty()) {
                return Ok(Some(id));
            }
        }
        tracing::warn!("{} is damaged, so this node has no journal", path.display());
        Ok(None)
    }

    /// Discards the old journal.
    ///
    /// The new one is a new file, so no late write of an earlier writer can reach it. It is zeroed, because overwriting a
    /// block is durable sooner than filling a new one, and needs no space.
    pub fn begin(&self, master: &MasterKey) -> Result<Arc<Journal>> {
        let (disk, new) = (self.disk(), self.dir.join(UNFINISHED));
        for path in self.list()? {
            disk.remove(&path).cannot("remove", &path)?;
        }
        let (id, len) = (JournalId(u128::from_le_bytes(self.outside.entropy.salt().0)), self.size * ZEROES_LEN as u64);
        let zeroes = Vec::from_iter(iter::repeat_n(Bytes::from(vec![0; ZEROES_LEN]), self.size as usize));
        let made = disk
            .write_at(&new, 0, &zeroes)
            .and_then(|()| disk.write_at(&new, 0, &[journal_header(len).into()]))
            .and_then(|()| disk.sync(&new))
            .and_then(|()| disk.uncache(&new))
            .and_then(|()| disk.rename(&new, &self.path(id)))
            .and_then(|()| disk.sync(&self.dir));
        // Whatever shares a full disk needs the space more.
        made.inspect_err(|_| drop(disk.remove(&new))).cannot("write", &new)?;
        Ok(Arc::new(Journal::new(id, self.path(id), len, master)))
    }

    /// The tail of the log of `epoch`.
    pub fn recover(&self, id: JournalId, epoch: Epoch, master: &MasterKey) -> Result<Mirror> {
        scan_journal(id, epoch, master, |offset, len| self.read(id, offset, len))
    }

    /// Keeps the next start from claiming the volume again on the strength of this journal.
    pub fn set_aside(&self, id: JournalId) -> Result<PathBuf> {
        let (path, damaged) = (self.path(id), self.path(id).with_extension(DAMAGED));
        self.disk().rename(&path, &damaged).map(|()| damaged).cannot("rename", &path)
    }

    fn disk(&self) -> &(dyn Disk + 'static) {
        &*self.outside.disk
    }

    fn path(&self, id: JournalId) -> PathBuf {
        self.dir.join(id.to_string())
    }

    fn list(&self) -> Result<Vec<PathBuf>> {
        self.disk().list(&self.dir).cannot("list", &self.dir)
    }

    fn read(&self, id: JournalId, offset: u64, len: usize) -> Result<Vec<u8>> {
        let path = self.path(id);
        self.disk().read(&path, offset, len).cannot("read", &path)
    }
}
