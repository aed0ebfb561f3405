//! Power fails in the middle of a write to the log.
//!
//! The real server runs over a ring that tears one write and ends the process. That is all a power loss can do to the
//! log, provided that completed writes are durable, which the last test here checks. `host_disk` covers other files.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Waker;
use std::time::Duration;
use std::{env, thread};

use rustix::fs::OFlags;
use rustix::process::{Signal, getpid, kill_process};
use zf_config::Config;
use zf_engine::ring::{self, CompioRing, Done, Ring, Token};
use zf_engine::{Endpoint, Listener};
use zf_harness::{Server, Site};

use crate::kit::{History, MIB, Model, Mount, Op, Rng, Setup, files_below, for_each_seed, test_command};

const SECTOR_LEN: usize = 512;
const PLAN_VARIABLE: &str = "STORAGE_POWER_PLAN";
/// Writes count only while this file exists in the site, so that the test can finish its checks first.
const ARMED: &str = "armed";
/// While this file exists, a core that writes panics.
const BUGGY: &str = "buggy";

/// Which sectors of the fatal write reach the disk.
#[derive(Clone, Copy, Debug)]
enum Tear {
    Nothing,
    Prefix,
    Some,
    AllButOne,
    Everything,
}

const TEARS: [Tear; 5] = [Tear::AllButOne, Tear::Some, Tear::Prefix, Tear::Nothing, Tear::Everything];

/// When and how the power fails.
struct Plan {
    /// The number of the fatal write. With 0 it is the first to begin a segment.
    fatal_write: usize,
    /// An index into [`TEARS`].
    tear: usize,
    seed: usize,
}

impl Plan {
    fn start(&self, site: &Site) -> Server {
        let _absent = fs::remove_file(site.path().join(ARMED));
        let mut command = test_command("power_loss::serve_until_the_power_fails");
        command
            .env(PLAN_VARIABLE, format!("{} {} {}", self.fatal_write, self.tear, self.seed))
            .current_dir(site.path());
        site.try_start(command).unwrap_or_else(|log| panic!("the server did not start:\n{log}"))
    }

    fn from_environment() -> Option<Self> {
        let numbers: Vec<usize> = env::var(PLAN_VARIABLE).ok()?.split(' ').map(|word| word.parse().unwrap()).collect();
        Some(Self { fatal_write: numbers[0], tear: numbers[1], seed: numbers[2] })
    }

    fn write_torn(&self, file: &File, offset: u64, bytes: &[u8]) {
        let mut rng = Rng(self.seed as u64);
        // Losing a sector of padding would change nothing.
        let sectors = bytes.chunks(SECTOR_LEN).enumerate();
        let filled: Vec<usize> = sectors.clone().filter(|(_, bytes)| **bytes != [0; SECTOR_LEN]).map(|s| s.0).collect();
        let chosen = rng.pick(&filled).unwrap_or(0);
        for (index, sector) in sectors {
            let arrives = match TEARS[self.tear] {
                Tear::Nothing => false,
                Tear::Prefix => index < chosen,
                Tear::Some => rng.one_in(2),
                Tear::AllButOne => index != chosen,
                Tear::Everything => true,
            };
            if arrives {
                file.write_all_at(sector, offset + (index * SECTOR_LEN) as u64).unwrap();
            }
        }
    }
}

struct FailingRing {
    real: CompioRing,
    plan: Arc<Plan>,
}

impl FailingRing {
    fn is_fatal(&self, offset: u64) -> bool {
        static WRITES: AtomicUsize = AtomicUsize::new(0);
        Path::new(ARMED).exists()
            && match self.plan.fatal_write {
                0 => offset == 0,
                fatal => WRITES.fetch_add(1, Ordering::Relaxed) + 1 == fatal,
            }
    }
}

impl Ring for FailingRing {
    type Handle = Arc<OwnedFd>;

    fn submit(&mut self, token: Token, op: ring::Op<Self::Handle>) {
        match op {
            ring::Op::Write { .. } if Path::new(BUGGY).exists() => panic!("a bug on one core"),
            ring::Op::Write { file, offset, parts } if self.is_fatal(offset) => {
                let plan = self.plan.clone();
                thread::spawn(move || {
                    // Meanwhile the server runs on, and has every chance to promise what the disk does not have.
                    thread::sleep(Duration::from_millis(50));
                    let plain = File::options().write(true).open(format!("/proc/self/fd/{}", file.as_raw_fd()));
                    plan.write_torn(&plain.unwrap(), offset, &parts.concat());
                    eprintln!("the power fails");
                    kill_process(getpid(), Signal::KILL).unwrap();
                });
            }
            op => self.real.submit(token, op),
        }
    }

    fn wait(&mut self, timeout: Duration, done: &mut Vec<(Token, Done<Self::Handle>)>) -> io::Result<()> {
        self.real.wait(timeout, done)
    }

    fn shut_down(&mut self, socket: &Self::Handle) {
        self.real.shut_down(socket);
    }

    fn waker(&self) -> Waker {
        self.real.waker()
    }
}

#[test]
#[ignore = "the server that the other tests of this module start"]
fn serve_until_the_power_fails() {
    let Some(plan) = Plan::from_environment().map(Arc::new) else { return };
    let config = Config::load(Path::new("config.toml")).unwrap();
    let listeners = [Listener::bind(Endpoint::Tcp(config.addresses[0])).unwrap()];
    let new_ring = move || Ok(FailingRing { real: CompioRing::new()?, plan: plan.clone() });
    zerofs_fast::control_plane().unwrap().block_on(async {
        let outside = zerofs_fast::system();
        let mut server =
            zerofs_fast::Server::start(&config, &listeners, &Default::default(), &outside, new_ring).await.unwrap();
        println!("\nListening on {}", listeners[0].endpoint());
        panic!("{}", server.failure().await);
    });
}

/// Starts the countdown, and does `step` until the server stops answering.
fn until_the_power_fails(site: &Site, mut server: Server, mut step: impl FnMut() -> bool) {
    File::create(site.path().join(ARMED)).unwrap();
    while step() {}
    server.wait();
    assert!(server.log().contains("the power fails"), "the server died of something else");
}

fn survives_power_losses(setup: Setup) {
    for_each_seed(1, |rng| {
        let (site, mut history) = (setup.site(), History::new(setup));
        for tear in (0..TEARS.len()).cycle().take(7) {
            let server = Plan { fatal_write: rng.within(1..12), tear, seed: rng.word() as usize }.start(&site);
            let mut mount = history.resume_after_crash(&server);
            history.work(&mut mount, rng, 20);
            until_the_power_fails(&site, server, || history.send_random(&mut mount, rng));
        }
        history.resume_after_crash(&site.start());
    });
}

#[test]
fn a_torn_write_leaves_a_prefix_with_everything_synced() {
    survives_power_losses(Setup::ROOMY);
}

#[test]
fn the_index_never_runs_ahead_of_a_torn_write() {
    survives_power_losses(Setup::TINY);
}

#[test]
fn with_sync_writes_a_torn_write_loses_nothing_acknowledged() {
    survives_power_losses(Setup { sync_writes: true, ..Setup::ROOMY });
}

#[test]
fn the_first_write_of_a_segment_is_torn() {
    for_each_seed(1, |rng| {
        let (site, mut history) = (Setup::ROOMY.site(), History::new(Setup::ROOMY));
        for tear in 0..3 {
            let server = Plan { fatal_write: 0, tear, seed: rng.word() as usize }.start(&site);
            let (mut mount, path) = (history.resume_after_crash(&server), format!("bulk{tear}"));
            assert!(history.send(&mut mount, Op::Create(path.clone())) && history.send(&mut mount, Op::Fsync));
            until_the_power_fails(&site, server, || {
                let write = Op::write(&path, rng.within(0..2 * MIB), rng.noise(2 * MIB));
                history.send(&mut mount, write) && history.send(&mut mount, Op::Fsync)
            });
        }
        history.resume_after_crash(&site.start());
    });
}

#[test]
fn segments_are_written_with_o_dsync() {
    let site = Setup::ROOMY.site();
    let server = site.start();
    Mount::new(&server).run(&mut Model::default(), [Op::Create("file".into()), Op::Fsync]);

    let (process, log) = (PathBuf::from(format!("/proc/{}", server.pid())), site.data_dir().join("log"));
    let segment = files_below(&log.canonicalize().unwrap()).remove(0);
    let flags_if_segment = |fd: fs::DirEntry| {
        fs::read_link(fd.path()).ok().filter(|path| *path == segment)?;
        let info = fs::read_to_string(process.join("fdinfo").join(fd.file_name())).ok()?;
        let octal = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
        Some(OFlags::from_bits_retain(u32::from_str_radix(octal.trim(), 8).unwrap()))
    };
    let open = fs::read_dir(process.join("fd")).unwrap().flatten().filter_map(flags_if_segment);
    let writable: Vec<OFlags> = open.filter(|flags| flags.intersects(OFlags::WRONLY | OFlags::RDWR)).collect();
    // rustix's `DSYNC` may stand for O_SYNC, which has O_DSYNC's bit among its own.
    let is_synchronous = |flags: &OFlags| flags.intersects(OFlags::DSYNC);
    assert!(!writable.is_empty() && writable.iter().all(is_synchronous), "{writable:?}");
}

#[test]
fn a_panic_on_one_core_ends_the_process() {
    let site = Setup::ROOMY.site();
    let mut server = Plan { fatal_write: 1, tear: 0, seed: 0 }.start(&site);
    let mut mount = Mount::new(&server);
    mount.apply(&Op::Create("file".into())).unwrap();
    File::create(site.path().join(BUGGY)).unwrap();
    assert!(mount.apply(&Op::Fsync).is_err());
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&server.wait()), Some(Signal::ABORT.as_raw()));
}
