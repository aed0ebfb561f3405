//! How much of each segment is alive, as of one checkpoint.

use std::ops::AddAssign;

use zf_log::{Position, SegmentKind, SegmentNo};

use super::held::Held;
use super::plan::is_fragmented;
use crate::bucket::SEAL_LEN;
use crate::epochs::SegmentName;
use crate::error::Result;
use crate::segments::{self, Listed, Segments};
use crate::upkeep::Upkeep;

/// Bounds the memory that a census of a bucket takes. A directory's segments are larger and far fewer.
const MOST_SEGMENTS: usize = 256 << 10;
/// About what the record of a repacked extent adds to its data.
const EXTENT_OVERHEAD: u64 = 96;

pub(super) struct Census {
    /// In order.
    pub alive: Vec<Alive>,
    pub dead: Vec<Listed>,
    /// The checkpoint's. Only segments that lie wholly below it are counted.
    pub position: Position,
    pub least_token: u64,
    /// The length of the segments that snapshots hold, which are neither alive nor dead.
    pub held: u64,
    pub has_fragments: bool,
    /// Present if there were too many segments for one census.
    pub continues_after: Option<SegmentName>,
}

#[derive(Clone, Copy)]
pub(super) struct Alive {
    pub segment: SegmentNo,
    pub len: u64,
    /// What its extents would take if they were repacked, up to `len`.
    pub live: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Space {
    pub stored: u64,
    pub live: u64,
    pub segments: u64,
}

impl AddAssign for Space {
    fn add_assign(&mut self, more: Self) {
        self.stored += more.stored;
        self.live += more.live;
        self.segments += more.segments;
    }
}

impl Census {
    pub async fn take(
        upkeep: &Upkeep,
        segments: &Segments,
        held: &mut Held,
        after: Option<SegmentName>,
    ) -> Result<Self> {
        let _tables = upkeep.index.hold_tables().await;
        let scan = upkeep.index.rows.scan().await?;
        let (position, least_token) = (scan.position(), scan.least_token());
        // Deleting rests on this, so it is not left to the index alone.
        upkeep.indexed_through(position).await;

        let limit = if segments.place.segment_kind() == SegmentKind::Object { MOST_SEGMENTS } else { usize::MAX };
        let listed = segments::list(&*segments.objects, after, limit).await?;
        let continues_after = listed.last().filter(|_| listed.len() == limit).map(|last| last.name);
        let (mut alive, mut dead) = (Vec::new(), Vec::new());
        // An epoch that we do not know is a successor's. A seal stays for ever, since its writer may only be paused.
        for listed in listed.into_iter().filter(|listed| listed.len != SEAL_LEN) {
            let Some(segment) = segments.epochs.start(listed.name.epoch).map(|start| start.segment(listed.name)) else {
                continue;
            };
            if segments.epochs.name(segment) != listed.name {
                // It lies past its epoch's seal, and never counted.
                dead.push(listed);
            } else if segment < position.segment() {
                alive.push(Alive { segment, len: listed.len, live: 0 });
            }
        }

        // Repacking these would free nothing.
        held.update(upkeep).await?;
        let held = alive.extract_if(.., |alive| held.contains(alive.segment)).map(|held| held.len).sum();

        let mut has_fragments = false;
        scan.visit(|leaf| {
            has_fragments |= is_fragmented(&leaf);
            for (range, frame) in leaf.extents() {
                if let Ok(index) = alive.binary_search_by_key(&frame.position().segment(), |alive| alive.segment) {
                    let share = frame.stored_len() as u64 * (range.end - range.start) / u64::from(frame.plain_len());
                    alive[index].live += share + EXTENT_OVERHEAD;
                }
            }
        })
        .await?;

        let unmarked = alive.extract_if(.., |alive| alive.live == 0);
        dead.extend(unmarked.map(|Alive { segment, len, .. }| Listed { name: segments.epochs.name(segment), len }));
        alive.iter_mut().for_each(|alive| alive.live = alive.live.min(alive.len));
        Ok(Self { alive, dead, position, least_token, held, has_fragments, continues_after })
    }

    /// What is left once the dead have been deleted.
    pub fn space(&self) -> Space {
        let mut space = Space::default();
        self.alive.iter().for_each(|alive| space += Space { stored: alive.len, live: alive.live, segments: 1 });
        space
    }
}
