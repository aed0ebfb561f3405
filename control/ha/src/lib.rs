//! Who leads a pair. A [`Node`] is told what happened and when, and answers with what to do. It does no I/O and reads no
//! clock, so the server and the model checker drive the very same code.
//!
//! Four things are kept true:
//!
//! - **One node serves.** A leader answers only within a grant, and a successor first waits until the last possible grant
//!   has run out, or has proof that its holder will never answer again.
//! - **A lineage token is kept only if nothing acknowledged under it is lost.** The [`Marker`] says where such writes
//!   are, and the leader changes it before that stops being true.
//! - **An fsync rests on journals only while the marker names them.** The leader uploads before it drops the names, and
//!   until then nobody opens the volume without one of them. Where two copies are required, the same order protects what
//!   was acknowledged on the standby's word.
//! - **Silence confers nothing.** Every step towards leading is a compare-and-swap of the marker.

mod lease;
mod marker;
mod node;
mod policy;
mod report;

pub use marker::{Identity, Incarnation, LockId, Marker, NodeId, Phase, Term, Unsynced};
pub use node::{Action, Hindrance, Lineage, Node, Objection, Retirement, Settings, Stage, Standby};
pub use policy::{Moment, POLICY, Policy};
pub use report::{Leadership, OldJournal, Report, Stance};
