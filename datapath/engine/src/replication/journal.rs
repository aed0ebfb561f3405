//! One ring's writes to the node's journal. On a leader, whichever core finds an entry due writes it.

use bytes::Bytes;
use zf_log::{Journal, Journalable};

use crate::durable::{DurableWriter, is_shortage};
use crate::ring::{Done, Ring, Token};

/// No client's key or segment's number is this high.
pub(crate) const JOURNAL_TOKEN: Token = Token(usize::MAX - 1);

/// Every call must name the same journal.
pub(super) struct JournalIo<H> {
    writer: Option<DurableWriter<H>>,
    in_flight: Option<Bytes>,
}

impl<H: Clone> JournalIo<H> {
    pub fn new() -> Self {
        Self { writer: None, in_flight: None }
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
            let writer = self.writer.get_or_insert_with(|| DurableWriter::new(JOURNAL_TOKEN, journal.path().into()));
            writer.write(ring, entry.offset, vec![entry.blocks.clone()]);
            self.in_flight = Some(entry.blocks);
        }
        has_settled
    }

    pub fn complete(&mut self, ring: &mut impl Ring<Handle = H>, journal: &Journal, done: Done<H>) {
        let was_opening = matches!(done, Done::Opened(_));
        match self.writer.as_mut().expect("an entry is being written").complete(ring, done) {
            Ok(false) => return,
            Ok(true) => journal.entry_written(),
            Err(error) => {
                if !(was_opening && is_shortage(&error)) {
                    journal.fail(error);
                }
                journal.entry_dropped();
                self.writer = None;
            }
        }
        self.in_flight = None;
    }

    pub fn is_busy(&self) -> bool {
        self.in_flight.is_some()
    }
}

impl<H> Drop for JournalIo<H> {
    /// A core does not wait for a disk that hangs, and the kernel may yet read the buffer.
    fn drop(&mut self) {
        std::mem::forget(self.in_flight.take());
    }
}
