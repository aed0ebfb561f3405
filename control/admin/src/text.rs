//! The text of `zerofs-fast status`: one line for each thing that is known.

use std::error::Error;
use std::fmt::{self, Write};
use std::iter;
use std::time::{Duration, UNIX_EPOCH};

use crate::{Copies, Peer, Status};

/// The end of the year 9999, which is as far as RFC 3339 goes.
const LAST_UNIX_SECS: u64 = 253_402_300_799;

/// Every line ends in a newline, the last one too.
impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let serving = match (self.serving, self.authority_ms) {
            (true, Some(ms)) => format!("yes, with {} of authority left", seconds(ms)),
            (serving, _) => yes_or_no(serving),
        };
        let is_paired = self.is_paired();
        let state = [
            ("node", self.node_id.clone()),
            ("role", Some(self.role.name().into())),
            ("mode", self.mode.map(|mode| mode.name().into())),
            ("serving", Some(serving)),
            ("peer", self.peer.as_ref().map(peer)),
            ("covered", is_paired.then(|| yes_or_no(self.covered))),
            ("fsync", self.journals.map(|in_use| if in_use { "to both journals" } else { "to the bucket" }.into())),
            ("copies", Some(self.replication.to_string())),
            ("failovers", is_paired.then(|| self.failovers.to_string())),
            ("epoch", self.epoch.map(|epoch| epoch.to_string())),
            ("token", self.token.map(|token| token.to_string())),
        ];
        let width = self.positions.known().map(|(_, position)| position.to_string().len()).max().unwrap_or(0);
        let positions = self.positions.known().map(|(name, position)| (name, Some(format!("{position:>width$}"))));
        let step = self.next_step().map_or("none".into(), |step| step.to_string());
        let advice = [("note", self.note.clone()), ("next step", Some(step))];

        for (label, value) in state.into_iter().chain(positions).chain(advice) {
            if let Some(value) = value {
                writeln!(f, "{label:<11}{}", Plain(&value))?;
            }
        }
        Ok(())
    }
}

/// Text that stays on its line and cannot drive a terminal.
pub struct Plain<'a>(pub &'a str);

impl fmt::Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .chars()
            .try_for_each(|c| if c.is_control() { write!(f, "{}", c.escape_debug()) } else { f.write_char(c) })
    }
}

fn peer(peer: &Peer) -> String {
    format!("{} ({}), last heard {} ago", peer.node_id, peer.role.name(), seconds(peer.silent_ms))
}

impl fmt::Display for Copies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exception = self.single_copy_until.map(|until| format!("; a single copy is allowed until {}", utc(until)));
        write!(f, "{} ({} required{})", self.copies, self.required, exception.unwrap_or_default())
    }
}

/// Unix seconds in the form of RFC 3339.
pub fn utc(secs: u64) -> impl fmt::Display {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(secs.min(LAST_UNIX_SECS)))
}

/// An error and what led to it, on one line.
pub fn causes(error: &dyn Error) -> String {
    iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn seconds(ms: u64) -> String {
    format!("{:.1} s", ms as f64 / 1e3)
}

fn yes_or_no(is_so: bool) -> String {
    if is_so { "yes" } else { "no" }.into()
}
