//! Starts real servers for tests, and speaks raw 9P to them. Whatever goes wrong here panics.

mod client;
mod server;
mod site;
mod storage;

pub use client::{Client, ROOT};
pub use rustix::io::Errno;
pub use rustix::process::Signal;
pub use server::{Server, Starting};
pub use site::{PASSWORD, Site};
pub use storage::Storage;
