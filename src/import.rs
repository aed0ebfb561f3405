//! `zerofs-fast import`: its arguments, and what it shows.

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::ensure;
use clap::builder::RangedU64ValueParser;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use zf_import::{Problem, Progress, Settings};

const REDRAW_EVERY: Duration = Duration::from_millis(100);
/// Where there is no terminal to draw on.
const LINE_EVERY: Duration = Duration::from_secs(10);
const COUNTING: &str = "{spinner} {bytes} so far; {wide_msg}";
const COUNTED: &str = "{bar:20} {bytes} of {total_bytes}, {eta} left; {wide_msg}";

#[derive(clap::Args)]
pub struct ImportArgs {
    /// A local directory, or the servers of ZeroFS or zerofs-fast, separated by commas: HOST:PORT or unix:PATH
    source: OsString,
    /// The servers to copy to, separated by commas: HOST[:PORT] or unix:PATH
    targets: String,
    /// The directory of the source to copy
    #[arg(long, value_name = "PATH", default_value = "/")]
    from: PathBuf,
    /// The directory to copy its entries into, created if missing
    #[arg(long, value_name = "PATH", default_value = "/")]
    to: PathBuf,
    /// How many threads copy
    #[arg(short, long, value_name = "N", default_value_t = 16)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=256))]
    jobs: usize,
    /// Do not read each copy back
    #[arg(long)]
    no_verify: bool,
    /// Also compare the contents of files that look unchanged since the last import
    #[arg(long)]
    compare: bool,
}

pub fn import(args: ImportArgs) -> anyhow::Result<()> {
    let ImportArgs { source, targets, from, to, jobs, no_verify, compare } = args;
    let jobs = NonZeroUsize::try_from(jobs)?;
    let settings = Settings { source: source.into(), from, targets, to, jobs, verifies: !no_verify, compares: compare };
    let (progress, bar) = (Progress::default(), ProgressBar::no_length().with_style(style(COUNTING)));
    // The path's `Debug` form escapes control characters, and bytes that are not UTF-8.
    let report = |path: &Path, problem: &Problem| bar.suspend(|| say(format!("{path:?}: {problem}")));

    let outcome = thread::scope(|scope| {
        let (_running, ended) = mpsc::channel();
        scope.spawn(|| show(&progress, &bar, ended));
        zf_import::import(&settings, &progress, &report)
    });
    bar.finish_and_clear();
    outcome?;

    let (directories, seconds) = (progress.directories.get(), bar.elapsed().as_secs_f64());
    let (problems, verified, removed) = (progress.problems.get(), progress.verified.get(), progress.removed.get());
    let (state, files) = (if problems == 0 { "Synced in" } else { "Incomplete after" }, counts(&progress));
    writeln!(
        io::stdout(),
        "{state} {seconds:.1} s. Directories: {directories}. Files: {files}. Read back: {verified}. Removed: {removed}."
    )?;
    ensure!(problems == 0, "not everything was imported; problems listed above: {problems}");
    Ok(())
}

fn show(progress: &Progress, bar: &ProgressBar, ended: Receiver<()>) {
    let pause = if bar.is_hidden() { LINE_EVERY } else { REDRAW_EVERY };
    while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        let (passed, total) = (progress.passed_bytes.get(), progress.total_bytes.get().copied());
        if bar.is_hidden() {
            let total = total.map_or("so far".into(), |total| format!("of {}", HumanBytes(total)));
            say(format!("{} {total}; {}", HumanBytes(passed), counts(progress)));
            continue;
        }
        if let (Some(total), None) = (total, bar.length()) {
            bar.set_style(style(COUNTED));
            bar.set_length(total);
        }
        bar.set_position(passed);
        bar.set_message(counts(progress));
    }
}

fn counts(progress: &Progress) -> String {
    let Progress { copied, updated, unchanged, written_bytes, .. } = progress;
    let [copied, updated, unchanged, written] = [copied, updated, unchanged, written_bytes].map(|count| count.get());
    format!("{copied} copied, {updated} updated, {unchanged} unchanged; {} written", HumanBytes(written))
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}

/// Nobody may be reading, and that is no reason to stop copying.
fn say(line: String) {
    let _ = io::stderr().write_all((line + "\n").as_bytes());
}
