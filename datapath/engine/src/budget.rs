//! The memory of requests and replies in flight. A connection that cannot get more stops reading its socket.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use crate::engine::Shared;

/// What a connection may use without asking, so that small requests go on however large others' are.
const ALLOWANCE: usize = 32 << 10;
/// A connection that uses this much takes on nothing more, so that one client cannot spend the whole budget.
const CONNECTION_LIMIT: usize = 4 << 20;
/// Lent beyond the budget, one request at a time, so that clients which leave replies unread cannot stop the others.
const RESERVE: usize = 32 << 20;
const LOAN_UNIT: usize = 128 << 10;

pub(crate) struct Budget {
    lent: AtomicUsize,
    limit: usize,
    has_waiters: AtomicBool,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { lent: AtomicUsize::new(0), limit, has_waiters: AtomicBool::new(false) }
    }

    /// Lends any amount while something is left, so a large request is never starved by small ones.
    fn lend(&self, len: usize, may_use_reserve: bool) -> bool {
        let limit = self.limit + if may_use_reserve { RESERVE } else { 0 };
        let lend = || self.lent.try_update(SeqCst, SeqCst, |lent| (lent < limit).then_some(lent + len)).is_ok();
        lend() || {
            self.has_waiters.store(true, SeqCst);
            lend()
        }
    }
}

/// What one connection has borrowed.
#[derive(Default)]
pub(crate) struct Account {
    borrowed: usize,
}

impl Account {
    /// Whether a connection that uses `used` may take on `more`. If not, it should ask again when `progress` rings or
    /// its use has fallen.
    #[inline]
    pub fn cover(&mut self, shared: &Shared, used: usize, more: usize) -> bool {
        let lacking = (used + more).saturating_sub(ALLOWANCE + self.borrowed).next_multiple_of(LOAN_UNIT);
        let covered = used < CONNECTION_LIMIT && (lacking == 0 || shared.budget.lend(lacking, used <= ALLOWANCE));
        self.borrowed += if covered { lacking } else { 0 };
        covered
    }

    /// Brings the loan into line with what the connection uses. Memory that is in use already cannot be refused.
    #[inline]
    pub fn settle(&mut self, shared: &Shared, used: usize) {
        let needed = used.saturating_sub(ALLOWANCE).next_multiple_of(LOAN_UNIT);
        let borrowed = std::mem::replace(&mut self.borrowed, needed);
        if needed > borrowed {
            shared.budget.lent.fetch_add(needed - borrowed, SeqCst);
        } else if needed < borrowed {
            shared.budget.lent.fetch_sub(borrowed - needed, SeqCst);
            if shared.budget.has_waiters.load(SeqCst) && shared.budget.has_waiters.swap(false, SeqCst) {
                shared.log.progress.ring();
            }
        }
    }
}
