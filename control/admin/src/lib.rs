//! What a node shows its operators: the console, metrics and readiness over HTTP, and status and switchover over a Unix
//! socket.
//!
//! HTTP is open to whoever can connect, so it only reports, and names nothing without the [`AdminToken`]. The socket can
//! also act, and answers only its owner. Both know the node only as a [`Subject`].

mod accept;
mod advice;
mod ask;
mod control;
mod http;
mod metrics;
mod status;
mod text;
mod token;
mod views;

use std::pin::Pin;

pub use accept::{CLIENT_WAIT, accept_each};
pub use advice::{Banner, Step, Writes};
pub use ask::{AskError, ask_status, ask_switchover};
pub use control::ControlSocket;
pub use http::serve_http;
pub use metrics::{Latency, Measure};
pub use status::{Checks, Copies, Decided, DrbdDetails, DrbdPeer, Hindrance, Mode, Peer, Positions, Role, Status};
pub use text::{Plain, causes, utc};
pub use token::{AdminToken, TOKEN_VARIABLE, TokenError};

/// The node. Its methods are called on the runtime's threads, and must not block.
pub trait Subject: Send + Sync + 'static {
    fn status(&self) -> Status;

    /// Everything recorded since the process started.
    fn latencies(&self) -> Vec<Latency>;

    /// Counters and gauges besides those of the status.
    fn measures(&self) -> Vec<Measure> {
        Vec::new()
    }

    /// Hands the volume to the standby, and tells the operator what happened or why not. The future is run to its end
    /// even if the operator stops waiting.
    fn switchover(&self) -> Pin<Box<dyn Future<Output = Result<String, String>> + Send>>;
}
