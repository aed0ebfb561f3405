//! What has been acknowledged and not synced, inode by inode.
//!
//! A server's token names an unbroken history. An fsync presents the oldest token under which something in its scope was
//! acknowledged, and the server refuses one whose history has been broken.

use foldhash::HashMap;

use crate::metadata::InodeId;

/// With this many unsynced inodes everything is synced, so that their records can go.
const MOST_UNSYNCED: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Inode(InodeId),
    Everything,
}

/// What one fsync is to cover.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub scope: Scope,
    /// Zero if nothing is outstanding.
    pub token: u64,
    last_change: u64,
}

#[derive(Default)]
pub(super) struct Lineage {
    token: u64,
    last_change: u64,
    /// The number of each inode's last change under the current token.
    unsynced: HashMap<InodeId, u64>,
    /// Inodes that were unsynced when the token changed.
    doubtful: HashMap<InodeId, Doubt>,
    /// The oldest of their tokens, until a sync of everything has had the answer.
    oldest_doubt: Option<u64>,
    next_trim_at: u64,
}

struct Doubt {
    token: u64,
    is_reported: bool,
}

impl Lineage {
    pub fn follow(&mut self, token: u64) {
        let old = std::mem::replace(&mut self.token, token);
        if old == token {
            return;
        }
        std::mem::take(&mut self.unsynced).into_keys().for_each(|ino| self.note_change_under(ino, old));
    }

    pub fn note_change_under(&mut self, ino: InodeId, token: u64) {
        if token == self.token {
            return self.note_change(ino);
        }
        self.doubtful.entry(ino).or_insert(Doubt { token, is_reported: false }).is_reported = false;
        self.oldest_doubt.get_or_insert(token);
    }

    /// A loss stays until it has been reported and the application has gone on to write again.
    pub fn note_change(&mut self, ino: InodeId) {
        if self.doubtful.get(&ino).is_some_and(|doubt| doubt.is_reported) {
            self.doubtful.remove(&ino);
        }
        self.last_change += 1;
        self.unsynced.insert(ino, self.last_change);
    }

    pub fn claim(&self, scope: Scope) -> Claim {
        let (doubt, is_unsynced) = match scope {
            Scope::Inode(ino) => (self.doubtful.get(&ino).map(|doubt| doubt.token), self.unsynced.contains_key(&ino)),
            Scope::Everything => (self.oldest_doubt, !self.unsynced.is_empty()),
        };
        Claim { scope, token: doubt.unwrap_or(if is_unsynced { self.token } else { 0 }), last_change: self.last_change }
    }

    /// A sync of everything that leaves doubts for the application to hear of, if one is due.
    pub fn take_trim(&mut self) -> Option<Claim> {
        (self.unsynced.len() >= MOST_UNSYNCED && self.last_change >= self.next_trim_at).then(|| {
            self.next_trim_at = self.last_change + MOST_UNSYNCED as u64;
            Claim { scope: Scope::Everything, token: self.token, last_change: self.last_change }
        })
    }

    pub fn confirm(&mut self, claim: Claim) {
        match claim.scope {
            Scope::Inode(ino) => {
                if self.unsynced.get(&ino).is_some_and(|&change| change <= claim.last_change) {
                    self.unsynced.remove(&ino);
                }
                if self.doubtful.get(&ino).is_some_and(|doubt| doubt.token == claim.token) {
                    self.doubtful.remove(&ino);
                }
            }
            Scope::Everything => {
                self.unsynced.retain(|_, change| *change > claim.last_change);
                if self.oldest_doubt.take_if(|token| *token == claim.token).is_some() {
                    self.doubtful.retain(|_, doubt| doubt.token != claim.token);
                }
            }
        }
    }

    /// A sync of everything reports a loss once, and each file still reports its own. Returns whether this is the first report.
    pub fn refute(&mut self, claim: Claim) -> bool {
        match claim.scope {
            Scope::Inode(ino) => {
                self.doubtful.get_mut(&ino).is_some_and(|doubt| !std::mem::replace(&mut doubt.is_reported, true))
            }
            Scope::Everything => self.oldest_doubt.take().is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: Scope = Scope::Inode(InodeId(1));
    const B: Scope = Scope::Inode(InodeId(2));

    fn with_a_changed() -> Lineage {
        let mut lineage = Lineage::default();
        lineage.follow(5);
        lineage.note_change(InodeId(1));
        lineage
    }

    #[test]
    fn a_change_during_an_fsync_stays_unsynced() {
        let mut lineage = with_a_changed();
        let claim = lineage.claim(A);
        lineage.note_change(InodeId(1));
        lineage.confirm(claim);
        assert_eq!(lineage.claim(A).token, 5);
        lineage.confirm(lineage.claim(A));
        assert_eq!([A, Scope::Everything].map(|scope| lineage.claim(scope).token), [0, 0]);
    }

    #[test]
    fn later_changes_and_other_syncs_do_not_hide_a_loss() {
        let mut lineage = with_a_changed();
        lineage.follow(6);
        lineage.note_change(InodeId(2));
        assert_eq!([A, B, Scope::Everything].map(|scope| lineage.claim(scope).token), [5, 6, 5]);

        lineage.refute(lineage.claim(Scope::Everything));
        lineage.note_change(InodeId(1));
        lineage.confirm(lineage.claim(Scope::Everything));
        assert_eq!(lineage.claim(A).token, 5);

        lineage.refute(lineage.claim(A));
        assert_eq!(lineage.claim(A).token, 5);
        lineage.note_change(InodeId(1));
        assert_eq!(lineage.claim(A).token, 6);
    }

    #[test]
    fn a_second_crash_is_news_again() {
        let mut lineage = with_a_changed();
        lineage.follow(6);
        lineage.note_change(InodeId(1));
        assert!(lineage.refute(lineage.claim(A)));
        lineage.follow(7);
        lineage.note_change(InodeId(1));
        assert!(lineage.refute(lineage.claim(A)));
    }

    #[test]
    fn trimming_bounds_the_records_and_keeps_the_doubts() {
        let mut lineage = with_a_changed();
        lineage.follow(6);
        for ino in 2..4 * MOST_UNSYNCED as u64 {
            lineage.note_change(InodeId(ino));
            lineage.take_trim().into_iter().for_each(|claim| lineage.confirm(claim));
            assert!(lineage.unsynced.len() < MOST_UNSYNCED);
        }
        assert_eq!([A, Scope::Everything].map(|scope| lineage.claim(scope).token), [5, 5]);
    }
}
