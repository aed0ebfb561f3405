//! The choices of one mount.

use std::path::PathBuf;

/// Who may use a mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Owner,
    OwnerAndRoot,
    All,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// Separated by commas.
    pub targets: String,
    pub mountpoint: PathBuf,
    pub aname: PathBuf,
    pub msize: u32,
    pub audience: Audience,
    pub read_only: bool,
    /// A write returns before the server has answered.
    pub writeback: bool,
    /// Names and attributes are cached for a second. Without it there is no writeback either.
    pub relaxed_consistency: bool,
    /// These two need root.
    pub allows_setuid: bool,
    pub allows_devices: bool,
    pub allows_exec: bool,
    /// Take requests from an io_uring if the kernel offers that.
    pub io_uring: bool,
}
