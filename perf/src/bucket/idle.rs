//! What a server costs while its client, having written a little, stays connected and silent.

use std::thread::sleep;

use anyhow::Result;

use super::data_set::DataSet;
use super::trial::Trial;
use crate::table::{Figure, Target};

const WRITTEN_MIB: u64 = 8;

pub fn run(trial: &mut Trial<'_>) -> Result<()> {
    let (client, window) = (trial.connect()?, trial.settings.long_secs);
    let data = DataSet::create(&client, trial.contents, WRITTEN_MIB)?;
    sleep(window / 2);

    trial.proxy().take_counts();
    let cpu_before = trial.process().cpu_time()?;
    sleep(window);
    let (requests, cpu) = (trial.proxy().take_counts(), trial.process().cpu_time()? - cpu_before);

    let minutes = window.as_secs_f64() / 60.0;
    let per_minute = Figure::cost("store requests a minute", requests.total() as f64 / minutes);
    trial.report(per_minute.note(requests.per(minutes)).target(Target::Under(5.0)));
    trial.report(Figure::cost("% of a core", cpu.div_duration_f64(window) * 100.0).target(Target::Under(1.0)));
    data.verify(&trial.connect()?)
}
