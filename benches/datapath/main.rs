//! The steps that every request or every write pays for: the codec, sealing, the append and the gate.

mod cores;

use std::hint::black_box;
use std::sync::Arc;

use bytes::BytesMut;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use zf_log::{
    Commit, Compression, Effect, Epoch, FRAME_LEN, KeyRing, Log, LogOptions, MasterKey, Need, Opener, Payload,
    Position, Salt, Sealer, SegmentKind, SegmentNo,
};
use zf_wire::{Data, Dialect, Envelope, Fid, Reply, Request, Stat, Tag};

/// About what the attributes and the receipt of a write take.
const METADATA: [u64; 16] = [u64::MAX >> 20; 16];

fn keys() -> Arc<KeyRing> {
    Arc::new(KeyRing::new(MasterKey([1; 32].into()), [(Epoch(1), Salt([2; 16]))]))
}

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    getrandom::fill(&mut bytes).expect("the kernel supplies random bytes");
    bytes
}

fn text(len: usize) -> Vec<u8> {
    const WORDS: [&str; 8] = ["log ", "frame ", "the ", "durable ", "of ", "position\n", "gate ", "record "];
    noise(len).into_iter().flat_map(|byte| WORDS[usize::from(byte) % WORDS.len()].bytes()).take(len).collect()
}

/// A log whose disk is infinitely large and fast.
struct NullDisk(Arc<Log>);

impl NullDisk {
    fn new(keys: &KeyRing, commit: Commit) -> Self {
        let log = Log::new(
            SegmentKind::File,
            SegmentNo(0),
            keys,
            LogOptions { commit, unwritten_limit: 8 << 20, window_len: 8 << 20 },
        );
        log.provisioned(SegmentNo::LAST);
        Self(Arc::new(log))
    }

    fn drain(&self) {
        while let Some(batch) = self.0.next_batch() {
            self.0.batch_stored(batch.start);
        }
    }
}

fn codec(c: &mut Criterion) {
    let mut frame = BytesMut::new();
    let write = Request::Write { fid: Fid(1), offset: 0, data: Data(&[0; 4096]) };
    write.encode(Tag(1), Dialect::Z, Envelope::default(), &mut frame);
    c.bench_function("codec/decode Twrite", |b| b.iter(|| Request::decode(black_box(&frame), Dialect::Z)));

    let mut out = BytesMut::new();
    c.bench_function("codec/encode Rgetattr", |b| {
        b.iter(|| {
            out.clear();
            black_box(Reply::Getattr { valid: 0, stat: Stat::default() }).encode(Tag(1), &mut out);
        });
    });
}

fn sealing(c: &mut Criterion) {
    let keys = keys();
    let (mut sealer, mut opener) = (Sealer::new(&keys, Compression::Zstd(1)), Opener::new(keys.clone()));
    let mut group = c.benchmark_group("sealing");
    for (kind, make) in [("noise", noise as fn(usize) -> Vec<u8>), ("text", text)] {
        for len in [4096, FRAME_LEN] {
            let (data, mut payload) = (make(len), Payload::default());
            group.throughput(Throughput::Bytes(len as u64));
            group.bench_function(BenchmarkId::new(format!("seal {kind}"), len), |b| {
                b.iter(|| sealer.seal_inline(0, black_box(&data), &mut payload));
            });

            sealer.seal_inline(0, &data, &mut payload);
            let log = NullDisk::new(&keys, Commit::Logged).0;
            let placed = log.append(&sealer.seal_record(&(), &payload), Effect::Grows).expect("the log is empty");
            let frame = payload.frames()[0].placed_at(placed.payload);
            let stored = log.read_recent(frame.position(), frame.stored_len()).expect("it was just appended");
            group.bench_function(BenchmarkId::new(format!("open {kind}"), len), |b| {
                b.iter(|| opener.open(&frame, black_box(&stored)).expect("the frame is intact"));
            });
        }
    }
    group.finish();
    c.bench_function("sealing/metadata", |b| {
        b.iter(|| sealer.seal_record(black_box(&METADATA), Payload::EMPTY).metadata_len());
    });
}

fn append(c: &mut Criterion) {
    let keys = keys();
    let mut sealer = Sealer::new(&keys, Compression::Zstd(1));
    let mut small = Payload::default();
    sealer.seal_inline(0, &noise(4096), &mut small);
    let large: Payload = (0..4).map(|_| sealer.seal_run(0, &noise(256 << 10))).collect();
    for (name, payload) in [("metadata", Payload::EMPTY), ("4 KiB", &small), ("1 MiB", &large)] {
        let (disk, record) = (NullDisk::new(&keys, Commit::Logged), sealer.seal_record(&METADATA, payload));
        c.bench_function(&format!("append/{name}"), |b| {
            b.iter(|| {
                disk.0.append(&record, Effect::Grows).expect("the disk keeps up");
                disk.drain();
            });
        });
    }
}

fn gate(c: &mut Criterion) {
    let keys = keys();
    let (disk, mut sealer) = (NullDisk::new(&keys, Commit::Durable), Sealer::new(&keys, Compression::Lz4));
    c.bench_function("gate/check", |b| b.iter(|| disk.0.gate().admits(black_box(Need::Committed(Position(1))))));

    let record = sealer.seal_record(&METADATA, Payload::EMPTY);
    c.bench_function("gate/append, batch and release", |b| {
        b.iter(|| {
            let end = disk.0.append(&record, Effect::Grows).expect("the disk keeps up").end;
            disk.0.want_durable(end);
            disk.drain();
            assert!(disk.0.gate().admits(Need::Committed(end)));
        });
    });
}

criterion_group!(benches, codec, sealing, append, gate, cores::log_lock, cores::mutations);
criterion_main!(benches);
