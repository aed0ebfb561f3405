//! Why a node ends.

use std::io;
use std::path::PathBuf;

use zf_ha::Retirement;
use zf_store::StoreError;

use crate::peer::Mismatch;

#[derive(Debug, thiserror::Error)]
pub enum PairError {
    #[error("cannot use {}, where this node keeps its lock and control socket", dir.display())]
    StateDir { dir: PathBuf, source: io::Error },

    #[error("this node is already running: another process holds the lock in {}", .0.display())]
    AlreadyRunning(PathBuf),

    #[error(transparent)]
    Listen(#[from] zf_engine::ListenError),

    #[error("cannot start the process that tells the standby when this one has exited")]
    Witness(#[source] io::Error),

    #[error("cannot pair with {peer}")]
    Mismatch { peer: String, source: Mismatch },

    #[error(
        "this node's journal is damaged, and is now {}; start both nodes, so that the other recovers from its own",
        .0.display()
    )]
    DamagedJournal(PathBuf),

    #[error(transparent)]
    Retired(#[from] Retirement),

    #[error(transparent)]
    Store(#[from] StoreError),

    #[error(transparent)]
    Serve(#[from] zf_fs::Cause),
}
