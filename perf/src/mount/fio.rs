//! fio, with one thread and ordinary buffered calls on one file. It drops the file from the page cache before each run.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::daemon::output;

pub const MIB: f64 = (1 << 20) as f64;
const FILE: &str = "fio.data";
const SMALL_BLOCK: f64 = 4096.0;

/// This and the next return bytes a second.
pub fn write_in_order(dir: &Path) -> Result<f64> {
    run(dir, &["--rw=write", "--bs=1M", "--end_fsync=1"])
}

pub fn read_in_order(dir: &Path) -> Result<f64> {
    ensure_file(dir).and_then(|()| run(dir, &["--rw=read", "--bs=1M"]))
}

/// Returns operations a second. No block comes twice.
pub fn small_blocks(dir: &Path, how: &[&str]) -> Result<f64> {
    ensure_file(dir)?;
    Ok(run(dir, &[how, &["--bs=4k", "--runtime=2"]].concat())? / SMALL_BLOCK)
}

fn ensure_file(dir: &Path) -> Result<()> {
    if dir.join(FILE).exists() { Ok(()) } else { write_in_order(dir).map(drop) }
}

fn run(dir: &Path, how: &[&str]) -> Result<f64> {
    let mut fio = Command::new("fio");
    fio.args([
        "--name=job",
        "--size=256M",
        "--fallocate=none",
        "--scramble_buffers=0",
        "--output-format=json",
        "--filename",
        FILE,
    ]);
    let report: serde_json::Value = serde_json::from_slice(&output(fio.args(how).current_dir(dir))?)?;
    let rates = ["read", "write"].map(|way| report["jobs"][0][way]["bw_bytes"].as_f64());
    rates.into_iter().sum::<Option<f64>>().context("fio's report has no rate")
}
