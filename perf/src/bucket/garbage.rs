//! How much a server stores once it has had time to collect what overwrites left behind.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::Signal;

use super::data_set::{DataSet, Order};
use super::trial::Trial;
use crate::server::Cache;
use crate::table::{Figure, Target};

const OVERWRITES: u32 = 10;
/// Stored bytes over live bytes.
const TARGET_RATIO: f64 = 1.3;
/// The ratio has settled when it meets the target and has stayed within `STEADY_WITHIN` for `STEADY_FOR`.
const STEADY_WITHIN: f64 = 0.01;
const STEADY_FOR: Duration = Duration::from_secs(8);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub fn run(trial: &mut Trial<'_>, order: Order) -> Result<()> {
    let (client, limit) = (trial.connect()?, trial.settings.long_secs);
    let mut data = DataSet::create(&client, trial.contents, trial.settings.live_mib)?;
    (0..OVERWRITES).try_for_each(|_| data.overwrite(&client, order))?;

    let start = Instant::now();
    let stored_over_live = |trial: &Trial<'_>| trial.store().stored_bytes().map(|bytes| bytes as f64 / data.len as f64);
    let mut ratio = stored_over_live(trial)?;
    trial.report(Figure::cost("stored over live, after the last write", ratio));
    let (mut level, mut level_since) = (ratio, start);
    while start.elapsed() < limit && (ratio > TARGET_RATIO || level_since.elapsed() < STEADY_FOR) {
        sleep(POLL_INTERVAL);
        ratio = stored_over_live(trial)?;
        if (ratio - level).abs() > STEADY_WITHIN {
            (level, level_since) = (ratio, Instant::now());
        }
    }
    let settled = (ratio <= TARGET_RATIO).then(|| (level_since - start).as_secs_f64());
    trial.report(Figure::cost("stored over live, idle", ratio).target(Target::AtMost(TARGET_RATIO)));
    trial.report(Figure::cost("time to settle, s", settled).note_if(settled.is_none(), format!("in {limit:?}")));

    // Caches would hide what the collector lost.
    trial.restart(Signal::KILL, Cache::Emptied, 0)?;
    data.verify(&trial.connect()?)
}
