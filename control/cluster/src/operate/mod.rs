//! Commands that change a running cluster.

mod fence_test;
mod force_promote;
mod single_copy;
mod switchover;
mod upgrade;

pub use fence_test::fence_test;
pub use force_promote::force_promote;
pub use single_copy::{SingleCopyArgs, end_decision_of_another_node, single_copy};
pub use switchover::{let_go_of, switchover};
pub use upgrade::upgrade;
