//! Running the system's tools, and talking to the operator.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, ensure};
use zf_admin::Plain;

const POLL_PERIOD: Duration = Duration::from_millis(250);

/// Runs a tool with no shell in between, and returns what it printed. `run!("mount", device, dir)`
macro_rules! run {
    ($program:expr $(, $argument:expr)* $(,)?) => {
        $crate::tool::output(AsRef::<std::ffi::OsStr>::as_ref(&$program), &[$(AsRef::<std::ffi::OsStr>::as_ref(&$argument)),*])
    };
}
pub(crate) use run;

/// Tells the operator how things stand. Nobody may be reading, and that is no reason to stop half-way.
macro_rules! say {
    ($($text:tt)*) => {
        drop($crate::tool::print(&(format!($($text)*) + "\n")))
    };
}
pub(crate) use say;

pub fn output(program: &OsStr, arguments: &[&OsStr]) -> anyhow::Result<String> {
    // In the root directory, a tool keeps no volume busy.
    let output =
        Command::new(program).args(arguments).current_dir("/").env("LC_ALL", "C").stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let words = [program].into_iter().chain(arguments.iter().copied()).map(OsStr::to_string_lossy);
    let complaint = if stderr.trim().is_empty() { &stdout } else { &stderr };
    ensure!(
        output.status.success(),
        "`{}` failed ({}): {}",
        shell_words::join(words),
        output.status,
        Plain(&complaint.split_whitespace().take(80).collect::<Vec<_>>().join(" "))
    );
    Ok(stdout.into_owned())
}

pub fn print(text: &str) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(text.as_bytes())?)
}

pub fn require_root(command: &str) -> anyhow::Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "only root may run `cluster {command}`");
    Ok(())
}

/// The name by which DRBD and Pacemaker know this node.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// Waits until `what` is so, which `holds` tells.
pub fn wait_until(what: &str, limit: Duration, mut holds: impl FnMut() -> anyhow::Result<bool>) -> anyhow::Result<()> {
    let deadline = Instant::now() + limit;
    loop {
        let asked_at = Instant::now();
        if holds()? {
            return Ok(());
        }
        ensure!(asked_at < deadline, "waited {} s in vain until {what}", limit.as_secs());
        // Asking must not take a slow node's CPU from what is being waited for.
        thread::sleep(POLL_PERIOD.max(asked_at.elapsed()));
    }
}
