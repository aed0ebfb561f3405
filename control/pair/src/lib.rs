//! One node of a pair. [`zf_ha::Node`] decides, and this crate carries the decisions out.
//!
//! [`life`] follows a node from its start to its end. Beside it, on a thread that no bulk work shares, run the tasks that
//! feed the state machine: [`decide`] for the marker, [`heartbeat`] and [`listener`] for the peer, and [`link`] for the
//! leader's connection to the standby, and [`journal`] for the local disk. They meet in [`state`], which also sets the gate.

mod copies;
mod decide;
mod error;
mod heartbeat;
mod journal;
mod leave;
mod life;
mod link;
mod listener;
mod peer;
mod seat;
mod state;
mod status;
mod witness;

pub use error::PairError;
pub use life::{Exit, Host, Pair, PairOptions, Socket};
pub use listener::listen_on;
pub use seat::Seat;
pub use witness::{WITNESS_COMMAND, bear_witness};
