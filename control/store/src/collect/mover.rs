//! Writing data again, through the log like any mutation. A client that has changed it in the meantime wins.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use zf_fs::{Context, Errno, Filesystem, InodeId, Outcome, Piece};
use zf_log::{Effect, FRAME_LEN, Payload, Position};

use super::plan::{Job, Plan};
use crate::error::StoreError;
use crate::segments::{FrameReader, Opened, Segments};

/// The most data in one record. Runs end at multiples of it in the file, and so at the ends of frames.
const RUN_LEN: u64 = 2 * FRAME_LEN as u64;
/// Fewer than one lookup yields.
const RUN_PIECES: usize = 2048;
/// The data that is fetched together, so that neighbours in a segment share requests.
const LOAD_LEN: usize = 8 << 20;
const LOAD_PIECES: usize = 32 << 10;
/// Lookups end at multiples of it in the file, which no extent crosses.
const LOOKUP_LEN: u64 = 4 << 20;
const READS: usize = 8;
/// For this long after an fsync we read less at a time, and leave little unwritten in front of the next: hardly
/// anything at first, and more as time passes without one.
const GENTLE_FOR: Duration = Duration::from_secs(3);
const GENTLE_READS: usize = 2;
const GENTLE_BACKLOG: u64 = 32 << 10;
const GENTLE_BYTES_PER_MS: u64 = 1 << 10;
const POLL: Duration = Duration::from_millis(2);

pub(super) struct Mover {
    fs: Arc<Filesystem>,
    cx: Context,
    reader: FrameReader,
    written: Written,
    /// The first error of this round.
    damage: Option<Arc<StoreError>>,
    /// The log's count of syncs, and when it was seen to change.
    syncs: (u64, Option<Instant>),
}

/// What the mover has added to the log.
#[derive(Clone, Copy, Default)]
pub(super) struct Written {
    pub records: u64,
    pub bytes: u64,
    /// File data, before compression.
    pub moved: u64,
}

pub(super) enum Hindrance {
    /// The round was cut short.
    NoRoom,
    /// Some data cannot be read, and stays where it is. The rest was moved.
    Damage,
}

/// Bytes of one file that follow each other, and become one record.
struct Run {
    ino: InodeId,
    range: Range<u64>,
    pieces: Vec<Piece>,
}

#[derive(Default)]
struct Load {
    runs: Vec<Run>,
    len: usize,
    pieces: usize,
}

impl Load {
    fn add(&mut self, ino: InodeId, offset: u64, piece: Piece) {
        let continues = |run: &Run| {
            let has_room = run.range.start / RUN_LEN == offset / RUN_LEN && run.pieces.len() < RUN_PIECES;
            run.ino == ino && run.range.end == offset && has_room
        };
        if !self.runs.last().is_some_and(continues) {
            self.runs.push(Run { ino, range: offset..offset, pieces: Vec::new() });
        }
        let run = self.runs.last_mut().expect("one was just added");
        run.range.end += piece.byte_count() as u64;
        (self.len, self.pieces) = (self.len + piece.byte_count(), self.pieces + 1);
        run.pieces.push(piece);
    }
}

impl Mover {
    pub fn new(fs: Arc<Filesystem>, segments: Arc<Segments>) -> Self {
        let reader = FrameReader::new(segments, fs.log().clone(), fs.keys().clone());
        Self { cx: fs.context(), fs, reader, written: Written::default(), damage: None, syncs: (0, None) }
    }

    pub fn written(&self) -> Written {
        self.written
    }

    pub async fn run(&mut self, plan: &Plan, jobs: Vec<Job>) -> Result<(), Hindrance> {
        let (mut load, mut pieces) = (Load::default(), Vec::new());
        self.syncs.0 = self.fs.log().traffic().syncs;
        for Job { ino, range, merges } in jobs {
            let mut offset = range.start;
            while offset < range.end {
                let lookup = |cx: &mut Context| {
                    self.fs.view(cx, |txn| {
                        // Holes can be vast, so they are not walked.
                        let start = txn.next_data(ino, offset)?.min(range.end);
                        let len = (LOOKUP_LEN - start % LOOKUP_LEN).min(range.end - start);
                        txn.read(ino, start, len as u32, &mut pieces).map(|_| start)
                    })
                };
                // The file may have been removed or truncated since the scan.
                match self.fs.persist(&mut self.cx, lookup).await {
                    Ok(start) if !pieces.is_empty() => offset = start,
                    _ => break,
                }
                for piece in pieces.drain(..) {
                    let start = offset;
                    offset += piece.byte_count() as u64;
                    if matches!(&piece, Piece::Data(frame, _) if plan.moves(frame, merges)) {
                        load.add(ino, start, piece);
                    }
                }
                if load.len >= LOAD_LEN || load.pieces >= LOAD_PIECES {
                    self.move_load(std::mem::take(&mut load), plan.effect).await?;
                }
            }
        }
        self.move_load(load, plan.effect).await?;
        let Some(error) = self.damage.take() else { return Ok(()) };
        tracing::error!(error = &*error as &dyn std::error::Error, "some data cannot be repacked; run fsck --data");
        Err(Hindrance::Damage)
    }

    async fn move_load(&mut self, load: Load, effect: Effect) -> Result<(), Hindrance> {
        let mut payload = Payload::default();
        for (Run { ino, range, pieces }, data) in load.runs.iter().zip(self.fetch(&load).await) {
            let Some(data) = data else { continue };
            self.give_way().await;
            self.cx.sealer.seal_inline(range.start, &data, &mut payload);
            let relocate = |cx: &mut Context| {
                self.fs.mutate(cx, None, &payload, |txn| {
                    txn.relocate(*ino, range.start, pieces, payload.frames(), effect).map(|()| Outcome::Done)
                })
            };
            match self.fs.persist(&mut self.cx, relocate).await {
                Ok(_) => {
                    self.written.records += 1;
                    self.written.bytes += payload.frames().iter().map(|frame| frame.stored_len() as u64).sum::<u64>();
                    self.written.moved += data.len() as u64;
                }
                Err(Errno::NOSPC) => return Err(Hindrance::NoRoom),
                Err(_changed) => {}
            }
            self.fs.log().wake_writer_if_due();
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// The data of each run, or `None` if some of it is damaged. No pin is needed: only this task deletes.
    async fn fetch(&mut self, load: &Load) -> Vec<Option<Vec<u8>>> {
        let mut uses: HashMap<Position, Vec<(usize, usize, Range<usize>)>> = HashMap::new();
        let mut frames = Vec::with_capacity(load.pieces);
        for (index, run) in load.runs.iter().enumerate() {
            let mut at = 0;
            for piece in &run.pieces {
                let Piece::Data(frame, range) = piece else { unreachable!("holes are not moved") };
                uses.entry(frame.position()).or_default().push((index, at, range.clone()));
                frames.push(*frame);
                at += range.len();
            }
        }
        let mut data: Vec<_> =
            load.runs.iter().map(|run| Some(vec![0; (run.range.end - run.range.start) as usize])).collect();
        let reads = if self.most_unwritten().is_some() { GENTLE_READS } else { READS };
        let take = |(frame, opened): Opened| {
            for (run, at, range) in uses.remove(&frame.position()).unwrap_or_default() {
                match (&opened, &mut data[run]) {
                    (Ok(bytes), Some(data)) => data[at..at + range.len()].copy_from_slice(&bytes[range]),
                    (_, data) => *data = None,
                }
            }
            self.damage = self.damage.take().or(opened.err());
        };
        self.reader.read(frames, reads, take).await;
        assert!(uses.is_empty(), "every frame has been read or has failed");
        data
    }

    /// `None` unless there has been an fsync lately.
    fn most_unwritten(&mut self) -> Option<u64> {
        let syncs = self.fs.log().traffic().syncs;
        if syncs != self.syncs.0 {
            self.syncs = (syncs, Some(Instant::now()));
        }
        let since = Some(self.syncs.1?.elapsed()).filter(|since| *since < GENTLE_FOR)?;
        Some(GENTLE_BACKLOG + GENTLE_BYTES_PER_MS * since.as_millis() as u64)
    }

    /// An fsync waits for all that is in the log before it. So while there are fsyncs, we add a run only when little is
    /// unwritten, or when clients have themselves written more than that since our last.
    async fn give_way(&mut self) {
        let log = self.fs.log().clone();
        let appended = log.appended();
        while self.most_unwritten().is_some_and(|most| log.traffic().unwritten > most)
            && log.appended() < appended + RUN_LEN
        {
            sleep(POLL).await;
        }
    }
}
