//! The scenarios without a server.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, ensure};
use zf_drbd::{Reader, Role, drbdsetup_path};

use super::WARM_UP_BLOCKS;
use super::stopwatch::{Outcome, Stopwatch};
use crate::pattern::BLOCK;

/// Also makes sure that the other scenarios measure a replicated volume.
pub fn read_state(resource: &str, stopwatch: &Stopwatch) -> Result<Outcome> {
    let mut reader = Reader::new(resource);
    // A `ReadError` spells out its own causes, which `anyhow` would repeat.
    let mut read = || reader.read().map_err(|error| anyhow::anyhow!("{error}"));
    let (state, device) = (read()?, stopwatch.device.expect("it runs on the Primary"));
    ensure!(state.role == Role::Primary, "this node is {} for {resource}, not Primary", state.role);
    let volume = state.volume_on(device).with_context(|| format!("--dir is on {device}, not on {resource}"))?;
    ensure!(volume.copies() >= 2, "{resource} has {} of the two copies that a write needs", volume.copies());
    stopwatch.time(|laps| laps.repeat(|| read().map(drop)))
}

/// One write, one fdatasync and one process, with nothing shared between the writers.
pub fn write_naively(dir: &Path, resource: &str, writers: usize, stopwatch: &Stopwatch) -> Result<Outcome> {
    let program = drbdsetup_path();
    let mut block = [0; BLOCK as usize];
    fastrand::fill(&mut block);
    let append = |mut file: &File| file.write_all(&block).and_then(|()| file.sync_data()).context("cannot write");
    let check = || {
        // Without --json, which DRBD 8.4 lacks.
        let output = Command::new(&program).args(["status", resource]).output().context("cannot run drbdsetup")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "drbdsetup ended with {}: {}", output.status, complaint.trim());
        Ok(())
    };

    let files: Vec<File> = (0..writers).map(|_| tempfile::tempfile_in(dir)).collect::<Result<_, _>>()?;
    files.iter().try_for_each(|file| (0..WARM_UP_BLOCKS).try_for_each(|_| append(file)))?;
    check()?;
    stopwatch.time(|laps| {
        let write = |file| laps.repeat(|| append(file).and_then(|()| check()));
        thread::scope(|scope| {
            let threads: Vec<_> = files.iter().map(|file| scope.spawn(move || write(file))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a writer does not panic"))
        })
    })
}
