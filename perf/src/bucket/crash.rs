//! How soon a server that was killed after a burst of writes serves again, and whether it kept them.

use anyhow::Result;
use rustix::process::Signal;

use super::data_set::DataSet;
use super::trial::Trial;
use crate::client::{Lane, ROOT};
use crate::pattern::{BLOCK, Name};
use crate::server::Cache;
use crate::table::{Figure, Target};

/// Files written many at a time, so that their fsyncs can share a request.
const CONCURRENT_FILES: u64 = 1000;
/// With those written one at a time, last of all.
const FILES: u64 = CONCURRENT_FILES + 50;

pub fn run(trial: &mut Trial<'_>, cache: Cache) -> Result<()> {
    let (client, contents) = (trial.connect()?, trial.contents.derive(0));
    let put = async |lane: Lane<'_>, n| {
        let fid = lane.walk(ROOT, &[]).await?;
        lane.create(fid, &Name::new(n)).await?;
        lane.write(fid, contents.derive(n), 0, BLOCK).await?;
        lane.fsync(fid).await?;
        lane.clunk(fid).await
    };
    let verify = async |lane: Lane<'_>, n| lane.verify_file(ROOT, &[&Name::new(n)], contents.derive(n), BLOCK).await;
    client.for_each(|_| 0..CONCURRENT_FILES, put)?;
    let data = DataSet::create(&client, trial.contents, trial.settings.live_mib)?;
    (CONCURRENT_FILES..FILES).try_for_each(|n| client.once(async |lane| put(lane, n).await))?;

    let start = trial.restart(Signal::KILL, cache, trial.settings.far_ms)?;
    let client = trial.connect()?;
    client.once(async |lane| verify(lane, FILES - 1).await)?;
    let (seconds, requests) = (start.elapsed().as_secs_f64(), trial.proxy().take_counts());
    trial.report(Figure::cost("start to first read, s", seconds).target(Target::TimesBetter(2.0)));
    trial.report(Figure::fact("store requests", requests.total() as f64).note(requests.per(1.0)));

    trial.set_delay_ms(0);
    client.for_each(|_| 0..FILES, verify)?;
    data.verify(&client)
}
