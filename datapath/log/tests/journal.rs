//! A leader's log and its journal, with the file in memory.

use std::convert::Infallible;
use std::iter;
use std::sync::Arc;

use zf_log::{
    BLOCK_LEN, Commit, Compression, Effect, Entry, Epoch, Journal, JournalId, Journaled, KeyRing, Log, LogOptions,
    MasterKey, Need, Payload, Position, Salt, Sealer, SegmentKind, SegmentNo, scan_journal,
};

const ID: JournalId = JournalId(7);
const LEN: usize = 12 << 20;

fn master() -> MasterKey {
    MasterKey([1; 32].into())
}

fn keys() -> KeyRing {
    KeyRing::new(master(), [(Epoch(1), Salt([1; 16]))])
}

struct Leader {
    log: Log,
    sealer: Sealer,
    journal: Arc<Journal>,
    file: Vec<u8>,
    /// Where each record ends. Its body is its index.
    ends: Vec<Position>,
}

impl Leader {
    fn new() -> Self {
        let options = LogOptions { commit: Commit::Logged, unwritten_limit: 24 << 20, window_len: 0 };
        let (log, journal) = (Log::new(SegmentKind::Object, SegmentNo(0), &keys(), options), new_journal());
        log.rely_on_journals(&journal);
        Self { log, sealer: Sealer::new(&keys(), Compression::Lz4), journal, file: vec![0; LEN], ends: Vec::new() }
    }

    /// Appends a record, and asks for it as an fsync does.
    fn sync(&mut self, len: usize) -> Need {
        let noise = Vec::from_iter((0..len as u32 / 4).flat_map(|n| n.wrapping_mul(2_654_435_761).to_le_bytes()));
        let payload: Payload = noise.chunks(400_000).map(|part| self.sealer.seal_run(0, part)).collect();
        let end = self.log.append(&self.sealer.seal_record(&self.ends.len(), &payload), Effect::Grows).unwrap().end;
        self.ends.push(end);
        self.log.want(Need::Synced(end));
        Need::Synced(end)
    }

    fn write_journal(&mut self) {
        while let Some(Entry { offset, blocks }) = self.journal.next_entry(&self.log) {
            self.file[offset as usize..][..blocks.len()].copy_from_slice(&blocks);
            self.journal.entry_written();
        }
        self.log.journal_moved(None);
    }

    fn standby_has(&self, written: Position) {
        self.log.journal_moved(Some(Journaled { written, settled: self.log.head() }));
    }

    /// Returns whether anything was due.
    fn upload(&self) -> bool {
        iter::from_fn(|| self.log.next_batch()).map(|batch| self.log.batch_stored(batch.start)).count() > 0
    }

    /// The records that a recovery adds to the bucket's.
    fn recovered(&self, id: JournalId) -> Option<Vec<usize>> {
        let read = |offset, len| Ok::<_, Infallible>(self.file[offset as usize..].iter().take(len).copied().collect());
        let Ok(mirror) = scan_journal(id, Epoch(1), &master(), read);
        let (mut excerpt, keys) = (mirror.excerpt(self.log.gate().durable())?, keys());
        Some(iter::from_fn(|| excerpt.next_record(&keys)).map(|record| record.body).collect())
    }

    fn unstored(&self) -> Vec<usize> {
        (self.ends.partition_point(|end| *end <= self.log.gate().durable())..self.ends.len()).collect()
    }
}

fn new_journal() -> Arc<Journal> {
    Arc::new(Journal::new(ID, "journal".into(), LEN as u64, &master()))
}

#[test]
fn an_fsync_waits_for_both_journals_and_not_for_the_bucket() {
    let mut leader = Leader::new();
    let first = leader.sync(100);
    leader.write_journal();
    assert!(!leader.log.gate().admits(first));
    leader.standby_has(leader.log.head());
    assert!(leader.log.gate().admits(first) && !leader.log.gate().admits(Need::Durable(leader.log.head())));

    let second = leader.sync(100);
    leader.standby_has(leader.log.head());
    let _in_flight = leader.journal.next_entry(&leader.log).unwrap();
    leader.log.journal_moved(None);
    assert!(!leader.log.gate().admits(second) && !leader.upload());
    leader.log.store_what_was_synced();
    assert!(leader.upload() && leader.log.gate().admits(second));
}

#[test]
fn it_goes_to_the_bucket_when_a_journal_gives_up_or_reliance_ends() {
    let troubles: [fn(&mut Leader); 3] = [
        |leader| {
            leader.write_journal();
            leader.standby_has(Position(0));
        },
        |leader| {
            leader.standby_has(leader.log.head());
            leader.journal.next_entry(&leader.log).unwrap();
            // It never ends.
            leader.journal.fail(std::io::ErrorKind::TimedOut.into());
            leader.write_journal();
        },
        |leader| {
            leader.log.end_reliance();
            leader.write_journal();
            leader.standby_has(leader.log.head());
        },
    ];
    for trouble in troubles {
        let mut leader = Leader::new();
        let need = leader.sync(100);
        trouble(&mut leader);
        assert!(!leader.log.gate().admits(need));
        assert!(leader.upload() && leader.log.gate().admits(need));
    }
}

#[test]
fn the_bucket_follows_an_fsync_that_did_not_have_to_ask() {
    let mut leader = Leader::new();
    leader.sync(100);
    leader.log.cut();
    let later = leader.log.append(&leader.sealer.seal_record(&1, Payload::EMPTY), Effect::Grows).unwrap().end;
    leader.write_journal();
    leader.standby_has(later);
    assert!(leader.log.gate().admits(Need::Synced(later)) && leader.upload());
    leader.log.store_what_was_synced();
    assert!(leader.upload() && leader.log.gate().admits(Need::Durable(later)));
}

#[test]
fn the_ring_goes_round_and_always_has_what_the_bucket_lacks() {
    let mut leader = Leader::new();
    for round in 0..72 {
        leader.sync([0, 4000, 33_000, 2_500_000, 700_000][round % 5]);
        leader.write_journal();
        if round % 6 == 5 {
            assert_eq!(leader.recovered(ID), Some(leader.unstored()), "in round {round}");
            leader.upload();
        }
    }
    assert!(leader.log.appended() > 3 * LEN as u64);
    assert_eq!(leader.recovered(JournalId(8)), Some(Vec::new()));
}

#[test]
fn a_full_journal_keeps_what_it_has_and_goes_on_after_an_upload() {
    let mut leader = Leader::new();
    while leader.journal.progress().written >= leader.log.head() || leader.ends.is_empty() {
        leader.sync(500_000);
        leader.write_journal();
    }
    assert_eq!(leader.recovered(ID), Some((0..leader.ends.len() - 1).collect()));
    assert!(leader.upload() && leader.unstored().is_empty());
    leader.sync(500_000);
    leader.write_journal();
    assert_eq!(leader.recovered(ID), Some(vec![leader.ends.len() - 1]));
}

#[test]
fn a_torn_last_entry_is_dropped_but_damage_before_it_is_noticed() {
    let mut leader = Leader::new();
    for _ in 0..3 {
        leader.sync(0);
        leader.write_journal();
    }
    for (entry, expected) in [(1, None), (2, None), (3, Some(vec![0, 1]))] {
        leader.file[entry * BLOCK_LEN + 60] ^= 1;
        assert_eq!(leader.recovered(ID), expected, "with entry {entry} damaged");
        leader.file[entry * BLOCK_LEN + 60] ^= 1;
    }
}
