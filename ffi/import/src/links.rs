//! Files with several names. The first name that is met gets a copy, and the others are linked to it.
//!
//! Nothing here needs to outlive a run: in the next, the first name's copy is found in place and serves in the same way.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use parking_lot::Mutex;
use zf_client::{InodeId, Time};

use crate::inode::Found;

/// `N` stands for one name. A file is forgotten once all its names have been seen.
pub(crate) struct Links<N>(Mutex<HashMap<(u64, InodeId), File<N>>>);

struct File<N> {
    ctime: Time,
    names_left: u64,
    /// What the other names get, once the first has been settled.
    turn: Option<Turn>,
    /// The names that were met while the copy was under way.
    waiting: Vec<N>,
}

#[derive(Clone, Copy)]
pub(crate) enum Turn {
    /// The caller is to `settle` the file.
    First,
    LinkTo(InodeId),
    /// This is not the file that was copied, or no longer.
    Changed,
    /// It could not be copied, for a reason that holds for all its names.
    Failed,
}

impl<N> Default for Links<N> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<N> Links<N> {
    /// Gives the name back, unless it has to wait for `settle`.
    pub fn claim(&self, source: &Found, name: N) -> Option<(N, Turn)> {
        let (ctime, nlink) = (source.metadata.ctime, source.metadata.nlink);
        match self.0.lock().entry((source.device, source.metadata.ino)) {
            Entry::Vacant(_) if nlink <= 1 => Some((name, Turn::First)),
            Entry::Vacant(slot) => {
                slot.insert(File { ctime, names_left: nlink - 1, turn: None, waiting: Vec::new() });
                Some((name, Turn::First))
            }
            Entry::Occupied(slot) if slot.get().ctime != ctime => Some((name, Turn::Changed)),
            Entry::Occupied(mut slot) => {
                let file = slot.get_mut();
                let Some(turn) = file.turn else {
                    file.waiting.push(name);
                    return None;
                };
                file.names_left -= 1;
                if file.names_left == 0 {
                    slot.remove();
                }
                Some((name, turn))
            }
        }
    }

    /// Returns the names that are to be claimed again. They get `turn`, and `First` goes to only one of them.
    pub fn settle(&self, source: &Found, turn: Turn) -> Vec<N> {
        let mut files = self.0.lock();
        match files.entry((source.device, source.metadata.ino)) {
            Entry::Occupied(mut slot) if slot.get().ctime == source.metadata.ctime => match turn {
                Turn::First => slot.remove().waiting,
                _ => {
                    slot.get_mut().turn = Some(turn);
                    std::mem::take(&mut slot.get_mut().waiting)
                }
            },
            _ => Vec::new(),
        }
    }
}
