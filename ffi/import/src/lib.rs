//! Copies a local directory, or the files of a running ZeroFS or zerofs-fast server, into zerofs-fast.
//!
//! It keeps no state but what is in the destination, and relies on two rules. A file gets its name only once it is whole
//! and durable (`staging.rs`), so a run may end at any moment. And only a file whose stamp shows that it is still as an
//! import wrote it is ever replaced or removed (`stamp.rs`).
//!
//! Workers share a stack of tasks (`walk.rs`). Each takes files in batches (`batch.rs`), a step at a time for the whole
//! batch, so that they share round trips and syncs.

mod attributes;
mod batch;
mod contents;
mod copy;
mod directory;
mod ends;
mod error;
mod inode;
mod links;
mod plan;
mod progress;
mod prune;
mod queue;
mod staging;
mod stamp;
mod walk;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use zf_client::Client;

pub use crate::ends::Source;
pub use crate::error::{Error, Problem};
pub use crate::progress::{Counter, Progress};
use crate::{links::Links, queue::Queue, staging::Staging, stamp::Origin, walk::Task};

pub struct Settings {
    pub source: Source,
    /// The directory of the source to copy.
    pub from: PathBuf,
    pub targets: String,
    /// The directory of the destination that is to hold what `from` holds.
    pub to: PathBuf,
    pub jobs: NonZeroUsize,
    /// Whether each copy is read back.
    pub verifies: bool,
    /// Whether files that look unchanged are read on both sides all the same.
    pub compares: bool,
}

/// Hears of each problem, with the entry's path below the source's directory.
pub type Reporter<'a> = &'a (dyn Fn(&Path, &Problem) + Sync);

/// What the workers of one run share.
struct Import<'a> {
    settings: &'a Settings,
    progress: &'a Progress,
    reporter: Reporter<'a>,
    destination: Client,
    staging: Staging,
    origin: Origin,
    /// Before anything was read.
    began: SystemTime,
    links: Links<batch::Entry>,
    tasks: Queue<Task>,
    /// Why the run is ending early.
    failure: OnceLock<Error>,
}

/// Success means that the run reached its end and all is synced. `progress` tells whether entries had problems.
pub fn import(settings: &Settings, progress: &Progress, reporter: Reporter<'_>) -> Result<(), Error> {
    let (source, origin) = settings.source.open(&settings.from)?;
    let destination = ends::connect_destination(&settings.targets)?;
    let target = ends::make_target(&destination, &settings.to, &source.metadata)?;
    let origin = origin.copied_to(target.ino().map_err(Error::Stopped)?);
    let staging = Staging::claim(&destination, &settings.to)?;
    let (links, tasks, failure) = Default::default();
    let began = SystemTime::now();
    let import = Import { settings, progress, reporter, destination, staging, origin, began, links, tasks, failure };

    let top = import.walk(source, target);
    let cleared = import.staging.remove();
    // Removing the staging directory has changed the times of this one.
    import.release(top);
    let synced = import.destination.sync();
    match import.failure.into_inner() {
        Some(failure) => Err(failure),
        None => synced.map_err(Error::Stopped).and(cleared),
    }
}

impl Import<'_> {
    fn report(&self, path: &Path, problem: Problem) {
        match problem.ending() {
            Some(failure) => self.stop(failure),
            // What fails from now on most likely has the same cause.
            None if self.has_stopped() => {}
            None => {
                self.progress.problems.add(1);
                (self.reporter)(path, &problem);
            }
        }
    }

    /// The first cause is the one that is kept.
    fn stop(&self, failure: Error) {
        self.failure.get_or_init(|| failure);
    }

    fn has_stopped(&self) -> bool {
        self.failure.get().is_some()
    }
}
