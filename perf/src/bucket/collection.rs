//! The latency of fsync while garbage is collected, against its latency while none is.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::data_set::{DataSet, Order};
use super::fsync::Journal;
use super::trial::Trial;
use crate::meter::Meter;
use crate::store::Proxy;
use crate::table::{Figure, Target};

/// Enough calls for a p99.
const SAMPLES: u64 = 1000;
/// How long a collector is taken to be at work after a request that suggests it.
const LINGER: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub fn run(trial: &mut Trial<'_>) -> Result<()> {
    let (client, settings) = (trial.connect()?, trial.settings);
    let mut watch = Watch::new(trial)?;
    let journal = Journal::create(&client, trial.contents.derive(0))?;
    let append = || client.once(async |lane| journal.append(lane).await);
    let (quiet, collecting) = (Meter::new(None), Meter::new(None));
    trial.set_delay_ms(settings.near_ms);

    let deadline = Instant::now() + settings.short_secs;
    while quiet.operations() < SAMPLES && Instant::now() < deadline {
        let start = Instant::now();
        append()?;
        if !watch.is_collecting()? {
            quiet.record(start);
        }
    }

    let mut data = DataSet::create(&client, trial.contents, settings.live_mib)?;
    let (deadline, mut passes) = (Instant::now() + settings.long_secs, 0);
    while collecting.operations() < SAMPLES && Instant::now() < deadline {
        // Two rounds leave most older objects mostly dead, but few wholly so.
        (0..2).try_for_each(|_| data.overwrite(&client, Order::Random))?;
        while !watch.is_collecting()? && Instant::now() < deadline {
            sleep(POLL_INTERVAL);
        }
        let before = collecting.operations();
        while watch.is_collecting()? && Instant::now() < deadline {
            let start = Instant::now();
            append()?;
            collecting.record(start);
        }
        passes += u32::from(collecting.operations() > before);
    }

    let (quiet_ms, collecting_ms) = (p99_ms(&quiet)?, p99_ms(&collecting)?);
    trial.report(Figure::cost("quiet p99, ms", quiet_ms).note(format!("{} calls", quiet.operations())));
    let note = format!("{} calls in {passes} passes", collecting.operations());
    trial.report(Figure::cost("p99 during collection, ms", collecting_ms).note(note));
    let ratio = collecting_ms.zip(quiet_ms).map(|(collecting, quiet)| collecting / quiet);
    trial.report(Figure::fact("the second over the first", ratio).target(Target::AtMost(2.0)));

    trial.set_delay_ms(0);
    journal.verify(&client)?;
    data.verify(&trial.connect()?)
}

fn p99_ms(meter: &Meter) -> Result<Option<f64>> {
    Ok((meter.operations() > 0).then_some(meter.sample()?.p99_us / 1e3))
}

/// Tells whether a collector is at work. Requests alone would miss one that repacks from its cache.
struct Watch<'a> {
    proxy: &'a Proxy,
    log: BufReader<File>,
    /// The part of the log's last line that has been written so far.
    line: String,
    in_logged_pass: bool,
}

impl<'a> Watch<'a> {
    fn new(trial: &'a Trial<'_>) -> Result<Self> {
        let log = BufReader::new(File::open(&trial.server().nodes[0].daemon.log)?);
        Ok(Self { proxy: trial.proxy(), log, line: String::new(), in_logged_pass: false })
    }

    fn is_collecting(&mut self) -> Result<bool> {
        while self.log.read_line(&mut self.line)? > 0 && self.line.ends_with('\n') {
            let line = std::mem::take(&mut self.line);
            self.in_logged_pass = (self.in_logged_pass || line.contains("collecting")) && !line.contains("collected");
        }
        Ok(self.in_logged_pass || self.proxy.last_collection().is_some_and(|at| at.elapsed() < LINGER))
    }
}
