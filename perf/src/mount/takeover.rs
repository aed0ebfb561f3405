//! The pause that a program sees on our mount when the leader is lost.

use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use zf_wire::Dialect;

use super::mounted::Mounted;
use crate::DEFAULT_MSIZE;
use crate::daemon::{Frozen, wait_for};
use crate::failover::report_seconds;
use crate::server::{Cache, Owned, Server};
use crate::table::{Table, Target};

const FILES_PER_DIR: usize = 1000;
/// Well under the usual limit on open files.
const OPEN_FILES: usize = 500;
const MARGIN: Duration = Duration::from_millis(500);
const WAIT_LIMIT: Duration = Duration::from_secs(60);

pub fn run(server: &Server, program: &Path, inodes: usize, rounds: u32) -> Result<()> {
    let servers = std::slice::from_ref(server);
    let mut table = Table::new(servers);
    table.measure(&format!("mount with {inodes} inodes"), servers, false, |server, column| {
        server.start(Dialect::Z, DEFAULT_MSIZE)?.finish_after(|instance| {
            let pair = instance.owned.as_mut().expect("we started it");
            let mounted = Mounted::start(program, pair, &[])?;
            let open = populate(mounted.path(), inodes)?;
            for (name, is_silent, target) in
                [("kill -9", false, Target::Under(1.0)), ("host lost", true, Target::AtMost(11.5))]
            {
                let pauses = (0..rounds).map(|_| pause(pair, mounted.path(), is_silent)).collect::<Result<Vec<_>>>()?;
                report_seconds(column, &format!("{name}, longest pause"), &pauses, target);
            }
            open.iter().try_for_each(|file| Ok(file.sync_all()?))
        })
    });
    table.finish()
}

/// The kernel keeps the inodes for as long as it has memory to spare.
fn populate(root: &Path, inodes: usize) -> Result<Vec<File>> {
    let mut open = Vec::new();
    for number in 0..inodes {
        let dir = root.join((number / FILES_PER_DIR).to_string());
        if number % FILES_PER_DIR == 0 {
            fs::create_dir(&dir)?;
        }
        open.push(File::create_new(dir.join(number.to_string()))?);
        open.truncate(OPEN_FILES);
    }
    Ok(open)
}

fn pause(pair: &mut Owned, root: &Path, is_silent: bool) -> Result<f64> {
    let (must_stop, successor) = (AtomicBool::new(false), pair.nodes[1].endpoint());
    let longest = thread::scope(|scope| {
        let writer = scope.spawn(|| write_until(root, &must_stop));
        let mut strike = || {
            thread::sleep(MARGIN);
            wait_for("the pair to be Connected", WAIT_LIMIT, || Ok(pair.is_connected()?.then_some(())))?;
            let leader = &mut pair.nodes[0].daemon;
            let _frozen =
                if is_silent { Some(Frozen::new(leader)?) } else { leader.stop(Signal::KILL).map(|()| None)? };
            wait_for("the standby to serve", WAIT_LIMIT, || Ok(crate::client::Client::connect(&successor, 1).ok()))?;
            // A frozen leader's end would tell the mount what it has to find out for itself.
            thread::sleep(3 * MARGIN);
            leader.stop(Signal::KILL)
        };
        let struck = strike();
        must_stop.store(true, Relaxed);
        struck.and_then(|()| writer.join().expect("the writer does not panic"))
    })?;
    pair.nodes[0].respawn(Cache::Kept)?;
    pair.await_connected().map(|()| longest.as_secs_f64())
}

/// Returns the longest time that one file took. Each step would fail if it took effect twice.
fn write_until(root: &Path, must_stop: &AtomicBool) -> Result<Duration> {
    let (new, old, mut longest) = (root.join("new"), root.join("old"), Duration::ZERO);
    while !must_stop.load(Relaxed) {
        let (start, contents) = (Instant::now(), fastrand::u64(..).to_le_bytes());
        std::io::Write::write_all(&mut File::create_new(&new)?, &contents)?;
        fs::rename(&new, &old)?;
        ensure!(fs::read(&old)? == contents, "a file has the wrong contents");
        longest = longest.max(start.elapsed());
        thread::sleep(Duration::from_millis(1));
    }
    Ok(longest)
}
