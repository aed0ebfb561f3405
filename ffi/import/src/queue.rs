//! Tasks for workers that also make tasks. The newest is taken first, so a walk holds a few paths and not a whole level.

use parking_lot::{Condvar, Mutex};

pub(crate) struct Queue<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    tasks: Vec<T>,
    /// The workers that may yet add tasks.
    busy: usize,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { state: Mutex::new(State { tasks: Vec::new(), busy: 0 }), changed: Condvar::new() }
    }
}

impl<T> Queue<T> {
    pub fn extend(&self, tasks: impl IntoIterator<Item = T>) {
        let mut state = self.state.lock();
        for task in tasks {
            state.tasks.push(task);
            self.changed.notify_one();
        }
    }

    /// For use within `serve`. It does not wait.
    pub fn pop(&self) -> Option<T> {
        self.state.lock().tasks.pop()
    }

    /// Calls `work` whenever there are tasks, until there can be no more.
    pub fn serve(&self, mut work: impl FnMut()) {
        let mut state = self.state.lock();
        loop {
            self.changed.wait_while(&mut state, |state| state.tasks.is_empty() && state.busy > 0);
            if state.tasks.is_empty() {
                self.changed.notify_all();
                return;
            }
            state.busy += 1;
            parking_lot::MutexGuard::unlocked(&mut state, &mut work);
            state.busy -= 1;
        }
    }
}
