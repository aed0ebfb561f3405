//! Records from a leader's log, through a channel into a mirror, and from there into a successor's log.

use std::iter;

use bytes::{Bytes, BytesMut};
use zf_log::{
    Channel, ChannelError, Commit, Compression, Effect, Epoch, FrameRef, KeyRing, Label, Log, LogOptions, MasterKey,
    Mirror, MirrorError, Need, Opener, Payload, Position, Salt, ScannedRecord, Sealer, SegmentKind, SegmentNo,
    SegmentScan, Side,
};

fn master() -> MasterKey {
    MasterKey([1; 32].into())
}

fn keys(epochs: u8) -> KeyRing {
    KeyRing::new(master(), (1..=epochs).map(|epoch| (Epoch(epoch.into()), Salt([epoch; 16]))))
}

fn log(keys: &KeyRing, first: SegmentNo, unwritten_limit: usize) -> Log {
    Log::new(SegmentKind::Object, first, keys, LogOptions { commit: Commit::Logged, unwritten_limit, window_len: 0 })
}

fn data(body: u32) -> Vec<u8> {
    let (len, mut state) = ([0, 1, 4000, 33_000, 700_000][body as usize % 5], body);
    iter::repeat_with(|| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 24) as u8
    })
    .take(len)
    .collect()
}

struct Pair {
    log: Log,
    sealer: Sealer,
    mirror: Mirror,
}

impl Pair {
    fn new() -> Self {
        let keys = keys(1);
        let sealer = Sealer::new(&keys, Compression::Lz4);
        Self { log: log(&keys, SegmentNo(0), 12 << 20), sealer, mirror: Mirror::new(Epoch(1), usize::MAX) }
    }

    /// Returns where the record ends.
    fn append(&mut self, body: u32) -> Position {
        let (data, mut payload) = (data(body), Payload::default());
        if data.len() < 100_000 {
            self.sealer.seal_inline(0, &data, &mut payload);
        } else {
            payload = data.chunks(400_000).map(|part| self.sealer.seal_run(0, part)).collect();
        }
        self.log.append(&self.sealer.seal_record(&body, &payload), Effect::Grows).unwrap().end
    }

    fn store_all(&self) {
        self.log.cut();
        iter::from_fn(|| self.log.next_batch()).for_each(|batch| self.log.batch_stored(batch.start));
    }

    fn ship(&self, limit: usize) {
        let feed = self.mirror.new_feed();
        for (label, bytes) in self.log.shipment(self.mirror.progress().accepted, limit) {
            self.log.standby_accepted(self.mirror.accept(feed, label, bytes).unwrap().0);
        }
    }

    fn mirrored(&self, from: Position) -> Option<Vec<u32>> {
        let (mut excerpt, keys) = (self.mirror.excerpt(from)?, keys(1));
        Some(iter::from_fn(|| excerpt.next_record(&keys)).map(|record| record.body).collect())
    }
}

#[test]
fn a_connected_gate_admits_what_the_standby_or_storage_has() {
    let mut pair = Pair::new();
    let solo = pair.append(0);
    assert!(pair.log.gate().admits(Need::Committed(solo)));
    assert_eq!(pair.log.await_standby(), solo);

    let shipped = pair.append(1);
    assert!(!pair.log.gate().admits(Need::Committed(shipped)));
    pair.ship(usize::MAX);
    assert!(pair.log.gate().admits(Need::Committed(shipped)));
    assert!(!pair.log.gate().admits(Need::Durable(shipped)));

    let stored = pair.append(2);
    pair.store_all();
    assert!(pair.log.gate().admits(Need::Committed(stored)));

    let neither = pair.append(3);
    assert!(!pair.log.gate().admits(Need::Committed(neither)));
    pair.log.go_solo();
    assert!(pair.log.gate().admits(Need::Committed(neither)));
}

#[test]
fn a_mirror_shows_whole_records_however_the_bytes_arrive() {
    let mut pair = Pair::new();
    let ends: Vec<Position> = (0..30).map(|body| pair.append(body)).collect();
    assert!(ends[29].segment() > SegmentNo(0));
    while pair.mirror.progress().accepted < pair.log.end() {
        // A prime, so that the cuts fall anywhere in a record.
        pair.ship(9973);
        let whole = ends.partition_point(|end| *end <= pair.mirror.progress().accepted) as u32;
        assert_eq!(pair.mirrored(Position(0)).unwrap(), Vec::from_iter(0..whole));
    }
    assert_eq!(pair.mirrored(ends[27]).unwrap(), [28, 29]);
}

#[test]
fn a_mirror_skips_only_what_storage_has() {
    let mut pair = Pair::new();
    pair.append(0);
    pair.ship(usize::MAX);
    pair.append(1);
    pair.log.cut();
    pair.append(2);

    let (next, feed) = (SegmentNo(1).start(), pair.mirror.new_feed());
    let (label, bytes) = pair.log.shipment(next, usize::MAX).remove(0);
    assert!(matches!(pair.mirror.accept(feed, label, bytes), Err(MirrorError::Gap { .. })));
    assert_eq!(pair.mirrored(Position(0)).unwrap(), [0], "a refusal loses nothing");

    pair.log.batch_stored(pair.log.next_batch().unwrap().start);
    pair.ship(usize::MAX);
    assert_eq!(pair.mirrored(Position(0)), None);
    assert_eq!(pair.mirrored(next).unwrap(), [2]);
}

#[test]
fn a_mirror_keeps_what_is_not_both_durable_and_applied_and_heeds_one_feed() {
    let mut pair = Pair::new();
    pair.append(0);
    let next = pair.log.cut();
    let end = pair.append(1);
    pair.ship(usize::MAX);

    pair.mirror.applied_through(end);
    assert_eq!(pair.mirrored(Position(0)).unwrap(), [0, 1]);
    pair.mirror.leader_has(next, Position(0));
    assert_eq!((pair.mirrored(Position(0)), pair.mirrored(next)), (None, Some(vec![1])));

    pair.append(2);
    let (ended, (label, bytes)) = (pair.mirror.new_feed(), pair.log.shipment(end, usize::MAX).remove(0));
    pair.mirror.new_feed();
    assert_eq!(pair.mirror.accept(ended, label, bytes).unwrap_err(), MirrorError::Detached);
}

#[test]
fn a_successor_stores_the_tail_at_its_positions_under_its_own_key() {
    let mut pair = Pair::new();
    pair.append(0);
    pair.store_all();
    let mut ends: Vec<Position> = (1..25).map(|body| pair.append(body)).collect();
    pair.ship(usize::MAX);
    pair.log.cut();
    ends.push(pair.append(25));
    pair.ship(usize::MAX);
    // The leader dies in the middle of this one.
    pair.append(29);
    pair.ship(1);

    // With less memory, it would have cut its own segments elsewhere.
    let (keys, first) = (std::sync::Arc::new(keys(2)), SegmentNo(1));
    let successor = log(&keys, first, 1 << 20);
    successor.inherit(pair.mirror.excerpt(first.start()).unwrap(), &keys);

    let (mut found, mut opener) = (Vec::new(), Opener::new(keys.clone()));
    while let Some(batch) = successor.next_batch() {
        let bytes = batch.blocks.concat();
        let mut scan = SegmentScan::new(SegmentKind::Object, &bytes, batch.start, &keys, Epoch(2)).unwrap();
        for ScannedRecord { body, frames, placed } in scan.next_batch::<u32>().unwrap() {
            let open = |frame: FrameRef| {
                opener.open(&frame, &bytes[frame.position().offset() as usize..][..frame.stored_len()]).unwrap()
            };
            let read: Vec<Bytes> = frames.iter().map(|frame| frame.placed_at(placed.payload)).map(open).collect();
            assert!(read.concat() == data(body));
            found.push((body, placed.end));
        }
    }
    assert_eq!(found, Vec::from_iter((1..).zip(ends)));
}

#[test]
fn a_channel_refuses_frames_that_are_damaged_repeated_reflected_or_foreign() {
    let channel = |key: &MasterKey, salt, side| Channel::new(key, Salt([1; 16]), Salt([salt; 16]), side);
    let label = Label { after: Position(1), start: Position(2), durable: Position(3) };
    let mut frame = Vec::new();
    channel(&master(), 2, Side::Dialer).outbound.seal(&label, b"bulk", &mut frame);
    frame.extend(b"bulk");
    let open = |channel: &mut Channel, bytes: &[u8]| {
        let opened = channel.inbound.open::<Label>(&mut BytesMut::from(bytes));
        opened.map(|opened| opened.map(|(label, bulk)| (label.start, bulk)))
    };

    let mut listener = channel(&master(), 2, Side::Listener);
    assert!(matches!(open(&mut listener, &frame[..frame.len() - 1]), Ok(None)));
    assert_eq!(open(&mut listener, &frame).unwrap(), Some((label.start, "bulk".into())));
    let strangers = [
        channel(&master(), 2, Side::Dialer),
        channel(&master(), 3, Side::Listener),
        channel(&MasterKey([9; 32].into()), 2, Side::Listener),
    ];
    for mut channel in strangers.into_iter().chain([listener]) {
        assert!(matches!(open(&mut channel, &frame), Err(ChannelError::NotAuthentic)));
    }
    for index in 0..frame.len() {
        let mut damaged = frame.clone();
        damaged[index] ^= 0x10;
        assert!(!matches!(open(&mut channel(&master(), 2, Side::Listener), &damaged), Ok(Some(_))), "byte {index}");
    }
}

#[test]
fn a_mirror_is_bounded_but_is_never_filled_by_what_is_durable() {
    let bytes = Bytes::from(vec![0; 8 << 20]);
    let accepted_segments = |is_durable: bool| {
        let mirror = Mirror::new(Epoch(1), usize::MAX);
        let feed = mirror.new_feed();
        let label = |start| Label {
            after: mirror.progress().accepted,
            start,
            durable: if is_durable { start } else { Position(0) },
        };
        (0..100)
            .take_while(|&segment| mirror.accept(feed, label(SegmentNo(segment).start()), bytes.clone()).is_ok())
            .count()
    };
    assert_eq!((accepted_segments(true), accepted_segments(false)), (100, 17));
}

#[test]
fn a_standby_is_a_required_copy_only_while_it_is_relied_on() {
    let mut pair = Pair::new();
    pair.log.require_standby();
    pair.log.await_standby();
    let end = pair.append(1);
    let (log, need) = (&pair.log, pair.log.gate().need(zf_log::Claim::Done, end));
    log.standby_accepted(end);
    assert!(!log.gate().admits(need));
    assert_eq!(log.rely_on_standby(true), None);
    assert!(log.gate().admits(need) && log.next_batch().is_none());

    assert_eq!(log.rely_on_standby(false), Some(end));
    assert!(!log.gate().admits(need));
    log.batch_stored(log.next_batch().expect("the bucket has been asked").start);
    assert!(log.gate().admits(need));
}

#[test]
fn a_large_frame_is_shipped_and_stored_from_where_it_was_sealed() {
    let mut pair = Pair::new();
    let payload: Payload = [pair.sealer.seal_run(0, &data(4))].into_iter().collect();
    let placed = pair.log.append(&pair.sealer.seal_record(&(), &payload), Effect::Grows).unwrap();
    let sealed = pair.log.read_recent(placed.payload, 700_000).unwrap();
    let len_in_place = |parts: Vec<Bytes>| -> usize {
        parts.iter().filter(|part| sealed.as_ptr_range().contains(&part.as_ptr())).map(Bytes::len).sum()
    };
    let shipped = pair.log.shipment(Position(0), usize::MAX).into_iter().map(|(_, bytes)| bytes).collect();
    pair.log.cut();
    assert!(len_in_place(shipped) >= sealed.len());
    assert!(len_in_place(pair.log.next_batch().unwrap().blocks) >= sealed.len());
}

#[test]
fn bulk_writers_give_way_to_small_records_and_for_a_while_to_syncs() {
    let mut pair = Pair::new();
    let payload: Payload = [pair.sealer.seal_run(0, &data(4))].into_iter().collect();
    let fill = |pair: &mut Pair| {
        let record = pair.sealer.seal_record(&(), &payload);
        let count = iter::from_fn(|| pair.log.append(&record, Effect::Grows).ok()).count();
        pair.append(2);
        pair.store_all();
        count
    };
    let usual = fill(&mut pair);
    pair.log.favour_syncs();
    let counts = Vec::from_iter((0..20).map(|_| fill(&mut pair)));
    assert!(counts[0] <= usual / 6 && counts[19] == usual, "{usual}, then {counts:?}");
}
