//! One client that writes 4 KiB and fsyncs, over and over.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use zf_wire::Fid;

use super::trial::{Trial, repeat};
use crate::client::{Client, Lane};
use crate::pattern::{BLOCK, Pattern};
use crate::table::{Figure, Target};

/// Too few for the stall that `in_a_row` looks for.
const FAR_FSYNCS: u64 = 200;

/// A file that grows by a durable block at a time.
pub struct Journal {
    contents: Pattern,
    blocks: Cell<u64>,
}

impl Journal {
    const FID: Fid = Fid(2);

    /// Creates the file and its first block, so that no measurement includes the creation.
    pub fn create(client: &Client, contents: Pattern) -> Result<Self> {
        let journal = Self { contents, blocks: Cell::new(0) };
        client.create_in_root(b"journal", Self::FID)?;
        client.once(async |lane| journal.append(lane).await).map(|()| journal)
    }

    pub async fn append(&self, lane: Lane<'_>) -> Result<()> {
        lane.write(Self::FID, self.contents, self.blocks.replace(self.blocks.get() + 1) * BLOCK, BLOCK).await?;
        lane.fsync(Self::FID).await
    }

    pub fn verify(&self, client: &Client) -> Result<()> {
        client.once(async |lane| lane.read(Self::FID, self.contents, 0, self.blocks.get() * BLOCK).await)
    }
}

pub fn far(trial: &mut Trial<'_>) -> Result<()> {
    let client = trial.connect()?;
    let journal = Journal::create(&client, trial.contents)?;
    trial.set_delay_ms(trial.settings.far_ms);
    trial.proxy().take_counts();
    let meter = repeat(&client, 1, FAR_FSYNCS, trial.settings.short_secs, async |lane, _| journal.append(lane).await)?;
    let (requests, sample, fsyncs) = (trial.proxy().take_counts(), meter.sample()?, meter.operations() as f64);

    let median = Figure::cost("median, ms", sample.p50_us / 1e3).note(format!("{fsyncs} calls"));
    trial.report(median.target(Target::TimesBetter(5.0)));
    trial.report(Figure::cost("p99, ms", sample.p99_us / 1e3));
    trial.report(Figure::cost("store requests per fsync", requests.total() as f64 / fsyncs).note(requests.per(fsyncs)));
    trial.set_delay_ms(0);
    journal.verify(&client)
}

pub fn in_a_row(trial: &mut Trial<'_>) -> Result<()> {
    let (client, settings) = (trial.connect()?, trial.settings);
    let journal = Journal::create(&client, trial.contents)?;
    trial.set_delay_ms(settings.near_ms);
    let began = Instant::now();
    let meter = repeat(&client, 1, settings.fsyncs, settings.long_secs, async |lane, _| journal.append(lane).await)?;
    let sample = meter.sample()?;
    let stalls = meter.slower_than(Duration::from_secs_f64(sample.p50_us / 1e6) * 10 + Duration::from_millis(50));

    let capped = sample.operations < settings.fsyncs;
    trial.report(Figure::fact("calls", sample.operations as f64).note_if(capped, "time ran out"));
    let rate = Figure::rate("calls a second", sample.operations as f64 / began.elapsed().as_secs_f64());
    trial.report(if trial.server().journals { rate.target(Target::TimesBetter(100.0)) } else { rate });
    trial.report(Figure::cost("median, ms", sample.p50_us / 1e3));
    trial.report(Figure::cost("p99, ms", sample.p99_us / 1e3));
    trial.report(Figure::cost("slowest, ms", sample.max_us / 1e3));
    trial.report(Figure::fact("calls over 10× the median plus 50 ms", stalls as f64).target(Target::AtMost(0.0)));
    trial.set_delay_ms(0);
    journal.verify(&client)
}
