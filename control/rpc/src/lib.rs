//! `zerofs.admin.AdminService`: gRPC over cleartext HTTP/2, as ZeroFS's CSI driver and commands expect it.
//!
//! The messages are written out in [`messages`], so building needs no `protoc`. There is no authentication.

mod client;
pub mod messages;
mod server;
mod stats;

pub use client::{CallError, Client, Target};
pub use server::{Node, answer};
pub use tonic::Code;

const SERVICE: &str = "/zerofs.admin.AdminService/";
