//! What each fid stands for. A fid keeps its number and its meaning across connections.

use std::ops::{Index, IndexMut};

use foldhash::HashSet;
use rangemap::RangeInclusiveMap;
use slab::Slab;
use zf_wire::Fid;

use crate::error::Error;
use crate::locks::Lock;
use crate::metadata::InodeId;
use crate::options::Identity;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Binding {
    /// The current connection does not know the fid.
    Unbound,
    Asked,
    Bound,
}

pub(super) struct FidState {
    pub who: Identity,
    /// Unknown until the request that makes the fid has been answered.
    pub ino: Option<InodeId>,
    pub open_flags: Option<u32>,
    pub binding: Binding,
    /// Its handle and the calls that name it.
    pub users: u32,
    /// Why it could not be bound last time. For an open fid that is final.
    pub loss: Option<Error>,
    /// The newest call at that time. Only later ones try again.
    pub refused_before: u64,
    /// The token of a change whose answer overtook the one that tells the inode.
    pub early_change: Option<u64>,
    /// Another handle's fsync has reported lost writes, which may be ours.
    pub owes_loss: bool,
    /// Whether each range is exclusive, and for which process. It is never more than the server has granted.
    pub locks: RangeInclusiveMap<u64, (bool, u32)>,
}

/// What a replay needs to know of an open fid, and what it finds.
pub(crate) struct OpenFile {
    pub fid: Fid,
    pub ino: InodeId,
    pub who: Identity,
    pub flags: u32,
    pub locks: Vec<Lock>,
    pub loss: Option<Error>,
}

#[derive(Default)]
pub(super) struct Fids {
    states: Slab<FidState>,
    open: HashSet<Fid>,
}

impl Fids {
    pub fn add(&mut self, who: Identity, ino: Option<InodeId>, open_flags: Option<u32>) -> Fid {
        let (binding, locks) = (Binding::Unbound, RangeInclusiveMap::new());
        let (loss, refused_before, early_change, owes_loss) = Default::default();
        let state =
            FidState { who, ino, open_flags, binding, users: 1, loss, refused_before, early_change, owes_loss, locks };
        let fid = Fid(self.states.insert(state) as u32);
        self.open.extend(open_flags.map(|_| fid));
        fid
    }

    pub fn remove(&mut self, fid: Fid) {
        if self.states.remove(fid.0 as usize).open_flags.is_some() {
            self.open.remove(&fid);
        }
    }

    pub fn any_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn unbind_all(&mut self) {
        self.states.iter_mut().for_each(|(_, state)| (state.binding, state.refused_before) = (Binding::Unbound, 0));
    }

    /// Tells the other handles of the inode of `reporter`.
    pub fn spread_loss(&mut self, reporter: Fid) {
        let ino = self[reporter].ino;
        for fid in self.open.iter().filter(|&&fid| fid != reporter) {
            let state = &mut self.states[fid.0 as usize];
            state.owes_loss |= state.ino == ino;
        }
    }

    /// Each counts as a user of its fid.
    pub fn lend_open_files(&mut self) -> Vec<OpenFile> {
        let lend = |&fid: &Fid| {
            let state =
                Some(&mut self.states[fid.0 as usize]).filter(|state| state.users > 0 && state.loss.is_none())?;
            let (ino, flags) = (state.ino?, state.open_flags?);
            let locks =
                state.locks.iter().map(|(range, &(exclusive, pid))| Lock { range: range.clone(), exclusive, pid });
            state.users += 1;
            Some(OpenFile { fid, ino, who: state.who.clone(), flags, locks: locks.collect(), loss: None })
        };
        self.open.iter().filter_map(lend).collect()
    }
}

impl Index<Fid> for Fids {
    type Output = FidState;

    fn index(&self, fid: Fid) -> &FidState {
        &self.states[fid.0 as usize]
    }
}

impl IndexMut<Fid> for Fids {
    fn index_mut(&mut self, fid: Fid) -> &mut FidState {
        &mut self.states[fid.0 as usize]
    }
}
