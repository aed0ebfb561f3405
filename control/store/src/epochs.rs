//! The epochs of the log, and the names that they give to its segments.

use std::fmt;

use object_store::path::Path;
use serde::{Deserialize, Serialize};
use zf_log::{Epoch, KeyRing, MasterKey, Salt, SegmentNo};

use crate::outside::Entropy;

pub(crate) const LOG_DIR: &str = "log";
/// Far more than the starts that a lost future can have had. There is room for hundreds of leaps.
pub(crate) const LEAST_LEAP: u32 = 4096;

/// How many epochs a copy skips when it parts from its original. It is random, since several copies may do so.
pub(crate) fn random_leap(entropy: &dyn Entropy) -> u32 {
    let mut random = [0; 4];
    entropy.fill(&mut random);
    LEAST_LEAP + u32::from_le_bytes(random) % LEAST_LEAP
}

/// One start of a writer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct EpochStart {
    pub epoch: Epoch,
    pub first_segment: SegmentNo,
    pub salt: Salt,
    /// By how much the epoch is ahead of the index's own, after all breaks of the lineage so far.
    pub leap: u32,
}

impl EpochStart {
    pub fn name(&self, segment: SegmentNo) -> SegmentName {
        SegmentName { epoch: self.epoch, number: segment.0 - self.first_segment.0 }
    }

    pub fn segment(&self, name: SegmentName) -> SegmentNo {
        SegmentNo(self.first_segment.0 + name.number)
    }
}

/// A segment is named by its epoch and its number within the epoch, so no two writers ever use the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentName {
    pub epoch: Epoch,
    pub number: u64,
}

impl SegmentName {
    pub fn parse(file_name: &str) -> Option<Self> {
        let (epoch, number) = file_name.split_once('-')?;
        let name = Self { epoch: Epoch(epoch.parse().ok()?), number: number.parse().ok()? };
        (name.key().filename() == Some(file_name)).then_some(name)
    }

    pub fn key(self) -> Path {
        self.to_string().into()
    }

    /// The name that a listing must start after to begin with this one.
    pub fn previous(self) -> Option<Self> {
        let last_of_earlier = || Some(Self { epoch: Epoch(self.epoch.0.checked_sub(1)?), number: 999_999_999_999 });
        self.number.checked_sub(1).map(|number| Self { number, ..self }).or_else(last_of_earlier)
    }
}

impl fmt::Display for SegmentName {
    /// Padded, so that a bucket lists them in order.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{LOG_DIR}/{:08}-{:012}", self.epoch.0, self.number)
    }
}

/// Oldest first.
#[derive(Clone)]
pub(crate) struct Epochs(pub Vec<EpochStart>);

impl Epochs {
    pub fn of(&self, segment: SegmentNo) -> &EpochStart {
        &self.0[self.0.partition_point(|start| start.first_segment <= segment) - 1]
    }

    pub fn last(&self) -> &EpochStart {
        self.0.last().expect("the volume has been started")
    }

    pub fn name(&self, segment: SegmentNo) -> SegmentName {
        self.of(segment).name(segment)
    }

    pub fn start(&self, epoch: Epoch) -> Option<&EpochStart> {
        self.0.binary_search_by_key(&epoch, |start| start.epoch).ok().map(|index| &self.0[index])
    }

    pub fn salts(&self) -> impl Iterator<Item = (Epoch, Salt)> {
        self.0.iter().map(|start| (start.epoch, start.salt))
    }

    pub fn keys(&self, master: MasterKey) -> KeyRing {
        KeyRing::new(master, self.salts())
    }
}
