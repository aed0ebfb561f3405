//! Threads that share a client, and notice a change that takes effect twice or not at all.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use zf_client::{Access, Client, OpenOptions, Result};

/// The threads stop when it is dropped.
pub struct Load {
    rounds: Arc<AtomicUsize>,
    threads: Vec<JoinHandle<()>>,
}

impl Load {
    pub fn start(client: &Client) -> Self {
        let rounds = Arc::new(AtomicUsize::new(0));
        let spawn = |dir| {
            let (client, rounds) = (client.clone(), Arc::downgrade(&rounds));
            thread::spawn(move || {
                while rounds.upgrade().map(|rounds| rounds.fetch_add(1, SeqCst)).is_some() {
                    round(&client, dir).unwrap();
                }
            })
        };
        Self { threads: ["a", "b", "c", "d"].map(spawn).into(), rounds }
    }

    pub fn has_failed(&self) -> bool {
        self.threads.iter().any(JoinHandle::is_finished)
    }

    pub fn until_progress(&self) {
        let goal = self.rounds.load(SeqCst) + 3 * self.threads.len();
        while self.rounds.load(SeqCst) < goal {
            assert!(!self.has_failed());
            thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn finish(self) {
        drop(self.rounds);
        self.threads.into_iter().for_each(|thread| thread.join().unwrap());
    }
}

/// A step that is run twice fails, and so does the one after a step that is not run.
fn round(client: &Client, dir: &str) -> Result<()> {
    let [first, second, third] = ["first", "second", "third"].map(|name| format!("{dir}/{name}"));
    client.create_dir(dir, 0o755)?;
    let new = OpenOptions { access: Access::Write, create_new: true, ..Default::default() };
    client.open_with(&first, new)?.write_next(dir.as_bytes())?;
    client.hard_link(&first, &second)?;
    client.remove_file(&first)?;
    client.rename(&second, &third)?;
    assert_eq!(client.read(&third)?, dir.as_bytes());
    client.remove_file(&third)?;
    client.remove_dir(dir)
}
