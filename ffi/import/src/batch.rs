//! Takes a batch of entries that are not directories from their listing to their place in the destination.

use std::cell::Cell;
use std::ffi::OsString;
use std::sync::Arc;

use zf_client::{Errno, Error, InodeId, Pending, XattrMode};

use crate::contents::{self, Contents};
use crate::copy::named;
use crate::directory::Directory;
use crate::error::{Problem, Result};
use crate::inode::Found;
use crate::links::Turn;
use crate::plan::{Existing, Plan};
use crate::progress::{Counter, Progress};
use crate::stamp::Place;
use crate::{Import, attributes, walk};

const MOST_ENTRIES: usize = 64;
/// Small files are in memory whole, so this bounds what a worker holds. It also spreads large files over the workers.
const FULL_LEN: u64 = 4 << 20;

/// A name in the source. It must end in `Import::finish`, for its directory to be finished.
pub(crate) struct Entry {
    pub dir: Arc<Directory>,
    pub name: OsString,
    /// The part of its size that is not yet counted as progress.
    pub bytes_left: Cell<u64>,
}

impl Entry {
    /// For the stamp of a file with so many names.
    pub fn place(&self, nlink: u64) -> Result<Option<Place>> {
        (nlink <= 1).then(|| Place::new(&self.dir.target, &self.name)).transpose()
    }

    pub fn pass(&self, progress: &Progress, len: u64) {
        let left = self.bytes_left.get();
        self.bytes_left.set(left.saturating_sub(len));
        progress.passed_bytes.add(left.min(len));
    }
}

pub(crate) fn is_full(batch: &[Entry]) -> bool {
    let len = batch.iter().fold(0, |len: u64, entry| len.saturating_add(entry.bytes_left.get()));
    batch.len() >= MOST_ENTRIES || len >= FULL_LEN
}

/// An entry that is the first of its file's names, or the only one.
struct Job {
    entry: Entry,
    source: Found,
    existing: Option<Existing>,
}

impl Job {
    fn taken(&self) -> &Existing {
        self.existing.as_ref().expect("only taken names are compared")
    }
}

impl Import<'_> {
    pub fn run_batch(&self, entries: Vec<Entry>) {
        if self.has_stopped() {
            return entries.into_iter().for_each(|entry| self.release(entry.dir));
        }
        let (mut jobs, taken): (Vec<_>, _) = self.look_up(entries).into_iter().partition(|job| job.existing.is_none());
        jobs.extend(self.compare(taken));
        self.copy(jobs);
    }

    /// Deals with the entries that are further names of a file, and returns the others.
    fn look_up(&self, entries: Vec<Entry>) -> Vec<Job> {
        let request =
            |entry: Entry| (entry.dir.source.inode.child(&entry.name), entry.dir.existing(&entry.name), entry);
        let (requests, mut jobs): (Vec<_>, _) = (entries.into_iter().map(request).collect(), Vec::new());
        for (source, existing, entry) in requests {
            let found =
                as_listed(source(), false).and_then(|source| Ok((source, existing().map_err(Problem::Destination)?)));
            match found {
                Err(problem) => self.finish(entry, Err(problem)),
                Ok((source, existing)) => match self.links.claim(&source, entry) {
                    Some((entry, Turn::First)) => jobs.push(Job { entry, source, existing }),
                    Some((entry, Turn::LinkTo(copy))) => {
                        let outcome = self.link(&entry, copy, existing);
                        self.finish(entry, outcome);
                    }
                    Some((entry, Turn::Changed)) => self.finish(entry, Err(Problem::Changed)),
                    Some((entry, Turn::Failed)) => self.finish(entry, Err(Problem::OtherName)),
                    None => {}
                },
            }
        }
        jobs
    }

    fn link(&self, entry: &Entry, copy: InodeId, existing: Option<Existing>) -> Result<&Counter> {
        match existing {
            Some(existing) if existing.metadata.ino == copy => return Ok(&self.progress.unchanged),
            Some(existing) => {
                self.require_ours(&existing, &entry.dir.source)?;
                let name = self.staging.new_name();
                named(self.staging.dir.link(&name, &self.node(copy)))?;
                named(self.publish(&name, entry, Some(&existing))?)?;
            }
            None => drop(named(entry.dir.target.link(&entry.name, &self.node(copy)))?),
        }
        Ok(&self.progress.copied)
    }

    /// Returns the jobs whose existing entry is to be replaced.
    fn compare(&self, jobs: Vec<Job>) -> Vec<Job> {
        let request = |job: Job| ((self.request_stamp(job.taken()), job.source.inode.xattrs()), job);
        let jobs = self.step(jobs.into_iter().map(request).collect(), |job, (stamp, xattrs)| {
            let stamp = stamp().map_err(Problem::Destination)?.filter(|stamp| stamp.is_from(&job.source));
            Ok((self.start_reading(&job.source, job.taken(), stamp.as_ref())?, stamp, xattrs))
        });
        let jobs = self.step(jobs, |job, (reading, stamp, xattrs)| {
            Ok((reading.map(|reading| reading.finish(&job.source)).transpose()?, stamp, xattrs))
        });
        let jobs = self.step(jobs, |job, (digests, stamp, xattrs)| {
            let plan = digests.map_or(Ok(Plan::Keep), |digests| self.plan(&job.source, job.taken(), stamp, digests))?;
            let (counter, stamped) = match plan {
                Plan::Replace => return Ok(None),
                Plan::Keep => (&self.progress.unchanged, None),
                Plan::Restamp(digest) => (&self.progress.unchanged, Some(self.restamp(job, digest)?)),
                Plan::SetAttributes(digest) => (&self.progress.updated, Some(self.update(job, digest)?)),
            };
            // They are still missing, so no run may end as if all were well.
            self.report_all(&job.entry, contents::storable(xattrs().map_err(Problem::Source)?).1);
            Ok(Some((counter, stamped)))
        });
        let mut outdated = Vec::new();
        for (kept, job) in jobs {
            let Some((counter, stamped)) = kept else {
                outdated.push(job);
                continue;
            };
            let (ino, stamped) = (job.taken().metadata.ino, stamped.map_or(Ok(()), Pending::wait));
            self.settle(job, stamped.map(|()| (ino, counter)).map_err(Problem::of_xattr));
        }
        outdated
    }

    fn update(&self, job: &Job, digest: contents::Digest) -> Result<Pending<()>> {
        let wanted = &job.source.metadata;
        // The size is right, and setting it could cut off what somebody has just appended.
        let changes = zf_client::Changes { size: None, ..attributes::changes(wanted) };
        attributes::verify(wanted, &job.taken().node.change(&changes).wait().map_err(Problem::Destination)?)?;
        self.restamp(job, digest)
    }

    fn restamp(&self, job: &Job, digest: contents::Digest) -> Result<Pending<()>> {
        let Existing { node, metadata } = job.taken();
        let place = job.entry.place(job.source.metadata.nlink.max(metadata.nlink))?;
        Ok(self.new_stamp(metadata.ino, place, &job.source, digest).write(node, XattrMode::Either))
    }

    fn copy(&self, jobs: Vec<Job>) {
        let jobs = jobs.into_iter().map(|job| (Contents::request(&job.source), job)).collect();
        let jobs = self.step(jobs, |job, contents| {
            let mut contents = contents().map_err(Problem::Source)?;
            self.report_all(&job.entry, std::mem::take(&mut contents.losses));
            Ok((self.write_part(&job.entry, &job.source, contents)?, job.source.inode.metadata()))
        });
        let jobs = self.step(jobs, |job, (mut part, afterwards)| {
            attributes::require_steady(&job.source.metadata, afterwards())?;
            self.stamp(&mut part, &job.entry, &job.source).map(|()| part)
        });
        let jobs = self.step(jobs, |_, mut part| part.sync().map(|()| part));
        let jobs = self
            .step(jobs, |_, mut part| part.wait().map(|()| (self.settings.verifies.then(|| part.read_back()), part)));
        let jobs = self.step(jobs, |job, (read, part)| {
            read.map_or(Ok(()), |read| part.verify(read).map(|()| self.progress.verified.add(1)))?;
            Ok((part.ino()?, self.publish(part.name(), &job.entry, job.existing.as_ref())?))
        });
        for ((ino, renamed), job) in jobs {
            self.settle(job, named(renamed).map(|()| (ino, &self.progress.copied)));
        }
    }

    /// Takes each job from one state to the next, and ends those that fail.
    fn step<A, B>(&self, jobs: Vec<(A, Job)>, advance: impl Fn(&Job, A) -> Result<B>) -> Vec<(B, Job)> {
        let advance = |(state, job)| match advance(&job, state) {
            Ok(state) => Some((state, job)),
            Err(problem) => {
                self.settle(job, Err(problem));
                None
            }
        };
        jobs.into_iter().filter_map(advance).collect()
    }

    fn settle(&self, job: Job, outcome: Result<(InodeId, &Counter)>) {
        let turn = match outcome {
            Ok((copy, _)) => Turn::LinkTo(copy),
            // That concerns this name alone.
            Err(Problem::Conflict) => Turn::First,
            Err(_) => Turn::Failed,
        };
        let other_names = self.links.settle(&job.source, turn);
        self.tasks.extend(walk::batches(other_names));
        self.finish(job.entry, outcome.map(|(_, counter)| counter));
    }

    fn report_all(&self, entry: &Entry, problems: Vec<Problem>) {
        problems.into_iter().for_each(|problem| self.report(&entry.dir.path().join(&entry.name), problem));
    }

    pub fn finish(&self, entry: Entry, outcome: Result<&Counter>) {
        entry.pass(self.progress, u64::MAX);
        match outcome {
            Ok(counter) => counter.add(1),
            Err(problem) => self.report_all(&entry, vec![problem]),
        }
        self.release(entry.dir);
    }
}

/// Checks that an entry is still there, and is a directory if and only if it was listed as one.
pub(crate) fn as_listed(found: zf_client::Result<Found>, is_dir: bool) -> Result<Found> {
    match found {
        Ok(found) if found.metadata.is_dir() == is_dir => Ok(found),
        Ok(_) | Err(Error::Os(Errno::NOENT)) => Err(Problem::Changed),
        Err(cause) => Err(Problem::Source(cause)),
    }
}
