//! What one round repacks: the sparsest segments, tiny ones, and files that are in too many pieces.

use std::ops::Range;

use zf_fs::{InodeId, Leaf};
use zf_log::{Effect, FRAME_LEN, FrameRef, Position, SEGMENT_LEN, SegmentNo};

use super::census::{Alive, Census};
use super::schedule::Depth;
use crate::error::Result;
use crate::index::Index;

/// The garbage that may stay: in percent of the live bytes, and besides that.
const THOROUGH_ALLOWANCE: (u64, u64) = (12, 256 << 10);
const QUICK_ALLOWANCE: (u64, u64) = (100, 256 << 20);
/// A segment with more than this percentage alive is never worth moving for its garbage.
const DENSE_PERCENT: u64 = 90;
/// Under load, repacking makes small segments itself, so fewer count as tiny.
const TINY_LEN: u64 = 128 << 10;
const TINY_LEN_UNDER_LOAD: u64 = 32 << 10;
/// Fewer tiny segments than this are left alone.
pub(super) const LEAST_TINY: usize = 64;
const LEAST_TINY_UNDER_LOAD: usize = 16 << 10;
/// A round moves this much, or this part of a large volume: enough to be worth its scans, yet soon over.
const LEAST_ROUND: u64 = 128 << 20;
const ROUND_PART: u64 = 16;
const MOST_VICTIMS: usize = 8 << 10;
const MOST_JOBS: usize = 256 << 10;
/// A stretch of a file is fragmented if it has this many times the extents that it needs, and is not trivially short.
const FRAGMENTATION: u64 = 4;
const LEAST_FRAGMENTS: u64 = 16;

pub(super) struct Plan {
    /// In order.
    victims: Vec<SegmentNo>,
    /// How much may be rewritten only because it is fragmented.
    merge_budget: u64,
    old_end: Position,
    pub effect: Effect,
}

/// The space that a round may take before it gives any back.
#[derive(Clone, Copy)]
pub(super) enum Room {
    /// Clients write to it too.
    Shared(u64),
    /// The disk is full but for this.
    Reserved(u64),
}

/// A stretch of a file in which there is something to move.
pub(super) struct Job {
    pub ino: InodeId,
    pub range: Range<u64>,
    /// Whether to move all of it, and not only what lies in the victims.
    pub merges: bool,
}

impl Plan {
    /// What lies beyond `old_end` in the log is spared.
    pub fn new(census: &Census, depth: Depth, old_end: Position, room: Room) -> Self {
        let space = census.space();
        let ((percent, besides), tiny_len, least_tiny) = match depth {
            Depth::Thorough => (THOROUGH_ALLOWANCE, TINY_LEN, LEAST_TINY),
            Depth::Quick => (QUICK_ALLOWANCE, TINY_LEN_UNDER_LOAD, LEAST_TINY_UNDER_LOAD),
        };
        // A round that runs out of room has moved part of every victim, and freed none.
        let (free, most, effect) = match room {
            Room::Shared(free) => (free, (free / 2).max(SEGMENT_LEN), Effect::Grows),
            Room::Reserved(reserve) => (0, reserve, Effect::Rescues),
        };
        let allowance = (space.live / 100 * percent + besides).min(free);
        let mut excess = (space.stored - space.live).saturating_sub(allowance);
        let mut budget = LEAST_ROUND.max(space.live / ROUND_PART).min(most);

        let mut candidates: Vec<&Alive> =
            census.alive.iter().filter(|alive| alive.segment < old_end.segment()).collect();
        let has_many_tiny = candidates.iter().filter(|alive| alive.len < tiny_len).count() >= least_tiny;
        candidates.sort_by_key(|alive| alive.live * 1000 / alive.len.max(1));
        let mut victims = Vec::new();
        if let (Room::Reserved(_), Some(sparsest)) = (room, candidates.first()) {
            // Live bytes are an estimate, and there is no second try.
            budget = budget.min(sparsest.live.max(budget / 2));
        }
        for alive in candidates {
            let is_sparse = excess > 0 && alive.live * 100 <= alive.len * DENSE_PERCENT;
            let fits = alive.live <= budget && victims.len() < MOST_VICTIMS;
            if fits && (is_sparse || (has_many_tiny && alive.len < tiny_len)) {
                victims.push(alive.segment);
                (excess, budget) = (excess.saturating_sub(alive.len - alive.live), budget - alive.live);
            }
        }
        victims.sort_unstable();
        // Merging makes garbage, so it is for when there is plenty of room.
        let merges = depth == Depth::Thorough && census.has_fragments && free / 4 > budget;
        Self { victims, merge_budget: if merges { budget } else { 0 }, old_end, effect }
    }

    pub fn is_empty(&self) -> bool {
        self.victims.is_empty() && self.merge_budget == 0
    }

    pub fn moves(&self, frame: &FrameRef, merges: bool) -> bool {
        (merges && frame.position() < self.old_end) || self.victims.binary_search(&frame.position().segment()).is_ok()
    }

    /// The jobs are in the order of files and offsets, so what is repacked is afterwards read in few requests.
    pub async fn find_jobs(&self, index: &Index) -> Result<Vec<Job>> {
        let _tables = index.hold_tables().await;
        let (mut jobs, mut merge_budget) = (Vec::new(), self.merge_budget);
        let visit = |leaf: Leaf<'_>| {
            let merges = merge_budget > 0 && is_fragmented(&leaf);
            let moving = leaf.extents().filter(|(_, frame)| self.moves(frame, merges)).map(|(range, _)| range);
            let moving =
                moving.inspect(|range| merge_budget -= merge_budget.min(u64::from(merges) * (range.end - range.start)));
            if let Some(range) = moving.reduce(|first, next| first.start..next.end).filter(|_| jobs.len() < MOST_JOBS) {
                jobs.push(Job { ino: leaf.ino, range, merges });
            }
        };
        index.rows.scan().await?.visit(visit).await?;
        jobs.sort_unstable_by_key(|job| (job.ino, job.range.start));
        jobs.dedup_by(|next, job| {
            let joins = (job.ino, job.range.end, job.merges) == (next.ino, next.range.start, next.merges);
            job.range.end = if joins { next.range.end } else { job.range.end };
            joins
        });
        Ok(jobs)
    }
}

pub(super) fn is_fragmented(leaf: &Leaf<'_>) -> bool {
    let (mut needed, mut last_end) = (0, None);
    for (range, _) in leaf.extents() {
        // Merging cuts at holes, and at multiples of a frame's length.
        let continues =
            last_end.replace(range.end) == Some(range.start) && !range.start.is_multiple_of(FRAME_LEN as u64);
        needed += u64::from(!continues);
    }
    leaf.extents().len() as u64 >= LEAST_FRAGMENTS.max(FRAGMENTATION * needed)
}
