//! Clients outrun the store. They slow down, and the server stays within its budget.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, thread};

use zf_harness::{ROOT, Server};
use zf_test_s3::Action;

use crate::kit::{KIB, MIB, Mount, Op, Rng, Setup};
use crate::support::{Volume, within};

/// What the documentation allows beyond `memory_size_gb`.
const OVERHEAD: usize = 150_000_000;

fn assert_peak_within(server: &Server, memory_gb: f64) {
    let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    let peak = kibibytes.trim().parse::<usize>().unwrap() * KIB;
    eprintln!("the peak was {} MB for a budget of {memory_gb} GB", peak / 1_000_000);
    assert!(peak <= (memory_gb * 1e9) as usize + OVERHEAD);
}

#[test]
fn writers_wait_while_the_store_is_paused() {
    const LEN: usize = 256 * MIB;
    let (mut volume, setup) = (Volume::new(), Setup { memory_gb: 0.05, ..Setup::ROOMY });
    let mut running = volume.node(setup).without_disk_cache().start();
    volume.add(&mut running, "file", KIB);
    let (hold, written) = (running.node.hold(|_| true), AtomicUsize::new(0));
    thread::scope(|scope| {
        scope.spawn(|| {
            while written.load(Ordering::SeqCst) < LEN {
                volume.write(&mut running, "file", 0, MIB);
                written.fetch_add(MIB, Ordering::SeqCst);
            }
        });
        let mut last = 0;
        while within(Duration::from_secs(1), || written.load(Ordering::SeqCst) > last) {
            last = written.load(Ordering::SeqCst);
        }
        hold.release();
        assert!(last < 50_000_000, "{last} bytes were accepted");
    });
    volume.run(&mut running, [Op::Fsync]);
    assert_peak_within(&running.server, setup.memory_gb);
    running.kill();
    volume.assert_intact();
}

fn flood(files: usize, memory_gb: f64) {
    const CLIENTS: usize = 4;
    const FILES_PER_DIR: usize = 1000;
    let (volume, setup) = (Volume::new(), Setup { memory_gb, ..Setup::ROOMY });
    let contents = |dir: usize, file: usize| Rng((dir * FILES_PER_DIR + file) as u64).noise(KIB);
    let (dirs, mut running) = (0..files / FILES_PER_DIR, volume.start(setup));
    running.node.endpoint().set_hook(|request| match request.len {
        0 => Action::Delay(Duration::from_millis(5)),
        // 2 MB/s for each request.
        len => Action::Delay(Duration::from_micros(20_000 + len as u64 / 2)),
    });
    thread::scope(|scope| {
        for first in 0..CLIENTS {
            let (mut client, dirs) = (Mount::new(&running.server).client, dirs.clone());
            scope.spawn(move || {
                for dir in dirs.skip(first).step_by(CLIENTS) {
                    let parent = client.mkdir(ROOT, &dir.to_string(), 0o755).unwrap();
                    for file in 0..FILES_PER_DIR {
                        let fid = client.create(parent, &file.to_string(), 0o644).unwrap();
                        client.write(fid, 0, &contents(dir, file)).and_then(|()| client.clunk(fid)).unwrap();
                    }
                }
            });
        }
    });
    running.mount.apply(&Op::Fsync).unwrap();
    assert_peak_within(&running.server, memory_gb);
    running.kill();

    let mut running = volume.start(setup);
    for dir in dirs {
        let (parent, file) = (running.mount.client.walk(ROOT, &dir.to_string()).unwrap(), dir * 37 % FILES_PER_DIR);
        assert_eq!(running.mount.client.list(parent).unwrap().len(), FILES_PER_DIR);
        assert!(running.mount.read(&format!("{dir}/{file}").as_str().into(), 0, MIB).unwrap() == contents(dir, file));
    }
    assert_peak_within(&running.server, memory_gb);
}

#[test]
fn a_flood_of_small_files_stays_within_the_budget() {
    flood(8000, 0.01);
}

#[test]
#[ignore = "takes minutes"]
fn long_half_a_million_small_files_stay_within_the_budget() {
    flood(500_000, 0.25);
}
