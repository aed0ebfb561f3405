//! The codec of 9P2000.L and its two dialects, in both directions and free of I/O.
//!
//! Decoded messages borrow from their frame, so neither direction allocates.

pub mod consts;
mod field;
mod frame;
mod message;
mod types;

pub use field::{Data, DecodeError, List, ListIter, Str};
pub use frame::{Dialect, Envelope, HEADER_LEN, Header, MAX_MSIZE, MIN_MSIZE, frame_len};
pub use message::{Reply, Request};
pub use types::{DirEntry, Fid, Lock, Qid, SetAttr, Stat, StatFs, Tag, Time};
