//! Commands that only look.

mod advice;
mod check;
mod settings;
mod status;

pub use check::{Findings, Tests, check};
pub use status::{StatusArgs, status};
