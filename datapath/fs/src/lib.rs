//! POSIX semantics over a bounded cache of metadata pages.
//!
//! An operation is a plain function of a [`Txn`]. It reads pages under their locks and lists its changes, which
//! [`Filesystem::mutate`] then appends to the log as one record and applies. Nothing here blocks: an operation that
//! needs a page from the index, or room in the log, fails with [`Error::Stall`] before it has changed anything, and is
//! run again from the top when the log's `progress` bell rings.

mod access;
mod attrs;
mod audit;
mod backlog;
mod change;
mod checkpoint;
mod chores;
mod error;
mod filesystem;
mod ledger;
mod locks;
mod name;
mod ops;
mod outside;
mod pages;
mod replay;
mod space;
mod survey;
mod tally;
mod txn;

pub use access::{Access, Credentials};
pub use attrs::{Attrs, Cookie, InodeId, Kind, Link, Stat, Timestamp};
pub use audit::{Fault, Findings};
pub use change::Body;
pub use checkpoint::{Checkpoint, Generation, IndexedState};
pub use chores::Release;
pub use error::{Errno, Error, Result};
pub use filesystem::{Context, Filesystem, FsOptions, Pins};
pub use ledger::{OpId, Operation, Outcome};
pub use locks::{InheritedLocks, LockNote, LockOwner, LockTable, RangeLock};
pub use name::{MAX_NAME_LEN, Name};
pub use ops::{Allocation, Expect, Listed, MAX_XATTR_LEN, NewNode, Piece, SetAttrs, SetTime, XattrMode};
pub use outside::{BoxFuture, Cause, Clock, Index, IndexKey, SystemClock};
pub use space::Usage;
pub use survey::{Leaf, PAGE_ROWS, survey};
pub use tally::{Count, Tally};
pub use txn::Txn;
