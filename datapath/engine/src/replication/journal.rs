//! One ring's writes to the node's journal. On a leader, whichever core finds an entry due writes it.

use zf_log::{Journal, Journalable};

use crate::durable::DurableWriter;
use crate::ring::{Done, Ring, Token};

/// No client's key or segment's number is this high.
pub(crate) const JOURNAL_TOKEN: Token = Token(usize::MAX - 1);

/// Every call must name the same journal.
pub(super) struct JournalIo<H>(Option<DurableWriter<H>>);

impl<H: Clone> JournalIo<H> {
    pub fn new() -> Self {
        Self(None)
    }

    /// Returns whether the journal has settled a request without writing.
    #[inline]
    pub fn start(&mut self, ring: &mut impl Ring<Handle = H>, journal: &Journal, source: &impl Journalable) -> bool {
        let mut has_settled = false;
        while journal.is_due() {
            let Some(entry) = journal.next_entry(source) else {
                has_settled = true;
                continue;
            };
            let writer = self.0.get_or_insert_with(|| DurableWriter::new(JOURNAL_TOKEN, journal.path().into()));
            writer.write(ring, entry.offset, vec![entry.blocks]);
        }
        has_settled
    }

    pub fn complete(&mut self, ring: &mut impl Ring<Handle = H>, journal: &Journal, done: Done<H>) {
        match self.0.as_mut().expect("an entry is being written").complete(ring, done) {
            Ok(false) => {}
            Ok(true) => journal.entry_ended(Ok(())),
            Err(error) => {
                self.0 = None;
                journal.entry_ended(Err(error));
            }
        }
    }

    pub fn is_busy(&self) -> bool {
        self.0.as_ref().is_some_and(DurableWriter::is_busy)
    }
}
