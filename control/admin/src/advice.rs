//! What a status means to an operator: whether writes are accepted, what must not be overlooked, and the one thing to do
//! next. No I/O.
//!
//! Nothing here quotes a name or a reason. So anyone may read it, and a command is safe to paste into a shell.

use std::fmt;

use serde::Serialize;

use crate::{Hindrance, Mode, Role, Status};

const READ_LOG: &str = "journalctl -u 'zerofs-fast*' -e";
const START: &str = "systemctl start zerofs-fast@NAME";
/// Only that command sees Pacemaker, so it chooses the step for each of DRBD's failures.
const ASK_CLUSTER: &str = "zerofs-fast cluster status";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Writes {
    Accepted,
    Stopped,
    /// This node is the standby of a leader that it hears.
    AtLeader,
    ReadOnly,
}

/// A state in which the volume gives less than it usually does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Banner {
    /// Nor does it hear another that does.
    NotServing,
    WritesStopped,
    SingleCopy,
    Solo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Step {
    /// Whole sentences, which lead up to the command.
    pub text: &'static str,
    pub command: &'static str,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`", self.text, self.command)
    }
}

impl Status {
    pub fn writes(&self) -> Writes {
        let lacks_copies = self.checks.as_ref().is_some_and(|checks| checks.writes_stopped.is_some());
        match self.role {
            Role::Replica => Writes::ReadOnly,
            Role::Standby if self.mode.is_some() => Writes::AtLeader,
            _ if self.serving && !lacks_copies => Writes::Accepted,
            _ => Writes::Stopped,
        }
    }

    /// The gravest comes first.
    pub fn banners(&self) -> Vec<Banner> {
        let all = [
            (Banner::NotServing, !self.is_served()),
            (Banner::WritesStopped, self.serving && self.writes() == Writes::Stopped),
            (Banner::SingleCopy, self.replication.single_copy_until.is_some()),
            (Banner::Solo, self.mode == Some(Mode::Solo)),
        ];
        all.into_iter().filter_map(|(banner, applies)| applies.then_some(banner)).collect()
    }

    /// `None` if all is well. Causes come before their consequences.
    pub fn next_step(&self) -> Option<Step> {
        let step =
            self.for_store().or_else(|| self.for_service()).or_else(|| self.for_drbd()).or_else(|| self.for_pair());
        step.map(|(text, command)| Step { text, command })
    }

    fn is_served(&self) -> bool {
        self.serving || self.writes() == Writes::AtLeader
    }

    fn for_store(&self) -> Option<Advice> {
        let text = "Restore this node's access to the bucket; it then goes on by itself. Its log has the errors:";
        (self.store_failing || self.hindrance == Some(Hindrance::Store)).then_some((text, READ_LOG))
    }

    fn for_service(&self) -> Option<Advice> {
        Some(match (self.hindrance, self.role) {
            (Some(Hindrance::NeverLed), _) => {
                ("The volume has never had a leader. Start the node whose role is \"leader\". There, run:", START)
            }
            (Some(Hindrance::OtherNode), _) => (
                "Only the other node may have all acknowledged writes. Let it reach this one, or use force_recovery if \
                 it is lost for good. To start it, run there:",
                START,
            ),
            _ if self.is_served() => return None,
            (_, Role::Claiming | Role::Opening) => {
                ("Wait: this node is taking over. If that lasts over a minute, read its log:", READ_LOG)
            }
            (_, Role::Standby) => (
                "Wait for a takeover. If none begins, check the network to the other node, and read this one's log:",
                READ_LOG,
            ),
            (_, Role::Replica) => ("Wait: this replica is catching up. If that lasts, read its log:", READ_LOG),
            (_, Role::Starting) => ("Wait: this node is starting. If that lasts, read its log:", READ_LOG),
            (_, Role::Stopping | Role::Leader | Role::Standalone | Role::Active) => {
                ("Wait: this node is stopping or handing over. If that lasts, read its log:", READ_LOG)
            }
        })
    }

    fn for_drbd(&self) -> Option<Advice> {
        let checks = self.checks.as_ref().filter(|_| !self.is_paired())?;
        let text = if checks.writes_stopped.is_some() {
            "Writes resume by themselves once enough copies are confirmed. To learn what to repair, run on this node:"
        } else if self.replication.single_copy_until.is_some() {
            "Bring the second copy back before the decision ends. To learn what to repair, run on this node:"
        } else if self.replication.copies < checks.disks {
            "A copy is missing, and the next loss stops writes. To learn what to repair, run on this node:"
        } else if checks.absent_peers > 0 {
            "A node is away, and the next loss may cost the quorum. To learn what to repair, run on this node:"
        } else {
            return None;
        };
        Some((text, ASK_CLUSTER))
    }

    fn for_pair(&self) -> Option<Advice> {
        let hears_peer = self.peer.as_ref().is_some_and(|peer| peer.is_present);
        Some(match (self.mode?, hears_peer) {
            (Mode::Connected, _) if self.journals == Some(false) => (
                "fsync waits for the bucket. If that lasts, check journal_dir on both nodes, and read their logs:",
                READ_LOG,
            ),
            (Mode::Connected, _) => return None,
            (Mode::Solo, true) => {
                ("Wait: the standby is catching up. If that lasts, read the log on both nodes:", READ_LOG)
            }
            (Mode::Solo, false) => (
                "Bring the other node back. If it runs, check the network and the peers setting; if not, run there:",
                START,
            ),
        })
    }
}

/// The text and the command of a [`Step`].
type Advice = (&'static str, &'static str);
