//! What the tests of a cluster share.

mod active;
mod drbd;
mod node;

use std::process::Command;

pub use self::active::Active;
pub use self::drbd::{Drbd, captures};
pub use self::node::Node;
pub use crate::common::{BINARY, PATIENCE, Test, eventually};

/// What the command printed, if it succeeded. Otherwise that and its complaint.
pub fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [said, complaint] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(said) } else { Err(said + &complaint) }
}

/// `zerofs-fast cluster ARGUMENTS`
pub fn cluster(arguments: &[&str]) -> Result<String, String> {
    outcome(Command::new(BINARY).arg("cluster").args(arguments))
}

#[track_caller]
pub fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in:\n{text}");
}

#[track_caller]
pub fn assert_refused(result: Result<String, String>, expected: &str) {
    assert_has(&result.expect_err(expected), expected);
}
