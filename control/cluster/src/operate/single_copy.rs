//! `cluster single-copy`: stores an operator's decision, which the server then follows.

use std::env;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use chrono::DateTime;
use rustix::fs::OFlags;
use zf_admin::{Copies, ask_status, utc};
use zf_config::{Cluster, Config, Replication};
use zf_copies::{Decision, REQUIRED_COPIES};
use zf_drbd::Role;

use crate::files::{self, Access};
use crate::installation::{Installation, read_as_server};
use crate::tool::{host_name, require_root, say, unix_seconds};

/// A slip in the date must not lower the guard for a year. A decision can be renewed.
const MOST_DAYS: u64 = 7;
const MAX_REASON_BYTES: usize = 1000;
const LOG_NAME: &str = "decisions.log";

#[derive(clap::Args)]
pub struct SingleCopyArgs {
    /// When it ends at the latest, with a zone: 2030-01-31T18:00Z or 2030-01-31T19:00+01:00
    #[arg(long, value_name = "TIME", value_parser = parse_time, required_unless_present = "end")]
    until: Option<u64>,
    /// Why, for the log
    #[arg(long, value_name = "TEXT", required_unless_present = "end")]
    reason: Option<String>,
    /// End the decision now
    #[arg(long, conflicts_with_all = ["until", "reason"])]
    end: bool,
    /// The server's configuration file, which may be a pair's [default: the one on the DRBD volume]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

fn parse_time(text: &str) -> Result<u64, &'static str> {
    let time = DateTime::parse_from_rfc3339(text).or_else(|_| DateTime::parse_from_str(text, "%Y-%m-%dT%H:%M%#z"));
    let seconds = time.map_err(|_| "write a date, a time and a zone, as in 2030-01-31T18:00Z")?.timestamp();
    Ok(seconds.try_into().unwrap_or(0))
}

/// What a decision is about.
struct Subject {
    /// Where the server looks for one.
    dir: PathBuf,
    is_writer: bool,
    copies: u8,
}

impl Subject {
    fn on_drbd(settings: Cluster) -> anyhow::Result<Self> {
        let (resource, volume) = read_as_server(&settings, &settings.data_dir)?;
        Ok(Self { dir: settings.data_dir, is_writer: resource.role == Role::Primary, copies: volume.copies() })
    }

    fn of_pair(Replication { state_dir: dir, .. }: Replication) -> anyhow::Result<Self> {
        let status = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(ask_status(&dir))?;
        let Copies { copies, required, single_copy_until } = status.replication;
        ensure!(
            required > 1 || single_copy_until.is_some(),
            "this node writes to a single copy anyway; see required_copies"
        );
        Ok(Self { dir, is_writer: status.serving, copies })
    }
}

pub fn single_copy(SingleCopyArgs { until, reason, config, .. }: SingleCopyArgs) -> anyhow::Result<()> {
    require_root("single-copy")?;
    let Subject { dir, is_writer, copies } = match config.as_deref().map(Config::load).transpose()? {
        Some(Config { replication: Some(pair), .. }) => Subject::of_pair(pair)?,
        Some(config) => {
            Subject::on_drbd(config.cluster.context("the configuration has no [cluster] or [replication]")?)?
        }
        None => Subject::on_drbd(settings_on_volume()?)?,
    };
    let dir = &dir;
    let user = env::var("SUDO_USER").unwrap_or("root".into());
    let (made_by, now) = (format!("{user}@{}", host_name()), unix_seconds());
    let (Some(until), Some(reason)) = (until, reason) else {
        ensure!(Decision::path(dir).exists(), "no single-copy decision stands");
        Decision::remove(dir)?;
        say!("Writes need {REQUIRED_COPIES} copies again.");
        return log(dir, &format!("{} {made_by:?} ended the decision", utc(now)));
    };

    ensure!(until > now, "{} has passed; it is {} now", utc(until), utc(now));
    ensure!(until - now <= MOST_DAYS * 86_400, "{} is more than {MOST_DAYS} days away; decide again then", utc(until));
    ensure!(!reason.trim().is_empty(), "give a reason");
    ensure!(reason.len() <= MAX_REASON_BYTES, "the reason is longer than {MAX_REASON_BYTES} bytes");
    ensure!(is_writer, "this node is not DRBD's Primary, or a pair's leader");
    ensure!(
        copies < REQUIRED_COPIES,
        "there are {copies} copies, so nothing needs deciding; this cannot be done in advance"
    );
    ensure!(copies > 0, "there is no up-to-date copy to write to");

    log(dir, &format!("{} {made_by:?} allowed a single copy until {}: {reason:?}", utc(now), utc(until)))?;
    let decision = Decision { until, reason, made_by, made_at: now };
    files::write(&Decision::path(dir), &serde_json::to_vec_pretty(&decision)?, Access::root(0o644))?;
    say!("Writes go to a single copy until {}, or until the second is back.", utc(until));
    say!("If its disk fails meanwhile, those writes are lost.");
    Ok(())
}

/// Another node can be active only if its copy has been back, which the server may not have lived to see.
pub fn end_decision_of_another_node(dir: &Path) -> anyhow::Result<()> {
    let host = host_name();
    match Decision::load(dir) {
        Ok(Some(decision)) if decision.made_by.rsplit('@').next() != Some(&host) => {
            Decision::remove(dir)?;
            log(dir, &format!("{} the decision ended, since {host:?} became active", utc(unix_seconds())))
        }
        // One that cannot be read counts as none.
        _ => Ok(()),
    }
}

fn settings_on_volume() -> anyhow::Result<Cluster> {
    let installation = Installation::of_this_node()?;
    ensure!(installation.is_mounted(), "run this on the active node, which has the volume");
    Ok(installation.settings(installation.layout()))
}

fn log(dir: &Path, line: &str) -> anyhow::Result<()> {
    // The directory is the server's, which must not be able to point root at another file, or keep it waiting.
    let (path, flags) = (dir.join(LOG_NAME), (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32);
    let file = File::options().append(true).create(true).mode(0o644).custom_flags(flags).open(&path);
    file.and_then(|mut file| writeln!(file, "{line}").and_then(|()| file.sync_all()))
        .with_context(|| format!("cannot write {}", path.display()))
}
