//! Small operations, first on a quiet server and then beside a client that writes as fast as it can.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::bench::{Bench, FILE};
use super::data::{self, Fsync, READ_BACK};
use super::{MIB, metadata};
use crate::client::{BULK_DEPTH, Client, Endpoint, ROOT};
use crate::meter::{Beside, Meter, Sample};
use crate::pattern::Pattern;
use crate::store::Store;

pub fn stat(bench: &Bench<'_>) -> Result<Sample> {
    metadata::prepare_getattr(bench)?;
    quiet_then_busy(bench, None, metadata::measure_getattr)
}

pub fn fsync(bench: &Bench<'_>) -> Result<Sample> {
    let store = bench.instance.owned.as_ref().and_then(|owned| owned.store.as_ref());
    let upload_us = store.map(Store::segment_upload_us).transpose().context("cannot time an upload")?;
    bench.create_files()?;
    let sample = quiet_then_busy(bench, upload_us, |bench| data::measure_appends(bench, Fsync::EachWrite))?;
    data::verify_appends(bench).map(|()| sample)
}

fn quiet_then_busy(
    bench: &Bench<'_>,
    segment_upload_us: Option<f64>,
    measure: impl Fn(&Bench<'_>) -> Result<()>,
) -> Result<Sample> {
    let quiet = Meter::new(None);
    measure(&bench.with_meter(&quiet))?;

    let (endpoint, dir, limits, stop) = (&bench.instance.endpoint, bench.dir, bench.job.limits, AtomicBool::new(false));
    let contents = Pattern::fresh(bench.job.inputs.compressible);
    let writer_mib_per_s = thread::scope(|scope| {
        // On a thread of its own, so that the timed client never waits for the generator to send a megabyte.
        let writer = scope.spawn(|| write_until(&stop, endpoint, dir, contents, limits.written_bytes));
        // The writer fills the server's buffers first.
        sleep(limits.duration / 4);
        let measured = measure(bench);
        stop.store(true, Ordering::Relaxed);
        let written = writer.join().expect("the writer does not panic").context("the bulk writer failed");
        measured.and(written)
    })?;
    let beside = Beside { quiet_p99_us: quiet.sample()?.p99_us, segment_upload_us, writer_mib_per_s };
    Ok(Sample { beside: Some(beside), ..bench.sample()? })
}

/// Returns its rate in MiB/s.
fn write_until(stop: &AtomicBool, endpoint: &Endpoint, dir: &str, contents: Pattern, limit: u64) -> Result<f64> {
    let (client, mibs) = (Client::connect(endpoint, 1)?, Cell::new(0));
    client.once(async |lane| {
        lane.walk_to(ROOT, &[dir.as_bytes()], FILE).await?;
        lane.create(FILE, b"bulk").await
    })?;
    let start = Instant::now();
    client.run(BULK_DEPTH, async |lane| {
        while !stop.load(Ordering::Relaxed) {
            ensure!(mibs.get() * MIB < limit, "it reached --write-limit-gb before the measurement was over");
            lane.write(FILE, contents, mibs.replace(mibs.get() + 1) * MIB, MIB).await?;
        }
        Ok(())
    })?;
    let rate = mibs.get() as f64 / start.elapsed().as_secs_f64();
    data::verify_sample(&client, FILE, READ_BACK / MIB, |_| (contents, mibs.get() * MIB)).map(|()| rate)
}
