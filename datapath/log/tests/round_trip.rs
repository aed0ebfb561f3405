//! Records through the log, onto a disk in memory, and back through the scan.

use std::collections::HashSet;
use std::sync::Arc;

use zf_log::{
    BLOCK_LEN, Commit, Compression, Effect, Epoch, FrameRef, KeyRing, Log, LogOptions, MasterKey, Need, Opener,
    Payload, Position, Refusal, SEGMENT_LEN, Salt, ScanError, Sealer, SegmentKind, SegmentNo, SegmentScan,
};

struct Rig {
    keys: Arc<KeyRing>,
    log: Log,
    sealer: Sealer,
    segments: Vec<Vec<u8>>,
}

impl Rig {
    fn new(segments: u64, compression: Compression) -> Self {
        Self::of(SegmentKind::File, segments, compression)
    }

    fn of(kind: SegmentKind, segments: u64, compression: Compression) -> Self {
        let keys = Arc::new(KeyRing::new(MasterKey([1; 32].into()), [(Epoch(1), Salt([2; 16]))]));
        let options = LogOptions { commit: Commit::Logged, unwritten_limit: 8 << 20, window_len: 1 << 20 };
        let log = Log::new(kind, SegmentNo(0), &keys, options);
        if kind == SegmentKind::File {
            // The last is only for making room.
            log.provisioned(SegmentNo(segments + 1));
        }
        Self { sealer: Sealer::new(&keys, compression), keys, log, segments: vec![Vec::new(); segments as usize + 1] }
    }

    fn append(&mut self, body: u32, data: &[u8], effect: Effect) -> Result<Vec<FrameRef>, Refusal> {
        let mut payload = Payload::default();
        if data.len() < 100_000 {
            self.sealer.seal_inline(7, data, &mut payload);
        } else {
            payload = data.chunks(100_000).map(|part| self.sealer.seal_run(7, part)).collect();
        }
        let placed = self.log.append(&self.sealer.seal_record(&body, &payload), effect)?;
        Ok(payload.frames().iter().map(|frame| frame.placed_at(placed.payload)).collect())
    }

    fn sync(&mut self) -> Position {
        let end = self.log.cut();
        while let Some(batch) = self.log.next_batch() {
            assert!(batch.blocks.iter().all(|blocks| blocks.as_ptr().align_offset(BLOCK_LEN) == 0));
            let segment = &mut self.segments[batch.start.segment().0 as usize];
            segment.truncate(batch.start.offset() as usize);
            assert_eq!(segment.len() as u64, batch.start.offset());
            batch.blocks.iter().for_each(|blocks| segment.extend_from_slice(blocks));
            assert!(segment.len() as u64 <= SEGMENT_LEN);
            self.log.batch_stored(batch.start);
        }
        end
    }

    fn read(&self, frames: &[FrameRef]) -> Vec<u8> {
        let mut opener = Opener::new(self.keys.clone());
        let open = |frame: &FrameRef| {
            let (at, len) = (frame.position(), frame.stored_len());
            let on_disk = || self.segments[at.segment().0 as usize][at.offset() as usize..][..len].to_vec().into();
            opener.open(frame, &self.log.read_recent(at, len).unwrap_or_else(on_disk)).unwrap()
        };
        frames.iter().map(open).collect::<Vec<_>>().concat()
    }

    fn bodies(&self) -> Result<Vec<u32>, ScanError> {
        let (mut bodies, mut end) = (Vec::new(), Position(0));
        for (number, bytes) in self.segments.iter().enumerate() {
            let start = SegmentNo(number as u64).start();
            let mut scan = SegmentScan::new(self.log.kind(), bytes, start, &self.keys, Epoch(1))?;
            if end == start {
                bodies.extend(std::iter::from_fn(|| scan.next_batch::<u32>()).flatten().map(|record| record.body));
                end = scan.position();
            }
            scan.check_ends_at(end)?;
        }
        Ok(bodies)
    }
}

fn noise(len: usize, mut state: u64) -> Vec<u8> {
    let next = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 32) as u32
    };
    let mut bytes: Vec<u8> = std::iter::repeat_with(next).take(len.div_ceil(4)).flat_map(u32::to_le_bytes).collect();
    bytes.truncate(len);
    bytes
}

#[test]
fn records_of_every_size_come_back_in_order_across_segments() {
    for compression in [Compression::Zstd(1), Compression::Lz4] {
        let mut rig = Rig::new(2, compression);
        let samples = [0, 1, 300, 4000, 33_000, 99_999, 2_000_000].map(|len| [noise(len, 1), b"ab".repeat(len / 2)]);
        let mut written = Vec::new();
        for (body, data) in (0..).zip(samples.iter().flatten().cycle().take(240)) {
            let frames = rig.append(body, data, Effect::Grows).unwrap();
            assert_eq!(&rig.read(&frames), data, "from the window");
            written.push((frames, data));
            if body % 5 == 0 {
                rig.sync();
            }
        }
        assert_eq!(rig.sync().segment(), SegmentNo(1));
        assert_eq!(rig.bodies().unwrap(), (0..240).collect::<Vec<_>>());
        assert!(written.iter().all(|(frames, data)| rig.read(frames) == **data));
    }
}

#[test]
fn a_trailer_fits_after_records_of_any_length() {
    let mut rig = Rig::new(1, Compression::Lz4);
    for len in 3900..4200 {
        rig.append(len, &noise(len as usize, 2), Effect::Grows).unwrap();
        rig.sync();
    }
    assert_eq!(rig.bodies().unwrap(), (3900..4200).collect::<Vec<_>>());
}

#[test]
fn damage_is_a_torn_tail_in_the_last_batch_and_corruption_before_it() {
    let mut rig = Rig::new(1, Compression::Lz4);
    let ends = [0, 1, 2].map(|body| {
        rig.append(body, &noise(6000, 3), Effect::Grows).unwrap();
        rig.sync().offset() as usize
    });
    for offset in (0..ends[2]).step_by(512).filter(|offset| offset % ends[0] < 6000).map(|offset| offset + 20) {
        rig.segments[0][offset] ^= 1;
        if offset < ends[1] {
            assert!(matches!(rig.bodies(), Err(ScanError::Corrupt { .. })), "at {offset}");
        } else {
            assert_eq!(rig.bodies().unwrap(), [0, 1], "at {offset}");
        }
        rig.segments[0][offset] ^= 1;
    }
}

#[test]
fn records_that_change_places_are_refused() {
    let mut rig = Rig::new(1, Compression::Lz4);
    let ends = [0, 1, 2].map(|body| rig.append(body, &[], Effect::Grows).map(|_| rig.log.head().0 as usize).unwrap());
    rig.sync();
    assert_eq!(rig.bodies().unwrap(), [0, 1, 2]);
    rig.segments[0][ends[0]..ends[2]].rotate_left(ends[1] - ends[0]);
    assert_eq!(rig.bodies().unwrap(), []);
}

#[test]
fn a_frame_opens_only_through_its_own_pointer() {
    let mut rig = Rig::new(1, Compression::Lz4);
    let mut stored = HashSet::new();
    let mut frames = Vec::new();
    for _ in 0..3 {
        rig.sealer = Sealer::new(&rig.keys, Compression::Lz4);
        for _ in 0..3 {
            let frame = rig.append(0, b"the same data", Effect::Grows).unwrap()[0];
            assert!(
                stored.insert(rig.log.read_recent(frame.position(), frame.stored_len()).unwrap()),
                "a nonce recurred"
            );
            frames.push(frame);
        }
    }
    let mut opener = Opener::new(rig.keys.clone());
    assert!(frames.iter().all(|frame| stored.iter().filter(|bytes| opener.open(frame, bytes).is_ok()).count() == 1));
}

#[test]
fn the_gate_opens_only_when_the_batch_is_durable() {
    let mut rig = Rig::new(1, Compression::Lz4);
    rig.append(0, b"data", Effect::Grows).unwrap();
    let (log, end) = (&rig.log, rig.log.head());
    assert!(log.gate().admits(Need::Committed(end)));
    assert!(log.next_batch().is_none(), "nobody has asked for it");

    log.want_durable(end);
    assert!(log.next_batch().is_some() && log.next_batch().is_none());
    assert!(!log.gate().admits(Need::Durable(end)));
    log.batch_stored(Position(0));
    assert!(log.gate().admits(Need::Durable(end)));

    log.gate().shut();
    assert!(!log.gate().admits(Need::Durable(end)) && !log.gate().admits(Need::Committed(end)));
}

#[test]
fn objects_are_durable_only_up_to_the_first_gap() {
    let mut rig = Rig::of(SegmentKind::Object, 9, Compression::Lz4);
    let mut sync = |body| {
        rig.append(body, b"data", Effect::Grows).unwrap();
        rig.log.want_durable(rig.log.head());
        rig.log.next_batch().map(|batch| batch.start)
    };
    let starts: Vec<_> = (0..6).map(&mut sync).collect();
    let start = |number| SegmentNo(number).start();
    assert_eq!(starts, [Some(start(0)), Some(start(1)), Some(start(2)), Some(start(3)), None, None]);

    for (stored, durable) in [(2, 0), (1, 0), (0, 3), (3, 4)] {
        rig.log.batch_stored(start(stored));
        assert_eq!(rig.log.gate().durable(), start(durable));
    }
    rig.log.batch_stored(rig.log.next_batch().unwrap().start);
    assert!(rig.log.gate().admits(Need::Durable(rig.log.head())), "the last two share an object");
}

#[test]
fn a_lost_object_is_noticed_if_a_later_one_knew_it_durable() {
    let mut rig = Rig::of(SegmentKind::Object, 4, Compression::Lz4);
    for body in 0..4 {
        rig.append(body, b"data", Effect::Grows).unwrap();
        // The last two are on their way together.
        let _end = if body == 2 { rig.log.cut() } else { rig.sync() };
    }
    assert_eq!(rig.bodies().unwrap(), [0, 1, 2, 3]);
    rig.segments[2].clear();
    assert_eq!(rig.bodies().unwrap(), [0, 1]);
    rig.segments[1].clear();
    assert!(matches!(rig.bodies(), Err(ScanError::Corrupt { .. })));
}

#[test]
fn writers_wait_for_the_disk_and_removals_outlast_its_space() {
    let (mut rig, data) = (Rig::new(1, Compression::Lz4), noise(90_000, 4));
    let fill = |rig: &mut Rig| (0..).take_while(|&body| rig.append(body, &data, Effect::Grows).is_ok()).count();
    assert!((102..107).contains(&fill(&mut rig)), "8 MiB may be unwritten, and an eighth more for inline records");
    while {
        rig.sync();
        fill(&mut rig) > 0
    } {}
    assert_eq!(rig.append(0, &data, Effect::Grows), Err(Refusal::Busy));
    rig.log.set_disk_full(true);
    assert_eq!(rig.append(0, &data, Effect::Grows), Err(Refusal::DiskFull));

    let (room, mut rescued) = (rig.log.rescue_room(), 0);
    while rig.append(0, &data, Effect::Rescues).is_ok() {
        rescued += data.len() as u64;
        rig.sync();
    }
    assert!(rescued > room / 100 * 95 && rescued <= room && room > 30 << 20, "{rescued} of {room}");
    assert!(rig.append(0, &data, Effect::Shrinks).is_ok());
}

#[test]
fn what_can_shrink_is_compressed() {
    let mut rig = Rig::new(1, Compression::Zstd(1));
    let mut stored_len = |data: &[u8]| rig.append(0, data, Effect::Grows).unwrap()[0].stored_len();
    assert!(stored_len(&noise(1000, 5).repeat(8)) < 2000, "noise that repeats");
    assert_eq!(stored_len(&noise(8000, 6)), 8016);
    assert!(stored_len(&b"some text ".repeat(800)) < 200, "text right after noise");
}
