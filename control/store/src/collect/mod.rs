//! Garbage collection: mark from the index, delete what is unmarked, and repack what is mostly dead.
//!
//! There is one rule for deleting. A segment goes only if it lies wholly below a checkpoint that this writer has stored,
//! nothing in that checkpoint or in a snapshot refers to it, and every read that began earlier has ended, on replicas too.
//! A frame that has lost its last extent gets another only from a snapshot, so that holds for good, for this writer and for its successors. Repacking deletes nothing:
//! it writes data again through the log, and leaves the old segments to the next census.

mod census;
mod held;
mod mover;
mod plan;
mod schedule;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use zf_log::{Readers, Refusal};

use self::census::{Census, Space};
use self::held::Held;
use self::mover::{Hindrance, Mover};
use self::plan::{Plan, Room};
use self::schedule::{Depth, Reading, Schedule};
use crate::bucket::{Progress, await_replicas};
use crate::epochs::SegmentName;
use crate::error::Result;
use crate::place::Place;
use crate::segments::Segments;
use crate::upkeep::{SECOND, Upkeep};

const READER_POLL: Duration = Duration::from_millis(20);
/// What one request can delete from a bucket.
const MOST_DELETIONS: usize = 1000;
/// While clients wait for fsyncs, deleting is spread over about this many requests, with rests in between.
const GENTLE_STEPS: usize = 256;
const GENTLE_REST: u32 = 3;

pub(crate) struct Collector {
    upkeep: Arc<Upkeep>,
    segments: Arc<Segments>,
    readers: Arc<Readers>,
    mover: Mover,
    held: Held,
}

/// What collection has done since the start, and how the log stood after the last pass. All but `passes` is in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Collection {
    pub passes: u64,
    pub deleted: u64,
    pub repacked: u64,
    /// The sum of the next three.
    pub stored: u64,
    pub live: u64,
    pub reclaimable: u64,
    /// In segments that checkpoints refer to.
    pub held: u64,
}

/// What a pass did, and what it left.
#[derive(Default)]
struct Report {
    space: Space,
    held: u64,
    deleted: u64,
    moved: u64,
    /// Time spent on scanning the index.
    scanning: Duration,
    is_unfinished: bool,
}

impl Collector {
    pub fn new(upkeep: Arc<Upkeep>, segments: Arc<Segments>, readers: Arc<Readers>) -> Self {
        Self {
            mover: Mover::new(upkeep.fs.clone(), segments.clone()),
            held: Held::default(),
            upkeep,
            segments,
            readers,
        }
    }

    pub fn run(self, quiet_time: Duration) -> impl Future<Output = ()> {
        let is_new = self.segments.epochs.0.len() == 1;
        // Counting begins now, and not when the task first runs: by then a client may have written.
        let schedule = Schedule::new(quiet_time, self.reading(), self.upkeep.fs.usage().bytes, is_new);
        self.follow(schedule)
    }

    async fn follow(mut self, mut schedule: Schedule) {
        loop {
            sleep(SECOND).await;
            if self.upkeep.has_lost_snapshot.swap(false, Relaxed) {
                schedule.fall_behind();
            }
            let Some(depth) = schedule.after_a_second(self.reading()) else { continue };
            tracing::info!("collecting garbage");
            let (started, mut report) = (Instant::now(), Report::default());
            match self.pass(depth, &mut report).await {
                Ok(()) => {
                    let Report { space: Space { stored, live, .. }, held, deleted, moved, .. } = report;
                    let before = *self.upkeep.collection.lock();
                    *self.upkeep.collection.lock() = Collection {
                        passes: before.passes + 1,
                        deleted: before.deleted + deleted,
                        repacked: before.repacked + moved,
                        stored: stored + held,
                        live,
                        reclaimable: stored - live,
                        held,
                    };
                    tracing::info!(
                        stored,
                        live,
                        reclaimable = stored - live,
                        "collected {deleted} bytes and repacked {moved} in {:.1?}",
                        started.elapsed()
                    );
                    schedule.passed(report.space, report.scanning, report.is_unfinished);
                }
                Err(error) => {
                    self.upkeep.heed(&error);
                    tracing::error!(error = &error as &dyn std::error::Error, "cannot collect garbage now");
                    schedule.failed();
                }
            }
        }
    }

    /// What clients and chores have done so far.
    fn reading(&self) -> Reading {
        let (fs, own) = (&self.upkeep.fs, self.mover.written());
        Reading {
            records: fs.log().traffic().records - own.records,
            appended: fs.log().appended().saturating_sub(own.bytes),
            freed: fs.freed_bytes(),
            room: self.upkeep.medium.room(),
            segment: fs.log().head().segment(),
            is_disk_full: fs.log().refusal() == Refusal::DiskFull,
        }
    }

    /// A census covers a bounded stretch of the log, so a very large volume takes several.
    async fn pass(&mut self, depth: Depth, report: &mut Report) -> Result<()> {
        if depth == Depth::Thorough {
            if self.reading().is_disk_full {
                // The checkpoint may need the space of what is known to be dead already.
                let census = Census::take(&self.upkeep, &self.segments, &mut self.held, None).await?;
                report.deleted += self.delete(&census).await?;
            }
            self.upkeep.index_all().await;
        }
        let mut after = None;
        loop {
            let census = self.collect_stretch(after, depth, report).await?;
            report.space += census.space();
            report.held += census.held;
            let Some(last) = census.continues_after else { return Ok(()) };
            after = Some(last);
        }
    }

    /// Deletes and repacks in rounds, and returns the last census.
    async fn collect_stretch(
        &mut self,
        after: Option<SegmentName>,
        depth: Depth,
        report: &mut Report,
    ) -> Result<Census> {
        let (before, mut old_end) = (self.reading(), None);
        loop {
            let started = Instant::now();
            let census = Census::take(&self.upkeep, &self.segments, &mut self.held, after).await?;
            report.scanning = report.scanning.max(started.elapsed());
            report.deleted += self.delete(&census).await?;

            let (now, is_first_round) = (self.reading(), old_end.is_none());
            let room = match now.is_disk_full {
                true => Room::Reserved(self.upkeep.fs.log().rescue_room()),
                false => Room::Shared(now.room),
            };
            // What this pass has written itself stays, or it might never end.
            let plan = Plan::new(&census, depth, *old_end.get_or_insert(census.position), room);
            if plan.is_empty() {
                return Ok(census);
            }
            // Once clients are at work again, the schedule decides whether to go on.
            if !is_first_round && (depth == Depth::Quick || now.records != before.records) {
                report.is_unfinished = true;
                return Ok(census);
            }
            let (jobs, already) = (plan.find_jobs(&self.upkeep.index).await?, self.mover.written().moved);
            let outcome = self.mover.run(&plan, jobs).await;
            let moved = self.mover.written().moved - already;
            report.moved += moved;
            report.is_unfinished |= match outcome {
                // Clients have changed what was to be moved.
                Ok(()) => moved == 0 && self.reading().records != before.records,
                // Clients have taken the room. The next pass finds the disk full, and uses the reserve.
                Err(Hindrance::NoRoom) => !now.is_disk_full,
                Err(Hindrance::Damage) => false,
            };
            if moved == 0 {
                return Ok(census);
            }
            self.upkeep.index_all().await;
        }
    }

    /// Returns the bytes deleted.
    async fn delete(&self, census: &Census) -> Result<u64> {
        let (mut dead, log) = (&census.dead[..], self.upkeep.fs.log());
        if dead.is_empty() {
            return Ok(0);
        }
        if let Place::Bucket(bucket) = &self.segments.place {
            await_replicas(bucket, Progress { least_token: census.least_token, applied: census.position }).await?;
        }
        let mut syncs = log.traffic().syncs;
        let reads_have_ended = self.readers.outlast();
        while !reads_have_ended() {
            sleep(READER_POLL).await;
        }
        while !dead.is_empty() {
            let is_gentle = std::mem::replace(&mut syncs, log.traffic().syncs) != syncs;
            let step = if is_gentle { census.dead.len().div_ceil(GENTLE_STEPS) } else { MOST_DELETIONS };
            let now = dead.split_off(..step.min(dead.len())).expect("there are that many");
            let started = Instant::now();
            self.segments.delete(&now.iter().map(|segment| segment.name).collect::<Vec<_>>()).await?;
            if is_gentle {
                sleep(GENTLE_REST * started.elapsed()).await;
            }
        }
        log.segment_turned.ring();
        Ok(census.dead.iter().map(|segment| segment.len).sum())
    }
}
