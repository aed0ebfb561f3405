//! The DRBD profiles without DRBD: the real server and the real commands, told of states that were captured from it.
//! `tests/stand` runs the real thing.
//!
//! | `cargo test --test cluster -- --ignored …` | Needs |
//! |---|---|
//! | `pacemaker_` | Root, and the packages that `.ci/run` installs for them. No daemon runs. |

#[path = "../protocol/support.rs"]
#[allow(dead_code, reason = "the protocol tests use the rest")]
mod common;
#[path = "../protocol/peer.rs"]
#[allow(dead_code, reason = "the protocol tests use the rest")]
mod peer;
mod plans;
mod replica;
mod rule;
mod single_copy;
mod status;
mod support;
mod tooling;
