//! Letting a process die while its request waits out an outage.
//!
//! The kernel keeps even a killed process until we answer. It tells us of the first signal only, and not which it was, while
//! programs do not expect EINTR from a file. So we look at the process itself.

use std::cell::Cell;

thread_local! {
    /// The thread whose request this one is serving, or 0.
    static CALLER: Cell<u32> = const { Cell::new(0) };
}

/// Any signal that ends a process makes SIGKILL pending for each of its threads.
const SIGKILL_BIT: u64 = 1 << 8;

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
    let pending = || {
        let status = std::fs::read(format!("/proc/{}/status", CALLER.get())).ok()?;
        let status = String::from_utf8_lossy(&status);
        u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigPnd:"))?.trim(), 16).ok()
    };
    CALLER.get() != 0 && pending().is_some_and(|pending| pending & SIGKILL_BIT != 0)
}
