//! A client for zerofs-fast and ZeroFS. Given several targets it follows the leader: calls block through an outage, a
//! change that is sent again takes effect once, and open files and locks are restored or else fail with ESTALE.
//!
//! ```no_run
//! use std::io::Write;
//!
//! let client = zf_client::Client::connect("10.0.0.1:5564,10.0.0.2:5564")?;
//! client.create_dir_all("/logs", 0o755)?;
//! let mut file = client.create("/logs/today")?;
//! file.write_all(b"started\n")?;
//! file.sync()?;
//! assert_eq!(client.read("/logs/today")?, b"started\n");
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! [`Client`] and [`File`] work on paths, and wait for each answer. Below them a [`Node`] starts a request on an inode and
//! returns a [`Pending`] answer, so that one thread can keep many in flight. All of them may be shared between threads.

mod client;
mod connection;
mod error;
mod file;
mod keeper;
mod link;
mod locks;
mod metadata;
mod node;
mod options;
mod paths;
mod pending;
mod probe;
mod replay;
mod session;
mod target;
mod transfer;

pub use bytes::Bytes;
pub use rustix::io::Errno;
pub use zf_wire::{StatFs, Time};

pub use client::Client;
pub use error::{Error, Result};
pub use file::{File, LockOperation, OpenOptions};
pub use locks::{Lock, LockOwner};
pub use metadata::{Changes, DirEntry, InodeId, Kind, Listing, Metadata, SetTime};
pub use node::{Access, Allocation, Node, RenameMode, XattrMode};
pub use options::{Identity, Options};
pub use pending::Pending;
