//! What a server costs while its client, having written a little, stays connected and silent.

use std::thread::sleep;

use anyhow::Result;

use super::data_set::DataSet;
use super::trial::Trial;
use crate::idle;

const WRITTEN_MIB: u64 = 8;

pub fn run(trial: &mut Trial<'_>) -> Result<()> {
    let (client, window) = (trial.connect()?, trial.settings.long_secs);
    let data = DataSet::create(&client, trial.contents, WRITTEN_MIB)?;
    sleep(window / 2);
    idle::measure(trial.server(), window)?.into_iter().for_each(|figure| trial.report(figure));
    data.verify(&trial.connect()?)
}
