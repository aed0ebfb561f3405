//! Checking a volume without changing it: the index, the log that the index lacks, every file, and if asked every frame.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;

use zf_fs::{Fault, Findings};
use zf_log::{FrameRef, Position};

use crate::aside::Aside;
use crate::directory;
use crate::error::{Result, StoreError};
use crate::outside::Outside;
use crate::place::Place;
use crate::segments::{self, FrameReader, Listed, Segments};
use crate::volume::VolumeOptions;

/// The frames of many files are read together, so that small files share requests.
const BATCH_LEN: usize = 64 << 20;
const BATCH_FRAMES: usize = 32 << 10;
const READS: usize = 12;

/// Is told how a check is going.
pub trait Observer {
    /// `path` is empty if the damage is not that of any one file.
    fn damage(&mut self, path: &[u8], cause: &dyn Error);

    fn progress(&mut self, checked: Totals, all: Totals);
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub inodes: u64,
    /// File data, before compression. What is checked may add up to more, as a frame is read whole.
    pub bytes: u64,
}

/// What a check has found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Verdict {
    pub all: Totals,
    /// The length of all segments.
    pub stored: u64,
    pub faults: u64,
}

/// Fails if the volume cannot be opened at all. A server on the same bucket is not disturbed, but may spoil the check.
pub async fn check(
    place: &Place,
    password: &str,
    reads_data: bool,
    options: &VolumeOptions,
    outside: &Outside,
    observer: &mut dyn Observer,
) -> Result<Verdict> {
    let _lock = match place {
        Place::Directory(path) => Some(directory::lock(&*outside.disk, path)?),
        Place::Bucket(_) => None,
    };
    let aside = Aside::open(place.clone(), password, outside.clone()).await?;
    let index = Arc::new(aside.index(None, options).await?);
    let verdict = async {
        let (fs, epochs) = aside.recover(&index, options).await?;
        let segments =
            Arc::new(Segments { place: place.clone(), objects: place.objects(outside)?, epochs, cache: None });
        let listed = segments::list(&*segments.objects, None, usize::MAX).await?;
        let (usage, stored) = (fs.stored_usage(), listed.iter().map(|segment| segment.len).sum());
        let verdict = Verdict { all: Totals { inodes: usage.inodes, bytes: usage.bytes }, stored, faults: 0 };
        let reader = reads_data.then(|| FrameReader::new(segments.clone(), fs.log().clone(), fs.keys().clone()));
        let (checked, batch, reported) = Default::default();
        let mut checker = Checker { segments, listed, reader, observer, verdict, checked, batch, reported };

        fs.audit(&mut checker).await;
        checker.read_batch().await;
        // This also meets the rows that no file leads to.
        let pages = async { index.rows.scan().await?.visit(|_| {}).await };
        if let Err(error) = pages.await.and(index.rows.read_rest().await) {
            checker.damage(b"", &error);
        }
        Ok(checker.verdict)
    };
    match verdict.await {
        Err(_) | Ok(Verdict { faults: 1.., .. }) if index.has_changed().await => Err(StoreError::Changed),
        verdict => verdict,
    }
}

struct Checker<'a> {
    segments: Arc<Segments>,
    listed: Vec<Listed>,
    /// Present if frames are to be read.
    reader: Option<FrameReader>,
    observer: &'a mut dyn Observer,
    verdict: Verdict,
    checked: Totals,
    batch: Batch,
    /// A file is named once, however many of its frames are damaged.
    reported: Vec<u8>,
}

/// Frames that are still to be read, and whose they are.
#[derive(Default)]
struct Batch {
    paths: Vec<Vec<u8>>,
    owners: HashMap<Position, usize>,
    frames: Vec<FrameRef>,
    len: usize,
}

impl Checker<'_> {
    fn damage(&mut self, path: &[u8], cause: &dyn Error) {
        if path.is_empty() || path != self.reported {
            self.verdict.faults += 1;
            self.observer.damage(path, cause);
            self.reported = path.into();
        }
    }

    /// Whether the frame's segment exists and is long enough.
    fn find(&self, frame: &FrameRef) -> Result<()> {
        let name = self.segments.epochs.name(frame.position().segment());
        let object = || self.segments.place.locate(name);
        let index = self.listed.binary_search_by_key(&name, |listed| listed.name);
        let len = self.listed[index.map_err(|_| StoreError::Missing(object()))?].len;
        let is_within = frame.position().offset() + frame.stored_len() as u64 <= len;
        is_within.then_some(()).ok_or_else(|| StoreError::Damaged { object: object(), reason: "it ends early".into() })
    }

    async fn read_batch(&mut self) {
        let (Some(reader), batch) = (&self.reader, std::mem::take(&mut self.batch)) else { return };
        let mut causes = vec![None; batch.paths.len()];
        let take = |(frame, opened): segments::Opened| {
            let cause = &mut causes[batch.owners[&frame.position()]];
            *cause = cause.take().or(opened.err());
            self.checked.bytes += u64::from(frame.plain_len());
            self.observer.progress(self.checked, self.verdict.all);
        };
        reader.read(batch.frames, READS, take).await;
        for (path, cause) in batch.paths.iter().zip(causes) {
            cause.inspect(|cause| self.damage(path, &**cause));
        }
    }
}

impl Findings for Checker<'_> {
    fn fault(&mut self, path: &[u8], fault: Fault) {
        self.damage(path, &fault);
    }

    fn begin_inode(&mut self) {
        self.checked.inodes += 1;
        self.observer.progress(self.checked, self.verdict.all);
    }

    async fn frames(&mut self, path: &[u8], frames: Vec<FrameRef>) {
        if let Err(error) = frames.iter().try_for_each(|frame| self.find(frame)) {
            return self.damage(path, &error);
        }
        if self.reader.is_none() {
            return;
        }
        let batch = &mut self.batch;
        batch.owners.extend(frames.iter().map(|frame| (frame.position(), batch.paths.len())));
        batch.len += path.len() + frames.iter().map(FrameRef::stored_len).sum::<usize>();
        batch.frames.extend(frames);
        batch.paths.push(path.into());
        if batch.len >= BATCH_LEN || batch.frames.len() >= BATCH_FRAMES {
            self.read_batch().await;
        }
    }
}
