//! What a cached request costs a core, in counts that no machine's speed changes: allocations, ring operations and copies.
//!
//! The real server runs in this process, over a ring and an allocator that count.

mod counting;

use std::sync::Arc;

use zf_config::Config;
use zf_engine::{Endpoint, Listener};
use zf_harness::{Client, ROOT, Site};
use zf_wire::{Dialect, Fid};

use self::counting::{Costs, CountingAllocator, CountingRing, Counts};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

const REQUESTS: u32 = 500;
const LARGE: usize = 128 << 10;

struct Rig {
    client: Client,
    file: Fid,
    counts: Arc<Counts>,
}

impl Rig {
    /// The file has `LARGE` bytes, which are cached.
    fn run(test: impl FnOnce(&mut Self)) {
        let site = Site::new(env!("CARGO_BIN_EXE_zerofs-fast"));
        let config = Config::load(&site.config_file()).unwrap();
        let listeners = [Listener::bind(Endpoint::Tcp(config.addresses[0])).unwrap()];
        let (runtime, outside) = (zerofs_fast::control_plane().unwrap(), zerofs_fast::system());
        let (admin, counts) = (Default::default(), Arc::<Counts>::default());
        let new_ring = {
            let counts = counts.clone();
            move || CountingRing::new(counts.clone())
        };
        let server = runtime.block_on(zerofs_fast::Server::start(&config, &listeners, &admin, &outside, new_ring));

        let mut client = Client::attach(&listeners[0].endpoint().to_string(), Dialect::Z, 0);
        let file = client.create(ROOT, "file", 0o644).unwrap();
        client.write(file, 0, &noise(LARGE)).and_then(|()| client.fsync(file)).unwrap();
        test(&mut Self { client, file, counts });
        runtime.block_on(server.unwrap().stop()).unwrap();
    }

    /// For each request, once buffers have grown to their working size.
    fn costs_of(&mut self, mut request: impl FnMut(&mut Client, Fid, u64)) -> Costs {
        let mut repeat = |numbers: std::ops::Range<u32>| {
            numbers.for_each(|number| request(&mut self.client, self.file, number.into()));
            self.counts.take().per(REQUESTS)
        };
        repeat(0..REQUESTS);
        repeat(REQUESTS..2 * REQUESTS)
    }
}

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    getrandom::fill(&mut bytes).unwrap();
    bytes
}

/// What is spent now and then, as on a new buffer for the log, must vanish in the rounding.
#[track_caller]
fn assert_costs(costs: Costs, most_bytes: f64) {
    // compio allocates each operation, and the list of a send's parts.
    let counts = [costs.allocations, costs.driver_allocations, costs.operations];
    assert_eq!(counts.map(f64::round), [0.0, 3.0, 2.0], "{costs:?}");
    assert!(costs.allocated_bytes <= most_bytes, "{costs:?}");
}

#[test]
fn a_getattr_is_one_receive_and_one_send() {
    Rig::run(|rig| assert_costs(rig.costs_of(|client, file, _| _ = client.stat(file).unwrap()), 256.0));
}

#[test]
fn a_small_read_allocates_no_more_than_a_getattr() {
    Rig::run(|rig| {
        let read = |client: &mut Client, file, n| drop(client.read(file, n * 7 % 32 * 4096, 4096).unwrap());
        assert_costs(rig.costs_of(read), 256.0);
    });
}

#[test]
fn a_large_read_is_sent_from_the_cache() {
    Rig::run(|rig| {
        let costs = rig.costs_of(|client, file, _| drop(client.read(file, 0, LARGE as u32).unwrap()));
        assert!(costs.allocated_bytes < 2048.0, "{costs:?}");
        let sent = [(); 2].map(|()| (rig.client.read(rig.file, 0, LARGE as u32).unwrap(), rig.counts.last_sent()).1);
        let shared =
            sent[0].iter().filter(|one| sent[1].iter().any(|other| one.as_ptr_range() == other.as_ptr_range()));
        assert!(shared.map(|part| part.len()).sum::<usize>() >= LARGE / 2, "two replies have data of their own");
    });
}

#[test]
fn a_small_write_takes_memory_only_in_the_log() {
    Rig::run(|rig| {
        let data = noise(4096);
        let write = |client: &mut Client, file, n| client.write(file, n * 7 % 32 * 4096, &data).unwrap();
        assert_costs(rig.costs_of(write), 1.5 * 4096.0);
    });
}
