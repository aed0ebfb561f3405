//! The two-copies rule, for a volume on DRBD: whatever a client is told has succeeded is on two disks.
//!
//! The gate (`zf-log`'s `checks.rs`) holds each reply until a check has spoken for it. The [`Checker`] runs those checks:
//! it asks a [`Source`] for DRBD's state, and has the [`Rule`] judge it. An operator's [`Decision`] can lower the rule to
//! one copy for a while. [`serve_replica`] passes the state on to servers that cannot ask the kernel themselves.

mod checker;
mod decision;
mod replica;
mod rule;
mod source;

pub use checker::Checker;
pub use decision::{Decision, DecisionError};
pub use replica::{Report, serve_replica};
pub use rule::{CHECK_LIMIT, Obstacle, REQUIRED_COPIES, Rule, SNAPSHOT_LIFE, Standing};
pub use source::{Source, SourceError, source_for};
