//! The two-copies rule, for a volume on DRBD or a pair that asks for it: whatever a client is told has succeeded is in two
//! places.
//!
//! The gate (`zf-log`'s `checks.rs`) holds each reply until a check has spoken for it. The [`Checker`] runs those checks:
//! it asks a [`Counter`] for the copies, and has the [`Rule`] judge them. An operator's [`Decision`] can lower the rule to
//! one copy for a while. [`serve_replica`] passes DRBD's state on to servers that cannot ask the kernel themselves.

mod checker;
mod count;
mod decision;
mod replica;
mod rule;
mod source;

pub use checker::Checker;
pub use count::{Count, Counter, OnDrbd};
pub use decision::{Decision, DecisionError};
pub use replica::{Report, serve_replica};
pub use rule::{CHECK_LIMIT, Obstacle, REQUIRED_COPIES, Rule, SNAPSHOT_LIFE, Standing};
pub use source::{Source, SourceError, source_for};
