//! The part of the kernel's FUSE protocol that we use, from version 7.31 (Linux 5.4) on.
//!
//! The FUSE libraries for Rust read `/dev/fuse` themselves, and so cannot take requests from an io_uring.

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const MAJOR: u32 = 7;
pub const LEAST_MINOR: u32 = 31;
pub const MINOR: u32 = 47;
pub const ROOT_NODE: u64 = 1;
pub const NOTIFY_INVAL_INODE: i32 = 2;

macro_rules! constants {
    ($module:ident: $type:ty { $($name:ident = $value:expr),* $(,)? }) => {
        pub mod $module { $(pub const $name: $type = $value;)* }
    };
}

constants!(op: u32 {
    LOOKUP = 1, FORGET = 2, GETATTR = 3, SETATTR = 4, READLINK = 5, SYMLINK = 6, MKNOD = 8, MKDIR = 9, UNLINK = 10,
    RMDIR = 11, RENAME = 12, LINK = 13, OPEN = 14, READ = 15, WRITE = 16, STATFS = 17, RELEASE = 18, FSYNC = 20,
    SETXATTR = 21, GETXATTR = 22, LISTXATTR = 23, REMOVEXATTR = 24, FLUSH = 25, INIT = 26, OPENDIR = 27,
    RELEASEDIR = 29, FSYNCDIR = 30, GETLK = 31, SETLK = 32, SETLKW = 33, CREATE = 35, INTERRUPT = 36,
    BATCH_FORGET = 42, FALLOCATE = 43, READDIRPLUS = 44, RENAME2 = 45, LSEEK = 46, SYNCFS = 50,
});
constants!(feature: u64 {
    ASYNC_READ = 1, POSIX_LOCKS = 1 << 1, BIG_WRITES = 1 << 5, FLOCK_LOCKS = 1 << 10, AUTO_INVAL_DATA = 1 << 12,
    DO_READDIRPLUS = 1 << 13, ASYNC_DIO = 1 << 15, PARALLEL_DIROPS = 1 << 18, MAX_PAGES = 1 << 22,
    CACHE_SYMLINKS = 1 << 23, HANDLE_KILLPRIV_V2 = 1 << 28, INIT_EXT = 1 << 30, OVER_IO_URING = 1 << 41,
    HAS_SYNCFS = 1 << 44,
});
constants!(setattr: u32 {
    MODE = 1, UID = 1 << 1, GID = 1 << 2, SIZE = 1 << 3, ATIME = 1 << 4, MTIME = 1 << 5, FH = 1 << 6,
    ATIME_NOW = 1 << 7, MTIME_NOW = 1 << 8, KILL_SUIDGID = 1 << 11,
});
constants!(flag: u32 { GETATTR_FH = 1, OPEN_KEEP_CACHE = 1 << 1, WRITE_CACHE = 1, WRITE_KILL_SUIDGID = 1 << 2, LK_FLOCK = 1, OPEN_TO_EXECUTE = 0x20 });
constants!(lock_type: u32 { READ = 0, WRITE = 1, UNLOCK = 2 });
constants!(whence: u32 { DATA = 3, HOLE = 4 });
constants!(ring_op: u32 { REGISTER = 1, COMMIT_AND_FETCH = 2 });

macro_rules! layouts {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }
    )*};
}

layouts! {
    InHeader { len: u32, opcode: u32, unique: u64, node: u64, uid: u32, gid: u32, pid: u32, _pad: u32 }
    OutHeader { len: u32, error: i32, unique: u64 }
    InitIn { major: u32, minor: u32, max_readahead: u32, flags: u32 }
    InitOut {
        major: u32, minor: u32, max_readahead: u32, flags: u32, max_background: u16, congestion_threshold: u16,
        max_write: u32, time_gran: u32, max_pages: u16, _pad: u16, flags2: u32, _unused: [u32; 7],
    }

    Attr {
        ino: u64, size: u64, blocks: u64, atime: i64, mtime: i64, ctime: i64, atime_nsec: u32, mtime_nsec: u32,
        ctime_nsec: u32, mode: u32, nlink: u32, uid: u32, gid: u32, rdev: u32, blksize: u32, flags: u32,
    }
    EntryOut { node: u64, generation: u64, entry_sec: u64, attr_sec: u64, entry_nsec: u32, attr_nsec: u32, attr: Attr }
    AttrOut { sec: u64, nsec: u32, _pad: u32, attr: Attr }
    Dirent { ino: u64, offset: u64, name_len: u32, kind: u32 }
    StatfsOut {
        blocks: u64, bfree: u64, bavail: u64, files: u64, ffree: u64, bsize: u32, name_len: u32, frsize: u32,
        _unused: [u32; 7],
    }

    Count { count: u32, _pad: u32 }
    ForgetOne { node: u64, lookups: u64 }
    GetattrIn { flags: u32, _pad: u32, fh: u64 }
    SetattrIn {
        valid: u32, _pad: u32, fh: u64, size: u64, _owner: u64, atime: i64, mtime: i64, _ctime: i64, atime_nsec: u32,
        mtime_nsec: u32, _ctime_nsec: u32, mode: u32, _unused: u32, uid: u32, gid: u32, _end: u32,
    }
    MknodIn { mode: u32, rdev: u32, _umask: u32, _pad: u32 }
    MkdirIn { mode: u32, _umask: u32 }
    Rename2In { new_dir: u64, flags: u32, _pad: u32 }
    SetxattrIn { len: u32, flags: u32 }

    OpenIn { flags: u32, _open_flags: u32 }
    CreateIn { flags: u32, mode: u32, _umask: u32, _open_flags: u32 }
    OpenOut { fh: u64, flags: u32, _pad: u32 }
    TransferIn { fh: u64, offset: u64, len: u32, flags: u32, _owner: u64, open_flags: u32, _pad: u32 }
    FlushIn { fh: u64, _unused: u64, owner: u64 }
    FallocateIn { fh: u64, offset: u64, len: u64, mode: u32, _pad: u32 }
    LseekIn { fh: u64, offset: u64, whence: u32, _pad: u32 }
    FileLock { first: u64, last: u64, kind: u32, pid: u32 }
    LockIn { fh: u64, owner: u64, lock: FileLock, flags: u32, _pad: u32 }
    InvalInode { node: u64, offset: i64, len: i64 }

    RingCommand { flags: u64, commit_id: u64, queue: u16, _pad: [u16; 3] }
    RingHeader { header: [u64; 16], fixed: [u64; 16], flags: u64, commit_id: u64, payload_len: u32, _pad: u32, _unused: u64 }
}
