//! What a node takes on its own host before it touches the bucket, so that a conflict shows at once.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use zf_config::Replication;
use zf_engine::{Endpoint, Listener};
use zf_ha::{Identity, Incarnation, LockId, NodeId, OldJournal, Settings};
use zf_log::JournalId;
use zf_store::{JournalDir, Outside, StoreError};

use crate::error::PairError;
use crate::journal::complain;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// The node's lock, its port for the peer, and its journal.
pub struct Seat {
    pub(crate) dir: PathBuf,
    pub(crate) required_copies: u8,
    pub(crate) settings: Settings,
    pub(crate) peer: Option<(Listener, String)>,
    pub(crate) wants_journal: bool,
    pub(crate) journal_dir: Option<JournalDir>,
}

impl Seat {
    /// The lock is held until the process ends or replaces itself, since holding it is what proves that.
    pub fn take(config: &Replication, outside: &Outside) -> Result<Self, PairError> {
        let dir = &config.state_dir;
        let lock = lock_for_life(dir).map_err(|error| match error {
            TryLockError::WouldBlock => PairError::AlreadyRunning(dir.clone()),
            TryLockError::Error(source) => PairError::StateDir { dir: dir.clone(), source },
        })?;
        let incarnation = Incarnation(u128::from_le_bytes(outside.entropy.salt().0));
        let (journal_dir, old_journal) = open_journal(config, outside)?.unzip();
        let settings = Settings {
            me: Identity { node: NodeId(config.node_id.clone()), incarnation, lock },
            prefers_to_lead: config.role == zf_config::Role::Leader,
            force_recovery: config.force_recovery,
            writes_journal: journal_dir.is_some() && config.link.is_some(),
            old_journal: old_journal.flatten().map(|id| OldJournal { id, end: None }),
            requires_standby: config.required_copies > 1,
        };
        let bind = |link: &zf_config::PeerLink| {
            Listener::bind(Endpoint::Tcp(link.listen)).map(|port| (port, link.peer.clone()))
        };
        Ok(Self {
            dir: dir.clone(),
            required_copies: config.required_copies,
            settings,
            peer: config.link.as_ref().map(bind).transpose()?,
            wants_journal: config.journal.is_some(),
            journal_dir,
        })
    }

    /// Only its holder may use this directory.
    pub fn dir(&self) -> &Path {
        &self.dir
    }
}

/// A disk that has failed is no reason to stay down: the marker says whether this node needs its journal. A forced recovery does not
/// ask the marker, and would give up a journal that may be whole.
fn open_journal(
    config: &Replication,
    outside: &Outside,
) -> Result<Option<(JournalDir, Option<JournalId>)>, StoreError> {
    let Some(journal) = &config.journal else { return Ok(None) };
    match JournalDir::open(&journal.dir, journal.size_mib, outside).and_then(|dir| dir.held().map(|held| (dir, held))) {
        Err(error @ StoreError::Io { .. }) if !config.force_recovery => {
            complain(&zf_admin::causes(&error));
            Ok(None)
        }
        opened => opened.map(Some),
    }
}

fn lock_for_life(dir: &Path) -> Result<LockId, TryLockError> {
    let (file, id) = open_lock(dir).map_err(TryLockError::Error)?;
    file.try_lock()?;
    std::mem::forget(file);
    Ok(id)
}

/// While a process has the file open its inode cannot be reused, so no other file has the same id.
fn open_lock(dir: &Path) -> io::Result<(File, LockId)> {
    dir.parent().map_or(Ok(()), fs::create_dir_all)?;
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let file = File::options().append(true).create(true).open(dir.join("lock"))?;
    let boot =
        u128::from_str_radix(&fs::read_to_string(BOOT_ID)?.trim().replace('-', ""), 16).map_err(io::Error::other)?;
    let metadata = file.metadata()?;
    Ok((file, LockId { boot, device: metadata.dev(), inode: metadata.ino() }))
}
