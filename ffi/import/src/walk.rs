//! The workers, and their way through the source. A directory is listed a page at a time, and the rest of it waits
//! beneath that page's tasks, so memory grows with the depth of the tree and not with the size of a directory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{mem, thread};

use zf_client::Node;

use crate::batch::{Entry, is_full};
use crate::directory::Directory;
use crate::error::{Error, Problem};
use crate::inode::{Found, Listed, Pages};
use crate::{Import, staging};

pub(crate) enum Task {
    Enter(Entry),
    List(Arc<Directory>, Pages),
    Files(Vec<Entry>),
}

impl Import<'_> {
    /// Copies all that is in `source`. Returns the top directory, which is yet to be released.
    pub fn walk(&self, source: Found, target: Node) -> Arc<Directory> {
        let (top, is_over) = (Arc::new(Directory::top(source, target)), AtomicBool::new(false));
        self.start_listing(top.clone());
        thread::scope(|scope| {
            // Without it there is only no total to show.
            let _ = thread::Builder::new().spawn_scoped(scope, || {
                total_size(&top.source, &is_over).map(|total| self.progress.total_bytes.set(total))
            });
            thread::scope(|scope| {
                for _ in 1..self.settings.jobs.get() {
                    if let Err(error) = thread::Builder::new().spawn_scoped(scope, || self.work()) {
                        self.stop(Error::Thread(error));
                    }
                }
                self.work();
            });
            is_over.store(true, Relaxed);
        });
        top
    }

    /// Once the run has stopped, the tasks that are left only release their directories.
    fn work(&self) {
        self.tasks.serve(|| {
            // A batch gathers the files of many small directories.
            let mut batch = Vec::new();
            while !is_full(&batch)
                && let Some(task) = self.tasks.pop()
            {
                match task {
                    Task::Files(entries) => batch.extend(entries),
                    Task::Enter(Entry { dir, .. }) | Task::List(dir, _) if self.has_stopped() => self.release(dir),
                    Task::List(dir, pages) => self.list_page(dir, pages),
                    Task::Enter(entry) => match self.enter(&entry) {
                        Ok(dir) => {
                            self.release(entry.dir);
                            self.start_listing(Arc::new(dir));
                        }
                        Err(problem) => self.finish(entry, Err(problem)),
                    },
                }
            }
            self.run_batch(batch);
        });
    }

    fn start_listing(&self, dir: Arc<Directory>) {
        if self.staging.is_in(&dir.source) {
            self.stop(Error::DestinationInsideSource);
        }
        match dir.source.inode.list() {
            Ok(pages) => self.tasks.extend([Task::List(dir, pages)]),
            Err(cause) => self.give_up_listing(dir, cause),
        }
    }

    fn give_up_listing(&self, dir: Arc<Directory>, cause: zf_client::Error) {
        self.report(&dir.path(), Problem::Source(cause));
        self.release(dir);
    }

    fn list_page(&self, dir: Arc<Directory>, mut pages: Pages) {
        let page = match pages.next() {
            Some(Ok(page)) => page,
            Some(Err(cause)) => return self.give_up_listing(dir, cause),
            None => {
                dir.is_listed.store(true, Relaxed);
                return self.release(dir);
            }
        };
        dir.listed_names.add(page.len() as u64);
        let (mut tasks, mut files) = (vec![Task::List(dir.clone(), pages)], Vec::new());
        for Listed { name, is_dir, size } in page {
            let entry = Entry { dir: dir.clone(), name, bytes_left: size.into() };
            if dir.is_top() && entry.name == staging::NAME {
                self.finish(entry, Err(Problem::Reserved));
            } else if is_dir {
                tasks.push(Task::Enter(entry));
            } else {
                files.push(entry);
            }
        }
        // All at once, or other workers could take page after page from under them.
        self.tasks.extend(tasks.into_iter().chain(batches(files)));
        self.release(dir);
    }
}

pub(crate) fn batches(entries: Vec<Entry>) -> Vec<Task> {
    let (mut tasks, mut batch) = (Vec::new(), Vec::new());
    for entry in entries {
        batch.push(entry);
        if is_full(&batch) {
            tasks.push(Task::Files(mem::take(&mut batch)));
        }
    }
    tasks.extend((!batch.is_empty()).then_some(Task::Files(batch)));
    tasks
}

/// Adds up the sizes of all files, unless the import is over first. What cannot be read is for the workers to report.
fn total_size(top: &Found, is_over: &AtomicBool) -> Option<u64> {
    let open = |dir: Found| Some((dir.inode.list().ok()?.map_while(Result::ok).flatten(), dir));
    let (mut path, mut total) = (vec![open(top.clone())?], 0u64);
    while let Some((entries, dir)) = path.last_mut() {
        match entries.next() {
            _ if is_over.load(Relaxed) => return None,
            Some(entry) if entry.is_dir => {
                let child = dir.inode.child(&entry.name)().ok().filter(|child| child.metadata.is_dir());
                path.extend(child.and_then(open));
            }
            Some(entry) => total = total.saturating_add(entry.size),
            None => drop(path.pop()),
        }
    }
    Some(total)
}
