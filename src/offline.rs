//! The commands that work on storage directly: `fsck` and `change-password`.

use std::error::Error;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use zeroize::Zeroizing;
use zf_config::{Config, MAX_FILE_BYTES};
use zf_store::{Observer, Totals, Verdict};

use crate::memory::Shares;
use crate::server::{place, system, volume_options};

/// A terminal's line is redrawn. Anything else gets a new line, more rarely.
const REDRAW_PERIOD: Duration = Duration::from_millis(200);
const LINE_PERIOD: Duration = Duration::from_secs(5);
const CLEAR_LINE: &str = "\r\x1b[K";

/// Names each damaged file on standard output, and fails if there is any damage.
pub async fn fsck(config: &Config, reads_data: bool) -> anyhow::Result<()> {
    let (place, options) = (place(&config.storage)?, volume_options(config, &Shares::of(config)));
    let mut console = Console { is_terminal: io::stderr().is_terminal(), reads_data, shown: None };
    eprintln!("Checking {place}");
    let verdict =
        zf_store::check(&place, config.password.expose(), reads_data, &options, &system(), &mut console).await;
    console.clear();
    let Verdict { all, stored, faults } = verdict?;
    eprintln!("{} inodes hold {} bytes of data; the log takes {stored} bytes.", all.inodes, all.bytes);
    ensure!(faults == 0, "found damage in {faults} place(s); restore what is named above from a backup");
    eprintln!("No damage found{}.", if reads_data { "" } else { " in the metadata; --data also reads all file data" });
    Ok(())
}

struct Console {
    is_terminal: bool,
    reads_data: bool,
    shown: Option<Instant>,
}

impl Console {
    fn clear(&self) {
        if self.is_terminal {
            eprint!("{CLEAR_LINE}");
        }
    }
}

impl Observer for Console {
    fn damage(&mut self, path: &[u8], cause: &dyn Error) {
        self.clear();
        // A name may hold anything, and must not pass for another line or steer the terminal.
        let escape = |chunk: std::str::Utf8Chunk<'_>| {
            format!("{}{}", chunk.valid().escape_debug(), chunk.invalid().escape_ascii())
        };
        let path: String = if path.is_empty() { "(volume)".into() } else { path.utf8_chunks().map(escape).collect() };
        // The exit status still tells if nobody is reading.
        let _ = writeln!(io::stdout(), "{path}: {}", zf_admin::causes(cause));
    }

    fn progress(&mut self, checked: Totals, all: Totals) {
        let period = if self.is_terminal { REDRAW_PERIOD } else { LINE_PERIOD };
        if self.shown.is_some_and(|shown| shown.elapsed() < period) {
            return;
        }
        self.shown = Some(Instant::now());
        let data = format!(", {} of {} MiB", checked.bytes.min(all.bytes) >> 20, all.bytes >> 20);
        let (data, end) = (if self.reads_data { &data } else { "" }, if self.is_terminal { "" } else { "\n" });
        self.clear();
        eprint!("Checked {} of {} inodes{data}{end}", checked.inodes, all.inodes);
    }
}

/// Takes the new password from the first line of standard input.
pub async fn change_password(config: &Config) -> anyhow::Result<()> {
    if io::stdin().is_terminal() {
        eprint!("New password (it will be visible): ");
    }
    let mut line = Zeroizing::new(String::new());
    let len =
        io::stdin().lock().take(MAX_FILE_BYTES as u64).read_line(&mut line).context("cannot read the new password")?;
    ensure!(len < MAX_FILE_BYTES, "the new password is too long for a configuration file");
    let new = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    zf_config::check_password(new).map_err(|fault| anyhow!("the new password {fault}"))?;

    zf_store::change_password(&place(&config.storage)?, config.password.expose(), new, &system()).await?;
    eprintln!(
        "The password is changed. Put the new one in storage.encryption_password before the next start, with any $ doubled."
    );
    Ok(())
}
