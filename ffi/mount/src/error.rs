//! Why a mount fails.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum MountError {
    #[error("cannot mount on {}", .path.display())]
    Attach { path: PathBuf, source: io::Error },
    #[error("cannot attach to {}", .aname.display())]
    Aname { aname: PathBuf, source: zf_client::Error },
    #[error("the message size must be at least {0}")]
    Msize(usize),
    #[error("the kernel's FUSE is version 7.{0}; Linux 5.4 or later is needed")]
    OldKernel(u32),
    #[error("cannot talk to the kernel")]
    Kernel(#[from] io::Error),
    #[error(transparent)]
    Client(#[from] zf_client::Error),
}
