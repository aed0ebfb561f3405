//! The segments that snapshots refer to. A snapshot never changes, so each is read once in a run.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use zf_log::SegmentNo;

use crate::error::Result;
use crate::index::SnapshotId;
use crate::upkeep::Upkeep;

/// For each snapshot, in order. Most segments that live have neighbours that do, so they are kept as runs.
#[derive(Default)]
pub(super) struct Held(HashMap<SnapshotId, Vec<Range<u64>>>);

impl Held {
    /// A snapshot that is made after this call begins is of the last checkpoint or a later one.
    pub async fn update(&mut self, upkeep: &Upkeep) -> Result<()> {
        let snapshots = {
            let _none_is_being_made = upkeep.naming.lock().await;
            upkeep.index.snapshots().await?.0
        };
        // A successor may have restored one of them and then deleted it, which brings its frames to life again.
        upkeep.index.refresh().await?;
        self.0.retain(|id, _| snapshots.iter().any(|snapshot| snapshot.id == *id));
        for snapshot in snapshots {
            if self.0.contains_key(&snapshot.id) {
                continue;
            }
            let (index, mut segments) = (upkeep.index.open_snapshot(snapshot.id).await?, BTreeSet::new());
            let note =
                |leaf: zf_fs::Leaf<'_>| segments.extend(leaf.extents().map(|(_, frame)| frame.position().segment().0));
            index.rows.scan().await?.visit(note).await?;
            self.0.insert(snapshot.id, runs(segments));
        }
        Ok(())
    }

    pub fn contains(&self, SegmentNo(segment): SegmentNo) -> bool {
        let holds = |runs: &Vec<Range<u64>>| {
            runs.get(runs.partition_point(|run| run.end <= segment)).is_some_and(|run| run.start <= segment)
        };
        self.0.values().any(holds)
    }
}

fn runs(segments: BTreeSet<u64>) -> Vec<Range<u64>> {
    let mut runs: Vec<Range<u64>> = Vec::new();
    for segment in segments {
        match runs.last_mut() {
            Some(run) if run.end == segment => run.end += 1,
            _ => runs.push(segment..segment + 1),
        }
    }
    runs
}
