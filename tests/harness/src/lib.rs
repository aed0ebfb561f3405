//! Starts real servers for tests, and speaks raw 9P to them. Whatever goes wrong here panics.

mod client;
mod server;

pub use client::{Client, ROOT};
pub use rustix::io::Errno;
pub use rustix::process::Signal;
pub use server::{PASSWORD, Server, Site};
