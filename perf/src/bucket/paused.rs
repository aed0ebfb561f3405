//! A client that keeps writing while the store does not answer.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::Instant;

use anyhow::Result;

use super::trial::{DATA, DATA_NAME, Trial, repeat};
use crate::client::{BULK_DEPTH, Lane, ROOT};
use crate::pattern::{BLOCK, Name};
use crate::scale::allowed_rss_mb;
use crate::table::{Figure, Target};
use crate::workload::MIB;

/// Keeps a server that never pushes back from exhausting the machine's memory.
const MAX_WRITTEN: u64 = 4096 * MIB;
/// How many of the writes are read back.
const SAMPLE: u64 = 256;

#[derive(Clone, Copy)]
pub enum Load {
    Bulk,
    SmallFiles,
}

pub fn run(trial: &mut Trial<'_>, load: Load) -> Result<()> {
    let (client, contents, pause) = (trial.connect()?, trial.contents, trial.settings.short_secs);
    let len = match load {
        Load::Bulk => MIB,
        Load::SmallFiles => BLOCK,
    };
    let write = async |lane: Lane<'_>, n| match load {
        Load::Bulk => lane.write(DATA, contents, n * len, len).await,
        Load::SmallFiles => lane.put_file(ROOT, &[], &Name::new(n), contents.derive(n), len).await.map(drop),
    };
    let verify = async |lane: Lane<'_>, n| match load {
        Load::Bulk => lane.read(DATA, contents, n * len, len).await,
        Load::SmallFiles => lane.verify_file(ROOT, &[&Name::new(n)], contents.derive(n), len).await,
    };
    client.create_in_root(DATA_NAME, DATA)?;

    let (proxy, process, done) = (trial.proxy(), trial.process(), AtomicU64::new(0));
    proxy.set_paused(true);
    let (written, (peak_mb, accepted, resumed)) = thread::scope(|scope| {
        // The client's thread cannot end the pause, for it is blocked once the server pushes back.
        let timer = scope.spawn(|| {
            sleep(pause);
            let seen = (process.peak_rss_mb(), done.load(Relaxed), Instant::now());
            proxy.set_paused(false);
            seen
        });
        let written = repeat(&client, BULK_DEPTH, MAX_WRITTEN / len, pause, async |lane, n| {
            write(lane, n).await?;
            done.fetch_add(1, Relaxed);
            Ok(())
        });
        (written, timer.join().expect("the timer does not panic"))
    });
    let allowed = Target::AtMost(allowed_rss_mb(trial.settings.paused_memory_size_gb));
    trial.report(Figure::cost("peak RSS in the pause, MB", peak_mb?).target(allowed));
    trial.report(Figure::fact("accepted in the pause, MiB", (accepted * len) as f64 / MIB as f64));

    let written = written?.operations();
    client.once(async |lane| lane.fsync(DATA).await)?;
    trial.report(Figure::fact("from its end until an fsync returns, s", resumed.elapsed().as_secs_f64()));
    let sample = written.min(SAMPLE);
    client.for_each(|_| 0..sample, async |lane, n| verify(lane, n * written / sample).await)?;
    trial.report(Figure::cost("peak RSS after reading back, MB", process.peak_rss_mb()?).target(allowed));
    Ok(())
}
