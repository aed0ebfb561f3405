//! The 9P server: one pinned thread and one ring per core.
//!
//! A connection lives on one core, and a request whose data is cached runs there from receive to send. There are no
//! tasks and no futures. A request that cannot finish is kept as a value, and tried again when the log's `progress`
//! bell rings. Only [`ring`] touches the kernel.

mod balance;
mod budget;
mod connection;
mod core;
mod disk;
mod durable;
mod engine;
mod jobs;
mod listen;
mod lock_grace;
mod reads;
mod replication;
pub mod ring;
mod session;
mod spin;
mod timing;
mod worker;

pub use engine::{Engine, EngineOptions, Farewell, Lineage, Pairing, Served, StartError};
pub use listen::{Endpoint, ListenError, Listener};
pub use replication::{Link, LinkError, Recipient, Shipper, Wire, receive_log};
pub use timing::RequestTimes;
