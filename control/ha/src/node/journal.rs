//! The node's own journal: which one its disk holds, and when that may give way to a new one.

use zf_log::{Epoch, JournalId};

use super::Action;
use crate::marker::Marker;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct OwnJournal {
    held: Option<JournalId>,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum State {
    /// This incarnation writes none.
    Off,
    Unbegun,
    Beginning(Epoch),
    Writable(Epoch),
    /// The next epoch tries again.
    Failed(Epoch),
}

impl OwnJournal {
    pub fn new(held: Option<JournalId>, is_on: bool) -> Self {
        Self { held, state: if is_on { State::Unbegun } else { State::Off } }
    }

    /// The node leads or follows in `epoch`, which is that of `marker`.
    ///
    /// The old journal was written in an earlier epoch, or by an earlier incarnation. So `marker` is later than any fsync
    /// that rested on it, and if it does not name the journal, the bucket has all of those.
    pub fn poll(&mut self, epoch: Epoch, marker: &Marker) -> Option<Action> {
        (self.is_outdated(epoch) && !self.is_named_by(marker)).then(|| {
            (self.held, self.state) = (None, State::Beginning(epoch));
            Action::BeginJournal(epoch)
        })
    }

    pub fn held(&self) -> Option<JournalId> {
        self.held
    }

    pub fn is_outdated(&self, epoch: Epoch) -> bool {
        match self.state {
            State::Off | State::Beginning(_) => false,
            State::Unbegun => true,
            State::Writable(begun) | State::Failed(begun) => begun != epoch,
        }
    }

    pub fn is_named_by(&self, marker: &Marker) -> bool {
        self.held.zip(marker.journals()).is_some_and(|(held, named)| named.contains(&held))
    }

    pub fn writable_in(&self, epoch: Epoch) -> Option<JournalId> {
        self.held.filter(|_| self.state == State::Writable(epoch))
    }

    pub fn begun(&mut self, id: Option<JournalId>) {
        let State::Beginning(epoch) = self.state else { panic!("no journal was asked for") };
        (self.held, self.state) = (id, if id.is_some() { State::Writable(epoch) } else { State::Failed(epoch) });
    }

    pub fn failed(&mut self) {
        if let State::Writable(epoch) = self.state {
            self.state = State::Failed(epoch);
        }
    }
}
