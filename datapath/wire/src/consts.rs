//! Flags and codes that appear inside messages.

/// `Qid::kind`.
pub mod qid {
    pub const FILE: u8 = 0;
    pub const SYMLINK: u8 = 0x02;
    pub const DIR: u8 = 0x80;
}

/// Flags of the open and create messages. They have x86 Linux's values on every architecture.
pub mod open {
    pub const ACCESS_MASK: u32 = 0o3;
    pub const RDONLY: u32 = 0;
    pub const WRONLY: u32 = 1;
    pub const RDWR: u32 = 2;
    pub const TRUNC: u32 = 0o1000;
    pub const DIRECTORY: u32 = 0o200_000;
    pub const PATH: u32 = 0o10_000_000;
}

/// The mask of Tgetattr.
pub mod getattr {
    pub const BASIC: u64 = 0x07FF;
    pub const ALL: u64 = 0x3FFF;
    /// In our dialect: run after all earlier requests on the fid.
    pub const IN_ORDER: u64 = 1 << 63;
}

/// `SetAttr::valid`.
pub mod setattr {
    pub const MODE: u32 = 0x1;
    pub const UID: u32 = 0x2;
    pub const GID: u32 = 0x4;
    pub const SIZE: u32 = 0x8;
    pub const ATIME: u32 = 0x10;
    pub const MTIME: u32 = 0x20;
    pub const CTIME: u32 = 0x40;
    pub const ATIME_SET: u32 = 0x80;
    pub const MTIME_SET: u32 = 0x100;
    pub const KNOWN: u32 = 0x1FF;
    /// In our dialect: also clear setuid, and setgid if the group may execute, as a write or a chown does on Linux.
    pub const DROP_PRIVILEGES: u32 = 0x200;
    /// The whole value that means "this file was read", in the Z dialect.
    pub const ACCESSED: u32 = 0x8000_0010;
}

/// Flags of Tunlinkat.
pub mod unlink {
    pub const REMOVE_DIR: u32 = 0x200;
}

/// Flags of Trenameat2.
pub mod rename {
    pub const NOREPLACE: u32 = 0x1;
    pub const EXCHANGE: u32 = 0x2;
}

/// Modes of Tfallocate.
pub mod fallocate {
    pub const ALLOCATE: u32 = 0;
    pub const PUNCH_HOLE: u32 = 0x03;
    pub const ZERO_RANGE: u32 = 0x10;
    pub const ZERO_RANGE_KEEP_SIZE: u32 = 0x11;
}

/// Flags of Tfsyncdur.
pub mod fsync {
    pub const DATA_ONLY: u32 = 0x1;
    /// The scope is the fid's inode, not the whole filesystem.
    pub const INODE: u32 = 0x2;
}

/// Flags of Trebind, and the binary form of its `uname`.
pub mod rebind {
    pub const REPLAY: u8 = 0x1;
    pub const OPENED: u8 = 0x2;
    pub const BINARY_UNAME: u8 = 0xFF;
    pub const BINARY_VERSION: u8 = 1;
    pub const GROUPS_INCOMPLETE: u8 = 0x80;
    pub const MAX_GROUPS: usize = 16;
}

/// Types, flags and statuses of the lock messages.
pub mod lock {
    pub const READ: u8 = 0;
    pub const WRITE: u8 = 1;
    pub const UNLOCK: u8 = 2;
    pub const BLOCKING: u32 = 0x1;
    /// In our dialect: the client had this lock on its last connection, and wants it only if nobody has had it since.
    pub const RECLAIM: u32 = 0x2;
    pub const GRANTED: u8 = 0;
    pub const BLOCKED: u8 = 1;
}

/// Flags of Txattrcreate and Tsetxattr.
pub mod xattr {
    pub const CREATE: u32 = 0x1;
    pub const REPLACE: u32 = 0x2;
}

/// `n_uname` when the client names its user only as text.
pub const NO_UID: u32 = u32::MAX;
