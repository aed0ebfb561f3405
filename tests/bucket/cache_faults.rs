//! The disk under the cache fails or fills up. The real server runs over a ring and a disk that make it so.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Waker;
use std::time::Duration;
use std::{env, io};

use bytes::Bytes;
use object_store::ObjectStore;
use zf_config::Config;
use zf_engine::ring::{CompioRing, Done, Op, Ring, Token};
use zf_engine::{Endpoint, Listener};
use zf_harness::Errno;
use zf_store::{Disk, DiskLock, HostDisk, Outside, Written};

use crate::kit::{MIB, Setup, test_command};
use crate::support::{Node, Running, Volume, gets_segment, until};

const FAULT_VARIABLE: &str = "BUCKET_CACHE_FAULT";
const ROOM_ON_A_FULL_DISK: usize = 6 * MIB;
/// So little memory that most reads go to the disk.
const SETUP: Setup = Setup { memory_gb: 0.01, collect_after_secs: 1, ..Setup::ROOMY };

/// With the volume in a bucket, every file that the server touches is the cache's.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    OneCallInTen,
    Full,
}

impl Fault {
    fn strike(self, caller: &str) -> io::Result<()> {
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        if self == Self::OneCallInTen && CALLS.fetch_add(1, Ordering::Relaxed) % 10 == 9 {
            eprintln!("EIO for the {caller}");
            return Err(Errno::IO.into());
        }
        Ok(())
    }
}

struct FaultyRing(CompioRing, Fault);

impl Ring for FaultyRing {
    type Handle = Arc<OwnedFd>;

    fn submit(&mut self, token: Token, op: Op<Self::Handle>) {
        self.0.submit(token, op);
    }

    fn wait(&mut self, timeout: Duration, done: &mut Vec<(Token, Done<Self::Handle>)>) -> io::Result<()> {
        let known = done.len();
        self.0.wait(timeout, done)?;
        for (_, done) in &mut done[known..] {
            match done {
                Done::Opened(result) => self.1.strike("ring").unwrap_or_else(|error| *result = Err(error)),
                Done::Read(result, _) => self.1.strike("ring").unwrap_or_else(|error| *result = Err(error)),
                _ => {}
            }
        }
        Ok(())
    }

    fn shut_down(&mut self, socket: &Self::Handle) {
        self.0.shut_down(socket);
    }

    fn waker(&self) -> Waker {
        self.0.waker()
    }
}

struct FaultyDisk(Fault);

macro_rules! unless_struck {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)+) => {
        $(fn $name(&self, $($argument: $type),*) -> io::Result<$output> {
            self.0.strike("disk").and_then(|()| HostDisk.$name($($argument),*))
        })+
    };
}

impl Disk for FaultyDisk {
    unless_struck! {
        fn lock(dir: &Path) -> Option<DiskLock>;
        fn list(dir: &Path) -> Vec<PathBuf>;
        fn create_dir(dir: &Path) -> ();
        fn read(path: &Path, offset: u64, limit: usize) -> Vec<u8>;
        fn write(path: &Path, contents: &[u8]) -> ();
        fn written(path: &Path) -> Written;
        fn allocate(path: &Path, len: u64) -> ();
        fn truncate(path: &Path, len: u64) -> ();
        fn rename(from: &Path, to: &Path) -> ();
        fn remove(path: &Path) -> ();
        fn sync(path: &Path) -> ();
        fn free_space(dir: &Path) -> u64;
        fn object_store(dir: &Path) -> Arc<dyn ObjectStore>;
    }

    fn exists(&self, path: &Path) -> bool {
        HostDisk.exists(path)
    }

    /// A write that fails has done some of its work.
    fn write_at(&self, path: &Path, offset: u64, parts: &[Bytes]) -> io::Result<()> {
        let whole = Bytes::from(parts.concat());
        HostDisk.write_at(path, offset, &[whole.slice(..whole.len() / 2)])?;
        let files = HostDisk.list(path.parent().unwrap())?;
        let used: u64 = files.iter().flat_map(|file| file.metadata()).map(|file| file.len()).sum();
        if self.0 == Fault::Full && used > ROOM_ON_A_FULL_DISK as u64 {
            return Err(Errno::NOSPC.into());
        }
        self.0.strike("disk").and_then(|()| HostDisk.write_at(path, offset, &[whole]))
    }
}

#[test]
#[ignore = "the server that the other tests of this module start"]
fn serve_over_a_faulty_disk() {
    let Ok(fault) = env::var(FAULT_VARIABLE) else { return };
    let fault = if fault == "full" { Fault::Full } else { Fault::OneCallInTen };
    tracing_subscriber::fmt().with_env_filter("zf_=info").with_writer(io::stderr).init();
    let config = Config::load(Path::new("config.toml")).unwrap();
    let listeners = [Listener::bind(Endpoint::Tcp(config.addresses[0])).unwrap()];
    zerofs_fast::control_plane().unwrap().block_on(async {
        let outside = Outside { disk: Arc::new(FaultyDisk(fault)), ..zerofs_fast::system() };
        let new_ring = move || Ok(FaultyRing(CompioRing::new()?, fault));
        let mut server =
            zerofs_fast::Server::start(&config, &listeners, &Default::default(), &outside, new_ring).await.unwrap();
        println!("\nListening on {}", listeners[0].endpoint());
        panic!("{}", server.failure().await);
    });
}

fn start(node: Node, fault: &str) -> Running {
    let mut command = node.site.confine(test_command("cache_faults::serve_over_a_faulty_disk"));
    command.env(FAULT_VARIABLE, fault);
    node.start_with(command)
}

#[test]
fn clients_do_not_notice_a_disk_that_fails_one_call_in_ten() {
    let mut volume = Volume::new();
    let mut node = volume.node(SETUP);
    for path in ["first", "second"] {
        let mut running = start(node, "one call in ten");
        volume.add(&mut running, path, 12 * MIB);
        until("both the ring and the disk have failed", || {
            running.mount.assert_holds(&volume.model);
            ["EIO for the ring", "EIO for the disk"].iter().all(|line| running.server.log().contains(line))
        });
        node = running.kill();
    }
    // Nor does a server that inherits the cache, with what half-done writes have left in it.
    node.start().mount.assert_holds(&volume.model);
}

#[test]
fn a_full_disk_gets_a_warning_and_service_goes_on() {
    let mut volume = Volume::new();
    let mut running = start(volume.node(SETUP), "full");
    volume.add(&mut running, "file", 4 * ROOM_ON_A_FULL_DISK);
    let warnings = |log: String| log.lines().filter(|line| line.contains("WARN") && line.contains("cache")).count();
    until("it warns", || warnings(running.server.log()) > 0);
    running.mount.assert_holds(&volume.model);
    assert!(!running.node.take(gets_segment).is_empty());
    assert!(warnings(running.server.log()) < 3, "the log is flooded");
}
