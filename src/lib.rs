//! Puts the two planes together: a volume on the control plane, and the engine that serves it.
//!
//! This is the inside of the `zerofs-fast` binary. It is a library so that tests can run it over a faulty ring.

mod memory;
mod server;

pub use server::{Server, control_plane, system};
