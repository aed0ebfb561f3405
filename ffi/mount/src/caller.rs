//! Letting a process die while its request waits out an outage.
//!
//! The kernel keeps even a killed process until we answer. It tells us of the first signal only, and not which it was, while
//! programs do not expect EINTR from a file. So we look at the process itself.

use std::cell::Cell;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use zf_client::{Error, Result};

thread_local! {
    /// The thread whose request this one is serving, or 0.
    static CALLER: Cell<u32> = const { Cell::new(0) };
}

/// Any signal that ends a process makes SIGKILL pending for each of its threads.
const SIGKILL_BIT: u64 = 1 << 8;
/// `PF_EXITING` and `PF_SIGNALED`: the signal has been taken, and the process is closing its files.
const EXITING_BY_SIGNAL: u64 = 0x4 | 0x400;
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const LAST_WAIT: Duration = Duration::from_secs(1);

pub(crate) fn serve<T>(pid: u32, work: impl FnOnce() -> T) -> T {
    let outer = CALLER.replace(pid);
    let result = work();
    CALLER.set(outer);
    result
}

/// For work that must be finished whatever becomes of the caller.
pub(crate) fn regardless<T>(work: impl FnOnce() -> T) -> T {
    serve(0, work)
}

pub(crate) fn has_been_killed() -> bool {
    let is_dying = || {
        let stat = std::fs::read(format!("/proc/{}/stat", CALLER.get())).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The numbers are those of proc(5). The second field is a name, which may have anything in it.
        let field = |number: usize| stat.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse::<u64>().ok();
        Some(field(31)? & SIGKILL_BIT != 0 || field(9)? & EXITING_BY_SIGNAL == EXITING_BY_SIGNAL)
    };
    CALLER.get() != 0 && is_dying() == Some(true)
}

/// For a mutex whose holder may be waiting for the server.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    loop {
        match mutex.try_lock_for(CHECK_INTERVAL) {
            Some(guard) => return Ok(guard),
            None if has_been_killed() => return Err(Error::Interrupted),
            None => {}
        }
    }
}

/// Like `regardless`, but a caller that is dying already waits only for a while, and the work goes on without it.
pub(crate) fn outliving(work: impl Fn() -> Result<()> + Clone + Send + 'static) -> Result<()> {
    if has_been_killed() {
        let ((sender, outcome), work) = (mpsc::channel(), work.clone());
        if thread::Builder::new().spawn(move || sender.send(work())).is_ok() {
            return outcome.recv_timeout(LAST_WAIT).unwrap_or(Err(Error::Interrupted));
        }
    }
    regardless(work)
}
