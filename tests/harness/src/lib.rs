//! Starts real servers for tests, and speaks raw 9P to them. Whatever goes wrong here panics.

mod client;
mod mount;
mod server;
mod site;
mod storage;

pub use client::{Client, ROOT};
pub use mount::{Mounted, may_mount, skip};
pub use rustix::io::Errno;
pub use rustix::process::Signal;
pub use server::{Server, Starting};
pub use site::{PASSWORD, Site};
pub use storage::Storage;
